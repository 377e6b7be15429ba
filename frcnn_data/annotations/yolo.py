"""YOLO and darknet datasets: a text file of relative boxes for each image."""

import os
from dataclasses import dataclass, field

import numpy as np

from ..core.arrays import Doubles, Floats
from ..core.errors import DataError, brief
from ..core.files import common_folder, joined, stem, text_of
from ..core.report import Example
from ..core.work import progress
from ..geometry import rotated
from ..geometry.keypoints import MAX_KEYPOINTS, VISIBLE, Skeleton
from . import yolo_layout
from .classes import distinct_names
from .locate import slashed, usable_images
from .reading import MAX_LABEL_FILE_BYTES, Reading
from .table import Annotations, ImageId, ObjectRows, unknown_sizes
from .unboxed import ids_of

_BOX = 5  # numbers: the class, then the centre and the size
_MOST_RELATIVE = 2.0  # boxes may overhang a little; beyond this they are pixels


class _BadRow(ValueError):
    """The message says what is wrong with the row."""


class _HasKeypoints(Exception):
    """A row shows that its dataset has keypoints, which no `kpt_shape` declared."""

    def __init__(self, numbers: int) -> None:
        self.numbers = numbers


@dataclass
class _Rows:
    images: list[int] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)  # five a row
    polygons: list[Doubles | None] = field(default_factory=list)
    keypoints: dict[int, Doubles] = field(default_factory=dict)  # by row


def _is_pose(values: list[float]) -> bool:
    """Every third number is a visibility, and one is 2, which no point of a polygon is."""
    flags = set(values[_BOX + 2 :: 3])
    return (len(values) - _BOX) % 3 == 0 and 2 in flags and flags <= {0, 1, 2}


def _parse_row(fields: list[str], keypoints: int | None) -> tuple[list[float], list[float] | None]:
    """`class, cx, cy, w, h`, and the row's keypoints or polygon. A model's rows end with a score, which is dropped."""
    unknown = "is neither `class cx cy w h` nor a class and three or more points"
    try:
        values = list(map(float, fields))
    except ValueError:
        raise _BadRow(unknown) from None
    if len(values) == _BOX:
        return values, None
    may_be_scored = 0 <= values[-1] <= 1
    if keypoints is not None:
        if len(values) == _BOX + keypoints or (may_be_scored and len(values) == _BOX + keypoints + 1):
            return values[:_BOX], values[_BOX : _BOX + keypoints]
        raise _BadRow(f"has {len(values) - _BOX} numbers after its box, but kpt_shape or other rows say {keypoints}")
    if _is_pose(values) and len(values) <= _BOX + 3 * MAX_KEYPOINTS:
        raise _HasKeypoints(len(values) - _BOX)
    if len(values) % 2 == 0 and may_be_scored:
        values.pop()
    if len(values) == _BOX:
        return values, None
    if len(values) < _BOX or len(values) % 2 == 0:
        raise _BadRow(unknown)
    xs, ys = values[1::2], values[2::2]
    left, right, top, bottom = min(xs), max(xs), min(ys), max(ys)
    return [values[0], (left + right) / 2, (top + bottom) / 2, right - left, bottom - top], values[1:]


def _read_rows(labels: list[str | None], ids: set[int] | range, keypoints: int | None, reading: Reading) -> _Rows:
    rows = _Rows()
    contents = reading.watch.read_each(list(filter(None, labels)), MAX_LABEL_FILE_BYTES)
    for image, path in enumerate(progress(labels, "Reading labels")):
        if path is None:
            continue
        data = next(contents)
        try:
            if isinstance(data, DataError):
                raise data
            lines = text_of(data, path).splitlines()
        except DataError as error:
            reading.report.error(str(error))
            continue
        for number, line in enumerate(lines, 1):
            if not (fields := line.split()):
                continue
            try:
                box, points = _parse_row(fields, keypoints)
                if not box[0].is_integer() or int(box[0]) not in ids:
                    raise _BadRow(f"has a class that is not among the names of {reading.name}")
                if max(box[1:]) > _MOST_RELATIVE:
                    raise _BadRow("seems to be in pixels, but YOLO's numbers are fractions of the image")
            except _BadRow as problem:
                reading.report.error(f"{path}, line {number}: {brief(line.strip())} {problem}.")
                continue
            if points and keypoints:
                rows.keypoints[len(rows.images)] = np.array(points)
            rows.images.append(image)
            rows.numbers += box
            rows.polygons.append(np.array(points) if points and not keypoints else None)
    return rows


def _keypoints(rows: _Rows, count: int, numbers: int, reading: Reading) -> Floats:
    """As fractions. Without a visibility, a point at 0, 0 or below is not labelled."""
    points = np.zeros((len(rows.images), count, 3), np.float32)
    points[list(rows.keypoints), :, :numbers] = np.reshape(list(rows.keypoints.values()), (-1, count, numbers))
    if numbers == 2:
        points[..., 2] = VISIBLE * (points.any(axis=2) & (points >= 0).all(axis=2))
    labelled = points[points[..., 2] > 0][:, :2]
    if len(labelled) and np.median(labelled) > _MOST_RELATIVE:
        reading.report.error(
            f"{reading.name}: its keypoints seem to be in pixels, but YOLO's numbers are fractions of the image. "
            "keypoints=False leaves them out."
        )
    return points


def _skeleton(description: yolo_layout.Description, id: int, count: int) -> Skeleton:
    by_class = description.keypoint_names
    names = by_class.get(str(id)) if isinstance(by_class, dict) else None
    listed = names if isinstance(names, list) and len(names) == count else range(count)
    return Skeleton.of(list(map(str, listed)), description.flips)


def _to_pixels(table: Annotations) -> None:
    """A row of four corners may be a polygon or a rotated box. If all rows are such, they are both."""
    objects = table.objects
    sizes = table.sizes[objects.image]
    objects.boxes *= np.tile(sizes, 2)
    objects.keypoints[..., :2] *= sizes[:, None]
    for row, polygon in enumerate(objects.shapes):
        if polygon is not None:
            objects.shapes[row] = (polygon.reshape(-1, 2) * sizes[row]).reshape(1, -1)
    if len(objects) and all(polygon is not None and polygon.size == 8 for polygon in objects.shapes):
        objects.rotated = rotated.around(np.reshape(list(objects.shapes), (-1, 4, 2)))


def read(reading: Reading) -> Annotations:
    description = yolo_layout.describe(reading)
    pictures = yolo_layout.find_pictures(description, reading)
    paths, missing = pictures.located.files, pictures.located.missing
    labels = yolo_layout.find_labels(pictures, reading)
    unlabelled = [path for row, path in enumerate(paths) if labels[row] is None and row not in missing]
    reading.report.count("images without a label file", len(unlabelled), (Example(path, [path]) for path in unlabelled))

    known = set(description.names) if description.names else range(yolo_layout.MAX_CLASSES)
    shape = description.keypoint_shape
    try:
        rows = _read_rows(labels, known, shape and shape[0] * shape[1], reading)
    except _HasKeypoints as found:  # earlier rows may have been taken for polygons
        shape = found.numbers // 3, 3
        rows = _read_rows(labels, known, found.numbers, reading)
    numbers = np.array(rows.numbers).reshape(-1, _BOX)
    class_ids = numbers[:, 0].astype(np.int64)
    centres, sizes = numbers[:, 1:3], numbers[:, 3:]
    names = description.names or {id: str(id) for id in range(class_ids.max(initial=-1) + 1)}
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])

    present = [path for row, path in enumerate(paths) if row not in missing]
    root = joined(common_folder(present)) if present else description.folder
    prefix = slashed(os.path.join(root, ""))
    files = [path.removeprefix(prefix) for path in paths]
    stems: list[ImageId] = [stem(file) for file in files]
    table = Annotations(
        sources=[reading.name],
        roots=[root],
        ids=stems if len(set(stems)) == len(stems) else ids_of(files),
        files=files,
        sizes=unknown_sizes(len(files)),
        class_names=distinct_names(list(names.values()), list(names), reading.report),
        category_ids=list(names),
        objects=ObjectRows.of(rows.images, boxes, np.searchsorted(list(names), class_ids), shapes=rows.polygons),
    )
    if shape and shape[0] and reading.settings.keypoints:
        table.objects.keypoints = _keypoints(rows, *shape, reading)
        pairs = zip(names, table.class_names, strict=True)
        table.skeletons = {name: _skeleton(description, id, shape[0]) for id, name in pairs}
    table = usable_images(table, missing, reading)
    _to_pixels(table)
    return table
