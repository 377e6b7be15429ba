"""Where a loader is in its stream, and where its next `for` begins."""

from dataclasses import dataclass

from .job import Position

MOST_REWINDS = 3  # in a row. A program that takes one batch from each loop would otherwise never move on.


@dataclass
class Loop:
    """One `for` over a loader."""

    start: Position
    peeks_before: int  # how many loops in a row were left after one batch, just before this one
    is_peek: bool = False  # whether it has given one batch, and not been asked for another
    is_open: bool = True

    @property
    def rewinds(self) -> bool:
        return self.is_peek and self.peeks_before < MOST_REWINDS


@dataclass
class Cursor:
    position: Position  # just after the last batch delivered; this is what a state saves
    loop: Loop | None = None  # the latest since the position was set

    @property
    def next_start(self) -> Position:
        if self.loop is None:
            return self.position
        return self.loop.start if self.loop.rewinds else Position(self.loop.start.epoch + 1, 0)

    @property
    def is_in_loop(self) -> bool:
        return self.loop is not None and self.loop.is_open

    @property
    def epoch(self) -> int:
        """The position's; but a peek at an epoch's last batch does not end that epoch."""
        if self.loop and self.loop.rewinds and not self.loop.is_open:
            return self.loop.start.epoch
        return self.position.epoch

    def start_of(self, epoch: int) -> Position:
        """Where `set_epoch` leads: to a restored step within that epoch, even after a peek, or else to step 0."""
        restored = self.position if self.loop is None else self.loop.start if self.loop.is_peek else None
        return restored if restored and restored.epoch == epoch else Position(epoch, 0)

    def begin_loop(self) -> Loop:
        peeks = self.loop.peeks_before + 1 if self.loop and self.loop.is_peek else 0
        self.position = self.next_start
        self.loop = Loop(self.position, peeks)
        return self.loop
