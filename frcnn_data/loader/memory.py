"""Recycles large buffers: fresh pages cost several times more to fill than used ones."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from ..core.arrays import Array, Octets

_SMALL = 1 << 17
_ALIGNMENT = 64


class Recycler:
    """An `Allocate` whose memory comes back only once no array, view or tensor refers to it."""

    def __init__(self, most_idle: int) -> None:
        self._idle: deque[Octets] = deque(maxlen=most_idle)

    def _take(self, size: int) -> Octets:
        with suppress(IndexError):  # another thread took the last
            for _ in range(len(self._idle)):
                raw = self._idle.pop()  # the newest is likeliest to be in cache
                if size <= len(raw) <= 4 * size:
                    return raw
                self._idle.appendleft(raw)  # even if it is too small: the next batch may be of the usual size again
        raw = np.empty(size + size // 2 + _ALIGNMENT, np.uint8)  # room for a larger batch; untouched pages are free
        return raw[-raw.ctypes.data % _ALIGNMENT :]

    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array:
        dtype = np.dtype(dtype)
        count = math.prod(shape)
        if count * dtype.itemsize < _SMALL or dtype.hasobject:
            return np.empty(shape, dtype)
        raw = self._take(count * dtype.itemsize)
        # Every view of `owner` keeps it alive, whereas views of `raw` would skip over it.
        owner = np.frombuffer(raw.data, dtype, count)
        weakref.finalize(owner, _give_back, weakref.ref(self._idle), raw).atexit = False
        return owner.reshape(shape)


def _give_back(idle: "weakref.ref[deque[Octets]]", raw: Octets) -> None:
    """Runs wherever the last reference dies, so it takes no lock."""
    if (queue := idle()) is not None:
        queue.append(raw)
