"""Runs a job's steps in one process, within a supply that reads their files ahead."""

from collections.abc import Iterator, Sequence
from itertools import islice

from ..core import stages
from ..images.canvas import Allocate
from ..images.supply import Supply, Wanted
from .job import Job, Outcome, Position
from .lookahead import Lookahead

# Threads that read ahead. One worker takes some 400 files a second, and a bucket some 30 ms for each.
_READERS, _READERS_A_WORKER, _MOST_READERS = 16, 16, 256


class Runner:
    """A job under way in one process, with what its workers share.

    Args:
        workers: how many those are.
        stride: it makes one in so many of the job's steps, as each of several processes does.
    """

    def __init__(self, job: Job, workers: int, stride: int = 1) -> None:
        self._job = job
        self._stride = stride
        self._supply = Supply(job.cache, readers=min(_READERS + _READERS_A_WORKER * workers, _MOST_READERS))
        self._lookahead = Lookahead(self._supply)
        self._first: Position | None = None
        self._needs_supply: bool | None = None

    def _coming(self, start: Position) -> Iterator[tuple[int, Sequence[Wanted]]]:
        job = self._job
        for position in islice(job.positions_from(start), 0, None, self._stride):
            items = job.items(position)
            yield job.number(position), job.sampler.wanted(items) if len(items) else ()

    def _note_epoch(self, position: Position) -> None:
        self._first = self._first or position
        if self._supply.cache and position >= (self._first.epoch + 1, self._first.step + self._job.world_size):
            self._supply.cache.end_epoch()

    def _make_supplied(
        self, items: Sequence[object], position: Position, allocate: Allocate, warnings: list[str]
    ) -> object:
        number = self._job.number(position)
        self._note_epoch(position)
        self._supply.begin_step(number, len(items), self._lookahead.top_up)
        try:
            self._lookahead.begin(number, self._coming(position))
            stages.charge("plan")
            return self._job.make(items, position, allocate, warnings)
        finally:
            self._supply.end_step(number)

    def expect(self, position: Position) -> None:
        """For a stream whose workers may begin their steps out of order."""
        if self._needs_supply is not False:
            self._supply.expect(self._job.number(position))

    def run(self, position: Position, allocate: Allocate) -> Outcome:
        seconds = stages.start()
        warnings: list[str] = []
        items = self._job.items(position)
        if self._needs_supply is None and len(items):  # batches of data in memory take microseconds, so it would show
            self._needs_supply = bool(self._job.cache or self._job.sampler.wanted(items))
        stages.charge("plan")
        make = self._make_supplied if self._needs_supply else self._job.make
        batch = make(items, position, allocate, warnings)
        stages.charge("sample")
        return Outcome(batch, seconds, warnings)

    def stop(self) -> None:
        self._supply.close()
