"""A per-thread stopwatch, with which a sampler tells the loader where a batch's time went."""

import threading
from time import perf_counter


class _Stopwatch(threading.local):
    def __init__(self) -> None:
        self.last = 0.0
        self.seconds: dict[str, float] = {}


_stopwatch = _Stopwatch()


def start() -> dict[str, float]:
    """Begin a batch. The result fills with seconds by stage."""
    _stopwatch.last = perf_counter()
    _stopwatch.seconds = {}
    return _stopwatch.seconds


def charge(stage: str) -> None:
    """Charge `stage` with the time since this thread's last charge."""
    now, seconds = perf_counter(), _stopwatch.seconds
    seconds[stage] = seconds.get(stage, 0.0) + now - _stopwatch.last
    _stopwatch.last = now
