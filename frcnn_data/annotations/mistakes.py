"""Tells when a file's boxes are not what its format says they are."""

from collections.abc import Collection, Sequence
from typing import get_args

import numpy as np

from ..core.arrays import Doubles, Flags
from ..core.errors import DataError
from .reading import BoxFormat, Reading
from .table import Annotations, to_corners

_BOXES_SAMPLED = 20_000
_SLACK = 1.5  # pixels by which a box may overhang through rounding


def _sample(table: Annotations) -> tuple[Doubles, Doubles, Doubles]:
    """Some boxes, their images' sizes and their stated areas."""
    objects = table.objects
    rows = np.arange(0, len(objects), len(objects) // _BOXES_SAMPLED + 1)
    rows = rows[np.isfinite(objects.boxes[rows]).all(axis=1)]
    return objects.boxes[rows], table.sizes[objects.image[rows]].astype(float), objects.areas[rows]


def _share_of_specks(table: Annotations) -> float:
    """Of the boxes, those that make sense only as fractions of their image."""
    boxes, sizes, _ = _sample(table)
    is_tiny = (np.abs(boxes) <= 2).all(axis=1) & (sizes > 8).all(axis=1)
    return float(is_tiny.mean()) if (boxes[is_tiny] % 1).any(axis=1).sum() > is_tiny.sum() / 2 else 0.0


def are_fractions(table: Annotations, reading: Reading) -> bool:
    """For formats whose boxes may be fractions of the image, or pixels."""
    share = _share_of_specks(table)
    if 0.1 < share <= 0.9 and len(table.objects) >= 10:
        reading.report.error(f"{reading.name}: some boxes seem to be fractions of the image, and others pixels.")
    return share > 0.9


def refuse_fractions(table: Annotations, reading: Reading) -> None:
    """For formats whose boxes are in pixels."""
    if _share_of_specks(table) > 0.9:
        reading.report.error(
            f"{reading.name}: its boxes seem to be fractions of the image, not pixels, so every object would be "
            "a speck. Multiply them by each image's width and height."
        )


def _fits(corners: Doubles, sizes: Doubles) -> Flags:
    is_inside = (corners[:, :2] >= -_SLACK) & (corners[:, 2:] <= sizes + _SLACK)
    return np.all(is_inside & (corners[:, :2] < corners[:, 2:]), axis=1)


def refuse_other_box_formats(table: Annotations, reading: Reading) -> None:
    """For boxes that were taken to be x, y, width, height. Some overhang is normal, so the case must be plain."""
    boxes, sizes, areas = _sample(table)
    if not len(boxes):
        return
    first, second = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]  # the file's own pairs of numbers
    is_outside = ~_fits(boxes, sizes)
    outside = len(np.unique(boxes[is_outside], axis=0))
    area_says_sizes = np.isclose(areas, second.prod(axis=1), rtol=0.01)
    area_says_corners = np.isclose(areas, (second - first).prod(axis=1), rtol=0.01) & ~area_says_sizes
    many_overhang = is_outside.mean() >= 0.1 and outside >= (10 if area_says_sizes.mean() > 0.5 else 3)

    cause = None
    if _fits(np.hstack([first, second]), sizes).mean() >= 0.95:
        if many_overhang or (area_says_corners.mean() > 0.5 and (len(boxes) > 2 or outside)):
            cause = "two corners. If they are, set box_format='xyxy'"
    elif many_overhang and outside >= 10 and _fits(np.hstack([first - second / 2, first + second / 2]), sizes).all():
        cause = "a centre and a size. If they are, set box_format='cxcywh'"
    if cause:
        reading.report.error(
            f"{reading.name}: a bbox should be x, y, width, height, but its boxes fit their images and areas "
            f"better as {cause}; if not, box_format='xywh'."
        )


def box_format_that_fits(
    table: Annotations,
    reading: Reading,
    formats: Sequence[BoxFormat] = get_args(BoxFormat),
    rare: Collection[str] = ("cxcywh",),
) -> BoxFormat:
    """For a table whose `boxes` are four numbers that nothing explains: the one reading that fits frames and areas.

    One of `formats` that is `rare` counts only if it fits better than the first, since boxes far from the edges fit
    several.
    """
    numbers, sizes, areas = _sample(table)
    if not len(numbers):
        return formats[0]
    corners = {name: to_corners(numbers.copy(), name) for name in formats}
    fits = {name: _fits(corners[name], sizes).mean() for name in formats}
    fits = {name: share for name, share in fits.items() if name not in rare or share > fits[formats[0]]}
    own_areas = {name: (corners[name][:, 2:] - corners[name][:, :2]).prod(axis=1) for name in fits}
    agreeing = [name for name in fits if np.isclose(areas, own_areas[name], rtol=0.02, atol=1).mean() > 0.5]
    # An area may be the mask's, which is smaller than its box and never larger.
    possible = agreeing or [name for name in fits if (areas > 1.05 * own_areas[name] + 1).mean() < 0.1] or list(fits)
    best = max(fits[name] for name in possible)
    chosen = [name for name in possible if fits[name] >= max(best - 0.02, 0.5 if agreeing else 0.8)]
    if len(chosen) == 1:
        return chosen[0]
    problem = f"fit their images both as {' and as '.join(chosen)}" if chosen else "fit their images in no usual layout"
    raise DataError(
        f"{reading.name} does not say what a box's four numbers are, and they {problem}. Set box_format to 'xywh' "
        "(a corner and a size), 'xyxy' (two corners) or 'cxcywh' (a centre and a size)."
    )
