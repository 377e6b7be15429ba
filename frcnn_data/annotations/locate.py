"""Finds the listed images on disk, and the sizes that their annotations leave out."""

import os
import posixpath
import re
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ..core.errors import DataError, ImageError
from ..core.files import joined
from ..core.report import Example
from ..core.work import progress
from ..images.header import MAX_PIXELS, PIXEL_LIMIT, SUFFIXES, most_pixels, read_header
from .paths import Match, all_tidied, match_paths
from .reading import Reading
from .table import Annotations

# Label files and pictures often lie in twin folders, such as `train/annotations` and `train/images`.
_TWIN_FOLDER = re.compile(
    r"(?<![^/])(?:annotations?|anns?|xmls?|jsons?|labels|labeltxt[^/]*|jpegimages|images?|imgs?)(?=/)", re.IGNORECASE
)


@dataclass
class Located:
    """Where each listed image is."""

    files: list[str]  # relative to the root that was searched; as listed, for those that are missing
    missing: dict[int, str]  # by row, a message


def slashed(path: str) -> str:
    return path.replace(os.sep, "/")


def missing_message(path: str, match: Match, files: list[str]) -> str:
    """For a name that fits no one file."""
    if match.rows:
        return f"{path} is missing, and {files[match.rows[0]]} and {files[match.rows[1]]} could both be it."
    return f"{path} is missing{', and ' if match.hint else ''}{match.hint}."


def find_images(
    listed: list[str], root: str, reading: Reading, *, beside: str | None = None, split: str | None = None
) -> Located:
    """Each name as it is written, or else by the rule in `paths.py`.

    Args:
        listed: the names in the annotations.
        root: the folder to search.
        beside: the folder that names are first tried from, if that is not `root`.
        split: the split that the list is known to be of.
    """
    names = all_tidied(listed)
    start = beside or root
    absent = set(reading.watch.absent(start, names))
    if not absent and start == root:
        return Located(names, {})

    prefix = slashed(os.path.join(root, ""))
    written = {name: slashed(joined(start, name)) for name in names}
    paths = {name: path for name, path in written.items() if name not in absent}
    matches: dict[str, Match] = {}
    files = []
    if absent:
        walked = (
            reading.watch.walk(root, SUFFIXES) if reading.watch.can_list(root) and reading.watch.is_folder(root) else []
        )
        files = list(dict.fromkeys([*(prefix + file for file in walked), *paths.values()]))
        matches = match_paths(names, files, [slashed(root), slashed(start)], split=split)
        taken = set(paths.values())
        moved = {name: files[match.rows[0]] for name, match in matches.items() if len(match.rows) == 1}
        moved = {name: path for name, path in moved.items() if name in absent and path not in taken}
        # A link to nothing is listed with the files, but is still missing.
        dangling = set(reading.watch.absent(root, list(moved.values())))
        moved = {name: path for name, path in moved.items() if path not in dangling}
        examples = (Example(f"{name} is {path.removeprefix(prefix)}", [path]) for name, path in moved.items())
        reading.report.count("images found in another folder or case than listed", len(moved), examples)
        paths |= moved

    missing = {}
    for row, name in enumerate(names):
        if name not in paths:
            match = matches[name] if len(matches[name].rows) != 1 else Match()
            missing[row] = missing_message(written[name], match, files)
    return Located([paths.get(name, written[name]).removeprefix(prefix) for name in names], missing)


def find_by_stem(names: list[str], every_name: list[str], root: str, reading: Reading, split: str | None) -> Located:
    """As `find_images`, for `names` that have no suffix. `every_name` has them and those of the other splits."""
    pictures = reading.watch.walk(root, SUFFIXES)
    stems = [posixpath.splitext(picture)[0] for picture in pictures]
    rows_of = defaultdict(list)
    for row, name in enumerate(stems):
        rows_of[name].append(row)
    matches = {}
    if not all(name in rows_of for name in names):
        twin = {name: _TWIN_FOLDER.sub("images", name) for name in every_name}
        prefix = _TWIN_FOLDER.sub("images", slashed(os.path.join(root, "")))
        files = [prefix + _TWIN_FOLDER.sub("images", name) for name in stems]
        found = match_paths(twin.values(), files, [prefix], split=split)
        matches = {name: found[twin[name]] for name in names}

    located = Located([], {})
    for row, name in enumerate(names):
        rows = rows_of.get(name) or matches[name].rows
        if len(rows) > 1:  # such as a photo and its mask
            rows = [at for at in rows if pictures[at].endswith(".jpg")] or rows
        located.files.append(pictures[rows[0]] if len(rows) == 1 else f"{name}.jpg")
        if len(rows) != 1:
            match = matches[name]._replace(rows=rows) if name in matches else Match(rows)
            located.missing[row] = missing_message(os.path.join(root, f"{name}.jpg"), match, pictures)
    dangling = set(reading.watch.absent(root, located.files))
    for row, file in enumerate(located.files):
        if file in dangling:
            located.missing.setdefault(row, missing_message(os.path.join(root, file), Match(), []))
    return located


def _measure(table: Annotations, unusable: dict[int, str], reading: Reading) -> None:
    """Fill in unknown sizes from the files' headers, and add to `unusable` the images that have none."""
    unsized = [row for row in np.flatnonzero(table.sizes.min(axis=1) <= 0).tolist() if row not in unusable]
    paths = table.paths() if unsized else []

    def size_of(path: str) -> tuple[int, int] | ImageError:
        try:
            return read_header(path, reading.watch).size(reading.settings.exif)
        except ImageError as error:
            return error.with_traceback(None)

    sizes = []
    results = reading.watch.map(size_of, [paths[row] for row in unsized])
    for row, size in zip(progress(unsized, "Reading image sizes"), results, strict=True):
        if isinstance(size, ImageError):
            unusable[row] = str(size)
        sizes.append((0, 0) if isinstance(size, ImageError) else size)
    table.sizes[unsized] = np.reshape(sizes, (-1, 2))
    for row in np.flatnonzero(table.sizes.prod(axis=1) > MAX_PIXELS).tolist():
        if table.sizes[row].prod() > most_pixels(table.files[row]):
            unusable[row] = f"{table.files[row]} is said to be past the limit of {PIXEL_LIMIT}."


def usable_images(table: Annotations, missing: dict[int, str], reading: Reading) -> Annotations:
    """Every reader's last step: the slice that was asked for, with a real file and a size for each image."""
    source, report = reading.source, reading.report
    if source.id_prefix:
        table.ids = [f"{source.id_prefix}{id}" for id in table.ids]
    if source.part != slice(None):
        table = table.with_images(np.arange(len(table.ids))[source.part])
    if not table.ids:
        raise DataError(f"{reading.name} has no images{'' if source.part == slice(None) else ' in that slice'}.")
    unusable = {row: missing[at] for row, at in enumerate(table.positions.tolist()) if at in missing}
    _measure(table, unusable, reading)
    if not unusable:
        return table

    count = len(table.ids)
    if len(unusable) == count:
        raise DataError(
            f"{table.label(0)}: {unusable[0]} None of the {count:,} images is usable in {table.roots[0]}. "
            "If they are elsewhere, name their folder as `images` (--images)."
        )
    if reading.settings.skip_missing:
        report.count("missing or unreadable images, left out", len(unusable), unusable.values())
    else:
        advice = f" {len(unusable):,} of {count:,} images are unusable; missing_images='skip' leaves them out."
        for row, problem in unusable.items():
            report.error(f"{table.label(row)}: {problem}{'' if report.keep_going else advice}")
    return table.with_images(np.setdiff1d(np.arange(count), list(unusable)))
