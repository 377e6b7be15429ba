"""labelme's own folders: a JSON file of shapes for each image."""

import os
import posixpath
import re
import sys
from collections import defaultdict
from dataclasses import dataclass, field, replace

import msgspec
import numpy as np

from ..core.arrays import Doubles
from ..core.documents import parse_json
from ..core.errors import DataError, brief
from ..core.files import joined
from ..core.work import progress
from ..geometry import rotated, run_lengths, segmentations
from ..geometry.boxes import IGNORED, OBJECT
from ..geometry.keypoints import VISIBLE, Skeleton
from ..images.decode import Decoding, decode
from ..images.embedded import picture_in
from ..images.header import MAX_FILE_BYTES, MAX_PIXELS, parse_header
from .classes import class_name, number_by_name
from .locate import Located, slashed, usable_images
from .paths import tidy
from .reading import Reading
from .skeletons import add_keypoints
from .table import Annotations, ObjectRows, sizes_of
from .twins import LabelFiles, label_files

_IGNORE = "__ignore__"  # labelme's label for what is not to be trained on
_CIRCLE = np.exp(2j * np.pi * np.arange(64) / 64).view(np.float64).reshape(-1, 2)
_AREAS = ("rectangle", "polygon", "circle", "mask", "oriented_rectangle", "rotation")
_TURNED = ("oriented_rectangle", "rotation")  # the second is X-AnyLabeling's


class _Shape(msgspec.Struct, gc=False):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None  # early releases had only polygons
    group_id: int | str | None = None
    mask: bytes | None = None
    difficult: bool | None = None


class _File(msgspec.Struct):
    shapes: list[_Shape]
    imagePath: str | None = None
    imageWidth: float | None = None
    imageHeight: float | None = None
    imageData: msgspec.Raw = msgspec.Raw(b"null")
    flags: dict[str, object] | None = None


@dataclass
class _Object:
    name: str
    box: Doubles
    segmentation: object
    is_ignored: bool
    rotated: Doubles | None
    keypoints: dict[str, tuple[float, float]] = field(default_factory=dict)


@dataclass
class _Image:
    size: tuple[float, float] = (0, 0)
    named: str = ""  # its `imagePath`
    is_embedded: bool = False
    objects: list[_Object] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)


def is_labelme(head: bytes) -> bool:
    """By the start of a JSON file."""
    return bool(re.search(rb'"shapes"\s*:\s*\[|"imagePath"\s*:|"imageData"\s*:', head)) and b'"images"' not in head


def _label_names(reading: Reading) -> list[str]:
    return reading.watch.walk(reading.path, [".json"])


def is_in_folder(reading: Reading) -> bool:
    return any(map(is_labelme, reading.heads(_label_names(reading))))


def _outline(shape: _Shape) -> Doubles:
    points = np.array(shape.points, np.float64).reshape(-1, 2)
    if shape.shape_type == "circle" and len(points) == 2:
        return points[0] + np.linalg.norm(points[1] - points[0]) * _CIRCLE
    if shape.shape_type in ("rectangle", "mask") and len(points) >= 2:
        (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
        return np.array([(left, top), (right, top), (right, bottom), (left, bottom)])
    if shape.shape_type not in (None, "polygon") and not (shape.shape_type in _TURNED and len(points) == 4):
        raise ValueError(f"a {shape.shape_type} cannot have {len(points)} points")
    return points


def _painted(parts: list[_Shape], width: int, height: int, path: str) -> tuple[Doubles, object]:
    """The box and the run lengths of an object with a `mask` shape, whose picture starts at its first corner."""
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError("a mask needs imageWidth and imageHeight")
    outlines = [_outline(part).ravel() for part in parts if not part.mask]
    code = np.frombuffer(segmentations.compress(outlines, width, height), np.uint8)
    bitmap = run_lengths.expand(code, width, height).T > 0
    for part in parts:
        if part.mask:
            left, top = (int(side) for side in _outline(part)[0])
            patch = decode(part.mask, parse_header(part.mask, path), path, Decoding()).pixels[..., 0] > 0
            patch = patch[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
            bitmap[max(top, 0) :, max(left, 0) :][: patch.shape[0], : patch.shape[1]] |= patch
    counts = run_lengths.encode(bitmap)
    box = run_lengths.bounds_of(np.frombuffer(counts, np.uint8), height)
    return np.array(box, np.float64), {"size": [height, width], "counts": counts.decode()}


def _object(parts: list[_Shape], size: tuple[float, float], path: str) -> _Object:
    outlines = [_outline(part) for part in parts]
    if any(part.mask for part in parts):
        box, segmentation = _painted(parts, int(size[0]), int(size[1]), path)
    else:
        points = np.concatenate(outlines)
        box = rotated.bounds_of(points[None])[0] if len(points) else np.zeros(4)
        drawn = [outline for outline, part in zip(outlines, parts, strict=True) if part.shape_type != "rectangle"]
        segmentation = [outline.ravel() for outline in drawn or outlines]  # a rectangle around a polygon is its box
    turned = rotated.around(outlines[0][None])[0] if [part.shape_type in _TURNED for part in parts] == [True] else None
    name = sys.intern(class_name(str(parts[0].label)))
    if not name:
        raise ValueError("a shape has no label")
    return _Object(name, box, segmentation, name == _IGNORE or any(part.difficult for part in parts), turned)


def _objects(file: _File, size: tuple[float, float], path: str, reading: Reading) -> list[_Object]:
    """Shapes of one label and group are one object. Points in a group with a single object are its keypoints."""
    parts: dict[tuple[object, object], list[_Shape]] = defaultdict(list)
    others = []
    for number, shape in enumerate(file.shapes):
        if shape.shape_type is None or shape.shape_type in _AREAS:
            parts[shape.group_id, number if shape.group_id is None else shape.label].append(shape)
        else:
            others.append(shape)
    objects = {key: _object(own, size, path) for key, own in parts.items()}
    by_group = defaultdict(list)
    for (group, _), found in objects.items():
        by_group[group].append(found)
    for shape in others:
        owners = by_group[shape.group_id] if shape.group_id is not None else []
        if shape.shape_type == "point" and len(owners) == 1 and shape.points:
            owners[0].keypoints[class_name(str(shape.label))] = shape.points[0]
        else:
            reading.report.count("lines, and points of no object, dropped", 1, [f"{path}: {brief(shape.label)}"])
    # A region to ignore has no class of its own, so it takes one that its image shows anyway.
    name = next((found.name for found in objects.values() if found.name != _IGNORE), None)
    return [replace(found, name=name) if found.name == _IGNORE else found for found in objects.values()] if name else []


def _read_file(data: bytes | DataError, path: str, reading: Reading) -> _Image | None:
    """None for a JSON file of another kind. In an audit, a bad one gives an image without objects."""
    with reading.report.collecting():
        if isinstance(data, DataError):
            raise data
        if b'"shapes"' not in data and b'"imagePath"' not in data and parse_json(data, object, path) is not None:
            return None
        file = parse_json(data, _File, path)
        size = file.imageWidth or 0, file.imageHeight or 0
        is_embedded = len(file.imageData) > len("null")
        if is_embedded and not min(size):
            size = parse_header(picture_in(data, path), path).size(reading.settings.exif)
        try:
            objects = _objects(file, size, path, reading)
        except (ValueError, OverflowError) as error:
            raise DataError(f"{path}: {error}.") from None
        tags = [class_name(name) for name, is_set in (file.flags or {}).items() if is_set is True]
        return _Image(size, tidy(file.imagePath or ""), is_embedded, objects, tags)
    return _Image()


def _locate(labels: LabelFiles, images: list[_Image], reading: Reading) -> Located:
    """By the JSON file's own name, since `imagePath` goes stale; or else by that; or else within the JSON file."""
    located = labels.find_pictures(reading)
    prefix = slashed(os.path.join(labels.root, ""))
    pairs = zip(labels.paths, images, strict=True)
    named = [slashed(joined(os.path.dirname(path), image.named)) for path, image in pairs]
    absent = set(reading.watch.absent(labels.root, named))
    for row, image in enumerate(images):
        is_namesake = posixpath.splitext(named[row])[0] == posixpath.splitext(prefix + located.files[row])[0]
        if image.named and named[row] not in absent and (row in located.missing or is_namesake):
            located.files[row] = named[row].removeprefix(prefix)
            located.missing.pop(row, None)
        if row in located.missing and image.is_embedded:
            located.files[row] = slashed(labels.paths[row]).removeprefix(prefix)
            del located.missing[row]
    return located


def _add_keypoints(table: Annotations, objects: list[_Object], reading: Reading) -> None:
    names: dict[str, dict[str, None]] = defaultdict(dict)
    for found in objects:
        names[found.name] |= dict.fromkeys(found.keypoints)
    # Sorted, so that every split has them in one order.
    table.skeletons = {name: Skeleton.of(sorted(points)) for name, points in names.items() if points}

    def numbers(found: _Object) -> list[tuple[float, ...]]:
        points = table.skeletons[found.name].names
        return [(*found.keypoints[name], VISIBLE) if name in found.keypoints else (0, 0, 0) for name in points]

    add_keypoints(table, ((row, numbers(own)) for row, own in enumerate(objects) if own.keypoints), reading.report)


def read(reading: Reading) -> Annotations:
    labels = label_files(_label_names(reading), reading)
    contents = zip(
        progress(labels.paths, "Reading labels"), reading.watch.read_each(labels.paths, MAX_FILE_BYTES), strict=True
    )
    found = [_read_file(data, path, reading) for path, data in contents]
    labels = labels.only([image is not None for image in found])
    images = list(filter(None, found))
    objects = [own for image in images for own in image.objects]
    owners = [row for row, image in enumerate(images) for _ in image.objects]
    tagged = [] if objects else [(row, name) for row, image in enumerate(images) for name in image.tags]
    class_names, classes = number_by_name([own.name for own in objects] + [name for _, name in tagged])
    rows = ObjectRows.of(
        owners,
        [own.box for own in objects],
        classes[: len(objects)],
        kinds=[IGNORED if own.is_ignored else OBJECT for own in objects],
        shapes=(own.segmentation for own in objects),
    )
    turned = {row: own.rotated for row, own in enumerate(objects) if own.rotated is not None}
    rows.set_rotated(list(turned), list(turned.values()))
    located = _locate(labels, images, reading)
    sizes = sizes_of([image.size for image in images])
    table = Annotations([reading.name], [labels.root], [*labels.ids], located.files, sizes, class_names, None, rows)
    table.tags = np.array([[row for row, _ in tagged], classes[len(objects) :]], np.int64).T
    if reading.settings.keypoints:
        _add_keypoints(table, objects, reading)
    labels.count_unlabelled(located, reading)
    return usable_images(table, located.missing, reading)
