"""Waits out failures that may pass."""

import errno
import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from .errors import SourceError

Result = TypeVar("Result")

_PATIENCE_VARIABLE = "FRCNN_RETRY_SECONDS"
_PATIENCE = 45.0
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0
_jitter = random.SystemRandom()  # so that a bucket's clients do not all come back at once

# What a network disk, or a machine under strain, says of a file that has nothing wrong with it.
_OF_THE_MACHINE = errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ESTALE, errno.ETIMEDOUT
_OF_THE_NETWORK = errno.ENETDOWN, errno.ENETUNREACH, errno.ENETRESET, errno.EHOSTDOWN, errno.EHOSTUNREACH
_OF_THE_CONNECTION = errno.ENOTCONN, errno.ESHUTDOWN, errno.ECONNABORTED, errno.ECONNRESET, errno.ECONNREFUSED
PASSING_ERRNOS = frozenset(_OF_THE_MACHINE + _OF_THE_NETWORK + _OF_THE_CONNECTION)


class PassingError(Exception):
    """A failure that another try may not meet. Its message is a clause that is safe to show."""


def patience() -> float:
    """For how many seconds a failing read is tried again."""
    text = os.environ.get(_PATIENCE_VARIABLE) or _PATIENCE
    try:
        return float(text)
    except ValueError:
        raise SourceError(f"{_PATIENCE_VARIABLE} must be a number of seconds, not {text!r}.") from None


def patiently(path: str, attempt: Callable[[], Result]) -> Result:
    """`attempt()`, until it meets no failure that may pass. If that takes too long, a SourceError names `path`."""
    wait, deadline = _FIRST_WAIT, None
    while True:
        try:
            return attempt()
        except PassingError as error:
            cause = str(error)
        except OSError as error:
            if error.errno not in PASSING_ERRNOS:
                raise
            cause = error.strerror or str(error)
        deadline = deadline or time.monotonic() + patience()
        if time.monotonic() >= deadline:
            raise SourceError(f"{path} cannot be read: {cause}, and still so after {patience():g} seconds of trying.")
        time.sleep(wait * _jitter.uniform(0.5, 1))
        wait = min(2 * wait, _LONGEST_WAIT)
