"""What a build repaired, dropped or could not accept."""

import logging
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

import msgspec

from .errors import DataError, printable

log = logging.getLogger("frcnn_data")
EXAMPLES = 3
SPOTS = 8


class Example(NamedTuple):
    """A case of a finding that can be shown: its words, the paths of its pictures, and any box in them."""

    text: str
    paths: Sequence[str]
    box: Sequence[float] | None = None


class Spot(msgspec.Struct):
    """An `Example` as it is kept. Its paths are `printable`."""

    paths: list[str]
    box: list[float] | None = None


class Finding(msgspec.Struct):
    """How often something was found, its first few cases in words, and the first `spots` where it can be seen."""

    count: int = 0
    examples: list[str] = []
    spots: list[Spot] = []

    def add(self, example: str | Example) -> None:
        text, paths, box = Example(example, ()) if isinstance(example, str) else example
        if len(self.examples) < EXAMPLES:
            self.examples.append(printable(text))
        if paths and len(self.spots) < SPOTS:
            is_finite = box is not None and all(map(math.isfinite, box))
            self.spots.append(Spot(list(map(printable, paths)), list(box) if box and is_finite else None))


class Report:
    """Counts repairs. A build stops at its first error; an audit (`keep_going`) lists them all."""

    def __init__(self, keep_going: bool = False) -> None:
        self.keep_going = keep_going
        self.findings: dict[str, Finding] = {}
        self.errors: dict[str, None] = {}  # in order, each once

    def count(self, what: str, count: int, examples: Iterable[str | Example]) -> None:
        if count:
            finding = self.findings.setdefault(what, Finding())
            finding.count += int(count)
            for example in islice(examples, SPOTS - len(finding.spots)):
                finding.add(example)

    def add(self, findings: dict[str, Finding], errors: Iterable[str] = ()) -> None:
        """What was found earlier, of other kinds than this has."""
        self.findings |= findings
        for message in errors:
            self.error(message)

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
