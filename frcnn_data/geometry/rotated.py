"""Rotated boxes: `cx, cy, w, h` and degrees anticlockwise, as torchvision's `CXCYWHR`. A row of zeros is none."""

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Array, Doubles

_CORNER_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])
_STARTS, _ENDS = (0, 1, 2, 3, 0, 1), (1, 2, 3, 0, 2, 3)  # a quadrilateral's sides, then its diagonals
_AS_SMALL = 1.0001  # the first side wins among rectangles that differ only by rounding


def corners_of(rotated: ArrayLike) -> Doubles:
    """[N, 4, 2], clockwise. The first two are the ends of the side that is the width."""
    x, y, width, height, degrees = np.asarray(rotated, np.float64).reshape(-1, 5).T[:, :, None]
    cosine, sine = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    along, across = _CORNER_SIGNS[:, 0] * width / 2, _CORNER_SIGNS[:, 1] * height / 2
    return np.stack([x + along * cosine + across * sine, y - along * sine + across * cosine], axis=2)


def bounds_of(corners: Doubles) -> Doubles:
    """The upright boxes around [N, points, 2]."""
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def _extents(corners: Doubles, radians: Doubles) -> tuple[Doubles, Doubles]:
    """[N, 2] each: the least and the most of `corners` along the axes of a box that is turned by `radians` [N]."""
    cosine, sine = np.cos(radians)[:, None], np.sin(radians)[:, None]
    xs, ys = corners[..., 0], corners[..., 1]
    turned = np.stack([xs * cosine - ys * sine, xs * sine + ys * cosine], axis=2)
    return turned.min(axis=1), turned.max(axis=1)


def around(corners: Doubles) -> Doubles:
    """The smallest rotated box around each quadrilateral [N, 4, 2]. Its width is the side nearest to the first."""
    sides = corners[:, _ENDS] - corners[:, _STARTS]
    directions = np.arctan2(-sides[..., 1], sides[..., 0])
    areas = np.stack([np.subtract(*_extents(corners, radians)).prod(axis=1) for radians in directions.T], axis=1)
    best = (areas <= _AS_SMALL * areas.min(axis=1, keepdims=True)).argmax(axis=1)
    radians = directions[np.arange(len(corners)), best]
    radians += np.round((directions[:, 0] - radians) / (np.pi / 2)) * (np.pi / 2)
    least, most = _extents(corners, radians)
    along, across = ((least + most) / 2).T
    x = along * np.cos(radians) + across * np.sin(radians)
    y = across * np.cos(radians) - along * np.sin(radians)
    return np.column_stack([x, y, most - least, wrapped(np.degrees(radians))])


def wrapped(degrees: Doubles) -> Doubles:
    """The same angles, above -180 and up to 180."""
    return 180 - (180 - degrees) % 360


def or_upright(rotated: Array, boxes: Array) -> Array:
    """A copy of `rotated`, in which each row that is none is its upright box instead."""
    upright = np.column_stack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2], np.zeros(len(boxes))])
    return np.where(rotated[:, 2:3] > 0, rotated, upright).astype(rotated.dtype)
