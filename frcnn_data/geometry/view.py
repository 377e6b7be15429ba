"""How a source appears in a scene: through which warp, and which part of it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from ..core.arrays import Boxes, Doubles, Indices
from . import projection
from .warp import IDENTITY, Number, Warp

HalfPlane = tuple[float, float, float]  # (a, b, c): the points with a * x + b * y + c >= 0
_EVERYWHERE: HalfPlane = (0.0, 0.0, 1.0)


class Rectangle(NamedTuple):
    left: Number
    top: Number
    right: Number
    bottom: Number


def _ordered(first: Number, second: Number, is_ascending: Number) -> tuple[Number, Number]:
    if isinstance(is_ascending, np.ndarray):
        return np.minimum(first, second), np.maximum(first, second)
    return (first, second) if is_ascending else (second, first)


def _span(start: float, stop: float, step: float, side: float) -> tuple[float, float]:
    """A stretch of a source, in pixels of a scene with that side. It avoids `min` and `max`, which cost more."""
    low, high = (start / step, stop / step) if step > 0 else (stop / step, start / step)
    return 0.0 if low < 0 else side if low > side else low, 0.0 if high < 0 else side if high > side else high


def _clipped(rectangle: Rectangle, limits: Rectangle) -> Rectangle:
    sides = (*rectangle, *limits)
    least, most = (np.minimum, np.maximum) if np.ndarray in map(type, sides) else (min, max)
    left, top, right, bottom = limits
    return Rectangle(
        least(most(rectangle.left, left), right),
        least(most(rectangle.top, top), bottom),
        least(most(rectangle.right, left), right),
        least(most(rectangle.bottom, top), bottom),
    )


def _sides(rectangle: Rectangle) -> list[HalfPlane]:
    left, top, right, bottom = rectangle
    return [(1.0, 0.0, -left), (0.0, 1.0, -top), (-1.0, 0.0, right), (0.0, -1.0, bottom)]


def _pulled_back(planes: Iterable[HalfPlane], warp: Warp) -> list[HalfPlane]:
    """`planes` of a warp's source, as half-planes of its result."""
    return [
        (a * warp.x_step + b * warp.y_skew, a * warp.x_skew + b * warp.y_step, a * warp.x + b * warp.y + c)
        for a, b, c in planes
    ]


class View(msgspec.Struct, frozen=True, gc=False):
    """A warp from a scene back to a source, and the convex region of the source that still shows.

    The region is in the source's coordinates, so later warps leave it as it is. It is recorded only when a step
    looks beyond the scene's frame. Until then, the frame itself is the only limit.
    """

    source_size: tuple[Number, Number]  # width and height
    warp: Warp = IDENTITY
    bounds: Rectangle | None = None
    edges: tuple[HalfPlane, ...] = ()  # where frames cut the source at a slant

    @property
    def is_upright(self) -> bool:
        return not self.edges and self.warp.is_upright

    def then(self, later: Warp) -> "View":
        return View(self.source_size, self.warp.then(later), self.bounds, self.edges)

    def transposed(self) -> "View":
        """The same, of a source whose rows and columns are swapped. That makes a sideways view upright."""
        width, height = self.source_size
        bounds = self.bounds and Rectangle(self.bounds.top, self.bounds.left, self.bounds.bottom, self.bounds.right)
        edges = tuple((b, a, c) for a, b, c in self.edges)
        return View((height, width), self.warp.transposed_source(), bounds, edges)

    def extent(self, width: Number, height: Number) -> Rectangle:
        """The source rectangle that a frame of this size shows through an upright warp."""
        warp = self.warp
        left, right = _ordered(warp.x, warp.x + width * warp.x_step, warp.x_step > 0)
        top, bottom = _ordered(warp.y, warp.y + height * warp.y_step, warp.y_step > 0)
        return Rectangle(left, top, right, bottom)

    def within(self, width: Number, height: Number) -> "View":
        """With only what a frame of this size shows, for good: what a crop took never comes back."""
        if self.warp is IDENTITY and self.bounds is None:  # a whole image, as each of a mosaic's is
            return View(self.source_size, IDENTITY, Rectangle(0.0, 0.0, width + 0.0, height + 0.0), self.edges)
        if self.warp.is_upright:
            seen = self.extent(width, height)
            bounds = seen if self.bounds is None else _clipped(self.bounds, seen)
            return View(self.source_size, self.warp, bounds, self.edges)
        if self.warp.is_sideways:
            return self.transposed().within(width, height).transposed()
        frame = _pulled_back(_sides(Rectangle(0, 0, width, height)), self.warp.inverse())
        return View(self.source_size, self.warp, self.bounds, (*self.edges, *frame))

    def rectangle(self, width: Number, height: Number) -> Rectangle:
        """Where an upright view shows in its scene. It may overhang the frame."""
        warp, bounds = self.warp, self.bounds
        if bounds is None:
            return Rectangle(0, 0, width, height)
        xs = (bounds.left - warp.x) / warp.x_step, (bounds.right - warp.x) / warp.x_step
        ys = (bounds.top - warp.y) / warp.y_step, (bounds.bottom - warp.y) / warp.y_step
        left, right = _ordered(*xs, warp.x_step > 0)
        top, bottom = _ordered(*ys, warp.y_step > 0)
        return Rectangle(left, top, right, bottom)

    def limits(self, width: int, height: int) -> tuple[float, float, float, float]:
        """As `rectangle`, clipped to the frame."""
        wide, high = float(width), float(height)
        if self.bounds is None:
            return 0.0, 0.0, wide, high
        warp, (left, top, right, bottom) = self.warp, self.bounds
        left, right = _span(left - warp.x, right - warp.x, warp.x_step, wide)
        top, bottom = _span(top - warp.y, bottom - warp.y, warp.y_step, high)
        return left, top, right, bottom

    def half_planes(self, width: int, height: int) -> list[HalfPlane]:
        """Where any view shows within its scene's frame, in the scene's coordinates."""
        own = [*(_sides(self.bounds) if self.bounds else ()), *self.edges]
        return _sides(Rectangle(0.0, 0.0, width, height)) + _pulled_back(own, self.warp)

    def spans(self, width: int, height: int) -> Indices:
        """[height, 2]: in each row of the scene, the start and stop of the pixels whose centres show the source."""
        return projection.row_spans(np.array(self.half_planes(width, height), np.float64), width, height)

    def transform_boxes(self, boxes: Boxes, width: int, height: int) -> Boxes:
        """The bounds of what shows of each source box. One that does not show comes out empty."""
        if self.is_upright:
            return projection.upright_bounds(boxes, self.placement(width, height))
        return transform_by_view(boxes, np.zeros(len(boxes), np.int64), (self,), width, height)

    def placement(self, width: int, height: int) -> projection.Placement:
        """An upright view as the kernels take it."""
        warp = self.warp
        return float(warp.x), float(warp.y), float(warp.x_step), float(warp.y_step), *self.limits(width, height)


def transform_by_view(boxes: Boxes, view_rows: Indices, views: Sequence[View], width: int, height: int) -> Boxes:
    """As `View.transform_boxes`, where each box has its own of `views`."""
    if all(view.is_upright for view in views):
        placements = np.array([view.placement(width, height) for view in views])
        return projection.upright_bounds_by_view(boxes, view_rows, placements)
    return projection.slanted_bounds(boxes, view_rows, slants_of(views, width, height))


def slants_of(views: Sequence[View], width: int, height: int) -> Doubles:
    """Any views as the kernels take them: each one's matrix from its source, then the half-planes where it shows."""
    slants = [[*view.warp.inverse().rows(), *view.half_planes(width, height)] for view in views]
    most = max(map(len, slants))
    return np.array([slant + [_EVERYWHERE] * (most - len(slant)) for slant in slants], np.float64)
