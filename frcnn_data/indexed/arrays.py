"""Data in memory: tensors, IDX files, and lists with a `load` function."""

import gzip
import math
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ..core.errors import DataError, require
from ..core.files import PathLike, absolute, open_regular
from ..core.kernels import Array
from ..core.naming import described
from ..core.nested import arrays_in, map_arrays
from ..core.watch import Watch, digest_of
from ..images.canvas import Allocate
from .base import IndexedData
from .sources import Run, Stack

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
MAX_IDX_BYTES = 1 << 34


def _as_arrays(values: Any) -> Any:
    """Plain lists of numbers become arrays; other nesting stays."""
    if isinstance(values, Mapping):
        return {key: _as_arrays(item) for key, item in values.items()}
    if isinstance(values, tuple) or (isinstance(values, list) and values and getattr(values[0], "shape", None)):
        parts = [_as_arrays(item) for item in values]
        return values._make(parts) if hasattr(values, "_make") else type(values)(parts)
    if hasattr(values, "detach"):
        return values.detach().cpu()
    return None if values is None else np.asarray(values)


def _bytes_of(leaf: Any) -> Array:
    if isinstance(leaf, np.ndarray):
        return leaf
    return np.asarray(leaf.float() if "bfloat" in str(leaf.dtype) else leaf)


class TensorData(IndexedData):
    """Arrays or tensors with a row an item, alone or nested in tuples and dicts. They are not copied."""

    def __init__(self, inputs: Any, targets: Any = None) -> None:
        self._arrays = _as_arrays((inputs, targets))
        shapes = [tuple(leaf.shape) for leaf in arrays_in(self._arrays)]
        agree = all(shapes) and len({shape[0] for shape in shapes}) == 1
        require(agree, "inputs and targets", shapes, "arrays with the same number of rows")
        super().__init__(shapes[0][0])
        self._digest: list[str] = []  # shared with views

    def _load(self, rows: Array, allocate: Allocate) -> tuple[Any, Any]:
        def take(leaf: Any) -> Any:
            if not isinstance(leaf, np.ndarray):
                if "bfloat" in str(leaf.dtype):
                    return leaf[rows]
                import torch  # NumPy gathers without waking torch's thread pool

                return torch.from_numpy(take(leaf.numpy()))
            if leaf.dtype.kind not in "biufc" or not leaf.flags.c_contiguous:
                return leaf[rows]
            return leaf.take(rows, 0, allocate((len(rows), *leaf.shape[1:]), leaf.dtype), "clip")

        return map_arrays(take, self._arrays)  # type: ignore[no-any-return]

    def _identity(self) -> str:
        if not self._digest:
            self._digest.append(digest_of(map(_bytes_of, arrays_in(self._arrays))))
        return self._digest[0]


def read_idx(path: str) -> Array:
    try:
        with open_regular(path) as raw:
            is_gzipped = raw.read(2) == b"\x1f\x8b"
            raw.seek(0)
            file = gzip.GzipFile(fileobj=raw) if is_gzipped else raw
            zero, code, rank = struct.unpack(">HBB", file.read(4))
            if zero or code not in _IDX_TYPES or not 1 <= rank <= 8:
                raise ValueError("it does not start as one")
            shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(_IDX_TYPES[code])
            if (size := math.prod(shape) * dtype.itemsize) > MAX_IDX_BYTES:
                raise ValueError(f"its shape {list(shape)} is past the limit of {MAX_IDX_BYTES:,} bytes")
            data = bytearray()
            while len(data) <= size and (part := file.read(1 << 22)):
                data += part
            if len(data) != size:
                raise ValueError(f"its data does not match its shape {list(shape)}")
            if not size:
                raise ValueError("it is empty")
    except (OSError, EOFError, ValueError, MemoryError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is not a readable IDX file: {str(error) or 'it does not fit in memory'}.") from None
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


class IdxData(TensorData):
    """MNIST-style IDX files, gzipped or not. It pickles as their paths."""

    def __init__(self, images: PathLike, labels: PathLike) -> None:
        self._paths = absolute(images), absolute(labels)
        inputs, targets = map(read_idx, self._paths)
        if len(inputs) != len(targets):
            raise DataError(f"{images} has {len(inputs):,} items, but {labels} has {len(targets):,}.")
        super().__init__(inputs, targets.astype(np.int64) if targets.dtype.kind in "iu" else targets)

    def __copy__(self) -> "IdxData":
        view = object.__new__(type(self))
        view.__dict__.update(vars(self))
        return view

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), self._paths, {"_rows": self._rows, "_pipeline": self._pipeline}


def _stacked(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, Mapping):
        return {key: _stacked([value[key] for value in values]) for key in first}
    if isinstance(first, tuple):
        return tuple(_stacked(list(column)) for column in zip(*values, strict=True))
    if first is None:
        return None
    arrays = [np.asarray(value) for value in values]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise DataError(f"`load` gave items of different shapes, {sorted(shapes)[:2]}. A crop gives images one size.")
    return np.stack(arrays)


class ListData(IndexedData):
    """Any list, and a function that turns one of its items into `(input, target)`. Threads call it at once."""

    def __init__(self, items: Sequence[Any], load: Callable[[Any], tuple[Any, Any]]) -> None:
        require(callable(load), "load", load, "a function")
        super().__init__(len(items))
        self._items, self._function = items, load

    def _pairs(self, rows: Array) -> tuple[list[Any], Any]:
        pairs = [self._function(self._items[row]) for row in rows.tolist()]
        is_pairs = all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs)
        require(is_pairs, "what load returns", type(pairs[0]), "a pair (input, target)")
        return [pair[0] for pair in pairs], _stacked([pair[1] for pair in pairs])

    def _load(self, rows: Array, allocate: Allocate) -> tuple[Any, Any]:
        inputs, targets = self._pairs(rows)
        return _stacked(inputs), targets

    def _images(self, rows: Array) -> tuple[Iterator[Run], Any]:
        inputs, targets = self._pairs(rows)
        return (Stack(np.asarray(image)[None]) for image in inputs), targets

    @cached_property
    def _digest(self) -> str:
        parts = (item if isinstance(item, np.ndarray) else ascii(described(item)).encode() for item in self._items)
        return digest_of([ascii(described(self._function)).encode(), *parts])

    def _identity(self) -> str:
        return self._digest

    def _watch(self, rows: Array, watch: Watch) -> None:
        raise ValueError("out must be None for ListData: what `load` reads is unknown, so kept results could go stale.")
