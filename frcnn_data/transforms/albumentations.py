"""An albumentations pipeline as a step."""

import copy
from itertools import product
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from ..core.arrays import Array, Boxes, Flags, Floats, Indices, Labels
from .bridge import Bridge
from .points import Points, are_outside
from .sample import Sample

_OTHER_BOXES = ("proposals", "crowd_boxes", "ignored_boxes")
_CLASS, _ROW, _MARK = 4, 5, 6
_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio", "check_each_transform")


def is_albumentations(step: object) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(step).__mro__)


def _tagged(boxes: Boxes, labels: Labels | int = 0) -> Array:
    """With the columns that ride along: the class, which some transforms look at; the row; and a filter's mark."""
    tagged = np.zeros((len(boxes), _MARK + 1), np.float32)
    tagged[:, :4], tagged[:, _CLASS], tagged[:, _ROW] = boxes, labels, np.arange(len(boxes))
    return tagged


def _untagged(tagged: Array) -> tuple[Boxes, Indices, Flags]:
    """The boxes, the row that each came from, and whether a filter marked it."""
    tagged = np.asarray(tagged, np.float32).reshape(-1, _MARK + 1)
    return tagged[:, :4], tagged[:, _ROW].astype(np.int64), tagged[:, _MARK] > 0


def _mark_in_place_of_dropping(processor: Any, unfiltered: Any) -> None:
    """A filter would drop an object that still shows, which would then be background; and proposals and crowds too."""
    passing = processor.filter

    def marked(boxes: Array, shape: object) -> Array:
        if len(boxes):
            kept = passing(np.column_stack([boxes[:, :4], np.arange(len(boxes))]), shape)
            boxes = boxes.copy()
            boxes[np.setdiff1d(range(len(boxes)), kept[:, -1]), _MARK] = 1
        return unfiltered.filter(boxes, shape)

    processor.filter = marked


def _mark_those_outside(points: Array, shape: dict[str, int]) -> Array:
    """In place of the filter that runs after each transform. A point's last column is its mark."""
    points = points.copy()
    points[are_outside(points[:, :2], shape["height"], shape["width"]), -1] = 1
    return points


def _own_copy(pipeline: Any, has_boxes: bool, has_points: bool) -> Any:
    """The same transforms and filters, set up for our boxes, whichever format and label fields the user declared."""
    from albumentations import BboxParams, Compose, KeypointParams

    pipeline = copy.deepcopy(pipeline)
    if not isinstance(pipeline, Compose):
        pipeline = Compose([pipeline])
    pipeline.set_deterministic(False)  # as a `ReplayCompose` has set it
    if not has_boxes:
        return Compose(pipeline.transforms, p=pipeline.p)
    given = pipeline.processors.get("bboxes")
    filters = {name: getattr(given.params, name) for name in _FILTERS} if given else {}
    others = dict.fromkeys(_OTHER_BOXES, "bboxes")
    boxes = BboxParams("pascal_voc", clip=True, **filters)
    points = KeypointParams("xy", remove_invisible=False) if has_points else None
    own = Compose(pipeline.transforms, boxes, points, additional_targets=others, p=pipeline.p)
    if has_points:
        own.processors["keypoints"].filter = _mark_those_outside
    if given:
        _mark_in_place_of_dropping(own.processors["bboxes"], type(given)(BboxParams("pascal_voc", clip=True)))
    return own


def _masks_of(masks: Array, boxes: Boxes, rows: Indices) -> Array:
    """A reflected border repeats an object. Each copy then gets only the part of the mask that is in its box."""
    own = np.asarray(masks)[rows]
    for at in np.flatnonzero(np.bincount(rows)[rows] > 1):
        (left, top), (right, bottom) = np.floor(boxes[at, :2]).astype(int), np.ceil(boxes[at, 2:]).astype(int)
        own[at, :top] = own[at, bottom:] = own[at, :, :left] = own[at, :, right:] = 0
    return own


def _untagged_points(tagged: Array, count: int) -> tuple[Floats, Flags]:
    """[count, 2], with NaN for any that was dropped; and which have left. A reflected border may have copied some."""
    tagged = np.asarray(tagged, np.float32).reshape(-1, 4)
    tagged = tagged[np.argsort(-tagged[:, 3], kind="stable")]  # so that a copy which shows is written last
    rows = np.full((count, 4), np.nan, np.float32)
    rows[tagged[:, 2].astype(np.int64)] = tagged
    return rows[:, :2], rows[:, 3] != 0


class AlbumentationsStep(Bridge):
    """Objects go in as `bboxes`, so crops that look for boxes see only those. Other boxes are further targets.

    A pipeline holds its own generator, so each call takes a copy that no other thread is using, and seeds it.
    """

    _idle: dict[tuple[bool, bool], SimpleQueue[Any]]  # by whether they take boxes, and points

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        object.__setattr__(self, "_idle", {kind: SimpleQueue() for kind in product((False, True), repeat=2)})

    def __reduce__(self) -> tuple[object, ...]:
        return AlbumentationsStep, (self.pipeline,)

    def _run(self, targets: dict[str, Array], seed: int, has_boxes: bool) -> dict[str, Array]:
        kind = has_boxes, "keypoints" in targets
        try:
            pipeline = self._idle[kind].get_nowait()
        except Empty:
            pipeline = _own_copy(self.pipeline, *kind)
        pipeline.set_random_seed(seed)
        result = pipeline(**targets)
        self._idle[kind].put(pipeline)
        return result

    def transformed(self, sample: Sample, seed: int, has_boxes: bool, points: Points | None) -> Sample:
        targets = {"image": sample.image}
        if has_boxes:
            targets["bboxes"] = _tagged(sample.gt_boxes, sample.gt_labels)
            targets |= {name: _tagged(getattr(sample, name)) for name in _OTHER_BOXES}
        if sample.gt_masks is not None and len(sample.gt_masks):
            targets["masks"] = sample.gt_masks.view(np.uint8)
        if points:
            rows = np.arange(len(points.plain))
            targets["keypoints"] = np.column_stack([points.plain, rows, np.zeros(len(rows))]).astype(np.float32)
        result = self._run(targets, seed, has_boxes)
        sample.image = result["image"]
        if has_boxes:
            boxes, rows, is_marked = _untagged(result["bboxes"])
            sample.gt_boxes, sample.gt_labels = boxes[~is_marked], sample.gt_labels[rows[~is_marked]]
            if "masks" in targets:
                sample.gt_masks = _masks_of(result["masks"], boxes, rows)[~is_marked]
            if points:
                points.restore(sample, *_untagged_points(result["keypoints"], len(points.plain)), rows[~is_marked])
            sample.ignored_boxes = np.concatenate([_untagged(result["ignored_boxes"])[0], boxes[is_marked]])
            sample.crowd_boxes = _untagged(result["crowd_boxes"])[0]
            sample.proposals, rows, _ = _untagged(result["proposals"])
            sample.proposal_index = sample.proposal_index[rows]
        return sample
