"""A random turn, zoom, shear and shift."""

import math
from dataclasses import dataclass

from ..core.errors import require_int, require_number, require_range
from .protocol import Context, Resizing, Transform
from .scene import Scene, colour_of

_MOST_SHEAR = 44  # degrees; at 45 both ways, the picture would fold into a line


def _bounds(amount: float | tuple[float, float]) -> tuple[float, float]:
    return amount if isinstance(amount, tuple | list) else (-amount, amount)


def _check_amount(key: str, amount: float | tuple[float, float], most: float) -> None:
    if isinstance(amount, tuple | list):
        require_range(key, amount, -most, most)
    else:
        require_number(key, amount, 0, most)


@dataclass(frozen=True)
class Affine(Transform):
    """Turn, zoom, shear and shift about the centre, at random. It is resampled once, and does not alias.

    A turned box becomes the bounds of what shows of it; or of its mask, if the roidb has masks.

    Args:
        degrees: the turn is within ± this, or in the range (low, high). Positive is anticlockwise.
        translate: each shift is within ± this share of the result's side.
        scale: the range of the zoom.
        shear: the slant along each axis is within ± so many degrees, or in the range (low, high).
        size: the side of a square result, which replaces `scales` and `max_size`. None keeps the size.
        fill: the colour around the picture: a grey level, or (red, green, blue).
    """

    degrees: float | tuple[float, float] = 0
    translate: float = 0
    scale: tuple[float, float] = (1, 1)
    shear: float | tuple[float, float] = 0
    size: int | None = None
    fill: int | tuple[int, int, int] = 114

    def __post_init__(self) -> None:
        _check_amount("degrees", self.degrees, 360)
        require_number("translate", self.translate, 0, 1)
        require_range("scale", self.scale, 0.01, 100)
        _check_amount("shear", self.shear, _MOST_SHEAR)
        if self.size is not None:
            require_int("size", self.size)
        colour_of(self.fill)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        if self.size:
            scene = scene.zoomed().sized()
        width, height = self.size or scene.width, self.size or scene.height
        angle = math.radians(context.uniform(*_bounds(self.degrees)))
        zoom = context.uniform(*self.scale)
        x_shear = math.tan(math.radians(context.uniform(*_bounds(self.shear))))
        y_shear = math.tan(math.radians(context.uniform(*_bounds(self.shear))))
        x = width * (0.5 + context.uniform(-self.translate, self.translate))
        y = height * (0.5 + context.uniform(-self.translate, self.translate))

        cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
        rows = [(cos - x_shear * sin, sin + x_shear * cos, x), (y_shear * cos - sin, y_shear * sin + cos, y)]
        matrix = [(a, b, centre - (a * scene.width + b * scene.height) / 2) for a, b, centre in rows]
        return scene.warp(matrix, width, height, self.fill)

    def largest_zoom(self) -> float:
        return self.scale[1]

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        return (before or Resizing((), None)) if self.size else before
