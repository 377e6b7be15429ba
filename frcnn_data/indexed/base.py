"""What all indexed data can do."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ..core import seeds
from ..core.arrays import Indices, Seeds
from ..core.errors import require, require_int
from ..core.files import PathLike
from ..core.kept import kept_in
from ..core.nested import arrays_in, is_tensor, map_arrays
from ..core.watch import digest_of
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalize
from ..images.supply import Wanted
from . import stats
from .groups import Group, Stack
from .pipeline import Pipeline, PipelineStep

Values = Any  # arrays or tensors with a row an item, alone or nested in tuples and dicts
Pair = tuple[Values, Values]  # inputs and targets


def _fill(buffers: Values, values: Values, key: str) -> Values:
    """Copy `values` into the leading rows of `buffers`, which has the same nesting, and return those rows."""
    if isinstance(values, dict):
        return {name: _fill(buffers[name], item, key) for name, item in values.items()}
    if not hasattr(values, "__array__"):
        return tuple(_fill(buffer, item, key) for buffer, item in zip(buffers, values, strict=True))
    rows = buffers[: len(values)]
    require(tuple(rows.shape) == tuple(values.shape), key, tuple(buffers.shape), f"able to hold {tuple(values.shape)}")
    if is_tensor(rows):
        import torch

        return rows.copy_(torch.as_tensor(values, device=rows.device))
    np.copyto(rows, np.asarray(values))
    return rows


def _into(buffers: Values, values: Values, key: str) -> Values:
    if buffers is None:
        return values
    count = len(arrays_in(values))
    require(len(arrays_in(buffers)) == count, key, type(buffers), f"nested as the data is, in {count} arrays")
    return _fill(buffers, values, key)


class IndexedData(ABC):
    """Inputs and targets by index: the base of `TensorData`, `ImageFolder`, `ImageList`, `ListData` and `IdxData`.

    `shuffle`, `split`, `select` and `transform` return cheap views that share the items.
    """

    def __init__(self, count: int) -> None:
        self._count = count
        self._rows: Indices | None = None
        self._pipeline: Pipeline | None = None

    @abstractmethod
    def _load(self, rows: Indices, allocate: Allocate) -> Pair:
        """The inputs and targets of the underlying `rows`, stacked."""

    @abstractmethod
    def _identity(self) -> str:
        """A digest of the items, the same wherever they lie."""

    def _images(self, rows: Indices) -> tuple[Iterator[Group], Values]:
        """As `_load`, with the inputs ready for a pipeline."""
        inputs, targets = self._load(rows, np.empty)
        return iter([Stack(inputs)]), targets

    def _pixels_key(self, rows: Indices) -> str:
        """A digest that changes whenever the pixels of `rows` do."""
        return digest_of([self._identity().encode(), rows])

    def _drawn_split(self, ratio: float, seed: int, out: PathLike | None) -> tuple[Self, Self]:
        return self.shuffle(seed).split(ratio)

    def __len__(self) -> int:
        return self._count if self._rows is None else len(self._rows)

    def __repr__(self) -> str:
        steps = f", through {self._pipeline.steps}" if self._pipeline else ""
        return f"{type(self).__name__}({len(self):,} items{steps})"

    def _underlying(self, indices: Indices) -> Indices:
        return indices if self._rows is None else self._rows[indices]

    def settings(self) -> dict[str, object]:
        """What a sampler's fingerprint must hold of the data."""
        digest = digest_of([self._identity().encode(), b"" if self._rows is None else self._rows])[:16]
        return {"data": digest, "items": len(self), "transform": self._pipeline and self._pipeline.description}

    @property
    def normalize(self) -> Normalize | None:
        """What `transform` applies, for inference to repeat."""
        return self._pipeline.normalize if self._pipeline else None

    @property
    def not_on_threads(self) -> str | None:
        """Why threads cannot load it, if they cannot."""
        return self._pipeline.not_on_threads if self._pipeline else None

    def wanted(self, indices: Indices) -> Sequence[Wanted]:
        """For samplers: the files of the items at `indices`, if they have any, to be read ahead."""
        return ()

    def fetch(
        self, indices: Indices, item_seeds: Seeds, allocate: Allocate, epoch: int = 0, batch_seed: int = 0
    ) -> Pair:
        """For samplers: the items at `indices`, each with its seed. Transformed images come as a `Canvas`."""
        if self._pipeline is None:
            return self._load(self._underlying(indices), allocate)
        groups, targets = self._images(self._underlying(indices))
        return self._pipeline.run(groups, item_seeds, allocate, epoch, batch_seed), targets

    def _checked(self, indices: ArrayLike) -> Indices:
        rows = np.asarray(indices)
        require(rows.ndim == 1 and (rows.dtype.kind in "iu" or not rows.size), "indices", indices, "a list of integers")
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"indices from {rows.min()} to {rows.max()} do not fit {len(self):,} items.")
        return rows.astype(np.int64) % max(len(self), 1)

    def index(self, indices: ArrayLike, inputs: Values = None, targets: Values = None, *, seed: int = 0) -> Pair:
        """The inputs and targets of some items.

        Args:
            indices: a list of integers.
            inputs: a buffer to fill, nested as the inputs are. The rows that were filled are returned.
            targets: likewise.
            seed: drives random transforms.
        """
        rows = self._checked(indices)
        wanted = rows if len(rows) else np.zeros(1, np.int64)  # one item gives an empty result its shape
        seed = seeds.checked(seed)
        found = self.fetch(wanted, seeds.derive_many(seed, len(wanted)), np.empty, batch_seed=seed)
        found = map_arrays(lambda leaf: (leaf.array if isinstance(leaf, Canvas) else leaf)[: len(rows)], found)
        return _into(inputs, found[0], "inputs"), _into(targets, found[1], "targets")

    def sub(self, start: int, stop: int, inputs: Values = None, targets: Values = None, *, seed: int = 0) -> Pair:
        """As `index`, for the items from `start` up to, and without, `stop`."""
        if not 0 <= start <= stop <= len(self):
            raise IndexError(f"items {start} to {stop} do not fit {len(self):,} items.")
        return self.index(np.arange(start, stop), inputs, targets, seed=seed)

    def sample(self, n: int, inputs: Values = None, targets: Values = None, *, seed: int | None = None) -> Pair:
        """As `index`, for `n` items drawn with replacement; other ones at each call, unless a `seed` is given."""
        seed = int.from_bytes(os.urandom(7)) if seed is None else seed
        indices = seeds.integers(seeds.derive(seeds.checked(seed), 0), require_int("n", n, 0), len(self))
        return self.index(indices, inputs, targets, seed=seed)

    @property
    def input_shape(self) -> Any:
        """Of the first item, nested as the inputs are."""
        return map_arrays(lambda leaf: tuple(leaf.shape[1:]), self.index([0])[0])

    @property
    def target_shape(self) -> Any:
        """Of the first item, nested as the targets are."""
        return map_arrays(lambda leaf: tuple(leaf.shape[1:]), self.index([0])[1])

    def select(self, indices: ArrayLike) -> Self:
        """A view of the items at `indices`, in that order."""
        view = copy.copy(self)
        view._rows = self._underlying(self._checked(indices))
        return view

    def shuffle(self, seed: int = 0) -> Self:
        """A view in a seeded order. This one is unchanged."""
        return self.select(seeds.permutation(seeds.checked(seed), len(self)))

    def split(self, ratio: float, seed: int | None = None, *, out: PathLike | None = None) -> tuple[Self, Self]:
        """`floor(ratio * n)` of the items, and the rest.

        Args:
            ratio: the first part's share.
            seed: draws the parts. Copies of an image file stay on one side, and files keep their side when others
                come or go. Without it, the first part is simply the first items.
            out: a folder in which to keep which files are copies, as finding out opens many of them.
        """
        if seed is not None:
            return self._drawn_split(ratio, seed, out)
        count = seeds.share(ratio, len(self))
        return self.select(np.arange(count)), self.select(np.arange(count, len(self)))

    def transform(self, *steps: PipelineStep) -> Self:
        """A view whose uint8 images go through `steps`, after any that they already do, and come as [B, C, H, W].

        A step is a `Transform`, a function of `(sample, rng)`, a torchvision v2 transform, or once at most a
        `Normalize` or a preset's name. Without one of those last two, inputs stay uint8.
        """
        view = copy.copy(self)
        view._pipeline = Pipeline([*(self._pipeline.steps if self._pipeline else ()), *steps])
        return view

    def pixel_stats(self, sample: int | None = None, *, seed: int = 0, out: PathLike | None = None) -> Normalize:
        """Each channel's mean and std over all pixels of the images, before any transform.

        Args:
            sample: how many images to draw; by default all are used.
            seed: of that draw.
            out: a folder in which to keep the result until an image changes.
        """
        require(len(self), "the data", "empty", "at least one image")
        indices = np.arange(len(self))
        if sample is not None:
            indices = np.sort(seeds.permutation(seeds.checked(seed), len(self))[: require_int("sample", sample)])
        rows = self._underlying(indices)

        def compute() -> Normalize:
            return stats.measure(lambda part: self._images(part)[0], rows)

        return compute() if out is None else kept_in(out, f"pixel-stats-{self._pixels_key(rows)}", Normalize, compute)
