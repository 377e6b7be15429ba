"""Archives and shards, read in place as if they were one folder."""

import errno
import struct
import threading
import uuid
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from ..core import store
from ..core.errors import DataError, SourceError
from ..core.files import is_url, unreadable
from ..core.watch import Watch, digest_of
from .index import REVISION, Extent, Index, Part, write_index
from .listing import Listing
from .local import LOCAL
from .members import PLAIN, ZIP_DEFLATED, unpacking_limit
from .patterns import expand
from .source import Content, Found, Source, Status, Tree

_ZIP_HEADER = struct.Struct("<4s22xHH")  # its mark, and the lengths of the name and the extra field that follow
_HEADER_ROOM = 512  # enough for nearly any, so that one request gets a member


class _Changed(Exception):
    """An archive is no longer the one that was indexed."""


class _Gone(SourceError):
    """None of the archives is there."""


def index_name(top: str) -> str:
    """Of the folder that holds the index of the archives `top`."""
    return digest_of([top.encode(errors="surrogatepass")])[:16]


def _is_same(old: Status, new: Status | None) -> bool:
    return new is not None and old.size == new.size and (old.stamp == new.stamp or not old.stamp)


def _inflated(packed: bytes, extent: Extent, wanted: int) -> bytes:
    """Its first `wanted` bytes. A whole member is checked against its CRC."""
    from imagecodecs import deflate_crc32, deflate_decode  # libdeflate, which is several times as fast as zlib

    data = packed
    if extent.method == ZIP_DEFLATED and wanted:
        try:
            if wanted < extent.size:
                return zlib.decompressobj(-zlib.MAX_WBITS).decompress(packed, wanted)
            data = bytes(deflate_decode(packed, raw=True, out=extent.size))
        except (RuntimeError, zlib.error):
            raise OSError(errno.EBADMSG, "It is damaged, and does not inflate") from None
    if wanted and wanted == extent.size and deflate_crc32(data) != extent.crc:
        raise OSError(errno.EBADMSG, "It is damaged: its checksum differs")
    return data[:wanted]


class Archives:
    """A `Tree` of the members of `top`, which is an archive, a shard, or a pattern of them.

    Args:
        home: the folder in which its index is kept.
        scratch: gives another, for when there is no `home`, or it is read-only.
        remote: gives the source of a URL.
    """

    def __init__(self, top: str, home: Path | None, scratch: Callable[[], Path], remote: Callable[[str], Tree]) -> None:
        self.top = top
        self._home = home
        self._scratch = scratch
        self._remote = remote
        self._lock = threading.Lock()
        self._index: Index | None = None
        self._gone: str | None = None  # the message, if only what was unpacked is left
        self._listing: Listing | None = None

    def _source_of(self, path: str) -> Source:
        return self._remote(path) if is_url(path) else LOCAL

    def _parts(self) -> list[Part]:
        try:
            paths = expand(self.top, lambda folder: self._remote(folder).files(folder))
        except OSError as error:
            raise SourceError(unreadable(self.top, error)) from None
        statuses = self._source_of(self.top).statuses(paths)
        if not paths or None in statuses:
            problem = f"{paths[statuses.index(None)]} does not exist." if paths else f"{self.top} fits no file."
            raise SourceError(problem) if any(statuses) else _Gone(problem)
        return [Part(path, status) for path, status in zip(paths, statuses, strict=True) if status]

    def _index_in(self, home: Path, parts: list[Part]) -> Index:
        key = [REVISION, [(ascii(part.path), part.status.stamp or uuid.uuid4().hex) for part in parts]]
        write = partial(write_index, parts=parts, source_of=self._source_of)
        return store.build_once(home / index_name(self.top), key, write, Index, Watch())

    def _unpacked(self) -> Index | None:
        """The index as it is, if it needs none of its archives."""
        with suppress(DataError):
            kept = store.open_current((self._home or self._scratch()) / index_name(self.top), Index)
            if all(part.copy for part in kept.parts):
                return kept
        return None

    def _open(self) -> Index:
        try:
            parts = self._parts()
        except _Gone as error:
            if unpacked := self._unpacked():
                self._gone = str(error)
                return unpacked
            raise SourceError(error) from None
        try:
            return self._index_in(self._home or self._scratch(), parts)
        except DataError as error:
            if getattr(error.__cause__, "errno", None) not in (errno.EROFS, errno.EACCES):
                raise SourceError(error) from None
        return self._index_in(self._scratch(), parts)

    def index(self, stale: Index | None = None) -> Index:
        """It is built on first use, and again if the one that the caller found `stale` is still in place."""
        with self._lock:
            if self._index is None or self._index is stale:
                self._index, self._listing = self._open(), None
            return self._index

    def stamp(self) -> str:
        """For a build, which needs the archives themselves. It changes when any of them does."""
        parts = self.index().parts
        if self._gone:
            raise SourceError(self._gone)
        return digest_of([ascii((part.path, part.status.stamp or uuid.uuid4())).encode() for part in parts])

    def _extent(self, index: Index, path: str) -> Extent | None:
        found = index.extents(path[len(self.top) + 1 :])
        if len(found) > 1:
            name, archives = path[len(self.top) + 1 :], f"{found[0].part.path} and {found[1].part.path}"
            raise SourceError(f"{name} is in both {archives}. List the archives as separate sources instead.")
        return found[0] if found else None

    def _bytes_at(self, index: Index, part: Part, start: int, count: int) -> bytes:
        if part.copy:
            return LOCAL.read(str(index.folder / part.copy), part=range(start, start + count)).data
        try:
            data, status = self._source_of(part.path).read(part.path, part=range(start, start + count))
        except OSError:
            raise _Changed from None
        if not _is_same(part.status, status):
            raise _Changed
        return data

    def _first_bytes(self, index: Index, extent: Extent, wanted: int) -> bytes:
        if extent.method == PLAIN:
            return self._bytes_at(index, extent.part, extent.offset, wanted)
        stored = extent.stored if wanted == extent.size else min(extent.stored, 2 * wanted + _HEADER_ROOM)
        if not 0 <= extent.offset <= extent.part.status.size - extent.stored - _ZIP_HEADER.size:
            raise OSError(errno.EBADMSG, "It is damaged: it lies outside its archive")
        data = self._bytes_at(index, extent.part, extent.offset, _HEADER_ROOM + stored)
        mark, *lengths = _ZIP_HEADER.unpack_from(data)
        if mark != b"PK\3\4":
            raise OSError(errno.EBADMSG, "It is damaged: its header is missing")
        start = _ZIP_HEADER.size + sum(lengths)
        if start > _HEADER_ROOM:
            return _inflated(self._bytes_at(index, extent.part, extent.offset + start, stored), extent, wanted)
        return _inflated(data[start : start + stored], extent, wanted)

    def _read(self, index: Index, path: str, limit: int | None, part: range | None) -> Content:
        if (extent := self._extent(index, path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file in the archive")
        if extent.size > (most := min(limit or extent.size, unpacking_limit(extent.stored))):
            raise OSError(errno.EFBIG, f"It is past the limit of {most:,} bytes")
        data = self._first_bytes(index, extent, extent.size if part is None else min(part.stop, extent.size))
        return Content(data if part is None else data[part.start :], _status_of(extent))

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        index = self._index or self.index()
        with suppress(_Changed):
            return self._read(index, path, limit, part)
        with suppress(_Changed):
            return self._read(self.index(stale=index), path, limit, part)
        raise SourceError(f"{path} cannot be read: its archive is unreadable, or keeps changing.")

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        index = self._index or self.index()
        extents = [self._extent(index, path) for path in paths]
        parts = {extent.part.path: extent.part.status for extent in extents if extent and not extent.part.copy}
        if not all(map(_is_same, parts.values(), self._source_of(self.top).statuses(list(parts)))):
            index = self.index(stale=index)
            extents = [self._extent(index, path) for path in paths]
        return [extent and _status_of(extent) for extent in extents]

    def _listed(self) -> Listing:
        index = self.index()
        self._listing = self._listing or Listing(self.top, index.names())
        return self._listing

    def files(self, folder: str) -> list[str]:
        return self._listed().files(folder)

    def find(self, path: str) -> Found | None:
        return Found(self.top, True) if path.rstrip("/") == self.top and self.index() else self._listed().find(path)


def _status_of(extent: Extent) -> Status:
    return Status(extent.size, extent.part.status.stamp and f"{extent.part.status.stamp} {extent.offset}")
