"""Steps that make every picture a square, of one size or of one that is drawn for each batch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Any

import numpy as np

from ..core.errors import require, require_choice, require_int, several
from .protocol import Context, Resizing, Transform
from .scene import Scene, colour_of, rounded_size

Sides = int | Sequence[int]


def checked_sides(size: Sides, key: str = "size") -> Sides:
    """A list becomes a tuple, so that equal settings are equal."""
    size = size.tolist() if isinstance(size, np.ndarray) else size
    sides = tuple(require_int(key, side) for side in several(size))
    require(sides, key, size, "a side, or a list of them")
    return sides if isinstance(size, Sequence) else sides[0]


def _side_of(size: Sides, context: Context) -> int:
    return size if isinstance(size, int) else size[int(context.batch_uniform("size") * len(size))]


def size_with_longer_side(scene: Scene, side: int) -> tuple[int, int]:
    """With the zoom and the stretch that `ScaleJitter` left on the scene."""
    width, height = scene.stretched_size
    factor = side / max(width, height) * scene.zoom
    return rounded_size(width * factor, height * factor)


def centred(size: tuple[int, int], width: int, height: int) -> tuple[int, int, int, int]:
    """The box of that `size` in the middle of a scene."""
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    return left, top, left + size[0], top + size[1]


@dataclass(frozen=True)
class Letterbox(Transform):
    """Resize the longer side to `size`, and pad to a square. It replaces `scales` and `max_size`.

    The padding is part of the picture, so `image_sizes` is the square's. `like=` repeats it, at the largest size.

    Args:
        size: the square's side; or a list of sides, of which one is drawn for each batch.
        fill: the padding's colour: a grey level, or (red, green, blue).
        center: whether the picture lies in the middle, rather than at the top left.
    """

    size: Sides
    fill: int | tuple[int, int, int] = 114
    center: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_sides(self.size))
        object.__setattr__(self, "fill", colour_of(self.fill))  # plain numbers, which `describe()` can hold

    def __call__(self, scene: Scene, context: Context) -> Scene:
        side = _side_of(self.size, context)
        size = size_with_longer_side(scene, side)
        box = centred(size, side, side) if self.center else (0, 0, *size)
        return scene.place(box, side, side, self.fill).sized()

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        side = max(several(self.size))
        return Resizing((side,), side, replace(self, size=side))


@dataclass(frozen=True)
class Stretch(Transform):
    """Resize to a square, whatever the aspect ratio. It replaces `scales` and `max_size`.

    `like=` repeats it, at the largest size.

    Args:
        size: the square's side; or a list of sides, of which one is drawn for each batch.
    """

    size: Sides

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", checked_sides(self.size))

    def __call__(self, scene: Scene, context: Context) -> Scene:
        side = _side_of(self.size, context)
        root = scene.stretch**0.5
        size = rounded_size(side * scene.zoom * root, side * scene.zoom / root)
        return scene.place(centred(size, side, side), side, side).sized()

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        side = max(several(self.size))
        return Resizing((side,), None, Stretch(side))


def square_from(description: Mapping[str, Any] | None, size: Sides | EllipsisType) -> Transform | None:
    """The step that a sampler's `describe()` gives as `square`, perhaps at another `size`."""
    if description is None:
        return None
    kinds = {"Letterbox": Letterbox, "Stretch": Stretch}
    require_choice("like's square", description.get("type"), kinds)
    settings = {key: value for key, value in description.items() if key != "type"}
    return kinds[description["type"]](**settings if size is ... else settings | {"size": checked_sides(size, "scales")})
