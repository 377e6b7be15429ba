"""Keeps the pictures of the last few steps, so that a mosaic's partners are not decoded again."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from .decode import Picture

PARTNER_STEPS = 7  # how many steps back an item's partners come from; a mosaic with a mixup takes seven
_REDUCTIONS = (8, 4, 2)


class Reuse(NamedTuple):
    """How an image that later batches may show is decoded and kept."""

    steps: int  # for how many more
    shrink: float  # the least that any of its uses is expected to shrink it
    room: int  # the bytes allowed for each image that is kept


@dataclass
class _Entry:
    last_step: int
    picture: Picture | None = None
    decoding: threading.Lock = field(default_factory=threading.Lock)


class _Step(NamedTuple):
    pictures: "RecentPictures"
    number: int
    slots: int


class _Current(threading.local):
    step: _Step | None = None


_current = _Current()


class RecentPictures:
    """What one run's workers share. It holds what the decoder returned, so a miss only costs time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}
        self._bytes = 0
        self._under_way: list[int] = []
        self._spent: list[Picture] = []

    def __reduce__(self) -> tuple[object, ...]:
        return RecentPictures, ()

    @contextmanager
    def step(self, number: int, slots: int) -> Iterator[None]:
        """While this thread makes a batch of so many `slots`. `number` counts steps from the start of training."""
        with self._lock:
            self._under_way.append(number)
            self._forget_before(min(self._under_way))
        _current.step = _Step(self, number, slots)
        try:
            yield
        finally:
            _current.step = None
            with self._lock:
                self._under_way.remove(number)

    def _forget_before(self, number: int) -> None:
        """They are freed one for each decode. All at once, the allocator would give back pages that it needs again."""
        keys = [key for key, entry in self._entries.items() if entry.last_step < number]
        self._spent = [picture for key in keys if (picture := self._entries.pop(key).picture)]
        self._bytes -= sum([picture.pixels.nbytes for picture in self._spent])

    def picture(self, key: Hashable, reuse: Reuse, step: _Step, decode: Callable[[], Picture]) -> Picture:
        last_step = step.number + reuse.steps
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry(last_step))
            entry.last_step = max(entry.last_step, last_step)
        with entry.decoding:  # another thread that wants it waits, and does not decode it too
            if entry.picture is not None:
                return entry.picture
            del self._spent[-1:]
            picture = decode()
            with self._lock:
                room = reuse.room * step.slots * (PARTNER_STEPS + len(self._under_way))
                if self._bytes + picture.pixels.nbytes <= room:
                    entry.picture = picture
                    self._bytes += picture.pixels.nbytes
        return picture


def shared_picture(key: Hashable, shrink: float, reuse: Reuse, decode: Callable[[float], Picture]) -> Picture:
    """`decode(shrink)`, or a larger picture that the image's other uses can share. Never write to it."""
    shrink = min(shrink, reuse.shrink)
    reduction = next((reduction for reduction in _REDUCTIONS if reduction <= shrink), 1)
    if (step := _current.step) is None:
        return decode(reduction)
    return step.pictures.picture((key, reduction), reuse, step, lambda: decode(reduction))
