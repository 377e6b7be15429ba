"""Images as callers hand them over: paths, bytes, arrays, tensors and Pillow's."""

import io
import os

import numpy as np
import PIL.Image
from numpy.typing import ArrayLike
from PIL import ImageOps

from ..core.arrays import Pixels
from ..core.description import Description
from ..core.errors import require
from ..core.files import PathLike, absolute
from ..core.nested import as_numpy
from ..sources.source import Content, Status
from ..sources.sources import ImageSet, Sources
from ..sources.watch import SourceWatch
from . import tiled
from .decode import Decoding
from .header import parse_header, read_header
from .image import Decoded, Image, ImageFile, OpenedFile
from .levels import Samples, checked_bands, checked_levels, choose_bands, to_pixels

Given = PathLike | bytes | io.IOBase | ArrayLike | PIL.Image.Image


def decoding_like(model: Description) -> Decoding:
    """That of the training set which a sampler's description is of."""
    levels, bands = checked_levels(model.get("levels")), checked_bands(model.get("bands"))
    return Decoding(model.get("exif", "upright"), levels, bands)


def rgb_of(image: object, key: str, decoding: Decoding | None = None) -> Pixels:
    """A new array [H, W, 3]. With a `decoding`, its levels and bands apply, as they would to a file."""
    is_deep_photo = isinstance(image, PIL.Image.Image) and image.mode.startswith(("I", "F"))
    array = as_numpy(image.convert("RGB") if isinstance(image, PIL.Image.Image) and not is_deep_photo else image)
    values = np.atleast_3d(array)
    levels, bands = (decoding.levels, decoding.bands) if decoding else (None, None)
    may_be_planes = len(values) in (1, 3) or (bands and len(values) < min(values.shape[1:]))
    if values.ndim == 3 and values.shape[2] not in (1, 3) and may_be_planes:
        values = values.transpose(1, 2, 0)
    has_colours = array.ndim in (2, 3) and values.size and (values.shape[2] in (1, 3, 4) or bands)
    has_range = values.dtype == np.uint8 or is_deep_photo or (levels and values.dtype.kind in "iuf")
    given = f"{array.dtype} {list(array.shape)}" if array.ndim else image
    require(has_colours and has_range, key, given, "a Pillow image, or uint8 [H, W, 3] or [3, H, W]")
    count = values.shape[2]
    if (chosen := choose_bands(count, min(count, 3), bands, key)) != list(range(count)):
        values = values[..., chosen]
    return np.array(np.broadcast_to(to_pixels(Samples(values), levels), (*values.shape[:2], 3)), order="C")


def _file_at(path: str, decoding: Decoding, sources: Sources) -> Image:
    within = ImageSet(os.sep)
    if not path.lower().endswith(tiled.SUFFIXES):
        return OpenedFile.read(sources, within, path, decoding)
    size = read_header(path, SourceWatch(sources)).size(decoding.exif)  # it may be too large to read whole
    return ImageFile(sources, within, path, size, decoding)


def image_of(given: Given, key: str, decoding: Decoding, sources: Sources) -> Image:
    """`key` names it in an error, unless it has a path."""
    if isinstance(given, str | os.PathLike):
        return _file_at(absolute(given), decoding, sources)
    given = given.read() if hasattr(given, "read") else given
    if isinstance(given, bytes | bytearray | memoryview):
        data = bytes(given)
        return OpenedFile(key, Content(data, Status(len(data), "")), parse_header(data, key), decoding)
    if isinstance(given, PIL.Image.Image) and decoding.exif == "upright":
        given = ImageOps.exif_transpose(given)
    return Decoded(rgb_of(given, key, decoding))
