"""Kernels that carry boxes and keypoints through a warp and clip them. `View` is the way to call them."""

import numpy as np

from ..core.arrays import Boxes, Doubles, Floats, Indices
from ..core.kernels import inner_loop, short_kernel

# An upright warp's x, y, x_step and y_step; then the left, top, right and bottom of where it shows.
Placement = tuple[float, float, float, float, float, float, float, float]
_HAIR = 1e-3  # by which rounding may put a point on an edge outside it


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


@inner_loop
def _is_inside(polygon: Doubles, count: int, plane: Doubles) -> bool:
    least = 0.0
    for i in range(count):
        least = min(least, plane[0] * polygon[i, 0] + plane[1] * polygon[i, 1] + plane[2])
    return least >= 0


@inner_loop
def _move_slanted(box: Boxes, matrix: Doubles, planes: Doubles, polygon: Doubles, spare: Doubles, out: Boxes) -> None:
    for corner in range(4):
        x = box[2] if corner in (1, 2) else box[0]
        y = box[3] if corner >= 2 else box[1]
        polygon[corner, 0] = matrix[0, 0] * x + matrix[0, 1] * y + matrix[0, 2]
        polygon[corner, 1] = matrix[1, 0] * x + matrix[1, 1] * y + matrix[1, 2]
    count = 4
    for plane in planes:
        if not _is_inside(polygon, count, plane):
            count = _clip(polygon, count, plane, spare)
            polygon, spare = spare, polygon
    for axis in range(2 if count else 0):
        least = most = polygon[0, axis]
        for point in range(1, count):
            least = min(least, polygon[point, axis])
            most = max(most, polygon[point, axis])
        out[axis] = max(least, 0.0)  # a cut at 0 can come out a hair below
        out[2 + axis] = max(most, 0.0)


@short_kernel
def slanted_bounds(boxes: Boxes, view_rows: Indices, slants: Doubles) -> Boxes:
    """The bounds of what shows of each box, or else zeros.

    `slants` [V, 2 + K, 3] has for each view the two rows of its matrix, and then the half-planes where it shows.
    """
    result = np.zeros((len(boxes), 4), np.float32)
    polygons = np.empty((2, 2 + slants.shape[1], 2))  # each cut adds one point at most
    polygon, spare = polygons[0], polygons[1]
    for i in range(len(boxes)):
        slant = slants[view_rows[i]]
        _move_slanted(boxes[i], slant[:2], slant[2:], polygon, spare, result[i])
    return result


@inner_loop
def _extent(polygon: Doubles, count: int, x: float, y: float) -> tuple[float, float]:
    """The least and the most of a polygon along the direction (x, y)."""
    least, most = np.inf, -np.inf
    for point in range(count):
        along = polygon[point, 0] * x + polygon[point, 1] * y
        least, most = min(least, along), max(most, along)
    return least, most


@inner_loop
def _width_axis(corners: Doubles) -> tuple[float, float]:
    """The direction of the width of the smallest rectangle around a parallelogram, which shares its longer side."""
    x, y = corners[1, 0] - corners[0, 0], corners[1, 1] - corners[0, 1]
    other_x, other_y = corners[3, 0] - corners[0, 0], corners[3, 1] - corners[0, 1]
    if np.hypot(x, y) < np.hypot(other_x, other_y):
        x, y = other_y, -other_x
    elif x * other_y < y * other_x:  # mirrored
        x, y = -x, -y
    length = np.hypot(x, y)
    return (x / length, y / length) if length else (1.0, 0.0)


@short_kernel
def moved_rotated(corners: Doubles, view_rows: Indices, slants: Doubles) -> tuple[Floats, Boxes]:
    """The rotated box and the upright one around what shows of each rectangle [N, 4, 2], or else zeros."""
    rotated = np.zeros((len(corners), 5), np.float32)
    bounds = np.zeros((len(corners), 4), np.float32)
    polygons = np.empty((2, 2 + slants.shape[1], 2))
    polygon, spare = polygons[0], polygons[1]
    for i in range(len(corners)):
        slant = slants[view_rows[i]]
        for corner in range(4):
            for axis in range(2):
                row = slant[axis]
                polygon[corner, axis] = row[0] * corners[i, corner, 0] + row[1] * corners[i, corner, 1] + row[2]
        x, y = _width_axis(polygon)
        count = 4
        for plane in slant[2:]:
            count = _clip(polygon, count, plane, spare)
            polygon, spare = spare, polygon
        if not count:
            continue
        bounds[i, 0], bounds[i, 2] = _extent(polygon, count, 1.0, 0.0)
        bounds[i, 1], bounds[i, 3] = _extent(polygon, count, 0.0, 1.0)
        start, stop = _extent(polygon, count, x, y)
        top, bottom = _extent(polygon, count, -y, x)
        along, across = (start + stop) / 2, (top + bottom) / 2
        rotated[i, 0], rotated[i, 1] = along * x - across * y, along * y + across * x
        rotated[i, 2], rotated[i, 3] = stop - start, bottom - top
        rotated[i, 4] = np.degrees(np.arctan2(0.0 - y, x))
    return rotated, bounds


@short_kernel
def moved_points(points: Floats, view_rows: Indices, slants: Doubles) -> Floats:
    """Keypoints [N, K, 3] in the scene. Those that do not show there become zeros."""
    result = np.zeros(points.shape, np.float32)
    for i in range(len(points)):
        slant = slants[view_rows[i]]
        for point in range(points.shape[1]):
            x = slant[0, 0] * points[i, point, 0] + slant[0, 1] * points[i, point, 1] + slant[0, 2]
            y = slant[1, 0] * points[i, point, 0] + slant[1, 1] * points[i, point, 1] + slant[1, 2]
            shows = points[i, point, 2] > 0
            for plane in range(2, len(slant)):
                shows &= slant[plane, 0] * x + slant[plane, 1] * y + slant[plane, 2] >= -_HAIR
            if shows:
                result[i, point, 0], result[i, point, 1] = max(x, 0.0), max(y, 0.0)
                result[i, point, 2] = points[i, point, 2]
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
