"""DOTA: a text file for each image, with four corners, a class and a difficult flag on each line."""

import re
import sys

import numpy as np

from ..core.errors import DataError, brief
from ..core.files import text_of
from ..core.work import progress
from ..geometry import rotated
from ..geometry.boxes import IGNORED, OBJECT
from . import mistakes
from .classes import class_name, number_by_name
from .locate import usable_images
from .reading import MAX_LABEL_FILE_BYTES, Reading
from .table import Annotations, ObjectRows, unknown_sizes
from .twins import label_files

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_OBJECT = re.compile(rf"((?:{_NUMBER}[\s,]+){{8}})(\S.*?)(?:[\s,]+(\d))?")
_HEADER = re.compile(r"'?(imagesource|gsd|acquisition dates)'?\s*:", re.IGNORECASE)


def _label_names(reading: Reading) -> list[str]:
    """In a whole dataset, those in `labelTxt` folders; the upright boxes that DOTA keeps beside them aside."""
    files = reading.watch.walk(reading.path, [".txt"])
    usual = [file for file in files if re.search(r"(?i)(^|/)labelTxt[^/]*/", file)]
    return [file for file in usual if "_hbb/" not in file] or usual or files


def is_in_folder(reading: Reading) -> bool:
    """Whether the first text files that have a line have one of DOTA's, whose class is a word."""
    names = [name for name in _label_names(reading) if not re.search(r"(?i)(readme|classes)[^/]*$", name)]
    for head in reading.heads(names):
        if lines := head[:1000].decode("utf-8-sig", errors="replace").strip().splitlines():
            found = _OBJECT.fullmatch(lines[0].strip())
            if _HEADER.match(lines[0]) or (found and not re.match(_NUMBER + r"(\s|$)", found[2])):
                return True
    return False


def _lines_of(data: bytes | DataError, path: str, reading: Reading) -> list[re.Match[str]]:
    objects = []
    with reading.report.collecting():
        if isinstance(data, DataError):
            raise data
        for number, line in enumerate(map(str.strip, text_of(data, path).splitlines()), 1):
            if found := _OBJECT.fullmatch(line):
                objects.append(found)
            elif line and not _HEADER.match(line):
                reading.report.error(f"{path}, line {number}: {brief(line)} is not four corners and a class.")
    return objects


def read(reading: Reading) -> Annotations:
    labels = label_files(_label_names(reading), reading)
    images, corners, names, kinds = [], [], [], []
    contents = reading.watch.read_each(labels.paths, MAX_LABEL_FILE_BYTES)
    for image, (path, data) in enumerate(zip(progress(labels.paths, "Reading labels"), contents, strict=True)):
        lines = _lines_of(data, path, reading)
        images += [image] * len(lines)
        corners.append(np.array([line[1].replace(",", " ").split() for line in lines], np.float64).reshape(-1, 4, 2))
        names += [sys.intern(class_name(line[2])) for line in lines]
        kinds += [OBJECT if line[3] in (None, "0") else IGNORED for line in lines]
    quads = np.concatenate(corners)
    class_names, classes = number_by_name(names)
    objects = ObjectRows.of(
        images,
        rotated.bounds_of(quads),
        classes,
        kinds=kinds,
        shapes=quads.reshape(-1, 1, 8),
        rotated=rotated.around(quads),
    )
    located = labels.find_pictures(reading)
    sizes = unknown_sizes(len(labels.ids))
    table = Annotations([reading.name], [labels.root], [*labels.ids], located.files, sizes, class_names, None, objects)
    labels.count_unlabelled(located, reading)
    table = usable_images(table, located.missing, reading)
    mistakes.refuse_fractions(table, reading)
    return table
