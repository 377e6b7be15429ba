"""What a layer can show: an image file, or pixels that are already decoded."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Protocol, Self

import msgspec

from ..core.arrays import Pixels
from ..core.errors import ImageError
from ..core.files import unreadable
from ..core.work import thread_map
from ..geometry.grid import Box
from ..sources.source import Content
from ..sources.sources import ImageSet, Sources, readers_for
from . import tiled
from .decode import Decoding, Picture, decode, in_annotated_frame, most_reduction, region_of
from .embedded import holds_picture, picture_in
from .header import MAX_FILE_BYTES, MAX_PIXELS, PLAIN_TIFF, Header, parse_header
from .recent import Reuse
from .supply import Wanted, current_step, stamp_of

_LOCAL_READERS = 8  # a network disk may be slow too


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


def _unreadable(source: Sources, within: ImageSet, path: str, error: OSError) -> ImageError:
    if isinstance(error, FileNotFoundError | NotADirectoryError):
        source.refuse_lost_set(path, within)
    return ImageError(unreadable(path, error))


class OpenedFile(msgspec.Struct, frozen=True, gc=False):
    """A file that has been read, and whose header says its size."""

    name: str
    content: Content
    header: Header
    decoding: Decoding

    @classmethod
    def read(cls, source: Sources, within: ImageSet, path: str, decoding: Decoding) -> Self:
        step = current_step()
        try:
            content = step.supply.read(source, path, step) if step else source.read(path, MAX_FILE_BYTES)
        except OSError as error:
            raise _unreadable(source, within, path, error) from None
        if holds_picture(path):
            content = content._replace(data=picture_in(content.data, path))
        return cls(path, content, parse_header(content.data, path), decoding)

    @property
    def data(self) -> bytes:
        return self.content.data

    @property
    def size(self) -> tuple[int, int]:
        return self.header.size(self.decoding.exif)

    @property
    def channels(self) -> int:
        return 1 if self.decoding.gray else 3

    def as_annotated(self, size: tuple[int, int]) -> Self:
        """In whichever EXIF frame has that size. If neither has, that is an ImageError."""
        decoding = in_annotated_frame(self.decoding, self.header, self.name, size)
        return self if decoding is self.decoding else type(self)(self.name, self.content, self.header, decoding)

    def decode(self, shrink: float = 1) -> Picture:
        return decode(self.data, self.header, self.name, self.decoding, shrink)


def _picture_of(file: Wanted, shrink: float, open_file: Callable[[], OpenedFile]) -> Picture:
    """From the run's pixel cache if it has one, and into it if it lacks this."""
    step = current_step()
    if step is None or (cache := step.supply.cache) is None:
        return open_file().decode(shrink)
    key, reduction = cache.key_of(*file.identity), most_reduction(shrink)
    if picture := step.supply.cached_picture(file, key, reduction, step.number):
        return picture
    opened = open_file()
    stamp = stamp_of(opened.content)
    if not opened.content.status.stamp and (picture := cache.load(key, reduction, lambda: stamp)):
        return picture
    picture = opened.decode(shrink)
    if cache.save(key, reduction if opened.header.format == "JPEG" else None, stamp, opened.size, picture):
        step.supply.remember_stamp(file.path, opened.content.status.stamp)
    return picture


class ImageFile(msgspec.Struct, frozen=True, gc=False):
    """A roidb's image. Its annotations say its size, so nothing is read until it is painted."""

    source: Sources
    within: ImageSet
    path: str
    size: tuple[int, int]
    decoding: Decoding
    reuse: Reuse | None = None  # if later batches may show it too

    @property
    def channels(self) -> int:
        return 3

    def wanted(self, may_be_kept: bool = False, by_region: bool = False) -> Wanted:
        is_whole = not (self.is_huge or (by_region and self.may_have_regions))
        return Wanted(self.source, self.path, (self.path, self.size, self.decoding), may_be_kept, is_whole)

    def open(self) -> OpenedFile:
        return OpenedFile.read(self.source, self.within, self.path, self.decoding).as_annotated(self.size)

    @property
    def is_huge(self) -> bool:
        """Whether it is too large to be read whole."""
        return self.size[0] * self.size[1] > MAX_PIXELS

    @property
    def may_have_regions(self) -> bool:
        return self.size[0] * self.size[1] > tiled.LARGE and self.path.lower().endswith(tiled.SUFFIXES)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except ImageError as error:
            error.file = self.path
            raise

    def tiled_tiff(self) -> tiled.TiledTiff | None:
        """If it is one, and is large enough to be read by region."""
        try:
            file = tiled.open_tiled(self.source, self.path) if self.may_have_regions else None
        except OSError as error:
            raise _unreadable(self.source, self.within, self.path, error) from None
        if file:
            in_annotated_frame(self.decoding, Header(*file.size, 1, PLAIN_TIFF), self.path, self.size)
        return file

    def read_region(self, box: Box, shrink: float) -> Picture | None:
        """None unless it can be read without the rest."""
        with self._blamed():
            file = self.tiled_tiff()
            return region_of(file, box, self.decoding, shrink) if file else None

    def _key(self, reduction: int) -> Hashable:
        return self.path, self.size, self.decoding, reduction

    def is_being_decoded(self) -> bool:
        """At its full size, by another worker."""
        step = current_step()
        return step is not None and step.supply.recent.is_under_way(self._key(1))

    def decode(self, shrink: float = 1) -> Picture:
        """A picture that later batches share may be larger than this use needs."""
        if self.is_huge and (picture := self.read_region((0, 0, *self.size), shrink)):
            return picture
        if self.reuse is None:
            return self._decoded(shrink)
        reduction = most_reduction(min(shrink, self.reuse.shrink))
        if (step := current_step()) is None:
            return self._decoded(reduction)
        last_step, most_bytes = step.number + self.reuse.steps, self.reuse.most_bytes(step.window)
        return step.supply.recent.picture(
            self._key(reduction), last_step, most_bytes, partial(self._decoded, reduction)
        )

    def _decoded(self, shrink: float) -> Picture:
        with self._blamed():
            return _picture_of(self.wanted(), shrink, self.open)


class ListedFile:
    """A labelled image. Its size comes from the pixel cache if that has it, and otherwise from reading the file."""

    def __init__(self, source: Sources, within: ImageSet, path: str, decoding: Decoding) -> None:
        self.path = path
        self.channels = 1 if decoding.gray else 3
        self.wanted = Wanted(source, path, (path, decoding))
        self.open = partial(OpenedFile.read, source, within, path, decoding)
        self._opened: OpenedFile | None = None
        self._size: tuple[int, int] | None = None

    def _open_once(self) -> OpenedFile:
        self._opened = self._opened or self.open()
        return self._opened

    @property
    def size(self) -> tuple[int, int]:
        if self._size is None:
            step = current_step()
            self._size = (step and step.supply.cached_size(self.wanted)) or self._open_once().size
        return self._size

    def decode(self, shrink: float = 1) -> Picture:
        return _picture_of(self.wanted, shrink, lambda: self._open_once().as_annotated(self.size))


class Openable(Protocol):
    @property
    def path(self) -> str: ...

    @property
    def open(self) -> Callable[[], OpenedFile]: ...


def opened_ahead(files: Sequence[Openable]) -> Iterator[OpenedFile | ImageError]:
    """For a pass over a whole set: each file, or why it is unusable. Threads of their own read them, in order."""

    def attempt(file: Openable) -> OpenedFile | ImageError:
        try:
            return file.open()
        except ImageError as error:
            return error.with_traceback(None)

    if not files or any(isinstance(file, ImageFile) and file.is_huge for file in files):  # those would fill the memory
        return map(attempt, files)
    return thread_map(attempt, files, readers_for(files[0].path) or _LOCAL_READERS)
