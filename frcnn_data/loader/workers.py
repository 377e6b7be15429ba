"""Streams of batches, in order: made on demand, or ahead of time by threads."""

import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, NamedTuple, Protocol

from ..core import stages
from .job import Job, Outcome, Position
from .runner import Runner

if TYPE_CHECKING:
    from .device import Delivery

_PATIENCE = 2.0  # seconds that stopping waits for batches under way


class Stream(Protocol):
    def take(self) -> Outcome: ...
    def stop(self) -> None: ...


def _make(runner: Runner, delivery: "Delivery", position: Position) -> Outcome:
    allocate = delivery.allocator()
    batch, seconds, warnings, _ = runner.run(position, allocate)
    sent = None if batch is None else delivery.send(batch, allocate)
    stages.charge("deliver")
    return Outcome(sent, seconds, warnings)


class Inline:
    def __init__(self, job: Job, delivery: "Delivery", positions: Iterator[Position]) -> None:
        self._runner = Runner(job, workers=1)
        self._delivery = delivery
        self._positions = positions

    def take(self) -> Outcome:
        return _make(self._runner, self._delivery, next(self._positions))

    def stop(self) -> None:
        self._runner.stop()


class Task(NamedTuple):
    position: Position
    result: SimpleQueue[Outcome]


def _work(runner: Runner, delivery: "Delivery", tasks: SimpleQueue[Task | None]) -> None:
    while (task := tasks.get()) is not None:
        try:
            task.result.put(_make(runner, delivery, task.position))
        except BaseException as error:  # raised in the loop, at its own step
            task.result.put(Outcome(None, {}, error=error))
        del task  # or an idle worker would keep its last batch alive


class Threads:
    """At most `depth` batches are under way or waiting."""

    def __init__(self, job: Job, delivery: "Delivery", positions: Iterator[Position], workers: int, depth: int) -> None:
        self._runner = Runner(job, workers)
        self._positions = positions
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()
        self._results: deque[SimpleQueue[Outcome]] = deque()
        for _ in range(depth):
            self._order_next()
        self._threads = [
            threading.Thread(
                target=_work, args=(self._runner, delivery, self._tasks), name="frcnn_data worker", daemon=True
            )
            for _ in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def _order_next(self) -> None:
        if (position := next(self._positions, None)) is not None:
            self._runner.expect(position)
            self._results.append(SimpleQueue())
            self._tasks.put(Task(position, self._results[-1]))

    def take(self) -> Outcome:
        outcome = self._results[0].get()
        self._results.popleft()
        self._order_next()
        return outcome

    def stop(self) -> None:
        with suppress(Empty):
            while True:
                self._tasks.get_nowait()
        for result in self._results:  # wakes a loop that is waiting in another thread
            result.put(Outcome(None, {}, error=RuntimeError("The loader was closed.")))
        for _ in self._threads:
            self._tasks.put(None)
        self._runner.stop()
        deadline = time.monotonic() + _PATIENCE
        for thread in self._threads:
            if thread is not threading.current_thread():  # garbage collection can run in a worker
                thread.join(max(deadline - time.monotonic(), 0))
        self._results.clear()
