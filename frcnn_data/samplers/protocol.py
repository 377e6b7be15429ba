"""What the loader asks of a sampler, and the items that this package's samplers plan."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, NamedTuple, Protocol, TypeVar, overload

import numpy as np

from ..core import seeds
from ..core.arrays import Indices, Seeds
from ..core.documents import to_json
from ..core.errors import ImageError, require
from ..core.naming import NAME, Json, described_settings
from ..images.canvas import Allocate
from ..images.supply import Wanted

Item = TypeVar("Item")
Made = TypeVar("Made", covariant=True)

ORDER, ITEMS, HEAD, BATCH = range(4)  # streams of a loader's seed


_SHOWN = {"images", "images_per_batch", "batch_size", "epoch_size", "rois_per_image", "scales", "max_size", "train"}
_SHOWN |= {"augment", "pick", "targets", "tiles"}


def _short(value: Json) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_short, value))}]"
    name = value.get("type", value.get(NAME)) if isinstance(value, dict) else value
    return str(name).partition("(")[0]


class Sampler(Protocol[Item, Made]):
    """What `Loader` runs. A batch is a pure function of the seed, the epoch and the step.

    Threads call all three methods at once and ahead of time. A sampler may also have any of `train`, `batch_size`,
    `not_on_threads` and `redraw`, which docs/samplers.md describes.
    """

    @property
    def fingerprint(self) -> Mapping[str, object]:
        """Plain JSON that a saved loader state must agree with."""

    def steps(self, epoch: int) -> int:
        """How many batches the epoch has."""

    def plan(self, seed: int, epoch: int, step: int) -> Sequence[Item]:
        """The items of the whole batch, over all ranks. The loader gives each rank its share."""

    def make(self, items: Sequence[Item], allocate: Allocate) -> Made:
        """One batch. Its arrays arrive as tensors. `allocate` is like `np.empty`, with recycled or pinned memory."""


class BaseSampler(ABC, Generic[Item, Made]):
    """A `Sampler` that has all the optional parts too. The loader runs only these."""

    train = True  # if not, ranks take whole batches in turn
    batch_size: int | None = None  # what the world size must divide; None means the first plan's length
    not_on_threads: str | None = None  # a reason to refuse threads
    images_an_item = 1  # about how many files one item shows
    _fixed: frozenset[str] = frozenset()
    _fingerprint: dict[str, Json]

    @abstractmethod
    def steps(self, epoch: int) -> int:
        """How many batches the epoch has."""

    @abstractmethod
    def plan(self, seed: int, epoch: int, step: int) -> Sequence[Item]:
        """The items of the whole batch, over all ranks."""

    @abstractmethod
    def make(self, items: Sequence[Item], allocate: Allocate) -> Made:
        """The batch of `items`, with NumPy arrays where the loader will deliver tensors."""

    def redraw(self, item: Item, attempt: int) -> Item | None:
        """The item to try in place of an unreadable one. None lets the loader draw one from a random step."""
        return None

    def wanted(self, items: Sequence[Item]) -> Sequence[Wanted]:
        """The files that `make(items)` may read, so that they can be read ahead."""
        return ()

    def redraw_partner(self, item: Item, attempt: int, error: ImageError) -> Item | None:
        """The item with another partner, if `error` is about one of those, and not about its own image."""
        return None

    def _settle(self, kind: type, /, **settings: object) -> None:
        """End the constructor of `kind`, with everything that its batches depend on.

        They are described now, before a user's step can change as it runs. Assigning to a setting afterwards
        would do nothing, so from here on that raises.
        """
        self._fingerprint = described_settings({"sampler": kind.__name__} | settings)
        self._fixed = frozenset([*inspect.signature(kind).parameters, "batch_size"])

    def _late_settings(self) -> dict[str, object]:
        """Those that are too slow to work out unless a checkpoint needs them."""
        return {}

    @cached_property
    def fingerprint(self) -> Mapping[str, object]:
        """Plain JSON that a saved loader state must agree with."""
        return self._fingerprint | described_settings(self._late_settings())

    def __repr__(self) -> str:
        """The settings that say most about the batches, and any steps."""
        settings = {key: value for key, value in self._fingerprint.items() if key in _SHOWN and value not in (None, [])}
        shown = ", ".join(f"{key}={_short(value)}" for key, value in settings.items())
        return f"{type(self).__name__}({shown})"

    def __setattr__(self, name: str, value: object) -> None:
        if name in self._fixed:
            raise AttributeError(f"{name} cannot be changed once a sampler is made. Make another sampler with it.")
        super().__setattr__(name, value)


class _Adapted(BaseSampler[Item, Made]):
    """A user's plain class, with defaults for the optional parts that it lacks."""

    def __init__(self, sampler: Sampler[Item, Made]) -> None:
        self._sampler = sampler
        self.fingerprint = sampler.fingerprint
        self.train = bool(getattr(sampler, "train", self.train))
        self.batch_size = getattr(sampler, "batch_size", self.batch_size)
        self.not_on_threads = getattr(sampler, "not_on_threads", self.not_on_threads)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Adapted) and other._sampler is self._sampler

    def steps(self, epoch: int) -> int:
        return self._sampler.steps(epoch)

    def plan(self, seed: int, epoch: int, step: int) -> Sequence[Item]:
        return self._sampler.plan(seed, epoch, step)

    def make(self, items: Sequence[Item], allocate: Allocate) -> Made:
        return self._sampler.make(items, allocate)

    def redraw(self, item: Item, attempt: int) -> Item | None:
        return self._sampler.redraw(item, attempt) if hasattr(self._sampler, "redraw") else None


def adapted(sampler: Sampler[Item, Made]) -> BaseSampler[Item, Made]:
    """`sampler` with every optional part. One that lacks a required part is a ValueError."""
    if isinstance(sampler, BaseSampler):
        return sampler
    is_sampler = all(hasattr(sampler, name) for name in ("steps", "plan", "make"))
    require(is_sampler, "sampler", sampler, "a sampler, such as RoiSampler(roidb)")
    fingerprint = getattr(sampler, "fingerprint", None)
    require(
        isinstance(fingerprint, Mapping), "sampler.fingerprint", fingerprint, "a dict of its settings, for checkpoints"
    )
    try:
        to_json(dict(sampler.fingerprint))
    except TypeError as error:
        raise ValueError(f"sampler.fingerprint must be plain JSON, but {error}.") from None
    return _Adapted(sampler)


class Draw(NamedTuple):
    """One item: what to load and its own seed; then what its whole batch shares."""

    row: int
    seed: int
    epoch: int = 0
    head: int = 0
    delivered: int = 0
    batch_seed: int = 0
    earlier: tuple[int, ...] = ()  # the rows that its slot held in the last steps, latest first, if it needs partners
    tile: int | None = None  # its number in the image's grid; None draws one, if there are tiles
    stay: int = 0  # for how many more steps tiles of its image come
    coming: tuple[tuple[int, int], ...] = ()  # the row and the stay of each of the next few images in the grid

    def retry_seed(self, attempt: int) -> int:
        """The seed of the item that replaces this one, if it is unreadable."""
        return seeds.derive(self.seed, -1, attempt)


@dataclass(frozen=True, eq=False)
class Draws(Sequence[Draw]):
    """Many `Draw`s of one batch as arrays, for batches of hundreds of small items."""

    rows: Indices
    seeds: Seeds
    epoch: int = 0
    head: int = 0
    delivered: int = 0
    batch_seed: int = 0

    @classmethod
    def of(cls, items: Sequence[Draw]) -> "Draws":
        if isinstance(items, Draws):
            return items
        rows = np.array([item.row for item in items])
        item_seeds = np.array([item.seed for item in items])
        first = items[0]
        return cls(rows, item_seeds, first.epoch, first.head, first.delivered, first.batch_seed)

    def __len__(self) -> int:
        return len(self.rows)

    @overload
    def __getitem__(self, index: int) -> Draw: ...
    @overload
    def __getitem__(self, index: slice) -> "Draws": ...
    def __getitem__(self, index: int | slice) -> "Draw | Draws":
        if isinstance(index, slice):
            return replace(self, rows=self.rows[index], seeds=self.seeds[index])
        row, seed = int(self.rows[index]), int(self.seeds[index])
        return Draw(row, seed, self.epoch, self.head, self.delivered, self.batch_seed)
