"""`Sources`: one source for every path, which hands each to the kind that holds it."""

import os
import re
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from ..core.arrays import Indices
from ..core.errors import SourceError
from ..core.files import is_url
from .archives import Archives
from .local import LOCAL
from .remote import AT_ONCE, Bucket, Web
from .source import Content, Status, Tree

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".parquet")
ARCHIVE_ADVICE = f"An archive's name must end with one of {', '.join(_ARCHIVE_SUFFIXES)}"
_ARCHIVE_END = re.compile(rf"(?:{'|'.join(map(re.escape, _ARCHIVE_SUFFIXES))})(?=[/\\]|$)", re.IGNORECASE)
_WITNESSES = 8


class ImageSet(NamedTuple):
    """Where a set of images lies, and a few of them, by which to tell whether it is still there."""

    root: str
    witnesses: tuple[str, ...] = ()

    @classmethod
    def of(cls, root: str, rows: Sequence[int] | Indices, path_of: Callable[[int], str]) -> "ImageSet":
        """`rows` are those of its images."""
        spread = rows[:: max(len(rows) // _WITNESSES, 1)][:_WITNESSES]
        return cls(root, tuple(path_of(int(row)) for row in spread))


def _remove(folder: str, process: int) -> None:
    if process == os.getpid():  # a forked worker's exit leaves its parent's
        shutil.rmtree(folder, ignore_errors=True)


class Scratch:
    """A temporary folder that is made on first use, and removed with the last reference in the process that made it."""

    def __init__(self) -> None:
        self._folder: str | None = None

    def __call__(self) -> Path:
        if self._folder is None:
            self._folder = tempfile.mkdtemp(prefix="frcnn_data-")
            weakref.finalize(self, _remove, self._folder, os.getpid())
        return Path(self._folder)


class Sources:
    """A `Source` for any path. It pickles as its settings.

    Args:
        home: the folder in which archives' indexes and unpacked copies are kept. Without one, or if it is
            read-only, they go into a temporary folder.
    """

    def __init__(self, home: Path | None = None, scratch: Scratch | None = None) -> None:
        self.home = home
        self.parsed: dict[str, tuple[Status, object]] = {}  # by path, the layouts of files that are read in parts
        self._scratch = scratch or Scratch()
        self._lock = threading.RLock()
        self._remotes: dict[str, Web] = {}
        self._archives: dict[str, Archives | None] = {}  # None for a folder that is named like one

    def __reduce__(self) -> tuple[object, ...]:
        return Sources, (self.home, self._scratch)

    def afresh(self) -> "Sources":
        """One that has listed nothing. Use it for what needs listings, so that they are current and then freed."""
        return Sources(self.home, self._scratch)

    def scratch(self) -> Path:
        """A folder for temporary files."""
        return self.home.parent if self.home else self._scratch()

    def _remote(self, url: str) -> Web:
        top = "/".join(url.split("/", 3)[:3])
        with self._lock:
            if top not in self._remotes:
                self._remotes[top] = Web(top) if top.startswith("http") else Bucket(top)
            return self._remotes[top]

    def _archives_at(self, top: str) -> Archives | None:
        with self._lock:
            if top not in self._archives:
                is_folder = top.count("/") == 2 if is_url(top) else os.path.isdir(top)
                self._archives[top] = None if is_folder else Archives(top, self.home, self._scratch, self._remote)
            return self._archives[top]

    def tree_of(self, path: str) -> Tree | None:
        """What holds `path`; or None if the operating system does."""
        for end in _ARCHIVE_END.finditer(path):
            if archives := self._archives_at(path[: end.end()]):
                return archives
        return self._remote(path) if is_url(path) else None

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        return (self.tree_of(path) or LOCAL).read(path, limit, part)

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        rows_of: dict[Tree | None, list[int]] = {}
        for row, path in enumerate(paths):
            rows_of.setdefault(self.tree_of(path), []).append(row)
        statuses: list[Status | None] = [None] * len(paths)
        for tree, rows in rows_of.items():
            for row, status in zip(rows, (tree or LOCAL).statuses([paths[row] for row in rows]), strict=True):
                statuses[row] = status
        return statuses

    def refuse_lost_set(self, path: str, images: ImageSet) -> None:
        """For a file that is missing. If its whole set has gone, as an unmounted disk's does, it is not to blame."""
        is_folder_gone = (
            self.tree_of(images.root) is None and path.startswith(images.root) and not os.path.isdir(images.root)
        )
        are_others_gone = len(images.witnesses) == _WITNESSES and not any(
            self.statuses([other])[0] for other in images.witnesses
        )
        if is_folder_gone or are_others_gone:
            raise SourceError(
                f"{path} cannot be read: the folder {images.root} is gone, or has lost its images."
            ) from None


def is_archive(path: str) -> bool:
    """By its name, which may be a pattern."""
    return path.lower().endswith(_ARCHIVE_SUFFIXES)


def readers_for(path: str) -> int | None:
    """How many threads should read files such as this one; None for one a core."""
    return AT_ONCE if is_url(path) else None
