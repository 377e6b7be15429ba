"""Mask targets, for those who ask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Flags, Floats, Indices
from ..core.errors import require_int
from ..geometry.warp import Warp
from ..images import masks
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
        for slot, scene in enumerate(scenes):
            is_own = rois[:, 0] == slot
            objects = scene.objects
            for truth in np.unique(matched[is_own]).tolist():  # each mask is expanded once, for all its ROIs
                rows = np.flatnonzero(is_own & (matched == truth))
                x1, y1, x2, y2 = rois[rows, 1:].T.astype(np.float64)
                windows = Warp(x1, y1, (x2 - x1) / self.size, (y2 - y1) / self.size)
                bitmap = masks.bitmap_of(objects, truth)
                targets[rows] = masks.cut(bitmap, objects.view_of(truth), windows, self.size, self.size)
                has_mask[rows] = len(objects.masks[truth]) > 0
        return targets, has_mask


@dataclass(frozen=True)
class InstanceMasks:
    """For `targets=`: the batch gains `gt_masks`, bool [objects, h, w] for each image.

    It is for models that cut their own targets. The roidb must be built with `masks=True`.
    """


Targets = MaskTargets | InstanceMasks
