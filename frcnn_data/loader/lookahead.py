"""Tells the supply which files the coming steps will show. The whole order is known, so nothing is guessed."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain

from ..core.files import is_url
from ..images.recent import PARTNER_STEPS
from ..images.supply import Supply, Wanted

_FILES_A_READER = 4  # how many are wanted ahead for each, so that none idles
_LEAST_STEPS = 3
Steps = Iterator[tuple[int, Sequence[Wanted]]]  # each one's number and files


class Lookahead:
    """It does nothing while the files are local and quick to read."""

    def __init__(self, supply: Supply) -> None:
        self._supply = supply
        self._lock = threading.Lock()
        self._is_remote: bool | None = None
        self._steps: Steps = iter(())
        self._number = -1  # of the latest step that was planned
        self._rest: list[Wanted] = []  # its files for which there was no room yet, last first
        self._last_wanted: dict[str, int] = {}

    def begin(self, number: int, coming: Steps) -> None:
        """A worker starts on that step. `coming` has it, and those that this process will make after it."""
        with self._lock:
            if self._is_remote is None:
                first = next(coming)
                self._is_remote = any(is_url(file.path) for file in first[1])
                coming = chain([first], coming)
            if number > self._number:  # the plan has fallen behind, or has not begun
                self._steps, self._rest, self._number = coming, [], number - 1
        self.top_up(number)

    def top_up(self, number: int) -> None:
        """Want more files, as far as there is room. A worker on that step calls it after each that it takes."""
        if self._is_remote or self._supply.ahead.is_slow:
            with self._lock:
                self._top_up(number)

    def _top_up(self, number: int) -> None:
        ahead, most = self._supply.ahead, _FILES_A_READER * self._supply.ahead.threads
        while ahead.room > 0:
            if self._rest:
                self._want(self._rest.pop())
            elif self._number >= number + (most if len(ahead) < most else _LEAST_STEPS) or not self._plan_next():
                return

    def _plan_next(self) -> bool:
        if (step := next(self._steps, None)) is None:
            return False
        self._number, files = step
        self._rest = sorted([file for file in files if file.is_read_whole], key=lambda file: file.may_be_kept)[::-1]
        if self._number % PARTNER_STEPS == 0:
            self._last_wanted = {path: last for path, last in self._last_wanted.items() if self._is_recent(last)}
        return True

    def _is_recent(self, step: int | None) -> bool:
        return step is not None and step >= self._number - PARTNER_STEPS

    def _want(self, file: Wanted) -> None:
        """A partner or a tiled image that was wanted in the last few steps is kept as a picture."""
        if not (file.may_be_kept and self._is_recent(self._last_wanted.get(file.path))):
            self._supply.want(file, self._number)
        self._last_wanted[file.path] = self._number
