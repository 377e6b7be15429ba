"""`ImageSampler` and `ProposalSampler`: whole images with their objects, without sampled ROIs."""

from collections.abc import Mapping, Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from ..core import seeds
from ..core.arrays import Indices
from ..core.description import Describes, Description, description_of
from ..core.errors import DataError, ImageError, require, require_int, several
from ..images.canvas import Allocate
from ..images.levels import checked_bands, checked_levels
from ..images.normalize import Normalization
from ..images.supply import Wanted
from ..roidb.db import RoiDB
from ..roidb.stats import BoxStats
from ..transforms.chain import Step
from ..transforms.scene import Scene
from . import framing
from .assembly import image_batch, proposal_batch
from .batches import ImageBatch, ProposalBatch
from .framing import Framing
from .order import Order, Shuffled
from .preparation import Preparation
from .protocol import BATCH, ITEMS, BaseSampler, Draw
from .targets import ImageTargets
from .tile_order import TileGrid
from .tiles import Tiles


def _trainable(roidb: RoiDB, keep_empty: bool) -> Indices:
    has_classes = len(roidb.class_names) > 1
    pool = np.flatnonzero((roidb.object_counts + roidb.tag_counts > 0) | keep_empty | (not has_classes))
    if not len(pool):
        raise DataError(roidb.why_untrainable())
    return pool


class ImageSampler(BaseSampler[Draw, ImageBatch]):
    """Whole images with their objects, as `ImageBatch`es, for detectors that take no proposals.

    By default it gives every image once, in order, as evaluation needs. Settings that are left out come from
    `like`, and otherwise are `RoiSampler`'s defaults.

    Args:
        roidb: from `build_roidb`.
        like: a training sampler, or its `describe()`. Its resizing, normalisation and levels are repeated; in
            evaluation, at its largest scale. If it ends in a letterbox or a stretch, `scales` is that square's side,
            and `max_size` or `scales=None` does without it.
        train: whether to shuffle and flip, and to leave out images without labels.
        images_per_batch: over all ranks.
        scales: the shorter side, or several of which one is drawn for each image. None keeps the size.
        max_size: caps the longer side. Left out, it is 1000, or no cap with `scales=None`.
        flip: the probability of swapping left and right; by default 0.5 with `train`, else 0.
        pad_multiple: the batch's height and width are rounded up to it.
        normalize: "imagenet", "caffe", "unit" for 0 to 1, a `Normalize`, or None for uint8.
        keep_empty: with `train`, whether images without labels are used too.
        steps_per_epoch: with `train`; by default one pass over the images.
        order: with `train`: `Shuffled()`, `WithReplacement()` or `RepeatFactor()`.
        augment: a step or a list of them, which come before the resize and flip. A step is a `Transform`, a
            function of `(sample, rng)`, or a torchvision v2 or albumentations pipeline.
        targets: any of `InstanceMasks()`, `Keypoints()` and `RotatedBoxes()`.
        tiles: `Tiles()` gives windows of each image at its full resolution. Those of `like` are repeated, unless
            `scales` or `max_size` is given.
    """

    batch_size: int

    _has_rois = False

    def __init__(
        self,
        roidb: RoiDB,
        *,
        like: Describes | Mapping[str, Any] | None = None,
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
        augment: Step | Sequence[Step] | None = None,
        targets: ImageTargets | Sequence[ImageTargets] | None = None,
        tiles: Tiles | EllipsisType | None = ...,
    ) -> None:
        require(isinstance(roidb, RoiDB), "roidb", roidb, "a RoiDB, from build_roidb or open_roidb")
        for target in several(targets):
            require(
                isinstance(target, ImageTargets), "targets", target, "InstanceMasks(), Keypoints() or RotatedBoxes()"
            )
        is_in_order = steps_per_epoch is None and order == Shuffled()
        require(
            train or is_in_order, "order and steps_per_epoch", (order, steps_per_epoch), "left out, unless train=True"
        )
        model = description_of(like)
        self._framing = Framing(
            roidb,
            Preparation.like(model, bool(train), scales, max_size, pad_multiple, normalize, tiles),
            flip=(framing.FLIP if train else 0) if flip is ... else flip,
            augment=augment,
            targets=targets,
            with_proposals=self._has_rois,
            decoding=roidb.decoding._replace(
                levels=checked_levels(model.get("levels")) or roidb.levels,
                bands=roidb.decoding.bands or checked_bands(model.get("bands")),
            ),
        )
        if len(roidb.class_names) > 1 and list(model.get("class_names", roidb.class_names)) != roidb.class_names:
            raise ValueError(f"like has other classes than {roidb.path}. Build it with classes=train.class_names.")
        if not roidb.lists_classes and model.get("exif", roidb.decoding.exif) != roidb.decoding.exif:
            raise ValueError(f"like was trained with exif={model['exif']!r}. Build {roidb.path} with that too.")
        self._category_ids = roidb.coco_category_ids
        if not roidb.lists_classes:  # unlabelled images, such as a test split's, take the model's ids
            self._category_ids = list(model.get("category_ids", self._category_ids))

        self.roidb = roidb
        self.train = bool(train)
        self.batch_size = require_int("images_per_batch", images_per_batch)
        self.not_on_threads = self._framing.not_on_threads
        self.images_an_item = self._framing.images_an_item
        self.box_stats = BoxStats.from_dict(model["box_stats"]) if "box_stats" in model else None
        self._passes = self._grid = None
        if train:
            pool = _trainable(roidb, bool(keep_empty))
            self._passes = self._framing.passes(pool, self.batch_size, order, steps_per_epoch)
        elif self._framing.has_partners:
            raise ValueError("augment mixes several images, which evaluation cannot score. Set train=True.")
        elif own_tiles := self._framing.preparation.tiles:
            self._grid = TileGrid(own_tiles.counts(roidb.sizes), self.batch_size)
        self._settle(
            ProposalSampler if self._has_rois else ImageSampler,
            **self._framing.settings(),
            train=self.train,
            images_per_batch=self.batch_size,
            keep_empty=bool(keep_empty),
            steps_per_epoch=steps_per_epoch,
            order=order,
        )

    def describe(self) -> Description:
        """What inference must repeat, as plain JSON. `like=` takes it."""
        return self._framing.describe() | ({"box_stats": self.box_stats.to_dict()} if self.box_stats else {})

    def steps(self, epoch: int) -> int:
        order = self._passes or self._grid
        return order.steps if order else -(-len(self.roidb) // self.batch_size)

    def plan(self, seed: int, epoch: int, step: int) -> list[Draw]:
        seed = seeds.signed(seed)
        if order := self._passes or self._grid:
            return order.plan(seed, epoch, step)
        indices = range(len(self.roidb))[step * self.batch_size : (step + 1) * self.batch_size]
        batch_seed = seeds.derive(seed, BATCH, step)
        return [Draw(index, seeds.derive(seed, ITEMS, index), epoch, batch_seed=batch_seed) for index in indices]

    def redraw(self, item: Draw, attempt: int) -> Draw:
        return self._passes.redraw(item, attempt) if self._passes else item

    def wanted(self, items: Sequence[Draw]) -> list[Wanted]:
        return self._framing.wanted(items)

    def redraw_partner(self, item: Draw, attempt: int, error: ImageError) -> Draw | None:
        return self._passes.redraw_partner(item, attempt, error) if self._passes else None

    def _image_batch(self, items: Sequence[Draw], scenes: list[Scene], allocate: Allocate) -> ImageBatch:
        ids = [self.roidb.coco_image_id(item.row) for item in items]
        return image_batch(self._framing.batch(items, scenes, allocate), scenes, ids, self._category_ids)

    def make(self, items: Sequence[Draw], allocate: Allocate) -> ImageBatch:
        scenes = [self._framing.scene(item) for item in items]
        return self._image_batch(items, scenes, allocate)


class ProposalSampler(ImageSampler):
    """Images with all their proposals, as `ProposalBatch`es, for evaluation and weak supervision.

    It takes the settings of `ImageSampler`, which describes them. Row j of an image's ROIs is its stored proposal j,
    unless a crop has dropped some, and no object is among them. With `like`, `box_stats` are the training sampler's.
    """

    _has_rois = True

    def make(self, items: Sequence[Draw], allocate: Allocate) -> ProposalBatch:
        scenes = [self._framing.scene(item) for item in items]
        return proposal_batch(self._image_batch(items, scenes, allocate), scenes)
