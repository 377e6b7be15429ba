"""Torch7's binary files: tables, strings, numbers and tensors only. Every length is checked against the file."""

import math
import struct
from typing import Any

import numpy as np

from ..core.documents import MAX_NESTING
from ..core.errors import DataError, brief
from .table import MATLAB, ProposalSource, tabulate

_NIL, _NUMBER, _STRING, _TABLE, _OBJECT, _BOOLEAN = range(6)
_FUNCTIONS = (6, 7, 8)
_ELEMENTS = {"Byte": "u1", "Char": "i1", "Short": "<i2", "Int": "<i4", "Long": "<i8", "Half": "<f2"}
_ELEMENTS |= {"Float": "<f4", "Double": "<f8", "Cuda": "<f4"}
_INT, _LONG, _DOUBLE = (struct.Struct(code) for code in ("<i", "<q", "<d"))
_MAX_RANK = 16


class _Reader:
    def __init__(self, data: bytes, path: str) -> None:
        self.data = data
        self.path = path
        self.at = 0
        self.seen: dict[int, Any] = {}

    def fail(self, cause: str) -> DataError:
        return DataError(f"{self.path} is not a usable Torch7 file: at byte {self.at:,}, {cause}.")

    def skip(self, size: int) -> int:
        if not 0 <= size <= len(self.data) - self.at:
            raise self.fail(f"a length of {size:,} does not fit the file")
        self.at += size
        return self.at - size

    def number(self, layout: struct.Struct) -> Any:
        return layout.unpack_from(self.data, self.skip(layout.size))[0]

    def count(self, layout: struct.Struct) -> int:
        count: int = self.number(layout)
        if not 0 <= count <= len(self.data) - self.at:
            raise self.fail(f"a count of {count:,} does not fit the file")
        return count

    def text(self) -> str:
        start = self.skip(self.number(_INT))
        return self.data[start : self.at].decode(errors="surrogateescape")

    def value(self, depth: int = 0) -> Any:
        if depth > MAX_NESTING:
            raise self.fail(f"it is nested more than {MAX_NESTING} deep")
        tag = self.number(_INT)
        if tag == _NIL:
            return None
        if tag == _NUMBER:
            number = self.number(_DOUBLE)
            return int(number) if number.is_integer() else number
        if tag == _STRING:
            return self.text()
        if tag == _BOOLEAN:
            return self.number(_INT) == 1
        if tag not in (_TABLE, _OBJECT):
            raise self.fail("it holds a function, which is refused" if tag in _FUNCTIONS else f"{tag} is not a tag")
        index = self.number(_INT)
        if index not in self.seen:
            self.seen[index] = None  # what a table that holds itself finds
            self.seen[index] = self.table(self.count(_INT), depth) if tag == _TABLE else self.object(depth)
        return self.seen[index]

    def table(self, count: int, depth: int) -> Any:
        """A list if its keys are 1 to n, else a dict."""
        table = {}
        for _ in range(count):
            if not isinstance(key := self.value(depth + 1), int | float | str):
                raise self.fail("a table's key is neither a number nor a string")
            table[key] = self.value(depth + 1)
        keys = range(1, len(table) + 1)
        return [table[key] for key in keys] if all(key in table for key in keys) else table

    def object(self, depth: int) -> Any:
        name = self.text()
        name = self.text() if name.startswith("V ") else name
        if name == "tds.Hash":
            return self.table(self.count(_LONG), depth)
        if name == "tds.Vec":
            return [self.value(depth + 1) for _ in range(self.count(_LONG))]
        element = name.removeprefix("torch.").removesuffix("Tensor").removesuffix("Storage")
        if element not in _ELEMENTS:
            raise self.fail(f"it holds a {brief(name)}, and only tables and tensors are read")
        dtype = np.dtype(_ELEMENTS[element])
        if name.endswith("Tensor"):
            return self.tensor(dtype, depth)
        count = self.count(_LONG)
        return np.frombuffer(self.data, dtype, count, self.skip(count * dtype.itemsize))

    def tensor(self, dtype: np.dtype[Any], depth: int) -> Any:
        if (rank := self.count(_INT)) > _MAX_RANK:
            raise self.fail(f"a tensor has {rank} dimensions")
        sizes, strides = ([self.number(_LONG) for _ in range(rank)] for _ in range(2))
        offset = self.number(_LONG) - 1
        storage = self.value(depth + 1)
        if rank == 0 or 0 in sizes:
            return np.empty(0, dtype)
        strides = [stride if size > 1 else 0 for size, stride in zip(sizes, strides, strict=True)]
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        is_storage = isinstance(storage, np.ndarray) and storage.strides == (dtype.itemsize,) and storage.dtype == dtype
        if not is_storage or min(offset, *sizes, *strides) < 0 or last >= len(storage):
            raise self.fail("a tensor does not fit its storage")
        if math.prod(sizes) > len(self.data):
            raise self.fail("a tensor is larger than the file")
        byte_strides = [stride * dtype.itemsize for stride in strides]
        return np.lib.stride_tricks.as_strided(storage[offset:], sizes, byte_strides, writeable=False)


def load(data: bytes, path: str) -> Any:
    return _Reader(data, path).value()


def read(data: bytes, path: str) -> ProposalSource:
    """MultiPathNet's layout."""
    found = load(data, path)
    if not isinstance(found, dict) or found.get("boxes") is None or found.get("images") is None:
        raise DataError(f"{path} is not a table with `images` and `boxes`.")
    return tabulate(path, "name", found["images"], found["boxes"], found.get("scores"), MATLAB)
