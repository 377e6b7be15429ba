"""A store's annotations as pycocotools wants them, to score against."""

import contextlib
import io
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..annotations.table import CategoryId, ImageId
from ..core.arrays import Doubles, Indices, Kinds, Labels, decimals
from ..geometry.boxes import CROWD, IGNORED, OBJECT
from ..geometry.keypoints import Skeleton
from .columns import Columns, ranges_of

if TYPE_CHECKING:
    from pycocotools.coco import COCO

Dataset = dict[str, Any]  # COCO's JSON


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


def _category(columns: Columns, label: int, id: CategoryId | None) -> dict[str, object]:
    category: dict[str, object] = {"id": id, "name": columns.meta.class_names[label]}
    if frequency := columns.meta.frequencies.get(columns.meta.class_names[label]):
        category["frequency"] = frequency
    if columns.meta.skeletons and (skeleton := columns.meta.skeletons[label]):
        category["keypoints"] = list(skeleton.names)
        category["skeleton"] = [[start + 1, end + 1] for start, end in skeleton.edges]
        if skeleton.flips != Skeleton.of(skeleton.names).flips:  # the names do not say it
            category["flip_idx"] = skeleton.flips
    return category


def _add_extras(annotations: list[dict[str, object]], columns: Columns, rows: Indices, labels: Labels) -> None:
    """Keypoints and rotated boxes."""
    if not (columns.meta.keypoint_count or columns.has_rotated_boxes):
        return
    at, _ = ranges_of(columns.column("original_offsets"), rows)
    if columns.meta.keypoint_count:
        counts = [len(skeleton.names) if skeleton else 0 for skeleton in columns.meta.skeletons]
        all_points = decimals(columns.keypoints("original_keypoints")[at])
        for annotation, points, label in zip(annotations, all_points, labels.tolist(), strict=True):
            numbers = points[: counts[label]].ravel().tolist()
            numbers[2::3] = map(int, numbers[2::3])
            annotation |= {"keypoints": numbers, "num_keypoints": sum(map(bool, numbers[2::3]))}
    if columns.has_rotated_boxes:
        for annotation, box in zip(annotations, decimals(columns.column("original_rotated_boxes")[at]), strict=True):
            if box[2]:
                annotation["rotated_box"] = box.tolist()


def _add_federation(
    images: list[dict[str, object]], columns: Columns, rows: Indices, truths: _Truths, ids: list[CategoryId | None]
) -> None:
    at, owners = ranges_of(columns.column("complete_offsets"), rows)
    complete, shown = owners * len(ids) + columns.column("complete")[at], truths.owners * len(ids) + truths.labels
    for key, pairs in (
        ("neg_category_ids", np.setdiff1d(complete, shown)),
        ("not_exhaustive_category_ids", np.setdiff1d(shown, complete)),
    ):
        by_image = np.split(pairs % len(ids), (pairs // len(ids)).searchsorted(np.arange(1, len(images))))
        for image, labels in zip(images, by_image, strict=False):
            image[key] = [ids[label] for label in labels.tolist()]


def coco_dataset(
    columns: Columns,
    rows: Indices,
    image_ids: list[ImageId],
    category_ids: list[CategoryId | None],
    is_for_scoring: bool = True,
) -> Dataset:
    """The images at `rows`, under these ids. `category_ids` is by label.

    For scoring, ignored objects are crowds, and an object without a mask has its box as one.
    """
    from pycocotools import mask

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
            "iscrowd": int(kind != OBJECT if is_for_scoring else kind == CROWD),
        }
        if kind == IGNORED and not is_for_scoring:
            annotation["ignore"] = 1
        if columns.meta.has_masks:
            width, height = sizes[owner]
            counts = _run_lengths(columns, mask_row)
            shape = {"size": [height, width], "counts": counts} if counts else _outline(box, width, height)
            annotation["segmentation"] = shape if counts or is_for_scoring else []
            if counts and not area >= 0:
                annotation["area"] = float(mask.area(shape))
        annotations.append(annotation)
    _add_extras(annotations, columns, rows, truths.labels)
    if columns.is_federated:
        _add_federation(images, columns, rows, truths, category_ids)
    categories = [_category(columns, label, id) for label, id in enumerate(category_ids) if label]
    return {"info": {}, "licenses": [], "images": images, "annotations": annotations, "categories": categories}


def indexed(dataset: Dataset) -> "COCO":
    from pycocotools.coco import COCO

    coco = COCO()
    coco.dataset = dataset
    with contextlib.redirect_stdout(io.StringIO()):
        coco.createIndex()
    return coco
