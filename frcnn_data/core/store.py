"""A folder of results that are built once, under a lock, and again only when their sources change.

Each build fills a folder of its own, and a pointer file then switches to it, so a reader never sees a mixture.
"""

import os
import re
import shutil
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from .documents import to_json
from .errors import DataError
from .files import STORE_MARKER, claim_folder, write_atomically
from .locks import LEASE, is_leased, locked
from .watch import Dependency, Watch

Result = TypeVar("Result")
FORMAT = 2
_POINTER = "current.json"
_SOURCES = "sources.msgpack"
_VERSION_NAME = re.compile(r"v-[0-9a-f]{12}")


class DamagedStore(DataError):
    """Building it again mends it."""


class _Pointer(msgspec.Struct):
    format: int
    version: str = ""


class _Sources(msgspec.Struct):
    settings: bytes
    dependencies: list[Dependency]


def _current(folder: Path) -> Path:
    try:
        pointer = msgspec.json.decode((folder / _POINTER).read_bytes(), type=_Pointer)
    except (FileNotFoundError, NotADirectoryError):
        raise DamagedStore(f"{folder} holds no finished store. Build one with `frcnn-data precompute`.") from None
    except ValueError as error:
        raise DamagedStore(f"{folder / _POINTER} is damaged: {error}.") from None
    if pointer.format > FORMAT:
        raise DataError(f"{folder} has format {pointer.format}, and this release reads up to {FORMAT}. Upgrade it.")
    if not _VERSION_NAME.fullmatch(pointer.version):
        raise DamagedStore(f"{folder / _POINTER} is damaged: it names no version.")
    return folder / pointer.version


def open_current(folder: Path, load: Callable[[Path], Result]) -> Result:
    """`load` the store's current version, whether or not its sources have changed."""
    while True:
        version = _current(folder)
        try:
            return load(version)
        except FileNotFoundError as error:
            if _current(folder) == version:  # else a rebuild finished meanwhile
                raise DamagedStore(f"{folder} is damaged: {error.filename} is missing. Build it again.") from None


def files_read(version: Path) -> list[str]:
    """The files that `version` was built from, and its own. A copy that lacks the record has only the latter."""
    paths = [str(path) for folder in (version, version.parent) for path in folder.iterdir()]
    with suppress(OSError, ValueError):
        paths += [os.fsdecode(dependency.path) for dependency in _sources(version).dependencies]
    return paths


def folders_searched(version: Path) -> list[str]:
    """Those that `version`'s build looked through, with all that is below them."""
    with suppress(OSError, ValueError):
        return [os.fsdecode(item.path) for item in _sources(version).dependencies if item.kind == "listing"]
    return []


def _remove_unused(folder: Path) -> None:
    keep = None
    with suppress(DamagedStore):
        keep = _current(folder)
    for version in folder.iterdir():
        if version != keep and _VERSION_NAME.fullmatch(version.name):
            with suppress(OSError), is_leased(version) as is_in_use:
                if not is_in_use:
                    shutil.rmtree(version)


def remove_if_unused(folder: Path) -> None:
    """Delete a whole store, unless some process has it open."""
    with suppress(OSError), ExitStack() as held:
        held.enter_context(locked(folder / "lock"))
        versions = [version for version in folder.iterdir() if _VERSION_NAME.fullmatch(version.name)]
        if (folder / STORE_MARKER).exists() and not any(held.enter_context(is_leased(version)) for version in versions):
            shutil.rmtree(folder)


def _sources(version: Path) -> _Sources:
    return msgspec.msgpack.decode((version / _SOURCES).read_bytes(), type=_Sources)


def open_if_fresh(folder: Path, settings: object, load: Callable[[Path], Result], watch: Watch) -> Result | None:
    """`load` the store in `folder`, if `build_once` would not build it again."""

    def load_fresh(version: Path) -> Result | None:
        sources = _sources(version)
        if sources.settings != to_json(settings) or (verdict := watch.compare(sources.dependencies)) == "changed":
            return None
        if verdict == "touched":
            with suppress(OSError):  # a read-only store hashes again next time
                write_atomically(version / _SOURCES, msgspec.msgpack.encode(sources))
        return load(version)

    with suppress(DamagedStore, ValueError):
        return open_current(folder, load_fresh)
    return None


def build_once(
    folder: Path, settings: object, build: Callable[[Path], None], load: Callable[[Path], Result], watch: Watch
) -> Result:
    """`load` the store in `folder`, after a `build` if `settings` or anything that it read has changed.

    `build` fills the folder that it is given, and reads through `watch`, which is new.
    """
    if (result := open_if_fresh(folder, settings, load, watch)) is not None:
        return result
    try:
        claim_folder(folder, STORE_MARKER, "a frcnn_data store")
        with locked(folder / "lock"):
            if (result := open_if_fresh(folder, settings, load, watch)) is not None:
                return result
            _remove_unused(folder)  # what killed builds left
            version = folder / f"v-{uuid.uuid4().hex[:12]}"
            try:
                os.mkdir(version)
                (version / LEASE).touch()
                build(version)
                write_atomically(
                    version / _SOURCES, msgspec.msgpack.encode(_Sources(to_json(settings), watch.dependencies))
                )
                write_atomically(folder / _POINTER, to_json(_Pointer(FORMAT, version.name)))
            finally:
                _remove_unused(folder)
            return load(version)
    except OSError as error:
        raise DataError(f"The store {folder} cannot be written: {error}. Any earlier version is whole.") from error
