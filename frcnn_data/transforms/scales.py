"""Steps that choose how large a picture is."""

from dataclasses import dataclass, replace

import numpy as np

from ..core.errors import require_int, require_range
from .protocol import Context, Resizing, Transform
from .scene import Scene, rounded_size


@dataclass(frozen=True)
class Scale(Transform):
    """Resize so that the shorter side is `size` pixels. In `augment=`, it replaces `scales` and `max_size`."""

    size: int
    is_vectorised = True

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        width, height = scene.stretched_size
        shorter = np.minimum(width, height)
        size = max(round(self.size * scene.zoom), 1)
        # Rounded down, as torchvision does. The nudge keeps a whole result from falling a hair short.
        return scene.resize(np.floor(size * width / shorter + 1e-9), np.floor(size * height / shorter + 1e-9)).sized()

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        if before and before.square:  # it is still a square
            return replace(before.square, size=self.size).evaluation_resizing(None)  # type: ignore[type-var,return-value]
        return Resizing((self.size,), None)


def _log_uniform(bounds: tuple[float, float], context: Context) -> float:
    low, high = bounds
    return low * (high / low) ** context.uniform()


@dataclass(frozen=True)
class ScaleJitter(Transform):
    """Vary the size that the sampler, or the next step that fixes the size, arrives at. `max_size` still holds.

    Args:
        scale: the range of the factor for both sides. It is drawn uniformly in its logarithm.
        aspect: likewise, of the factor for width over height.
    """

    scale: tuple[float, float] = (0.8, 1.25)
    aspect: tuple[float, float] = (1.0, 1.0)

    def __post_init__(self) -> None:
        require_range("scale", self.scale, 0.01, 100)
        require_range("aspect", self.aspect, 0.01, 100)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        zoom = _log_uniform(self.scale, context)
        stretch = _log_uniform(self.aspect, context)
        return scene.replace(zoom=scene.zoom * zoom, stretch=scene.stretch * stretch)

    def largest_zoom(self) -> float:
        return self.scale[1] * max(self.aspect[1], 1 / self.aspect[0]) ** 0.5


@dataclass(frozen=True)
class LargeScaleJitter(Transform):
    """Resize at random, then crop at random or pad to a square. It replaces `scales` and `max_size`.

    Args:
        size: the square's side. Padding is on the right and bottom, outside the batch's `image_sizes`.
        scale: the range of the longer side, as a multiple of `size`.
    """

    size: int = 1024
    scale: tuple[float, float] = (0.1, 2.0)

    def __post_init__(self) -> None:
        require_int("size", self.size)
        require_range("scale", self.scale, 0.01, 100)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        width, height = scene.stretched_size
        factor = context.uniform(*self.scale) * self.size / max(width, height) * scene.zoom
        width, height = rounded_size(width * factor, height * factor)
        left = int(context.uniform(0, max(width - self.size, 0) + 1))
        top = int(context.uniform(0, max(height - self.size, 0) + 1))
        scene = scene.resize(width, height).crop(left, top, min(width, self.size), min(height, self.size))
        return scene.sized().replace(least_canvas=self.size)

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        return Resizing((self.size,), self.size)

    def largest_zoom(self) -> float:
        return self.scale[1]
