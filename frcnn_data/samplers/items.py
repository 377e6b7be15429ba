"""Three ways to go through indexed data: in order, at random, and in shuffled passes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..core import seeds
from ..core.errors import require, require_int
from ..core.kernels import Array
from ..core.nested import Batch
from ..images.canvas import Allocate
from ..indexed.base import IndexedData
from .order import RecentPasses
from .protocol import ITEMS, ORDER, Draw, Draws


@dataclass(init=False, repr=False, eq=False)
class Inputs(Batch):
    inputs: Any


class ItemBatch(Inputs):
    """It unpacks, as in `for inputs, targets in loader`."""

    targets: Any
    indices: Any  # [B], positions in the data
    delivered: int  # items of this epoch so far, this batch and all ranks included

    def __iter__(self) -> Any:
        return iter((self.inputs, self.targets))


class ItemSampler(ABC):
    """`batch_size` is over all ranks. An epoch has `epoch_size` items, by default as many as the data.

    With `train`, ranks share each batch; without, they are dealt whole batches, and nothing is repeated.
    """

    trains_by_default = True

    def __init__(
        self,
        data: IndexedData,
        batch_size: int,
        epoch_size: int | None = None,
        *,
        drop_last: bool = False,
        train: bool | None = None,
    ) -> None:
        require(isinstance(data, IndexedData) and len(data), "data", data, "indexed data with at least one item")
        self.data, self.batch_size, self.drop_last = data, require_int("batch_size", batch_size), bool(drop_last)
        self.epoch_size = len(data) if epoch_size is None else require_int("epoch_size", epoch_size)
        self.train = self.trains_by_default if train is None else bool(train)
        require(self.steps(0), "batch_size", batch_size, "small enough for one whole batch, as drop_last is set")

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        settings = {key: getattr(self, key) for key in ("batch_size", "epoch_size", "drop_last", "train")}
        return {"sampler": type(self).__name__, **self.data.fingerprint, **settings}

    def _batches_in(self, items: int) -> int:
        return items // self.batch_size if self.drop_last else -(-items // self.batch_size)

    def steps(self, epoch: int) -> int:
        return self._batches_in(self.epoch_size)

    def _span(self, epoch: int, step: int) -> tuple[int, int]:
        """Where a batch starts in the endless sequence of items, and how many it has."""
        done = step * self.batch_size
        return epoch * self.epoch_size + done, min(self.batch_size, self.epoch_size - done)

    @abstractmethod
    def _indices(self, seed: int, start: int, count: int) -> Array: ...

    def plan(self, seed: int, epoch: int, step: int) -> Draws:
        seed = seeds.signed(seed)
        start, count = self._span(epoch, step)
        delivered = (step + 1) * self.batch_size if self.drop_last else start + count - epoch * self.epoch_size
        return Draws(
            self._indices(seed, start, count), seeds.derive_many(seeds.derive(seed, ITEMS, start), count), delivered
        )

    def redraw(self, item: Draw, attempt: int) -> Draw:
        seed = seeds.derive(item.seed, -1, attempt)
        return Draw(seed % len(self.data), seed, item.shared)

    def make(self, items: Sequence[Draw], allocate: Allocate) -> ItemBatch:
        draws = Draws.of(items)
        inputs, targets = self.data.fetch(draws.rows, draws.seeds, allocate)
        return ItemBatch(inputs=inputs, targets=targets, indices=draws.rows.copy(), delivered=draws.shared)


class SequentialSampler(ItemSampler):
    """In order. Epoch e starts at `e * epoch_size mod n` and wraps, and no batch spans the end of the data."""

    trains_by_default = False

    def _runs(self, epoch: int) -> tuple[int, int, int]:
        """Items before the first wrap, whole laps after it, and items after the last."""
        first = min(self.epoch_size, len(self.data) - epoch * self.epoch_size % len(self.data))
        return first, *divmod(self.epoch_size - first, len(self.data))

    def steps(self, epoch: int) -> int:
        first, laps, last = self._runs(epoch)
        return self._batches_in(first) + laps * self._batches_in(len(self.data)) + self._batches_in(last)

    def _span(self, epoch: int, step: int) -> tuple[int, int]:
        (first, _, _), size = self._runs(epoch), len(self.data)
        done, end = step * self.batch_size, first
        if step >= self._batches_in(first):
            lap, within = divmod(step - self._batches_in(first), self._batches_in(size))
            done, end = first + lap * size + within * self.batch_size, min(first + (lap + 1) * size, self.epoch_size)
        return epoch * self.epoch_size + done, min(self.batch_size, end - done)

    def _indices(self, seed: int, start: int, count: int) -> Array:
        return start % len(self.data) + np.arange(count)


class RandomSampler(ItemSampler):
    """Independent draws, with replacement."""

    def _indices(self, seed: int, start: int, count: int) -> Array:
        return seeds.integers(seeds.derive(seed, ORDER, start), count, len(self.data))


class ShuffledSampler(ItemSampler):
    """Seeded passes over the data, one after another."""

    @cached_property
    def _recent(self) -> RecentPasses:
        return RecentPasses()

    def _indices(self, seed: int, start: int, count: int) -> Array:
        size, parts = len(self.data), []
        for number in range(start // size, (start + count - 1) // size + 1):
            order = self._recent.get(seeds.derive(seed, ORDER, number), lambda own: seeds.permutation(own, size))
            parts.append(order[max(start - number * size, 0) : start + count - number * size])
        return np.concatenate(parts)
