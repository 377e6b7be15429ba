"""The usual PNG, of 8 bits and not interlaced, in half the time that libpng takes.

libdeflate inflates it and verifies its checksum. Anything unusual or damaged is left to OpenCV.
"""

import struct

import numpy as np

from ..core.arrays import Octets, Pixels
from ..core.kernels import inner_loop, kernel

_CHANNELS = {0: 1, 2: 3, 6: 4}  # by colour type: gray, RGB and RGBA
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_FIRST_CHUNK = 8


@inner_loop
def _predicted(kind: int, left: np.int32, above: np.int32, corner: np.int32) -> np.int32:
    if kind == _SUB:
        return left
    if kind == _AVERAGE:
        return np.int32((left + above) >> 1)
    # Paeth's choice of the nearest to left + above - corner, in a form that compiles without branches.
    low, high = min(left, above), max(left, above)
    lean = np.int32(3 * corner - left - above)
    return high if lean <= low else low if lean >= high else corner


@inner_loop
def _undo_gray(kind: int, filtered: Octets, above: Octets, out: Octets) -> None:
    level = corner = np.int32(0)
    for x in range(len(out)):
        level = np.int32(np.uint8(filtered[x] + _predicted(kind, level, np.int32(above[x]), corner)))
        out[x], corner = level, np.int32(above[x])


@inner_loop
def _undo_colour(kind: int, filtered: Octets, step: int, above: Octets, out: Octets) -> None:
    """Each channel depends only on itself, so the three run side by side, and alpha is skipped."""
    red = green = blue = red_corner = green_corner = blue_corner = np.int32(0)
    for x in range(len(out) // 3):
        at, to = step * x, 3 * x
        red_above, green_above, blue_above = np.int32(above[to]), np.int32(above[to + 1]), np.int32(above[to + 2])
        red = np.int32(np.uint8(filtered[np.uint64(at)] + _predicted(kind, red, red_above, red_corner)))
        green = np.int32(np.uint8(filtered[np.uint64(at + 1)] + _predicted(kind, green, green_above, green_corner)))
        blue = np.int32(np.uint8(filtered[np.uint64(at + 2)] + _predicted(kind, blue, blue_above, blue_corner)))
        out[to], out[to + 1], out[to + 2] = red, green, blue
        red_corner, green_corner, blue_corner = red_above, green_above, blue_above


@inner_loop
def _undo_upwards(filtered: Octets, step: int, above: Octets, out: Octets) -> None:
    if step < 4:
        for x in range(len(out)):
            out[x] = filtered[x] + above[x]
        return
    for x in range(len(out) // 3):
        for channel in range(3):
            out[3 * x + channel] = filtered[4 * x + channel] + above[3 * x + channel]


@kernel
def _unfilter(rows: Octets, step: int, zeros: Octets, out: Octets) -> bool:
    """Each of `rows` starts with its kind of filter, and has `step` bytes a pixel. False is for an unknown kind."""
    for y in range(len(rows)):
        kind, filtered, above = int(rows[y, 0]), rows[y, 1:], out[y - 1] if y else zeros
        if kind > _PAETH:
            return False
        if kind in (_NONE, _UP):
            _undo_upwards(filtered, step, above if kind == _UP else zeros, out[y])
        elif step == 1:
            _undo_gray(kind, filtered, above, out[y])
        else:
            _undo_colour(kind, filtered, step, above, out[y])
    return True


def _compressed(data: bytes) -> bytes | None:
    """None if the file is cut short."""
    view, at = memoryview(data), _FIRST_CHUNK
    parts: list[memoryview] = []
    while at + 12 <= len(data):
        size, name = struct.unpack_from(">I4s", data, at)
        if name == b"IEND":
            return b"".join(parts)
        if name == b"IDAT":
            parts.append(view[at + 8 : at + 8 + size])
        at += size + 12
    return None


def decode(data: bytes) -> Pixels | None:
    """Gray or RGB, without any alpha. None leaves the file to another decoder. Its header must have been accepted."""
    from imagecodecs import DeflateError, deflate_decode

    width, height, depth, colour_type, _, _, is_interlaced = struct.unpack_from(">II5B", data, 16)
    step = _CHANNELS.get(colour_type)
    if depth != 8 or step is None or is_interlaced or not (compressed := _compressed(data)):
        return None
    rows, channels = np.empty((height, 1 + width * step), np.uint8), min(step, 3)
    try:
        if len(deflate_decode(compressed, out=rows.reshape(-1).data)) != rows.size:
            return None
    except DeflateError:
        return None
    out = np.empty((height, width * channels), np.uint8)
    return out.reshape(height, width, channels) if _unfilter(rows, step, np.zeros_like(out[0]), out) else None
