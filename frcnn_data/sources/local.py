"""Files that the operating system reads, on a local disk or a network one."""

import errno
import stat
from collections.abc import Sequence

from ..core.files import read_with_status
from ..core.watch import settled_status, stamp_of
from .retry import PassingError, patiently
from .source import Content, Status

# What a network disk, or a machine under strain, says of a file that has nothing wrong with it.
_PASSING = frozenset(
    getattr(errno, name)
    for name in ["EIO", "EAGAIN", "EBUSY", "EMFILE", "ENFILE", "ESTALE", "ETIMEDOUT", "ENOTCONN", "ESHUTDOWN"]
    + [
        "ENETDOWN",
        "ENETUNREACH",
        "ENETRESET",
        "EHOSTDOWN",
        "EHOSTUNREACH",
        "ECONNABORTED",
        "ECONNRESET",
        "ECONNREFUSED",
    ]
)


def _status(path: str) -> Status | None:
    status = settled_status(path)
    return Status(status.st_size, stamp_of(status)) if status and stat.S_ISREG(status.st_mode) else None


class Local:
    """A `Source`."""

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        def attempt() -> Content:
            try:
                data, status = read_with_status(path, limit=limit, part=part)
            except OSError as error:
                if error.errno in _PASSING:
                    raise PassingError(error.strerror or error) from None
                raise
            return Content(data, Status(status.st_size, stamp_of(status)))

        return patiently(path, attempt)

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        return list(map(_status, paths))
