"""The pixel kernel for warps that turn or shear.

Its filter is that of `resample.py`: a triangle along each of the source's axes, as wide as an output pixel is
there. So a picture that shrinks as it turns does not alias, as it would under a plain bilinear warp.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Doubles, Floats, Indices, Octets, Pixels, Words
from ..core.kernels import finite_loop, inner_loop, kernel
from .simd import add_times, aligned, copy_into, lanes_at, prefetch, put_lanes, quad_of, whole_vectors

Line = tuple[float, float, float, float, int, int]  # a source point, its steps, and the output's columns
Axis = tuple[int, float, int]  # the source's size along it, the filter's reach, and how many taps cover that
Firsts = NDArray[np.int32]  # for each output of a row, where its taps start

_AHEAD = 6  # rows of the output whose source is asked for early, as no cache foresees a slanted path
_LOAD = 16  # the most bytes that are read at once: four pixels and a bit


@finite_loop
def _first_tap(centre: float, axis: Axis) -> tuple[float, float]:
    """Its source pixel, and its offset from `centre`."""
    size, reach, taps = axis
    centre = min(max(centre, -0.49), size - 0.51)
    first = min(max(np.floor(centre - reach) + 1, 0.0), size - taps)
    return first, first - centre


@finite_loop
def _triangle(offset: np.float32, slope: np.float32) -> np.float32:
    return max(np.float32(1) - abs(offset) * slope, np.float32(0))


@finite_loop
def _weigh_taps(origin: float, step: float, axis: Axis, count: int, firsts: Firsts, weights: Floats) -> None:
    """Along one axis, for `count` outputs: each one's first source pixel, and a row of `weights` for each tap.

    The last two rows of `weights` are scratch.
    """
    size, reach, taps = axis
    if reach == 1 and taps == 2:  # plain interpolation, whose weights add up by themselves
        before, after = weights[0], weights[1]
        for i in range(count):
            centre = min(max(origin + np.int32(i) * step, 0.0), size - 1.0)
            first = min(np.floor(centre), size - 2.0)
            firsts[i], after[i] = np.int32(first), centre - first
            before[i] = np.float32(1) - after[i]
        return
    offsets, totals = weights[-1], weights[-2]
    slope = np.float32(1 / reach)
    for i in range(count):
        first, offsets[i] = _first_tap(origin + np.int32(i) * step, axis)
        firsts[i] = np.int32(first)
        totals[i] = 0
    for tap in range(taps):
        own = weights[tap]
        for i in range(count):
            own[i] = _triangle(offsets[i] + np.float32(tap), slope)
            totals[i] += own[i]
    for i in range(count):
        totals[i] = np.float32(1) / totals[i]
    for tap in range(taps):
        own = weights[tap]
        for i in range(count):
            own[i] *= totals[i]


@inner_loop
def _pairs(octets: Octets, starts: Firsts, stride: int, across: Floats, down: Floats, quads: Floats) -> None:
    """Two taps each way. Each output's red, green and blue are one vector of four."""
    for i in range(len(starts)):
        upper = lanes_at(octets, starts[i], 8) * down[0, i]
        both = add_times(upper, lanes_at(octets, starts[i] + stride, 8), down[1, i])
        put_lanes(quads, 4 * i, add_times(quad_of(both, 0) * across[0, i], quad_of(both, 3), across[1, i]))


@inner_loop
def _fours(
    octets: Octets, starts: Firsts, stride: int, across: Floats, down: Floats, rows: int, adds: bool, quads: Floats
) -> None:
    """Likewise for four taps across and any number of `rows`. If it `adds`, the result joins what is there."""
    for i in range(len(starts)):
        sums = lanes_at(octets, starts[i], _LOAD) * down[0, i]
        for row in range(1, rows):
            sums = add_times(sums, lanes_at(octets, starts[i] + row * stride, _LOAD), down[row, i])
        total = quad_of(sums, 0) * across[0, i]
        total = add_times(total, quad_of(sums, 3), across[1, i])
        total = add_times(total, quad_of(sums, 6), across[2, i])
        total = add_times(total, quad_of(sums, 9), across[3, i])
        put_lanes(quads, 4 * i, total + lanes_at(quads, 4 * i, 4) if adds else total)


@inner_loop
def _filter_row(
    octets: Octets, starts: Firsts, x_axis: Axis, y_axis: Axis, across: Floats, down: Floats, quads: Floats
) -> None:
    stride, columns, rows = 3 * x_axis[0], x_axis[2], y_axis[2]
    if columns <= 2 and rows == 2:
        _pairs(octets, starts, stride, across, down, quads)
    elif columns <= 4 and rows == 3:  # the commonest cases, for which the compiler unrolls the rows
        _fours(octets, starts, stride, across, down, 3, False, quads)
    elif columns <= 4 and rows == 4:
        _fours(octets, starts, stride, across, down, 4, False, quads)
    else:
        for column in range(0, columns, 4):
            _fours(octets[3 * column :], starts, stride, across[column:], down, rows, column > 0, quads)


@inner_loop
def _starts_in_bytes(lefts: Firsts, tops: Firsts, width: int) -> int:
    """Turn `lefts` into each output's first byte in an RGB source, and return the greatest."""
    greatest = np.int32(0)
    for i in range(len(lefts)):
        lefts[i] = np.int32(3) * (tops[i] * np.int32(width) + lefts[i])
        greatest = max(greatest, lefts[i])
    return int(greatest)


@inner_loop
def _deal(quads: Floats, levels: Octets, words: Words, line: Octets, out: Octets, row: int, span: Indices) -> None:
    """Round a row into `levels`, which `words` views a pixel at a time, and deal its channels to their planes."""
    for i in range(4 * len(words)):
        levels[i] = np.int32(np.rint(quads[i]))
    for channel in range(3):
        shift = np.uint32(8 * channel)
        for i in range(len(words)):
            line[i] = words[i] >> shift
        copy_into(out[channel, row], span[0], line, 0, span[1] - span[0])


@inner_loop
def _plain_row(source: Pixels, line: Line, x_axis: Axis, y_axis: Axis, out: Octets, row: int) -> None:
    """Filter along `line` a level at a time: for masks, gray images, and where a vector would pass the source's end."""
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
    octets = source.reshape(-1)
    room = whole_vectors(out.shape[2])
    across = aligned((x_axis[2] + 5) * room, np.float32).reshape(-1, room)  # with taps of no weight, up to a whole four
    down = aligned((y_axis[2] + 2) * room, np.float32).reshape(-1, room)
    firsts = aligned(2 * room, np.int32).reshape(2, room)
    quads = aligned(4 * room, np.float32)
    words, line = aligned(room, np.uint32), aligned(room, np.uint8)
    levels = words.view(np.uint8)
    span_of_reads = 3 * width * (y_axis[2] - 1) + 12 * ((x_axis[2] - 1) // 4) + _LOAD
    ahead = 3 * (int(_AHEAD * coefficients[1, 1]) * width + int(_AHEAD * coefficients[0, 1]))
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        # Pixel centres are at halves, and the filters count from the first source pixel's.
        x = (start + 0.5) * x_step + (row + 0.5) * coefficients[0, 1] + coefficients[0, 2] - 0.5
        y = (start + 0.5) * y_step + (row + 0.5) * coefficients[1, 1] + coefficients[1, 2] - 0.5
        count = stop - start
        if channels == 3 and count:
            lefts = firsts[0, :count]
            padded = whole_vectors(count)
            _weigh_taps(x, x_step, x_axis, padded, firsts[0], across)
            _weigh_taps(y, y_step, y_axis, padded, firsts[1], down)
            if _starts_in_bytes(firsts[0, :padded], firsts[1], width) + span_of_reads <= len(octets):
                for i in range(0, count, 4):
                    prefetch(octets, lefts[i] + ahead)
                _filter_row(octets, lefts, x_axis, y_axis, across, down, quads)
                _deal(quads, levels, words[:padded], line, out, row, spans[row])
                continue
        _plain_row(source, (x, y, x_step, y_step, start, stop), x_axis, y_axis, out, row)


@kernel
def fill_spans(levels: Octets, spans: Indices, out: Octets) -> None:
    """Paint a flat colour over `out` [C, H, W], in the columns that `spans` [rows, 2] gives for each row."""
    for channel in range(len(out)):
        for row in range(len(spans)):
            stretch = out[channel, row, spans[row, 0] : spans[row, 1]]
            for x in range(len(stretch)):
                stretch[x] = levels[channel]
