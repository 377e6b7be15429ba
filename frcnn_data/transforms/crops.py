"""Steps that crop and pad."""

from dataclasses import dataclass

import numpy as np

from ..core.errors import require_int, require_range
from ..geometry.boxes import OBJECT
from ..geometry.warp import Number
from .protocol import Context, FixesSize, Transform
from .scene import Scene, rounded_size


@dataclass(frozen=True)
class Pad(Transform):
    """Add `pixels` on every side. They are black; or zero, if `Normalize` came before in `.transform()`."""

    pixels: int
    is_vectorised = True

    def __post_init__(self) -> None:
        require_int("pixels", self.pixels, 0)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        margin = self.pixels
        return scene.crop(-margin, -margin, scene.width + 2 * margin, scene.height + 2 * margin)


@dataclass(frozen=True)
class RandomCrop(FixesSize):
    """A square from anywhere in the image. A smaller image is padded. It replaces `scales` and `max_size`.

    Args:
        size: the square's side.
        padding: how far beyond each edge it may reach. What it finds there is as `Pad`'s.
    """

    size: int
    padding: int = 0
    is_vectorised = True

    def __post_init__(self) -> None:
        require_int("size", self.size)
        require_int("padding", self.padding, 0)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        def start(side: Number) -> Number:
            slack = side + 2 * self.padding - self.size  # negative if the image is the smaller
            return np.floor(context.uniform(0, abs(slack) + 1)) + (np.minimum(slack, 0) - self.padding)

        scene = scene.zoomed()
        return scene.crop(start(scene.width), start(scene.height), self.size, self.size).sized()


@dataclass(frozen=True)
class CenterCrop(FixesSize):
    """The central square of side `size`. A smaller image is padded. It replaces `scales` and `max_size`."""

    size: int
    is_vectorised = True

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        def start(side: Number) -> Number:
            margin = (side - self.size) / 2
            return np.where(margin >= 0, np.rint(margin), np.trunc(margin))  # rounded as torchvision does

        scene = scene.zoomed()
        return scene.crop(start(scene.width), start(scene.height), self.size, self.size).sized()


def _start(side: int, size: int, held: float | None, draw: float) -> int:
    """Where a crop of `size` starts along a `side`, so that it holds the coordinate `held`."""
    low, high = 0, side - size
    if held is not None:
        pixel = min(int(held), side - 1)
        low, high = max(low, pixel + 1 - size), min(high, pixel)
    return low + int(draw * (high - low + 1))


@dataclass(frozen=True)
class RelativeCrop(Transform):
    """A random crop that holds the centre of one object, if there is any. The sampler resizes it afterwards.

    Args:
        fraction: the range of each side, as a share of the image's.
    """

    fraction: tuple[float, float] = (0.6, 1.0)

    def __post_init__(self) -> None:
        require_range("fraction", self.fraction, 0.01, 1)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        width = scene.width * context.uniform(*self.fraction)
        height = scene.height * context.uniform(*self.fraction)
        width, height = rounded_size(width, height)
        x_draw, y_draw, object_draw = context.uniform(), context.uniform(), context.uniform()
        boxes = scene.objects.boxes
        boxes = boxes[(scene.objects.kinds == OBJECT) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        x = y = None
        if len(boxes):
            box = boxes[int(object_draw * len(boxes))]
            x, y = (box[:2] + box[2:]) / 2
        return scene.crop(_start(scene.width, width, x, x_draw), _start(scene.height, height, y, y_draw), width, height)

    def largest_zoom(self) -> float:
        return 1 / self.fraction[0]
