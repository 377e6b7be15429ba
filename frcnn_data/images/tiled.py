"""Tiled TIFFs, of which any region is read without the rest. Their own tiles are called chunks here."""

import io
import math
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Self

import numpy as np

from ..core.arrays import Array, Pixels
from ..core.errors import ImageError
from ..core.files import unreadable
from ..geometry.grid import Box
from ..sources.seekable import ReadPart, Seekable
from ..sources.source import Status
from ..sources.sources import Sources
from . import tiff
from .levels import Bands, Levels, Samples, levels_for, spread_of, to_pixels

if TYPE_CHECKING:
    from tifffile import TiffPage

SUFFIXES = (".tif", ".tiff")
LARGE = 1 << 24  # pixels. A smaller image is quicker to decode whole, and to keep.
_HEADER_BUFFER = 1 << 16
_BAND_ROWS = 512  # read at a time, for a large region; every reduction divides it
_SPOTS, _SPOT_SIDE = 6, 256  # a sample has so many squared
_MOST_GAP = 1 << 16  # bytes between two chunks that are still read together
_FILES_KEPT = 128


def _reduced(pixels: Pixels, reduction: int) -> Array:
    import cv2

    padded = np.pad(pixels, [*((0, -side % reduction) for side in pixels.shape[:2]), (0, 0)], "edge")
    size = padded.shape[1] // reduction, padded.shape[0] // reduction
    return np.atleast_3d(cv2.resize(padded, size, interpolation=cv2.INTER_AREA))


class TiledTiff:
    """Threads may share one."""

    def __init__(self, pages: list["TiffPage"], read_part: ReadPart, path: str) -> None:
        first = pages[0]
        self.size = int(first.imagewidth), int(first.imagelength)
        self.is_large = math.prod(self.size) > LARGE
        self.is_deep = first.dtype != np.uint8
        self._pages = pages
        self._read_part = read_part
        self._path = path
        self._chunk = int(first.tilewidth), int(first.tilelength)
        self._across, self._down = (-(-side // chunk) for side, chunk in zip(self.size, self._chunk, strict=True))
        self._blank = tiff.samples_of(first, np.empty(0))  # while the file is open, as tags load late
        for page in pages:
            page.init_decode()

    @classmethod
    def parsed(cls, read_part: ReadPart, size: int, path: str) -> Self | None:
        """None for any other kind of file."""
        if not read_part(range(4)).startswith(tiff.STARTS):
            return None
        with tiff.opened(io.BufferedReader(Seekable(read_part, size), _HEADER_BUFFER), path) as file:
            return cls(tiff.band_pages(file), read_part, path) if tiff.layout_of(file).is_tiled else None

    @classmethod
    def in_memory(cls, data: bytes, path: str) -> Self:
        found = cls.parsed(lambda part: data[part.start : part.stop], len(data), path)
        assert found is not None, "only a tiled TIFF's header is accepted at this size"
        return found

    def _encoded(self, page: "TiffPage", numbers: range) -> Iterator[bytes | None]:
        """The chunks of one row, which nearly always lie together. A sparse file leaves out those that are blank."""
        starts = [page.dataoffsets[number] for number in numbers]
        spans = [
            range(start, start + page.databytecounts[number]) for start, number in zip(starts, numbers, strict=True)
        ]
        whole = range(min(starts), max(span.stop for span in spans))
        if not whole or len(whole) > sum(map(len, spans)) + _MOST_GAP:
            return (self._read_part(span) if span else None for span in spans)
        data = self._read_part(whole)
        return (data[span.start - whole.start : span.stop - whole.start] if span else None for span in spans)

    def _plane(self, page: "TiffPage", plane: int, box: Box) -> Array:
        """[h, w, the bands that lie together]."""
        (left, top, right, bottom), (wide, high) = box, self._chunk
        values = np.zeros((bottom - top, right - left, page.shaped[-1]), page.dtype)
        columns = range(left // wide, -(-right // wide))
        for row in range(top // high, -(-bottom // high)):
            first = (plane * self._down + row) * self._across
            numbers = range(first + columns.start, first + columns.stop)
            for column, number, data in zip(columns, numbers, self._encoded(page, numbers), strict=True):
                chunk = page.decode(data, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
                x, y = column * wide - left, row * high - top
                target = values[max(y, 0) : y + high, max(x, 0) : x + wide]
                if chunk is None:
                    target[:] = page.nodata
                else:
                    target[:] = chunk[0, max(-y, 0) :, max(-x, 0) :][: len(target), : target.shape[1]]
        return values

    def samples(self, box: Box, bands: Bands | None) -> Samples:
        pages, first = self._pages, self._pages[0]
        chosen = tiff.chosen_bands(pages, bands, self._path)
        with tiff.naming_damage(self._path):
            if len(pages) > 1:
                values = np.dstack([self._plane(pages[band], 0, box) for band in chosen])
            elif first.shaped[0] > 1:
                values = np.dstack([self._plane(first, band, box) for band in chosen])
            else:
                values = self._plane(first, 0, box)
                values = values if chosen == list(range(values.shape[2])) else values[..., chosen]
        return self._blank._replace(values=values)

    def sample(self, bands: Bands | None) -> Samples:
        """Squares from all over it, by which to judge its range."""
        wide, high = (min(side, _SPOT_SIDE) for side in self.size)
        lefts, tops = (np.linspace(0, spare, _SPOTS, dtype=int) for spare in np.subtract(self.size, (wide, high)))
        spots = [self.samples((x, y, x + wide, y + high), bands) for x, y in product(lefts.tolist(), tops.tolist())]
        return self._blank._replace(values=np.concatenate([spot.values for spot in spots]))

    def pixels(self, box: Box, levels: Levels | None, bands: Bands | None, reduction: int = 1) -> Pixels:
        """RGB, with each pixel the mean of `reduction` squared."""
        if self.is_deep and levels is None and (spread := spread_of(self.sample(bands))):
            levels = levels_for([spread])
        left, top, right, bottom = box
        out = np.empty((-((top - bottom) // reduction), -((left - right) // reduction), 3), np.uint8)
        for start in range(top, bottom, _BAND_ROWS):
            band = to_pixels(self.samples((left, start, right, min(start + _BAND_ROWS, bottom)), bands), levels)
            target = out[(start - top) // reduction :][: _BAND_ROWS // reduction]
            target[:] = band if reduction == 1 else _reduced(band, reduction)
        return out


def _parsed(source: Sources, path: str, status: Status) -> TiledTiff | None:
    def read_part(part: range) -> bytes:
        try:
            content = source.read(path, part=part)
        except OSError as error:
            raise ImageError(unreadable(path, error)) from None
        if content.status != status:
            raise ImageError(f"{path} changed while it was being read.")
        return content.data

    return TiledTiff.parsed(read_part, status.size, path)


def open_tiled(source: Sources, path: str) -> TiledTiff | None:
    """None for any other kind of file. Its layout is kept until it changes. A missing file is an OSError."""
    status = source.read(path, part=range(1)).status
    kept = source.parsed.get(path)
    if kept is None or kept[0] != status:
        if len(source.parsed) >= _FILES_KEPT:
            source.parsed.clear()
        kept = source.parsed[path] = status, _parsed(source, path, status)
    return kept[1] if isinstance(kept[1], TiledTiff) else None
