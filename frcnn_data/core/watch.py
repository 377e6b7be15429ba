"""Records what a build read, so that a later run can tell cheaply whether any of it changed."""

import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from itertools import filterfalse
from typing import Literal

import msgspec
import numpy as np
import xxhash

from .arrays import Array
from .errors import DataError
from .files import is_dangling, open_regular, read_with_status, respelled, unreadable, walk
from .retry import PASSING_ERRNOS, patiently

HEAD_BYTES = 16384
Verdict = Literal["same", "touched", "changed"]
_CHUNK_BYTES = 1 << 24  # a thread that hashes waits for the GIL twice a chunk
_CLOCK_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2_000_000_000  # FAT's, the longest of the file systems that keep whole seconds


class Dependency(msgspec.Struct, array_like=True, gc=False):
    """One thing that was read. `digest` is worked out again only when `stamp` differs."""

    kind: Literal["content", "head", "listing", "files", "presence", "lookup", "archives"]
    path: bytes
    stamp: str
    digest: str
    names: bytes = b""  # the suffixes of a listing, or the files that should be present
    folders: bytes = b""  # the folders and dangling links whose stamps stand for a listing or a presence


def digest_of(parts: Iterable[bytes | memoryview | Array]) -> str:
    """A hash of byte strings and arrays."""
    hasher = xxhash.xxh3_128()
    for part in parts:
        if isinstance(part, np.ndarray):
            hasher.update(f"{part.dtype.str}{part.shape}".encode())
            part = repr(part.tolist()).encode() if part.dtype.hasobject else np.ascontiguousarray(part)
        hasher.update(part)  # type: ignore[arg-type]
    return hasher.hexdigest()


def _file_digest(path: str) -> str:
    """A hash of a file of any size."""
    with open_regular(path) as file:
        chunk = np.empty(_CHUNK_BYTES, np.uint8).data
        return digest_of(chunk[:size] for size in iter(lambda: file.readinto(chunk), 0))


def _tick(status: os.stat_result) -> int:
    return _CLOCK_TICK_NS if status.st_ctime_ns % 10**9 else _COARSE_TICK_NS


def _is_too_new(status: os.stat_result) -> bool:
    """An edit within the same clock tick would leave the stamp as it is."""
    return 0 <= time.time_ns() - status.st_ctime_ns < _tick(status)


def stamp_of(status: os.stat_result) -> str:
    """Text that any later change to the file alters. It is empty if the file is too new for that."""
    return "" if _is_too_new(status) else f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def settled_status(path: str | bytes) -> os.stat_result | None:
    """None if there is no such file. For a new one it waits until `stamp_of` can tell, unless that takes long."""
    try:
        status = patiently(os.fsdecode(path), partial(os.stat, path))
        if _is_too_new(status) and _tick(status) == _CLOCK_TICK_NS:
            time.sleep(_CLOCK_TICK_NS / 1e9)
    except (OSError, ValueError):
        return None
    return status


def settled_stamp(path: str | bytes) -> str:
    """A stamp that any change after this call alters. Where there is none yet, it differs each time."""
    status = settled_status(path)
    return "absent" if status is None else stamp_of(status) or uuid.uuid4().hex


def pack_names(names: Iterable[str]) -> bytes:
    return os.fsencode("\0".join(names))


def unpack_names(names: bytes) -> list[str]:
    return os.fsdecode(names).split("\0")


def _lookup_stamp(found: str | None) -> str:
    return ascii([found, found and os.path.isdir(found)])


def _current_stamp(dependency: Dependency) -> str:
    if dependency.kind == "lookup":
        return _lookup_stamp(respelled(os.fsdecode(dependency.path)))
    return ",".join(map(settled_stamp, (dependency.folders or dependency.path).split(b"\0")))


def _head_digest(head: bytes, status: os.stat_result) -> str:
    return f"{status.st_size} {xxhash.xxh3_64_hexdigest(head)}"


def _absent(root: str, names: Iterable[str], depends_on: Callable[[str], None]) -> list[str]:
    """Listing a folder once is far cheaper than asking about each of its files."""
    by_folder = defaultdict(list)
    for name in names:
        by_folder[name[: name.rfind("/") + 1]].append(name)
    absent: list[str] = []
    for prefix, wanted in by_folder.items():
        try:
            names_here = _all_files_in(os.path.join(root, prefix), depends_on)
            present = set(map(prefix.__add__, names_here) if prefix else names_here)
        except OSError as error:
            if error.errno in PASSING_ERRNOS:
                raise
            present = set()
        absent += filterfalse(present.__contains__, wanted)
    return absent


def _all_files_in(folder: str, depends_on: Callable[[str], None]) -> list[str]:
    depends_on(folder)
    names = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_file(follow_symlinks=False):
                names.append(entry.name)
            elif is_dangling(entry):
                depends_on(entry.path)
            elif entry.is_file():
                names.append(entry.name)
    return names


def _files_in(folder: str, suffixes: Iterable[str], depends_on: Callable[[str], None]) -> list[str]:
    """The names of the files in `folder` itself, with one of `suffixes`."""
    endings = tuple(suffixes)
    return sorted(name for name in _all_files_in(folder, depends_on) if name.lower().endswith(endings))


_FINDERS: dict[str, Callable[[str, list[str], Callable[[str], None]], list[str]]] = {
    "listing": walk,
    "files": _files_in,
    "presence": _absent,
}


def _observe_folders(dependency: Dependency) -> list[str]:
    """Each folder is stamped before it is read, so that a file which lands meanwhile is seen next time."""
    stamps: dict[str, str] = {}

    def depends_on(path: str) -> None:
        stamps.setdefault(path, settled_stamp(path))

    find = _FINDERS[dependency.kind]
    found = find(os.fsdecode(dependency.path), unpack_names(dependency.names), depends_on)
    dependency.folders = pack_names(stamps)
    dependency.stamp = ",".join(stamps.values())
    dependency.digest = digest_of([pack_names(found)])
    return found


def _observe(dependency: Dependency) -> list[str]:
    """Bring `dependency` up to date with the disk, and return the names that a listing or a presence found."""
    if dependency.kind in _FINDERS:
        return _observe_folders(dependency)
    path = os.fsdecode(dependency.path)
    dependency.stamp = _current_stamp(dependency)
    if dependency.kind == "lookup":
        dependency.digest = dependency.stamp
    elif dependency.kind == "head":
        dependency.digest = _head_digest(*read_with_status(path, part=range(HEAD_BYTES)))
    else:
        dependency.digest = _file_digest(path)
    return []


class Watch:
    """A build reads its sources through one of these. Threads may share it."""

    def __init__(self) -> None:
        self.dependencies: list[Dependency] = []
        self._listings: dict[tuple[str, ...], list[str]] = {}
        self._expected: dict[str, tuple[threading.Thread, Dependency]] = {}

    def compare(self, dependencies: list[Dependency]) -> Verdict:
        """How the disk stands to `dependencies`. If it is "touched", only stamps differ, and they hold the new ones."""
        touched = False
        for dependency in dependencies:
            if _current_stamp(dependency) == dependency.stamp:
                continue
            touched = True
            before = dependency.digest
            try:
                _observe(dependency)
            except (OSError, ValueError):
                return "changed"
            if dependency.digest != before:
                return "changed"
        return "touched" if touched else "same"

    def read(self, path: str, *, head: bool = False, limit: int | None = None) -> bytes:
        """The whole file, of at most `limit` bytes, or just the `head` that holds an image's size."""
        try:
            part = range(HEAD_BYTES) if head else None
            data, status = patiently(path, partial(read_with_status, path, part=part, limit=limit))
        except OSError as error:
            self.dependencies.append(Dependency("head", os.fsencode(path), settled_stamp(path), ""))
            raise DataError(unreadable(path, error)) from None
        stamp = stamp_of(status)  # without one, it is hashed next time
        digest = _head_digest(data, status) if head else xxhash.xxh3_128_hexdigest(data)
        self.dependencies.append(Dependency("head" if head else "content", os.fsencode(path), stamp, digest))
        return data

    def expect(self, path: str) -> None:
        """Begin to hash a file that may be added later. That also brings it off the disk while other work goes on."""
        if path in self._expected:
            return
        dependency = Dependency("content", os.fsencode(path), "", "")

        def observe() -> None:
            with suppress(OSError, DataError):  # `add` meets it again
                _observe(dependency)

        thread = threading.Thread(target=observe, name="frcnn_data hasher", daemon=True)
        thread.start()
        self._expected[path] = thread, dependency

    def add(self, path: str) -> None:
        """For a file that the caller is about to read by other means."""
        if path in self._expected:
            thread, dependency = self._expected.pop(path)
            thread.join()
            if dependency.digest and dependency.stamp == _current_stamp(dependency):  # it may have changed since
                self.dependencies.append(dependency)
                return
        self._record(Dependency("content", os.fsencode(path), "", ""))

    def walk(self, root: str, suffixes: Collection[str]) -> list[str]:
        """As `files.walk`. Asking again costs nothing, and the list is shared."""
        key = (root, *suffixes)
        if key not in self._listings:
            self._listings[key] = self._record(Dependency("listing", os.fsencode(root), "", "", pack_names(suffixes)))
        return self._listings[key]

    def files_in(self, folder: str, suffixes: Collection[str]) -> list[str]:
        """The sorted names of the visible files with one of `suffixes` in `folder` itself."""
        names = self._record(Dependency("files", os.fsencode(folder), "", "", pack_names(suffixes)))
        return [name for name in names if not name.startswith(".")]

    def absent(self, root: str, names: list[str]) -> list[str]:
        """Those of `names` that are not files under `root`."""
        return self._record(Dependency("presence", os.fsencode(root), "", "", pack_names(names))) if names else []

    def find(self, path: str, /) -> str | None:
        """The file or folder at `path`, in whatever case the disk has it; or None."""
        found = respelled(path)
        stamp = _lookup_stamp(found)
        self.dependencies.append(Dependency("lookup", os.fsencode(path), stamp, stamp))
        return found

    def _record(self, dependency: Dependency) -> list[str]:
        try:
            found = patiently(os.fsdecode(dependency.path), partial(_observe, dependency))
        except OSError as error:
            raise DataError(unreadable(error.filename or os.fsdecode(dependency.path), error)) from None
        self.dependencies.append(dependency)
        return found
