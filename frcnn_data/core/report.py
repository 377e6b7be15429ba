"""What a build repaired, dropped or could not accept."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import msgspec

from .errors import DataError, printable

log = logging.getLogger("frcnn_data")
EXAMPLES = 3


class Finding(msgspec.Struct):
    count: int = 0
    examples: list[str] = []


class Report:
    """Counts repairs. A build stops at its first error; an audit (`keep_going`) lists them all."""

    def __init__(self, keep_going: bool = False) -> None:
        self.keep_going = keep_going
        self.findings: dict[str, Finding] = {}
        self.errors: dict[str, None] = {}  # in order, each once

    def count(self, what: str, count: int, examples: Iterable[str]) -> None:
        if count:
            finding = self.findings.setdefault(what, Finding())
            finding.count += int(count)
            finding.examples += map(printable, islice(examples, EXAMPLES - len(finding.examples)))

    def error(self, message: str) -> None:
        if not self.keep_going:
            raise DataError(message) from None
        self.errors[printable(message)] = None

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """In an audit, bad data or a bad setting ends only this block."""
        try:
            yield
        except (DataError, ValueError) as error:
            if not self.keep_going:
                raise
            self.error(str(error))


def summarize(what: str, finding: Finding) -> str:
    """One line for a log or an error."""
    return f"{what}: {finding.count:,} ({'; '.join(finding.examples)})"
