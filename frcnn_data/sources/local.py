"""Files that the operating system reads, on a local disk or a network one."""

import stat
from collections.abc import Sequence
from functools import partial

from ..core.files import read_with_status
from ..core.retry import patiently
from ..core.watch import settled_status, stamp_of
from .source import Content, Status


def _status(path: str) -> Status | None:
    status = settled_status(path)
    return Status(status.st_size, stamp_of(status)) if status and stat.S_ISREG(status.st_mode) else None


class Local:
    """A `Source`."""

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        data, status = patiently(path, partial(read_with_status, path, limit=limit, part=part))
        return Content(data, Status(status.st_size, stamp_of(status)))

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        return list(map(_status, paths))


LOCAL = Local()
