"""The pixel kernel for upright warps: crop, resize, flip, normalise and pad in one pass, into a batch's memory.

The filter is a triangle, widened when it shrinks, as in Pillow's and torchvision's antialiased bilinear.
Values are rounded to whole levels before they are normalised, so uint8 and float batches hold one picture.

Indices are cast to `np.uint64` in inner loops, which spares numba's test for negative ones.
"""

import numpy as np

from ..core.arrays import Array, Doubles, Floats, Indices, Octets, Pixels, Words
from ..core.kernels import helper, inner_loop, kernel
from .simd import (
    LINE,
    aligned,
    copy_into,
    fence,
    lanes_at,
    plus,
    prefetch,
    put_lanes,
    stream_line,
    times,
    whole_vectors,
    word_at,
)

Box = tuple[int, int, int, int]  # left, top, right, bottom
Taps = tuple[Indices, Floats]  # for each output, its first source pixel and the weights from there on
Planes = Array  # [C, H, W] of the output, uint8 or float32

# A placement is a float64 row. Output coordinate u shows source coordinate ORIGIN + u * STEP, so a
# negative step flips. The picture fills the CONTENT rectangle; the rest of FRAME is the fill; beyond is 0.
ORIGIN, STEP, CONTENT, FRAME, PLACEMENT_SIZE = 0, 2, 4, 8, 12

# A channel table is float32 [4, channels]: output channel c is (source[CHANNEL] - MEAN) * GAIN.
CHANNEL, MEAN, GAIN, FILL = range(4)

_AHEAD = 4  # rows. A picture that was decoded some steps ago has left the caches, so they are asked for early.
_BAND = 4  # rows that are gathered before they are streamed out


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
def _widen_row(
    row: Octets, starts: Array, shares: Floats, octets: Octets, pairs: Array, halves: Words, planes: Floats
) -> None:
    """Interpolate an RGB `row` into three `planes`.

    Gathering is the one step that cannot vectorise, so it moves both neighbours of an output as one word of `pairs`.
    Those are then read through the view `halves`, of which a vector holds twice as many.
    """
    copy_into(octets, row, len(octets) - 2)  # because the last word reaches two bytes past its pixels
    for x in range(len(starts)):
        pairs[x] = word_at(octets, starts[x])
    for x in range(len(starts)):
        before = halves[2 * x]
        after = np.uint32(before >> np.uint32(24) | halves[2 * x + 1] << np.uint32(8))
        for channel in range(3):
            left = np.float32(np.uint8(before >> 8 * channel))
            right = np.float32(np.uint8(after >> 8 * channel))
            planes[channel, x] = left + shares[x] * (right - left)


@inner_loop
def _blend_rows(
    widened: Floats, upper: int, share: float, table: Floats, line: Array, out: Planes, box: Box, y: int
) -> None:
    for channel in range(3):
        plane = int(table[CHANNEL, channel])
        mean, gain = table[MEAN, channel], table[GAIN, channel]
        above, below = widened[upper, plane], widened[1 - upper, plane]
        for x in range(len(line)):
            line[x] = (np.rint(above[x] + share * (below[x] - above[x])) - mean) * gain
        copy_into(out[channel, y, box[0] :], line, box[2] - box[0])


@inner_loop
def _stream(source: Array, out: Array) -> None:
    """A batch is larger than the caches. Ordinary stores would read each line first, and evict the decoder's."""
    step = LINE // out.itemsize
    head = min(len(out), int(-np.int64(out.ctypes.data) % LINE // out.itemsize))
    end = head + (len(out) - head) // step * step
    for x in range(head):
        out[x] = source[x]
    for x in range(head, end, step):
        stream_line(out, source, x)
    for x in range(end, len(out)):
        out[x] = source[x]


@helper
def _enlarge(rows: Octets, out: Planes, box: Box, x_taps: Taps, y_taps: Taps, table: Floats, streams: bool) -> None:
    """Two taps each way on RGB. Columns go first, because there are fewer source rows than output rows.

    If it `streams`, it writes whole rows, a band at a time, with the margins that the first row already has.
    """
    xs, x_weights = x_taps
    ys, y_weights = y_taps
    first, last = min(xs[0], xs[-1]), max(xs[0], xs[-1]) + 2
    padded = whole_vectors(len(xs))
    starts = np.empty(padded, np.uint32)
    shares = aligned(padded, np.float32)
    for x in range(padded):
        starts[x] = 3 * (xs[min(x, len(xs) - 1)] - first)
        shares[x] = x_weights[min(x, len(xs) - 1), 1]
    octets = np.empty(3 * (last - first) + 2, np.uint8)
    pairs, line = aligned(padded, np.uint64), aligned(padded, out.dtype)
    halves = pairs.view(np.uint32)
    widened = aligned(6 * padded, np.float32).reshape(
        2, 3, padded
    )  # the latest even source row, and the latest odd one
    held = np.empty(2, np.int64)  # their numbers
    held[0] = held[1] = -1

    width = out.shape[2]
    band = np.empty((3, _BAND, width), out.dtype)
    for channel in range(3 if streams else 0):
        for y in range(_BAND):
            for x in range(width):
                band[channel, y, x] = out[channel, box[1], x]
    bands, planes = band.reshape(3, -1), out.reshape(3, -1)
    for y in range(len(ys)):
        for source in range(ys[y], ys[y] + 2):
            if held[source & 1] != source:
                _ask_for(rows, source + _AHEAD, 3 * first, 3 * last)
                _widen_row(rows[source, 3 * first :], starts, shares, octets, pairs, halves, widened[source & 1])
                held[source & 1] = source
        target, row = (band, y % _BAND) if streams else (out, box[1] + y)
        _blend_rows(widened, ys[y] & 1, y_weights[y, 1], table, line, target, box, row)
        if streams and (y % _BAND == _BAND - 1 or y == len(ys) - 1):
            top, bottom = box[1] + y - y % _BAND, box[1] + y + 1
            for channel in range(3):
                _stream(bands[channel], planes[channel, top * width : bottom * width])
    fence()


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
def _fill_around(plane: Array, outer: Box, inner: Box, value: np.float32, skipped: tuple[int, int]) -> None:
    """Fill `outer` but for `inner`, and but for the rows in the range `skipped`."""
    for y in range(outer[1], outer[3]):
        if skipped[0] <= y < skipped[1]:
            continue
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
        enlarges = has_two_taps and channels == 3 and not copies and not is_empty

        skipped = (top + 1, bottom if enlarges else top)  # `_enlarge` repeats the first row's margins
        for channel in range(0 if is_over else channels):
            fill = (table[FILL, channel] - table[MEAN, channel]) * table[GAIN, channel]
            _fill_around(target[channel], whole, frame, np.float32(0), skipped)
            _fill_around(target[channel], frame, content, fill, skipped)
        if is_empty:
            continue
        if copies:
            _copy(rows, target, content, first_x, first_y, int(x_step), int(y_step), table)
            continue
        x_taps = _triangle_taps(x, x_step, left, right - left, width)
        y_taps = _triangle_taps(y, y_step, top, bottom - top, height)
        if enlarges:
            _enlarge(rows, target, content, x_taps, y_taps, table, not is_over)
        else:
            _filter(rows, target, content, x_taps, y_taps, table)


@kernel
def normalise_planes(raw: Octets, table: Floats, frames: Array, out: Floats) -> None:
    """Finish uint8 [B, C, H, W] whose channels are already in order. Outside `frames` [B, 4] it is 0."""
    whole = _whole(out)
    for i in range(len(out)):
        frame = _box(frames[i], whole)
        left, top, right, bottom = frame
        for channel in range(out.shape[1]):
            _fill_around(out[i, channel], whole, frame, np.float32(0), (whole[0], whole[0]))
            mean, gain = table[MEAN, channel], table[GAIN, channel]
            for y in range(top, bottom):
                for x in range(left, right):
                    out[i, channel, y, np.uint64(x)] = (np.float32(raw[i, channel, y, np.uint64(x)]) - mean) * gain
