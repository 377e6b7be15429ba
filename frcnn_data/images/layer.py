"""One sheet of a scene: an image or a flat colour, and how it appears."""

from collections.abc import Callable

import msgspec
import numpy as np

from ..core.arrays import Pixels
from ..core.errors import require
from ..geometry.view import View
from .decode import Picture
from .image import Image

Colour = tuple[int, int, int]
Recolour = Callable[[Pixels], Pixels]


class Layer(msgspec.Struct, frozen=True, gc=False):
    """`content` seen through `view`, after its colour steps. Later layers cover earlier ones."""

    content: Image | Colour
    view: View
    recolours: tuple[Recolour, ...] = ()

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
        assert not isinstance(self.content, tuple)
        picture = self.content.decode(self.view.warp.shrink)
        return picture._replace(pixels=self._recoloured(picture.pixels)) if self.recolours else picture

    def colour(self, channels: int) -> tuple[int, ...]:
        """A flat layer's level in each channel."""
        assert isinstance(self.content, tuple)
        levels = self.content if channels == 3 else (round(sum(self.content) / 3),)
        return tuple(self._recoloured(np.array([[levels]], np.uint8))[0, 0].tolist()) if self.recolours else levels
