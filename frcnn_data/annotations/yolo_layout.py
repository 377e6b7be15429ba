"""Where a YOLO dataset keeps its class names, pictures and labels. Each tool has its own way."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from ..core.documents import MAX_YAML_BYTES, Yaml, parse_yaml
from ..core.errors import DataError, brief
from ..core.files import folded, joined, stem, text_of
from ..geometry.keypoints import MAX_KEYPOINTS
from ..images.header import SUFFIXES
from .locate import Located, find_images, slashed
from .paths import split_named, tidy
from .reading import Reading, choose_split

_DESCRIPTIONS = ("data.yaml", "data.yml", "dataset.yaml", "obj.data")
_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels/classes.txt", "images/classes.txt")
_NOT_SPLITS = {"path", "names", "nc", "classes", "kpt_shape", "flip_idx", "download", "backup", "channels", "eval"}
_PICTURE_FOLDER = re.compile(r"(.*/)(?:images|jpegimages)(/.*)", re.IGNORECASE | re.DOTALL)
MAX_CLASSES = 100_000


@dataclass(frozen=True)
class Description:
    """What a `data.yaml`, darknet's `obj.data` or a bare folder says."""

    folder: str
    base: str  # what its paths are relative to
    names: dict[int, str] | None  # None if nothing says how many classes there are
    splits: dict[str, list[str]]  # each split's folders and lists of pictures, as written
    keypoint_shape: tuple[int, int] | None  # how many follow a row's box, and how many numbers each has
    keypoint_names: Yaml  # by class id
    flips: list[int]


@dataclass
class Pictures:
    """A split's pictures, by absolute path."""

    located: Located
    label_folders: dict[str, str]  # for a picture folder that `images` moved, where its labels stayed
    are_listed: bool  # whether any come from a list of files


def is_in_folder(reading: Reading) -> bool:
    """Whether the folder that was given looks like a YOLO dataset."""
    return any(reading.watch.find(reading.path, name) for name in (*_DESCRIPTIONS, *_NAME_FILES, "labels"))


def _lines(path: str, reading: Reading) -> list[str]:
    return [line.strip() for line in text_of(reading.watch.read(path), path).splitlines()]


def _settings(path: str, reading: Reading) -> dict[str, Yaml]:
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for line in _lines(path, reading) if "=" in line and not line.startswith("#"))
        return {key.strip(): value.strip() for key, _, value in pairs}
    settings = parse_yaml(reading.watch.read(path, limit=MAX_YAML_BYTES), path)
    if not isinstance(settings, dict):
        raise DataError(f"{path} is not a YOLO dataset: it has no `names`, `train` or `val`.")
    return settings


def _find_entry(entry: str, folders: list[str], reading: Reading) -> str | None:
    """A path from a description, under the first of `folders` that has it. It may lose leading folders."""
    parts = entry.split("/")
    for folder in folders:
        for start in range(max(len(parts) - 32, 0), len(parts)):
            lost, tail = parts[:start], parts[start:]
            lost_split = None if split_named(tail) else split_named(lost[-2:])
            # `valid/images` may become `images` only within `valid`.
            if lost_split not in (None, split_named(slashed(folder).split("/")[-2:])) or tail[0] in ("", ".."):
                continue
            if found := reading.watch.find(folder, *tail):
                return found
    return None


def _names_in_file(path: str, reading: Reading) -> dict[int, str]:
    """A line a class. Blank lines at the end are none, but one in the middle would shift every later class."""
    lines = "\n".join(_lines(path, reading)).strip("\n").split("\n")
    if not all(lines):
        raise DataError(f"{path}, line {lines.index('') + 1}: a class has no name.")
    return dict(enumerate(lines))


def _name_file(folder: str, reading: Reading) -> str | None:
    """labelImg and Roboflow's darknet export put it among a split's labels."""
    usual = next(filter(None, (reading.watch.find(folder, name) for name in _NAME_FILES)), None)
    deeper = [] if usual else reading.watch.walk(folder, ["classes.txt", "_darknet.labels"])
    return os.path.join(folder, deeper[0]) if deeper else usual


def _class_count(text: Yaml, source: str) -> int:
    if not (isinstance(text, str) and re.fullmatch(r"[0-9]{1,9}", text) and 0 < int(text) <= MAX_CLASSES):
        raise DataError(f"{source}: the number of classes must be from 1 to {MAX_CLASSES:,}, not {brief(text)}.")
    return int(text)


def _names(settings: dict[str, Yaml], folder: str, reading: Reading) -> dict[int, str] | None:
    names = settings.get("names")
    if (
        isinstance(names, str)
        and (file := _find_entry(tidy(names), [folder], reading))
        and not reading.watch.is_folder(file)
    ):
        return _names_in_file(file, reading)
    if names is None:
        if file := _name_file(folder, reading):
            return _names_in_file(file, reading)
        count = settings.get("nc") or settings.get("classes")
        return {id: str(id) for id in range(_class_count(count, reading.name))} if count else None
    by_id: dict[int, Yaml] = dict(enumerate(names)) if isinstance(names, list) else {}
    if isinstance(names, dict) and all(re.fullmatch(r"-?[0-9]{1,9}", key) for key in names):
        by_id = {int(key): name for key, name in names.items()}
    checked = {id: name for id, name in by_id.items() if name and isinstance(name, str)}
    if not checked or len(checked) != len(names):
        raise DataError(
            f"{reading.name}: names must be a list of class names, a map from numbers or a file of them, "
            f"not {brief(names)}."
        )
    return dict(sorted(checked.items()))


def _listed_splits(settings: dict[str, Yaml]) -> dict[str, list[str]]:
    """CVAT names the keys after its subsets, so any key with paths may be one."""
    splits = {}
    for key, value in settings.items():
        entries = value if isinstance(value, list) else [value]
        paths = [tidy(entry) for entry in entries if entry and isinstance(entry, str)]
        is_path_like = split_named([key]) or any("/" in path or path.endswith(".txt") for path in paths)
        if key not in _NOT_SPLITS and paths and len(paths) == len(entries) and is_path_like:
            splits[key] = paths
    return splits


def _splits_on_disk(folder: str, reading: Reading) -> dict[str, list[str]]:
    splits = {}
    for split in ("train", "val", "valid", "validation", "test"):
        for entry in (f"{split}.txt", f"images/{split}", f"{split}/images", split):
            if reading.watch.find(folder, entry):
                splits[split] = [entry]
                break
    if splits:
        return splits
    for parent in {file.rpartition("/")[0] for file in reading.watch.walk(folder, SUFFIXES)}:  # such as `train2017`
        parts = parent.split("/")[:2]
        if named := [depth for depth, part in enumerate(parts) if split_named([part])]:
            splits[parts[named[0]]] = ["/".join(parts[: named[0] + 1])]
    return dict(sorted(splits.items()))


def _numbers(listed: Yaml) -> list[int]:
    items = listed if isinstance(listed, list) else []
    return [int(item) for item in items if isinstance(item, str) and re.fullmatch(r"[0-9]{1,6}", item)]


def _keypoint_shape(shape: Yaml, source: str) -> tuple[int, int] | None:
    match shape:
        case None | "" | []:
            return None
        case [str(points), "2" | "3" as numbers] if _numbers([points]) and int(points) <= MAX_KEYPOINTS:
            return int(points), int(numbers)
    expected = f"the number of keypoints, up to {MAX_KEYPOINTS:,}, then 2 or 3"
    raise DataError(f"{source}: kpt_shape must be {expected}, not {brief(shape)}.")


def _only_description(folder: str, reading: Reading) -> str | None:
    """A YAML file of any name, if no other there has class names. Training configs often lie beside it."""
    paths = (os.path.join(folder, name) for name in reading.watch.files_in(folder, [".yaml", ".yml"]))
    described = [path for path in paths if re.search(rb"(?m)^(\xef\xbb\xbf)?names *:", reading.watch.read(path))]
    return described[0] if len(described) == 1 else None


def describe(reading: Reading) -> Description:
    file: str | None = reading.path
    folder = os.path.dirname(reading.path)
    if reading.watch.is_folder(reading.path):
        folder = reading.path
        file = next(filter(None, (reading.watch.find(folder, name) for name in _DESCRIPTIONS)), None)
        file = file or _only_description(folder, reading)
    settings = _settings(file, reading) if file else {}
    base = settings.get("path")
    return Description(
        folder=folder,
        base=os.path.join(folder, os.path.expanduser(tidy(base))) if isinstance(base, str) else folder,
        names=_names(settings, folder, reading),
        splits=_listed_splits(settings) or _splits_on_disk(reading.source.images or folder, reading),
        keypoint_shape=_keypoint_shape(settings.get("kpt_shape"), reading.name),
        keypoint_names=settings.get("kpt_names"),
        flips=_numbers(settings.get("flip_idx")),
    )


def _place_as_described(entry: str, description: Description, reading: Reading) -> str | None:
    watch = reading.watch
    # Roboflow writes ../train/images for train/images, so a neighbour of that name must not win.
    is_roboflows = entry.startswith("../") and description.base == description.folder
    if is_roboflows and (found := watch.find(description.folder, entry[3:])):
        return found
    # `path` often names its author's machine, and darknet's paths start from the folder above.
    folders = [description.base, description.folder]
    found = next(filter(None, (watch.find(folder, entry) for folder in folders)), None)
    found = found or _find_entry(entry, folders, reading)
    return found or (watch.find(description.folder, "..", entry) if entry.endswith(".txt") else None)


def _own_place(entry: str, description: Description, reading: Reading) -> str | None:
    """An entry that has to lose folders to be found never lands on another split's pictures."""
    place = _place_as_described(entry, description, reading)
    if place is None or any(reading.watch.find(top, entry) for top in (description.base, description.folder)):
        return place
    others = {other for entries in description.splits.values() for other in entries} - {entry}
    return None if any(_place_as_described(other, description, reading) == place for other in others) else place


def _place_in_images(entry: str, images: str, is_described: bool, reading: Reading) -> str | None:
    """`images` may be where the dataset's folders are now, or be the split's own picture folder."""
    if found := _find_entry(entry, [images], reading):
        return found
    own, parts = slashed(images).split("/"), entry.split("/")
    if entry.endswith(".txt") or split_named(own[-2:]) not in (None, split_named(parts[-2:])):
        return None
    if split_named(own[-2:]) or (folded(own[-1]) == folded(parts[-1]) and not split_named(parts[-2:])):
        return images
    is_flat = not is_described and not any("/" in file for file in reading.watch.walk(images, SUFFIXES))
    return images if is_flat else None


def _entries(description: Description, reading: Reading) -> list[str]:
    splits = description.splits
    if not splits and reading.source.split is None:
        return []
    usual = [name for name in splits if split_named([name])]
    return splits[choose_split(usual if usual and reading.source.split is None else list(splits), reading)]


def _listed_pictures(file: str, description: Description, reading: Reading) -> Iterator[tuple[str, str, str | None]]:
    """For each line of a list: the line, its picture's path, and why that is missing, if it is."""
    beside = os.path.dirname(file)
    tops = map(joined, (description.base, description.folder))
    root = reading.source.images or next((top for top in tops if f"{beside}{os.sep}".startswith(top + os.sep)), beside)
    lines = list(filter(None, _lines(file, reading)))
    located = find_images(lines, root, reading, beside=beside, split=split_named([stem(slashed(file))]))
    for row, name in enumerate(located.files):
        yield lines[row], slashed(joined(root, name)), located.missing.get(row)


def find_pictures(description: Description, reading: Reading) -> Pictures:
    """Those of the split that was asked for, in the order of its folders and lists, each once."""
    images = reading.source.images
    problems: dict[str, str | None] = {}
    label_folders = {}
    are_listed = False

    def add_folder(folder: str) -> None:
        prefix = slashed(os.path.join(folder, ""))
        problems.update(dict.fromkeys(prefix + file for file in reading.watch.walk(folder, SUFFIXES)))

    entries = _entries(description, reading)
    if not entries:
        folder = images or reading.watch.find_folder(description.folder, "images") or description.folder
        label_folders[slashed(folder)] = slashed(os.path.join(description.folder, "labels"))
        add_folder(folder)
    for entry in entries:
        described = _own_place(entry, description, reading)
        place = (images and _place_in_images(entry, images, described is not None, reading)) or described
        if place is None:
            where = joined(images or description.base, entry)
            raise DataError(f"{reading.name} names {brief(entry, 200)}, but {where} does not exist.")
        if reading.watch.is_folder(place):
            add_folder(place)
            stayed = slashed(joined(described or os.path.join(description.folder, entry)))
            label_folders[slashed(place)] = _twin_folder(f"{stayed}/")[:-1]
            continue
        are_listed = True
        for line, path, problem in _listed_pictures(place, description, reading):
            problems.setdefault(path, problem)
            if images and (folder := path.rpartition("/")[0]) not in label_folders:
                listed = _twin_folder(f"/{posixpath.dirname(tidy(line))}/").strip("/")
                label_folders[folder] = slashed(_find_entry(listed, [description.folder], reading) or folder)
    missing = {row: problem for row, problem in enumerate(problems.values()) if problem}
    return Pictures(Located(list(problems), missing), label_folders, are_listed)


def _twin_folder(folder: str) -> str:
    """`labels` in place of the last `images`. Both have a slash at the end."""
    found = _PICTURE_FOLDER.fullmatch(folder)
    return f"{found[1]}labels{found[2]}" if found else folder


def _label_folders(folder: str, pictures: Pictures) -> list[str]:
    """Where the labels of the pictures in `folder` may be, likeliest first."""
    folders = [_twin_folder(f"{folder}/"), f"{folder}/"]
    parts = folder.split("/")
    for depth in range(len(parts), 0, -1):
        if stayed := pictures.label_folders.get("/".join(parts[:depth])):
            folders.append("/".join([stayed, *parts[depth:], ""]))
    return list(dict.fromkeys(folders))


def _bare(name: str) -> str:
    return name.rpartition(".")[0] or name


def _labels_in(folder: str, labels: list[str], pictures: list[str]) -> list[str | None]:
    """For each of `pictures`, its namesake among `labels`. `A.txt` serves `a.jpg` only if there is no `A.jpg`."""
    stems = list(map(_bare, pictures))
    prefix = os.path.join(folder, "")
    exact = {_bare(label): prefix + label for label in labels}
    spare = {folded(name): exact[name] for name in exact.keys() - stems}
    return [exact.get(name) or spare.get(folded(name)) for name in stems]


def _find_in_folder(folder: str, names: list[str], pictures: Pictures, reading: Reading) -> list[str | None]:
    """The labels of the pictures `names` in `folder`. They all come from one place."""
    watch = reading.watch
    for place in filter(None, map(watch.find_folder, _label_folders(folder, pictures))):
        present = watch.files_in(place, [".txt"])
        labels = _labels_in(place, present, names)
        if any(labels) or (present and place != joined(folder)):
            if len(set(labels) - {None}) < len(present):
                pictured = {folded(_bare(name)) for name in watch.files_in(folder, SUFFIXES)}
                strays = [name for name in present if folded(_bare(name)) not in pictured and not _is_bookkeeping(name)]
                examples = (os.path.join(place, name) for name in strays)
                reading.report.count("label files without an image", len(strays), examples)
            return labels
    return [None] * len(names)


def _count_orphaned_folders(picture_folders: Collection[str], pictures: Pictures, reading: Reading) -> None:
    """Labels in a subfolder that has no pictures, as when one video's frames were never copied."""
    known = {folded(folder) for folder in picture_folders}
    for top, twin in pictures.label_folders.items():
        if twin != top and (place := reading.watch.find_folder(twin)):
            nested = [file for file in reading.watch.walk(place, [".txt"]) if "/" in file]
            strays = [file for file in nested if folded(f"{top}/{file.rpartition('/')[0]}") not in known]
            examples = (os.path.join(place, file) for file in strays)
            reading.report.count("label files without an image", len(strays), examples)


def find_labels(pictures: Pictures, reading: Reading) -> list[str | None]:
    """Each picture's label file, sought from where the picture was found."""
    by_folder: dict[str, dict[int, str]] = defaultdict(dict)
    for row, file in enumerate(pictures.located.files):
        if row not in pictures.located.missing:
            folder, _, name = file.rpartition("/")
            by_folder[folder][row] = name
    labels: dict[int, str | None] = {}
    for folder, names in by_folder.items():
        labels.update(zip(names, _find_in_folder(folder, list(names.values()), pictures, reading), strict=True))
    if not pictures.are_listed:  # a list may leave out whole folders on purpose
        _count_orphaned_folders(by_folder, pictures, reading)
    return [labels.get(row) for row in range(len(pictures.located.files))]


def _is_bookkeeping(name: str) -> bool:
    """Whether a text file among the labels is a list of classes or of pictures, or a note."""
    return name.lower().startswith(("classes.", "readme.")) or split_named([name[:-4]]) is not None
