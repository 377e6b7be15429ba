"""The index of some archives: where each member lies. It is built once, kept in a store, and memory-mapped."""

import io
import os
import weakref
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
import xxhash

from ..core import locks
from ..core.documents import refuse_other_files
from ..core.errors import DataError
from ..core.files import common_folder, is_url, sync, unreadable, write_atomically
from ..core.kept import seal, unseal
from ..core.store import DamagedStore
from ..core.watch import digest_of, pack_names
from ..core.work import progress, thread_map
from . import members
from .members import Member
from .remote import Web
from .seekable import Seekable
from .shards import unpack_shard
from .source import Source, Status

REVISION = 1  # raise it with any change to the layout, and indexes are built again
_ROW = np.dtype([(name, "<i8") for name in ("part", *Member._fields[1:])])
_PARTS_AT_ONCE = 4
_REMOTE_BUFFER, _LOCAL_BUFFER = 1 << 23, 1 << 12


class Part(msgspec.Struct):
    """One archive, as it was when it was indexed."""

    path: str
    status: Status
    copy: str | None = None  # the file in the index's own folder that is read in its place


class _Meta(msgspec.Struct):
    parts: list[Part]
    checksum: str


class Extent(NamedTuple):
    """Where one member lies. The other fields are `Member`'s."""

    part: Part
    offset: int
    stored: int
    size: int
    method: int
    crc: int


def _read_part(source: Source, path: str, wanted: range) -> bytes:
    try:
        return source.read(path, part=wanted).data
    except OSError as error:
        raise DataError(unreadable(path, error)) from None


def _hash(name: str) -> int:
    return xxhash.xxh3_64_intdigest(os.fsencode(name))


def _downloaded(web: Web, part: Part, copy: Path) -> BinaryIO:
    def save(pieces: Iterator[bytes]) -> None:
        with copy.open("wb") as out:
            out.writelines(pieces)
            sync(out)

    web.client.download(part.path, save)
    part.copy = copy.name
    return copy.open("rb")


def _opened(source: Source, part: Part, download: Path) -> BinaryIO:
    if isinstance(source, Web) and not source.sends_parts(part.path):
        return _downloaded(source, part, download)
    file = Seekable(partial(_read_part, source, part.path), part.status.size)
    return io.BufferedReader(file, _REMOTE_BUFFER if is_url(part.path) else _LOCAL_BUFFER)  # type: ignore[return-value]


def _members_of(source: Source, part: Part, shard: str, copy: Path) -> list[Member]:
    """Told by content, since `.tar` is often the name of a compressed one. What cannot be read by offset is copied."""
    path, download = part.path, copy.with_suffix(".download")
    with _opened(source, part, download) as file:
        head = file.read(512)
        file.seek(0)
        is_shard = path.lower().endswith(".parquet") or head.startswith(b"PAR1")
        if head.startswith(b"version "):
            refuse_other_files(head, path)
        if not (is_shard or members.is_compressed(head)):
            is_tar = head[257:262] == b"ustar" or not (head.startswith(b"PK") or path.lower().endswith(".zip"))
            return members.tar_members(file, path) if is_tar else members.zip_members(file, path)
        with copy.open("w+b") as out:
            if is_shard:
                found = unpack_shard(file, part.status.size, path, shard, out)
            else:
                members.decompress(file, part.status.size, path, out)
                out.seek(0)
                found = members.tar_members(out, path)
            sync(out)
    download.unlink(missing_ok=True)
    part.copy = copy.name
    return found


def write_index(version: Path, parts: Sequence[Part], source_of: Callable[[str], Source]) -> None:
    """Index `parts` into the folder `version`."""
    top = len(common_folder([part.path for part in parts]).rstrip("/")) + 1

    def indexed(number: int) -> dict[str, Member]:
        part = parts[number]
        shard = part.path[top:].rpartition(".")[0]
        found = _members_of(source_of(part.path), part, shard, version / f"{number}.bin")
        return {member.name: member for member in found if member.name}

    names: list[str] = []
    tables = []
    results = progress(thread_map(indexed, range(len(parts)), _PARTS_AT_ONCE), "Indexing archives", len(parts))
    for number, found in enumerate(results):
        names += found
        try:
            tables.append(np.array([(number, *member[1:]) for member in found.values()], _ROW))
        except OverflowError:
            raise DataError(f"{parts[number].path} is a damaged archive: it lists an impossible size.") from None
    hashes = np.array([_hash(name) for name in names], "<u8")
    order = hashes.argsort(kind="stable")
    packed = np.frombuffer(pack_names(names[row] for row in order.tolist()), np.uint8)
    arrays = {"hashes": hashes[order], "rows": np.concatenate(tables)[order], "names": packed}
    for name, array in arrays.items():
        with (version / f"{name}.npy").open("wb") as out:
            np.save(out, array)
            sync(out)
    write_atomically(version / "meta.json", seal(_Meta(list(parts), digest_of(arrays.values()))))


class Index:
    """One version of an index, verified."""

    def __init__(self, version: Path) -> None:
        self.folder = version
        weakref.finalize(self, locks.lease(version))
        try:
            meta = unseal((version / "meta.json").read_bytes(), _Meta)
            arrays = [np.asarray(np.load(version / f"{name}.npy", "r")) for name in ("hashes", "rows", "names")]
            self._hashes, self._rows, self._names = arrays
            ends = np.zeros(len(meta.parts), np.int64)
            np.maximum.at(ends, self._rows["part"], self._rows["offset"] + self._rows["stored"])
            copies = [(version / part.copy, end) for part, end in zip(meta.parts, ends, strict=True) if part.copy]
            is_whole = digest_of(arrays) == meta.checksum and all(copy.stat().st_size >= end for copy, end in copies)
        except (ValueError, EOFError, IndexError):
            is_whole = False
        if not is_whole:
            raise DamagedStore(f"{version.parent} is damaged. Delete it, and it is built again.")
        self.parts = meta.parts
        self._sorted = self._hashes.astype(np.uint64, copy=False).data  # NumPy's own search would drop the GIL

    def names(self) -> list[str]:
        """Sorted. One that several archives hold is repeated."""
        return sorted(os.fsdecode(self._names.tobytes()).split("\0")) if len(self._rows) else []

    def extents(self, name: str) -> list[Extent]:
        """One for each archive that holds it."""
        wanted = _hash(name)
        row = bisect_left(self._sorted, wanted)
        found = []
        while row < len(self._sorted) and self._sorted[row] == wanted:
            part, *rest = self._rows.item(row)
            found.append(Extent(self.parts[part], *rest))
            row += 1
        return found
