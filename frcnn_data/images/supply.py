"""What one run of a loader has between files and their pictures: reading ahead, recent pictures and the cache.

A worker makes its batch after `Supply.begin_step`, and images then find the supply. Otherwise they read and decode
for themselves, and get the same pixels.
"""

import threading
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import NamedTuple

from ..core.files import is_url
from ..core.watch import digest_of
from ..sources.ahead import ReadAhead
from ..sources.source import Content, Source
from .cache import CacheFolder, PixelCache
from .decode import Picture
from .header import MAX_FILE_BYTES
from .recent import PARTNER_STEPS, RecentPictures

_MOST_REGRET = 0.02
_USES_AVERAGED = 100


class Wanted(NamedTuple):
    """A file that a coming batch may show."""

    source: Source
    path: str
    identity: tuple[object, ...]  # what `CacheFolder.key_of` takes
    may_be_kept: bool = False  # as a picture, from an earlier step
    is_read_whole: bool = True


def stamp_of(content: Content) -> str:
    """A file that has no stamp to trust is known by its bytes."""
    return content.status.stamp or digest_of([content.data])


class Supply:
    """It belongs to one process, whose workers share it. `readers` is how many threads may read ahead."""

    def __init__(self, cache: PixelCache | None, readers: int) -> None:
        self.ahead = ReadAhead(readers)
        self.recent = RecentPictures()
        self.cache = CacheFolder(cache) if cache else None
        self._lock = threading.Lock()
        self._under_way: list[int] = []
        self._ordered: set[int] = set()  # steps that a worker may have taken without having begun
        self._stamps: dict[int, str] = {}  # of files that are slow to ask after, by a hash of their paths
        self._regret = 0.0  # the share of cached images of which a batch needed another size

    def expect(self, number: int) -> None:
        """That step is to come, so what it needs is kept, even if a later one begins first."""
        with self._lock:
            self._ordered.add(number)

    def begin_step(self, number: int, slots: int, top_up: Callable[[int], None]) -> None:
        """This thread makes a batch of so many `slots`, until `end_step`. `number` counts from the start of training.

        `top_up(number)` is called whenever the batch has taken a file, which makes room to read another ahead.
        """
        with self._lock:
            self._under_way.append(number)
            self._ordered.discard(number)
            oldest, count = min([*self._under_way, *self._ordered]), len(self._under_way)
        self.recent.forget_before(oldest)
        if len(self.ahead):
            self.ahead.forget_before(oldest - PARTNER_STEPS)
        _current.step = Step(self, number, slots * (PARTNER_STEPS + count), top_up)

    def end_step(self, number: int) -> None:
        _current.step = None
        with self._lock:
            self._under_way.remove(number)

    def close(self) -> None:
        self.ahead.stop()
        if self.cache:
            self.cache.close()

    def want(self, file: Wanted, step: int) -> None:
        self.ahead.want(file.path, step, partial(self._fetch, file))

    def _fetch(self, file: Wanted) -> Content | None:
        """On a reader's thread. A file whose picture is cached is only asked after."""
        cache, stamp = self.cache, partial(self._ask_stamp, file.source, file.path)
        if cache and self._regret < _MOST_REGRET and cache.size_of(cache.key_of(*file.identity), stamp):
            return None
        return self._read(file.source, file.path)

    def _read(self, source: Source, path: str) -> Content:
        return self.ahead.timed(partial(source.read, path, MAX_FILE_BYTES))

    def remember_stamp(self, path: str, stamp: str) -> None:
        """Of a file that is slow to ask after, for the rest of the run."""
        if is_url(path) or self.ahead.is_slow:
            self._stamps[hash(path)] = stamp

    def _ask_stamp(self, source: Source, path: str) -> str:
        if (stamp := self._stamps.get(hash(path))) is None:
            started = perf_counter()
            (status,) = source.statuses([path])
            self.ahead.note(perf_counter() - started, 0)
            stamp = status.stamp if status else "absent"
            self.remember_stamp(path, stamp)
        return stamp

    def read(self, source: Source, path: str, step: "Step") -> Content:
        content = self.ahead.take(path, step.number)
        step.top_up(step.number)
        return content or self._read(source, path)

    def _stamp(self, file: Wanted) -> str:
        """A local file's stamp now. One that is slow to ask after is asked once a run."""
        self.ahead.wait(file.path)
        return self._ask_stamp(file.source, file.path)

    def cached_size(self, file: Wanted) -> tuple[int, int] | None:
        if self.cache is None:
            return None
        return self.cache.size_of(self.cache.key_of(*file.identity), partial(self._stamp, file))

    def cached_picture(self, file: Wanted, key: str, reduction: int, step: int) -> Picture | None:
        assert self.cache is not None
        picture = self.cache.load(key, reduction, partial(self._stamp, file))
        if len(self.ahead):
            if picture or self.cache.size_of(key, partial(self._stamp, file)):
                self._regret += ((picture is None) - self._regret) / _USES_AVERAGED
            if picture:
                self.ahead.release(file.path, step)
        return picture


class Step(NamedTuple):
    supply: Supply
    number: int
    window: int  # how many images' pictures it is worth keeping
    top_up: Callable[[int], None]


class _Current(threading.local):
    step: Step | None = None


_current = _Current()


def current_step() -> Step | None:
    return _current.step
