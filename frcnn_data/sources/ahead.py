"""Reads files on threads of their own, before a worker needs them."""

import threading
from collections.abc import Callable
from queue import SimpleQueue
from time import perf_counter

from .source import Content

MOST_BYTES = 128 << 20  # of files that are being read, or are waiting for their batch
_MOST_FILES = 4096
_SLOW, _QUICK = 1e-3, 3e-4  # seconds a read, on average, at which reading ahead starts and stops paying
_COPY_RATE = 1e9  # bytes a second; a large file takes its time to copy, also from the page cache
_LONGEST_COUNTED = 0.02
_READS_AVERAGED = 64

Fetch = Callable[[], Content | None]


class _Request:
    __slots__ = ("content", "done", "error", "fetch", "last_step")

    def __init__(self, fetch: Fetch, last_step: int) -> None:
        self.fetch: Fetch | None = fetch  # None once it is no longer wanted
        self.last_step = last_step
        self.content: Content | None = None
        self.error: Exception | None = None
        self.done = threading.Lock()
        self.done.acquire()


class ReadAhead:
    """Files by path. It only ever saves time: whoever does not find a file here reads it for itself.

    Reads from the page cache cost less than handing them to a thread, so it runs only while they are `is_slow`.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.is_slow = False
        self._seconds = 0.0
        self._largest = MOST_BYTES // 16  # of the latest files; a guess, until some have come
        self._held = 0
        self._lock = threading.Lock()
        self._requests: dict[str, _Request] = {}
        self._queue: SimpleQueue[_Request | None] = SimpleQueue()
        self._started: list[threading.Thread] = []
        self._is_stopped = False

    def timed(self, read: Callable[[], Content]) -> Content:
        """`read()`, whose time and size tell how far ahead to go."""
        started = perf_counter()
        content = read()
        self.note(perf_counter() - started, len(content.data))
        return content

    def note(self, seconds: float, size: int) -> None:
        waited = max(seconds - size / _COPY_RATE, 0)
        self._seconds += (min(waited, _LONGEST_COUNTED) - self._seconds) / _READS_AVERAGED
        self.is_slow = self._seconds > (_QUICK if self.is_slow else _SLOW)
        self._largest = max(size, self._largest - self._largest // 16, 1)

    @property
    def room(self) -> int:
        """How many more files may be wanted."""
        return min(max(MOST_BYTES // self._largest, 1), _MOST_FILES) - len(self._requests)

    def __len__(self) -> int:
        return len(self._requests)

    def want(self, path: str, step: int, fetch: Fetch) -> None:
        """Have `fetch()` called soon. Its result is kept until that step has taken it."""
        with self._lock:
            if request := self._requests.get(path):
                request.last_step = max(request.last_step, step)
            elif not self._is_stopped:
                self._requests[path] = request = _Request(fetch, step)
                self._queue.put(request)
                if len(self._started) < min(self.threads, len(self._requests)):
                    self._started.append(threading.Thread(target=self._work, name="frcnn_data reader", daemon=True))
                    self._started[-1].start()

    def _work(self) -> None:
        while (request := self._queue.get()) is not None:
            fetch, content = request.fetch, None
            try:
                content = fetch() if fetch and self._held < MOST_BYTES else None
            except Exception as error:  # raised at its own step
                request.error = error
            with self._lock:
                if content and request.fetch:
                    request.content = content
                    self._held += len(content.data)
            request.done.release()
            del request, fetch, content

    def wait(self, path: str) -> None:
        """Until its fetch has run, if one was wanted."""
        if request := self._requests.get(path):
            with request.done:
                pass

    def take(self, path: str, step: int) -> Content | None:
        """The file, or what reading it raised; or None if it was not read."""
        if (request := self._requests.get(path)) is None:
            return None
        with request.done:
            content, error = request.content, request.error
        self.release(path, step)
        if error:
            raise error.with_traceback(None)
        return content

    def release(self, path: str, step: int) -> None:
        """That step needs the file no more."""
        if (request := self._requests.get(path)) and request.last_step <= step:
            self._drop([path])

    def _drop(self, paths: list[str]) -> None:
        with self._lock:
            for path in paths:
                if request := self._requests.pop(path, None):
                    request.fetch = None
                    self._held -= len(request.content.data) if request.content else 0

    def forget_before(self, step: int) -> None:
        """Drop what only earlier steps wanted."""
        self._drop([path for path, request in list(self._requests.items()) if request.last_step < step])

    def stop(self) -> None:
        self._is_stopped = True
        self._drop(list(self._requests))
        for _ in self._started:
            self._queue.put(None)
        deadline = perf_counter() + 0.5
        for thread in self._started:
            if thread is not threading.current_thread():  # garbage collection can run in one of them
                thread.join(max(deadline - perf_counter(), 0))
