"""Makes one rank's batch of one step. The same code runs in the loop's thread, in threads and in processes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ..core import seeds
from ..core.errors import ImageError
from ..images.cache import PixelCache
from ..images.canvas import Allocate
from ..samplers.protocol import BaseSampler

MOST_REDRAWS = 5


class Position(NamedTuple):
    epoch: int
    step: int


class Outcome(NamedTuple):
    """What a worker made of one step."""

    batch: object  # None if this rank has nothing of an evaluation batch
    seconds: dict[str, float]
    warnings: Sequence[str] = ()
    error: BaseException | None = None


@dataclass(frozen=True)
class Job:
    """A sampler as one rank runs it."""

    sampler: BaseSampler[Any, object]
    seed: int
    rank: int
    world_size: int
    replace_unreadable: bool
    cache: PixelCache | None = None

    def steps(self, start: Position) -> range:
        """In training, ranks share every batch. In evaluation they take turns, or share if there are too few."""
        total = self.sampler.steps(start.epoch)
        if self.sampler.train:
            return range(start.step, total)
        if 0 < total < self.world_size:
            own = self.rank % total
            return range(own if own >= start.step else total, total, self.world_size)
        return range(start.step + self.rank, total, self.world_size)

    def positions(self, start: Position) -> Iterator[Position]:
        """Runs on into later epochs, so that their first batches are ready in time."""
        for epoch in count(start.epoch):
            steps = self.steps(start if epoch == start.epoch else Position(epoch, 0))
            if not steps:
                return
            yield from (Position(epoch, step) for step in steps)

    def positions_from(self, own: Position) -> Iterator[Position]:
        """Likewise, from one of this rank's own."""
        total = self.sampler.steps(own.epoch)
        yield from (
            Position(own.epoch, step) for step in range(own.step, total, self.steps(Position(own.epoch, 0)).step)
        )
        yield from self.positions(Position(own.epoch + 1, 0))

    def _share(self, items: Sequence[object], position: Position) -> Sequence[object]:
        if self.world_size == 1:
            return items
        if not self.sampler.train:
            return self._evaluation_share(items, position)
        size = -(-len(items) // self.world_size)
        slots = range(self.rank * size, (self.rank + 1) * size)
        if len(items) % self.world_size:  # a short last batch is topped up with repeats
            return [items[slot % len(items)] for slot in slots]
        return items[slots.start : slots.stop]

    def _evaluation_share(self, items: Sequence[object], position: Position) -> Sequence[object]:
        """A rank without a batch would skip its loop's collective calls, and the others would wait for ever."""
        total = self.sampler.steps(position.epoch)
        if total >= self.world_size:
            return items
        sharers = len(range(position.step, self.world_size, total))
        return items[self.rank // total :: sharers]

    def _redrawn(self, item: object, attempt: int, error: ImageError, position: Position, slot: int) -> object:
        if (own := self.sampler.redraw_partner(item, attempt, error)) is not None:
            return own
        if (own := self.sampler.redraw(item, attempt)) is not None:
            return own
        step_seed = seeds.derive(seeds.signed(self.seed), -1 - position.epoch, position.step)
        seed = seeds.derive(step_seed, slot, attempt)
        others = self.sampler.plan(seed, position.epoch, seed % self.sampler.steps(position.epoch))
        return others[seeds.derive(seed, 0) % len(others)]

    def _readable(self, items: Sequence[object], position: Position, warnings: list[str]) -> list[object]:
        """Evaluation leaves an unreadable image out, since another in its place would be scored twice."""
        kept = []
        most_redraws = MOST_REDRAWS * self.sampler.images_an_item
        for slot, item in enumerate(items, self.rank * len(items)):
            for attempt in range(most_redraws + 1):
                try:
                    self.sampler.make([item], np.empty)
                except ImageError as error:
                    if attempt == most_redraws:
                        message = f"{attempt + 1} images drawn in a row were unreadable. The last: {error}"
                        raise ImageError(message) from None
                    warnings.append(f"{'Replaced' if self.sampler.train else 'Left out'} an unreadable image: {error}")
                    if not self.sampler.train:
                        break
                    item = self._redrawn(item, attempt, error, position, slot)
                else:
                    kept.append(item)
                    break
        return kept

    def make(self, items: Sequence[object], position: Position, allocate: Allocate, warnings: list[str]) -> object:
        try:
            return self.sampler.make(items, allocate) if len(items) or self.sampler.train else None
        except ImageError:
            if not self.replace_unreadable:
                raise
        items = self._readable(items, position, warnings)
        return self.sampler.make(items, allocate) if items else None

    def items(self, position: Position) -> Sequence[object]:
        """This rank's."""
        return self._share(self.sampler.plan(self.seed, *position), position)

    def number(self, position: Position) -> int:
        """How many steps come before it, if all epochs are as long as its own."""
        return position.epoch * self.sampler.steps(position.epoch) + position.step
