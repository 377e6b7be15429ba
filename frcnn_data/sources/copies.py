"""Splits that leak nothing: copies of one picture stay on one side, and images keep theirs as a set changes."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Literal

import msgspec
import numpy as np

from ..core import seeds
from ..core.arrays import Flags, Indices
from ..core.errors import DataError
from ..core.files import stem
from ..core.watch import digest_of
from ..core.work import progress, spans, thread_map
from .sources import Sources, readers_for

SplitBy = Literal["name", "position"]

_ROBOFLOW_COPY = re.compile(r"([^/]+)\.rf\.[^/]+$")
_HEAD_BYTES = 4096


class Copies(msgspec.Struct):
    """Sets of rows that show one picture."""

    sets: list[list[int]]
    is_complete: bool  # false if a file could not be read


def _sharing(rows: Iterable[int], keys: Iterable[Hashable]) -> list[list[int]]:
    by_key = defaultdict(list)
    for row, key in zip(rows, keys, strict=True):
        if key is not None:
            by_key[key].append(row)
    return [group for group in by_key.values() if len(group) > 1]


def find_copies(paths: Sequence[str], sources: Sources) -> Copies:
    """Files with the same bytes, and those that Roboflow augmented from one photo.

    Only files of one size are opened, and only those that start alike are read whole.
    """
    statuses = sources.afresh().statuses(paths)
    unread = [row for row, status in enumerate(statuses) if status is None]

    def digests_of(rows: Sequence[int], part: range | None) -> list[Hashable]:
        def digest_or_none(row: int) -> Hashable:
            try:
                content = sources.read(paths[row], part=part)
            except OSError:
                unread.append(row)
                return None
            return content.status.size, digest_of([content.data])

        readers = readers_for(paths[0])
        chunks = spans(len(rows), 4 if readers else 256)
        parts = thread_map(lambda chunk: [digest_or_none(rows[at]) for at in chunk], chunks, readers)
        return [found for part in progress(parts, "Looking for copies", len(chunks)) for found in part]

    sets = _sharing(range(len(paths)), (status and status.size for status in statuses))
    for part in (range(_HEAD_BYTES), None):
        rows = [row for group in sets for row in group]
        sets = _sharing(rows, digests_of(rows, part)) if rows else []
    originals = (found and found[1] for found in map(_ROBOFLOW_COPY.search, paths))
    return Copies(sets + _sharing(range(len(paths)), originals), not unread)


def groups_of(copies: Copies, count: int) -> Indices:
    """For each of `count` rows, a number that it shares with its copies, and with theirs."""
    parents = list(range(count))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for first, *others in copies.sets:
        for row in others:
            parents[root(row)] = root(first)
    return np.array([root(row) for row in range(count)], np.int64)


def _lasting_names(files: Sequence[str]) -> list[str]:
    """Names that outlast a move or a new export, which may renumber ids: stems, and paths only for later namesakes."""
    names = [""] * len(files)
    seen = set()
    for row in sorted(range(len(files)), key=files.__getitem__):
        name = stem(files[row]).partition(".rf.")[0]
        names[row] = files[row] if name in seen else name
        seen.add(name)
    return names


def split_by_name(files: Sequence[str], groups: Indices, ratio: float, seed: int, source: str) -> Flags:
    """Which images make up `floor(ratio * n)` of them, or as near as whole `groups` allow.

    Groups are ranked by a hash of the seed and their smallest name, so adding or removing an image moves only
    a few others, at the boundary.
    """
    names = _lasting_names(files)
    wanted = seeds.share(ratio, len(names))
    _, groups, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    smallest: dict[int, str] = {}
    for group, name in zip(groups.tolist(), names, strict=True):
        smallest[group] = min(name, smallest.get(group, name))
    is_taken = np.zeros(len(sizes), bool)
    room = wanted
    for group in seeds.order_by_name(seeds.checked(seed), (smallest[group] for group in range(len(sizes)))):
        if sizes[group] <= room:
            is_taken[group] = True
            room -= sizes[group]
    if wanted and not is_taken.any():
        if len(sizes) == 1:
            raise DataError(f"{source} cannot be split: its {len(names):,} images are all copies of one picture.")
        is_taken[sizes.argmin()] = True
    return is_taken[groups]
