"""Takes predictions from a batch's pixels back to the original image's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..core.arrays import Array, Labels
from ..geometry import run_lengths
from ..geometry.grid import Box
from ..geometry.keypoints import Skeleton, flip_table, swapped
from ..geometry.view import Rectangle, View
from ..geometry.warp import Warp
from ..images import masks


def boxes_in_source(boxes: Any, warp: Warp, window: Box) -> Any:
    """The bounds of `boxes` [N, 4 * groups] in their source, clipped to `window`. A tensor stays on its device."""
    groups = boxes.reshape(len(boxes), boxes.shape[1] // 4, 4)
    result = groups * 1  # a copy, of a tensor or of an array
    # Each source coordinate is least at one corner and greatest at the opposite one, by the signs of its slopes.
    for axis, (along_u, along_v), limits in (
        (0, (warp.x_step, warp.x_skew), window[0::2]),
        (1, (warp.y_skew, warp.y_step), window[1::2]),
    ):
        us = groups[..., [0, 2] if along_u >= 0 else [2, 0]]
        vs = groups[..., [1, 3] if along_v >= 0 else [3, 1]]
        result[..., axis::2] = warp.source_point(us, vs)[axis].clip(*limits)
    return result.reshape(boxes.shape)


def keypoints_in_source(
    points: Array, labels: Labels, warp: Warp, skeletons: Sequence[Skeleton | None] | None
) -> list[list[float]]:
    """Predicted `points` [N, K, 3] as COCO's flat lists. In a mirror, left and right change back."""
    points = points.astype(np.float32)
    points[..., 0], points[..., 1] = warp.source_point(points[..., 0], points[..., 1])
    if warp.determinant < 0:
        flips = flip_table(skeletons, points.shape[1]) if skeletons else None
        points = swapped(points, labels, flips, np.ones(len(points), bool))
    return [row.ravel().tolist() for row in points]


def mask_in_source(
    probabilities: Array, warp: Warp, size: tuple[int, int], original_size: tuple[int, int], window: Box
) -> dict[str, object]:
    """One predicted mask, [h, w] or [1, h, w] from 0 to 1, as COCO's RLE. Sizes are height and width."""
    (height, width), (original_height, original_width) = size, original_size
    plane = probabilities.reshape(probabilities.shape[-2:])[:height, :width]
    columns = np.array(255.0 * plane.T, np.uint8, order="C")
    back = View((width, height), warp.inverse(), Rectangle(0, 0, *columns.shape))
    left, top, right, bottom = window
    (bitmap,) = masks.Windows(back, Warp(left, top), right - left, bottom - top).cut(columns)
    code = run_lengths.encode(bitmap)
    if bitmap.shape != original_size:
        code = run_lengths.moved(np.frombuffer(code, np.uint8), len(bitmap), left, top, original_size[::-1])
    return {"size": [original_height, original_width], "counts": code.decode()}
