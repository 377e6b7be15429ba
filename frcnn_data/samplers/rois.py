"""`RoiSampler`: Fast R-CNN's training minibatches."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Literal

import numpy as np

from .. import boxes
from ..core import seeds, stages
from ..core.errors import DataError, require, require_int
from ..core.naming import described_settings
from ..core.report import log, summarize
from ..core.watch import digest_of
from ..images.canvas import Allocate
from ..images.normalize import Normalization
from ..roidb.db import RoiDB
from ..roidb.stats import BoxStats
from . import framing
from .batches import RoiBatch
from .framing import PICK, Augment, Framing, several
from .order import Order, Passes, Shuffled
from .pick import Pick, Picker
from .protocol import HEAD, Draw
from .scene import Scene
from .targets import MaskTargets, Targets

BoxStatsSetting = Literal["shared", "per_class"] | tuple[float, float, float, float] | BoxStats


def _box_stats(setting: Any, roidb: RoiDB, fg_iou: float, flip: float) -> BoxStats:
    if isinstance(setting, tuple | list) and len(setting) == 4:
        setting = BoxStats.from_weights(*setting)
    elif setting is None or (isinstance(setting, str) and setting in ("shared", "per_class")):
        setting = roidb.box_stats(fg_iou, flip, per_class=setting == "per_class")
    require(isinstance(setting, BoxStats), "box_stats", setting, "'shared', 'per_class', four weights or a BoxStats")
    rows, labels = len(setting.tables[0]), len(roidb.class_names)
    require(rows in (1, labels), "box_stats", f"{rows} rows", f"one set, or a row for each of {labels} labels")
    return setting  # type: ignore[no-any-return]


def nothing_to_train_on(roidb: RoiDB) -> DataError:
    columns = roidb.columns
    others = int(np.diff(columns.offsets)[roidb.rows].sum())
    cause = "none has an object"
    if others:
        cause = f"their {others:,} annotations are all crowds or ignored. To train on crowds, set crowds='objects'"
    notes = "".join(f" {summarize(what, found)}." for what, found in roidb.findings.items() if "dropped" in what)
    return DataError(f"{roidb.path}: none of the {len(roidb):,} images can be trained on: {cause}.{notes}")


class RoiSampler:
    """Images with ROIs sampled from their objects and proposals. docs/configuration.md describes each setting."""

    def __init__(
        self,
        roidb: RoiDB,
        *,
        images_per_batch: int = framing.IMAGES_PER_BATCH,
        rois_per_image: int | None = 64,
        fg_fraction: float = 0.25,
        fg_iou: float = 0.5,
        bg_iou: tuple[float, float] = (0.1, 0.5),
        scales: int | Sequence[int] | None = framing.SCALES,
        max_size: int | EllipsisType | None = ...,
        flip: float = framing.FLIP,
        pad_multiple: int = framing.PAD_MULTIPLE,
        normalize: Normalization = framing.NORMALIZE,
        box_stats: BoxStatsSetting = "shared",
        keep_empty: bool = False,
        steps_per_epoch: int | None = None,
        order: Order = Shuffled(),
        augment: Augment | Sequence[Augment] | None = None,
        pick: Pick | Sequence[Pick] | None = None,
        targets: Targets | Sequence[Targets] | None = None,
    ) -> None:
        self._framing = Framing(roidb, scales, max_size, flip, pad_multiple, normalize, augment, targets)
        self._picker = Picker(rois_per_image, fg_fraction, fg_iou, bg_iou, several(pick))
        self._masks = next((target for target in self._framing.targets if isinstance(target, MaskTargets)), None)
        self.roidb, self.batch_size = roidb, require_int("images_per_batch", images_per_batch)
        self.not_on_threads = self._framing.not_on_threads
        if not roidb.object_counts.any():
            raise nothing_to_train_on(roidb)
        if not (self._picker.jitter or roidb.proposal_counts.any()):
            log.warning("The roidb has no proposals, so no ROI is background. Give it some, or pick=JitteredBoxes().")
        trainable = np.flatnonzero(roidb.object_counts + bool(keep_empty))
        self._passes = Passes(roidb, trainable, self.batch_size, order, steps_per_epoch)
        self.box_stats = _box_stats(box_stats, roidb, fg_iou, flip)
        self._tables, self._label_count = self.box_stats.tables, len(roidb.class_names)
        self.fingerprint = self._framing.fingerprint() | described_settings(
            {
                "sampler": "RoiSampler",
                "images_per_batch": images_per_batch,
                "rois_per_image": rois_per_image,
                "fg_fraction": fg_fraction,
                "fg_iou": fg_iou,
                "bg_iou": bg_iou,
                "box_stats": digest_of(table.round(6) + 0 for table in self._tables)[:16],
                "keep_empty": bool(keep_empty),
                "steps_per_epoch": steps_per_epoch,
                "order": order,
                "pick": several(pick),
            }
        )

    def describe(self) -> dict[str, Any]:
        """What inference must repeat, as plain JSON. `ProposalSampler(like=...)` takes it."""
        heads = [start for start, _ in self._picker.thresholds]
        return self._framing.describe() | {"box_stats": self.box_stats.to_dict(), "head_thresholds": heads}

    def steps(self, epoch: int) -> int:
        return self._passes.steps

    def plan(self, seed: int, epoch: int, step: int) -> list[Draw]:
        seed = seeds.signed(seed)
        heads = len(self._picker.thresholds)
        head = seeds.derive(seed, HEAD, epoch * self._passes.steps + step) % heads if heads > 1 else 0
        return self._passes.plan(seed, epoch, step, head)

    def redraw(self, item: Draw, attempt: int) -> Draw:
        return self._passes.redraw(item, attempt)

    def make(self, items: Sequence[Draw], allocate: Allocate) -> RoiBatch:
        head, scenes, picks = items[0].shared, [], []
        for item in items:
            scenes.append(scene := self._framing.scene(item))
            picks.append(self._picker.pick(scene, head, seeds.derive(item.seed, PICK, 0)))
        counts = [len(picked.rows) for picked in picks]
        total, start = sum(counts), 0
        fields: dict[str, Any] = {
            "rois": np.empty((total, 5), np.float32),
            "labels": np.empty(total, np.int64),
            "box_targets": np.empty((total, 4), np.float32),
            "matched_gt": np.empty(total, np.int64),
            "max_iou": np.empty(total, np.float32),
            "proposal_index": np.empty(total, np.int64),
        }
        out: Any = tuple(fields.values())
        for slot, (scene, (proposals, best, matched, rows, foreground)) in enumerate(zip(scenes, picks, strict=True)):
            candidates = scene.annotated[: scene.truths], scene.labels, proposals, scene.stored_rows
            boxes.write_rois(slot, rows, foreground, candidates, (best, matched), self._tables, out, start)
            start += len(rows)
        if self._masks:
            stages.charge("sample")
            fields |= self._mask_fields(self._masks, scenes, fields)
            stages.charge("masks")
        fields |= self._framing.fields(scenes, allocate)
        return RoiBatch(**fields, roi_counts=counts, head=head, label_count=self._label_count)

    @staticmethod
    def _mask_fields(masks: MaskTargets, scenes: list[Scene], fields: dict[str, Any]) -> dict[str, Any]:
        rois, matched = fields["rois"][fields["labels"] > 0], fields["matched_gt"][fields["labels"] > 0]
        owned = [rois[:, 0] == slot for slot in range(len(scenes))]
        parts = [masks.cut(scene, rois[rows, 1:], matched[rows]) for scene, rows in zip(scenes, owned, strict=True)]
        targets, has_mask = map(np.concatenate, zip(*parts, strict=True))
        return {"mask_targets": targets, "has_mask": has_mask}
