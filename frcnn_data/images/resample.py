"""The pixel kernel for upright warps: crop, resize, flip, normalise and pad in one pass, into a batch's memory.

The filter is a triangle, widened when it shrinks, as in Pillow's and torchvision's antialiased bilinear.
Values are rounded to whole levels before they are normalised, so uint8 and float batches hold one picture.

Indices are cast to `np.uint64` in inner loops, which spares numba's test for negative ones.
"""

import numpy as np

from ..core.arrays import Array, Doubles, Floats, Indices, Octets, Pixels, Words
from ..core.kernels import helper, inner_loop, kernel
from ..geometry.grid import Box
from .simd import (
    LINE,
    aligned,
    copy_into,
    fence,
    lanes_at,
    minus,
    plus,
    prefetch,
    put_lanes,
    rounded,
    shuffle,
    stream_lanes,
    times,
    whole_vectors,
)

Taps = tuple[Indices, Floats]  # for each output, its first source pixel and the weights from there on
Planes = Array  # [C, H, W] of the output, uint8 or float32

# A placement is a float64 row. Output coordinate u shows source coordinate ORIGIN + u * STEP, so a
# negative step flips. The picture fills the CONTENT rectangle; the rest of FRAME is the fill; beyond is 0.
ORIGIN, STEP, CONTENT, FRAME, PLACEMENT_SIZE = 0, 2, 4, 8, 12

# A channel table is float32 [4, channels]: output channel c is (source[CHANNEL] - MEAN) * GAIN.
CHANNEL, MEAN, GAIN, FILL = range(4)

_AHEAD = 4  # rows. A picture that was decoded some steps ago has left the caches, so they are asked for early.
_LANES = 16  # floats in a cache line


@helper
def _triangle_taps(origin: float, step: float, first: int, count: int, size: int) -> Taps:
    """For `count` outputs from `first`, in a source of `size`."""
    reach = max(abs(step), 1.0)
    taps = min(int(np.ceil(2 * reach)), size)
    starts = np.empty(count, np.int64)
    weights = np.empty((count, taps), np.float32)
    for i in range(count):
        centre = min(max(origin + (first + i + 0.5) * step - 0.5, -0.49), size - 0.51)
        start = max(min(int(np.floor(centre - reach)) + 1, size - taps), 0)
        total = 0.0
        for tap in range(taps):
            weights[i, tap] = max(1 - abs(start + tap - centre) / reach, 0.0)
            total += weights[i, tap]
        for tap in range(taps):
            weights[i, tap] /= total
        starts[i] = start
    return starts, weights


@inner_loop
def _ask_for(rows: Octets, row: int, start: int, stop: int) -> None:
    for x in range(start, stop, LINE):
        prefetch(rows, row * rows.shape[1] + x)


@inner_loop
def _widen_row(row: Octets, starts: Indices, places: Words, shares: Floats, pairs: Words, planes: Floats) -> None:
    """Interpolate an RGB `row` into three `planes`.

    Four outputs lie within five pixels. So a shuffle of the 16 bytes from their entry in `starts` gives their left
    neighbours as a word each, by `places[0]`, and another their right ones. `pairs` is scratch for those.
    """
    lefts, rights = pairs[0], pairs[1]
    for group in range(len(starts)):
        shuffle(lefts, 4 * group, row, starts[group], places[0])
        shuffle(rights, 4 * group, row, starts[group], places[1])
    for x in range(len(shares)):
        before, after, share = lefts[x], rights[x], shares[x]
        for channel in range(3):
            left = np.float32(np.uint8(before >> 8 * channel))
            planes[channel, x] = left + share * (np.float32(np.uint8(after >> 8 * channel)) - left)


@inner_loop
def _blend_rows(above: Floats, below: Floats, share: float, mean: float, gain: float, out: Array) -> None:
    """Whole lines of `out` are streamed, since an ordinary store would read each first, and evict the decoder's."""
    head = min(len(out), int(-np.int64(out.ctypes.data) // out.itemsize % _LANES))
    end = head + (len(out) - head) // _LANES * _LANES
    for x in range(head, end, _LANES):
        upper = lanes_at(above, x, _LANES)
        levels = rounded(plus(upper, times(minus(lanes_at(below, x, _LANES), upper), share)))
        stream_lanes(out, x, times(minus(levels, mean), gain))
    for edge in range(head + len(out) - end):
        at = np.uint64(edge if edge < head else edge - head + end)
        out[at] = (np.rint(above[at] + share * (below[at] - above[at])) - mean) * gain


@helper
def _enlarge(rows: Octets, out: Planes, box: Box, x_taps: Taps, y_taps: Taps, table: Floats) -> bool:
    """Two taps each way on RGB. Columns go first, because there are fewer source rows than output rows.

    It declines, with False, if rounding has spread four outputs over six pixels.
    """
    xs, x_weights = x_taps
    ys, y_weights = y_taps
    first, last = min(xs[0], xs[-1]), max(xs[0], xs[-1]) + 2
    padded = whole_vectors(len(xs))
    starts, shares = np.empty(padded // 4, np.int64), aligned(padded, np.float32)
    words = aligned(4 * padded, np.uint32).reshape(4, padded)
    places, pairs = words[:2], words[2:]
    for x in range(padded):
        own = min(x, len(xs) - 1)
        least = min(xs[min(x // 4 * 4, len(xs) - 1)], xs[min(x // 4 * 4 + 3, len(xs) - 1)])
        if xs[own] - least > 3:
            return False
        starts[x // 4], shares[x] = 3 * (least - first), x_weights[own, 1]
        places[0, x] = 0x020100 + 0x030303 * (xs[own] - least)
        places[1, x] = places[0, x] + 0x030303
    octets = np.empty(3 * (last - first) + 16, np.uint8)  # a row, with room for the last shuffle's reach
    widened = aligned(6 * padded, np.float32).reshape(6, padded)  # the latest even source row, then the latest odd
    held = np.empty(2, np.int64)  # their numbers
    held[0] = held[1] = -1
    for y in range(len(ys)):
        for source in range(ys[y], ys[y] + 2):
            if held[source & 1] != source:
                _ask_for(rows, source + _AHEAD, 3 * first, 3 * last)
                copy_into(octets, rows[source, 3 * first :], 3 * (last - first))
                _widen_row(octets, starts, places, shares, pairs, widened[3 * (source & 1) :])
                held[source & 1] = source
        for channel in range(3):
            target = out[channel, box[1] + y, box[0] : box[2]]
            for edge in (0, len(target) - 1):  # the lines at a row's ends are not streamed
                prefetch(target, edge + 2 * out.shape[2])
            plane, upper = int(table[CHANNEL, channel]), 3 * (ys[y] & 1)
            mean, gain = table[MEAN, channel], table[GAIN, channel]
            _blend_rows(widened[upper + plane], widened[3 - upper + plane], y_weights[y, 1], mean, gain, target)
    fence()
    return True


@inner_loop
def _blend_many_rows(rows: Octets, top: int, left: int, weights: Floats, out: Floats) -> None:
    """Taps go two at a time, which halves the passes over `out`, and those of no weight at the end are skipped."""
    taps = len(weights)
    while taps > 2 and weights[taps - 1] == 0:
        taps -= 1
    first, first_weight = rows[top, left:], weights[0]
    if taps == 1:
        for x in range(len(out)):
            out[x] = first_weight * np.float32(first[x])
        return
    second, second_weight = rows[top + 1, left:], weights[1]
    if taps % 2:
        third, third_weight = rows[top + 2, left:], weights[2]
        for x in range(len(out)):
            pair = first_weight * np.float32(first[x]) + second_weight * np.float32(second[x])
            out[x] = pair + third_weight * np.float32(third[x])
    else:
        for x in range(len(out)):
            out[x] = first_weight * np.float32(first[x]) + second_weight * np.float32(second[x])
    for tap in range(2 + taps % 2, taps, 2):
        first, first_weight = rows[top + tap, left:], weights[tap]
        second, second_weight = rows[top + tap + 1, left:], weights[tap + 1]
        for x in range(len(out)):
            out[x] = out[x] + first_weight * np.float32(first[x]) + second_weight * np.float32(second[x])


@inner_loop
def _weigh_pixels(blended: Floats, starts: Indices, weights: Floats, taps: int, channels: int, quads: Floats) -> None:
    """All of a pixel's channels are weighed at once, as a vector of four."""
    for x in range(len(starts)):
        start, at = starts[x], np.uint64(x * taps)
        total = times(lanes_at(blended, start, 4), weights[at])
        for tap in range(1, taps):
            total = plus(total, times(lanes_at(blended, start + tap * channels, 4), weights[at + np.uint64(tap)]))
        put_lanes(quads, 4 * x, total)


@inner_loop
def _narrow_row(blended: Floats, xs: Indices, weights: Floats, channels: int, quads: Floats, levels: Octets) -> None:
    """Filter a row along itself, into four `levels` for each pixel. `xs` are places in `blended`."""
    taps = len(weights) // len(xs)
    if channels == 3 and taps == 3:  # the commonest cases, for which the compiler unrolls the taps
        _weigh_pixels(blended, xs, weights, 3, 3, quads)
    elif channels == 3 and taps == 4:
        _weigh_pixels(blended, xs, weights, 4, 3, quads)
    else:
        _weigh_pixels(blended, xs, weights, taps, channels, quads)
    for x in range(len(levels)):
        levels[x] = np.int32(np.rint(quads[x]))


@inner_loop
def _deal(words: Words, table: Floats, line: Array, out: Planes, box: Box, y: int) -> None:
    """Each of `words` holds a pixel's levels. Shifting them out vectorises, where a stride of four would not."""
    for channel in range(len(out)):
        shift = np.uint32(8 * table[CHANNEL, channel])
        mean, gain = table[MEAN, channel], table[GAIN, channel]
        for x in range(len(words)):
            line[x] = (np.float32(np.uint8(words[x] >> shift)) - mean) * gain
        copy_into(out[channel, y, box[0] :], line, box[2] - box[0])


@helper
def _filter(rows: Octets, out: Planes, box: Box, x_taps: Taps, y_taps: Taps, table: Floats) -> None:
    """Any number of taps. Rows go first, because that pass vectorises and leaves the other less to do."""
    xs, x_weights = x_taps
    ys, y_weights = y_taps
    channels = len(out)
    first, last = min(xs[0], xs[-1]), max(xs[0], xs[-1]) + x_weights.shape[1]
    count = (last - first) * channels
    # The last pixel is read as a vector of four. Where a row has more, the blend goes on to a whole vector.
    blended = aligned(whole_vectors(count) + 4, np.float32)
    blend = blended[: min(whole_vectors(count), rows.shape[1] - first * channels)]
    padded = whole_vectors(len(xs))
    quads, words, line = aligned(4 * padded, np.float32), aligned(padded, np.uint32), aligned(padded, out.dtype)
    levels = words.view(np.uint8)
    starts = np.empty(len(xs), np.int64)
    for x in range(len(xs)):
        starts[x] = (xs[x] - first) * channels
    weights = x_weights.reshape(-1)
    for y in range(len(ys)):
        for row in range(ys[y], ys[min(y + 1, len(ys) - 1)]):
            _ask_for(rows, row + y_weights.shape[1] + _AHEAD, first * channels, last * channels)
        _blend_many_rows(rows, ys[y], first * channels, y_weights[y], blend)
        _narrow_row(blended, starts, weights, channels, quads, levels)
        _deal(words, table, line, out, box, box[1] + y)


@inner_loop
def _copy(rows: Octets, out: Planes, box: Box, x: int, y: int, x_step: int, y_step: int, table: Floats) -> None:
    """No resizing: the top left of `box` is source pixel (x, y), and the steps are 1 or -1."""
    left, top, right, bottom = box
    channels = len(out)
    for channel in range(channels):
        start = x * channels + int(table[CHANNEL, channel])
        mean, gain = table[MEAN, channel], table[GAIN, channel]
        for row in range(bottom - top):
            for column in range(right - left):
                level = rows[np.uint64(y + row * y_step), np.uint64(start + column * x_step * channels)]
                out[channel, np.uint64(top + row), np.uint64(left + column)] = (np.float32(level) - mean) * gain


@inner_loop
def _fill_around(plane: Array, outer: Box, inner: Box, value: np.float32) -> None:
    """Fill `outer` but for `inner`."""
    for y in range(outer[1], outer[3]):
        gap_start, gap_stop = (inner[0], inner[2]) if inner[1] <= y < inner[3] else (outer[2], outer[2])
        for x in range(outer[0], gap_start):
            plane[y, np.uint64(x)] = value
        for x in range(gap_stop, outer[2]):
            plane[y, np.uint64(x)] = value


@helper
def _box(corners: Array, within: Box) -> Box:
    left = min(max(int(corners[0]), within[0]), within[2])
    top = min(max(int(corners[1]), within[1]), within[3])
    right = min(max(int(corners[2]), left), within[2])
    bottom = min(max(int(corners[3]), top), within[3])
    return left, top, right, bottom


@helper
def _whole(out: Array) -> Box:
    zero: int = np.int64(0)  # type: ignore[assignment]  # a literal 0 is another type to numba, and compiles twice
    return zero, zero, out.shape[3], out.shape[2]


@helper
def _copied_from(origin: float, step: float, start: int, stop: int, size: int) -> int:
    """If outputs `start` to `stop` are whole pixels of a source of `size`, the first of those; else -1."""
    first = origin + (start + 0.5) * step - 0.5
    last = origin + (stop - 0.5) * step - 0.5
    is_inside = min(first, last) >= 0 and max(first, last) < size
    return int(first) if abs(step) == 1 and is_inside and first == int(first) else -1


@kernel
def paint(sources: Pixels, placements: Doubles, out: Array, table: Floats, is_over: bool) -> None:
    """Write each `out[i]` [C, H, W] as `placements[i]` says, from `sources[i]` [h, w, C] or the only source.

    If it `is_over` other layers, it writes only the content. Otherwise it writes every pixel.
    """
    _, height, width, channels = sources.shape
    whole = _whole(out)
    for i in range(len(placements)):
        rows = sources[min(i, len(sources) - 1)].reshape(height, width * channels)
        placement, target = placements[i], out[i]
        frame = _box(placement[FRAME:], whole)
        content = _box(placement[CONTENT:], frame)
        left, top, right, bottom = content
        x, y = placement[ORIGIN], placement[ORIGIN + 1]
        x_step, y_step = placement[STEP], placement[STEP + 1]

        first_x = _copied_from(x, x_step, left, right, width)
        first_y = _copied_from(y, y_step, top, bottom, height)
        is_empty = left == right or top == bottom
        copies = first_x >= 0 and first_y >= 0
        has_two_taps = max(abs(x_step), abs(y_step)) <= 1 and min(height, width) > 1

        for channel in range(0 if is_over else channels):
            fill = (table[FILL, channel] - table[MEAN, channel]) * table[GAIN, channel]
            _fill_around(target[channel], whole, frame, np.float32(0))
            _fill_around(target[channel], frame, content, fill)
        if is_empty:
            continue
        if copies:
            _copy(rows, target, content, first_x, first_y, int(x_step), int(y_step), table)
            continue
        x_taps = _triangle_taps(x, x_step, left, right - left, width)
        y_taps = _triangle_taps(y, y_step, top, bottom - top, height)
        if not (has_two_taps and channels == 3 and _enlarge(rows, target, content, x_taps, y_taps, table)):
            _filter(rows, target, content, x_taps, y_taps, table)


@kernel
def normalise_planes(raw: Octets, table: Floats, frames: Array, out: Floats) -> None:
    """Finish uint8 [B, C, H, W] whose channels are already in order. Outside `frames` [B, 4] it is 0."""
    whole = _whole(out)
    for i in range(len(out)):
        frame = _box(frames[i], whole)
        left, top, right, bottom = frame
        for channel in range(out.shape[1]):
            _fill_around(out[i, channel], whole, frame, np.float32(0))
            mean, gain = table[MEAN, channel], table[GAIN, channel]
            for y in range(top, bottom):
                for x in range(left, right):
                    out[i, channel, y, np.uint64(x)] = (np.float32(raw[i, channel, y, np.uint64(x)]) - mean) * gain
