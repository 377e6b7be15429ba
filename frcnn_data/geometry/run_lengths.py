"""Masks as COCO's compressed run lengths, which go down the columns, starting with background."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Self, overload

import msgspec
import numpy as np

from ..core.arrays import Boxes, Flags, Indices, Octets
from ..core.kernels import kernel, short_kernel

_NO_CODES = np.frombuffer(b"", np.uint8)


@kernel
def runs_of(code: Octets) -> Indices:
    """Five bits a character; each run after the third is a difference from the run before last."""
    runs = np.empty(len(code), np.int64)
    count = value = shift = 0
    for character in code:
        bits = np.int64(character) - 48
        value |= (bits & 31) << shift  # type: ignore[assignment]
        shift += 5
        if not bits & 32:  # the run's last character
            if bits & 16:  # negative
                value |= -1 << shift
            runs[count] = value + (runs[count - 2] if count > 2 else 0)
            count += 1
            value = shift = 0
    return runs[:count]


@kernel
def _expand(code: Octets, out: Octets) -> None:
    position = 0
    for number, run in enumerate(runs_of(code)):
        span = out[position : position + run]
        for i in range(len(span)):
            span[i] = 255 * (number & 1)
        position += run


def expand(code: Octets, width: int, height: int) -> Octets:
    """A 0 or 255 bitmap, transposed to [W, H] as the runs are."""
    columns = np.empty(width * height, np.uint8) if len(code) else np.zeros(width * height, np.uint8)
    _expand(code, columns)
    return columns.reshape(width, height)


@kernel
def rectangles_of(code: Octets, height: int) -> Boxes:
    """Boxes that together are exactly the mask: for each run, its part of a column, whole columns, and a last part."""
    runs = runs_of(code)
    boxes = np.empty((3 * (len(runs) // 2), 4), np.float32)
    count = stop = 0
    for number in range(len(runs)):
        start = stop
        stop += runs[number]
        while number & 1 and start < stop:
            column, top = start // height, start % height
            columns = max((stop - start) // height, 1) if top == 0 else 1
            bottom = min(top + stop - start, height)
            boxes[count, 0], boxes[count, 1], boxes[count, 2], boxes[count, 3] = column, top, column + columns, bottom
            count += 1
            start += columns * (bottom - top)
    return boxes[:count]


@short_kernel
def bounds_of(code: Octets, height: int) -> tuple[int, int, int, int]:
    """The left, top, right and bottom of a mask's pixels. An empty one gives zeros."""
    left = top = right = bottom = stop = 0
    for number, run in enumerate(runs_of(code)):
        start, stop = stop, stop + run
        if number & 1 and run:
            first, last = start // height, (stop - 1) // height
            own_top, own_bottom = (start % height, (stop - 1) % height + 1) if first == last else (0, height)
            left, top = (left, min(top, own_top)) if right else (first, own_top)
            right, bottom = last + 1, max(bottom, own_bottom)
    return left, top, right, bottom


@short_kernel
def _moved_runs(code: Octets, old_height: int, dx: int, dy: int, width: int, height: int) -> Indices:
    edges = [0]  # where each run starts
    stop = 0
    for number, run in enumerate(runs_of(code)):
        start, stop = stop, stop + run
        if number & 1:
            for column in range(max(start // old_height, -dx), min((stop - 1) // old_height + 1, width - dx)):
                top = max(max(start - column * old_height, 0) + dy, 0)
                bottom = min(min(stop - column * old_height, old_height) + dy, height)
                first = (column + dx) * height
                if top < bottom and len(edges) > 1 and edges[-1] == first + top:
                    edges[-1] = first + bottom
                elif top < bottom:
                    edges.append(first + top)
                    edges.append(first + bottom)
    if edges[-1] < width * height:
        edges.append(width * height)
    starts = np.array(edges)
    return starts[1:] - starts[:-1]


def moved(code: Octets, height: int, dx: int, dy: int, size: tuple[int, int]) -> bytes:
    """A mask of an image of that `height`, shifted and clipped into one of another `size`, without any bitmap."""
    from pycocotools import mask

    if not len(code):
        return b""
    runs = {"size": size[::-1], "counts": _moved_runs(code, height, dx, dy, *size).tolist()}
    return bytes(mask.frPyObjects(runs, *size[::-1])["counts"])


def encode(bitmap: Flags) -> bytes:
    """The run lengths of a bitmap [H, W]."""
    from pycocotools import mask

    return bytes(mask.encode(np.asfortranarray(bitmap).view(np.uint8))["counts"])


class Masks(msgspec.Struct, frozen=True, gc=False):
    """A column of masks: for each row, a span of `codes`, which is empty if the row has no mask."""

    codes: Octets
    starts: Indices
    stops: Indices

    @classmethod
    @lru_cache(256)
    def none(cls, count: int) -> Self:
        zeros = np.zeros(count, np.int64)
        return cls(_NO_CODES, zeros, zeros)

    @classmethod
    def of(cls, codes: Sequence[bytes]) -> Self:
        lengths = np.array([len(code) for code in codes], np.int64)
        stops = np.cumsum(lengths)
        return cls(np.frombuffer(b"".join(codes), np.uint8), stops - lengths, stops)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        codes = parts[0].codes
        if all(part.codes is codes for part in parts):  # as those of one roidb are
            starts = np.concatenate([part.starts for part in parts])
            return cls(codes, starts, np.concatenate([part.stops for part in parts]))
        return cls.of([part[row].tobytes() for part in parts for row in range(len(part))])

    @property
    def are_present(self) -> Flags:
        return self.stops > self.starts

    def __len__(self) -> int:
        return len(self.starts)

    @overload
    def __getitem__(self, rows: int) -> Octets: ...
    @overload
    def __getitem__(self, rows: Indices) -> Self: ...
    def __getitem__(self, rows: int | Indices) -> Octets | Self:
        if isinstance(rows, np.ndarray):
            return type(self)(self.codes, self.starts[rows], self.stops[rows])
        return self.codes[self.starts[rows] : self.stops[rows]]
