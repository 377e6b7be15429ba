"""A batch's pixels, while they are being painted."""

from abc import ABC, abstractmethod
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.arrays import Array, Doubles, Floats, Octets, Pixels
from ..geometry.grid import Box
from ..geometry.warp import Warp
from .decode import Picture
from .normalize import Normalize, channel_table
from .resample import CONTENT, FRAME, normalise_planes, paint


class Allocate(Protocol):
    """Gives uninitialised memory for a batch's array, as `np.empty` does."""

    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array: ...


class RawAllocate(ABC):
    """An `Allocate` whose batches travel before they are normalised, since uint8 is a quarter as much to move."""

    @abstractmethod
    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array: ...


class Pending(NamedTuple):
    """The normalisation that raw pixels still need. Outside each image's frame the result is 0."""

    table: Floats
    frames: NDArray[np.int32]  # [B, 4]


class Canvas:
    """[B, C, H, W] pixels. A sampler puts it in its batch, and the loader delivers it as a tensor.

    Args:
        allocate: what the sampler's `make` was given.
        shape: images, channels, height and width.
        normalize: how levels become float32. With None they stay uint8.
    """

    def __init__(self, allocate: Allocate, shape: tuple[int, int, int, int], normalize: Normalize | None) -> None:
        count, self.channels, _, _ = shape
        self._normalize = normalize
        self._is_float = normalize is not None and not isinstance(allocate, RawAllocate)
        self.array = allocate(shape, np.float32 if self._is_float else np.uint8)
        self.pending = None
        if normalize is not None and not self._is_float:
            self.pending = Pending(channel_table(normalize, self.channels), np.empty((count, 4), np.int32))
        self._unfilled_table = self._table(())
        self._is_blue_first = normalize is not None and normalize.bgr

    def _table(self, fill: tuple[int, ...]) -> Floats:
        return channel_table(self._normalize, self.channels, fill, self._is_float)

    def paint_stack(self, first_slot: int, sources: Pixels, placements: Doubles, fill: tuple[int, ...] = ()) -> None:
        """Paint images [N, h, w, C] into N slots, as `resample.paint` does. The `fill` is black by default."""
        slots = slice(first_slot, first_slot + len(placements))
        paint(sources, placements, self.array[slots], self._table(fill) if fill else self._unfilled_table, False)
        if self.pending is not None:
            self.pending.frames[slots] = placements[:, FRAME:]

    def paint_picture(self, slot: int, picture: Picture, placement: Doubles, fill: tuple[int, ...] = ()) -> None:
        """Likewise for one picture. `placement` [1, 12] is for its full size, though it may have been reduced."""
        if picture.reduction > 1:
            warp = picture.warp_for(Warp(*placement[0, :CONTENT].tolist()))
            placement = placement.copy()
            placement[0, :CONTENT] = warp.x, warp.y, warp.x_step, warp.y_step
        self.paint_stack(slot, picture.pixels[None], placement, fill)

    def planes_for(self, slot: int) -> Octets:
        """Unpainted uint8 [C, H, W], red first, to paint on and give to `put_planes`. It may be the slot itself."""
        if self._is_float or self._is_blue_first:
            return np.empty(self.array.shape[1:], np.uint8)
        return self.array[slot]

    def put_planes(self, slot: int, planes: Octets, frame: Box) -> None:
        """Finish a slot from what `planes_for` gave, which is now painted, and 0 outside `frame`."""
        if self._is_float:
            ordered = planes[::-1].copy() if self._is_blue_first else planes
            frames = np.array([frame], np.int32)
            normalise_planes(ordered[None], self._unfilled_table, frames, self.array[slot : slot + 1])
        elif self._is_blue_first:
            self.array[slot] = planes[::-1]
        if self.pending is not None:
            self.pending.frames[slot] = frame

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.array, dtype, copy=bool(copy) or None)
