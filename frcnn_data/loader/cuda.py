"""Delivery to a GPU: uint8 pixels cross in pinned memory on a side stream, and are normalised there.

Only the training loop's thread calls CUDA. A worker that pinned memory or launched a copy while the loop was
capturing a CUDA graph would spoil the capture. So the loop pins blocks beforehand, and workers only fill them.
"""

import math
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from ..core.arrays import Array, Octets
from ..core.nested import arrays_in
from ..images.canvas import Allocate, Pending, RawAllocate
from ..images.resample import GAIN, MEAN
from .device import Delivery, Put, as_tensor, numbered

_ALIGNMENT = 256


def normalised_by_torch(raw: Octets, pending: Pending, put: Put) -> Tensor:
    """On whichever device `put` leads to. It rounds twice as the CPU's kernel does, so the numbers are the same."""
    table = put(pending.table.copy())[:, :, None, None]
    pixels = (put(raw) - table[MEAN]).mul_(table[GAIN])
    height, width = pixels.shape[2:]
    if (pending.frames[:, :2] > 0).any() or (pending.frames[:, 2:] < (width, height)).any():
        left, top, right, bottom = put(pending.frames).T[:, :, None, None, None]
        xs = torch.arange(width, device=pixels.device)
        ys = torch.arange(height, device=pixels.device)[:, None]
        pixels.masked_fill_(((xs < left) | (xs >= right)) | ((ys < top) | (ys >= bottom)), 0)
    return pixels


class Block(RawAllocate):
    """An `Allocate` for one batch, from pinned memory while that lasts, and then from ordinary memory."""

    def __init__(self, memory: Tensor | None) -> None:
        self._memory = memory
        self._octets = np.empty(0, np.uint8) if memory is None else memory.numpy()
        self.wanted = 0  # bytes, whether or not they fitted

    def __call__(self, shape: tuple[int, ...], dtype: DTypeLike, /) -> Array:
        dtype = np.dtype(dtype)
        if dtype.kind not in "biufc":
            return np.empty(shape, dtype)
        start, size = self.wanted, math.prod(shape) * dtype.itemsize
        self.wanted += -(-size // _ALIGNMENT) * _ALIGNMENT
        if start + size > len(self._octets):
            return np.empty(shape, dtype)
        return self._octets[start : start + size].view(dtype).reshape(shape)

    def pinned_view(self, tensor: Tensor) -> Tensor | None:
        """`tensor` as a view of the block's own, if it lies there: torch tracks copies only from its own tensors."""
        if self._memory is None or not tensor.is_contiguous():
            return None
        start = tensor.data_ptr() - self._memory.data_ptr()
        if not 0 <= start <= len(self._memory) - tensor.nbytes or start % tensor.itemsize:
            return None
        return self._memory[start : start + tensor.nbytes].view(tensor.dtype).view(tensor.shape)


class Blocks:
    """Pinned blocks that the loop's thread stocks and workers take.

    None is reused here. torch's allocator does that, once the copies from a block have finished.
    """

    def __init__(self, count: int, pin: Callable[[int], Tensor]) -> None:
        self._count = count
        self._pin = pin
        self._size = 0
        self._stock: deque[Tensor] = deque()

    def take(self) -> Block:
        with suppress(IndexError):
            return Block(self._stock.popleft())
        return Block(None)

    def restock(self, wanted: int) -> None:
        """After a batch that `wanted` so many bytes."""
        if wanted > self._size:
            self._size = 1 << (wanted - 1).bit_length()  # torch's allocator rounds up so anyway
            self._stock.clear()
        while self._size and len(self._stock) < self._count:
            self._stock.append(self._pin(self._size))


def _pinned_octets(size: int) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for each device. torch caches memory by stream, so each new one would keep a batch's worth for good."""
    return torch.cuda.Stream(device)


class CudaDelivery(Delivery):
    """The copy overlaps whatever the GPU still has queued. The loop's stream waits for it there, never on the host."""

    def __init__(self, device: torch.device, dtype: torch.dtype, channels_last: bool, buffers: int) -> None:
        super().__init__(dtype, channels_last, 0)
        self._device = numbered(device)
        self._blocks = Blocks(buffers, _pinned_octets)

    def allocator(self) -> Allocate:
        return self._blocks.take()

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        return torch.empty(shape, dtype=dtype, device=self._device)

    def _normalised(self, raw: Octets, pending: Pending, put: Put) -> Tensor:
        return normalised_by_torch(raw, pending, put)

    def send(self, batch: object, allocate: Allocate | None = None) -> object:
        return batch, allocate if isinstance(allocate, Block) else Block(None)

    def receive(self, sent: Any) -> object:
        arrays, block = sent

        def upload(value: Any) -> Any:
            tensor = as_tensor(value)
            if not isinstance(tensor, Tensor):
                return value
            pinned = block.pinned_view(tensor)
            if pinned is None:
                pinned = tensor if tensor.is_cuda else tensor.pin_memory()
            return pinned.to(self._device, non_blocking=True)

        loop_stream = torch.cuda.current_stream(self._device)
        side_stream = _side_stream(self._device)
        with torch.cuda.device(self._device), torch.cuda.stream(side_stream):
            batch = self._converted(arrays, upload)
            self._blocks.restock(block.wanted)
        loop_stream.wait_stream(side_stream)
        for tensor in arrays_in(batch):
            if isinstance(tensor, Tensor):
                tensor.record_stream(loop_stream)  # else the side stream could reuse it while the step still reads it
        return batch
