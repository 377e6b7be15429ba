"""Waits out failures that may pass."""

import os
import random
import time
from collections.abc import Callable
from typing import TypeVar

from ..core.errors import SourceError

Result = TypeVar("Result")

_PATIENCE_VARIABLE = "FRCNN_RETRY_SECONDS"
_PATIENCE = 45.0
_FIRST_WAIT, _LONGEST_WAIT = 0.05, 2.0
_jitter = random.SystemRandom()  # so that a bucket's clients do not all come back at once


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
    """`attempt()`, until it raises no `PassingError`. If that takes too long, a SourceError names `path`."""
    wait, deadline = _FIRST_WAIT, None
    while True:
        try:
            return attempt()
        except PassingError as error:
            cause = str(error)
        deadline = deadline or time.monotonic() + patience()
        if time.monotonic() >= deadline:
            raise SourceError(f"{path} cannot be read: {cause}, and still so after {patience():g} seconds of trying.")
        time.sleep(wait * _jitter.uniform(0.5, 1))
        wait = min(2 * wait, _LONGEST_WAIT)
