"""`ProposalSampler`: images with all their proposals, for evaluation and weak supervision."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ..core import seeds
from ..core.errors import DataError, require, require_int
from ..core.naming import described_settings
from ..images.canvas import Allocate
from ..images.normalize import Normalization
from ..roidb.db import RoiDB
from ..roidb.stats import BoxStats
from . import framing
from .batches import ProposalBatch
from .framing import Augment, Framing
from .order import Order, Passes, Shuffled
from .protocol import ITEMS, Draw
from .rois import RoiSampler
from .targets import InstanceMasks


def _trainable(roidb: RoiDB, keep_empty: bool) -> Any:
    labelled = roidb.object_counts + np.diff(roidb.columns.tag_offsets)[roidb.rows] > 0
    has_no_labels = len(roidb.class_names) == 1
    pool = np.flatnonzero(labelled | keep_empty | has_no_labels)
    if not len(pool):
        raise DataError(f"{roidb.path}: none of the {len(roidb):,} images has a label to train on.")
    return pool


class ProposalSampler:
    """Row j of an image's ROIs is its stored proposal j, and no object is among them.

    By default it gives every image once, in order. With `train` it shuffles and flips. Settings left out come
    from `like`, a training sampler or its `describe()`, and otherwise are `RoiSampler`'s defaults.
    """

    def __init__(
        self,
        roidb: RoiDB,
        *,
        like: "RoiSampler | ProposalSampler | Mapping[str, Any] | None" = None,
        train: bool = False,
        images_per_batch: int = framing.IMAGES_PER_BATCH,
        scales: int | Sequence[int] | EllipsisType | None = ...,
        max_size: int | EllipsisType | None = ...,
        flip: float | EllipsisType = ...,
        pad_multiple: int | EllipsisType = ...,
        normalize: Normalization | EllipsisType = ...,
        keep_empty: bool = False,
        steps_per_epoch: int | None = None,
        order: Order = Shuffled(),
        augment: Augment | Sequence[Augment] | None = None,
        targets: InstanceMasks | None = None,
    ) -> None:
        model = dict(like.describe() if hasattr(like, "describe") else like or {})  # type: ignore[union-attr]
        require(isinstance(targets, InstanceMasks | None), "targets", targets, "InstanceMasks() or None")
        if model.get("scales") and not train:
            model["scales"] = max(model["scales"])

        def setting(key: str, given: Any, default: Any) -> Any:
            return model.get(key, default) if given is ... else given

        self._framing = Framing(
            roidb,
            setting("scales", scales, framing.SCALES),
            max_size if scales is None else setting("max_size", max_size, ...),
            setting("flip", flip, framing.FLIP if train else 0),
            setting("pad_multiple", pad_multiple, framing.PAD_MULTIPLE),
            setting("normalize", normalize, framing.NORMALIZE),
            augment,
            targets,
        )
        if model.get("levels"):
            self._framing.decoding = self._framing.decoding._replace(levels=tuple(model["levels"]))
        self.roidb, self.batch_size, self.train = roidb, require_int("images_per_batch", images_per_batch), bool(train)
        self.not_on_threads = self._framing.not_on_threads
        self.box_stats = BoxStats.from_dict(model["box_stats"]) if "box_stats" in model else None
        self._category_ids = roidb.coco_category_ids
        if len(roidb.class_names) > 1 and list(model.get("class_names", roidb.class_names)) != roidb.class_names:
            raise ValueError(f"like has other classes than {roidb.path}. Build it with classes=train.class_names.")
        if not roidb.columns.meta.lists_classes:  # unlabelled images, such as a test split's, take the model's ids
            self._category_ids = list(model.get("category_ids", self._category_ids))
        is_plain = train or (steps_per_epoch is None and order == Shuffled())
        require(is_plain, "order and steps_per_epoch", (order, steps_per_epoch), "left out, unless train=True")
        self._passes = (
            Passes(roidb, _trainable(roidb, keep_empty), self.batch_size, order, steps_per_epoch) if train else None
        )
        self.fingerprint = self._framing.fingerprint() | described_settings(
            {
                "sampler": "ProposalSampler",
                "train": self.train,
                "images_per_batch": images_per_batch,
                "keep_empty": bool(keep_empty),
                "steps_per_epoch": steps_per_epoch,
                "order": order,
            }
        )

    def describe(self) -> dict[str, Any]:
        """What inference must repeat, as plain JSON."""
        return self._framing.describe() | ({"box_stats": self.box_stats.to_dict()} if self.box_stats else {})

    def steps(self, epoch: int) -> int:
        return self._passes.steps if self._passes else -(-len(self.roidb) // self.batch_size)

    def plan(self, seed: int, epoch: int, step: int) -> list[Draw]:
        seed = seeds.signed(seed)
        if self._passes:
            return self._passes.plan(seed, epoch, step)
        indices = range(len(self.roidb))[step * self.batch_size : (step + 1) * self.batch_size]
        return [Draw(index, seeds.derive(seed, ITEMS, index)) for index in indices]

    def redraw(self, item: Draw, attempt: int) -> Draw:
        return self._passes.redraw(item, attempt) if self._passes else item

    def make(self, items: Sequence[Draw], allocate: Allocate) -> ProposalBatch:
        roidb, scenes = self.roidb, [self._framing.scene(item) for item in items]
        counts, start = [len(scene.proposals) for scene in scenes], 0
        rois = np.empty((sum(counts), 5), np.float32)
        image_labels = np.zeros((len(scenes), len(self._category_ids) - 1), np.float32)
        for slot, (scene, count) in enumerate(zip(scenes, counts, strict=True)):
            rois[start : start + count, 0], rois[start : start + count, 1:] = slot, scene.proposals
            image_labels[slot, roidb.columns.image_labels(scene.row) - 1] = 1
            start += count
        return ProposalBatch(
            **self._framing.fields(scenes, allocate),
            rois=rois,
            scores=np.concatenate([scene.scores for scene in scenes]),
            proposal_index=np.concatenate([scene.stored_rows for scene in scenes]),
            roi_counts=counts,
            image_labels=image_labels,
            coco_image_ids=[roidb.coco_image_id(scene.index) for scene in scenes],
            coco_category_ids=self._category_ids,
        )
