"""One Pascal VOC XML file."""

import math
from typing import NamedTuple

from lxml import etree

from ..core.errors import DataError, brief
from .classes import class_name

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_NOT_DIFFICULT = {"", "0", "0.0", "false", "no", "unspecified"}


class VocObject(NamedTuple):
    name: str
    corners: list[float]  # as the file has them
    is_difficult: bool
    angle: float
    polygon: list[float] | None
    rotated: list[float] | None  # of an object that has an upright box too


class VocFile(NamedTuple):
    size: tuple[float, float]  # width and height; 0 where the file does not say
    objects: list[VocObject]
    base: int  # the number of the first pixel: 1, unless the file is from a tool that is known to count from 0


def new_parser() -> etree.XMLParser:
    """Entities could read other files or expand without bound, so none is resolved."""
    return etree.XMLParser(resolve_entities=False, remove_comments=True, remove_pis=True, remove_blank_text=True)


def _number_or_zero(text: str | None) -> float:
    try:
        return float(text or "")
    except ValueError:
        return 0.0


def _polygon(element: etree._Element) -> list[float]:
    """Its points are `<x1>`, `<y1>`, `<x2>`...; or `<x>` and `<y>` within each `<pt>`."""
    xs, ys = (
        [float(part.text or "") for part in element.iterdescendants() if str(part.tag).rstrip("0123456789") == axis]
        for axis in "xy"
    )
    return [number for point in zip(xs, ys, strict=True) for number in point]


def _rotation(attributes: etree._Element) -> float:
    """CVAT gives a turned box as it was before the turn."""
    values = (item.findtext("value") for item in attributes if item.findtext("name") == "rotation")
    return _number_or_zero(next(values, None))


def _rotated(element: etree._Element) -> list[float]:
    """roLabelImg's centre, size and clockwise radians, as a rotated box."""
    *box, radians = (float(element.findtext(tag) or "") for tag in ("cx", "cy", "w", "h", "angle"))
    return [*box, -math.remainder(math.degrees(radians), 360)]


def _object(element: etree._Element) -> VocObject:
    """Raises KeyError or ValueError if it lacks a name or a box."""
    parts = {part.tag: part for part in element}
    polygon = _polygon(parts["polygon"]) if "polygon" in parts else None
    angle = _rotation(parts["attributes"]) if "attributes" in parts else 0.0
    rotated = _rotated(parts["robndbox"]) if "robndbox" in parts else None
    if "bndbox" in parts:
        texts = {part.tag: part.text for part in parts["bndbox"]}
        corners = [float(texts[corner] or "") for corner in _CORNERS]
    elif rotated:
        x, y, width, height, degrees = rotated
        corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
        angle, rotated = -degrees, None
    else:
        xs, ys = (polygon or [])[0::2], (polygon or [])[1::2]
        corners = [min(xs), min(ys), max(xs), max(ys)]
    name = class_name(parts["name"].text or "")
    if not name or any(map(math.isnan, corners)):
        raise ValueError
    is_difficult = "difficult" in parts and (parts["difficult"].text or "").strip().lower() not in _NOT_DIFFICULT
    return VocObject(name, corners, is_difficult, angle, polygon, rotated)


def _base(root: etree._Element, parts: dict[object, etree._Element]) -> int:
    if "owner" in parts and parts["owner"].findtext("name") == "Label Studio":
        return 0
    # CVAT, which writes whole numbers instead when it is told to count from 1.
    is_from_cvat = "source" in parts and len(parts["source"]) == 3 and parts["source"].findtext("image") == "Unknown"
    return 0 if is_from_cvat and "." in root.findtext("object/bndbox/xmin", "") else 1


def parse(data: bytes, path: str, parser: etree.XMLParser) -> VocFile:
    """`parser` is from `new_parser`, and serves one thread."""
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise DataError(f"{path} defines XML entities, which are refused: they can expand without bound.")
    try:
        root = etree.fromstring(data.lstrip(), parser)
    except (etree.XMLSyntaxError, ValueError, LookupError) as error:
        if "depth" in str(error):
            raise DataError(f"{path} is nested too deeply.") from None
        raise DataError(f"{path} is not valid XML: {error}.") from None
    if root.tag == "annotations" and root.find("meta") is not None:
        raise DataError(f"{path} is CVAT's own XML, not a Pascal VOC file. Export the task as COCO, YOLO or VOC.")
    if root.tag != "annotation":
        raise DataError(f"{path} is not a Pascal VOC file: it starts with {brief(root.tag)}, not 'annotation'.")

    objects = []
    for element in root.iterchildren("object"):
        try:
            objects.append(_object(element))
        except (KeyError, ValueError):
            found = {part.tag: part.text for part in element.iter("name", *_CORNERS)}
            raise DataError(f"{path}: an object needs a name and four numbers, but has {brief(found, 200)}.") from None
    parts: dict[object, etree._Element] = {part.tag: part for part in root.iterchildren("size", "owner", "source")}
    size = {part.tag: part.text for part in parts.get("size", ())}
    return VocFile(
        (_number_or_zero(size.get("width")), _number_or_zero(size.get("height"))), objects, _base(root, parts)
    )
