"""What all indexed data can do."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core import seeds
from ..core.errors import require, require_int
from ..core.files import PathLike, absolute
from ..core.kernels import Array
from ..core.naming import described
from ..core.nested import arrays_in, map_arrays
from ..core.watch import Watch, digest_of
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalize
from . import stats
from .sources import Run, Stack
from .transforms import Pipeline, Step


def _fill(buffers: Any, values: Any, key: str) -> Any:
    """Copy `values` into the leading rows of `buffers`, which has the same nesting, and return those rows."""
    if buffers is None:
        return values
    sources = arrays_in(values)
    require(
        len(arrays_in(buffers)) == len(sources), key, type(buffers), f"nested as the data is, in {len(sources)} arrays"
    )

    def fill(buffer: Any, source: Any) -> Any:
        if not hasattr(source, "__array__"):
            if isinstance(source, dict):
                return {name: fill(buffer[name], item) for name, item in source.items()}
            return tuple(map(fill, buffer, source))
        rows = buffer[: len(source)]
        require(
            tuple(rows.shape) == tuple(source.shape), key, tuple(buffer.shape), f"able to hold {tuple(source.shape)}"
        )
        if hasattr(rows, "copy_"):
            import torch

            return rows.copy_(torch.as_tensor(source, device=rows.device))
        np.copyto(rows, np.asarray(source))
        return rows

    return fill(buffers, values)


class IndexedData(ABC):
    """Inputs and targets by index. Shuffles, splits and transforms are cheap views that share the items."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._rows: Array | None = None
        self._pipeline: Pipeline | None = None

    @abstractmethod
    def _load(self, rows: Array, allocate: Allocate) -> tuple[Any, Any]:
        """The inputs and targets of the underlying `rows`, stacked."""

    @abstractmethod
    def _identity(self) -> str:
        """A digest of the items, the same wherever they lie."""

    def _images(self, rows: Array) -> tuple[Iterator[Run], Any]:
        """As `_load`, with the inputs ready for a pipeline."""
        inputs, targets = self._load(rows, np.empty)
        return iter([Stack(inputs)]), targets

    def _watch(self, rows: Array, watch: Watch) -> None:  # noqa: B027
        """Record whatever the pixels of `rows` depend on that `_identity` does not cover."""

    def __len__(self) -> int:
        return self._count if self._rows is None else len(self._rows)

    def _underlying(self, indices: Array) -> Array:
        return indices if self._rows is None else self._rows[indices]

    @property
    def fingerprint(self) -> dict[str, Any]:
        digest = digest_of([self._identity().encode(), b"" if self._rows is None else self._rows])[:16]
        return {"data": digest, "items": len(self), "transform": described(self._pipeline and self._pipeline.steps)}

    @property
    def normalize(self) -> Normalize | None:
        """What `transform` applies, for inference to repeat."""
        return self._pipeline.normalize if self._pipeline else None

    def fetch(self, indices: Array, item_seeds: Array, allocate: Allocate) -> tuple[Any, Any]:
        """For samplers. Transformed images come as a `Canvas`."""
        if self._pipeline is None:
            return self._load(self._underlying(indices), allocate)
        runs, targets = self._images(self._underlying(indices))
        return self._pipeline.run(runs, item_seeds, allocate), targets

    def _checked(self, indices: Any) -> Array:
        rows = np.asarray(indices)
        require(rows.ndim == 1 and (rows.dtype.kind in "iu" or not rows.size), "indices", indices, "a list of integers")
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"indices from {rows.min()} to {rows.max()} do not fit {len(self):,} items.")
        return rows.astype(np.int64) % max(len(self), 1)

    def index(self, indices: Any, inputs: Any = None, targets: Any = None, *, seed: int = 0) -> tuple[Any, Any]:
        """The items at `indices`, written into `inputs` and `targets` if given. `seed` drives random transforms."""
        rows = self._checked(indices)
        wanted = rows if len(rows) else np.zeros(1, np.int64)  # one item gives an empty result its shape
        found = self.fetch(wanted, seeds.derive_many(seeds.checked(seed), len(wanted)), np.empty)
        found = map_arrays(lambda leaf: (leaf.array if isinstance(leaf, Canvas) else leaf)[: len(rows)], found)
        return _fill(inputs, found[0], "inputs"), _fill(targets, found[1], "targets")

    def sub(self, start: int, stop: int, inputs: Any = None, targets: Any = None, *, seed: int = 0) -> tuple[Any, Any]:
        """Items `start` up to, and without, `stop`."""
        if not 0 <= start <= stop <= len(self):
            raise IndexError(f"items {start} to {stop} do not fit {len(self):,} items.")
        return self.index(np.arange(start, stop), inputs, targets, seed=seed)

    def sample(self, n: int, inputs: Any = None, targets: Any = None, *, seed: int | None = None) -> tuple[Any, Any]:
        """`n` items drawn with replacement; other ones at each call, unless a `seed` is given."""
        seed = int.from_bytes(os.urandom(7)) if seed is None else seed
        indices = seeds.integers(seeds.derive(seeds.checked(seed), 0), require_int("n", n, 0), len(self))
        return self.index(indices, inputs, targets, seed=seed)

    @property
    def input_shape(self) -> Any:
        """Of the first item, nested as the inputs are."""
        return map_arrays(lambda leaf: tuple(leaf.shape[1:]), self.index([0])[0])

    @property
    def target_shape(self) -> Any:
        return map_arrays(lambda leaf: tuple(leaf.shape[1:]), self.index([0])[1])

    def select(self, indices: Any) -> Self:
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

    def _drawn_split(self, ratio: float, seed: int, out: PathLike | None) -> tuple[Self, Self]:
        return self.shuffle(seed).split(ratio)

    def transform(self, *steps: Step) -> Self:
        """A view whose uint8 images go through `steps`, after any that they already do, and come as [B, C, H, W]."""
        view = copy.copy(self)
        view._pipeline = Pipeline([*(self._pipeline.steps if self._pipeline else ()), *steps])
        return view

    def pixel_stats(self, sample: int | None = None, *, seed: int = 0, out: PathLike | None = None) -> Normalize:
        """Each channel's mean and std over all pixels of the images as stored, or of a seeded `sample` of them.

        With `out`, they are kept in that folder until an image changes.
        """
        require(len(self), "the data", "empty", "at least one image")
        indices = np.arange(len(self))
        if sample is not None:
            indices = np.sort(seeds.permutation(seeds.checked(seed), len(self))[: require_int("sample", sample)])
        rows = self._underlying(indices)

        def compute() -> Normalize:
            return stats.measure(lambda part: self._images(part)[0], rows)

        if out is None:
            return compute()
        key = [self._identity(), self._place(), digest_of([rows])]
        return stats.kept(Path(absolute(out)), key, compute, lambda watch: self._watch(rows, watch))

    def _place(self) -> str:
        """Where the files that `_watch` records lie."""
        return ""
