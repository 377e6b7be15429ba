"""Overlapping tiles that cover an image. The last of each row and column moves back inside."""

import numpy as np

from ..core.arrays import Indices, Sizes

Box = tuple[int, int, int, int]  # left, top, right and bottom, in whole pixels


def _stride(size: int, overlap: float) -> int:
    return max(size - round(size * overlap), 1)


def tile_counts(sizes: Sizes, size: int, overlap: float) -> Indices:
    """How many tiles each image of `sizes` [N, 2] has."""
    beyond_first = np.maximum(sizes.astype(np.int64) - size, 0)
    return (1 - (-beyond_first // _stride(size, overlap))).prod(axis=1)


def tile_box(width: int, height: int, size: int, overlap: float, number: int) -> Box | None:
    """They are numbered row by row. None is for a number past the last."""
    stride = _stride(size, overlap)
    across, down = (1 - (min(size - side, 0) // stride) for side in (width, height))
    row, column = divmod(number, across)
    left, top = max(min(column * stride, width - size), 0), max(min(row * stride, height - size), 0)
    return (left, top, min(left + size, width), min(top + size, height)) if row < down else None


def tile_boxes(width: int, height: int, size: int, overlap: float) -> list[Box]:
    count = tile_counts(np.array([[width, height]]), size, overlap).item()
    return [box for number in range(count) if (box := tile_box(width, height, size, overlap, number))]
