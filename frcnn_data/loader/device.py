"""Turns a sampler's arrays into tensors where the training loop wants them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.arrays import Octets
from ..core.errors import require
from ..core.nested import map_arrays
from ..images.canvas import Allocate, Canvas, Pending
from ..images.resample import normalise_planes
from .memory import Recycler

Put = Callable[[Any], Tensor]  # makes a tensor of an array, on the device that it leads to

_DTYPES = {"float32": torch.float32, "float16": torch.float16, "half": torch.float16, "bfloat16": torch.bfloat16}


def checked_device(device: str | torch.device | None) -> torch.device:
    try:
        parsed = torch.device("cpu" if device is None else device)
    except (RuntimeError, TypeError):
        raise ValueError(f"device must be one of torch's, such as 'cpu', 'cuda:0' or 'mps', not {device!r}.") from None
    if parsed.type == "cuda":  # counting them does not start CUDA
        if (parsed.index or 0) >= (count := torch.cuda.device_count()):
            raise ValueError(f"device cannot be {str(parsed)!r}: torch sees {count} CUDA devices on this machine.")
    elif parsed.type != "cpu":
        try:
            torch.empty(0, device=parsed)
        except (RuntimeError, AssertionError, ImportError):
            raise ValueError(f"device cannot be {str(parsed)!r}: it is not available on this machine.") from None
    return parsed


def numbered(device: torch.device) -> torch.device:
    """Plain `cuda` becomes the current device."""
    return torch.device("cuda", torch.cuda.current_device()) if device == torch.device("cuda") else device


def checked_dtype(dtype: str | torch.dtype) -> torch.dtype:
    name = str(dtype).removeprefix("torch.")
    require(name in _DTYPES, "dtype", dtype, "float32, float16 or bfloat16")
    return _DTYPES[name]


def as_tensor(value: Any) -> Any:
    """Arrays of text or objects, and NumPy's scalars, stay as they are."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biufc":
        return value
    if not (value.flags.carray and value.dtype.isnative):  # writing to a read-only map through a tensor is a segfault
        value = np.array(value, value.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(value)


class Delivery:
    """For the CPU. A worker calls `allocator` and `send`; the training loop's thread calls `receive`."""

    def __init__(self, dtype: torch.dtype, channels_last: bool, buffers: int) -> None:
        self._dtype = dtype
        self._channels_last = channels_last
        self._recycler = Recycler(buffers)

    def allocator(self) -> Allocate:
        """Memory for one batch."""
        return self._recycler

    def _empty(self, shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
        # NumPy has no bfloat16, so integers of the same size stand in.
        return torch.from_numpy(self._recycler(shape, f"i{dtype.itemsize}")).view(dtype)

    def _normalised(self, raw: Octets, pending: Pending, put: Put) -> Tensor:
        out = self._recycler(tuple(raw.shape), np.float32)
        normalise_planes(np.asarray(raw), pending.table, pending.frames, out)
        return put(out)

    def _finished(self, canvas: Canvas, put: Put) -> Tensor:
        pixels = put(canvas.array) if canvas.pending is None else self._normalised(canvas.array, canvas.pending, put)
        dtype = self._dtype if pixels.is_floating_point() else pixels.dtype
        if self._channels_last:
            return self._empty(pixels.permute(0, 2, 3, 1).shape, dtype).permute(0, 3, 1, 2).copy_(pixels)
        return pixels if dtype == pixels.dtype else self._empty(pixels.shape, dtype).copy_(pixels)

    def _converted(self, batch: object, put: Put) -> object:
        return map_arrays(lambda leaf: self._finished(leaf, put) if isinstance(leaf, Canvas) else put(leaf), batch)

    def send(self, batch: object, allocate: Allocate | None = None) -> object:
        """The worker's part. `allocate` is what the batch was made with."""
        return self._converted(batch, as_tensor)

    def receive(self, sent: Any) -> object:
        """The loop's part, which gives the batch."""
        return sent


class PlainDelivery(Delivery):
    """For devices such as `mps`: the CPU's batch, moved with `.to`."""

    def __init__(self, device: torch.device, dtype: torch.dtype, channels_last: bool, buffers: int) -> None:
        super().__init__(dtype, channels_last, buffers)
        self._device = device

    def receive(self, sent: Any) -> object:
        return map_arrays(lambda leaf: leaf.to(self._device) if isinstance(leaf, Tensor) else leaf, sent)


def delivery_to(device: torch.device, dtype: torch.dtype, channels_last: bool, workers: int) -> Delivery:
    buffers = workers + 3  # one for each worker, and those that the loop has just let go
    if device.type == "cuda":
        from .cuda import CudaDelivery

        return CudaDelivery(device, dtype, channels_last, buffers)
    if device.type == "cpu":
        return Delivery(dtype, channels_last, buffers)
    return PlainDelivery(device, dtype, channels_last, buffers)
