"""`RoiSampler`: Fast R-CNN's training minibatches."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Literal, NamedTuple

import numpy as np

from ..core import seeds, stages
from ..core.arrays import Floats, Indices, Labels
from ..core.description import Description
from ..core.errors import DataError, ImageError, require, require_int, several
from ..core.report import log
from ..core.watch import digest_of
from ..geometry import boxes
from ..images.canvas import Allocate
from ..images.normalize import Normalization
from ..images.supply import Wanted
from ..roidb.db import RoiDB
from ..roidb.stats import BoxStats
from ..transforms.chain import Step
from ..transforms.scene import Scene
from . import framing, preparation
from .batch import delivered
from .batches import RoiBatch
from .framing import PICK, Framing
from .order import Order, Shuffled
from .pick import Pick, Picked, Picker
from .preparation import Preparation
from .protocol import HEAD, BaseSampler, Draw
from .targets import KeypointTargets, MaskTargets, Targets
from .tiles import Tiles

BoxStatsSetting = Literal["shared", "per_class"] | tuple[float, float, float, float] | BoxStats


class _RoiColumns(NamedTuple):
    """The fields of a `RoiBatch` that have a row for each ROI."""

    rois: Floats
    labels: Labels
    box_targets: Floats
    matched_gt: Indices
    max_iou: Floats
    proposal_index: Indices

    def foreground(self) -> tuple[Floats, Indices]:
        """Those ROIs, and the object that each is matched to."""
        is_foreground = self.labels > 0
        return self.rois[is_foreground], self.matched_gt[is_foreground]


def _box_stats(setting: object, roidb: RoiDB, fg_iou: float, flip: float) -> BoxStats:
    if isinstance(setting, tuple | list) and len(setting) == 4:
        setting = BoxStats.from_weights(*setting)
    elif setting is None or (isinstance(setting, str) and setting in ("shared", "per_class")):
        setting = roidb.box_stats(fg_iou, flip, per_class=setting == "per_class")
    if not isinstance(setting, BoxStats):
        raise ValueError(f"box_stats must be 'shared', 'per_class', four weights or a BoxStats, not {setting!r}.")
    rows, labels = len(setting.tables[0]), len(roidb.class_names)
    require(rows in (1, labels), "box_stats", f"{rows} rows", f"one set, or a row for each of {labels} labels")
    return setting


class RoiSampler(BaseSampler[Draw, RoiBatch]):
    """Images with ROIs sampled from their objects and proposals, as `RoiBatch`es. The defaults are Fast R-CNN's.

    Args:
        roidb: from `build_roidb`.
        images_per_batch: over all ranks.
        rois_per_image: at most. None gives every candidate, labelled, for hard-example mining.
        fg_fraction: the largest share of them that is foreground.
        fg_iou: the least IoU with an object that makes a candidate foreground.
        bg_iou: the range [low, high) of IoU that makes it background.
        scales: the shorter side, or several of which one is drawn for each image. None keeps the size.
        max_size: caps the longer side. Left out, it is 1000, or no cap with `scales=None`.
        flip: the probability of swapping left and right.
        pad_multiple: the batch's height and width are rounded up to it.
        normalize: "imagenet", "caffe", "unit" for 0 to 1, a `Normalize`, or None for uint8.
        box_stats: what normalises the regression targets: the roidb's own, "shared" or "per_class"; four weights
            such as (10, 10, 5, 5); or a `BoxStats`.
        keep_empty: whether to train on images without objects too.
        steps_per_epoch: by default one pass, whose last batch is topped up with repeats.
        order: `Shuffled()`, `WithReplacement()` or `RepeatFactor()`.
        augment: a step or a list of them, which come before the resize and flip. A step is a `Transform`, a
            function of `(sample, rng)`, or a torchvision v2 or albumentations pipeline.
        pick: any of `IntegralHeads()`, `JitteredBoxes()`, `IouBalanced()` and `InstanceBalanced()`.
        targets: any of `MaskTargets()`, `KeypointTargets()`, `InstanceMasks()`, `Keypoints()` and `RotatedBoxes()`.
        tiles: `Tiles()` trains on windows at full resolution, in place of `scales` and `max_size`.

    Attributes:
        box_stats: the `BoxStats` in use, which decode the network's outputs.
    """

    batch_size: int

    def __init__(
        self,
        roidb: RoiDB,
        *,
        images_per_batch: int = framing.IMAGES_PER_BATCH,
        rois_per_image: int | None = 64,
        fg_fraction: float = 0.25,
        fg_iou: float = 0.5,
        bg_iou: tuple[float, float] = (0.1, 0.5),
        scales: int | Sequence[int] | None = preparation.SCALES,
        max_size: int | EllipsisType | None = ...,
        flip: float = framing.FLIP,
        pad_multiple: int = preparation.PAD_MULTIPLE,
        normalize: Normalization = preparation.NORMALIZE,
        box_stats: BoxStatsSetting = "shared",
        keep_empty: bool = False,
        steps_per_epoch: int | None = None,
        order: Order = Shuffled(),
        augment: Step | Sequence[Step] | None = None,
        pick: Pick | Sequence[Pick] | None = None,
        targets: Targets | Sequence[Targets] | None = None,
        tiles: Tiles | None = None,
    ) -> None:
        self._framing = Framing(
            roidb,
            Preparation.of(scales, max_size, pad_multiple, normalize, tiles),
            flip=flip,
            augment=augment,
            targets=targets,
            for_rois=True,
        )
        self._picker = Picker(rois_per_image, fg_fraction, fg_iou, bg_iou, several(pick))
        self._masks = next((target for target in self._framing.targets if isinstance(target, MaskTargets)), None)
        self._keypoints = next(
            (target for target in self._framing.targets if isinstance(target, KeypointTargets)), None
        )
        self.roidb = roidb
        self.batch_size = require_int("images_per_batch", images_per_batch)
        self.not_on_threads = self._framing.not_on_threads
        self.images_an_item = self._framing.images_an_item
        if not roidb.object_counts.any():
            raise DataError(roidb.why_untrainable())
        if not (self._picker.jitter or roidb.proposal_counts.any()):
            log.warning("The roidb has no proposals, so no ROI is background. Give it some, or pick=JitteredBoxes().")
        trainable = np.flatnonzero(roidb.object_counts + bool(keep_empty))
        self._passes = self._framing.passes(trainable, self.batch_size, order, steps_per_epoch)
        self.box_stats = _box_stats(box_stats, roidb, fg_iou, flip)
        self._mean, self._std = self.box_stats.tables
        self._label_count = len(roidb.class_names)
        self._settle(
            RoiSampler,
            **self._framing.settings(),
            images_per_batch=images_per_batch,
            rois_per_image=rois_per_image,
            fg_fraction=fg_fraction,
            fg_iou=fg_iou,
            bg_iou=bg_iou,
            # Rounded, as machines differ in the last digits of a logarithm. Adding 0 clears -0.
            box_stats=digest_of(table.round(6) + 0 for table in self.box_stats.tables)[:16],
            keep_empty=bool(keep_empty),
            steps_per_epoch=steps_per_epoch,
            order=order,
            pick=several(pick),
        )

    def describe(self) -> Description:
        """What inference must repeat, as plain JSON. `like=` takes it."""
        thresholds = [head.fg_iou for head in self._picker.heads]
        return {**self._framing.describe(), "box_stats": self.box_stats.to_dict(), "head_thresholds": thresholds}

    def steps(self, epoch: int) -> int:
        return self._passes.steps

    def plan(self, seed: int, epoch: int, step: int) -> list[Draw]:
        seed = seeds.signed(seed)
        heads = len(self._picker.heads)
        head = seeds.derive(seed, HEAD, epoch * self._passes.steps + step) % heads if heads > 1 else 0
        return self._passes.plan(seed, epoch, step, head)

    def redraw(self, item: Draw, attempt: int) -> Draw:
        return self._passes.redraw(item, attempt)

    def wanted(self, items: Sequence[Draw]) -> list[Wanted]:
        return self._framing.wanted(items)

    def redraw_partner(self, item: Draw, attempt: int, error: ImageError) -> Draw | None:
        return self._passes.redraw_partner(item, attempt, error)

    def _roi_columns(self, scenes: list[Scene], picks: list[Picked]) -> _RoiColumns:
        total = sum([len(picked.chosen) for picked in picks])
        columns = _RoiColumns(
            rois=np.empty((total, 5), np.float32),
            labels=np.empty(total, np.int64),
            box_targets=np.empty((total, 4), np.float32),
            matched_gt=np.empty(total, np.int64),
            max_iou=np.empty(total, np.float32),
            proposal_index=np.empty(total, np.int64),
        )
        start = 0
        for slot, (scene, picked) in enumerate(zip(scenes, picks, strict=True)):
            boxes.write_rois(
                slot,
                picked.chosen,
                picked.foreground,
                picked.truths,
                scene.objects.labels,
                picked.proposals,
                scene.proposals.stored_rows,
                picked.best,
                picked.matched,
                self._mean,
                self._std,
                start,
                columns.rois,
                columns.labels,
                columns.box_targets,
                columns.matched_gt,
                columns.max_iou,
                columns.proposal_index,
            )
            start += len(picked.chosen)
        return columns

    def make(self, items: Sequence[Draw], allocate: Allocate) -> RoiBatch:
        head = items[0].head
        scenes, picks = [], []
        for item in items:
            scenes.append(self._framing.scene(item))
            picks.append(self._picker.pick(scenes[-1], head, seeds.derive(item.seed, PICK, 0)))
        columns = self._roi_columns(scenes, picks)
        mask_targets = has_mask = keypoint_targets = has_keypoint = None
        if self._masks:
            stages.charge("sample")
            mask_targets, has_mask = self._masks.cut(scenes, *columns.foreground())
            stages.charge("masks")
        if self._keypoints:
            keypoint_targets, has_keypoint = self._keypoints.locate(scenes, *columns.foreground())
        return RoiBatch(
            **vars(self._framing.batch(items, scenes, allocate)),
            **columns._asdict(),
            roi_counts=[len(picked.chosen) for picked in picks],
            head=head,
            label_count=self._label_count,
            mask_targets=delivered(mask_targets),
            has_mask=delivered(has_mask),
            keypoint_targets=delivered(keypoint_targets),
            has_keypoint=delivered(has_keypoint),
        )
