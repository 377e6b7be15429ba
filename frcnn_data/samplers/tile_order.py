"""Which tiles make up each batch. An image's tiles come together, so that one decoding serves many."""

import numpy as np

from ..core import seeds
from ..core.arrays import Indices
from ..roidb.db import RoiDB
from .order import Order, Passes
from .protocol import BATCH, ITEMS, Draw

LONGEST_VISIT = 8  # steps for which a slot of the training batch keeps an image
_IMAGES_AHEAD = 8


class TilePasses(Passes):
    """A pass is a shuffle of visits, each a few tiles of one image. Each slot of the batch takes its own run of them.

    So a batch's tiles are from different images. `counts` is by image, and the rest is as for `Passes`.
    """

    def __init__(
        self,
        roidb: RoiDB,
        pool: Indices,
        size: int,
        order: Order,
        steps_per_epoch: int | None,
        with_partners: bool,
        counts: Indices,
    ) -> None:
        visits = -(-counts // LONGEST_VISIT)
        self._visit_lengths = np.rint(counts / visits).astype(np.int64)
        super().__init__(roidb, np.repeat(pool, visits[pool]), size, order, steps_per_epoch, with_partners)

    def _items_a_pass(self) -> int:
        return round((self._visit_lengths[self._pool] * (1 if self._factors is None else self._factors)).sum())

    def _arrange(self, seed: int) -> Indices:
        images = self._sequence(seed)
        return np.resize(np.repeat(images, self._visit_lengths[images]), (self._size, self._batches_a_pass)).T

    def plan(self, seed: int, epoch: int, step: int, head: int = 0) -> list[Draw]:
        batches, row = self._pass_at(seed, epoch * self.steps + step)
        stays = (batches[row + 1 : row + LONGEST_VISIT] == batches[row]).cumprod(axis=0).sum(axis=0).tolist()
        draws = super().plan(seed, epoch, step, head)
        return [draw._replace(stay=stay) for draw, stay in zip(draws, stays, strict=True)]


class TileGrid:
    """Every tile of every image once, in order. `counts` is by image."""

    def __init__(self, counts: Indices, size: int) -> None:
        self._ends = np.cumsum(counts)
        self._starts = self._ends - counts
        self._size = size
        self._total = int(counts.sum())
        self.steps = -(-self._total // size)

    def _last_step(self, row: int) -> int:
        return (self._ends.item(row) - 1) // self._size

    def plan(self, seed: int, epoch: int, step: int) -> list[Draw]:
        numbers = range(self._total)[step * self._size : (step + 1) * self._size]
        rows = self._ends.searchsorted(numbers, "right").tolist()
        later = range(len(self._ends))[rows[0] + 1 :][:_IMAGES_AHEAD]
        coming = tuple((row, self._last_step(row) - step) for row in later)
        batch_seed = seeds.derive(seed, BATCH, step)
        return [
            Draw(
                row,
                seeds.derive(seed, ITEMS, number),
                epoch,
                batch_seed=batch_seed,
                tile=number - self._starts.item(row),
                stay=self._last_step(row) - step,
                coming=coming,
            )
            for number, row in zip(numbers, rows, strict=True)
        ]
