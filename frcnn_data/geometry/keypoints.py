"""Keypoints: `x, y` and COCO's visibility; what a class calls them, and which change places in a mirror."""

import re
from collections.abc import Iterator, Sequence
from typing import Self

import msgspec
import numpy as np

from ..core.arrays import Flags, Floats, Indices, Labels
from ..core.errors import require

UNLABELLED, HIDDEN, VISIBLE = range(3)
MAX_KEYPOINTS = 1000  # of an object
UNKNOWN_PAIRS = (
    "Mirroring swaps left and right keypoints, but the annotations do not say which those are. Give build_roidb "
    "flip_pairs=[(1, 2), (3, 4)], by name or by number from 0, or [] if none swap; YOLO's flip_idx does the same. "
    "Or do not mirror: set flip=0, and leave out steps that flip."
)
FlipPairs = Sequence[tuple[int | str, int | str]]

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l"}


def _mirrored_names(name: str) -> Iterator[str]:
    """What its partner may be called, likeliest first."""
    for side in ("left|right", "(?<![a-z])[lr](?![a-z])", "^[lr]", "[lr]$"):
        yield re.sub(side, lambda found: _OTHER_SIDE[found[0]], name)


def _flips_by_name(names: Sequence[str]) -> list[int] | None:
    names = [name.casefold() for name in names]
    row_of = {name: row for row, name in enumerate(names)}
    flips = []
    for row, name in enumerate(names):
        flips.append(next((row_of[other] for other in _mirrored_names(name) if row_of.get(other, row) != row), row))
    is_alone = any(flips[row] == row and re.search("left|right", name) for row, name in enumerate(names))
    says_nothing = flips == sorted(flips) and len(names) > 1  # as with numbers, or another language
    return None if is_alone or says_nothing or not is_flip(flips, len(names)) else flips


def is_flip(flips: Sequence[int], count: int) -> bool:
    """Whether it swaps some pairs of `count` keypoints, and leaves the rest."""
    return sorted(flips) == list(range(count)) and all(flips[other] == row for row, other in enumerate(flips))


class Skeleton(msgspec.Struct, frozen=True):
    """The keypoints of one class.

    Attributes:
        names: of each; their numbers, where the annotations give none.
        flips: for each, the one that it becomes in a mirror. None if that is not known.
        edges: the pairs that are drawn joined, counted from 0.
    """

    names: list[str]
    flips: list[int] | None = None
    edges: list[tuple[int, int]] = []

    @classmethod
    def of(cls, names: Sequence[str], flips: Sequence[int] = (), edges: Sequence[tuple[int, int]] = ()) -> Self:
        """Without usable `flips`, they follow from names such as `left_eye`, `eye_l` or `LEye`."""
        known = list(flips) if is_flip(flips, len(names)) else _flips_by_name(names)
        return cls(list(names), known, [edge for edge in edges if min(edge) >= 0 and max(edge) < len(names)])

    def with_pairs(self, pairs: FlipPairs) -> Self:
        """With those of `pairs` that it has as its flips."""
        flips = list(range(len(self.names)))
        for pair in pairs:
            if (rows := self.rows_of(pair)) is not None:
                flips[rows[0]], flips[rows[1]] = rows[1], rows[0]
        require(is_flip(flips, len(flips)), "flip_pairs", pairs, "pairs that have no keypoint in common")
        return type(self)(self.names, flips, self.edges)

    def rows_of(self, pair: tuple[int | str, int | str]) -> list[int] | None:
        """Of two names or numbers; None if it lacks either."""
        rows = [self.names.index(point) if point in self.names else point for point in pair]
        return list(map(int, rows)) if all(row in range(len(self.names)) for row in rows) else None


def flip_table(skeletons: Sequence[Skeleton | None], count: int) -> Indices:
    """[labels, count]: each label's `flips`, or -1 throughout where they are not known."""
    table = np.tile(np.arange(count), (len(skeletons), 1))
    for row, skeleton in zip(table, skeletons, strict=True):
        if skeleton and skeleton.flips is None:
            row[:] = -1
        elif skeleton:
            row[: len(skeleton.names)] = skeleton.flips
    return table


def swapped(points: Floats, labels: Labels, flips: Indices | None, is_mirrored: Flags) -> Floats:
    """`points` [N, K, 3], with left and right changed in the rows that are mirrored. `flips` is a `flip_table`."""
    rows = np.flatnonzero(is_mirrored & points[..., 2].any(axis=1))
    if not len(rows):
        return points
    if flips is None or (order := flips[labels[rows]]).min() < 0:
        raise ValueError(UNKNOWN_PAIRS)
    points = points.copy()
    points[rows] = points[rows[:, None], order]
    return points


def cleaned(points: Floats) -> Floats:
    """With visibilities of 0, 1 or 2, and zeros for every point that is not labelled or not a number."""
    is_labelled = np.isfinite(points).all(axis=2) & (points[..., 2] > 0)
    points = np.where(is_labelled[..., None], points, 0)
    points[..., 2] = np.ceil(points[..., 2]).clip(max=VISIBLE)
    return points


class Poses(msgspec.Struct, frozen=True, gc=False):
    """A column of keypoints, `points` [N, K, 3], with the `flip_table` that they mirror by."""

    points: Floats
    flips: Indices | None = None

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, rows: Indices) -> Self:
        return type(self)(self.points[rows], self.flips)

    def blank(self, count: int) -> Self:
        """So many rows of the same kind, without a labelled point."""
        return type(self)(np.zeros((count, *self.points.shape[1:]), np.float32), self.flips)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        flips = next((part.flips for part in parts if part.flips is not None), None)
        return cls(np.concatenate([part.points for part in parts]), flips)
