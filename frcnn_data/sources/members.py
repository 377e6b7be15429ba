"""Lists where the files of a zip or a tar lie. Nothing here writes under a member's name."""

import bz2
import gzip
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO, NamedTuple, Self

from ..core.errors import DataError

PLAIN, ZIP_STORED, ZIP_DEFLATED = range(3)
_UTF8_NAME, _ENCRYPTED = 0x800, 1
_UNPACKERS: dict[bytes, Callable[[BinaryIO], BinaryIO]] = {
    b"\x1f\x8b": gzip.open,  # type: ignore[dict-item]
    b"BZh": bz2.open,  # type: ignore[dict-item]
    b"\xfd7zXZ": lzma.open,  # type: ignore[dict-item]
}
_FREE_BYTES, _MOST_GROWTH = 1 << 28, 100


class Member(NamedTuple):
    name: str
    offset: int  # of its bytes; in a zip, of the header before them
    stored: int  # how many those are
    size: int  # once inflated
    method: int = PLAIN
    crc: int = 0


def unpacking_limit(packed: int) -> int:
    """The most bytes that so many may unpack to."""
    return _FREE_BYTES + _MOST_GROWTH * packed


def member_name(name: str) -> str:
    """With forward slashes, and no way out of its archive."""
    return posixpath.normpath("/" + name.replace("\\", "/").replace("\0", "").lstrip("/"))[1:]


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    if not (info.flag_bits & _UTF8_NAME or info.filename.isascii()):
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def zip_members(file: BinaryIO, path: str) -> Iterator[Member]:
    try:
        infos = zipfile.ZipFile(file).infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError) as error:
        raise DataError(f"{path} is a damaged or incomplete zip archive: {error}.") from None
    for info in infos:
        if info.filename.endswith(("/", "\\")) or stat.S_ISLNK(info.external_attr >> 16):
            continue
        if info.flag_bits & _ENCRYPTED:
            raise DataError(f"{path} is an encrypted zip archive. Unpack it, or pack it again without a password.")
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise DataError(
                f"{path} packs {info.filename} by a method other than deflate. Unpack it, or pack it again."
            )
        method = ZIP_STORED if info.compress_type == zipfile.ZIP_STORED else ZIP_DEFLATED
        yield Member(
            member_name(_zip_name(info)), info.header_offset, info.compress_size, info.file_size, method, info.CRC
        )


class _StrictInfo(tarfile.TarInfo):
    """`tarfile` takes a damaged or missing header for the archive's end, which would lose the rest in silence."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if type(error).__name__ == "EOFHeaderError":
                raise
            raise tarfile.ReadError(f"{error} at byte {archive.offset:,}") from None


def tar_members(file: BinaryIO, path: str) -> Iterator[Member]:
    """A link stands for the member that it leads to, and is left out if there is none."""
    members: dict[str, Member] = {}
    links = {}
    try:
        with tarfile.open(fileobj=file, mode="r:", tarinfo=_StrictInfo) as archive:
            while (info := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # a million of them take a gigabyte
                name = member_name(info.name)
                if info.issparse() or info.size < 0:
                    raise tarfile.ReadError(f"{info.name} is not stored whole")
                if info.isfile():
                    members[name] = Member(name, info.offset_data, info.size, info.size)
                elif info.islnk() or (info.issym() and not info.linkname.startswith("/")):
                    links[name] = member_name(posixpath.join(posixpath.dirname(name) * info.issym(), info.linkname))
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise DataError(f"{path} is a damaged or incomplete tar archive: {error}.") from None
    yield from members.values()
    yield from (members[target]._replace(name=name) for name, target in links.items() if target in members)


def is_compressed(head: bytes) -> bool:
    return head.startswith(tuple(_UNPACKERS)) and head[257:262] != b"ustar"


def decompress(file: BinaryIO, size: int, path: str, out: BinaryIO) -> None:
    """Copy a file that `is_compressed`, and has `size` bytes, to `out`."""
    head = file.read(8)
    file.seek(0)
    unpacked = next(unpack for start, unpack in _UNPACKERS.items() if head.startswith(start))(file)
    while True:
        try:
            piece = unpacked.read(1 << 20)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise DataError(f"{path} is a damaged or incomplete archive: {error}.") from None
        if not piece:
            return
        out.write(piece)
        if out.tell() > unpacking_limit(size):
            raise DataError(f"{path} unpacks to over {_MOST_GROWTH} times its size, which is past the limit.")
