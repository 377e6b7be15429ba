"""Picks each source's reader, and joins the sources into one table."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from ..core.documents import parse_json, refuse_other_files
from ..core.errors import DataError
from ..core.files import unreadable
from ..core.report import Report
from ..sources.sources import ARCHIVE_ADVICE
from . import coco, dota, labelme, parquet, unboxed, voc, yolo, yolo_layout
from .classes import note_similar_names
from .features import has_no_pictures, is_parquet
from .paths import split_named
from .reading import Format, Reading, file_of_split
from .table import Annotations, ObjectRows, merged_skeletons

# Files that are part of a dataset, or of a format that is not read, and what to give instead.
_WRONG_FILES = {
    (".xml",): "is one XML file. For Pascal VOC, give the folder",
    (
        ".txt",
        ".names",
    ): "is one text file. For YOLO or DOTA, give the dataset's folder; for a table, set format='table'",
    (".xlsx", ".xls", ".ods"): "is a spreadsheet. Save it as CSV, or give a data frame of it",
}
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_EXPORTED_TABLE = re.compile(r"(?:(.+)/)?(?:_?annotations|(train|val|valid|test))\.csv")
_FOLDER_READERS = {"voc": voc.read, "yolo": yolo.read, "dota": dota.read, "labelme": labelme.read}
_ARROW = b"ARROW1"


def in_memory(annotations: object, format: Format | None) -> bytes:
    """Annotations that are not a path, as bytes."""
    if format == "table" or is_rows(annotations) or hasattr(annotations, "__arrow_c_stream__"):
        from .tabular.sheets import serialize

        return serialize(annotations)
    return coco.serialize(annotations)


def is_rows(annotations: object) -> bool:
    """Whether it is a list of dicts that are a table's rows, and not datasets of their own."""
    first = annotations[0] if isinstance(annotations, list | tuple) and annotations else None
    return isinstance(first, Mapping) and not (
        isinstance(first.get("images"), list) or all(isinstance(value, list) for value in first.values())
    )


def _tables_in_folder(reading: Reading) -> dict[str, str]:
    """By split, as Roboflow and our own export name them."""
    found = filter(None, map(_EXPORTED_TABLE.fullmatch, reading.watch.walk(reading.path, [".csv"])))
    return {match[2] or match[1] or "all": os.path.join(reading.path, match[0]) for match in found}


def _read_table(reading: Reading) -> Annotations:
    from .tabular import read  # pyarrow takes a tenth of a second to import

    is_path = isinstance(reading.source.annotations, str)
    if is_path and not is_parquet(reading.path) and reading.watch.is_folder(reading.path):
        reading = file_of_split(_tables_in_folder(reading), reading)
    return read.read(reading)


def _format_of_folder(reading: Reading) -> Format:
    if reading.watch.walk(voc.xml_folder(reading), [".xml"]):
        return "voc"
    if dota.is_in_folder(reading):
        return "dota"
    # labelme's folders may hold a list of classes, or a `labels` folder, too. Conversions leave text files beside it.
    is_yolo = yolo_layout.is_in_folder(reading)
    if not (is_yolo and len(reading.watch.walk(reading.path, [".txt"])) > 1) and labelme.is_in_folder(reading):
        return "labelme"
    if is_yolo:
        return "yolo"
    if coco.files_in_folder(reading):
        return "coco"
    if parquet.files_in_folder(reading):
        return "parquet"
    if _tables_in_folder(reading):
        return "table"
    return "yolo" if reading.watch.walk(reading.path, [".txt"]) else "voc"


def _format_of(reading: Reading) -> Format | None:
    """None stands for JSON, whose contents decide."""
    path = reading.source.annotations
    if path is None:
        return "folder"
    if isinstance(path, bytes):
        return "table" if path.startswith(_ARROW) else None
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
    if path.lower().endswith(_TABLE_SUFFIXES) and not head.lstrip().startswith(b"{"):
        return "table"
    if labelme.is_labelme(head):
        raise DataError(f"{path} is one of labelme's files. Give its folder.")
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
    if format in _FOLDER_READERS:
        return _FOLDER_READERS[format](reading)
    if format == "coco" and isinstance(reading.source.annotations, str) and reading.watch.is_folder(reading.path):
        reading = file_of_split(coco.files_in_folder(reading), reading)
    if format == "parquet" and not is_parquet(reading.path):
        reading = parquet.for_split(reading)
    if format == "table" or (format == "parquet" and has_no_pictures(reading.path, reading.watch)):
        return _read_table(reading)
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
    if len(set(map(str, table.ids))) == len(table.ids):
        return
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
    complete = [table.complete + (start, 0) for table, start in placed if table.complete is not None]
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
        complete=np.concatenate(complete) if len(complete) == len(tables) else None,
        frequencies={name: letter for table in tables for name, letter in table.frequencies.items()},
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
