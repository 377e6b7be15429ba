"""`PatchSampler`: DeepMask's training patches, for its mask head and its score head."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from ..core import seeds, stages
from ..core.arrays import Flags, Indices, Seeds
from ..core.errors import DataError, require, require_int, require_number
from ..geometry.boxes import OBJECT
from ..geometry.warp import Warp
from ..images import masks
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalization, normalization
from ..images.render import paint_layers
from ..images.supply import Wanted
from ..roidb.db import RoiDB
from ..roidb.record import NO_EXTRAS
from ..transforms.scene import Scene
from . import framing
from .batch import Batch, Tensor, delivered
from .preparation import NORMALIZE
from .protocol import HEAD, ITEMS, BaseSampler, Draw, Draws

MARGIN = 16  # pixels of context around the part that the mask covers
SHIFT = 16  # how far from the centre a positive's object may be
SCALE_JITTER = 0.25  # in log2
MIN_AREA = 100
MIN_SIDE = 5
MID_GREY = (128, 128, 128)
NEGATIVE_SCALES = np.arange(-3, 2.25, 0.25)
NEGATIVE_DISTANCE = 48
NEGATIVE_SCALE_GAP = 2.5

_MASK_HEAD, _SCORE_HEAD = range(2)
_NEGATIVE = -1  # in place of an object
_IMAGES_TRIED = 100
_WINDOWS_TRIED = 16  # in each
_CLASS_DRAW, _OBJECT_DRAW, _SCALE_DRAW, _X_DRAW, _Y_DRAW, _FLIP_DRAW = range(6)  # of an item's seed


@dataclass(kw_only=True, eq=False, repr=False)
class PatchBatch(Batch):
    """DeepMask's patches for one head.

    Attributes:
        inputs: [B, 3, input_size + 32, input_size + 32].
        labels: float32 ±1: [B, mask_size, mask_size] for the mask head, and [B, 1] for the score head.
        head: "mask" or "score".
        indices: each patch's image in the roidb.
        objects: its object's row in that image's `gt_boxes`; -1 for a negative.
        windows: float32 [B, 4], the box of the original image that it shows.
        flipped: whether left and right are swapped.
    """

    inputs: Tensor
    labels: Tensor
    head: Literal["mask", "score"]
    indices: list[int]
    objects: list[int]
    windows: Tensor
    flipped: list[bool]

    plain_fields = frozenset({"indices", "objects", "flipped"})


class _Spot(NamedTuple):
    """Where a patch comes from."""

    image_index: int
    scene: Scene  # the whole image
    truth: int  # its object's row, or _NEGATIVE
    x: float  # its centre
    y: float
    step: float  # source pixels for each of its own


class PatchSampler(BaseSampler[Draw, PatchBatch]):
    """DeepMask's patches, as `PatchBatch`es that are each for one head.

    Args:
        roidb: built with `masks=True`.
        batch_size: over all ranks.
        epoch_size: patches an epoch.
        score_frequency: the share of batches that are for the score head. Half of their patches are negatives.
        input_size: a patch's side, without the margin of 16 pixels around it.
        mask_size: the side of its mask, which covers it without the margin.
        flip: the probability of swapping left and right.
        normalize: "imagenet", "caffe", a `Normalize`, or None for uint8.
        train: without it, every epoch is the same, and ranks take whole batches in turn.
    """

    batch_size: int

    def __init__(
        self,
        roidb: RoiDB,
        batch_size: int = 32,
        epoch_size: int = 128_000,
        score_frequency: float = 0.5,
        *,
        input_size: int = 160,
        mask_size: int = 112,
        flip: float = framing.FLIP,
        normalize: Normalization = NORMALIZE,
        train: bool = True,
    ) -> None:
        require(isinstance(roidb, RoiDB) and roidb.has_masks, "roidb", roidb, "built with masks=True")
        self.roidb = roidb
        self.batch_size = require_int("batch_size", batch_size)
        self.epoch_size = require_int("epoch_size", epoch_size)
        self.score_frequency = require_number("score_frequency", score_frequency, 0, 1)
        self.input_size = require_int("input_size", input_size)
        self.mask_size = require_int("mask_size", mask_size)
        self.flip = require_number("flip", flip, 0, 1)
        self.normalize = normalization(normalize)
        self.train = bool(train)
        self._side = self.input_size + 2 * MARGIN
        self._canonical = math.ceil(self.input_size * 128 / 224)  # an object's longer side, as DeepMask has it
        self._index_objects()
        self._settle(
            PatchSampler,
            data=roidb.fingerprint,
            images=len(roidb),
            levels=roidb.levels,
            bands=roidb.decoding.bands,
            batch_size=self.batch_size,
            epoch_size=self.epoch_size,
            score_frequency=self.score_frequency,
            input_size=self.input_size,
            mask_size=self.mask_size,
            flip=self.flip,
            normalize=self.normalize,
            train=self.train,
        )

    def _index_objects(self) -> None:
        """List the usable objects by class."""
        table = self.roidb.annotations()
        sides = table.boxes[:, 2:] - table.boxes[:, :2]
        is_large = (table.areas >= MIN_AREA) & (sides >= MIN_SIDE).all(axis=1)
        usable = np.flatnonzero((table.kinds == OBJECT) & table.has_mask & is_large)
        if not len(usable):
            raise DataError(
                f"{self.roidb.path} has no object for a patch: one with a mask, not a crowd, "
                f"of area {MIN_AREA} or more and with both sides {MIN_SIDE} or more."
            )
        usable = usable[np.argsort(table.labels[usable], kind="stable")]
        self._images = table.images[usable]
        self._truths = table.rows[usable]
        _, self._class_starts, self._class_counts = np.unique(
            table.labels[usable], return_index=True, return_counts=True
        )

    def _draw_objects(self, item_seeds: Seeds) -> Indices:
        """A class uniformly, then one of its objects."""
        classes = (seeds.uniform_each(item_seeds, _CLASS_DRAW) * len(self._class_counts)).astype(np.int64)
        within = (seeds.uniform_each(item_seeds, _OBJECT_DRAW) * self._class_counts[classes]).astype(np.int64)
        return self._class_starts[classes] + within

    def steps(self, epoch: int) -> int:
        return -(-self.epoch_size // self.batch_size)

    def plan(self, seed: int, epoch: int, step: int) -> Draws:
        seed = seeds.signed(seed)
        position = epoch * self.steps(0) + step if self.train else step
        count = min(self.batch_size, self.epoch_size - step * self.batch_size)
        item_seeds = seeds.derive_many(seeds.derive(seed, ITEMS, position), count)
        head_draw, parity_draw = seeds.uniforms(seeds.derive(seed, HEAD, position), 2)
        objects = self._draw_objects(item_seeds)
        if head_draw >= self.score_frequency:
            return Draws(objects, item_seeds, epoch, _MASK_HEAD)
        objects[int(parity_draw < 0.5) :: 2] = _NEGATIVE  # alternating, so that each rank's share is half and half too
        return Draws(objects, item_seeds, epoch, _SCORE_HEAD)

    def redraw(self, item: Draw, attempt: int) -> Draw:
        seed = item.retry_seed(attempt)
        row = _NEGATIVE if item.row == _NEGATIVE else int(self._draw_objects(np.array([seed]))[0])
        return item._replace(row=row, seed=seed)

    def _positive(self, item: Draw) -> _Spot:
        index, truth = int(self._images[item.row]), int(self._truths[item.row])
        scene = self.roidb.scene(index, extras=NO_EXTRAS)
        x1, y1, x2, y2 = scene.objects.source_boxes[truth].tolist()
        scale, x, y = (2 * seeds.uniform(item.seed, draw) - 1 for draw in (_SCALE_DRAW, _X_DRAW, _Y_DRAW))
        step = max(x2 - x1, y2 - y1) / self._canonical * 2 ** (SCALE_JITTER * scale)
        return _Spot(index, scene, truth, (x1 + x2) / 2 + x * SHIFT * step, (y1 + y2) / 2 + y * SHIFT * step, step)

    def _negative(self, item: Draw) -> _Spot:
        """A window in which no annotation is both near the centre and near the canonical size."""
        for attempt in range(_IMAGES_TRIED):
            seed = seeds.derive(item.seed, 0, attempt)
            index = seed % len(self.roidb)
            scene = self.roidb.scene(index, extras=NO_EXTRAS)
            boxes = scene.objects.source_boxes
            draws = seeds.uniforms(seed, 3 * _WINDOWS_TRIED).reshape(-1, 3)
            scales = NEGATIVE_SCALES[(draws[:, 0] * len(NEGATIVE_SCALES)).astype(np.int64), None]
            centres = draws[:, 1:] * (scene.width, scene.height)

            offsets = centres[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2  # [windows, annotations, 2]
            is_near = np.hypot(offsets[..., 0], offsets[..., 1]) * 2**scales < NEGATIVE_DISTANCE
            own_scales = np.log2(self._canonical / (boxes[:, 2:] - boxes[:, :2]).max(axis=1))
            is_of_the_size = np.abs(scales - own_scales) <= NEGATIVE_SCALE_GAP
            is_clear = ~(is_near & is_of_the_size).any(axis=1)
            if is_clear[first := is_clear.argmax()]:
                x, y = centres[first].tolist()
                return _Spot(index, scene, _NEGATIVE, x, y, 2 ** -float(scales[first, 0]))
        raise DataError(
            f"{self.roidb.path}: no negative patch was found in {_IMAGES_TRIED} images; objects are everywhere."
        )

    def _spot(self, item: Draw) -> _Spot:
        return self._negative(item) if item.row == _NEGATIVE else self._positive(item)

    def wanted(self, items: Sequence[Draw]) -> list[Wanted]:
        try:
            return [self.roidb.image_file(self._spot(item).image_index).wanted() for item in items]
        except DataError:  # `make` raises it, at its own step
            return []

    def _patch(self, spot: _Spot, item: Draw) -> Scene:
        reach = self._side / 2 * spot.step
        window = Warp(spot.x - reach, spot.y - reach, spot.step, spot.step)
        scene = spot.scene.reframe_on(MID_GREY, window, self._side, self._side)
        return scene.flip() if seeds.uniform(item.seed, _FLIP_DRAW) < self.flip else scene

    def _mask(self, patch: Scene, truth: int) -> Flags:
        step = self.input_size / self.mask_size
        bitmap, view = masks.bitmap_of(patch.objects, truth), patch.objects.view_of(truth)
        window = masks.Windows(view, Warp(MARGIN, MARGIN, step, step), self.mask_size, self.mask_size)
        return window.cut(bitmap)[0]

    def make(self, items: Sequence[Draw], allocate: Allocate) -> PatchBatch:
        items = list(items)
        side = self._side
        spots = list(map(self._spot, items))
        patches = list(map(self._patch, spots, items))
        canvas = Canvas(allocate, (len(items), 3, side, side), self.normalize)
        stages.charge("sample")
        for slot, patch in enumerate(patches):
            paint_layers(canvas, slot, patch.layers, side, side)
        if items[0].head == _MASK_HEAD:
            is_positive = np.stack([self._mask(patch, spot.truth) for patch, spot in zip(patches, spots, strict=True)])
            stages.charge("masks")
        else:
            is_positive = np.array([[spot.truth != _NEGATIVE] for spot in spots])
        return PatchBatch(
            inputs=delivered(canvas),
            labels=delivered(np.where(is_positive, np.float32(1), np.float32(-1))),
            head="mask" if items[0].head == _MASK_HEAD else "score",
            indices=[spot.image_index for spot in spots],
            objects=[spot.truth for spot in spots],
            windows=delivered(np.array([patch.layers[-1].view.extent(side, side) for patch in patches], np.float32)),
            flipped=[bool(patch.is_flipped) for patch in patches],
        )
