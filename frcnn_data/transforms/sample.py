"""`Sample`: a scene as plain arrays, which is what a user's function sees."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Boxes, Flags, Floats, Indices, Labels, Pixels
from ..core.errors import require
from ..geometry import run_lengths
from ..geometry.boxes import CROWD, IGNORED, OBJECT
from ..geometry.instances import Objects, Proposals
from ..geometry.keypoints import Poses, cleaned
from ..geometry.run_lengths import Masks
from ..geometry.view import View
from ..images import masks
from ..images.image import Decoded
from ..images.layer import Layer
from .protocol import Context
from .scene import Scene

_LEAST_SIDE = 0.01


@dataclass
class Sample:
    """An image with its labels, before the sampler's resize and flip. Change it in place, or return another.

    Whatever moves the image must move all the labels with it. Whatever drops rows must drop them from the
    fields that go together. Boxes are clipped afterwards, and empty ones are dropped.

    Attributes:
        image: uint8 RGB [H, W, 3]. For gray labelled images it is [H, W, 1].
        gt_boxes: float32 [N, 4] corners.
        gt_labels: int64 [N], from 1.
        gt_masks: bool [N, H, W] if `targets` asks for masks, else None. They are made when first read.
        proposals: float32 [M, 4].
        proposal_index: int64 [M], each proposal's stored row. It is negative for a partner's; give new ones -1.
        crowd_boxes: float32 [C, 4].
        ignored_boxes: float32 [I, 4].
        epoch: of the batch that it is for.
        gt_keypoints: float32 [N, K, 3] if `targets` asks for them, else None. A mirror must swap left and right.
        gt_rotated_boxes: float32 [N, 5] if `targets` asks for them, else None.
    """

    image: Pixels
    gt_boxes: Boxes
    gt_labels: Labels
    gt_masks: Flags | None
    proposals: Boxes
    proposal_index: Indices
    crowd_boxes: Boxes
    ignored_boxes: Boxes
    epoch: int = 0
    gt_keypoints: Floats | None = None
    gt_rotated_boxes: Floats | None = None

    if not TYPE_CHECKING:  # a checker would take any misspelt field for one of these

        def __getattr__(self, name):
            # Forty masks of a 12-megapixel photo are half a gigabyte, and most functions never look at them.
            if name != "gt_masks" or "_make_masks" not in vars(self):
                raise AttributeError(f"a Sample has no {name!r}")
            self.gt_masks = self._make_masks()
            return self.gt_masks


def corners_of(boxes: ArrayLike) -> Boxes:
    """One of a sample's fields of boxes, whatever a function left there."""
    return np.asarray(boxes, np.float32).reshape(-1, 4)


def defer_masks(sample: Sample, make: Callable[[], Flags]) -> None:
    """Have `sample.gt_masks` made by `make`, if it is ever read."""
    del sample.gt_masks
    vars(sample)["_make_masks"] = make


def has_deferred_masks(sample: Sample) -> bool:
    """Whether they were deferred, and have been neither read nor replaced."""
    return "gt_masks" not in vars(sample)


def index_of(proposals: Proposals) -> Indices:
    """A sample's `proposal_index`. A partner's proposals count down from -2, so that their scores can follow."""
    rows = proposals.stored_rows.copy()
    borrowed = np.flatnonzero((rows < 0) & (proposals.scores != 0))
    rows[borrowed] = -2 - np.arange(len(borrowed))
    return rows


def sample_of(scene: Scene, context: Context) -> Sample:
    """A tidied scene, rendered, without its masks. Every array is the caller's."""
    objects = scene.objects
    points, turned = objects.keypoints, objects.rotated_boxes if context.with_rotated_boxes else None
    return Sample(
        image=scene.render(),
        gt_boxes=objects.boxes[objects.kinds == OBJECT],
        gt_labels=objects.labels[objects.kinds == OBJECT],
        gt_masks=None,
        proposals=scene.proposals.boxes.copy(),
        proposal_index=index_of(scene.proposals),
        crowd_boxes=objects.boxes[objects.kinds == CROWD],
        ignored_boxes=objects.boxes[objects.kinds == IGNORED],
        epoch=context.epoch,
        gt_keypoints=None if points is None else points[objects.kinds == OBJECT],
        gt_rotated_boxes=None if turned is None else turned[objects.kinds == OBJECT],
    )


def _checked_image(sample: Sample, channels: int) -> Pixels:
    image = np.ascontiguousarray(sample.image)
    if image.ndim == 2 and channels == 1:
        image = image[..., None]
    fits = image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == channels and image.size
    require(fits, "sample.image", (image.dtype, image.shape), f"uint8 [H, W, {channels}] (it is normalised later)")
    return image


def _masks_as_they_show(objects: Objects) -> list[bytes]:
    """Each object's run lengths in the scene's own frame, made one at a time."""
    size = objects.width, objects.height
    codes = []
    for row in range(objects.truth_count):
        if not len(objects.masks[row]) or (objects.view_of(row) == View(size)):
            codes.append(objects.masks[row].tobytes())
        else:
            masks.paint_mask(objects, row, bitmap := np.zeros(size[::-1], bool))
            codes.append(run_lengths.encode(bitmap) if bitmap.any() else b"")
    return codes


def _checked_masks(sample: Sample, before: Objects, shape: tuple[int, ...]) -> list[bytes]:
    expected = f"of shape {shape}, to go with gt_boxes and the image"
    if has_deferred_masks(sample):
        found = before.truth_count, before.height, before.width
        require(found == shape, "sample.gt_masks", found, expected)
        return _masks_as_they_show(before)
    bitmaps = np.asarray(sample.gt_masks)
    require(bitmaps.shape == shape or not (shape[0] or bitmaps.size), "sample.gt_masks", bitmaps.shape, expected)
    return [run_lengths.encode(bitmap > 0) if bitmap.any() else b"" for bitmap in bitmaps]


def _for_all_rows(values: object, key: str, shape: tuple[int, ...], rows: int) -> Floats:
    """A field of `shape` that goes with `gt_boxes`, with zeros for the crowds and ignored objects that follow."""
    given = np.asarray(() if values is None else values, np.float32)
    fits = given.shape == shape or not (shape[0] or given.size)
    require(fits, key, None if values is None else given.shape, f"of shape {shape}, to go with gt_boxes")
    return np.concatenate([given.reshape(shape), np.zeros((rows - shape[0], *shape[1:]), np.float32)])


def _objects_of(sample: Sample, before: Objects, width: int, height: int, context: Context) -> Objects:
    given = {OBJECT: sample.gt_boxes, CROWD: sample.crowd_boxes, IGNORED: sample.ignored_boxes}
    boxes = {kind: corners_of(corners) for kind, corners in given.items()}
    labels = np.asarray(sample.gt_labels, np.int64)
    fits = labels.shape == (len(boxes[OBJECT]),) and ((labels > 0) & (labels <= context.class_count)).all()
    require(fits, "sample.gt_labels", labels, f"one label from 1 to {context.class_count} for each of gt_boxes")
    all_labels = [labels]
    for kind in (CROWD, IGNORED):  # a sample does not show their labels, which hold only if none was dropped
        own = before.labels[before.kinds == kind]
        all_labels.append(own if len(own) == len(boxes[kind]) else np.zeros(len(boxes[kind]), np.int64))
    kinds = np.repeat(list(boxes), [len(corners) for corners in boxes.values()])
    codes = _checked_masks(sample, before, (len(labels), height, width)) if context.with_masks else []
    all_masks = Masks.of(codes + [b""] * (len(kinds) - len(codes)))
    poses = turned = None
    if before.source_poses is not None:
        shape = len(labels), *before.source_poses.points.shape[1:]
        points = _for_all_rows(sample.gt_keypoints, "sample.gt_keypoints", shape, len(kinds))
        poses = Poses(cleaned(points), before.source_poses.flips)
    if context.with_rotated_boxes and before.source_rotated is not None:
        turned = _for_all_rows(sample.gt_rotated_boxes, "sample.gt_rotated_boxes", (len(labels), 5), len(kinds))
    all_boxes = np.concatenate(list(boxes.values()))
    return Objects.of(all_boxes, np.concatenate(all_labels), width, height, kinds, all_masks, poses, turned)


def _proposals_of(sample: Sample, before: Proposals, width: int, height: int) -> Proposals:
    boxes = corners_of(sample.proposals)
    rows = np.asarray(sample.proposal_index, np.int64)
    expected = f"one for each of the {len(boxes):,} proposals: filter it with them, and give new ones -1"
    require(rows.shape == (len(boxes),), "sample.proposal_index", f"{rows.size:,} rows", expected)
    given = index_of(before)
    if np.array_equal(rows, given):
        return Proposals.of(boxes, width, height, before.scores, before.stored_rows)
    least, most = given.min(initial=-1), given.max(initial=-1)
    require(((rows >= least) & (rows <= most)).all(), "sample.proposal_index", rows, "rows that it had, or -1")
    scores = np.zeros(most - least + 1, np.float32)  # negative rows count from its end
    scores[given] = before.scores
    return Proposals.of(boxes, width, height, scores[rows], np.maximum(rows, -1))


def scene_of(sample: Sample, before: Scene, context: Context) -> Scene:
    """The scene that `before` has become, now that a function has made `sample` of it."""
    image = Decoded(_checked_image(sample, before.channels))
    width, height = image.size
    return before.replace(
        width=width,
        height=height,
        layers=(Layer(image, View(image.size)),),
        objects=_objects_of(sample, before.objects, width, height, context).visible(_LEAST_SIDE),
        proposals=_proposals_of(sample, before.proposals, width, height).visible(_LEAST_SIDE),
    )
