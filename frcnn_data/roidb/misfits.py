"""Tells when a source's proposals do not fit their images, and names the likely cause."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..core.arrays import Boxes, Flags, Indices


class Framed(NamedTuple):
    """One image's proposals, all finite, and its width and height."""

    boxes: Boxes
    size: Indices


def _swapped(boxes: Boxes) -> Boxes:
    return boxes[:, [1, 0, 3, 2]]


def _as_sized(boxes: Boxes) -> Boxes:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def _as_corners(boxes: Boxes) -> Boxes:
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def _misfits(boxes: Boxes, size: Indices) -> int:
    slack = 2 + 0.02 * size
    is_inverted = (boxes[:, 2:] < boxes[:, :2]).any(axis=1)
    is_outside = (boxes[:, 2:] > size + slack).any(axis=1)
    return int((is_inverted | is_outside).sum())


def likely_mistake(samples: list[Framed]) -> str | None:
    """Why most images' boxes do not fit their frames, if they do not. Some overhang is normal, and is clipped."""
    misfits = np.array([_misfits(boxes, size) for boxes, size in samples])
    totals = np.array([len(boxes) for boxes, _ in samples])
    every = np.ones(len(samples), bool)

    def is_cured_by(reread: Callable[[Boxes], Boxes], can_tell: Flags = every) -> bool:
        left = np.array([_misfits(reread(boxes), size) for boxes, size in samples])
        is_cured = (misfits >= 0.02 * totals) & (left <= 0.05 * misfits)
        return bool(misfits[is_cured].sum() >= 3 and (is_cured & can_tell).sum() > can_tell.sum() / 2)

    is_oblong = np.array([size.max() > 1.05 * size.min() for _, size in samples])
    if is_cured_by(_swapped, is_oblong):
        return "They fit with x and y swapped."
    if is_cured_by(_as_sized):
        return "They fit if their last two numbers are a width and a height (xywh), not a corner (xyxy)."
    if totals.sum() < 20:
        return None
    if (misfits > 0.2 * totals).mean() > 0.5 and is_cured_by(_as_corners):
        return "They fit if their last two numbers are a corner (xyxy), not a width and a height (xywh)."
    if np.mean([boxes.max() <= 2 and size.min() > 8 for boxes, size in samples]) > 0.5:
        return "They seem to be fractions of the image, not pixels."
    if (misfits > 0.5 * totals).mean() > 0.5:
        return "Were they made for other images, or for resized ones?"
    return None
