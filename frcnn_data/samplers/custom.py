"""Users' own augmentation: a function of `(sample, rng)`, or a `torchvision.transforms.v2` pipeline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from ..boxes import CROWD, IGNORED, OBJECT
from ..core.errors import require
from ..core.kernels import Array
from ..images.canvas import render
from ..images.decode import Picture
from ..images.window import Window
from .scene import Scene


@dataclass
class Sample:
    """An image before the sampler's resize and flip. Change it in place or return another; all of it is yours.

    Boxes are clipped afterwards, and empty ones dropped. Fields that go together must keep one length.
    """

    image: Array  # uint8 RGB [H, W, 3]
    gt_boxes: Array
    gt_labels: Array
    gt_masks: Array | None  # bool [objects, H, W], if `targets` asks for masks
    proposals: Array
    proposal_index: Array  # each one's stored row, or -1
    crowd_boxes: Array
    ignored_boxes: Array


Function = Callable[[Sample, np.random.Generator], Sample | None]


def _sample_of(scene: Scene, with_masks: bool) -> Sample:
    image = render(scene.read(), scene.window)
    scene.settle()
    boxes, kinds = scene.annotated, scene.kinds
    return Sample(
        image,
        boxes[kinds == OBJECT],
        scene.labels[kinds == OBJECT],
        scene.whole_masks() if with_masks else None,
        scene.proposals,
        scene.stored_rows.copy(),
        boxes[kinds == CROWD],
        boxes[kinds == IGNORED],
    )


def _adopt(scene: Scene, sample: Sample, with_masks: bool) -> None:
    image, labels = np.array(sample.image, order="C"), np.asarray(sample.gt_labels, np.int64)
    is_rgb = image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size
    require(is_rgb, "sample.image", (image.dtype, image.shape), "uint8 [H, W, 3] (the sampler normalises it)")
    given = sample.gt_boxes, sample.crowd_boxes, sample.ignored_boxes, sample.proposals
    *annotated, proposals = (np.array(boxes, np.float32, order="C").reshape(-1, 4) for boxes in given)
    classes = len(scene.columns.meta.class_names)
    fits = labels.shape == (len(annotated[0]),) and ((labels > 0) & (labels < classes)).all()
    require(fits, "sample.gt_labels", labels, f"one label from 1 to {classes - 1} for each of gt_boxes")
    scene.masks = []
    if with_masks:
        masks, shape = np.asarray(sample.gt_masks), (len(labels), *image.shape[:2])
        require(masks.shape == shape, "sample.gt_masks", masks.shape, f"of shape {shape}")
        scene.masks = [np.ascontiguousarray(mask.T > 0) * np.uint8(255) for mask in masks]
    rows = np.array(sample.proposal_index, np.int64)
    scene.stored_rows = rows if rows.shape == (len(proposals),) else np.full(len(proposals), -1)
    scene.scores = np.append(scene.columns.scores[scene.columns.proposed(scene.row)], np.float32(0))[scene.stored_rows]
    scene.window, scene.picture = Window.whole(image.shape[1], image.shape[0]), Picture(image)
    scene.annotated, scene.proposals = np.concatenate(annotated), proposals
    scene.kinds = np.repeat(np.array([OBJECT, CROWD, IGNORED], np.uint8), [len(boxes) for boxes in annotated])
    scene.labels = np.pad(labels, (0, len(scene.kinds) - len(labels)))
    scene.recolour, scene.is_cropped = [], False
    scene.settle()
    scene.drop_slivers(0.01)


def apply_function(function: Function, scene: Scene, seed: int, with_masks: bool) -> None:
    sample = _sample_of(scene, with_masks)
    result = function(sample, np.random.default_rng(seed))
    require(isinstance(result, Sample | None), "what an augment function returns", result, "a Sample or None")
    _adopt(scene, result or sample, with_masks)


def is_torchvision(step: object) -> bool:
    return any(kind.__module__.startswith("torchvision.transforms.v2") for kind in type(step).__mro__)


@cache
def _unfiltered_masks() -> Any:
    from torchvision import tv_tensors

    class UnfilteredMasks(tv_tensors.Mask):  # type: ignore[misc]
        """Transforms that drop boxes take masks to have a row for each box, but proposals have none."""

        def __getitem__(self, index: Any) -> Any:
            is_filter = str(getattr(index, "dtype", "")) == "torch.bool"
            return self if is_filter else super().__getitem__(index)

    return UnfilteredMasks


def through_torchvision(transform: Any, sample: Sample, rng: np.random.Generator) -> Sample:
    """All boxes go in as one set, labelled by row, so that transforms which drop some leave the rest known."""
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import convert_bounding_box_format

    groups = sample.gt_boxes, sample.proposals, sample.crowd_boxes, sample.ignored_boxes
    boxes, starts = torch.from_numpy(np.concatenate(groups)), np.cumsum([0, *map(len, groups)])
    target = {
        "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=sample.image.shape[:2]),
        "labels": torch.arange(len(boxes)),
    }
    if sample.gt_masks is not None and len(sample.gt_masks):
        target["masks"] = torch.from_numpy(sample.gt_masks.view(np.uint8)).as_subclass(_unfiltered_masks())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(int(rng.integers(2**63)))
        image, target = transform(tv_tensors.Image(torch.from_numpy(sample.image).permute(2, 0, 1)), target)
    rows, moved = target["labels"].numpy(), convert_bounding_box_format(target["boxes"], new_format="XYXY").numpy()
    group = starts.searchsorted(rows, "right") - 1
    truths, masks = rows[group == 0], None
    if sample.gt_masks is not None:
        masks = target["masks"].numpy()[truths] if "masks" in target else np.empty((0, *image.shape[1:]), bool)
    return Sample(
        image.permute(1, 2, 0).numpy(),
        moved[group == 0],
        sample.gt_labels[truths],
        masks,
        moved[group == 1],
        sample.proposal_index[rows[group == 1] - starts[1]],
        moved[group == 2],
        moved[group == 3],
    )
