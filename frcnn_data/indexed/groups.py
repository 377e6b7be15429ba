"""Groups of images that go through a pipeline together: a stack of arrays, or files that have been opened."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..core import stages
from ..core.arrays import Doubles
from ..core.errors import DataError
from ..geometry.warp import Number
from ..images.canvas import Canvas
from ..images.image import Decoded, Image, ListedFile
from ..images.resample import STEP


class Group(Protocol):
    widths: Number
    heights: Number

    def __len__(self) -> int: ...

    def image(self, row: int) -> Image: ...

    def name(self, row: int) -> str:
        """How a message names an image."""

    def paint(self, canvas: Canvas, first_slot: int, placements: Doubles, fill: tuple[int, ...]) -> None:
        """Paint each image by its row of `placements`."""


class Stack:
    """uint8 images of one size: [N, H, W], [N, H, W, C] or [N, C, H, W]. One call of the kernel paints them all."""

    def __init__(self, images: object) -> None:
        pixels = np.asarray(images) if hasattr(images, "__array__") else np.empty(0)
        if pixels.ndim == 3:
            pixels = pixels[..., None]
        elif pixels.ndim == 4 and pixels.shape[3] not in (1, 3):
            pixels = pixels.transpose(0, 2, 3, 1)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not pixels.size:
            found = f"{pixels.dtype} {list(np.shape(images))}" if pixels.size else type(images).__name__  # type: ignore[call-overload]
            raise DataError(f"Image transforms need uint8 images with 1 or 3 channels, not {found}.")
        self.pixels = np.ascontiguousarray(pixels)
        self.heights: Number = pixels.shape[1]
        self.widths: Number = pixels.shape[2]

    def __len__(self) -> int:
        return len(self.pixels)

    def image(self, row: int) -> Image:
        return Decoded(self.pixels[row])

    def name(self, row: int) -> str:
        return "an image"

    def paint(self, canvas: Canvas, first_slot: int, placements: Doubles, fill: tuple[int, ...]) -> None:
        canvas.paint_stack(first_slot, self.pixels, placements, fill)
        stages.charge("resize")


class Files:
    """Only their sizes are known so far. Decoding waits for the geometry, which says how small a picture will do."""

    def __init__(self, files: Sequence[ListedFile]) -> None:
        self._files = files
        self.widths: Number
        self.heights: Number
        self.widths, self.heights = np.array([file.size for file in files]).T
        stages.charge("decode")

    def __len__(self) -> int:
        return len(self._files)

    def image(self, row: int) -> Image:
        return self._files[row]

    def name(self, row: int) -> str:
        return self._files[row].path

    def paint(self, canvas: Canvas, first_slot: int, placements: Doubles, fill: tuple[int, ...]) -> None:
        shrinks = np.abs(placements[:, STEP : STEP + 2]).min(axis=1).tolist()
        for row, (file, shrink) in enumerate(zip(self._files, shrinks, strict=True)):
            picture = file.decode(shrink)
            stages.charge("decode")
            canvas.paint_picture(first_slot + row, picture, placements[row : row + 1], fill)
            stages.charge("resize")
