"""How a source appears in a scene: through which warp, and which part of it."""

from typing import NamedTuple

import msgspec
import numpy as np

from ..core.arrays import Boxes, Doubles, Indices
from . import projection
from .warp import IDENTITY, Number, Warp

HalfPlane = tuple[float, float, float]  # (a, b, c): the points with a * x + b * y + c >= 0


class Rectangle(NamedTuple):
    left: Number
    top: Number
    right: Number
    bottom: Number


def _ordered(first: Number, second: Number, is_ascending: Number) -> tuple[Number, Number]:
    if isinstance(is_ascending, np.ndarray):
        return np.minimum(first, second), np.maximum(first, second)
    return (first, second) if is_ascending else (second, first)


def _sides(rectangle: Rectangle) -> list[HalfPlane]:
    left, top, right, bottom = rectangle
    return [(1, 0, -left), (0, 1, -top), (-1, 0, right), (0, -1, bottom)]


def _pulled_back(planes: list[HalfPlane], warp: Warp) -> Doubles:
    """[K, 3]: `planes` of a warp's source, as half-planes of its result."""
    return np.reshape(planes, (-1, 3)) @ np.vstack([warp.coefficients(), (0, 0, 1)])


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

    def extent(self, width: Number, height: Number) -> Rectangle:
        """The source rectangle that a frame of this size shows through an upright warp."""
        warp = self.warp
        left, right = _ordered(warp.x, warp.x + width * warp.x_step, warp.x_step > 0)
        top, bottom = _ordered(warp.y, warp.y + height * warp.y_step, warp.y_step > 0)
        return Rectangle(left, top, right, bottom)

    def within(self, width: Number, height: Number) -> "View":
        """With only what a frame of this size shows, for good: what a crop took never comes back."""
        if not self.warp.is_upright:
            frame = _pulled_back(_sides(Rectangle(0, 0, width, height)), self.warp.inverse())
            return View(self.source_size, self.warp, self.bounds, (*self.edges, *map(tuple, frame.tolist())))
        seen = self.extent(width, height)
        if self.bounds is not None:
            limits = [(seen.left, seen.right), (seen.top, seen.bottom)] * 2
            clipped = (
                np.minimum(np.maximum(side, low), high) for side, (low, high) in zip(self.bounds, limits, strict=True)
            )
            seen = Rectangle(*clipped)
        return View(self.source_size, self.warp, seen, self.edges)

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

    def half_planes(self, width: int, height: int) -> Doubles:
        """[K, 3]: where any view shows within its scene's frame, in the scene's coordinates."""
        own = [*(_sides(self.bounds) if self.bounds else ()), *self.edges]
        return np.vstack([_sides(Rectangle(0, 0, width, height)), _pulled_back(own, self.warp)])

    def spans(self, width: int, height: int) -> Indices:
        """[height, 2]: in each row of the scene, the start and stop of the pixels whose centres show the source."""
        return projection.row_spans(self.half_planes(width, height), width, height)

    def transform_boxes(self, boxes: Boxes, width: int, height: int) -> Boxes:
        """The bounds of what shows of each source box. One that does not show comes out empty."""
        warp = self.warp
        if not self.is_upright:
            return projection.slanted_bounds(boxes, warp.inverse().coefficients(), self.half_planes(width, height))
        limits = 0.0, 0.0, float(width), float(height)
        if self.bounds is not None:
            left, top, right, bottom = np.clip(self.rectangle(width, height), 0, (width, height) * 2).tolist()
            limits = left, top, right, bottom
        return projection.upright_bounds(boxes, warp.x, warp.y, warp.x_step, warp.y_step, limits)
