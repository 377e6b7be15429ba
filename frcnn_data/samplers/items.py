"""Three ways to go through indexed data: in order, at random, and in shuffled passes."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..core import seeds
from ..core.arrays import Indices
from ..core.errors import require, require_int
from ..images.canvas import Allocate
from ..images.supply import Wanted
from ..indexed.base import IndexedData
from .batch import Batch, Tensor, delivered
from .order import RecentPasses
from .protocol import BATCH, ITEMS, ORDER, BaseSampler, Draw, Draws


@dataclass(kw_only=True, eq=False, repr=False)
class ItemBatch(Batch):
    """Items of indexed data. It unpacks, as in `for inputs, targets in loader`.

    Attributes:
        inputs: with a row for each item, nested as the data's are. Transformed images are [B, C, H, W].
        targets: likewise.
        indices: int64 [B], the items' places in the data.
        delivered: how many items this epoch has had so far, this batch and all ranks included.
    """

    inputs: Any
    targets: Any
    indices: Tensor
    delivered: int

    def __iter__(self) -> Iterator[Any]:
        return iter((self.inputs, self.targets))


class ItemSampler(BaseSampler[Draw, ItemBatch]):
    """What the three share."""

    batch_size: int

    def __init__(
        self,
        data: IndexedData,
        batch_size: int,
        epoch_size: int | None = None,
        *,
        drop_last: bool = False,
        train: bool | None = None,
    ) -> None:
        """
        Args:
            data: such as an `ImageFolder`, perhaps transformed.
            batch_size: over all ranks.
            epoch_size: items an epoch; by default as many as the data has.
            drop_last: whether to leave out batches that are short.
            train: with it, ranks share each batch; without, they take whole batches in turn, and nothing repeats.
                By default it is true, but for `SequentialSampler`.
        """
        require(isinstance(data, IndexedData) and len(data), "data", data, "indexed data with at least one item")
        self.data = data
        self.batch_size = require_int("batch_size", batch_size)
        self.epoch_size = len(data) if epoch_size is None else require_int("epoch_size", epoch_size)
        self.drop_last = bool(drop_last)
        self.train = type(self).train if train is None else bool(train)
        self.not_on_threads = data.not_on_threads
        require(self.steps(0), "batch_size", batch_size, "small enough for one whole batch, as drop_last is set")
        self._settle(
            ItemSampler,
            sampler=type(self).__name__,
            batch_size=self.batch_size,
            epoch_size=self.epoch_size,
            drop_last=self.drop_last,
            train=self.train,
        )

    def _late_settings(self) -> dict[str, object]:
        return self.data.settings()  # hashing tensors takes a while, and only a checkpoint needs it

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.data!r}, batch_size={self.batch_size}, epoch_size={self.epoch_size})"

    def _batches_in(self, items: int) -> int:
        return items // self.batch_size if self.drop_last else -(-items // self.batch_size)

    def steps(self, epoch: int) -> int:
        return self._batches_in(self.epoch_size)

    def _span(self, epoch: int, step: int) -> range:
        """A batch's places among its epoch's items."""
        start = step * self.batch_size
        return range(start, min(start + self.batch_size, self.epoch_size))

    @abstractmethod
    def _indices(self, seed: int, start: int, count: int) -> Indices:
        """Items of the endless sequence, from place `start`."""

    def plan(self, seed: int, epoch: int, step: int) -> Draws:
        seed = seeds.signed(seed)
        span = self._span(epoch, step)
        start = epoch * self.epoch_size + span.start
        item_seeds = seeds.derive_many(seeds.derive(seed, ITEMS, start), len(span))
        so_far = (step + 1) * self.batch_size if self.drop_last else span.stop
        rows = self._indices(seed, start, len(span))
        return Draws(rows, item_seeds, epoch, delivered=so_far, batch_seed=seeds.derive(seed, BATCH, start))

    def redraw(self, item: Draw, attempt: int) -> Draw:
        seed = item.retry_seed(attempt)
        return item._replace(row=seed % len(self.data), seed=seed)

    def wanted(self, items: Sequence[Draw]) -> Sequence[Wanted]:
        return self.data.wanted(Draws.of(items).rows)

    def make(self, items: Sequence[Draw], allocate: Allocate) -> ItemBatch:
        draws = Draws.of(items)
        inputs, targets = self.data.fetch(draws.rows, draws.seeds, allocate, draws.epoch, draws.batch_seed)
        return ItemBatch(
            inputs=inputs, targets=targets, indices=delivered(draws.rows.copy()), delivered=draws.delivered
        )


class _Wraps(NamedTuple):
    """How an epoch's items fall around the end of the data."""

    first: int  # before the first wrap
    laps: int  # whole passes after it
    last: int  # after those


class SequentialSampler(ItemSampler):
    """Indexed data in order, as `ItemBatch`es.

    Epoch e starts at item `e * epoch_size mod n` and wraps, and no batch spans the end of the data.
    """

    train = False

    def _wraps(self, epoch: int) -> _Wraps:
        count = len(self.data)
        first = min(self.epoch_size, count - epoch * self.epoch_size % count)
        return _Wraps(first, *divmod(self.epoch_size - first, count))

    def steps(self, epoch: int) -> int:
        first, laps, last = self._wraps(epoch)
        return self._batches_in(first) + laps * self._batches_in(len(self.data)) + self._batches_in(last)

    def _span(self, epoch: int, step: int) -> range:
        first, count = self._wraps(epoch).first, len(self.data)
        if step < self._batches_in(first):
            start, end = step * self.batch_size, first
        else:
            lap, within = divmod(step - self._batches_in(first), self._batches_in(count))
            start = first + lap * count + within * self.batch_size
            end = min(first + (lap + 1) * count, self.epoch_size)
        return range(start, min(start + self.batch_size, end))

    def _indices(self, seed: int, start: int, count: int) -> Indices:
        return start % len(self.data) + np.arange(count)


class RandomSampler(ItemSampler):
    """Independent draws from indexed data, with replacement, as `ItemBatch`es."""

    def _indices(self, seed: int, start: int, count: int) -> Indices:
        return seeds.integers(seeds.derive(seed, ORDER, start), count, len(self.data))


class ShuffledSampler(ItemSampler):
    """Seeded passes over indexed data, one after another, as `ItemBatch`es."""

    @cached_property
    def _recent(self) -> RecentPasses:
        return RecentPasses()

    def _indices(self, seed: int, start: int, count: int) -> Indices:
        size = len(self.data)
        parts = []
        for number in range(start // size, (start + count - 1) // size + 1):
            order = self._recent.get(seeds.derive(seed, ORDER, number), lambda own: seeds.permutation(own, size))
            offset = start - number * size
            parts.append(order[max(offset, 0) : offset + count])
        return np.concatenate(parts)
