"""Array types, named by what they hold; and small helpers for them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Boxes = NDArray[np.float32]  # [N, 4] corners: x1, y1, x2, y2
Floats = NDArray[np.float32]  # scores, overlaps, areas, network inputs
Doubles = NDArray[np.float64]  # coordinates as they were read, matrices, draws, sums
Indices = NDArray[np.int64]  # rows of a table, offsets, counts
Labels = NDArray[np.int64]  # 0 is background
Seeds = NDArray[np.int64]
Sizes = NDArray[np.integer[Any]]  # [N, 2] width and height
Flags = NDArray[np.bool_]
Kinds = NDArray[np.uint8]  # OBJECT, CROWD or IGNORED
Words = NDArray[np.uint32]
Octets = NDArray[np.uint8]  # bytes, such as a mask's run lengths
Pixels = NDArray[np.uint8]  # [H, W, C], unless the name's docstring says otherwise
Array = NDArray[Any]  # where the type really varies


def decimals(values: Floats) -> Doubles:
    """Rounded to the seven digits that float32 has, so that 10.1 is written as that, and not as 10.100000381."""
    wide = values.astype(np.float64)
    scales = 10.0 ** (6 - np.floor(np.log10(np.abs(wide).clip(1, 1e6))))
    return np.round(wide * scales) / scales + 0.0


def any_in_row(flags: Flags) -> Flags:
    """`flags.any(axis=1)` for [N, 2] or [N, 4]. Reading each row as one number is many times faster."""
    return np.ascontiguousarray(flags).view(f"u{flags.shape[1]}")[:, 0] != 0


def read_only(array: Array) -> Array:
    """A view. A kernel is compiled once for writable arrays, and again for those of a store."""
    view = array.view()
    view.setflags(write=False)
    return view
