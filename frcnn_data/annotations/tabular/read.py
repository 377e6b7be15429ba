"""From a table's rows to images, classes and objects."""

import os
import re
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from ...core.arrays import Array, Doubles, Flags, Indices
from ...core.errors import DataError
from ...core.files import stem
from ...images.header import SUFFIXES
from .. import mistakes
from ..classes import class_name, distinct_names, number_by_name
from ..locate import Located, find_by_stem, find_images, usable_images
from ..paths import all_tidied, split_named
from ..reading import Reading, choose_split
from ..skeletons import add_keypoints
from ..table import Annotations, CategoryId, ImageId, ObjectRows, sizes_of, to_corners, unknown_sizes
from ..unboxed import ids_of
from .cells import Names
from .headings import Layout, layout_of
from .rows import Rows, read_rows, row_name
from .sheets import Sheet, sheet_of

_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_NAMES_TRIED = 50  # to tell which folder holds the pictures
_ROWS_NAMED = 100  # in an audit
_ONLY_CLASS = "object"

Refuse = Callable[[Flags, str], None]  # reports the rows that have a problem


def _as_ids(texts: list[str]) -> list[int | str]:
    """Numbers, if all are written as such."""
    return [*map(int, texts)] if all(map(_WHOLE_NUMBER.fullmatch, texts)) else [*texts]


def _in_split(splits: Names | None, reading: Reading) -> Flags | None:
    """The rows of the split that was asked for; None for all."""
    offered = [name for name in splits.values if name] if splits else []
    if reading.source.split is None and not (len(offered) > 1 and split_named(offered)):
        return None
    try:
        chosen = choose_split(offered, reading)
    except ValueError as error:
        advice = ' To read every row, set columns={"split": None}.' if offered else ""
        raise ValueError(f"{error}{advice}") from None
    assert splits is not None
    return splits.are(chosen)


def _renumbered(names: Names, is_used: Flags) -> Names:
    """With only the values that those rows use. The other rows' places are meaningless."""
    is_kept = np.zeros(len(names.values), bool)
    is_kept[names.rows[is_used]] = True
    if is_kept.all():
        return names
    places = (np.cumsum(is_kept) - 1).astype(names.rows.dtype)
    return Names([name for name, keep in zip(names.values, is_kept.tolist(), strict=True) if keep], places[names.rows])


def _merged(files: Names) -> Names:
    """`./a.jpg` and `a.jpg` are one picture."""
    names = all_tidied(files.values)
    if names == files.values:
        return files
    place_of: dict[str, int] = {}
    places = np.array([place_of.setdefault(name, len(place_of)) for name in names])
    return Names(list(place_of), places[files.rows])


def _by_image(values: Array, images: Array, count: int) -> tuple[Array, Flags]:
    """One of each image's `values`, and which images' rows do not agree on it."""
    own = np.zeros(count, values.dtype)
    own[images] = values
    disagrees = np.zeros(count, bool)
    disagrees[images[own[images] != values]] = True
    return own, disagrees


def _image_ids(rows: Rows, files: Names, is_used: Flags) -> list[ImageId]:
    """The table's own, if each picture has one that is its alone."""
    if (given := rows.names.get("image_id")) is not None:
        own, disagrees = _by_image(given.rows[is_used], files.rows[is_used], len(files.values))
        texts = [given.values[place] for place in own.tolist()]
        if not disagrees.any() and all(texts) and len(set(texts)) == len(texts):
            return _as_ids(texts) if "image" in rows.names or not _have_suffixes(texts) else ids_of(texts)
    return ids_of(files.values) if _have_suffixes(files.values) else _as_ids(files.values)


def _have_suffixes(names: list[str]) -> bool:
    return any(name.lower().endswith(SUFFIXES) for name in names[:: len(names) // _NAMES_TRIED + 1])


def _picture_folder(names: list[str], reading: Reading) -> str:
    """Beside `train.csv`, pictures often lie in `train` or `images`; and Open Images keeps its tables apart."""
    top = reading.image_folder()
    if reading.source.images is not None:
        return top
    subset, above = stem(reading.path), os.path.dirname(top)
    sample = names[:: len(names) // _NAMES_TRIED + 1]
    if any(reading.watch.find(top, name) for name in sample):
        return top
    own = reading.watch.find_folder(top, subset) or reading.watch.find_folder(top, f"{subset}_images")
    is_apart = os.path.basename(top).casefold() in ("annotations", "labels")
    return own or (reading.watch.find_folder(above, "images") if is_apart else None) or top


def _with_leading_zeros(names: list[str], root: str, reading: Reading) -> list[str]:
    """A spreadsheet or a frame turns the name `000139` into a number."""
    if not all(map(_WHOLE_NUMBER.fullmatch, names)):
        return names
    stems = set(map(stem, reading.watch.walk(root, SUFFIXES)))
    padded = defaultdict(list)
    for name in stems:
        padded[name.lstrip("0") or "0"].append(name)
    return [padded[name][0] if name not in stems and len(padded[name]) == 1 else name for name in names]


def _locate(names: list[str], reading: Reading) -> tuple[str, Located]:
    root = _picture_folder(names, reading)
    split = reading.source.split
    if split is None and isinstance(reading.source.annotations, str):
        split = stem(reading.path)
    split = split_named(re.split(r"[\W_]", split or ""))
    if _have_suffixes(names):
        return root, find_images(names, root, reading, split=split)
    names = _with_leading_zeros(names, root, reading)
    return root, find_by_stem(names, names, root, reading, split)


def _classes(
    rows: Rows, is_object: Flags, refuse: Refuse, reading: Reading
) -> tuple[list[str], list[CategoryId] | None, Indices]:
    """Their names, their ids, and each row's class. Numbers are ids, and go in order of their value."""
    given = [rows.names[role] for role in ("label", "label_id") if role in rows.names]
    if not given:
        reading.report.count(
            f"tables without a column of classes, read as one class {_ONLY_CLASS!r}", 1, [reading.name]
        )
        return [_ONLY_CLASS], None, np.zeros(len(is_object), np.int64)
    refuse(is_object & given[0].are(""), "has a box but no class")
    is_object &= ~given[0].are("")
    if not is_object.any():
        return [], None, np.zeros(len(is_object), np.int64)
    labels, numbers = _renumbered(given[0], is_object), _renumbered(given[-1], is_object)
    number_of, disagrees = _by_image(numbers.rows[is_object], labels.rows[is_object], len(labels.values))
    texts = [re.sub(r"(?<=\d)[.,]0+$", "", numbers.values[place]) for place in number_of.tolist()]
    names = (
        texts if len(given) == 1 and all(map(_WHOLE_NUMBER.fullmatch, texts)) else list(map(class_name, labels.values))
    )
    ids = _as_ids(texts)
    if disagrees.any() or not isinstance(ids[0], int) or len(set(ids)) != len(set(names)):
        ordered, places = number_by_name(names)
        return ordered, None, np.array(places)[labels.rows]
    name_of = dict(sorted(zip(ids, names, strict=True)))
    places = np.searchsorted(list(name_of), ids).tolist()
    return (
        distinct_names(list(name_of.values()), list(name_of), reading.report),
        list(name_of),
        np.array(places)[labels.rows],
    )


def _are_the_boxes_own(sizes: Array, boxes: Doubles) -> bool:
    """Some tables give a box's width and height beside its corners."""
    step = len(boxes) // 1000 + 1
    sizes, boxes = sizes[::step], boxes[::step]
    is_own = (np.abs(boxes[:, 2:] - boxes[:, :2] - sizes) <= 1.5).all(axis=1)
    return bool(is_own.sum() > np.isfinite(boxes[:, 0]).sum() / 2)


def _sizes(rows: Rows, files: Names, is_used: Flags) -> Indices:
    """Where the rows do not agree, the file is asked."""
    given = rows.numbers.pop("size", None)
    if given is None or _are_the_boxes_own(given, rows.numbers["box"]):
        return unknown_sizes(len(files.values))
    chosen = slice(None) if is_used.all() else is_used
    pairs = given.view(np.int64)[:, 0]  # as one number, which is several times faster to move
    own, disagrees = _by_image(pairs[chosen], files.rows[chosen], len(files.values))
    own[disagrees] = 0
    return sizes_of(own.view(given.dtype))


def _objects(rows: Rows, files: Names, classes: Indices) -> ObjectRows:
    numbers = rows.numbers
    angles = -numbers["anticlockwise"] if "anticlockwise" in numbers else numbers.get("clockwise")
    return ObjectRows.of(
        files.rows,
        numbers.pop("box"),
        classes,
        kinds=numbers["kind"],
        areas=numbers.get("area"),
        angles=None if angles is None else np.nan_to_num(angles),
        rotated=numbers.get("rotated_box"),
    )


def _to_pixels(table: Annotations, sheet: Sheet, layout: Layout, reading: Reading) -> None:
    """The boxes are still the table's own four numbers."""
    objects, formats = table.objects, layout.box_formats
    are_fractions = mistakes.are_fractions(table, reading)
    if are_fractions:
        for side in range(4):
            objects.boxes[:, side] *= table.sizes[:, side % 2][objects.image]
    box_format = reading.settings.box_format
    if box_format is None and not sheet.has_header:
        box_format = mistakes.box_format_that_fits(table, reading, ("xyxy", "xywh"), rare=["xywh"])
    elif box_format is None and len(formats) > 1:  # YOLO has made centres as usual as corners, among fractions
        box_format = mistakes.box_format_that_fits(table, reading, formats, rare=[] if are_fractions else ["cxcywh"])
    to_corners(objects.boxes, box_format or formats[0])
    objects.apply_angles()


def _table(rows: Rows, sheet: Sheet, layout: Layout, reading: Reading) -> tuple[Annotations, Located]:
    """A row with an image and no box says that the image has no objects. Without box columns, labels are tags."""

    def refuse(where: Flags, problem: str) -> None:
        for row in np.flatnonzero(where)[:_ROWS_NAMED].tolist():
            reading.report.error(f"{row_name(sheet, row, reading)} {problem}.")

    files = rows.names.get("image") or rows.names["image_id"]
    is_object = rows.numbers["has_box"]
    is_used = ~files.are("")
    refuse(is_object & ~is_used, "has a box but names no image")
    if (in_split := _in_split(rows.names.get("split"), reading)) is not None:
        is_used &= in_split
    if not is_used.any():
        raise DataError(f"{reading.name} is a table without rows.")
    if not layout.box and (labels := rows.names.get("label") or rows.names.get("label_id")):
        is_object = ~labels.are("")
    is_object &= is_used
    files = _merged(_renumbered(files, is_used))
    names, category_ids, classes = _classes(rows, is_object, refuse, reading)
    root, located = _locate(files.values, reading)
    ids, sizes = _image_ids(rows, files, is_used), _sizes(rows, files, is_used)
    table = Annotations([reading.name], [root], ids, located.files, sizes, names, category_ids)
    if not layout.box:
        table.tags = np.column_stack([files.rows, classes])[is_object]
        return table, located
    table.objects = _objects(rows, files, classes)
    if rows.keypoints:
        add_keypoints(table, (pair for pair in rows.keypoints if is_object[pair[0]]), reading.report)
    if not is_object.all():
        table.objects.keep(is_object)
    return table, located


def read(reading: Reading) -> Annotations:
    sheet = sheet_of(reading)
    layout = layout_of(sheet.headings, reading.settings.column_names, reading.name)
    table, located = _table(read_rows(sheet, layout, reading), sheet, layout, reading)
    table = usable_images(table, located.missing, reading)
    _to_pixels(table, sheet, layout, reading)
    return table
