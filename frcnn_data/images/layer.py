"""One sheet of a scene: an image, a flat colour or a blend, and how it appears."""

from collections.abc import Callable
from functools import partial

import msgspec
import numpy as np

from ..core.arrays import Pixels
from ..core.errors import require
from ..geometry.view import View
from .adjust import Adjustment, adjusted
from .decode import Picture
from .image import Image

Colour = tuple[int, int, int]
Recolour = Callable[[Pixels], Pixels]
Move = Callable[[View], View]


class Blend(msgspec.Struct, frozen=True, gc=False):
    """Two stacks of layers. `opacity` is gray, and says how much of `over` shows: all of it at 255."""

    under: tuple["Layer", ...]
    over: tuple["Layer", ...]
    opacity: "Layer"


_NOT_IMAGES = (tuple, Blend)


class Layer(msgspec.Struct, frozen=True, gc=False):
    """`content` seen through `view`. Later layers cover earlier ones.

    `recolours` change the source before it is resampled. `adjustments` change what was painted, which is less work.
    """

    content: Image | Colour | Blend
    view: View
    recolours: tuple[Recolour, ...] = ()
    adjustments: tuple[Adjustment, ...] = ()

    @property
    def is_flat(self) -> bool:
        return isinstance(self.content, tuple)

    @property
    def is_image(self) -> bool:
        return not isinstance(self.content, _NOT_IMAGES)

    def moved(self, move: Move) -> "Layer":
        """With `move` applied to its view, and to all those within it."""
        content = self.content
        if isinstance(content, Blend):
            under = tuple([layer.moved(move) for layer in content.under])
            over = tuple([layer.moved(move) for layer in content.over])
            content = Blend(under, over, content.opacity.moved(move))
        return Layer(content, move(self.view), self.recolours, self.adjustments)

    def adjusted(self, adjustments: tuple[Adjustment, ...]) -> "Layer":
        return Layer(self.content, self.view, self.recolours, self.adjustments + adjustments)

    def recoloured(self, function: Recolour) -> "Layer":
        """`function` runs on the source, so the adjustments so far move there too, to keep their order."""
        content = self.content
        if isinstance(content, Blend):
            under = tuple([layer.adjusted(self.adjustments).recoloured(function) for layer in content.under])
            over = tuple([layer.adjusted(self.adjustments).recoloured(function) for layer in content.over])
            return Layer(Blend(under, over, content.opacity), self.view)
        earlier = [partial(adjusted, self.adjustments)] if self.adjustments else []
        return Layer(content, self.view, (*self.recolours, *earlier, function))

    def _recoloured(self, pixels: Pixels) -> Pixels:
        for recolour in self.recolours:
            given = pixels.view()
            given.flags.writeable = False  # it may be a user's own dataset
            returned = np.asarray(recolour(given))
            changed = np.atleast_3d(returned)
            fits = (changed.dtype, changed.shape) == (pixels.dtype, pixels.shape)
            require(fits, "What a recolour function returns", (returned.dtype, returned.shape), f"uint8 {pixels.shape}")
            pixels = np.require(changed, requirements=["C", "W"])
        return pixels

    def picture(self) -> Picture:
        """Decode an image layer, no larger than its warp needs."""
        assert not isinstance(self.content, _NOT_IMAGES)
        picture = self.content.decode(self.view.warp.shrink)
        return picture._replace(pixels=self._recoloured(picture.pixels)) if self.recolours else picture

    def colour(self, channels: int) -> tuple[int, ...]:
        """A flat layer's level in each channel."""
        assert isinstance(self.content, tuple)
        levels = self.content if channels == 3 else (round(sum(self.content) / 3),)
        if not (self.recolours or self.adjustments):
            return levels
        dot = self._recoloured(np.array([[levels]], np.uint8))
        return tuple((adjusted(self.adjustments, dot) if self.adjustments else dot)[0, 0].tolist())
