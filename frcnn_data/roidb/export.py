"""A store's annotations as pycocotools wants them, to score against."""

import contextlib
import io
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..annotations.table import CategoryId, ImageId
from ..core.arrays import Doubles, Indices, Kinds, Labels
from ..geometry.boxes import OBJECT
from .columns import Columns, ranges_of

if TYPE_CHECKING:
    from pycocotools.coco import COCO


class _Truths(NamedTuple):
    owners: Indices  # which of the chosen images each belongs to
    boxes: Doubles
    areas: Doubles  # NaN where the file gave none
    labels: Labels
    kinds: Kinds
    mask_rows: Indices


def _truths(columns: Columns, rows: Indices) -> _Truths:
    if not columns.has("original_boxes"):  # format 1 kept only what training uses
        at, owners = ranges_of(columns.offsets, rows)
        boxes, areas = columns.boxes[at].astype(float), columns.areas[at].astype(float)
        return _Truths(owners, boxes, areas, columns.labels[at], columns.kinds[at], at)
    at, owners = ranges_of(columns.column("original_offsets"), rows)
    return _Truths(
        owners,
        boxes=columns.column("original_boxes")[at],
        areas=columns.column("original_areas")[at],
        labels=columns.column("original_labels")[at],
        kinds=columns.column("original_kinds")[at],
        mask_rows=columns.column("original_mask_rows")[at] if columns.meta.has_masks else at,
    )


def _run_lengths(columns: Columns, mask_row: int) -> str:
    if mask_row < len(columns.boxes):
        return columns.masks_at(slice(mask_row, mask_row + 1))[0].tobytes().decode()
    start, stop = columns.column("dropped_mask_offsets")[mask_row - len(columns.boxes) :][:2]
    return columns.column("dropped_masks")[start:stop].tobytes().decode()


def _outline(box: list[float], width: int, height: int) -> list[list[float]]:
    """An object without a mask is scored by its box."""
    left, right = np.clip([box[0], box[0] + box[2]], 0, width).tolist()
    top, bottom = np.clip([box[1], box[1] + box[3]], 0, height).tolist()
    return [[left, top, right, top, right, bottom, left, bottom]]


def coco_dataset(
    columns: Columns, rows: Indices, image_ids: list[ImageId], category_ids: list[CategoryId | None]
) -> "COCO":
    """The images at `rows`, under these ids. `category_ids` is by label."""
    from pycocotools import mask
    from pycocotools.coco import COCO

    sizes = columns.sizes[rows].tolist()
    images = [
        {"id": id, "file_name": columns.file(row), "width": width, "height": height}
        for id, row, (width, height) in zip(image_ids, rows, sizes, strict=True)
    ]
    truths = _truths(columns, rows)
    with np.errstate(over="ignore"):
        # Rounding gives back the file's own width, which adding it to x and subtracting x again does not.
        truths.boxes[:, 2:] = (truths.boxes[:, 2:] - truths.boxes[:, :2]).round(10)
    annotations: list[dict[str, object]] = []
    for owner, box, area, label, kind, mask_row in zip(*(column.tolist() for column in truths), strict=True):
        annotation = {
            "id": len(annotations) + 1,  # COCOeval miscounts id 0
            "image_id": image_ids[owner],
            "category_id": category_ids[label],
            "bbox": box,
            "area": area if area >= 0 else box[2] * box[3],
            "iscrowd": int(kind != OBJECT),
        }
        if columns.meta.has_masks:
            width, height = sizes[owner]
            counts = _run_lengths(columns, mask_row)
            shape = {"size": [height, width], "counts": counts} if counts else _outline(box, width, height)
            annotation["segmentation"] = shape
            if counts and not area >= 0:
                annotation["area"] = float(mask.area(shape))
        annotations.append(annotation)
    names = columns.meta.class_names
    categories = [{"id": id, "name": name} for id, name in zip(category_ids[1:], names[1:], strict=True)]
    coco = COCO()
    coco.dataset = {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
