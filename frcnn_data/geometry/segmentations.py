"""COCO's segmentations, polygons or RLE, to run lengths."""

import re
from typing import Any

import numpy as np

from ..core.arrays import Doubles
from .run_lengths import runs_of

MAX_OUTLINE = 1_000_000  # pixels; drawing a polygon takes about 100 bytes for each
_MAX_LAPS = 100  # of the image's own outline
_RUN_LENGTHS = re.compile(rb"(?:[P-o]{0,6}+[0-O])++")


def outlines(segmentation: list[Any], box: Doubles | None = None) -> list[Doubles]:
    """A segmentation's polygons as [points, 2], without scraps of under three points.

    Two points alone are labelme's rectangle, if they agree with the object's `box` or it has none.
    """
    parts = segmentation if isinstance(segmentation[0], list | np.ndarray) else [segmentation]
    polygons = [np.asarray(points, np.float64).reshape(-1, 2) for points in parts]
    if len(polygons) == 1 and len(polygons[0]) == 2:
        (left, top), (right, bottom) = np.sort(polygons[0], axis=0)
        if box is None or np.allclose([left, top, right, bottom], box, rtol=0, atol=1):
            return [np.array([[left, top], [right, top], [right, bottom], [left, bottom]])]
    return [polygon for polygon in polygons if len(polygon) >= 3]


def _check_drawable(polygons: list[Doubles], width: int, height: int) -> None:
    points = np.concatenate(polygons)
    if not np.abs(points).max() <= 16 * (width + height):
        raise ValueError("a polygon has a point that is not a number, or is far outside the image")
    length = sum(np.abs(np.diff(polygon, axis=0)).max(axis=1).sum() for polygon in polygons)
    limit = min(MAX_OUTLINE, _MAX_LAPS * 2 * (width + height))
    if length > limit:
        raise ValueError(f"its outline is {length:,.0f} pixels long, past the limit of {limit:,} for this image")


def compress(segmentation: object, width: int, height: int, box: Doubles | None = None) -> bytes:
    """COCO's polygons or RLE to run lengths; empty if there is no mask. A bad one raises ValueError or TypeError."""
    from pycocotools import mask

    if isinstance(segmentation, np.ndarray):
        segmentation = list(segmentation)
    if not segmentation:
        return b""
    if isinstance(segmentation, list):
        if not (polygons := outlines(segmentation, box)):
            return b""
        _check_drawable(polygons, width, height)
        parts = mask.frPyObjects([polygon.ravel().tolist() for polygon in polygons], height, width)
        return bytes(mask.merge(parts)["counts"])
    if not isinstance(segmentation, dict) or np.asarray(segmentation.get("size"), float).tolist() != [height, width]:
        raise ValueError(f"it is neither polygons nor run lengths of size [{height}, {width}]")
    counts = segmentation.get("counts")
    text = counts.encode() if isinstance(counts, str) else None
    runs = np.asarray(counts, np.int64) if text is None else runs_of(np.frombuffer(text, np.uint8))
    if runs.ndim != 1 or runs.sum() != width * height or runs.min() < 0 or runs.max() > width * height:
        raise ValueError("its run lengths do not add up to the image")
    if text is not None and not _RUN_LENGTHS.fullmatch(text):  # pycocotools reads past the end of anything else
        raise ValueError("its run lengths are not in COCO's encoding")
    return text or bytes(mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)["counts"])
