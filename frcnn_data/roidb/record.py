"""What a roidb gives out: one image's labels, or all of them as a table."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..annotations.table import ImageId
from ..core.arrays import Boxes, Flags, Floats, Indices, Kinds, Labels
from ..geometry import rotated
from ..geometry.boxes import CROWD, IGNORED, OBJECT
from ..geometry.instances import Objects, Proposals
from ..geometry.keypoints import Poses
from ..geometry.view import View
from ..images.image import ImageFile
from ..images.layer import Layer
from ..transforms.scene import Scene
from .columns import Columns


class Extras(NamedTuple):
    """Which optional labels a scene carries, if the store has them. Those that it does not carry cost nothing."""

    keypoints: bool
    rotated_boxes: bool
    proposals: bool = True


ALL_EXTRAS, NO_EXTRAS = Extras(True, True), Extras(False, False)


@dataclass(frozen=True, eq=False)
class Record:
    """One image of a roidb. Boxes are `x1, y1, x2, y2` in its own pixels, and the arrays are the caller's.

    Attributes:
        image_id: as the annotations have it.
        path: of its file. It may be a URL, or lead into an archive.
        width: in pixels.
        height: in pixels.
        gt_boxes: float32 [N, 4].
        gt_labels: int64 [N], from 1.
        proposals: float32 [M, 4], best first.
        scores: float32 [M].
        crowd_boxes: float32 [C, 4].
        ignored_boxes: float32 [I, 4], those marked `difficult` or `ignore`.
        image_labels: the sorted labels that it is known to show, with or without a box.
        gt_keypoints: float32 [N, K, 3]: x, y, and 0 if not labelled, 1 if hidden or 2 if visible. None if the roidb
            has none.
        gt_rotated_boxes: float32 [N, 5]: centre, width, height and degrees anticlockwise. None if the roidb has none.
    """

    image_id: ImageId
    path: str
    width: int
    height: int
    gt_boxes: Boxes
    gt_labels: Labels
    proposals: Boxes
    scores: Floats
    crowd_boxes: Boxes
    ignored_boxes: Boxes
    image_labels: Labels
    gt_keypoints: Floats | None = None
    gt_rotated_boxes: Floats | None = None


class AnnotationTable(NamedTuple):
    """Every annotation of a roidb, a row each."""

    images: Indices  # its image's index
    rows: Indices  # its place among that image's annotations
    boxes: Boxes
    labels: Labels
    kinds: Kinds
    areas: Floats
    has_mask: Flags


def record_of(columns: Columns, row: int) -> Record:
    annotated, proposed = columns.annotated(row), columns.proposed(row)
    boxes, labels, kinds = columns.boxes[annotated], columns.labels[annotated], columns.kinds[annotated]
    is_object = kinds == OBJECT
    width, height = columns.size(row)
    turned = (
        rotated.or_upright(columns.column("rotated_boxes")[annotated], boxes) if columns.has_rotated_boxes else None
    )
    return Record(
        image_id=columns.image_id(row),
        path=columns.path(row),
        width=width,
        height=height,
        gt_boxes=boxes[is_object],
        gt_labels=labels[is_object],
        proposals=columns.proposals[proposed].copy(),
        scores=columns.scores[proposed].copy(),
        crowd_boxes=boxes[kinds == CROWD],
        ignored_boxes=boxes[kinds == IGNORED],
        image_labels=np.union1d(labels, columns.image_tags(row)),
        gt_keypoints=columns.keypoints()[annotated][is_object] if columns.meta.keypoint_count else None,
        gt_rotated_boxes=None if turned is None else turned[is_object],
    )


@lru_cache(16)
def _first_numbers(count: int) -> Indices:
    """Kept, since most images have `top_n` proposals, and making it hands the GIL over. Nothing writes to it."""
    return np.arange(count)


def scene_of(columns: Columns, row: int, image: ImageFile, extras: Extras) -> Scene:
    width, height = image.size
    views = (View(image.size),)
    annotated, proposed = columns.annotated(row), columns.proposed(row) if extras.proposals else slice(0, 0)
    with_keypoints = extras.keypoints and columns.meta.keypoint_count
    with_rotated = extras.rotated_boxes and columns.has_rotated_boxes
    objects = Objects(
        source_boxes=columns.boxes[annotated],
        labels=columns.labels[annotated],
        kinds=columns.kinds[annotated],
        masks=columns.masks_at(annotated),
        source_poses=Poses(columns.keypoints()[annotated], columns.flips) if with_keypoints else None,
        source_rotated=columns.column("rotated_boxes")[annotated] if with_rotated else None,
        views=views,
        width=width,
        height=height,
        moves=0,
    )
    proposals = Proposals(
        source_boxes=columns.proposals[proposed],
        scores=columns.scores[proposed],
        stored_rows=_first_numbers(proposed.stop - proposed.start),
        views=views,
        width=width,
        height=height,
        moves=0,
    )
    layers = (Layer(image, views[0]),)
    tags = columns.image_tags(row)
    return Scene(width=width, height=height, layers=layers, objects=objects, proposals=proposals, tags=tags)
