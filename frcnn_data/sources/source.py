"""What the package asks of a place that holds files."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol


class Status(NamedTuple):
    size: int
    stamp: str  # changes whenever the file's bytes do; empty if nothing can promise that


class Content(NamedTuple):
    """A file's bytes, or some of them, and the whole file's status when they were read."""

    data: bytes
    status: Status


class Source(Protocol):
    """Bytes by path. A path is absolute or a URL, and may lead into an archive. Threads call a source at once.

    An OSError is about one file, such as a missing one. A `SourceError` says that the place itself has failed.
    """

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        """The whole file, unless it is of over `limit` bytes; or as much of `part` as it has."""

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        """Each file's, or None if it is missing. It costs less than reading them."""


class Found(NamedTuple):
    path: str  # as its source spells it
    is_folder: bool


class Tree(Source, Protocol):
    """A source that stands in for folders, which the operating system cannot list."""

    def files(self, folder: str) -> list[str]:
        """The sorted relative paths of every file under `folder`."""

    def find(self, path: str) -> Found | None:
        """A file or folder, perhaps in another case."""
