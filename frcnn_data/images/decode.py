"""Image files to uint8 pixels, in the frame that their annotations use."""

import io
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..core.arrays import Array, Pixels
from ..core.errors import ImageError
from ..geometry.grid import Box
from ..geometry.warp import Warp
from . import jpeg, png, tiff
from .header import MAX_PIXELS, PILLOW_FORMATS, PLAIN_TIFF, Exif, Header, open_heic
from .levels import Bands, Levels, Samples, choose_bands, to_pixels
from .tiled import LARGE, TiledTiff

# By EXIF orientation: whether to transpose, then to mirror columns, then rows.
_TURNS = {2: (0, 1, 0), 3: (0, 1, 1), 4: (0, 0, 1), 5: (1, 0, 0), 6: (1, 1, 0), 7: (1, 1, 1), 8: (1, 0, 1)}
REDUCTIONS = (8, 4, 2, 1)
_TRANSPOSED = 5
_UNDO = {6: 8, 8: 6}
_PNG_COLOUR_TYPE, _PNG_RGB = 25, 2  # where the type is in the file, and the bit that says colour


class Decoding(NamedTuple):
    """A dataset's settings for turning its files into pixels."""

    exif: Exif = "upright"  # the frame to use where both have the annotated size
    levels: Levels | None = None
    bands: Bands | None = None
    gray: bool = False


class Picture(NamedTuple):
    """Decoded pixels. Full-size coordinate u lies at `(u + shift) / reduction` in them."""

    pixels: Pixels
    reduction: int = 1
    x_shift: int = 0
    y_shift: int = 0

    def warp_for(self, warp: Warp) -> Warp:
        """A `warp` back to the full-size image, as one back to these pixels."""
        if self.reduction == 1:
            return warp
        share = 1 / self.reduction
        return Warp(self.x_shift * share, self.y_shift * share, share, share).then(warp)

    def transposed(self) -> "Picture":
        """With rows and columns swapped."""
        return Picture(_turned(self.pixels, _TRANSPOSED), self.reduction, self.y_shift, self.x_shift)


def _turned(pixels: Pixels, orientation: int) -> Pixels:
    import cv2  # slow to import, and most JPEG datasets never need it

    transpose, columns, rows = _TURNS[orientation]
    turned = cv2.transpose(pixels) if transpose else pixels
    if columns or rows:
        turned = cv2.flip(turned, -1 if columns and rows else columns)
    return np.atleast_3d(turned)


def _by_opencv(data: bytes, header: Header, path: str, flags: int) -> Array:
    import cv2

    try:
        decoded = cv2.imdecode(np.frombuffer(data, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        decoded = None
    if decoded is None:
        raise ImageError(f"{path} is a damaged or unsupported {header.format} file.")
    return np.atleast_3d(decoded)


def _by_pillow(data: bytes, header: Header, path: str, mode: str | None) -> Array:
    try:
        image = Image.open(io.BytesIO(data), formats=(*PILLOW_FORMATS, "JPEG", "TIFF"))
        if image.mode == "P":  # else Pillow warns of the transparency that it drops
            image.info.pop("transparency", None)
        pixels = np.atleast_3d(np.array(image.convert(mode) if mode else image))
    except Exception as error:  # each plugin raises its own kinds
        raise ImageError(f"{path} is a damaged or unsupported {header.format} file: {error}.") from None
    if header.format == "TIFF" and header.orientation > 1:  # Pillow turns these as it loads them
        pixels = _turned(pixels, _UNDO.get(header.orientation, header.orientation))
    return pixels


def _jpeg2000_samples(data: bytes, header: Header, path: str, bands: Bands | None) -> Samples:
    """Pillow would keep only 8 bits of a colour."""
    from imagecodecs import jpeg2k_decode

    try:
        values = np.atleast_3d(jpeg2k_decode(data, planar=False))
    except (RuntimeError, ValueError) as error:
        raise ImageError(f"{path} is a damaged or unsupported JPEG 2000 file: {error}.") from None
    count = values.shape[2]
    colours = count - 1 if count in (2, 4) else count
    return Samples(values[..., choose_bands(count, colours, bands, path)], header.white)


def read_samples(data: bytes, header: Header, path: str, bands: Bands | None) -> Samples:
    """The values of a deep image or a plain TIFF, or the chosen `bands` of a PNG or JPEG 2000 file."""
    import cv2

    if header.format == PLAIN_TIFF:
        return tiff.read_samples(data, path, bands)
    if header.format == "JPEG2000":
        return _jpeg2000_samples(data, header, path, bands)
    if header.format != "PNG" and not data.startswith((b"P3", b"P6", b"P2", b"P5")):
        return Samples(_by_pillow(data, header, path, None))
    values = _by_opencv(data, header, path, cv2.IMREAD_UNCHANGED)
    if values.shape[2] == 1 or (header.format == "PNG" and not data[_PNG_COLOUR_TYPE] & _PNG_RGB):
        return Samples(values[..., :1], header.white)
    stored_order = np.array([2, 1, 0, 3])  # OpenCV gives blue first
    return Samples(values[..., stored_order[choose_bands(values.shape[2], 3, bands, path)]], header.white)


def _heic_pixels(data: bytes, path: str) -> Pixels:
    try:
        return np.array(np.atleast_3d(np.asarray(open_heic(data, path)))[..., :3])
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise ImageError(f"{path} is a damaged HEIC file: {error}.") from None


def _is_read_as_samples(header: Header, decoding: Decoding) -> bool:
    may_have_more_bands = header.format in ("PNG", "JPEG2000")
    return header.is_deep or header.format == PLAIN_TIFF or (decoding.bands is not None and may_have_more_bands)


def _decode_whole(data: bytes, header: Header, path: str, decoding: Decoding) -> Pixels:
    """Any format at its full size, in the stored frame."""
    import cv2

    if _is_read_as_samples(header, decoding):
        pixels = to_pixels(read_samples(data, header, path, decoding.bands), decoding.levels)
    elif header.format == "HEIC":
        pixels = _heic_pixels(data, path)
    elif header.format == "PNG" and not decoding.gray and (usual := png.decode(data)) is not None:
        pixels = usual
    elif header.format in ("PNG", "BMP", "WEBP", "JPEG") or header.white == 255:
        # OpenCV is faster than Pillow, and reads these rightly.
        pixels = _by_opencv(data, header, path, cv2.IMREAD_GRAYSCALE if decoding.gray else cv2.IMREAD_COLOR_RGB)
    else:
        pixels = _by_pillow(data, header, path, "L" if decoding.gray else "RGB")
    if pixels.shape[:2] != (header.height, header.width):
        raise ImageError(f"{path} is a damaged {header.format} file: its pixels are not of the size that it declares.")
    if decoding.gray and pixels.shape[2] == 3:
        return np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    if not decoding.gray and pixels.shape[2] == 1:
        return np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_GRAY2RGB))
    return pixels


def most_reduction(shrink: float) -> int:
    """Any `shrink` gives the picture that this does."""
    return next(reduction for reduction in REDUCTIONS if reduction <= max(shrink, 1))


def reduction_for(header: Header, shrink: float) -> int:
    """A JPEG that will be made `shrink` times smaller is decoded at a half, quarter or eighth of its size."""
    reduction = 1
    if header.format == "JPEG":
        while reduction < 8 and 2 * reduction <= shrink and min(header.width, header.height) >= 16 * reduction:
            reduction *= 2
    return reduction


def _decode_stored(data: bytes, header: Header, path: str, decoding: Decoding, reduction: int) -> Picture:
    if header.format == "JPEG":
        try:
            return Picture(jpeg.decode(data, decoding.gray, header.width, header.height, reduction), reduction)
        except ValueError as error:
            if "subsampling" not in str(error):  # a valid layout that only OpenCV reads
                raise ImageError(f"{path} is a damaged JPEG: {error}.") from None
    return Picture(_decode_whole(data, header, path, decoding))


def region_of(file: TiledTiff, box: Box, decoding: Decoding, shrink: float) -> Picture:
    """A large one is reduced as it is read, if it will be made `shrink` times smaller."""
    left, top, right, bottom = box
    reduction = most_reduction(shrink) if (right - left) * (bottom - top) > LARGE else 1
    pixels = file.pixels(box, decoding.levels, decoding.bands, reduction)
    if decoding.gray:
        import cv2

        pixels = np.atleast_3d(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    return Picture(pixels, reduction)


def decode(data: bytes, header: Header, path: str, decoding: Decoding, shrink: float = 1) -> Picture:
    """The picture in the frame `decoding.exif`, with enough pixels to be made `shrink` times smaller."""
    if header.width * header.height > MAX_PIXELS:
        return region_of(TiledTiff.in_memory(data, path), (0, 0, header.width, header.height), decoding, shrink)
    picture = _decode_stored(data, header, path, decoding, reduction_for(header, shrink))
    if decoding.bands and not _is_read_as_samples(header, decoding):
        count = picture.pixels.shape[2]
        picture = picture._replace(pixels=picture.pixels.take(choose_bands(count, count, decoding.bands, path), axis=2))
    if decoding.exif == "stored" or header.orientation == 1:
        return picture
    # Mirroring brings the last reduced pixel, which hangs over the edge, to the front.
    width, height = header.size("upright")
    _, mirrors_columns, mirrors_rows = _TURNS[header.orientation]
    x_shift = mirrors_columns * (-width % picture.reduction)
    y_shift = mirrors_rows * (-height % picture.reduction)
    return Picture(_turned(picture.pixels, header.orientation), picture.reduction, x_shift, y_shift)


def in_annotated_frame(decoding: Decoding, header: Header, path: str, size: tuple[int, int]) -> Decoding:
    """`decoding` with whichever EXIF frame has the annotated `size` (width, height)."""
    if header.size(decoding.exif) == size:
        return decoding
    other: Exif = "stored" if decoding.exif == "upright" else "upright"
    if header.size(other) == size:
        return decoding._replace(exif=other)
    width, height = header.size(decoding.exif)
    raise ImageError(
        f"{path} is {width}x{height}, but its annotations say {size[0]}x{size[1]}. "
        "Was the image resized after it was labelled?"
    )
