"""Kernels that carry boxes through a warp and clip them. `View` is the way to call them."""

import numpy as np

from ..core.arrays import Boxes, Doubles, Indices
from ..core.kernels import inner_loop, kernel, short_kernel

# An upright warp's x, y, x_step and y_step; then the left, top, right and bottom of where it shows.
Placement = tuple[float, float, float, float, float, float, float, float]


@inner_loop
def _move_upright(boxes: Boxes, start: int, stop: int, placement: Placement | Doubles, out: Boxes) -> None:
    x, y, x_step, y_step, least_x, least_y, most_x, most_y = placement
    left, right = (0, 2) if x_step > 0 else (2, 0)
    top, bottom = (1, 3) if y_step > 0 else (3, 1)
    x_scale, y_scale = 1 / x_step, 1 / y_step
    for i in range(start, stop):
        # Adding 0 clears the -0 that a mirror makes.
        out[i, 0] = min(max((boxes[i, left] - x) * x_scale, least_x), most_x) + 0.0
        out[i, 1] = min(max((boxes[i, top] - y) * y_scale, least_y), most_y) + 0.0
        out[i, 2] = min(max((boxes[i, right] - x) * x_scale, least_x), most_x)
        out[i, 3] = min(max((boxes[i, bottom] - y) * y_scale, least_y), most_y)


@short_kernel
def upright_bounds(boxes: Boxes, placement: Placement) -> Boxes:
    """`boxes` through an upright warp, clipped to where it shows."""
    result = np.empty((len(boxes), 4), np.float32)
    _move_upright(boxes, 0, len(boxes), placement, result)
    return result


@short_kernel
def upright_bounds_by_view(boxes: Boxes, view_rows: Indices, placements: Doubles) -> Boxes:
    """Likewise, each through its own row of `placements` [V, 8]."""
    result = np.empty((len(boxes), 4), np.float32)
    start = 0
    for stop in range(1, len(boxes) + 1):
        if stop == len(boxes) or view_rows[stop] != view_rows[start]:
            _move_upright(boxes, start, stop, placements[view_rows[start]], result)
            start = stop
    return result


@inner_loop
def _clip(polygon: Doubles, count: int, plane: Doubles, out: Doubles) -> int:
    """Write the part of a convex polygon of `count` points that lies in `plane`, and return its points' number."""
    kept = 0
    for i in range(count):
        before = i - 1 if i else count - 1
        was = plane[0] * polygon[before, 0] + plane[1] * polygon[before, 1] + plane[2]
        now = plane[0] * polygon[i, 0] + plane[1] * polygon[i, 1] + plane[2]
        if (was >= 0) != (now >= 0) and kept < len(out):
            share = was / (was - now)
            out[kept, 0] = polygon[before, 0] + share * (polygon[i, 0] - polygon[before, 0])
            out[kept, 1] = polygon[before, 1] + share * (polygon[i, 1] - polygon[before, 1])
            kept += 1
        if now >= 0 and kept < len(out):
            out[kept, 0], out[kept, 1] = polygon[i, 0], polygon[i, 1]
            kept += 1
    return kept


@kernel
def slanted_bounds(boxes: Boxes, matrix: Doubles, planes: Doubles) -> Boxes:
    """The bounds of each box once `matrix` [2, 3] has moved it and `planes` [K, 3] have cut it, or else zeros."""
    result = np.zeros((len(boxes), 4), np.float32)
    polygon = np.empty((4 + len(planes), 2))  # each cut adds one point at most
    spare = np.empty((4 + len(planes), 2))
    for i in range(len(boxes)):
        for corner in range(4):
            x = boxes[i, 2] if corner in (1, 2) else boxes[i, 0]
            y = boxes[i, 3] if corner >= 2 else boxes[i, 1]
            polygon[corner, 0] = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
            polygon[corner, 1] = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
        count = 4
        for plane in range(len(planes)):
            count = _clip(polygon, count, planes[plane], spare)
            polygon, spare = spare, polygon
        if count:
            for axis in range(2):
                least = most = polygon[0, axis]
                for point in range(1, count):
                    least = min(least, polygon[point, axis])
                    most = max(most, polygon[point, axis])
                result[i, axis] = max(least, 0.0)  # a cut at 0 can come out a hair below
                result[i, 2 + axis] = max(most, 0.0)
    return result


@short_kernel
def row_spans(planes: Doubles, width: int, height: int) -> Indices:
    """[height, 2]: in each row, the start and stop of the pixels whose centres lie in all of `planes` [K, 3]."""
    spans = np.empty((height, 2), np.int64)
    for row in range(height):
        low, high = 0.0, float(width)
        for plane in range(len(planes)):
            slope = planes[plane, 0]
            rest = planes[plane, 1] * (row + 0.5) + planes[plane, 2]
            if slope > 0:
                low = max(low, -rest / slope)
            elif slope < 0:
                high = min(high, -rest / slope)
            elif rest < 0:
                high = 0.0
        low = min(low, float(width))
        spans[row, 0] = int(np.rint(low))
        spans[row, 1] = int(np.rint(max(high, low)))
    return spans
