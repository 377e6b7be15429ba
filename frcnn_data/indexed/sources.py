"""Runs of images on their way into a pipeline: decoded arrays, or files whose sizes alone are known so far."""

from typing import Any

import numpy as np

from ..core import stages
from ..core.errors import DataError
from ..core.kernels import Array
from ..images.canvas import Canvas
from ..images.decode import Decoding, Picture, decode
from ..images.header import parse_header, read_image_file
from ..images.resample import STEP


class Stack:
    """uint8 images of one size: [N, H, W], [N, H, W, C] or [N, C, H, W]."""

    def __init__(self, images: Any) -> None:
        pixels = np.asarray(images) if hasattr(images, "__array__") else np.empty(0)
        if pixels.ndim == 3:
            pixels = pixels[..., None]
        elif pixels.ndim == 4 and pixels.shape[3] not in (1, 3):
            pixels = pixels.transpose(0, 2, 3, 1)
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not pixels.size:
            found = f"{images.dtype} {list(images.shape)}" if hasattr(images, "shape") else type(images).__name__
            raise DataError(f"Image transforms need uint8 images with 1 or 3 channels, not {found}.")
        self.pixels = np.ascontiguousarray(pixels)
        self.count, self.heights, self.widths, self.channels = pixels.shape

    def name(self, row: int) -> str:
        return "an image"

    def picture(self, row: int) -> Picture:
        return Picture(self.pixels[row])

    def paint(self, canvas: Canvas, first_slot: int, placements: Array) -> None:
        canvas.paint_many(first_slot, self.pixels, np.arange(self.count), placements)
        stages.charge("resize")


class Files:
    """Decoding waits for the geometry, which says how small a picture will do."""

    def __init__(self, paths: list[str], decoding: Decoding) -> None:
        self.decoding = decoding
        self.paths, self.count, self.channels = paths, len(paths), 1 if decoding.gray else 3
        self.contents = [read_image_file(path) for path in paths]
        self.headers = [parse_header(data, path) for data, path in zip(self.contents, paths, strict=True)]
        self.widths, self.heights = np.array([header.size("upright") for header in self.headers]).T
        stages.charge("decode")

    def name(self, row: int) -> str:
        return self.paths[row]

    def picture(self, row: int, shrink: float = 1) -> Picture:
        return decode(self.contents[row], self.headers[row], self.paths[row], self.decoding, shrink)

    def paint(self, canvas: Canvas, first_slot: int, placements: Array) -> None:
        for row, shrink in enumerate(np.abs(placements[:, STEP : STEP + 2]).min(axis=1).tolist()):
            picture = self.picture(row, shrink)
            stages.charge("decode")
            canvas.paint(first_slot + row, picture, placements[row : row + 1])
            stages.charge("resize")


Run = Stack | Files
