"""An albumentations pipeline as a step."""

import copy
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from ..core.arrays import Array, Boxes, Indices
from .bridge import Bridge
from .sample import Sample

_OTHER_BOXES = ("proposals", "crowd_boxes", "ignored_boxes")
_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio", "check_each_transform")


def is_albumentations(step: object) -> bool:
    return any(kind.__module__.startswith("albumentations.") for kind in type(step).__mro__)


def _numbered(boxes: Boxes) -> Array:
    """A fifth column rides along with each box, so those that are dropped or repeated can be told."""
    return np.column_stack([boxes, np.arange(len(boxes))]).astype(np.float32)


def _boxes_and_rows(numbered: Array) -> tuple[Boxes, Indices]:
    numbered = np.asarray(numbered, np.float32)
    numbered = numbered if len(numbered) else numbered.reshape(0, 5)
    return numbered[:, :4], numbered[:, 4].astype(np.int64)


def _own_copy(pipeline: Any, has_boxes: bool) -> Any:
    """The same transforms and filters, set up for our boxes, whichever format and label fields the user declared."""
    import albumentations

    pipeline = copy.deepcopy(pipeline)
    if not isinstance(pipeline, albumentations.Compose):
        pipeline = albumentations.Compose([pipeline])
    given = pipeline.processors.get("bboxes")
    filters = {name: getattr(given.params, name) for name in _FILTERS} if given else {}
    return albumentations.Compose(
        pipeline.transforms,
        bbox_params=albumentations.BboxParams("pascal_voc", clip=True, **filters) if has_boxes else None,
        additional_targets=dict.fromkeys(_OTHER_BOXES, "bboxes") if has_boxes else None,
        p=pipeline.p,
    )


class AlbumentationsStep(Bridge):
    """Objects go in as `bboxes`, so crops that look for boxes see only those. Other boxes are further targets.

    A pipeline holds its own generator, so each call takes a copy that no other thread is using, and seeds it.
    """

    _idle: dict[bool, SimpleQueue[Any]]

    def __init__(self, pipeline: Any) -> None:
        super().__init__(pipeline)
        object.__setattr__(self, "_idle", {False: SimpleQueue(), True: SimpleQueue()})

    def __reduce__(self) -> tuple[object, ...]:
        return AlbumentationsStep, (self.pipeline,)

    def _run(self, targets: dict[str, Array], seed: int, has_boxes: bool) -> dict[str, Array]:
        try:
            pipeline = self._idle[has_boxes].get_nowait()
        except Empty:
            pipeline = _own_copy(self.pipeline, has_boxes)
        pipeline.set_random_seed(seed)
        result = pipeline(**targets)
        self._idle[has_boxes].put(pipeline)
        return result

    def transformed(self, sample: Sample, seed: int, has_boxes: bool) -> Sample:
        targets = {"image": sample.image}
        if has_boxes:
            targets["bboxes"] = _numbered(sample.gt_boxes)
            targets |= {name: _numbered(getattr(sample, name)) for name in _OTHER_BOXES}
        if sample.gt_masks is not None and len(sample.gt_masks):
            targets["masks"] = sample.gt_masks.view(np.uint8)
        result = self._run(targets, seed, has_boxes)
        sample.image = result["image"]
        if has_boxes:
            sample.gt_boxes, rows = _boxes_and_rows(result["bboxes"])
            sample.gt_labels = sample.gt_labels[rows]
            if "masks" in targets:
                sample.gt_masks = np.asarray(result["masks"])[rows]
            sample.proposals, rows = _boxes_and_rows(result["proposals"])
            sample.proposal_index = sample.proposal_index[rows]
            sample.crowd_boxes, _ = _boxes_and_rows(result["crowd_boxes"])
            sample.ignored_boxes, _ = _boxes_and_rows(result["ignored_boxes"])
        return sample
