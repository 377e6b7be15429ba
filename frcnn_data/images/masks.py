"""Object masks: stored as COCO's compressed run lengths, and cut out by the same kernel as pixels."""

import re
from typing import Any

import numpy as np

from ..core.arrays import Doubles
from ..core.kernels import Array, kernel
from .normalize import levels_of
from .resample import paint
from .window import Window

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


@kernel
def _run_lengths(code: Array) -> Array:
    """Five bits a character; each run after the third is a difference from the run before last."""
    runs, count, value, shift = np.empty(len(code), np.int64), 0, 0, 0
    for character in code:
        bits = np.int64(character) - 48
        value, shift = value | (bits & 31) << shift, shift + 5  # type: ignore[assignment]
        if not bits & 32:
            if bits & 16:
                value |= -1 << shift
            runs[count] = value + (runs[count - 2] if count > 2 else 0)
            count, value, shift = count + 1, 0, 0
    return runs[:count]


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
    if not isinstance(segmentation, dict) or segmentation.get("size") != [height, width]:
        raise ValueError(f"it is neither polygons nor run lengths of size [{height}, {width}]")
    counts = segmentation.get("counts")
    text = counts.encode() if isinstance(counts, str) else None
    runs = np.asarray(counts, np.int64) if text is None else _run_lengths(np.frombuffer(text, np.uint8))
    if runs.ndim != 1 or runs.sum() != width * height or runs.min() < 0 or runs.max() > width * height:
        raise ValueError("its run lengths do not add up to the image")
    if text is not None and not _RUN_LENGTHS.fullmatch(text):  # pycocotools reads past the end of anything else
        raise ValueError("its run lengths are not in COCO's encoding")
    return text or bytes(mask.frPyObjects({"size": [height, width], "counts": runs.tolist()}, height, width)["counts"])


@kernel
def _expand(code: Array, out: Array) -> None:
    position = 0
    for number, run in enumerate(_run_lengths(code)):
        span = out[position : position + run]
        for i in range(len(span)):
            span[i] = 255 * (number & 1)
        position += run


def expand(code: Array, width: int, height: int) -> Array:
    """A 0 or 255 bitmap, transposed to [W, H] because run lengths go down the columns."""
    columns = np.empty(width * height, np.uint8) if len(code) else np.zeros(width * height, np.uint8)
    _expand(code, columns)
    return columns.reshape(width, height)


def cut(columns: Array, windows: Window, count: int) -> Array:
    """What `count` windows of one size and direction show of a transposed bitmap: bool [count, height, width]."""
    mirrored = bool(np.any(windows.x_step < 0))
    x, y, x_step, y_step, width, height = windows.flipped(mirrored)  # the kernel mirrors only its own columns
    placements = Window(y, x, y_step, x_step, height, width).placements(count, (0, 0, *columns.shape[::-1]))
    out = np.empty((count, 1, width, height), np.uint8)
    paint(columns[None, :, :, None], np.zeros(count, np.int64), placements, out, levels_of(None, 1))
    masks = out[:, 0].transpose(0, 2, 1) >= 128
    return masks[:, :, ::-1] if mirrored else masks


def show(columns: Array, window: Window, out: Array) -> None:
    """`cut` one large window into `out`, which is all False. Only the mask's surroundings are worked out."""
    xs, ys = (np.flatnonzero(columns.max(axis=axis)) for axis in (1, 0))
    if len(xs):
        (box,) = window.move(np.array([[xs[0] - 1, ys[0] - 1, xs[-1] + 2, ys[-1] + 2]], np.float32))
        (left, top), (right, bottom) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
        if right > left and bottom > top:
            out[top:bottom, left:right] = cut(columns, window.cropped(left, top, right - left, bottom - top), 1)[0]


def to_coco(bitmap: Array) -> dict[str, Any]:
    """bool [H, W] as the RLE of COCO results."""
    from pycocotools import mask

    return {"size": list(bitmap.shape), "counts": mask.encode(np.asfortranarray(bitmap, np.uint8))["counts"].decode()}
