"""Steps that make one picture of several."""

import math
from dataclasses import dataclass

from ..core.errors import require_int, require_number
from .protocol import Context, Resizing, Transform
from .scene import Scene, colour_of, rounded_size
from .squares import Letterbox, centred, size_with_longer_side


def _symmetric_beta(concentration: float, first: float, second: float) -> float:
    """Ulrich's way, from two uniform draws, because NumPy's own may change with its version.

    It holds for a concentration over a half.
    """
    radius = math.sqrt(1 - first ** (2 / (2 * concentration - 1)))
    return (1 + radius * math.cos(2 * math.pi * second)) / 2


def partner_within(scene: Scene, context: Context) -> Scene:
    """A partner in a frame of `scene`'s size. One of another size is resized to fit, in the middle."""
    partner = context.partner()
    if (partner.width, partner.height) == (scene.width, scene.height):
        return partner
    factor = min(scene.width / partner.width, scene.height / partner.height)
    box = centred(rounded_size(partner.width * factor, partner.height * factor), scene.width, scene.height)
    return partner.place(box, scene.width, scene.height, fill=None)


@dataclass(frozen=True)
class Mosaic(Transform):
    """Four images that meet at a random point of a square of twice `size`. It replaces `scales` and `max_size`.

    Follow it with `Affine(size=size)`, as `YoloRecipe` does, or with `Stretch`. The item's own image is the top
    left one. `like=` evaluates with `Letterbox(size)`.

    Args:
        size: each image's longer side. The point is within `size / 2` of the square's middle.
        fill: the colour around the images: a grey level, or (red, green, blue).
    """

    size: int = 640
    fill: int | tuple[int, int, int] = 114
    needs_partners = True

    def __post_init__(self) -> None:
        require_int("size", self.size)
        colour_of(self.fill)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        side = 2 * self.size
        x = int(context.uniform(0.25 * side, 0.75 * side))
        y = int(context.uniform(0.25 * side, 0.75 * side))

        def placed(tile: Scene, is_right: bool, is_below: bool) -> Scene:
            width, height = size_with_longer_side(tile, self.size)
            left = x if is_right else x - width
            top = y if is_below else y - height
            fill = None if is_right or is_below else self.fill
            return tile.place((left, top, left + width, top + height), side, side, fill)

        others = [placed(context.partner(), *corner) for corner in ((True, False), (False, True), (True, True))]
        return placed(scene, False, False).overlay(*others).sized()

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        return Letterbox(self.size, self.fill).evaluation_resizing(before)


@dataclass(frozen=True)
class MixUp(Transform):
    """Blend in a second image, which has been through the same earlier steps, and keep the labels of both.

    Put it after a step that fixes the size. Otherwise the second image is resized to fit within the first.

    Args:
        concentration: its weight is drawn from Beta(this, this). 1 is uniform, and more stays nearer a half.
    """

    concentration: float = 32.0
    needs_partners = True

    def __post_init__(self) -> None:
        require_number("concentration", self.concentration, 1, 1000)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        weight = _symmetric_beta(self.concentration, context.uniform(), context.uniform())
        return scene.blend(partner_within(scene, context), weight)
