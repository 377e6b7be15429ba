"""Mirroring."""

from dataclasses import dataclass

from ..core.errors import require_number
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
