"""`PatchSampler`: DeepMask's training patches, for its mask head and its score head."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from ..boxes import OBJECT
from ..core import seeds, stages
from ..core.errors import DataError, require, require_int, require_number
from ..core.kernels import Array
from ..core.naming import described
from ..images import masks
from ..images.canvas import Allocate, Canvas
from ..images.decode import read_annotated
from ..images.normalize import Normalization, normalization
from ..images.window import Window
from ..roidb.columns import ranges_of
from ..roidb.db import RoiDB
from . import framing
from .items import Inputs
from .protocol import HEAD, ITEMS, Draw, Draws

MARGIN, SHIFT, SCALE_JITTER = 16, 16, 0.25
MIN_AREA, MIN_SIDE, MID_GREY = 100, 5, 128
NEGATIVE_SCALES, NEGATIVE_DISTANCE, NEGATIVE_SCALE_GAP = np.arange(-3, 2.25, 0.25), 48, 2.5
_NEGATIVE, _IMAGES_TRIED, _WINDOWS_TRIED = -1, 100, 16


class PatchBatch(Inputs):
    labels: Any  # ±1: [B, mask_size, mask_size] for the mask head, [B, 1] for the score head
    head: Literal["mask", "score"]
    indices: list[int]  # each patch's image
    objects: list[int]  # its object's row in that image's gt_boxes; -1 for a negative
    windows: Any  # [B, 4], the box of the original image that it shows
    flipped: list[bool]

    plain_fields = frozenset({"indices", "objects", "flipped"})


class PatchSampler:
    """`epoch_size` patches an epoch, in batches that are each for one head.

    Without `train`, every epoch is the same, and ranks are dealt whole batches.
    """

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
        normalize: Normalization = framing.NORMALIZE,
        train: bool = True,
    ) -> None:
        require(roidb.columns.meta.has_masks, "roidb", roidb, "built with masks=True")
        self.roidb, self.train, self.normalize = roidb, bool(train), normalization(normalize)
        self.batch_size, self.epoch_size = require_int("batch_size", batch_size), require_int("epoch_size", epoch_size)
        self.input_size, self.mask_size = require_int("input_size", input_size), require_int("mask_size", mask_size)
        self.score_frequency = require_number("score_frequency", score_frequency, 0, 1)
        self.flip = require_number("flip", flip, 0, 1)
        self._side, self._canonical = self.input_size + 2 * MARGIN, math.ceil(self.input_size * 128 / 224)
        self._index_objects()
        names = "batch_size", "epoch_size", "score_frequency", "input_size", "mask_size", "flip", "normalize", "train"
        settings = {name: described(getattr(self, name)) for name in names}
        self.fingerprint = {"sampler": "PatchSampler", "data": roidb.fingerprint, "images": len(roidb), **settings}

    def _index_objects(self) -> None:
        """The usable objects, sorted by class."""
        columns = self.roidb.columns
        rows, images = ranges_of(columns.offsets, self.roidb.rows)
        boxes = columns.boxes[rows]
        usable = (columns.kinds[rows] == OBJECT) & (columns.areas[rows] >= MIN_AREA)
        usable &= (boxes[:, 2:] - boxes[:, :2] >= MIN_SIDE).all(axis=1) & (np.diff(columns.mask_offsets)[rows] > 0)
        if not usable.any():
            raise DataError(
                f"{self.roidb.path} has no object for a patch: one with a mask, not a crowd, "
                f"of area {MIN_AREA} or more and with both sides {MIN_SIDE} or more."
            )
        order = np.argsort(columns.labels[rows[usable]], kind="stable")
        self._rows, self._images = rows[usable][order], images[usable][order]
        _, self._starts, self._counts = np.unique(columns.labels[self._rows], return_index=True, return_counts=True)

    def _draw_objects(self, item_seeds: Array) -> Array:
        classes = (seeds.uniform_each(item_seeds, 0) * len(self._counts)).astype(np.int64)
        return self._starts[classes] + (seeds.uniform_each(item_seeds, 1) * self._counts[classes]).astype(np.int64)

    def steps(self, epoch: int) -> int:
        return -(-self.epoch_size // self.batch_size)

    def plan(self, seed: int, epoch: int, step: int) -> Draws:
        seed = seeds.signed(seed)
        position, count = (
            epoch * self.train * self.steps(0) + step,
            min(self.batch_size, self.epoch_size - step * self.batch_size),
        )
        item_seeds = seeds.derive_many(seeds.derive(seed, ITEMS, position), count)
        head_draw, parity_draw = seeds.uniforms(seeds.derive(seed, HEAD, position), 2)
        objects = self._draw_objects(item_seeds)
        if head_draw >= self.score_frequency:
            return Draws(objects, item_seeds, "mask")
        objects[int(parity_draw < 0.5) :: 2] = _NEGATIVE  # alternating, so that each rank's share is half and half too
        return Draws(objects, item_seeds, "score")

    def redraw(self, item: Draw, attempt: int) -> Draw:
        seed = seeds.derive(item.seed, -1, attempt)
        return Draw(
            _NEGATIVE if item.row == _NEGATIVE else int(self._draw_objects(np.array([seed]))[0]), seed, item.shared
        )

    def _positive(self, item: Draw) -> tuple[int, float, float, float]:
        """The image, the window's centre in it, and source pixels a window pixel."""
        x1, y1, x2, y2 = self.roidb.columns.boxes[self._rows[item.row]].tolist()
        scale, x, y = (2 * seeds.uniforms(item.seed, 5)[2:] - 1).tolist()
        step = max(x2 - x1, y2 - y1) / self._canonical * 2 ** (SCALE_JITTER * scale)
        return int(self._images[item.row]), (x1 + x2) / 2 + x * SHIFT * step, (y1 + y2) / 2 + y * SHIFT * step, step

    def _negative(self, item: Draw) -> tuple[int, float, float, float]:
        columns = self.roidb.columns
        for attempt in range(_IMAGES_TRIED):
            seed = seeds.derive(item.seed, 0, attempt)
            index = seed % len(self.roidb)
            row = self.roidb.rows[index]
            draws, boxes = (
                seeds.uniforms(seed, 3 * _WINDOWS_TRIED).reshape(-1, 3),
                columns.boxes[columns.annotated(row)],
            )
            scales = NEGATIVE_SCALES[(draws[:, 0] * len(NEGATIVE_SCALES)).astype(np.int64), None]
            centres = draws[:, 1:] * columns.sizes[row]
            own_scales = np.log2(self._canonical / (boxes[:, 2:] - boxes[:, :2]).max(axis=1))
            offsets = centres[:, None] - (boxes[:, :2] + boxes[:, 2:]) / 2
            near = np.hypot(offsets[..., 0], offsets[..., 1]) * 2**scales < NEGATIVE_DISTANCE
            clear = ~(near & (np.abs(scales - own_scales) <= NEGATIVE_SCALE_GAP)).any(axis=1)
            if clear[first := clear.argmax()]:
                return index, centres[first, 0], centres[first, 1], 2 ** -scales[first, 0]
        raise DataError(
            f"{self.roidb.path}: no negative patch was found in {_IMAGES_TRIED} images; objects are everywhere."
        )

    def make(self, items: Sequence[Draw], allocate: Allocate) -> PatchBatch:
        columns, side, count, head = self.roidb.columns, self._side, len(items), items[0].shared
        draws = Draws.of(items)
        spots = [self._negative(item) if item.row == _NEGATIVE else self._positive(item) for item in items]
        indices, (xs, ys, steps) = [spot[0] for spot in spots], np.array([spot[1:] for spot in spots]).T
        rows, flipped = self.roidb.rows[indices], seeds.uniform_each(draws.seeds, 5) < self.flip
        windows = Window(xs - side / 2 * steps, ys - side / 2 * steps, steps, steps, side, side).flipped(flipped)
        placements = windows.placements(count, (0, 0, *columns.sizes[rows].T))
        canvas = Canvas(allocate, (count, 3, side, side), self.normalize, MID_GREY)
        stages.charge("sample")
        for slot, row in enumerate(rows):
            picture = read_annotated(
                columns.path(row), tuple(columns.sizes[row].tolist()), columns.decoding, steps[slot]
            )
            stages.charge("decode")
            canvas.paint(slot, picture, placements[slot : slot + 1])
            stages.charge("resize")
        is_positive = draws.rows[:, None] != _NEGATIVE
        if head == "mask":
            is_positive = np.empty((count, self.mask_size, self.mask_size), bool)
            inner = windows.cropped(MARGIN, MARGIN, self.input_size, self.input_size).resized(
                self.mask_size, self.mask_size
            )
            for slot, (row, draw) in enumerate(zip(rows, draws.rows, strict=True)):
                bitmap = masks.expand(columns.mask(self._rows[draw]), *columns.sizes[row].tolist())
                is_positive[slot] = masks.cut(
                    bitmap, Window._make([*(field[slot] for field in inner[:4]), *inner[4:]]), 1
                )[0]
            stages.charge("masks")
        return PatchBatch(
            inputs=canvas,
            labels=np.where(is_positive, np.float32(1), np.float32(-1)),
            head=head,
            indices=indices,
            objects=np.where(draws.rows == _NEGATIVE, -1, self._rows[draws.rows] - columns.offsets[rows]).tolist(),
            windows=np.stack(windows.extent(), axis=1).astype(np.float32),
            flipped=flipped.tolist(),
        )
