"""The pixel kernel for warps that turn or shear.

Its filter is that of `resample.py`: a triangle along each of the source's axes, as wide as an output pixel is
there. So a picture that shrinks as it turns does not alias, as it would under a plain bilinear warp.
"""

import math

import numpy as np

from ..core.arrays import Array, Doubles, Floats, Indices, Octets, Pixels
from ..core.kernels import inner_loop, kernel
from .simd import word_at

Line = tuple[float, float, float, float, int, int]  # a source point, its steps, and the output's columns
Axis = tuple[int, float, int]  # the source's size along it, the filter's reach, and how many taps cover that

# Rows of the scratch array, which has a column for each pixel of an output row.
_ACROSS, _DOWN, _FIRST, _SECOND, _TOTAL, _SUMS, _ROWS = 0, 1, 2, 3, 4, 5, 8


@inner_loop
def _first_tap(centre: float, axis: Axis) -> tuple[float, float]:
    """Its source pixel, and its offset from `centre`."""
    size, reach, taps = axis
    centre = min(max(centre, -0.49), size - 0.51)
    first = min(max(np.floor(centre - reach) + 1, 0.0), size - taps)
    return first, first - centre


@inner_loop
def _triangle(offset: np.float32, slope: np.float32) -> np.float32:
    return max(np.float32(1) - abs(offset) * slope, np.float32(0))


@inner_loop
def _add_taps(words: Array, column: int, row: int, x_axis: Axis, y_axis: Axis, scratch: Floats) -> None:
    """Weigh the two neighbouring taps that each word holds."""
    across, down, first, second, total = (
        scratch[_ACROSS],
        scratch[_DOWN],
        scratch[_FIRST],
        scratch[_SECOND],
        scratch[_TOTAL],
    )
    x_slope, y_slope = np.float32(1 / x_axis[1]), np.float32(1 / y_axis[1])
    for i in range(len(words)):
        weight = _triangle(down[i] + np.float32(row), y_slope)
        first[i] = weight * _triangle(across[i] + np.float32(column), x_slope)
        second[i] = weight * _triangle(across[i] + np.float32(column + 1), x_slope)
        total[i] += first[i] + second[i]
    for channel in range(3):
        sums, shift = scratch[_SUMS + channel], np.uint64(8 * channel)
        for i in range(len(words)):
            word = np.uint32(words[i] >> shift)
            sums[i] += first[i] * np.float32(np.uint8(word)) + second[i] * np.float32(np.uint8(word >> np.uint32(24)))


@inner_loop
def _vector_row(
    octets: Octets,
    line: Line,
    x_axis: Axis,
    y_axis: Axis,
    scratch: Floats,
    starts: Array,
    words: Array,
    out: Octets,
    row: int,
) -> None:
    """Filter an RGB source along `line`, into a stretch of one row of `out`.

    It takes one pair of taps at a time for the whole stretch, so that all but the gathering vectorises.
    """
    x, y, x_step, y_step, start, stop = line
    width, count = x_axis[0], stop - start
    across, down, total = scratch[_ACROSS], scratch[_DOWN], scratch[_TOTAL]
    for i in range(count):
        left, across[i] = _first_tap(x + np.int32(i) * x_step, x_axis)
        top, down[i] = _first_tap(y + np.int32(i) * y_step, y_axis)
        starts[i] = np.int32(3 * (top * width + left))
    for sums in scratch[_TOTAL:]:
        for i in range(count):
            sums[i] = 0
    for tap_row in range(y_axis[2]):
        for tap_column in range(0, x_axis[2], 2):
            # A word is two bytes longer than two pixels. Below the first row they come before, to stay in the image.
            early = 2 if tap_row else 0
            offset = np.uint32(3 * (tap_row * width + tap_column) - early)
            for i in range(count):
                words[i] = word_at(octets, starts[i] + offset) >> np.uint64(8 * early)
            _add_taps(words[:count], tap_column, tap_row, x_axis, y_axis, scratch)
    for channel in range(3):
        sums, target = scratch[_SUMS + channel], out[channel, row, start:stop]
        for i in range(count):
            target[i] = np.rint(sums[i] / total[i])


@inner_loop
def _plain_row(source: Pixels, line: Line, x_axis: Axis, y_axis: Axis, out: Octets, row: int) -> None:
    """As `_vector_row`, a pixel at a time, for masks, gray images and those smaller than the filter."""
    x, y, x_step, y_step, start, stop = line
    x_slope, y_slope = np.float32(1 / x_axis[1]), np.float32(1 / y_axis[1])
    for i in range(stop - start):
        left, across = _first_tap(x + i * x_step, x_axis)
        top, down = _first_tap(y + i * y_step, y_axis)
        for channel in range(source.shape[2]):
            total = weighed = np.float32(0)
            for tap_row in range(y_axis[2]):
                y_weight = _triangle(np.float32(down + tap_row), y_slope)
                for tap_column in range(x_axis[2]):
                    weight = y_weight * _triangle(np.float32(across + tap_column), x_slope)
                    weighed += weight * source[np.uint64(top + tap_row), np.uint64(left + tap_column), channel]
                    total += weight
            out[channel, row, start + i] = np.rint(weighed / total)


@inner_loop
def _axis(size: int, step: float, skew: float) -> Axis:
    reach = max(math.hypot(step, skew), 1.0)
    return size, reach, int(min(np.ceil(2 * reach - 1e-9), size))  # the nudge keeps a pure turn at two taps


@kernel
def paint_slanted(source: Pixels, coefficients: Doubles, spans: Indices, out: Octets) -> None:
    """Paint `source` [h, w, C] over `out` [C, H, W].

    Args:
        coefficients: [2, 3], from a point of `out` to the source's, as `Warp.coefficients` gives them.
        spans: [rows, 2], the columns to paint in each row. The other pixels are left as they are.
    """
    height, width, channels = source.shape
    x_step, y_step = coefficients[0, 0], coefficients[1, 0]
    x_axis = _axis(width, x_step, coefficients[0, 1])
    y_axis = _axis(height, y_step, coefficients[1, 1])
    in_pairs = width, x_axis[1], x_axis[2] + x_axis[2] % 2
    can_vectorise = channels == 3 and in_pairs[2] <= width and height > 1
    octets = source.reshape(-1)
    scratch = np.empty((_ROWS, out.shape[2]), np.float32)
    starts = np.empty(out.shape[2], np.uint32)
    words = np.empty(out.shape[2], np.uint64)
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        # Pixel centres are at halves, and the filters count from the first source pixel's.
        x = (start + 0.5) * x_step + (row + 0.5) * coefficients[0, 1] + coefficients[0, 2] - 0.5
        y = (start + 0.5) * y_step + (row + 0.5) * coefficients[1, 1] + coefficients[1, 2] - 0.5
        line = x, y, x_step, y_step, start, stop
        if can_vectorise:
            _vector_row(octets, line, in_pairs, y_axis, scratch, starts, words, out, row)
        else:
            _plain_row(source, line, x_axis, y_axis, out, row)
