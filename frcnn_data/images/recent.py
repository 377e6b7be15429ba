"""Keeps the pictures of the last few steps, so that a mosaic's partners and a tile's neighbours need no decoding."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from .decode import Picture

PARTNER_STEPS = 7  # how many steps back an item's partners come from; a mosaic with a mixup takes seven
_TILED_BYTES = 1 << 30


class Reuse(NamedTuple):
    """How an image that later batches may show is decoded and kept."""

    steps: int  # for how many more
    shrink: float  # the least that any of its uses is expected to shrink it
    room: int | None  # the bytes allowed for each image that is kept; None for tiles' images, which share a total

    def most_bytes(self, images: int) -> int:
        return _TILED_BYTES if self.room is None else images * self.room


@dataclass
class _Entry:
    last_step: int
    picture: Picture | None = None
    decoding: threading.Lock = field(default_factory=threading.Lock)


class RecentPictures:
    """It holds what the decoder returned, so a miss only costs time. Never write to a picture from here."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, _Entry] = {}
        self._bytes = 0
        self._spent: list[Picture] = []

    def forget_before(self, step: int) -> None:
        """They are freed one for each decode. All at once, the allocator would give back pages that it needs again."""
        if not (self._entries or self._spent):
            return
        with self._lock:
            keys = [key for key, entry in self._entries.items() if entry.last_step < step]
            self._spent = [picture for key in keys if (picture := self._entries.pop(key).picture)]
            self._bytes -= sum([picture.pixels.nbytes for picture in self._spent])

    def is_under_way(self, key: Hashable) -> bool:
        entry = self._entries.get(key)
        return entry is not None and entry.picture is None and entry.decoding.locked()

    def picture(self, key: Hashable, last_step: int, most_bytes: int, decode: Callable[[], Picture]) -> Picture:
        """The one that is kept; or else `decode()`, which is kept until `last_step` if all then fit `most_bytes`."""
        with self._lock:
            entry = self._entries.get(key) or self._entries.setdefault(key, _Entry(last_step))
            entry.last_step = max(entry.last_step, last_step)
        with entry.decoding:  # another thread that wants it waits, and does not decode it too
            if entry.picture is not None:
                return entry.picture
            del self._spent[-1:]
            picture = decode()
            with self._lock:
                if self._bytes + picture.pixels.nbytes <= most_bytes:
                    entry.picture = picture
                    self._bytes += picture.pixels.nbytes
        return picture
