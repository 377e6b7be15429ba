"""Mask targets, for those who ask."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Flags, Floats, Indices
from ..core.errors import require_int
from ..geometry.view import View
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


Targets = MaskTargets | InstanceMasks
