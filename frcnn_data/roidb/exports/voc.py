"""Pascal VOC, in the devkit's layout."""

import math
import re
from pathlib import Path

from lxml import etree

from ...core.errors import printable
from ...core.files import stem
from ...geometry.boxes import CROWD, OBJECT
from .part import Labelled, Part, number

_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]")


def _add(parent: etree._Element, tag: str, **children: object) -> etree._Element:
    element = etree.SubElement(parent, tag)
    for name, value in children.items():
        etree.SubElement(element, name).text = number(value) if isinstance(value, float) else str(value)
    return element


def _document(image: Labelled, file: str, names: list[str]) -> bytes:
    root = etree.Element("annotation")
    etree.SubElement(root, "filename").text = file
    _add(root, "size", width=image.width, height=image.height, depth=3)
    for row, (left, top, right, bottom) in enumerate(image.boxes.tolist()):
        is_difficult = int(image.kinds[row] != OBJECT)
        item = _add(
            root, "object", name=names[image.labels[row]], pose="Unspecified", truncated=0, difficult=is_difficult
        )
        # Corners count from 1, and include their own pixel.
        _add(item, "bndbox", xmin=left + 1, ymin=top + 1, xmax=max(right, left + 1), ymax=max(bottom, top + 1))
        if image.rotated is not None and image.rotated[row, 2]:
            x, y, width, height, degrees = image.rotated[row].tolist()
            _add(item, "robndbox", cx=x, cy=y, w=width, h=height, angle=math.radians(-degrees % 360))
    return etree.tostring(root, encoding="utf-8", pretty_print=True)


def write(parts: list[Part], folder: Path, link: bool) -> None:
    for name in ("Annotations", "ImageSets/Main"):
        (folder / name).mkdir(parents=True)
    taken: set[str] = set()
    for part in parts:
        roidb, losses = part.roidb, part.losses
        names = [printable(name) if _NOT_XML.search(name) else name for name in roidb.class_names]
        losses.mention("control characters in class names, which are spelled out", names != roidb.class_names)
        losses.count("crowds, which became difficult objects", part.count_of(CROWD))
        losses.count("keypoints", roidb.keypoint_count and roidb.object_counts.sum())
        is_by_name = names[1:] == sorted(names[1:]) and roidb.category_ids[1:] == list(range(1, len(names)))
        losses.mention("the classes' order and ids: read it back with classes=roidb.class_names", not is_by_name)
        part.note_unused_classes()
        part.note_masks()
        files = part.write_pictures(folder / "JPEGImages", link, by_id=True, taken=taken)
        losses.count("pictures that are not .jpg, for torchvision", sum(not file.endswith(".jpg") for file in files))
        for image in part.images():
            is_thin = (image.boxes[:, 2:] - image.boxes[:, :2] < 1).any(axis=1)
            losses.count("boxes under a pixel wide, which become a pixel", is_thin.sum())
            file = files[image.place]
            (folder / f"Annotations/{stem(file)}.xml").write_bytes(_document(image, file, names))
        listing = "".join(f"{stem(file)}\n" for file in files)
        (folder / f"ImageSets/Main/{part.name}.txt").write_text(listing, "utf-8")
