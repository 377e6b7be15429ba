"""The upright kernel reads and writes by vectors, and checks no bounds. These are its edges."""

import ctypes
import mmap

import numpy as np
import pytest

from frcnn_data.images.normalize import PRESETS, channel_table
from frcnn_data.images.resample import paint

FILL = 9


def before_a_wall(pixels):
    """A copy that ends where unreadable memory begins, so that reading past it is a crash."""
    size = -(-pixels.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + size), mmap.PAGESIZE, 0) == 0
    copy = memory[size - pixels.nbytes : size].reshape(pixels.shape)
    copy[:] = pixels
    return copy


def triangles(size, count):
    step = size / count
    centres = ((np.arange(count) + 0.5) * step - 0.5).clip(-0.49, size - 0.51)
    weights = (1 - np.abs(np.arange(size) - centres[:, None]) / max(step, 1)).clip(0)
    return weights / weights.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize("channels", [1, 3])
def test_any_size_is_painted_at_any_alignment_and_nothing_beside_it(channels, dtype):
    rng = np.random.default_rng(0)
    table = channel_table(PRESETS["unit"] if dtype == np.float32 else None, channels, (FILL,) * channels)
    for turn in range(400):
        source = before_a_wall(rng.integers(0, 256, (*rng.integers(1, 50, 2), channels), np.uint8))
        height, width = source.shape[:2] if turn % 10 == 0 else rng.integers(1, 90, 2)
        left, top, right, bottom, spare = rng.integers(0, 40, 5) * rng.integers(0, 2, 5)
        shape = 1, channels, top + height + bottom, left + width + right + spare
        memory, start = np.full(np.prod(shape) + 64, 77, dtype), 16 + turn % 16
        out = memory[start : start + np.prod(shape)].reshape(shape)
        x_step, y_step = source.shape[1] / width, source.shape[0] / height
        x_origin = -left * x_step
        if is_flipped := turn % 3 == 0:
            x_origin, x_step = source.shape[1] - x_origin, -x_step
        content, frame = (left, top, left + width, top + height), (0, 0, shape[3] - spare, shape[2])

        paint(source[None], np.array([(x_origin, -top * y_step, x_step, y_step, *content, *frame)]), out, table, False)

        resized = triangles(source.shape[0], height) @ source.transpose(2, 0, 1) @ triangles(source.shape[1], width).T
        expected = np.zeros(shape[1:])
        expected[:, :, : frame[2]] = FILL
        expected[:, top : top + height, left : left + width] = resized[:, :, ::-1] if is_flipped else resized
        levels = out[0] * (255 if dtype == np.float32 else 1)
        assert np.abs(levels - expected).max() <= 0.501
        assert np.abs(levels - np.rint(levels)).max() < 1e-3
        assert (memory[:start] == 77).all() and (memory[start + out.size :] == 77).all()
