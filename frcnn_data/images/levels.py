"""How samples of any depth, in any number of bands, become 8-bit gray or RGB."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Array, Pixels
from ..core.errors import ImageError, require, require_int, require_range

Levels = tuple[float, float]  # the sample values that become black and white
Bands = tuple[int, int, int]  # which bands become red, green and blue, from 0

_NO_VALUE = 1e30  # maps mark gaps with floats beyond this, which their no-data tag often rounds or leaves out
_DEPTHS = (8, 10, 12, 14, 16)


class Samples(NamedTuple):
    """A picture's values as its file holds them."""

    values: Array  # [H, W, 1 or 3]
    white: int | None = None  # where the file states its own range
    is_inverted: bool = False
    no_data: float | None = None  # what a map has where nothing was measured


class Spread(NamedTuple):
    """The range of one picture's samples, without its hot pixels."""

    low: float
    high: float
    is_whole: bool  # whether they are integers
    white: int | None


def checked_levels(levels: object) -> Levels | None:
    if levels is None:
        return None
    low, high = require_range("levels", levels, -np.inf)
    require(low < high, "levels", levels, "a pair (low, high) with low < high")
    return low, high


def checked_bands(bands: object) -> Bands | None:
    if bands is None:
        return None
    if not isinstance(bands, tuple | list) or len(bands) != 3:
        raise ValueError(f"bands must be three band numbers (red, green, blue), counted from 0, not {bands!r}.")
    red, green, blue = (require_int("bands", band, 0) for band in bands)
    return red, green, blue


def choose_bands(count: int, colours: int | None, bands: Bands | None, path: str) -> list[int]:
    """Which of a file's `count` bands to read. The first `colours` are not alpha; None means that each is a page."""
    if bands is not None and count > 1:
        if max(bands) >= count:
            raise ImageError(f"{path} has {count} bands, numbered from 0, but bands={bands} asks for {max(bands)}.")
        return list(bands)
    if colours is None or colours not in (1, 3):
        found = f"{count} pages of one band each" if colours is None else f"{count} bands"
        raise ImageError(f"{path} has {found}. Choose red, green and blue with bands=(0, 1, 2), counted from 0.")
    return list(range(colours))


def spread_of(samples: Samples) -> Spread | None:
    """None if no sample is a number."""
    values = samples.values.ravel()
    is_whole = values.dtype.kind in "iu"
    if not is_whole:
        values = values[np.abs(values, dtype=float) < _NO_VALUE]
    if samples.no_data is not None:
        values = values[values != samples.no_data]
    if not values.size:
        return None
    hot = max(values.size // 5000, min(values.size // 100, 16))
    values = np.partition(values, [hot, values.size - 1 - hot])
    low, high = float(values[hot]), float(values[-1 - hot])
    if not (is_whole and low >= 0 and high < 2 ** _DEPTHS[-1]):
        # The few values that only continue the range are no outliers, so it is widened to them.
        margin = (high - low) / 10
        lowest, highest = values[: hot + 1].astype(float), values[-1 - hot :].astype(float)
        low = float(lowest[lowest >= low - margin].min())
        high = float(highest[highest <= high + margin].max())
    return Spread(low, high, is_whole, samples.white)


def levels_for(spreads: Sequence[Spread]) -> Levels | None:
    """One range for all these pictures. None if there are none, or if each states a range and they differ."""
    whites = {spread.white for spread in spreads}
    if None not in whites:
        return (0.0, float(whites.pop() or 1)) if len(whites) == 1 else None
    low = min(spread.low for spread in spreads)
    high = max(spread.high for spread in spreads)
    if low >= 0 and all(spread.is_whole for spread in spreads):
        for depth in _DEPTHS:
            if high < 2**depth:
                return 0.0, 2.0**depth - 1
    return (low, high) if low < high else (min(low, 0), max(high, 1))


def to_pixels(samples: Samples, levels: Levels | None) -> Pixels:
    """8-bit samples stay as they are. Without `levels`, deeper ones get the range that this picture alone would."""
    values = samples.values
    if values.dtype != np.uint8:
        if levels is None and (spread := spread_of(samples)):
            levels = levels_for([spread])
        low, high = levels or (0, 1)
        with np.errstate(all="ignore"):
            scaled = np.subtract(values, low, dtype=np.float32 if values.itemsize < 4 else np.float64)
            scaled *= 255 / (high - low)
        scaled = np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled)  # unlike `clip`, this turns NaN black
        values = np.rint(scaled, out=scaled).astype(np.uint8)
    return np.ascontiguousarray(255 - values if samples.is_inverted else values)
