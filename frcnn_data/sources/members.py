"""Lists where the files of a zip or a tar lie. Nothing here writes under a member's name."""

import bz2
import gzip
import lzma
import os
import posixpath
import stat
import tarfile
import zipfile
import zlib
from bisect import bisect_left
from collections.abc import Callable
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
_MOST_HOPS, _LONGEST_PATH = 8, 4096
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


def _link_target(name: str, target: str) -> str | None:
    """Of a symbolic link, unless that lies outside the archive."""
    joined = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    return None if joined.startswith(("/", "..")) else member_name(joined)


def _with_links(members: dict[str, Member], links: dict[str, str | None], path: str) -> list[Member]:
    """A link stands for the member or the folder that it leads to. It is left out if there is none."""
    most = _MOST_GROWTH * (len(members) + len(links))
    for _ in range(_MOST_HOPS if links else 0):
        names, count = sorted(members), len(members)
        for link, target in links.items():
            if target is None or f"{link}/".startswith(f"{target}/"):  # outside, or a loop
                continue
            within = names[bisect_left(names, f"{target}/") : bisect_left(names, f"{target}0")]  # 0 follows /
            for name in [target] if target in members else within:
                alias = link + name[len(target) :]
                members.setdefault(alias, members[name]._replace(name=alias))
            if len(members) > most:
                raise DataError(f"{path} has links that multiply its files over {_MOST_GROWTH} times, past the limit.")
        if len(members) == count:
            break
    return list(members.values())


def _zip_name(info: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 without saying so."""
    if not (info.flag_bits & _UTF8_NAME or info.filename.isascii()):
        with suppress(UnicodeError):
            return info.filename.encode("cp437").decode()
    return info.filename


def _zip_member(info: zipfile.ZipInfo, path: str) -> Member:
    if info.volume:
        raise DataError(f"{path} is one part of a split zip archive. Join it first, with `zip -s 0`.")
    if info.flag_bits & _ENCRYPTED:
        raise DataError(f"{path} is an encrypted zip archive. Unpack it, or pack it again without a password.")
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise DataError(f"{path} packs {info.filename} by a method other than deflate. Unpack it, or pack it again.")
    method = ZIP_STORED if info.compress_type == zipfile.ZIP_STORED else ZIP_DEFLATED
    return Member(
        member_name(_zip_name(info)), info.header_offset, info.compress_size, info.file_size, method, info.CRC
    )


def zip_members(file: BinaryIO, path: str) -> list[Member]:
    members, links = {}, {}
    try:
        archive = zipfile.ZipFile(file)
        for info in archive.infolist():
            if info.filename.endswith(("/", "\\")):
                continue
            member = _zip_member(info, path)
            if stat.S_ISLNK(info.external_attr >> 16):
                links[member.name] = _link_target(member.name, os.fsdecode(archive.open(info).read(_LONGEST_PATH)))
            else:
                members[member.name] = member
    except (zipfile.BadZipFile, NotImplementedError, ValueError, OSError, EOFError, zlib.error) as error:
        raise DataError(f"{path} is a damaged or incomplete zip archive: {error}.") from None
    return _with_links(members, links, path)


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


def tar_members(file: BinaryIO, path: str) -> list[Member]:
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
                elif info.islnk() or info.issym():
                    links[name] = member_name(info.linkname) if info.islnk() else _link_target(name, info.linkname)
    except (tarfile.TarError, ValueError, OverflowError, MemoryError, RecursionError) as error:
        raise DataError(f"{path} is a damaged or incomplete tar archive: {error}.") from None
    return _with_links(members, links, path)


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
