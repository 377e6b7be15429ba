"""A mask as one polygon, for formats that hold nothing else."""

import numpy as np

from ..core.arrays import Doubles, Octets
from . import run_lengths

_MOST_COMPARED = 200  # points of each ring, when the nearest two are sought


def _rings(bitmap: Octets) -> list[Doubles]:
    """The corners of each part and each hole, along the pixels' edges."""
    import cv2

    # A contour runs through the pixels' centres. At twice the size, those round to the corners.
    doubled = np.pad(bitmap.repeat(2, axis=0).repeat(2, axis=1), 2)
    contours, _ = cv2.findContours(doubled, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
    rings = [(contour[:, 0] - 1) // 2 for contour in contours]
    return [ring[(ring != np.roll(ring, 1, axis=0)).any(axis=1)].astype(np.float64) for ring in rings]


def _joined(outline: Doubles, ring: Doubles) -> Doubles:
    """By a cut of no width, there and back. Going along the axes keeps a drawing program's two ways the same."""
    steps = [len(points) // _MOST_COMPARED + 1 for points in (outline, ring)]
    distances = np.abs(outline[:: steps[0], None] - ring[:: steps[1]]).sum(axis=2)
    start, end = np.multiply(np.unravel_index(distances.argmin(), distances.shape), steps)
    bend = [(outline[start, 0], ring[end, 1])]
    return np.vstack([outline[: start + 1], bend, ring[end:], ring[: end + 1], bend, outline[start:]])


def outline_of(code: Octets, width: int, height: int) -> Doubles:
    """[points, 2], which cover exactly the mask's pixels by the even-odd rule; or none, for an empty mask."""
    left, top, right, bottom = run_lengths.bounds_of(code, height)
    if not right:
        return np.empty((0, 2))
    outline, *others = _rings(run_lengths.expand(code, width, height)[left:right, top:bottom].T)
    for ring in others:
        outline = _joined(outline, ring)
    return outline + (left, top)
