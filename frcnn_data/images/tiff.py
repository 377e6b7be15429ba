"""TIFF files, whose samples may be of any depth, in any number of bands or pages."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from ..core.arrays import Array
from ..core.errors import DataError, ImageError
from .levels import Bands, Samples, choose_bands

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_MAX_BYTES = 1 << 31
_MAX_PAGES = 1024
_MAX_CHUNK = 1 << 26  # samples
_YCBCR, _JPEG = 6, 7
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2
_PHOTOMETRIC, _ORIENTATION, _NO_DATA = 262, 274, 42113


class Layout(NamedTuple):
    """What a TIFF's first page says."""

    width: int
    height: int
    orientation: int
    is_deep: bool
    is_plain: bool  # gray or RGB samples of a byte or more, rather than a palette, CMYK, bits and the like
    is_tiled: bool  # in a way that `TiledTiff` reads


@contextmanager
def naming_damage(path: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # damage raises nearly anything
        is_unsupported = isinstance(error, NotImplementedError) or "not supported" in str(error)
        raise ImageError(f"{path} is {'an unsupported' if is_unsupported else 'a damaged'} TIFF: {error}.") from None


@contextmanager
def opened(content: bytes | BinaryIO, path: str) -> Iterator["TiffFile"]:
    from tifffile import TiffFile  # slow to import, and most datasets never need it

    with naming_damage(path), TiffFile(io.BytesIO(content) if isinstance(content, bytes) else content) as file:
        yield file


def layout_of(file: "TiffFile") -> Layout:
    page = file.pages.first
    if page.dtype is None or page.dtype.kind == "c":
        raise NotImplementedError("its samples are not real numbers")
    is_deep = page.dtype not in (np.uint8, np.bool_)
    is_plain = page.photometric in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and (is_deep or page.bitspersample == 8)
    if _PREMULTIPLIED_ALPHA in page.extrasamples and page.samplesperpixel == 4 and not is_deep:
        is_plain = False  # Pillow divides the alpha out
    orientation = int(page.tags.valueof(_ORIENTATION, 1))
    has_colours = is_plain or ((page.photometric, page.compression) == (_YCBCR, _JPEG) and not is_deep)
    has_chunks = page.is_tiled and page.imagedepth == 1 and np.prod(page.chunks, dtype=float) <= _MAX_CHUNK
    is_tiled = bool(has_colours and has_chunks and orientation == 1)
    return Layout(int(page.imagewidth), int(page.imagelength), orientation, is_deep, is_plain, is_tiled)


def read_layout(content: bytes | BinaryIO, path: str) -> Layout:
    with opened(content, path) as file:
        return layout_of(file)


def band_pages(file: "TiffFile") -> list["TiffPage"]:
    """The first page; and if it has one band, the others like it. Thumbnails and overviews are smaller."""
    first = file.pages.first
    if first.samplesperpixel > 1:
        return [first]
    pages = (page.aspage() for page in islice(file.pages, _MAX_PAGES))
    return [page for page in pages if (page.shape, page.dtype) == (first.shape, first.dtype)]


def _values_of(page: "TiffPage") -> Array:
    """[H, W, bands], whether the file keeps a pixel's bands together or apart."""
    if max(page.nbytes, np.prod(page.chunks, dtype=float)) > _MAX_BYTES:
        raise NotImplementedError(f"its samples are past the limit of {_MAX_BYTES:,} bytes")
    if page.imagedepth > 1:
        raise NotImplementedError("it is a volume")
    planes = page.asarray(squeeze=False, maxworkers=1)[:, 0]  # [bands apart, H, W, bands together]
    return planes[0] if len(planes) == 1 else planes[..., 0].transpose(1, 2, 0)


def _colour_bands(page: "TiffPage") -> int:
    """How many of a page's bands are not alpha."""
    if page.photometric == _RGB and page.samplesperpixel == 4:  # it says itself which three are its colours
        return 3
    extra = page.extrasamples
    return page.samplesperpixel - (len(extra) == 1 and extra[0] in (_PREMULTIPLIED_ALPHA, _ALPHA))


def chosen_bands(pages: list["TiffPage"], bands: Bands | None, path: str) -> list[int]:
    """Among `pages`, if there are several; or else among the bands of the one."""
    if len(pages) > 1:
        return choose_bands(len(pages), None, bands, path)
    return choose_bands(pages[0].samplesperpixel, _colour_bands(pages[0]), bands, path)


def samples_of(page: "TiffPage", values: Array) -> Samples:
    """`values` with what the page says of them."""
    no_data = None
    with suppress(TypeError, ValueError):
        no_data = float(page.tags.valueof(_NO_DATA))
    is_inverted = page.tags.valueof(_PHOTOMETRIC) == _WHITE_IS_ZERO  # `photometric` is also 0 without the tag
    return Samples(values, is_inverted=is_inverted, no_data=no_data)


def read_samples(data: bytes, path: str, bands: Bands | None) -> Samples:
    """The gray or RGB samples of a plain TIFF, as they are stored."""
    with opened(data, path) as file:
        pages = band_pages(file)
        chosen = chosen_bands(pages, bands, path)
        if len(pages) > 1:
            return samples_of(pages[0], np.concatenate([_values_of(pages[band]) for band in chosen], axis=2))
        values = _values_of(pages[0])
        return samples_of(pages[0], values if chosen == list(range(values.shape[2])) else values[..., chosen])
