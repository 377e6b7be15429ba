"""Hugging Face's Parquet datasets: a row an image, with its picture and its objects or its label."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Doubles, Indices
from ..core.errors import DataError, brief
from ..core.files import stem
from ..geometry.boxes import CROWD, OBJECT
from ..sources.shards import FILE_COLUMN, PATH_COLUMN
from . import mistakes
from .classes import distinct_names
from .features import LABEL_COLUMNS, Classes, classes_of, first_of, read_shards
from .locate import Located, find_images, usable_images
from .reading import Reading, choose_split
from .table import Annotations, ImageId, ObjectRows, to_corners, unknown_sizes

if TYPE_CHECKING:
    import pyarrow

_BOX_FIELDS = ("bbox", "bboxes", "boxes", "box", "bounding_box", "bounding_boxes")
_CLASS_FIELDS = ("category", "categories", "category_id", "label", "labels", "class", "classes", "category_name")
_SHARD_NUMBER = re.compile(r"(?<![^-_/])\d+(?:-of-\d+)?(?:-[0-9a-f]+)?\.parquet$", re.IGNORECASE)


class _Objects:
    """The objects' fields, whether they are a struct of lists, a list of structs, or columns of their own."""

    def __init__(self, table: "pyarrow.Table", source: str) -> None:
        import pyarrow as pa

        self._source = source
        self.column: str | None = None
        self._lists = dict(zip(table.column_names, table.itercolumns(), strict=True))
        for name, column in sorted(self._lists.items(), key=lambda pair: pair[0] != "objects"):
            kind = getattr(column.type, "value_type", column.type)
            if pa.types.is_struct(kind) and first_of(_BOX_FIELDS, kind.names):
                self.column, self._struct = name, column.combine_chunks()
                break
        self.fields = kind.names if self.column else list(self._lists)

    def values(self, field: str, owners: Indices | None = None) -> tuple["pyarrow.Array", Indices]:
        """One for each object, and each one's row. They must be as many in each row as `owners` says."""
        import pyarrow as pa
        from pyarrow import compute

        is_listed = self.column is not None and not pa.types.is_struct(self._struct.type)
        lists = self._lists[field].combine_chunks() if self.column is None else self._struct
        lists = lists if is_listed or self.column is None else compute.struct_field(lists, [field])
        if not hasattr(lists.type, "value_type"):
            raise DataError(f"{self._source}: {field} must hold a list for each image, not {lists.type}.")
        counts = compute.list_value_length(lists).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(counts)), counts)
        if owners is not None and not np.array_equal(rows, owners):
            row = np.flatnonzero(counts != np.bincount(owners, minlength=len(counts)))[0]
            raise DataError(f"{self._source} (row {row}) has not as many of {field} as it has boxes.")
        return compute.struct_field(lists.flatten(), [field]) if is_listed else lists.flatten(), rows

    def numbers(self, usual: tuple[str, ...], owners: Indices) -> Doubles:
        """Of an optional field; NaN where there are none."""
        if (field := first_of(usual, self.fields)) is None:
            return np.full(len(owners), np.nan)
        values = self.values(field, owners)[0].to_pylist()
        return np.array([value if isinstance(value, int | float) else np.nan for value in values], np.float64)


def _four_numbers(boxes: "pyarrow.Array", owners: Indices, source: str) -> Doubles:
    values = boxes.to_pylist()
    for row, box in zip(owners.tolist(), values, strict=True):
        is_four = isinstance(box, list) and len(box) == 4 and all(isinstance(n, int | float | None) for n in box)
        if box is not None and not is_four:
            raise DataError(f"{source} (row {row}): the box {brief(box)} is not four numbers.")
    return np.array([box or [None] * 4 for box in values], np.float64).reshape(-1, 4)


def _object_rows(
    objects: _Objects, box_field: str, table: "pyarrow.Table", reading: Reading
) -> tuple[ObjectRows, Classes]:
    """Their `boxes` hold the shards' own four numbers."""
    boxes, owners = objects.values(box_field)
    if (field := first_of(_CLASS_FIELDS, objects.fields)) is None:
        raise DataError(f"{reading.name}: none of its objects' fields, {objects.fields}, is a `category` or `label`.")
    path = [objects.column, field] if objects.column else [field]
    classes = classes_of(objects.values(field, owners)[0].to_pylist(), table, path, reading.name)
    is_crowd = (objects.numbers(("iscrowd", "is_crowd"), owners) > 0) & (reading.settings.crowds != "objects")
    shape_field = first_of(("segmentation",), objects.fields)
    rows = ObjectRows.of(
        owners,
        _four_numbers(boxes, owners, reading.name),
        classes.rows,
        kinds=np.where(is_crowd, CROWD, OBJECT),
        areas=objects.numbers(("area", "areas"), owners),
        shapes=objects.values(shape_field, owners)[0].to_pylist() if shape_field else None,
    )
    unlabelled = rows.image[rows.classes < 0]
    examples = (f"{reading.name} (row {row})" for row in unlabelled)
    reading.report.count("objects without a class, dropped", len(unlabelled), examples)
    return rows[rows.classes >= 0], classes


def _tags(table: "pyarrow.Table", column: str, source: str) -> tuple[Indices, Classes]:
    by_row = [value if isinstance(value, list) else [value] for value in table[column].to_pylist()]
    classes = classes_of([value for values in by_row for value in values], table, [column], source)
    images = [row for row, values in enumerate(by_row) for _ in values]
    tags = np.array([images, classes.rows], np.int64).T
    return tags[tags[:, 1] >= 0], classes


def _ids(table: "pyarrow.Table", files: list[str]) -> list[ImageId]:
    """The shards' own, or else the pictures' names, or else the rows' numbers: the first that all differ."""
    column = first_of(("image_id", "id"), table.column_names)
    for ids in (table[column].to_pylist() if column else [], list(map(stem, files))):
        if len(set(map(str, ids))) == len(files) and all(isinstance(id, int | str) for id in ids):
            return [*ids]
    return list(range(len(files)))


def _locate(table: "pyarrow.Table", reading: Reading) -> tuple[str, Located]:
    files, paths = table[FILE_COLUMN].to_pylist(), table[PATH_COLUMN].to_pylist()
    if not any(files) and all(paths):  # the shards only name their pictures
        return (root := reading.image_folder()), find_images(paths, root, reading)
    missing = {row: "its row holds no picture." for row, file in enumerate(files) if not file}
    return reading.path, Located([file or f"row {row}" for row, file in enumerate(files)], missing)


def read(reading: Reading) -> Annotations:
    shards = read_shards(reading.path, reading.watch)
    root, located = _locate(shards, reading)
    table = Annotations([reading.name], [root], _ids(shards, located.files), located.files, unknown_sizes(len(shards)))
    objects, classes = _Objects(shards, reading.name), Classes([], None, [])
    if box_field := first_of(_BOX_FIELDS, objects.fields):
        table.objects, classes = _object_rows(objects, box_field, shards, reading)
    elif "objects" in shards.column_names:
        raise DataError(
            f"{reading.name}: its objects have no `bbox`. They are {brief(str(shards['objects'].type), 200)}."
        )
    elif column := first_of(LABEL_COLUMNS, shards.column_names):
        table.tags, classes = _tags(shards, column, reading.name)
    table.category_ids = None if classes.ids is None else [*classes.ids]
    table.class_names = distinct_names(classes.names, classes.ids or classes.names, reading.report)
    table = usable_images(table, located.missing, reading)
    mistakes.refuse_fractions(table, reading)
    box_format = reading.settings.box_format or mistakes.box_format_that_fits(table, reading)
    to_corners(table.objects.boxes, box_format)
    return table


def _pattern_of(shards: list[str], others: list[str]) -> str:
    """One that fits `shards`, which differ only by their numbers, and none of `others`."""
    if len(shards) == 1:
        return shards[0]
    start = _SHARD_NUMBER.sub("", shards[0])
    if not any(other.startswith(start) for other in others):
        return f"{start}*{shards[0][-len('.parquet') :]}"
    return f"{start}{{{','.join(shard[len(start) : -len('.parquet')] for shard in shards)}}}.parquet"


def files_in_folder(reading: Reading) -> dict[str, str]:
    """By split, a pattern of a folder's shards, such as `data/train-00000-of-00004.parquet` or `train/0.parquet`.

    Where several folders have a split, as a dataset's configurations do, each is named with its folder.
    """
    files = reading.watch.walk(reading.path, [".parquet"])
    groups = defaultdict(list)
    for file in files:
        groups[_SHARD_NUMBER.sub("", file).removesuffix(".parquet").rstrip("-_/") or "all"].append(file)
    namesakes = Counter(map(os.path.basename, groups))
    patterns = {}
    for place, shards in groups.items():
        split = os.path.basename(place)
        pattern = _pattern_of(shards, sorted(set(files) - set(shards)))
        patterns[split if namesakes[split] == 1 else place] = os.path.join(reading.path, pattern)
    return patterns


def for_split(reading: Reading) -> Reading:
    """The same source with its split's shards in place of its folder."""
    patterns = files_in_folder(reading)
    if ambiguous := [name for name in patterns if name.endswith(f"/{reading.source.split}")]:
        raise ValueError(f"split cannot be {reading.source.split!r} for {reading.name}. Choose one of {ambiguous}.")
    pattern = patterns[choose_split(list(patterns), reading)]
    return replace(reading, source=replace(reading.source, annotations=pattern, split=None))
