"""Data in memory: tensors, and lists with a `load` function."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..core.arrays import Indices
from ..core.errors import DataError, require
from ..core.naming import described, names_only
from ..core.nested import arrays_in, is_tensor, map_arrays
from ..core.watch import digest_of
from ..images.canvas import Allocate
from .base import IndexedData, Pair, Values
from .groups import Group, Stack


def _as_arrays(values: Values) -> Values:
    """Plain lists of numbers become arrays; other nesting stays."""
    if isinstance(values, Mapping):
        return {key: _as_arrays(item) for key, item in values.items()}
    is_list_of_arrays = isinstance(values, list) and values and getattr(values[0], "shape", None)
    if isinstance(values, tuple) or is_list_of_arrays:
        parts = [_as_arrays(item) for item in values]
        return values._make(parts) if hasattr(values, "_make") else type(values)(parts)
    if is_tensor(values):
        return values.detach().cpu()
    return None if values is None else np.asarray(values)


def _is_bfloat(leaf: Values) -> bool:
    """NumPy has no such type."""
    return "bfloat" in str(leaf.dtype)


def _take(rows: Indices, allocate: Allocate, leaf: Values) -> Values:
    if isinstance(leaf, np.ndarray):
        if leaf.dtype.kind not in "biufc" or not leaf.flags.c_contiguous:
            return leaf[rows]
        # With mode="raise", NumPy would gather into a buffer of its own first.
        return leaf.take(rows, 0, allocate((len(rows), *leaf.shape[1:]), leaf.dtype), "clip")
    if _is_bfloat(leaf):
        return leaf[rows]
    import torch

    return torch.from_numpy(_take(rows, allocate, leaf.numpy()))  # NumPy gathers without waking torch's threads


class TensorData(IndexedData):
    """`inputs` and `targets` in memory: arrays or tensors with a row an item, alone or nested in tuples and dicts.

    They are not copied.
    """

    def __init__(self, inputs: Values, targets: Values = None) -> None:
        self._arrays = _as_arrays((inputs, targets))
        shapes = [tuple(leaf.shape) for leaf in arrays_in(self._arrays)]
        agree = all(shapes) and len({shape[0] for shape in shapes}) == 1
        require(agree, "inputs and targets", shapes, "arrays with the same number of rows")
        super().__init__(shapes[0][0])
        self._digest: list[str] = []  # a list, so that views share it

    def _load(self, rows: Indices, allocate: Allocate) -> Pair:
        return map_arrays(partial(_take, rows, allocate), self._arrays)

    def _identity(self) -> str:
        if not self._digest:
            leaves = arrays_in(self._arrays)
            self._digest.append(digest_of(np.asarray(leaf.float() if _is_bfloat(leaf) else leaf) for leaf in leaves))
        return self._digest[0]


def _stacked(values: Sequence[Any]) -> Values:
    first = values[0]
    if isinstance(first, Mapping):
        return {key: _stacked([value[key] for value in values]) for key in first}
    if isinstance(first, tuple):
        return tuple(map(_stacked, zip(*values, strict=True)))
    if first is None:
        return None
    arrays = [np.asarray(value) for value in values]
    shapes = {array.shape for array in arrays}
    if len(shapes) > 1:
        raise DataError(f"`load` gave items of different shapes, {sorted(shapes)[:2]}. A crop gives images one size.")
    return np.stack(arrays)


class ListData(IndexedData):
    """Any list of `items`, and a function `load` that turns one into `(input, target)`. Threads call it at once."""

    def __init__(self, items: Sequence[Any], load: Callable[[Any], tuple[Any, Any]]) -> None:
        require(callable(load), "load", load, "a function")
        super().__init__(len(items))
        self._items = items
        self._function = load
        self._load_settings = described(load)  # now, before calls can change its attributes

    def _pairs(self, rows: Indices) -> tuple[list[Any], Values]:
        pairs = [self._function(self._items[row]) for row in rows.tolist()]
        is_pairs = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)
        require(is_pairs, "what load returns", type(pairs[0]), "a pair (input, target)")
        return [input for input, _ in pairs], _stacked([target for _, target in pairs])

    def _load(self, rows: Indices, allocate: Allocate) -> Pair:
        inputs, targets = self._pairs(rows)
        return _stacked(inputs), targets

    def _images(self, rows: Indices) -> tuple[Iterator[Group], Values]:
        inputs, targets = self._pairs(rows)
        return (Stack(np.asarray(image)[None]) for image in inputs), targets

    @cached_property
    def _digest(self) -> str:
        def as_bytes(value: object) -> bytes:
            return ascii(names_only(described(value))).encode()

        items = (item if isinstance(item, np.ndarray) else as_bytes(item) for item in self._items)
        return digest_of([as_bytes(self._function), *items])

    def _identity(self) -> str:
        return self._digest

    def settings(self) -> dict[str, object]:
        return super().settings() | {"load": self._load_settings}

    def _pixels_key(self, rows: Indices) -> str:
        raise ValueError("out must be None for ListData: what `load` reads is unknown, so kept results could go stale.")
