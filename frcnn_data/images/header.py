"""An image's format, size and EXIF orientation, without decoding it."""

import io
import re
import struct
from contextlib import suppress
from typing import TYPE_CHECKING, Literal, NamedTuple

from PIL import Image

from ..core.errors import DataError, ImageError, SourceError, extra_needed
from ..core.watch import HEAD_BYTES
from ..sources.watch import SourceWatch
from . import jpeg, tiff, tiled

if TYPE_CHECKING:
    from pi_heif import HeifFile

Exif = Literal["upright", "stored"]

# Only these formats hold deep samples without saying what range they use.
DEEP_SUFFIXES = (".png", ".tif", ".tiff", ".pgm", ".ppm", ".pnm", ".jp2", ".j2k", ".jpx", ".jpeg2000")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo")
SUFFIXES = (*_JPEG_SUFFIXES, *DEEP_SUFFIXES, ".bmp", ".webp", ".gif", ".avif", ".heic", ".heif", ".pbm")
MAX_PIXELS = 1 << 27
MAX_TILED_PIXELS = 500_000_000  # pycocotools cannot write the run lengths of a mask much larger
PIXEL_LIMIT = f"{MAX_PIXELS:,} pixels, or {MAX_TILED_PIXELS:,} for a tiled TIFF"
MAX_FILE_BYTES = 1 << 31

PILLOW_FORMATS = ("PNG", "BMP", "WEBP", "PPM", "GIF", "AVIF", "JPEG2000")
_PNG = b"\x89PNG"
_PNG_TAIL = 72 << 10  # room for the largest EXIF block
_PNG_METADATA = (b"eXIf", b"Raw profile type exif", b"XML:com.adobe.xmp")
_PNM_HEADER = re.compile(rb"P[2356](?:(?:\s|#[^\n\r]*+)++(\d{1,9}+)){3}")
_JPEG2000_SIZE = re.compile(rb"\xff\x4f\xff\x51.{38}(.)", re.DOTALL)  # up to the first band's sign and depth
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx")
_ORIENTATION = 274
_OTHER_FORMATS = {
    "a JPEG XL image": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "a DICOM file": rb"(?s).{128}DICM",
    "an OpenEXR image": rb"v/1\x01",
    "a Photoshop file": rb"8BPS",
    "a PDF file": rb"%PDF",
    "an SVG drawing": rb"(?s).{0,300}<svg",
}


class Header(NamedTuple):
    """What decoding needs to know beforehand."""

    width: int  # as stored
    height: int
    orientation: int
    format: str  # Pillow's name for it; or HEIC, or one of the two below
    is_deep: bool = False  # whether its samples need levels
    white: int | None = None  # the sample value that the file says is white
    is_tiled: bool = False

    def size(self, exif: Exif) -> tuple[int, int]:
        """Width and height in that frame."""
        is_turned = exif == "upright" and self.orientation >= 5
        return (self.height, self.width) if is_turned else (self.width, self.height)


LOSSLESS_JPEG = "lossless JPEG"
PLAIN_TIFF = "plain TIFF"


def _orientation(exif: bytes) -> int:
    block = exif.removeprefix(b"Exif\0\0")
    order = "<" if block.startswith(b"II") else ">"
    with suppress(struct.error):  # viewers show a photo with broken EXIF as it is stored
        (start,) = struct.unpack_from(order + "I", block, 4)
        (entries,) = struct.unpack_from(order + "H", block, start)
        for at in range(start + 2, start + 2 + 12 * entries, 12):
            tag, kind = struct.unpack_from(order + "HH", block, at)
            if tag == _ORIENTATION:
                return int(struct.unpack_from(order + ("I" if kind == 4 else "H"), block, at + 8)[0])
    return 1


def unsupported(path: str, what: str) -> ImageError:
    return ImageError(f"{path} is {what}, which is unsupported. Convert it to PNG or TIFF.")


def _jpeg_header(data: bytes, path: str) -> Header:
    frame = jpeg.read_frame(data)
    if frame is None:
        raise ImageError(f"{path} is a damaged JPEG: it ends before its header does.")
    if frame.unsupported:
        raise unsupported(path, frame.unsupported)
    orientation = _orientation(frame.exif) if frame.exif else 1
    return Header(frame.width, frame.height, orientation, LOSSLESS_JPEG if frame.is_lossless else "JPEG")


def open_heic(data: bytes, path: str) -> "HeifFile":
    """It comes upright: the library applies the file's own turn."""
    try:
        from pi_heif import open_heif
    except ImportError:
        raise ImageError(f"{path} is a HEIC image, which {extra_needed('heic')}") from None
    try:
        return open_heif(io.BytesIO(data))
    except (ValueError, EOFError, SyntaxError, RuntimeError, OSError) as error:
        raise ImageError(f"{path} is a damaged HEIC file: {error}.") from None


def _has_late_metadata(png_tail: bytes) -> bool:
    return any(mark in png_tail for mark in _PNG_METADATA)


def _png_orientation(image: Image.Image, data: bytes) -> object:
    """EXIF may follow the pixels, where Pillow finds it only by decoding them. So it is asked only if there is any."""
    if not _has_late_metadata(data[:HEAD_BYTES] + data[-_PNG_TAIL:]):
        return _orientation(image.info.get("exif", b""))
    with suppress(Exception):  # broken EXIF; damaged pixels are reported when they are decoded
        return image.getexif().get(_ORIENTATION, 1)
    return 1


def _pillow_header(data: bytes, path: str) -> Header:
    try:
        image = Image.open(io.BytesIO(data), formats=PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise ImageError(f"{path} is past the limit of {PIXEL_LIMIT}.") from None
    except Exception:  # each plugin raises its own kinds
        for what, start in _OTHER_FORMATS.items():
            if re.match(start, data):
                raise unsupported(path, what) from None
        cause = "not a readable image: it is damaged, or of an unsupported format" if data else "an empty file"
        raise ImageError(f"{path} is {cause}.") from None
    width, height = image.size
    if image.format == "PNG":
        orientation = _png_orientation(image, data) if width * height <= MAX_PIXELS else 1
        return Header(width, height, orientation if isinstance(orientation, int) else 1, "PNG", is_deep=data[24] == 16)
    if stated := _PNM_HEADER.match(data):
        white = int(stated[1])
        return Header(width, height, 1, "PPM", is_deep=white > 255, white=None if white == 65535 else white)
    if image.format == "JPEG2000" and (size := _JPEG2000_SIZE.search(data)):
        is_signed, bits = size[1][0] >= 128, (size[1][0] & 127) + 1
        white_level = None if is_signed or bits >= 16 else 2**bits - 1
        return Header(
            width, height, 1, "JPEG2000", is_deep=is_signed or bits > 8, white=white_level if bits > 8 else None
        )
    is_deep = image.mode.startswith(("I", "F"))
    return Header(width, height, _orientation(image.info.get("exif", b"")), str(image.format), is_deep)


def _any_header(data: bytes, path: str) -> Header:
    if data.startswith(jpeg.START):
        return _jpeg_header(data, path)
    if data.startswith(tiff.STARTS):
        layout = tiff.read_layout(data, path)
        format, is_deep = PLAIN_TIFF if layout.is_plain else "TIFF", layout.is_deep and layout.is_plain
        return Header(layout.width, layout.height, layout.orientation, format, is_deep, is_tiled=layout.is_tiled)
    if data[4:8] == b"ftyp" and any(brand in data[8:32] for brand in _HEIC_BRANDS):
        width, height = open_heic(data, path).size
        return Header(width, height, 1, "HEIC")
    return _pillow_header(data, path)


def _checked(header: Header, path: str) -> Header:
    most = MAX_TILED_PIXELS if header.is_tiled else MAX_PIXELS
    if header.width < 1 or header.height < 1 or header.width * header.height > most:
        raise ImageError(f"{path} is {header.width}x{header.height}, outside the limit of 1 to {PIXEL_LIMIT}.")
    return header if 1 <= header.orientation <= 8 else header._replace(orientation=1)


def parse_header(data: bytes, path: str) -> Header:
    """Formats are told apart by content, whatever the suffix."""
    return _checked(_any_header(data, path), path)


def most_pixels(path: str) -> int:
    """That a file of this name may have."""
    return MAX_TILED_PIXELS if path.lower().endswith(tiled.SUFFIXES) else MAX_PIXELS


def read_image_file(path: str, watch: SourceWatch) -> bytes:
    try:
        return watch.read(path, limit=MAX_FILE_BYTES)
    except SourceError:
        raise
    except DataError as error:
        raise ImageError(error) from None


def _head_suffices(head: bytes, path: str, watch: SourceWatch) -> bool:
    if len(head) < HEAD_BYTES or head.startswith((jpeg.START, b"BM", b"P5", b"P6")):
        return True
    if not head.startswith(_PNG) or _has_late_metadata(head):
        return False
    return not _has_late_metadata(watch.tail(path, _PNG_TAIL))


def read_header(path: str, watch: SourceWatch) -> Header:
    """Reads as little of the file as its format allows."""
    try:
        head = watch.read(path, head=True)
        if _head_suffices(head, path, watch):
            return parse_header(head, path)
        found = tiled.open_tiled(watch.sources, path) if head.startswith(tiff.STARTS) else None
    except SourceError:
        raise
    except (DataError, OSError):
        found = None  # the header may lie further in; if not, the error comes again below
    if found and found.is_large:
        return _checked(Header(*found.size, 1, PLAIN_TIFF, found.is_deep, is_tiled=True), path)
    return parse_header(read_image_file(path, watch), path)
