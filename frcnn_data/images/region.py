"""A part of an image, which stands as an image of its own."""

import msgspec
import numpy as np

from ..geometry.grid import Box
from .decode import Picture
from .image import Image, ImageFile


class Region(msgspec.Struct, frozen=True, gc=False):
    """An `Image` of the pixels of another that lie in `box`."""

    image: Image
    box: Box

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.box
        return right - left, bottom - top

    @property
    def channels(self) -> int:
        return self.image.channels

    def decode(self, shrink: float = 1) -> Picture:
        image, (left, top, right, bottom) = self.image, self.box
        if self.size == image.size:
            return image.decode(shrink)
        if isinstance(image, ImageFile) and (picture := image.read_region(self.box, shrink)):
            return picture
        return Picture(np.array(image.decode().pixels[top:bottom, left:right]))
