"""Which images make up each batch: an endless sequence of seeded passes."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from ..core import seeds
from ..core.arrays import Doubles, Indices
from ..core.errors import ImageError, require, require_int, require_number
from ..images.recent import PARTNER_STEPS
from ..roidb.db import RoiDB
from .protocol import BATCH, ITEMS, ORDER, Draw

_BATCHES, _ROUNDING_ORDER, _ROUNDING_OFFSET = range(3)  # streams of a pass's seed


@dataclass(frozen=True)
class Shuffled:
    """For `order=`: every image once a pass.

    With `group_by_orientation`, a batch's images are all wide or all tall, which saves padding.
    """

    group_by_orientation: bool = True


@dataclass(frozen=True)
class WithReplacement:
    """For `order=`: as many independent draws a pass as there are images. `group_by_orientation` is as `Shuffled`'s."""

    group_by_orientation: bool = True


@dataclass(frozen=True)
class RepeatFactor:
    """For `order=`: images with rare classes repeat, as for LVIS.

    Args:
        threshold: a class in a share f of the images repeats them `max(1, sqrt(threshold / f))` times a pass.
        group_by_orientation: as `Shuffled`'s.
    """

    threshold: float = 0.001
    group_by_orientation: bool = True

    def __post_init__(self) -> None:
        require_number("threshold", self.threshold, 0, 1)

    def factors(self, roidb: RoiDB) -> Doubles:
        """How often each image comes in a pass, on average: as often as its rarest class asks."""
        images, labels = roidb.classes_shown()
        factors = np.ones(len(roidb))
        np.maximum.at(factors, images, np.sqrt(self.threshold * len(roidb) / np.bincount(labels)[labels]))
        return factors


Order = Shuffled | WithReplacement | RepeatFactor


class RecentPasses:
    """Keeps the last two results of a pure function, since every step of a pass needs the same arrangement."""

    def __init__(self) -> None:
        self._kept: dict[int, Indices] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return RecentPasses, ()

    def get(self, seed: int, arrange: Callable[[int], Indices]) -> Indices:
        found = self._kept.get(seed)
        if found is None:
            found = arrange(seed)
            latest = list(self._kept.items())[-1:]
            self._kept = dict([*latest, (seed, found)])  # replaced whole, as threads share it
        return found


def _repeated(factors: Doubles, total: int, seed: int) -> Indices:
    """Each row as often as its factor, rounded up or down at random, and `total` in all.

    The fractions are laid end to end in a random order, and evenly spaced points pick those that round up.
    """
    rows = seeds.permutation(seeds.derive(seed, _ROUNDING_ORDER), len(factors))
    whole = np.floor(factors[rows] + 1e-6).astype(np.int64)
    fraction_ends = np.cumsum(np.maximum(factors[rows] - whole, 0))
    extra = total - whole.sum()
    offset = seeds.uniform(seeds.derive(seed, _ROUNDING_OFFSET), 0)
    points = (np.arange(extra) + offset) * fraction_ends[-1] / max(extra, 1)
    return np.concatenate([np.repeat(rows, whole), rows[fraction_ends.searchsorted(points)]])


def _topped_up(images: Indices, donors: Indices, size: int) -> Indices:
    """A short batch made whole. Repeats come from outside it, if there are any such."""
    own = images.tolist()
    others = [image for image in donors[: 2 * size].tolist() if image not in own]
    return np.array([*own, *islice(cycle(others + own), size - len(own))], np.int64)


class Passes:
    """Batches of `roidb`'s images `pool`. Every pass has the same length, so any step is found in constant time."""

    def __init__(
        self, roidb: RoiDB, pool: Indices, size: int, order: Order, steps_per_epoch: int | None, with_partners: bool
    ) -> None:
        require(isinstance(order, Order), "order", order, "Shuffled(), WithReplacement() or RepeatFactor()")
        self._roidb = roidb
        self._pool = pool
        self._size = size
        self._order = order
        self._steps_back = PARTNER_STEPS if with_partners else 0
        self._recent = RecentPasses()
        widths, heights = roidb.sizes.T
        self._is_tall = heights > widths
        self._factors = order.factors(roidb[pool]) if isinstance(order, RepeatFactor) else None
        self._length = len(pool) if self._factors is None else round(self._factors.sum())
        self._batches_a_pass = -(-self._items_a_pass() // size)
        self.steps = (
            self._batches_a_pass if steps_per_epoch is None else require_int("steps_per_epoch", steps_per_epoch)
        )

    def _items_a_pass(self) -> int:
        return self._length

    def _sequence(self, seed: int) -> Indices:
        """One pass's images, before they are grouped."""
        if isinstance(self._order, WithReplacement):
            return self._pool[seeds.integers(seed, self._length, len(self._pool))]
        images = self._pool if self._factors is None else self._pool[_repeated(self._factors, self._length, seed)]
        return images[seeds.permutation(seed, self._length)]

    def _arrange(self, seed: int) -> Indices:
        """[batches, size]: one pass."""
        images, size = self._sequence(seed), self._size
        groups = [images]
        if self._order.group_by_orientation:
            is_tall = self._is_tall[images]
            groups = [images[~is_tall], images[is_tall]]
        whole = [group[: len(group) // size * size] for group in groups]
        rests = [group[len(part) :] for group, part in zip(groups, whole, strict=True)]
        if all(map(len, rests)) and sum(map(len, rests)) <= size:  # a batch for each would lengthen the pass
            last = [_topped_up(np.concatenate(rests), images, size)]
        else:
            last = [_topped_up(rest, group, size) for rest, group in zip(rests, groups, strict=True) if len(rest)]
        batches = np.concatenate(whole + last).reshape(-1, size)
        return batches[seeds.permutation(seeds.derive(seed, _BATCHES, 0), len(batches))]

    def _pass_at(self, seed: int, position: int) -> tuple[Indices, int]:
        """Its batches, and which is that step's. Steps before the first come from passes with negative numbers."""
        number, row = divmod(position, self._batches_a_pass)
        return self._recent.get(seeds.derive(seed, ORDER, number), self._arrange), row

    def _images_at(self, seed: int, position: int) -> list[int]:
        batches, row = self._pass_at(seed, position)
        return batches[row].tolist()

    def plan(self, seed: int, epoch: int, step: int, head: int = 0) -> list[Draw]:
        position = epoch * self.steps + step
        steps = [self._images_at(seed, past) for past in range(position - self._steps_back, position + 1)]
        item_seeds = seeds.derive_many(seeds.derive(seed, ITEMS, position), self._size).tolist()
        batch_seed = seeds.derive(seed, BATCH, position)
        return [
            Draw(rows[0], item_seed, epoch, head, 0, batch_seed, rows[1:])
            for rows, item_seed in zip(zip(*reversed(steps), strict=True), item_seeds, strict=True)
        ]

    def _any_row(self, seed: int) -> int:
        return int(self._pool[seed % len(self._pool)])

    def redraw(self, item: Draw, attempt: int) -> Draw:
        seed = item.retry_seed(attempt)
        return item._replace(row=self._any_row(seed), seed=seed)

    def redraw_partner(self, item: Draw, attempt: int, error: ImageError) -> Draw | None:
        """The item keeps its own image and its draws, so that one bad file costs no good ones their turn."""
        is_bad = [self._roidb.image_file(row).path == error.file for row in (item.row, *item.earlier)]
        if is_bad[0] or not any(is_bad):
            return None
        other = self._any_row(item.retry_seed(attempt))
        return item._replace(
            earlier=tuple(other if bad else row for row, bad in zip(item.earlier, is_bad[1:], strict=True))
        )
