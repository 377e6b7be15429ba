"""Mirroring and quarter turns, which lose no detail."""

from dataclasses import dataclass

from ..core.errors import require_number
from ..geometry.warp import Warp
from .protocol import Context, Transform
from .scene import Scene


@dataclass(frozen=True)
class Flip(Transform):
    """Mirror the picture with some probability. A detection sampler's own `flip` comes on top of this.

    Args:
        probability: from 0 to 1.
        vertical: whether to swap top and bottom, rather than left and right.
    """

    probability: float = 0.5
    vertical: bool = False
    is_vectorised = True

    def __post_init__(self) -> None:
        require_number("probability", self.probability, 0, 1)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        return scene.flip(self.vertical, where=context.uniform() < self.probability)


@dataclass(frozen=True)
class QuarterTurn(Transform):
    """Turn the picture by 0, 90, 180 or 270 degrees, each as likely. A quarter turn swaps its width and height."""

    def __call__(self, scene: Scene, context: Context) -> Scene:
        for _ in range(int(context.uniform(0, 4))):
            anticlockwise = Warp(x=float(scene.width), x_step=0.0, y_step=0.0, x_skew=-1.0, y_skew=1.0)
            scene = scene.reframe(anticlockwise, scene.height, scene.width, stretch=1 / scene.stretch)
        return scene
