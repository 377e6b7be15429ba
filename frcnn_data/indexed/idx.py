"""MNIST's IDX files."""

import gzip
import math
import struct
import zlib
from typing import BinaryIO, Self

import numpy as np

from ..core.arrays import Array
from ..core.errors import DataError
from ..core.files import PathLike, absolute, open_regular
from .arrays import TensorData

_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
MAX_IDX_BYTES = 1 << 34


def _parse(file: BinaryIO | gzip.GzipFile) -> Array:
    zero, code, rank = struct.unpack(">HBB", file.read(4))
    if zero or code not in _TYPES or not 1 <= rank <= 8:
        raise ValueError("it does not start as one")
    shape = struct.unpack(f">{rank}I", file.read(4 * rank))
    dtype = np.dtype(_TYPES[code])
    size = math.prod(shape) * dtype.itemsize
    if not 0 < size <= MAX_IDX_BYTES:
        raise ValueError(f"its shape {list(shape)} is outside the limit of 1 to {MAX_IDX_BYTES:,} bytes")
    data = bytearray()
    while len(data) <= size and (part := file.read(1 << 22)):  # in parts, as the shape may overstate the file
        data += part
    if len(data) != size:
        raise ValueError(f"its data does not match its shape {list(shape)}")
    return np.frombuffer(data, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)


def read_idx(path: str) -> Array:
    try:
        with open_regular(path) as file:
            is_gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            return _parse(gzip.GzipFile(fileobj=file) if is_gzipped else file)
    except (OSError, EOFError, ValueError, MemoryError, struct.error, zlib.error) as error:
        raise DataError(f"{path} is not a readable IDX file: {str(error) or 'it does not fit in memory'}.") from None


class IdxData(TensorData):
    """MNIST-style IDX files of `images` and their `labels`, gzipped or not. It pickles as their paths."""

    def __init__(self, images: PathLike, labels: PathLike) -> None:
        self._paths = absolute(images), absolute(labels)
        inputs, targets = map(read_idx, self._paths)
        if len(inputs) != len(targets):
            raise DataError(f"{images} has {len(inputs):,} items, but {labels} has {len(targets):,}.")
        super().__init__(inputs, targets.astype(np.int64) if targets.dtype.kind in "iu" else targets)

    def __copy__(self) -> Self:
        view = object.__new__(type(self))  # else a view would be made by `__reduce__`, which reads the files again
        vars(view).update(vars(self))
        return view

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._paths, {"_rows": self._rows, "_pipeline": self._pipeline}
