"""Long jobs: progress bars, an ordered map over threads, and a rest for the garbage collector."""

import gc
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from tqdm import tqdm

In = TypeVar("In")
Out = TypeVar("Out")


class _Bar(tqdm):  # type: ignore[type-arg]
    monitor_interval = 0  # tqdm's monitor thread would outlive the job


def progress(items: Iterable[In], title: str, total: int | None = None) -> Iterable[In]:
    """`items`, with a bar on standard error once they have taken two seconds."""
    bar: Iterable[In] = _Bar(items, desc=title, total=total, delay=2, mininterval=1, leave=False)
    return bar


_is_uncollected = False  # whether it is this package that has the collector off


def _collect_again() -> None:
    global _is_uncollected
    if _is_uncollected:
        _is_uncollected = False
        gc.enable()


if hasattr(os, "register_at_fork"):  # a child lacks the thread that would switch it on
    os.register_at_fork(after_in_child=_collect_again)


@contextmanager
def uncollected() -> Iterator[None]:
    """For work that makes millions of objects. The garbage collector would walk them, and torch's, again and again."""
    global _is_uncollected
    if was_on := gc.isenabled():
        _is_uncollected = True
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            _collect_again()


def core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def spans(count: int, size: int) -> list[range]:
    return [range(start, min(start + size, count)) for start in range(0, count, size)]


def thread_map(function: Callable[[In], Out], items: Iterable[In], threads: int | None = None) -> Iterator[Out]:
    """`map` on threads, in order, never more than a few results ahead of the caller."""
    threads = threads or min(core_count(), 32)
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Out]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
