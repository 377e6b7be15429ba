"""YOLO and darknet datasets: a text file of relative boxes for each image."""

import os
from dataclasses import dataclass, field

import numpy as np

from ..core.arrays import Doubles
from ..core.errors import DataError, brief
from ..core.files import common_folder, joined, stem, text_of
from ..core.work import progress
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


def _is_pose(values: list[float]) -> bool:
    """Every third number is a visibility, and one is 2, which no point of a polygon is."""
    flags = set(values[_BOX + 2 :: 3])
    return (len(values) - _BOX) % 3 == 0 and 2 in flags and flags <= {0, 1, 2}


def _parse_row(fields: list[str], keypoints: int | None) -> tuple[list[float], list[float] | None]:
    """`class, cx, cy, w, h`, and the polygon if the row is one. A model's rows end with a score, which is dropped."""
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
            return values[:_BOX], None
        raise _BadRow(f"has {len(values) - _BOX} numbers after its box, but kpt_shape or other rows say {keypoints}")
    if _is_pose(values):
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
                box, polygon = _parse_row(fields, keypoints)
                if not box[0].is_integer() or int(box[0]) not in ids:
                    raise _BadRow(f"has a class that is not among the names of {reading.name}")
                if max(box[1:]) > _MOST_RELATIVE:
                    raise _BadRow("seems to be in pixels, but YOLO's numbers are fractions of the image")
            except _BadRow as problem:
                reading.report.error(f"{path}, line {number}: {brief(line.strip())} {problem}.")
                continue
            rows.images.append(image)
            rows.numbers += box
            rows.polygons.append(np.array(polygon) if polygon else None)
    return rows


def _to_pixels(table: Annotations) -> None:
    objects = table.objects
    sizes = table.sizes[objects.image]
    objects.boxes *= np.tile(sizes, 2)
    for row, polygon in enumerate(objects.shapes):
        if polygon is not None:
            objects.shapes[row] = (polygon.reshape(-1, 2) * sizes[row]).reshape(1, -1)


def read(reading: Reading) -> Annotations:
    description = yolo_layout.describe(reading)
    pictures = yolo_layout.find_pictures(description, reading)
    paths, missing = pictures.located.files, pictures.located.missing
    labels = yolo_layout.find_labels(pictures, reading)
    unlabelled = [path for row, path in enumerate(paths) if labels[row] is None and row not in missing]
    reading.report.count("images without a label file", len(unlabelled), unlabelled)

    known = set(description.names) if description.names else range(yolo_layout.MAX_CLASSES)
    try:
        rows = _read_rows(labels, known, description.keypoint_numbers, reading)
    except _HasKeypoints as found:  # earlier rows may have been taken for polygons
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
    table = usable_images(table, missing, reading)
    _to_pixels(table)
    return table
