"""Pascal VOC: the devkit's layout, or a plain folder of XML files."""

import os
import posixpath
import re
import sys
from typing import NamedTuple

import numpy as np

from ..core.arrays import Doubles, Indices
from ..core.errors import DataError, brief
from ..core.files import stem, text_of
from ..core.work import progress, spans
from ..geometry.boxes import IGNORED, OBJECT
from ..images.header import SUFFIXES
from . import mistakes, voc_xml
from .classes import number_by_name
from .locate import find_by_stem, slashed, usable_images
from .paths import split_named, tidy
from .reading import MAX_LABEL_FILE_BYTES, Reading, choose_split
from .table import Annotations, ObjectRows, sizes_of


class _Layout(NamedTuple):
    top: str  # holds `ImageSets`, if there are any
    xml: str
    images: str


def xml_folder(reading: Reading) -> str:
    return reading.watch.find_folder(reading.path, "Annotations") or reading.path


def _layout(reading: Reading) -> _Layout:
    watch = reading.watch
    top, xml = reading.path, xml_folder(reading)
    parent = os.path.dirname(top)
    is_xml_folder = xml == top and (
        watch.find_folder(parent, "JPEGImages")
        or (watch.find_folder(parent, "images") and not watch.walk(top, SUFFIXES))
    )
    if is_xml_folder:
        top = parent
    images = reading.source.images or watch.find_folder(top, "JPEGImages") or watch.find_folder(top, "images")
    return _Layout(top, xml, images or top)


def _files_by_id(folder: str, reading: Reading) -> dict[str, str]:
    """An id is a file's path within the XML folder, without its suffix, whichever folder above was given."""
    files = reading.watch.walk(folder, [".xml"])
    shared = ""
    if files and os.path.basename(folder).casefold() != "annotations":
        shared = posixpath.commonpath({posixpath.dirname(file) for file in files})
    return {file[:-4].removeprefix(f"{shared}/"): file for file in files}


def _split_ids(top: str, known: dict[str, str], reading: Reading) -> list[str]:
    folder = reading.watch.find_folder(top, "ImageSets", "Main")
    lists = {stem(file): file for file in reading.watch.walk(folder, [".txt"])} if folder else {}
    path = os.path.join(folder or top, lists[choose_split(list(lists), reading)])
    id_of = {file[:-4]: id for id, file in known.items()} | {id: id for id in known}
    ids: dict[str, None] = {}  # in order, each once
    for line in filter(None, map(str.strip, text_of(reading.watch.read(path), path).splitlines())):
        name = tidy(line)
        # A class's own list has a flag after each id, and some tools list the pictures' names.
        spellings = name, re.sub(r"\s+(-1|0|1)$", "", name), posixpath.splitext(name)[0]
        if id := next((id_of[spelling] for spelling in spellings if spelling in id_of), None):
            ids[id] = None
        else:
            reading.report.error(f"{path} lists {brief(line)}, which has no XML file.")
    return list(ids)


class _Chunk(NamedTuple):
    """Some files' contents as arrays, which take far less memory than their objects do."""

    sizes: Indices
    objects: ObjectRows  # with `classes` unset
    names: list[str]
    bases: Doubles  # by object


def _read_files(paths: list[str], rows: range, reading: Reading) -> _Chunk:
    parser = voc_xml.new_parser()
    files = []
    own = paths[rows.start : rows.stop]
    for path, data in zip(own, reading.watch.read_each(own, MAX_LABEL_FILE_BYTES), strict=True):
        try:
            if isinstance(data, DataError):
                raise data
            files.append(voc_xml.parse(data, path, parser))
        except DataError as error:
            reading.report.error(str(error))
            files.append(voc_xml.VocFile((0, 0), [], 1))
    counts = np.array([len(file.objects) for file in files], np.int64)
    found = [item for file in files for item in file.objects]
    objects = ObjectRows.of(
        np.repeat(np.array(rows, np.int64), counts),
        [item.corners for item in found],
        np.zeros(len(found)),
        kinds=[IGNORED if item.is_difficult else OBJECT for item in found],
        angles=[item.angle for item in found],
        shapes=(item.polygon and [item.polygon] for item in found),
    )
    turned = [row for row, item in enumerate(found) if item.rotated]
    objects.set_rotated(turned, [found[row].rotated or () for row in turned])
    names = [sys.intern(item.name) for item in found]
    return _Chunk(sizes_of([file.size for file in files]), objects, names, np.repeat([f.base for f in files], counts))


def read(reading: Reading) -> Annotations:
    layout = _layout(reading)
    known = _files_by_id(layout.xml, reading)
    if not known:
        raise DataError(
            f"{reading.name} holds no annotations: no Pascal VOC, YOLO, labelme or DOTA files. Give COCO "
            "or a table as its file, and a folder of unlabelled images as `images` alone."
        )
    ids = _split_ids(layout.top, known, reading) if reading.source.split else list(known)
    prefix = os.path.join(layout.xml, "")
    paths = [prefix + known[id] for id in ids]
    steps = progress(spans(len(ids), 256) or [range(0)], "Reading XML (256 files a step)")
    chunks = [_read_files(paths, rows, reading) for rows in steps]
    objects = ObjectRows.concatenate([chunk.objects for chunk in chunks])
    class_names, classes = number_by_name([name for chunk in chunks for name in chunk.names])
    objects.classes[:] = classes
    bases = np.concatenate([chunk.bases for chunk in chunks])

    # The base comes off the lesser corner. Those that are the other way round stay so, for the build to count.
    is_swapped = objects.boxes[:, :2] > objects.boxes[:, 2:]
    base = bases[:, None] if reading.settings.voc_base is None else reading.settings.voc_base
    objects.boxes -= base * np.hstack([~is_swapped, is_swapped])
    objects.apply_angles()

    # The XML file's own name finds its picture, because the `filename` tag is often wrong.
    stems, every_stem = [known[id][:-4] for id in ids], [file[:-4] for file in known.values()]
    located = find_by_stem(stems, every_stem, layout.images, reading, split_named(slashed(layout.xml).split("/")[-2:]))
    sizes = np.concatenate([chunk.sizes for chunk in chunks])
    table = Annotations([reading.name], [layout.images], list(ids), located.files, sizes, class_names, None, objects)
    table = usable_images(table, located.missing, reading)
    mistakes.refuse_fractions(table, reading)
    return table
