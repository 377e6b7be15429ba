"""labelme may keep a picture only within its JSON file. That file's path then stands for the picture."""

import msgspec

from ..core.documents import parse_json
from ..core.errors import DataError, ImageError


class _Holder(msgspec.Struct):
    imageData: bytes


def holds_picture(path: str) -> bool:
    return path.endswith((".json", ".JSON"))


def picture_in(data: bytes, path: str) -> bytes:
    try:
        return parse_json(data, _Holder, path).imageData
    except DataError as error:
        raise ImageError(error) from None
