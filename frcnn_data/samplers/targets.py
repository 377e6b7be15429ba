"""Masks, keypoints and rotated boxes, for those who ask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Flags, Floats, Indices
from ..core.errors import require, require_int
from ..geometry.view import View
from ..geometry.warp import Warp
from ..images import masks
from ..roidb.db import RoiDB
from ..transforms.scene import Scene


@dataclass(frozen=True)
class MaskTargets:
    """For `targets=`: Mask R-CNN's, for the F ROIs with `labels > 0`. The roidb must be built with `masks=True`.

    The batch gains `mask_targets`, float32 0 or 1 [F, size, size], and `has_mask` [F].
    """

    size: int = 28

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def cut(self, scenes: Sequence[Scene], rois: Floats, matched: Indices) -> tuple[Floats, Flags]:
        """Both fields, for a batch's foreground `rois` [F, 5] and the object that each is `matched` to."""
        targets = np.empty((len(rois), self.size, self.size), np.float32)
        has_mask = np.empty(len(rois), bool)
        x1, y1, x2, y2 = rois[:, 1:].T.astype(np.float64)
        warp = Warp(x1, y1, (x2 - x1) / self.size, (y2 - y1) / self.size)
        rows_of = defaultdict(list)  # each mask is expanded once, for all its ROIs
        for row, (slot, truth) in enumerate(zip(rois[:, 0].tolist(), matched.tolist(), strict=True)):
            rows_of[int(slot), truth].append(row)
        windows: dict[View, masks.Windows] = {}
        for (slot, truth), rows in rows_of.items():
            objects = scenes[slot].objects
            if (view := objects.view_of(truth)) not in windows:
                windows[view] = masks.Windows(view, warp, self.size, self.size)
            targets[rows] = windows[view].cut(masks.bitmap_of(objects, truth), rows)
            has_mask[rows] = len(objects.masks[truth]) > 0
        return targets, has_mask


@dataclass(frozen=True)
class InstanceMasks:
    """For `targets=`: the batch gains `gt_masks`, bool [objects, h, w] for each image.

    It is for models that cut their own targets. The roidb must be built with `masks=True`.
    """


@dataclass(frozen=True)
class Keypoints:
    """For `targets=`: the batch gains `gt_keypoints`, float32 [objects, K, 3] for each image.

    Each is x, y and COCO's visibility. One that has left the picture is all zeros.
    """


@dataclass(frozen=True)
class KeypointTargets:
    """For `targets=`: Keypoint R-CNN's, for the F ROIs with `labels > 0`, as torchvision's loss works them out.

    The batch gains `keypoint_targets`, int64 [F, K], each point's cell `row * size + column` in a heatmap over its
    ROI; and `has_keypoint`, bool [F, K], which is false where the point is not labelled or is outside the ROI.
    """

    size: int = 56

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def locate(self, scenes: Sequence[Scene], rois: Floats, matched: Indices) -> tuple[Indices, Flags]:
        """Both fields, for a batch's foreground `rois` [F, 5] and the object that each is `matched` to."""
        by_image = [points for scene in scenes if (points := scene.objects.keypoints) is not None]
        firsts = np.cumsum([0, *map(len, by_image)])
        points = np.concatenate(by_image)[firsts[rois[:, 0].astype(np.int64)] + matched]
        starts, ends = rois[:, None, 1:3], rois[:, None, 3:]
        scales = np.reciprocal(ends - starts) * np.float32(self.size)  # rounded as torch rounds it
        cells = np.floor((points[..., :2] - starts) * scales).astype(np.int64)
        cells[points[..., :2] == ends] = self.size - 1
        is_valid = ((cells >= 0) & (cells < self.size)).all(axis=2) & (points[..., 2] > 0)
        return (cells[..., 1] * self.size + cells[..., 0]) * is_valid, is_valid


@dataclass(frozen=True)
class RotatedBoxes:
    """For `targets=`: the batch gains `gt_rotated_boxes`, float32 [objects, 5] for each image.

    Each is a centre, a width, a height and degrees anticlockwise, which is torchvision's `CXCYWHR`.
    """


ImageTargets = InstanceMasks | Keypoints | RotatedBoxes  # those that need no ROIs
Targets = MaskTargets | KeypointTargets | ImageTargets


def needs_masks(targets: Sequence[object]) -> bool:
    return any(isinstance(target, MaskTargets | InstanceMasks) for target in targets)


def needs_keypoints(targets: Sequence[object]) -> bool:
    return any(isinstance(target, Keypoints | KeypointTargets) for target in targets)


def check_targets(targets: Sequence[object], roidb: RoiDB) -> None:
    """Raise a ValueError unless `roidb` has what they need."""
    for target in targets:
        require(isinstance(target, Targets), "targets", target, "such as MaskTargets() or Keypoints()")
        if needs_masks([target]):
            require(roidb.has_masks, "targets", target, "left out, or the roidb built with masks=True")
        elif needs_keypoints([target]):
            require(roidb.keypoint_count, "targets", target, f"left out, as {roidb.path} has no keypoints")
        else:
            require(roidb.has_rotated_boxes, "targets", target, f"left out, as {roidb.path} has no rotated boxes")
