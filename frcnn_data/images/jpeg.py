"""JPEG files: their header, and a decode that tells harmless oddities from damage."""

import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import simplejpeg

from ..core.arrays import Pixels

START = b"\xff\xd8"
_END = b"\xff\xd9"
_SEGMENT_MARKERS = frozenset([*range(0xC0, 0xD0), *range(0xDA, 0xFF)])
_MARKER = re.compile(rb"\xff[%s]" % bytes(sorted(_SEGMENT_MARKERS)))
_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0xd9")

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_SEQUENTIAL = (0xC0, 0xC1)
_LOSSLESS = 0xC3
_READABLE = (*_SEQUENTIAL, 0xC2, _LOSSLESS, 0xC9, 0xCA)
_SCAN, _RESTART_INTERVAL, _FIRST_APPLICATION, _EXIF, _ADOBE = 0xDA, 0xDD, 0xE0, 0xE1, 0xEE
_LOOKAHEAD = 32  # bytes: what the decoder reads past its last block, and zeros that end a scan by chance


class Frame(NamedTuple):
    """What a JPEG's header says."""

    width: int
    height: int
    exif: bytes
    precision: int
    process: int  # the marker that tells baseline, progressive, lossless and others apart

    @property
    def is_lossless(self) -> bool:
        return self.process == _LOSSLESS

    @property
    def unsupported(self) -> str | None:
        """What kind of JPEG it is, if it is valid but cannot be read."""
        if self.precision != 8 and 2 <= self.precision <= 16:
            return f"a {self.precision}-bit JPEG"
        return None if self.process in _READABLE else "a hierarchical or arithmetic lossless JPEG"


def _segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The marker, start and end of each header segment, up to the first scan's. Stray bytes are passed over."""
    start = 2
    last = len(data) - 4
    while start <= last:
        marker = data[start + 1]
        if data[start] != 0xFF or marker not in _SEGMENT_MARKERS:
            found = _MARKER.search(data, start)
            start = found.start() if found else len(data)
            continue
        end = start + 2 + (data[start + 2] << 8 | data[start + 3])
        yield marker, start, end
        if marker == _SCAN:
            return
        start = end


def read_frame(data: bytes) -> Frame | None:
    """None if `data` ends before its header does."""
    exif = b""
    for marker, start, end in _segments(data):
        if marker == _EXIF and not exif and data.startswith(b"Exif", start + 4):
            exif = data[start + 4 : end]
        elif marker in _FRAMES and start + 9 <= len(data):
            precision, height, width = struct.unpack_from(">BHH", data, start + 4)
            return Frame(width, height, exif, precision, marker)
    return None


def _tidied(data: bytes) -> bytes:
    """The same picture without what the strict decoder objects to needlessly. The scan itself is untouched."""
    parts = [START]
    is_sequential = False
    end = 2
    for marker, start, end in _segments(data):
        is_sequential |= marker in _SEQUENTIAL
        if marker == _SCAN and is_sequential:
            parts.append(data[start : end - 3] + b"\x00\x3f\x00")  # some phones zero these unused fields
        elif marker < _FIRST_APPLICATION or marker == _ADOBE:
            parts.append(data[start:end])
    # A progressive file that lacks its end marker may have lost whole scans, and would decode blurred.
    return b"".join([*parts, data[end:], _END if is_sequential or _is_refined(data) else b""])


def _is_refined(data: bytes) -> bool:
    """Whether a progressive file holds the scans that complete every component's coefficients."""
    first_scan = next((start for marker, start, _ in _segments(data) if marker == _SCAN), len(data))
    scans = data[first_scan:]
    seen: set[int] = set()
    complete: set[int] = set()
    for scan in re.finditer(rb"\xff\xda\x00[\x08\x0a\x0c\x0e]", scans):
        fields = scans[scan.end() : scan.end() + scan[0][3] - 2]
        components = fields[1:-3:2]
        seen.update(components)
        if len(fields) > 3 and fields[-2] == 63 and fields[-1] & 15 == 0:
            complete.update(components)
    return seen == complete


def _is_whole(header: bytes, scan: bytes) -> bool:
    """Whether `scan` decodes cleanly, but for padding of `00` or `ff 00` after its last block."""
    try:
        simplejpeg.decode_jpeg(header + scan + _END, "GRAY", min_width=1, min_height=1)
    except ValueError as error:
        if not (surplus := _SURPLUS.search(str(error))):
            return False
        scan = scan.rstrip(b"\xff")  # fill bytes, which are legal and not counted
        padding = len(scan) - len(scan.rstrip(b"\0\xff"))
        # If much less is left over, the zeros stand where data was lost, and were decoded as blocks.
        return 0 <= padding - int(surplus[1]) <= _LOOKAHEAD
    return True


def _restart_intervals(data: bytes, scan: bytes) -> list[tuple[bytes, bytes]]:
    """Each stretch between restart markers as a picture of its own, a header and a scan. Empty if any is lacking."""
    segments = [(marker, data[start:end]) for marker, start, end in _segments(data)]
    frame = next((segment for marker, segment in segments if marker in _SEQUENTIAL), b"")
    interval = next((int.from_bytes(segment[4:]) for marker, segment in segments if marker == _RESTART_INTERVAL), 0)
    samplings = frame[11::3] if len(frame) > 13 else b"\x11"  # a gray picture has blocks of 8 whatever it says
    unit_width = 8 * max(sampling >> 4 for sampling in samplings)
    unit_height = 8 * max(sampling & 15 for sampling in samplings)
    if len(frame) < 13 or not unit_height or not 0 < interval * unit_width < 65500:
        return []
    height, width = struct.unpack_from(">HH", frame, 5)
    units = -(-width // unit_width) * -(-height // unit_height)
    parts = _RESTART_MARKER.split(scan)
    stretches, markers = parts[::2], parts[1::2]
    is_in_order = all(marker[0] & 7 == number % 8 for number, marker in enumerate(markers))
    if len(stretches) != -(-units // interval) or not is_in_order:
        return []

    def header_for(count: int) -> bytes:
        strip = frame[:5] + struct.pack(">HH", unit_height, count * unit_width) + frame[9:]
        kept = [strip if marker in _SEQUENTIAL else part for marker, part in segments if marker != _RESTART_INTERVAL]
        return START + b"".join(kept)

    headers = [header_for(interval)] * len(markers) + [header_for(units - interval * len(markers))]
    return list(zip(headers, stretches, strict=True))


def _is_only_padded(data: bytes) -> bool:
    """Cameras pad a scan at its end, or before each restart marker.

    The decoder reports only its first complaint, so each stretch between markers is tried by itself.
    """
    scan_start = max(end for _, _, end in _segments(data))
    scan = data[scan_start:].partition(_END)[0]
    pieces = _restart_intervals(data, scan) or [(data[:scan_start], scan)]
    return all(_is_whole(header, stretch) for header, stretch in pieces)


def decode(data: bytes, gray: bool, width: int, height: int, reduction: int) -> Pixels:
    """The picture, whose header gives that size, made `reduction` times smaller. Damage raises ValueError.

    Never give it a lossless file: the decoder does not reduce those, and overruns the smaller buffer.
    """
    width, height = -(-width // reduction), -(-height // reduction)
    least = {"min_width": width, "min_height": height} if reduction > 1 else {}
    # It starts at an odd address: the decoder writes aligned rows around the caches, which slows painting.
    unaligned = np.empty(width * height * (1 if gray else 3) + 1, np.uint8)[1:]

    def pixels_of(data: bytes, strict: bool = True) -> Pixels:
        return simplejpeg.decode_jpeg(data, "GRAY" if gray else "RGB", buffer=unaligned, strict=strict, **least)

    try:
        return pixels_of(data)
    except ValueError:
        data = _tidied(data)
    try:
        return pixels_of(data)
    except ValueError as error:
        if "extraneous" not in str(error) or not _is_only_padded(data):
            raise
    return pixels_of(data, strict=False)
