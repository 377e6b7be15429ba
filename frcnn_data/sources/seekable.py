"""A file of any source, for libraries that seek and read."""

import io
from collections.abc import Callable

ReadPart = Callable[[range], bytes]


class Seekable(io.RawIOBase):
    """A file of `size` bytes, any of which `read_part` gives."""

    def __init__(self, read_part: ReadPart, size: int) -> None:
        self._read_part = read_part
        self._size = size
        self._at = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        at = offset + (0, self._at, self._size)[whence]
        if at < 0:
            raise OSError("it is too short")
        self._at = at
        return at

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        wanted = range(self._at, min(self._at + len(buffer), self._size))
        data = self._read_part(wanted) if wanted else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)
