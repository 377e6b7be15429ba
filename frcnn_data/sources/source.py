"""What the package asks of a place that holds files."""

from collections.abc import Collection
from typing import Protocol


class Source(Protocol):
    """Bytes by key. A key is a path with forward slashes. Threads call a source at once, and it must pickle."""

    def name(self, key: str) -> str:
        """How a message names the file."""

    def read(self, key: str, limit: int) -> bytes:
        """The whole file. One that is missing, or of over `limit` bytes, raises OSError."""

    def keys(self, suffixes: Collection[str]) -> list[str]:
        """The sorted keys of the files with one of `suffixes`, in any case."""

    def stamp(self, key: str) -> str:
        """Text that changes whenever the file's bytes do, and costs less than reading them."""
