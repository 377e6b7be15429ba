"""The pixel kernel for upright warps: crop, resize, flip, normalise and pad in one pass, into a batch's memory.

The filter is a triangle, widened when it shrinks, as in Pillow's and torchvision's antialiased bilinear.
Values are rounded to whole levels before they are normalised, so uint8 and float batches hold one picture.

Rows are reached by their places in flat memory, and not by slices. A slice is slow to compile, and counting its
references would make the core wait for every line that it has streamed.
"""

import numpy as np

from ..core.arrays import Array, Doubles, Floats, Indices, Octets, Pixels
from ..core.kernels import as_int, helper, inner_loop, kernel
from ..geometry.grid import Box
from .simd import (
    LINE,
    Lanes,
    aligned,
    channel_at,
    copy_into,
    deliver,
    fence,
    lanes_at,
    lanes_of,
    pixels_at,
    prefetch,
    put_lanes,
    to_boundary,
    whole_vectors,
)

Taps = tuple[Indices, Floats, int]  # for each output, its first source pixel and its weights; how many each has
Planes = Array  # [C, H, W] of the output, uint8 or float32

# A placement is a float64 row. Output coordinate u shows source coordinate ORIGIN + u * STEP, so a
# negative step flips. The picture fills the CONTENT rectangle; the rest of FRAME is the fill; beyond is 0.
ORIGIN, STEP, CONTENT, FRAME, PLACEMENT_SIZE = 0, 2, 4, 8, 12

# A channel table is float32 [4, channels]: output channel c is (source[CHANNEL] - MEAN) * GAIN.
# For uint8 those two must be 0 and 1.
CHANNEL, MEAN, GAIN, FILL = range(4)

_AHEAD = 4  # rows. A picture that was decoded some steps ago has left the caches, so they are asked for early.
_ZERO = np.float32(0)
_LANES = 16  # floats in a cache line


@helper
def _triangle_taps(origin: float, step: float, first: int, stop: int, size: int) -> Taps:
    """For the outputs from `first` to `stop`, in a source of `size`."""
    reach = max(abs(step), 1.0)
    taps = min(as_int(np.ceil(2 * reach)), size)
    starts = np.empty(stop - first, np.int64)
    weights = np.empty(len(starts) * taps, np.float32)
    for i in range(len(starts)):
        centre = min(max(origin + (first + i + 0.5) * step - 0.5, -0.49), size - 0.51)
        start = max(min(as_int(np.floor(centre - reach)) + 1, size - taps), 0)
        total = 0.0
        for tap in range(taps):
            weight = np.float32(max(1 - abs(start + tap - centre) / reach, 0.0))
            weights[i * taps + tap] = weight
            total += np.float64(weight)
        for at in range(i * taps, (i + 1) * taps):
            weights[at] /= total
        starts[i] = start
    return starts, weights, taps


@inner_loop
def _ask_for(source: Pixels, start: int, count: int) -> None:
    for at in range(start, start + count, LINE):
        prefetch(source, at)


@inner_loop
def _begin_row(out: Planes, channel: int, y: int, box: Box) -> int:
    """The place where row `y` of `box` starts. A later row's ends are asked for, as those lines are not streamed."""
    at = (channel * out.shape[1] + box[1] + y) * out.shape[2] + box[0]
    later = at + _AHEAD * out.shape[2]
    prefetch(out, later)
    prefetch(out, later + box[2] - box[0] - 1)
    return at


@inner_loop
def _widen_row(octets: Octets, row: int, starts: Indices, places: Octets, shares: Floats, out: Floats, at: int) -> None:
    """Interpolate the RGB pixels from `octets[row]` into three planes of `out`, from `at`.

    The left neighbours of four outputs lie within five pixels: at their `places`, from their entry in `starts`.
    """
    width = len(shares)
    for eighth in range(width // 8):
        x = 8 * eighth
        first, second = row + starts[np.uint64(2 * eighth)], row + starts[np.uint64(2 * eighth + 1)]
        lefts = pixels_at(octets, first, second, places, 4 * x)
        rights = pixels_at(octets, first + 3, second + 3, places, 4 * x)
        share = lanes_at(shares, x, 8)
        for channel in range(3):
            left = lefts[channel]
            put_lanes(out, at + channel * width + x, left + share * (rights[channel] - left))


@inner_loop
def _between(rows: Floats, above: int, below: int, share: float) -> Lanes:
    upper = lanes_at(rows, above, _LANES)
    return upper + (lanes_at(rows, below, _LANES) - upper) * share


@inner_loop
def _deliver_between(
    rows: Floats, above: int, below: int, share: float, mean: float, gain: float, out: Planes, at: int, width: int
) -> None:
    """Blend two of `rows` into one of `out`. Its ends are left until last, to keep this busiest of loops short."""
    head = min(to_boundary(out, at, _LANES) % _LANES, width)
    lines = (width - head) // _LANES
    for line in range(lines):
        x = head + line * _LANES
        deliver(out, at + x, _between(rows, above + x, below + x, share), mean, gain, _LANES)
    end = head + lines * _LANES
    for x, wanted in ((as_int(0), head), (end, width - end)):
        if wanted:
            deliver(out, at + x, _between(rows, above + x, below + x, share), mean, gain, wanted)


@helper
def _enlarge(source: Pixels, out: Planes, box: Box, x_taps: Taps, y_taps: Taps, table: Floats) -> None:
    """Two taps each way on RGB. Columns go first, because there are fewer source rows than output rows."""
    xs, x_weights, _ = x_taps
    ys, y_weights, _ = y_taps
    width, stride = len(xs), source.shape[1] * 3
    first, count = 3 * min(xs[0], xs[-1]), 3 * (abs(xs[-1] - xs[0]) + 2)  # a row's bytes that show
    padded = (width + 7) // 8 * 8
    starts, shares, places = np.empty(padded // 4, np.int64), aligned(padded, np.float32), aligned(4 * padded, np.uint8)
    for x in range(padded):
        own = min(x, width - 1)
        least = min(xs[own & ~3], xs[min(own | 3, width - 1)])
        starts[x // 4], shares[x] = 3 * least - first, x_weights[2 * own + 1]
        for channel in range(3):
            places[4 * x + channel] = 3 * (xs[own] - least) + channel
    roomy = aligned(count + 16, np.uint8)  # for a row whose last vector would pass the source's end
    widened = aligned(6 * padded + _LANES, np.float32)  # the latest even source row, then the latest odd
    held = -2  # the upper of those two
    for y in range(len(ys)):
        top = ys[y]
        for needed in range(top, top + 2):
            if not held <= needed <= held + 1:
                start, at = needed * stride + first, needed % 2 * 3 * padded
                _ask_for(source, start + _AHEAD * stride, count)
                if start + len(roomy) <= source.size:
                    _widen_row(source, start, starts, places, shares, widened, at)
                else:
                    copy_into(roomy, 0, source, start, count)
                    _widen_row(roomy, as_int(0), starts, places, shares, widened, at)
        held, share = top, y_weights[2 * y + 1]
        for channel in range(3):
            plane, mean, gain = as_int(table[CHANNEL, channel]), table[MEAN, channel], table[GAIN, channel]
            above, below = (top % 2 * 3 + plane) * padded, ((top + 1) % 2 * 3 + plane) * padded
            at = _begin_row(out, channel, y, box)
            _deliver_between(widened, above, below, share, mean, gain, out, at, width)


@inner_loop
def _blend_rows(source: Pixels, start: int, count: int, weights: Floats, first: int, taps: int, out: Floats) -> None:
    """Weigh `count` bytes from `start`, and those under them, by the `weights` from `first`."""
    while taps > 1 and weights[first + taps - 1] == 0:
        taps -= 1
    stride = source.shape[1] * source.shape[2]
    x, room = 0, source.size - start - (taps - 1) * stride  # no vector may pass the source's end
    while x < count and x + 32 <= room:
        total = lanes_at(source, start + x, 32) * weights[first]
        for tap in range(1, taps):
            total = total + lanes_at(source, start + tap * stride + x, 32) * weights[np.uint64(first + tap)]
        put_lanes(out, x, total)
        x += 32
    while x < count:
        level = lanes_of(0, 1)
        for tap in range(taps):
            level = level + lanes_at(source, start + tap * stride + x, 1) * weights[first + tap]
        put_lanes(out, x, level)
        x += 1


@inner_loop
def _weigh_pixels(blended: Floats, starts: Indices, weights: Floats, taps: int, channels: int, quads: Floats) -> None:
    """All of a pixel's channels are weighed at once, as a vector of four."""
    for x in range(len(starts)):
        start, at = starts[x], np.uint64(x * taps)
        total = lanes_at(blended, start, 4) * weights[at]
        for tap in range(1, taps):
            total = total + lanes_at(blended, start + tap * channels, 4) * weights[at + np.uint64(tap)]
        put_lanes(quads, 4 * x, total)


@helper
def _filter(source: Pixels, out: Planes, box: Box, x_taps: Taps, y_taps: Taps, table: Floats) -> None:
    """Any number of taps. Rows go first, because that pass vectorises and leaves the other less to do."""
    xs, x_weights, across = x_taps
    ys, y_weights, down = y_taps
    width, channels = len(xs), len(out)
    stride = source.shape[1] * channels
    first, count = channels * min(xs[0], xs[-1]), channels * (abs(xs[-1] - xs[0]) + across)  # a row's bytes that show
    padded = whole_vectors(width)
    blended = aligned(whole_vectors(count) + 4, np.float32)  # the last pixel is read as a vector of four
    quads, levels = aligned(4 * padded, np.float32), aligned(4 * (padded + _LANES), np.uint8)
    for x in range(width):
        xs[x] = xs[x] * channels - first
    for y in range(len(ys)):
        top = ys[y]
        for row in range(top, ys[min(y + 1, len(ys) - 1)]):
            _ask_for(source, (row + down + _AHEAD) * stride + first, count)
        _blend_rows(source, top * stride + first, count, y_weights, y * down, down, blended)
        if channels == 3 and across == 3:  # the commonest cases, for which the compiler unrolls the taps
            _weigh_pixels(blended, xs, x_weights, as_int(3), as_int(3), quads)
        elif channels == 3 and across == 4:
            _weigh_pixels(blended, xs, x_weights, as_int(4), as_int(3), quads)
        else:
            _weigh_pixels(blended, xs, x_weights, across, channels, quads)
        for x in range(0, len(quads), 32):
            put_lanes(levels, x, lanes_at(quads, x, 32))
        for channel in range(channels):
            plane, mean, gain = as_int(table[CHANNEL, channel]), table[MEAN, channel], table[GAIN, channel]
            at = _begin_row(out, channel, y, box)
            x, wanted = 0, to_boundary(out, at, _LANES)
            while x < width:
                deliver(out, at + x, channel_at(levels, 4 * x, _LANES, plane), mean, gain, min(wanted, width - x))
                x, wanted = x + wanted, _LANES


@inner_loop
def _copy(source: Pixels, out: Planes, box: Box, x: int, y: int, x_step: int, y_step: int, table: Floats) -> None:
    """No resizing: the top left of `box` is source pixel (x, y), and the steps are 1 or -1."""
    left, top, right, bottom = box
    for channel in range(len(out)):
        plane, mean, gain = np.uint64(table[CHANNEL, channel]), table[MEAN, channel], table[GAIN, channel]
        for row in range(bottom - top):
            for column in range(right - left):
                level = source[np.uint64(y + row * y_step), np.uint64(x + column * x_step), plane]
                out[channel, np.uint64(top + row), np.uint64(left + column)] = (np.float32(level) - mean) * gain


@inner_loop
def _fill(out: Planes, channel: int, box: Box, level: np.float32, mean: np.float32, gain: np.float32) -> None:
    width = box[2] - box[0]
    for y in range(box[3] - box[1] if width else 0):
        at = _begin_row(out, channel, y, box)
        x, wanted = 0, to_boundary(out, at, _LANES)
        while x < width:
            deliver(out, at + x, lanes_of(level, _LANES), mean, gain, min(wanted, width - x))
            x, wanted = x + wanted, _LANES


@inner_loop
def _fill_around(
    out: Planes, channel: int, outer: Box, inner: Box, level: np.float32, mean: np.float32, gain: np.float32
) -> None:
    """Fill `outer` but for `inner`."""
    left, top, right, bottom = outer
    above, below = (left, top, right, inner[1]), (left, inner[3], right, bottom)
    before, after = (left, inner[1], inner[0], inner[3]), (inner[2], inner[1], right, inner[3])
    for side in (above, before, after, below):
        _fill(out, channel, side, level, mean, gain)


@inner_loop
def _box(corners: Array, row: int, column: int, within: Box) -> Box:
    """The four numbers from there, kept `within` another."""
    left = min(max(as_int(corners[row, column]), within[0]), within[2])
    top = min(max(as_int(corners[row, column + 1]), within[1]), within[3])
    right = min(max(as_int(corners[row, column + 2]), left), within[2])
    bottom = min(max(as_int(corners[row, column + 3]), top), within[3])
    return left, top, right, bottom


@inner_loop
def _whole(out: Array) -> Box:
    return as_int(0), as_int(0), out.shape[3], out.shape[2]


@inner_loop
def _copied_from(origin: float, step: float, start: int, stop: int, size: int) -> int:
    """If outputs `start` to `stop` are whole pixels of a source of `size`, the first of those; else -1."""
    first = origin + (start + 0.5) * step - 0.5
    last = origin + (stop - 0.5) * step - 0.5
    is_inside = min(first, last) >= 0 and max(first, last) < size
    return as_int(first) if abs(step) == 1 and is_inside and first == np.floor(first) else -1


@kernel
def paint(sources: Pixels, placements: Doubles, out: Array, table: Floats, is_over: bool) -> None:
    """Write each `out[i]` [C, H, W] as `placements[i]` says, from `sources[i]` [h, w, C] or the only source.

    If it `is_over` other layers, it writes only the content. Otherwise it writes every pixel.
    Nothing is checked: the arrays must be contiguous and agree on C, which is 1 or 3, and each placement needs a slot.
    """
    _, height, width, channels = sources.shape
    whole = _whole(out)
    for i in range(len(placements)):
        source, target = sources[min(i, len(sources) - 1)], out[i]
        frame = _box(placements, i, as_int(FRAME), whole)
        content = _box(placements, i, as_int(CONTENT), frame)
        left, top, right, bottom = content
        x, y = placements[i, ORIGIN], placements[i, ORIGIN + 1]
        x_step, y_step = placements[i, STEP], placements[i, STEP + 1]

        for channel in range(0 if is_over else channels):
            _fill_around(target, channel, whole, frame, _ZERO, _ZERO, _ZERO)
            _fill_around(
                target, channel, frame, content, table[FILL, channel], table[MEAN, channel], table[GAIN, channel]
            )
        if left == right or top == bottom:
            continue
        first_x = _copied_from(x, x_step, left, right, width)
        first_y = _copied_from(y, y_step, top, bottom, height)
        if first_x >= 0 and first_y >= 0:
            _copy(source, target, content, first_x, first_y, as_int(x_step), as_int(y_step), table)
            continue
        x_taps = _triangle_taps(x, x_step, left, right, width)
        y_taps = _triangle_taps(y, y_step, top, bottom, height)
        if channels == 3 and max(abs(x_step), abs(y_step)) <= 1 and min(height, width) > 1:
            _enlarge(source, target, content, x_taps, y_taps, table)
        else:
            _filter(source, target, content, x_taps, y_taps, table)
    fence()


@kernel
def normalise_planes(raw: Octets, table: Floats, frames: Array, out: Floats) -> None:
    """Finish uint8 [B, C, H, W] whose channels are already in order. Outside `frames` [B, 4] it is 0."""
    whole = _whole(out)
    for i in range(len(out)):
        frame = _box(frames, i, as_int(0), whole)
        left, top, right, bottom = frame
        for channel in range(out.shape[1]):
            _fill_around(out[i], channel, whole, frame, _ZERO, _ZERO, _ZERO)
            mean, gain = table[MEAN, channel], table[GAIN, channel]
            for y in range(top, bottom):
                for x in range(left, right):
                    out[i, channel, y, np.uint64(x)] = (np.float32(raw[i, channel, y, np.uint64(x)]) - mean) * gain
    fence()
