"""Deals a roidb's images into parts: whole groups at a time, and each class in proportion if that is asked for."""

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Indices, Labels
from ..core.errors import brief, require
from .record import Record

Group = Callable[[Record], Hashable] | str


class Shown(NamedTuple):
    """Each distinct pair of an image and a label that it shows."""

    images: Indices
    labels: Labels


def group_keys(group: Group, files: Sequence[str], records: Iterable[Record]) -> list[Hashable]:
    """A function is given each record. Text is a regular expression, whose groups or match in a file's name count."""
    if not isinstance(group, str):
        require(callable(group), "group", group, "a function of a record, or a regular expression")
        keys = [group(record) for record in records]
        are_names = all(isinstance(key, Hashable) for key in keys)
        require(are_names, "group", group, "a function that gives names or numbers")
        return keys
    try:
        matches = list(map(re.compile(group).search, files))
    except re.error as error:
        raise ValueError(f"group {group!r} is not a regular expression: {error}.") from None
    if None in matches:
        raise ValueError(f"group {group!r} matches nothing in {brief(files[matches.index(None)])}.")
    return [found.groups() or found[0] for found in matches if found]


class Dealer:
    """Gives groups, which are numbered in a seeded order and have `sizes`, to parts that want so many images."""

    def __init__(self, sizes: Indices, wanted: Sequence[int]) -> None:
        self._sizes = sizes
        self._shares = [count / sum(wanted) for count in wanted]
        self._room = list(wanted)
        self.parts = np.full(len(sizes), -1)

    def _give(self, group: int, part: int) -> None:
        self.parts[group] = part
        self._room[part] -= self._sizes.item(group)

    def _with_room(self, group: int) -> list[int]:
        size = self._sizes.item(group)
        return [part for part, room in enumerate(self._room) if room >= size] or [int(np.argmax(self._room))]

    def _deal_class(self, groups: Indices, counts: Indices) -> None:
        """`groups` show it in `counts` images each. A part that has none of it yet comes first."""
        is_left = self.parts[groups] < 0
        held = np.bincount(self.parts[groups[~is_left]], counts[~is_left], len(self._room)).tolist()
        wanted = [share * int(counts.sum()) for share in self._shares]

        def need(part: int) -> tuple[bool, float, float, int]:
            return not held[part], 1 - held[part] / (wanted[part] or 1), wanted[part], self._room[part]

        largest_first = np.argsort(-counts[is_left], kind="stable")
        for group, count in np.column_stack([groups, counts])[is_left][largest_first].tolist():
            part = max(self._with_room(group), key=need)
            self._give(group, part)
            held[part] += count

    def deal_by_class(self, groups: Indices, shown: Shown) -> None:
        """The rarest class goes first, as in iterative stratification. `groups` is by image."""
        pairs, counts = np.unique(shown.labels * len(self._sizes) + groups[shown.images], return_counts=True)
        labels, owners = np.divmod(pairs, len(self._sizes))
        by_class = np.split(np.arange(len(pairs)), np.flatnonzero(np.diff(labels)) + 1)
        for rows in sorted(by_class, key=len):
            self._deal_class(owners[rows], counts[rows])

    def deal_the_rest(self) -> None:
        """Single images fill the parts in order, so that nearly all keep their part when others come or go."""
        large = np.flatnonzero((self.parts < 0) & (self._sizes > 1))
        for group in large[np.argsort(-self._sizes[large], kind="stable")].tolist():
            self._give(group, int(np.argmax(self._room)))
        single = np.flatnonzero(self.parts < 0)
        self.parts[single] = np.repeat(np.arange(len(self._room)), np.clip(self._room, 0, None))[: len(single)]
        for part in np.flatnonzero(self._shares):
            if part not in self.parts:  # it was too small for any group, so it takes the least that can be spared
                spare = np.flatnonzero(np.bincount(self.parts)[self.parts] > 1)
                self.parts[spare[self._sizes[spare].argmin()]] = part
