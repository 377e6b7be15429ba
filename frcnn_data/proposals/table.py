"""The table that every proposal reader fills."""

import os
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeGuard

import numpy as np

from ..core.arrays import Array, Boxes, Floats
from ..core.errors import DataError, brief
from ..core.nested import as_numpy

JoinedBy = Literal["id", "name", "position"]
_MAX_KEY = 4096  # characters, as in the longest path


class Convention(NamedTuple):
    """How a format's four columns differ from 0-based, continuous `x1, y1, x2, y2`."""

    y_first: bool = False
    base: int = 0
    inclusive: bool = False
    sized: bool = False  # x, y, width, height


OURS = Convention()
COCO = Convention(sized=True)
INCLUSIVE = Convention(inclusive=True)
MATLAB = Convention(y_first=True, base=1, inclusive=True)


class Entry(NamedTuple):
    """One image's proposals, in the file's order."""

    boxes: Boxes
    scores: Floats


@dataclass(frozen=True)
class ProposalSource:
    """A source's images. Each entry is read when it is asked for, so that memory follows one image, not the set."""

    source: str
    joined_by: JoinedBy
    keys: list[str]
    entry: Callable[[int], Entry]  # by row of `keys`. Threads call it, and a bad entry raises DataError.


def key_text(key: object, source: str) -> str:
    if isinstance(key, np.ndarray | np.generic) and key.size == 1:
        key = key.item()
    elif getattr(key, "shape", None) in ((), (1,)):  # a tensor
        key = as_numpy(key).item()
    if isinstance(key, str | bytes | memoryview) and len(key) <= _MAX_KEY:
        return key if isinstance(key, str) else str(key, errors="replace")
    if isinstance(key, float):
        return str(int(key) if key.is_integer() else key)
    if isinstance(key, int) and key.bit_length() <= _MAX_KEY:
        return str(key)
    if isinstance(key, os.PathLike):
        return str(key)
    raise DataError(f"{source}: an image's id must be a number or a name, not {brief(key)}.")


def _floats(values: object) -> Floats:
    if type(values) is np.ndarray and values.dtype == np.float32:  # as nearly all are
        return values
    if isinstance(values, list | tuple) and values:
        # Shared references can make a small file vast, so its shape is looked at before it is copied.
        row = values[0]
        if isinstance(row, list | tuple | memoryview) or (isinstance(row, np.ndarray) and row.ndim):
            is_flat = not len(row) or isinstance(row[0], int | float | str | np.generic) or hasattr(row[0], "detach")
            if not is_flat or (len(row) > 5 and len(values) > 1):
                raise ValueError
    elif not isinstance(values, np.ndarray):
        values = as_numpy(values)
    if isinstance(values, np.ndarray) and values.dtype.kind in "cV":
        raise ValueError
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def is_pair(entry: object) -> TypeGuard[tuple[object, object]]:
    """Whether `entry` is boxes and scores, rather than two boxes."""
    if not isinstance(entry, tuple | list) or len(entry) != 2:
        return False
    boxes = entry[0]
    if hasattr(boxes, "shape"):
        return len(boxes.shape) > 1 or 0 in boxes.shape
    return isinstance(boxes, tuple | list) and (not boxes or isinstance(boxes[0], Sized))


def convert(boxes: object, scores: object, convention: Convention = OURS) -> Entry:
    """One image's rows as the table holds them. A fifth column is the score; no scores are all 0."""
    try:
        rows = _floats(() if boxes is None else boxes)
        merits = None if scores is None else _floats(scores)
    except (TypeError, ValueError, OverflowError):
        raise ValueError("boxes and scores must be arrays of numbers") from None
    if rows.size == 0 or rows.shape == (4,):
        rows = rows.reshape(rows.size // 4, 4)
    if rows.ndim != 2 or rows.shape[1] not in (4, 5):
        raise ValueError(f"boxes have shape {list(rows.shape)}, not [n, 4]")
    if merits is None or merits.size == 0:  # methods that do not rank write `scores = []`
        merits = rows[:, 4] if rows.shape[1] == 5 else np.zeros(len(rows), np.float32)
    if merits.size != len(rows):
        raise ValueError(f"there are {len(rows)} boxes but {merits.size} scores")
    if convention != OURS or rows.shape[1] == 5:
        with np.errstate(all="ignore"):  # what is not finite is dropped, and counted, by the build
            rows = rows.take([1, 0, 3, 2] if convention.y_first else [0, 1, 2, 3], axis=1)
            rows -= convention.base
            rows[:, 2:] += rows[:, :2] if convention.sized else convention.inclusive
    return Entry(np.ascontiguousarray(rows), np.ascontiguousarray(merits.reshape(-1)))


def _column(values: object, name: str, source: str) -> Sequence[object] | Array:
    if isinstance(values, list | tuple | range):
        return values
    if getattr(values, "shape", None) and not isinstance(values, memoryview):
        array = as_numpy(values)
        if array.size or len(array) <= 1 << 24:  # an empty array may claim any length
            return array
    raise DataError(f"{source}: its {name} must be a list with an entry for each image.")


def tabulate(
    source: str, joined_by: JoinedBy, keys: object, boxes: object, scores: object = None, convention: Convention = OURS
) -> ProposalSource:
    """From parallel sequences with an entry for each image. `keys` and `scores` may be None."""
    box_column = _column(boxes, "boxes", source)
    score_column = None if scores is None else _column(scores, "scores", source)
    key_column = range(len(box_column)) if keys is None else _column(keys, "image ids", source)
    for name, column in (("scores", score_column), ("image ids", key_column)):
        if column is not None and len(column) != len(box_column):
            raise DataError(f"{source} has boxes for {len(box_column):,} images, but {name} for {len(column):,}.")
    texts = [key_text(key, source) for key in key_column]

    def entry(row: int) -> Entry:
        try:
            return convert(box_column[row], None if score_column is None else score_column[row], convention)
        except ValueError as error:
            raise DataError(f"{source} (image {brief(texts[row])}): {error}.") from None

    return ProposalSource(source, joined_by, texts, entry)
