"""Picks each source's reader, and joins the sources into one table."""

import re
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ..core.documents import parse_json, refuse_other_files
from ..core.errors import DataError
from ..core.files import unreadable
from ..core.report import Report
from ..sources.sources import ARCHIVE_ADVICE
from . import coco, parquet, unboxed, voc, yolo, yolo_layout
from .classes import note_similar_names
from .features import is_parquet
from .paths import split_named
from .reading import Format, Reading
from .table import Annotations, ObjectRows, merged_skeletons

# Files that are part of a dataset, or of a format that is not read, and what to give instead.
_WRONG_FILES = {
    (".xml",): "is one XML file. For Pascal VOC, give the folder",
    (".txt", ".names"): "is one text file. For YOLO, give the data.yaml or the dataset's folder",
    (".csv", ".tsv", ".xlsx"): "is a table, which is not read. Convert it to COCO JSON",
}


def _format_of_folder(reading: Reading) -> Format:
    if reading.watch.walk(voc.xml_folder(reading), [".xml"]):
        return "voc"
    if yolo_layout.is_in_folder(reading):
        return "yolo"
    if coco.files_in_folder(reading):
        return "coco"
    if parquet.files_in_folder(reading):
        return "parquet"
    return "yolo" if reading.watch.walk(reading.path, [".txt"]) else "voc"


def _format_of(reading: Reading) -> Format | None:
    """None stands for JSON, whose contents decide."""
    path = reading.source.annotations
    if path is None:
        return "folder"
    if isinstance(path, bytes):
        return None
    if is_parquet(path):
        return "parquet"
    if reading.watch.is_folder(path):
        return _format_of_folder(reading)
    if path.lower().endswith((".yaml", ".yml", ".data")):
        return "yolo"
    try:
        head = reading.watch.sources.read(path, part=range(512)).data
    except OSError as error:
        raise DataError(unreadable(path, error)) from None
    for suffixes, problem in _WRONG_FILES.items():
        if path.lower().endswith(suffixes) and not head.lstrip().startswith(b"{"):
            raise DataError(f"{path} {problem}.")
    refuse_other_files(head, path)
    return None


def _is_tags(data: bytes, reading: Reading) -> bool:
    if re.search(rb'"\0*i\0*m\0*a\0*g\0*e\0*s\0*"', data):  # the zeros are UTF-16's
        return False
    values = parse_json(data, dict[str, msgspec.Raw], reading.name).values()
    return bool(values) and all(re.match(rb'\[\s*["\]]', bytes(value)) for value in values)


def _with_checked_paths(reading: Reading) -> Reading:
    """An archive that wraps everything in one folder stands for that folder."""
    watch, annotations, images = reading.watch, reading.source.annotations, reading.source.images
    if isinstance(annotations, str):
        if not watch.exists(annotations):
            raise DataError(f"{annotations} does not exist.")
        annotations = watch.inside(annotations, is_content=lambda folder: bool(split_named([folder])))
    if images is not None:
        if watch.can_list(images) and not watch.is_folder(images):
            problem = f"is a file. {ARCHIVE_ADVICE}" if watch.exists(images) else "does not exist"
            raise DataError(f"`images` must be the folder of the pictures, but {images} {problem}.")
        images = watch.inside(images)
    return replace(reading, source=replace(reading.source, annotations=annotations, images=images))


def read_source(reading: Reading) -> Annotations:
    """One source's images and objects, sliced as its `split` says."""
    reading = _with_checked_paths(reading)
    format = reading.source.format or _format_of(reading)
    if format == "voc":
        return voc.read(reading)
    if format == "yolo":
        return yolo.read(reading)
    if format == "coco" and isinstance(reading.source.annotations, str) and reading.watch.is_folder(reading.path):
        reading = coco.for_split(reading)
    if format == "parquet" and not is_parquet(reading.path):
        reading = parquet.for_split(reading)
    if split := reading.source.split:
        raise ValueError(f"split cannot be {split!r}: {reading.name} has no named splits, only slices.")
    if format == "folder":
        return unboxed.read_folder(reading)
    if format == "parquet":
        return parquet.read(reading)
    data = reading.data()
    if format == "tags" or (format is None and _is_tags(data, reading)):
        return unboxed.read_tags(reading, data)
    return coco.read(reading, data)


def _check_ids(table: Annotations, report: Report) -> None:
    first_with: dict[str, int] = {}
    for row, id in enumerate(table.ids):
        first = first_with.setdefault(str(id), row)
        if first == row:
            continue
        message = f"{table.label(row)}: two images have the id {id!r}, {table.files[first]} and {table.files[row]}."
        if table.source_rows[first] != table.source_rows[row]:
            message += f" The first is in {table.label(first)}; id_prefix tells sources apart."
        report.error(message)


def _joined(tables: Sequence[Annotations]) -> Annotations:
    names = list(dict.fromkeys(name for table in tables for name in table.class_names))
    pairs = {pair for table in tables for pair in zip(table.class_names, table.category_ids or (), strict=False)}
    id_of = dict(pairs)
    ids_agree = len(pairs) == len(id_of) == len(set(id_of.values())) == len(names)
    if ids_agree and all(isinstance(id, int) for id in id_of.values()):
        names.sort(key=id_of.__getitem__)
    elif not pairs:
        names.sort()
    tables = [table.with_classes({name: name for name in names}) for table in tables]
    counts = [len(table.ids) for table in tables]
    placed = list(zip(tables, np.cumsum([0, *counts[:-1]]), strict=True))
    return Annotations(
        sources=[table.sources[0] for table in tables],
        roots=[table.roots[0] for table in tables],
        ids=[id for table in tables for id in table.ids],
        files=[file for table in tables for file in table.files],
        sizes=np.concatenate([table.sizes for table in tables]),
        class_names=names,
        category_ids=[id_of[name] for name in names] if ids_agree else None,
        objects=ObjectRows.concatenate([replace(t.objects, image=t.objects.image + start) for t, start in placed]),
        tags=np.concatenate([table.tags + (start, 0) for table, start in placed]),
        skeletons=merged_skeletons(
            (pair for table in tables for pair in table.skeletons.items()), tables[-1].sources[0]
        ),
        source_rows=np.repeat(np.arange(len(tables)), counts),
        positions=np.concatenate([table.positions for table in tables]),
        listed=[table.listed[0] for table in tables],
    )


def concatenate(tables: Sequence[Annotations], report: Report) -> Annotations:
    """Classes are joined by name. Their ids are kept if all sources agree on them."""
    joined = tables[0] if len(tables) == 1 else _joined(tables)
    _check_ids(joined, report)
    note_similar_names(joined.class_names, report)
    return joined
