"""Locks and leases between processes, on file systems with `flock` and without."""

import errno
import os
import socket
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, SoftFileLock, Timeout

from .report import log

if sys.platform != "win32":
    import fcntl

LEASE = "lease"
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_PATIENCE = 600  # seconds, after which a wait for a marker file is explained
_FOREIGN_LEASE_SECONDS = 30 * 86400  # whether another machine's process is alive cannot be asked


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock that the file `path` stands for, waiting for it if need be."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path))
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            marker = SoftFileLock(path.with_name(f"{path.name}.held"))
            try:
                held.enter_context(marker.acquire(timeout=_PATIENCE))
            except Timeout:
                log.warning("Waiting for %r. If no machine is at work there, delete it.", marker.lock_file)
                held.enter_context(marker)
        yield


def lease(folder: Path) -> Callable[[], None]:
    """Keep `is_leased(folder)` true until the returned function is called, or this process ends."""
    file = (folder / LEASE).open("rb", buffering=0)
    if sys.platform == "win32":  # an open file cannot be deleted there
        return file.close
    with suppress(OSError):
        fcntl.flock(file, fcntl.LOCK_SH)
        return file.close
    file.close()
    process = os.getpid()
    marker = folder / f"{LEASE} {uuid.uuid4().hex[:8]} {process} {socket.gethostname()}"
    with suppress(OSError):  # nobody can remove a read-only store's version anyway
        marker.touch()

    def release() -> None:
        if os.getpid() == process:  # a forked child's exit leaves its parent's lease
            with suppress(OSError):
                marker.unlink()

    return release


def _is_alive(marker: Path) -> bool:
    _, _, process, host = marker.name.split(" ", 3)
    try:
        if host != socket.gethostname():
            return time.time() - marker.stat().st_mtime < _FOREIGN_LEASE_SECONDS
        os.kill(int(process), 0)
    except (ProcessLookupError, FileNotFoundError):
        return False
    except PermissionError:  # another user's
        return True
    return True


@contextmanager
def is_leased(folder: Path) -> Iterator[bool]:
    """Whether any process has a lease on `folder`. If none has, new ones wait for the end of this block."""
    with (folder / LEASE).open("ab") as file:
        is_locked = False
        if sys.platform != "win32":
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:
                is_locked = error.errno not in _NO_LOCKS
        yield is_locked or any(map(_is_alive, folder.glob(f"{LEASE} * * *")))
