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


def with_keys(groups: Indices, keys: Sequence[Hashable]) -> Indices:
    """`groups`, of which those are joined whose rows share one of `keys`. None is shared with nothing."""
    rows = range(len(groups))
    return groups_of(Copies(_sharing(rows, groups.tolist()) + _sharing(rows, keys), True), len(groups))


def _lasting_names(files: Sequence[str]) -> list[str]:
    """Names that outlast a move or a new export, which may renumber ids: stems, and paths only for later namesakes."""
    names = [""] * len(files)
    seen = set()
    for row in sorted(range(len(files)), key=files.__getitem__):
        name = stem(files[row]).partition(".rf.")[0]
        names[row] = files[row] if name in seen else name
        seen.add(name)
    return names


def ranked(files: Sequence[str], groups: Indices, seed: int) -> Indices:
    """`groups`, numbered from 0 by a hash of the seed and their smallest name.

    So adding or removing an image leaves the others in their order.
    """
    _, groups = np.unique(groups, return_inverse=True)
    smallest: dict[int, str] = {}
    for group, name in zip(groups.tolist(), _lasting_names(files), strict=True):
        smallest[group] = min(name, smallest.get(group, name))
    order = seeds.order_by_name(seeds.checked(seed), (smallest[group] for group in range(len(smallest))))
    return np.argsort(order)[groups]


def refuse_too_few(groups: Indices, parts: int, source: str) -> None:
    """For `ranked` groups."""
    if (count := groups.max(initial=-1) + 1) < parts:
        cause = "are all copies of one picture, or one group" if count == 1 else f"make only {count:,} groups"
        raise DataError(f"{source} cannot be split in {parts:,}: its {len(groups):,} images {cause}.")


def first_groups(groups: Indices, ratio: float, source: str) -> Flags:
    """Which images make up `floor(ratio * n)` of them, or as near as whole `ranked` groups allow."""
    sizes = np.bincount(groups)
    is_taken = np.zeros(len(sizes), bool)
    room = wanted = seeds.share(ratio, len(groups))
    for group, size in enumerate(sizes.tolist()):
        if size <= room:
            is_taken[group] = True
            room -= size
    if wanted and not is_taken.any():
        refuse_too_few(groups, 2, source)
        is_taken[sizes.argmin()] = True
    return is_taken[groups]
