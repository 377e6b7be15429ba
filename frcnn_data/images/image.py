"""What a layer can show: an image file, or pixels that are already decoded."""

from typing import Protocol, Self

import msgspec

from ..core.arrays import Pixels
from ..core.errors import ImageError
from ..core.files import unreadable
from ..sources.source import Source
from .decode import Decoding, Picture, decode, in_annotated_frame
from .header import MAX_FILE_BYTES, Header, parse_header
from .recent import Reuse, shared_picture


class Image(Protocol):
    """Pixels whose size is known before they are decoded."""

    @property
    def size(self) -> tuple[int, int]:
        """Width and height."""

    @property
    def channels(self) -> int:
        """1 for gray, or 3 for RGB."""

    def decode(self, shrink: float = 1) -> Picture:
        """With enough pixels to be made `shrink` times smaller. Raises ImageError."""


class Decoded(msgspec.Struct, frozen=True, gc=False):
    """An array in memory, which may be shared, and so is never written to."""

    pixels: Pixels

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def channels(self) -> int:
        return self.pixels.shape[2]

    def decode(self, shrink: float = 1) -> Picture:
        return Picture(self.pixels)


class OpenedFile(msgspec.Struct, frozen=True, gc=False):
    """A file that has been read, and whose header says its size."""

    name: str
    data: bytes
    header: Header
    decoding: Decoding

    @classmethod
    def read(cls, source: Source, key: str, decoding: Decoding) -> Self:
        name = source.name(key)
        try:
            data = source.read(key, MAX_FILE_BYTES)
        except OSError as error:
            raise ImageError(unreadable(name, error)) from None
        return cls(name, data, parse_header(data, name), decoding)

    @property
    def size(self) -> tuple[int, int]:
        return self.header.size(self.decoding.exif)

    @property
    def channels(self) -> int:
        return 1 if self.decoding.gray else 3

    def as_annotated(self, size: tuple[int, int]) -> Self:
        """In whichever EXIF frame has that size. If neither has, that is an ImageError."""
        decoding = in_annotated_frame(self.decoding, self.header, self.name, size)
        return self if decoding is self.decoding else type(self)(self.name, self.data, self.header, decoding)

    def decode(self, shrink: float = 1) -> Picture:
        return decode(self.data, self.header, self.name, self.decoding, shrink)


class ImageFile(msgspec.Struct, frozen=True, gc=False):
    """A roidb's image. Its annotations say its size, so nothing is read until it is painted."""

    source: Source
    key: str
    size: tuple[int, int]
    decoding: Decoding
    reuse: Reuse | None = None  # if later batches may show it too

    @property
    def name(self) -> str:
        return self.source.name(self.key)

    @property
    def channels(self) -> int:
        return 3

    def open(self) -> OpenedFile:
        return OpenedFile.read(self.source, self.key, self.decoding).as_annotated(self.size)

    def decode(self, shrink: float = 1) -> Picture:
        if self.reuse is None:
            return self._decoded(shrink)
        key = self.name, self.size, self.decoding
        return shared_picture(key, shrink, self.reuse, self._decoded)

    def _decoded(self, shrink: float) -> Picture:
        try:
            return self.open().decode(shrink)
        except ImageError as error:
            error.file = self.name
            raise
