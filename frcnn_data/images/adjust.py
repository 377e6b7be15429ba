"""Colour steps that work on painted pixels, in place. Any number of them take one pass, and each one clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.arrays import Floats, Indices, Octets, Pixels
from ..core.kernels import finite_loop, helper, kernel, short_kernel
from .simd import aligned, whole_vectors

_BRIGHTNESS, _CONTRAST, _SATURATION, _HSV, _SHUFFLE = range(5)
_SAMPLES = 4096  # pixels from which a source's mean is taken
_GOLDEN = 0.6180339887498949  # steps of this share spread evenly, and fall in with no pattern

# Plain numbers would make the loops float64.
_ZERO, _ONE, _TWO, _FOUR, _SIX, _WHITE, _TINY = map(np.float32, (0, 1, 2, 4, 6, 255, 1e-6))
_RED, _GREEN, _BLUE = map(np.float32, (0.299, 0.587, 0.114))


class Adjustment(NamedTuple):
    """One colour step, as the kernel reads it. The functions below make them."""

    kind: int
    first: float
    second: float = 0
    third: float = 0

    @property
    def needs_source(self) -> bool:
        return self.kind == _CONTRAST


def brightness(factor: float) -> Adjustment:
    return Adjustment(_BRIGHTNESS, factor)


def contrast(factor: float) -> Adjustment:
    """About the mean gray of the layer's whole source, as the adjustments before it leave that."""
    return Adjustment(_CONTRAST, factor)


def saturation(factor: float) -> Adjustment:
    """About each pixel's own gray."""
    return Adjustment(_SATURATION, factor)


def hsv(hue: float, saturation: float = 1, value: float = 1) -> Adjustment:
    """Shift the hue by a share of a turn, and multiply HSV's other two."""
    return Adjustment(_HSV, hue % 1, saturation, value)


def shuffle(red: int, green: int, blue: int) -> Adjustment:
    """Take each channel from the one of that number."""
    return Adjustment(_SHUFFLE, red, green, blue)


@finite_loop
def _gray(red: np.float32, green: np.float32, blue: np.float32) -> np.float32:
    return _RED * red + _GREEN * green + _BLUE * blue


@finite_loop
def _stretched(level: np.float32, pivot: np.float32, factor: np.float32) -> np.float32:
    return min(max(pivot + (level - pivot) * factor, _ZERO), _WHITE)


@finite_loop
def _shift_hsv(reds: Floats, greens: Floats, blues: Floats, step: Floats) -> None:
    """It has no branches, so that it vectorises. Hue is counted in sixths of a turn times the chroma."""
    shift, saturation_gain, value_gain = step[1] * _SIX, step[2], step[3]
    for x in range(len(reds)):
        red, green, blue = reds[x], greens[x], blues[x]
        value = max(red, green, blue)
        chroma = value - min(red, green, blue)
        rise = green - blue if value == red else blue - red if value == green else red - green
        sector = shift if value == red else shift + _TWO if value == green else shift + _FOUR
        hue = sector * chroma + rise
        turn = _SIX * chroma
        hue = hue + turn if hue < _ZERO else hue - turn if hue >= turn else hue
        new_value = min(value * value_gain, _WHITE)
        gain = new_value * saturation_gain / max(value, chroma * saturation_gain, _TINY)
        two = _TWO * chroma
        reds[x] = new_value - gain * min(max(two - abs(hue - two - chroma), _ZERO), chroma)
        greens[x] = new_value - gain * min(max(abs(hue - two) - chroma, _ZERO), chroma)
        blues[x] = new_value - gain * min(max(abs(hue - two - two) - chroma, _ZERO), chroma)


@finite_loop
def _run(steps: Floats, levels: Floats, count: int) -> tuple[int, int, int]:
    """Adjust `count` pixels of `levels` [3, n], and return the rows that now hold red, green and blue."""
    order = np.int64(0), np.int64(1), np.int64(2)
    for step in steps:
        reds, greens, blues = levels[order[0], :count], levels[order[1], :count], levels[order[2], :count]
        kind, factor = int(step[0]), step[1]
        if kind == _HSV:
            _shift_hsv(reds, greens, blues, step)
        elif kind == _SHUFFLE:
            order = order[int(step[1])], order[int(step[2])], order[int(step[3])]
        elif kind == _SATURATION:
            for x in range(count):
                gray = _gray(reds[x], greens[x], blues[x])
                reds[x] = _stretched(reds[x], gray, factor)
                greens[x] = _stretched(greens[x], gray, factor)
                blues[x] = _stretched(blues[x], gray, factor)
        else:
            pivot = step[2]
            for channel in range(3):
                row = levels[channel]
                for x in range(count):
                    row[x] = _stretched(row[x], pivot, factor)
    return order  # type: ignore[return-value]


@helper
def _mean_gray(steps: Floats, source: Pixels) -> float:
    """Of `source` after `steps`, from a sample of its pixels."""
    pixels = source.reshape(-1, source.shape[2])
    count = min(len(pixels), _SAMPLES)
    levels = np.empty((3, count), np.float32)
    for x in range(count):
        at = x if count == len(pixels) else int(x * _GOLDEN % 1 * len(pixels))
        for channel in range(3):
            levels[channel, x] = pixels[at, min(channel, pixels.shape[1] - 1)]
    red, green, blue = _run(steps, levels, count)
    total = 0.0
    for x in range(count):
        total += float(_gray(levels[red, x], levels[green, x], levels[blue, x]))
    return total / count


@short_kernel
def _fit_pivots(steps: Floats, source: Pixels) -> None:
    for row in range(len(steps)):
        if steps[row, 0] == _CONTRAST:
            steps[row, 2] = _mean_gray(steps[:row], source)


@kernel
def _adjust(planes: Octets, top: int, spans: Indices, steps: Floats) -> None:
    levels = aligned(3 * whole_vectors(planes.shape[2]), np.float32).reshape(3, -1)
    last = len(planes) - 1  # a gray image stands for three equal channels
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        for channel in range(3):
            painted, own = planes[min(channel, last), top + row, start:stop], levels[channel]
            for x in range(len(painted)):
                own[x] = painted[x]
        order = _run(steps, levels, whole_vectors(stop - start))
        for channel in range(len(planes)):
            painted, own = planes[channel, top + row, start:stop], levels[order[channel]]
            for x in range(len(painted)):
                painted[x] = np.int32(np.rint(own[x]))


def adjust(planes: Octets, top: int, spans: Indices, adjustments: Sequence[Adjustment], source: Pixels | None) -> None:
    """Change part of `planes` [C, H, W]: in each row from `top`, the columns that `spans` [rows, 2] gives.

    `source` [h, w, C] is what was painted there, if any adjustment `needs_source`.
    """
    steps = np.array(adjustments, np.float32)
    if source is not None:
        _fit_pivots(steps, source)
    _adjust(planes, top, spans, steps)


def adjusted(adjustments: Sequence[Adjustment], pixels: Pixels) -> Pixels:
    """The same for all of `pixels` [H, W, C], as a new array."""
    height, width, _ = pixels.shape
    planes = pixels.transpose(2, 0, 1).copy()
    adjust(planes, 0, np.full((height, 2), (0, width)), adjustments, pixels.copy())
    return planes.transpose(1, 2, 0)


@kernel
def mix(planes: Octets, over: Octets, opacity: Octets) -> None:
    """Blend `over` into `planes` [C, H, W]. Where `opacity` [1, H, W] is 255, it replaces them."""
    shares = opacity.reshape(-1)
    for channel in range(len(planes)):
        below, above = planes[channel].reshape(-1), over[channel].reshape(-1)
        for x in range(len(shares)):
            level = np.float32(below[x])
            below[x] = np.rint(level + (np.float32(above[x]) - level) * np.float32(shares[x]) * (_ONE / _WHITE))
