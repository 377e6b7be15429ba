"""Where an export goes, and that it replaces nothing which it should not."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, get_args

from ...core import store
from ...core.errors import DataError, require, require_choice
from ...core.files import PathLike, local, refuse_to_replace, write_atomically
from ...core.watch import digest_of
from . import ExportFormat, coco, table, voc, yolo
from .part import Losses, Part

if TYPE_CHECKING:
    from ..db import RoiDB

_MARKER = ".frcnn_export"
_SUFFIXES = {"coco": ".json", "csv": ".csv"}
_FILE_SUFFIXES = (".json", ".csv", ".tsv", ".yaml", ".xml", ".txt", ".zip")
_CONTENTS: dict[str, Callable[[Part, list[str]], bytes]] = {"coco": coco.contents, "csv": table.contents}


def _state_of(folder: Path) -> str:
    """Text that any change to what the folder holds alters."""
    paths = sorted(Path(parent, name) for parent, _, names in os.walk(folder) for name in names if name != _MARKER)
    stamps = ((os.fspath(path.relative_to(folder)), path.lstat()) for path in paths)
    return digest_of(ascii([name, status.st_size, status.st_mtime_ns]).encode() for name, status in stamps)


def _refuse_other_folders(folder: Path, inputs: Iterable[str]) -> None:
    """An earlier export is replaced only if nobody has changed it, and nothing here was read from it."""
    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        return
    inside = os.path.join(folder.resolve(), "")
    if any(os.path.join(os.path.realpath(path), "").startswith(inside) for path in inputs):
        raise ValueError(f"{str(folder)!r} is or holds an input, so it was left alone. Choose another folder.")
    if not ((folder / _MARKER).is_file() and (folder / _MARKER).read_text() == _state_of(folder)):
        raise ValueError(f"{str(folder)!r} is not empty, so it was left alone. Choose another folder.")


def _refuse_searched_folders(folder: Path, roidb: "RoiDB") -> None:
    for searched in store.folders_searched(roidb.columns.version):
        if folder.resolve().is_relative_to(os.path.realpath(searched)):
            raise ValueError(
                f"{str(folder)!r} is within {searched!r}, an input, where the next build would find the copies. "
                "Choose a folder outside it."
            )


@contextmanager
def _replacing_folder(folder: Path) -> Iterator[Path]:
    """A hidden folder to fill, which takes the place of `folder` only once it is whole."""
    folder = folder.resolve()
    partial = folder.with_name(f".{folder.name}.{uuid.uuid4().hex[:8]}")
    partial.mkdir(parents=True)
    try:
        yield partial
        (partial / _MARKER).write_text(_state_of(partial))
        folder.mkdir(exist_ok=True)  # it is kept, since it may be a mount, or a shell's working folder
        for old in list(folder.iterdir()):
            (shutil.rmtree if old.is_dir() and not old.is_symlink() else os.unlink)(old)
        for new in list(partial.iterdir()):
            shutil.move(new, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _write_folder(parts: list[Part], folder: Path, format: ExportFormat, link: bool) -> None:
    if format in ("yolo", "voc"):
        return (yolo if format == "yolo" else voc).write(parts, folder, link)
    for part in parts:
        files = part.write_pictures(folder / part.name, link, by_id=False)
        path = folder / (f"annotations/instances_{part.name}.json" if format == "coco" else f"{part.name}.csv")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(_CONTENTS[format](part, files))


def export(
    splits: dict[str, "RoiDB"], path: PathLike, format: ExportFormat, link: bool, other_inputs: Iterable[str] = ()
) -> list[str]:
    """As `RoiDB.export`, for roidbs by the name of their split. It does not log what it returns."""
    require_choice("format", format, get_args(ExportFormat))
    target, losses = local(path, "path"), Losses()
    parts = [Part(name, roidb, losses) for name, roidb in splits.items()]
    inputs = [*other_inputs, *(file for roidb in splits.values() for file in roidb.input_files())]
    for part in parts:
        require(len(part.roidb), part.name, part.roidb, "a roidb with images")
        require(len(set(part.roidb.rows.tolist())) == len(part.roidb), part.name, part.roidb, "without repeats")
        has_same_classes = part.roidb.class_names == parts[0].roidb.class_names
        require(has_same_classes, part.name, part.roidb, "built with classes=train.class_names")
        part.note_common_losses()
    try:
        if target.suffix.lower() == _SUFFIXES.get(format):
            require(len(parts) == 1, "path", str(path), "a folder, to hold several splits")
            refuse_to_replace(target, inputs)
            data = _CONTENTS[format](parts[0], parts[0].source_names())
            target.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(target, data)
        else:
            _refuse_other_folders(target, inputs)
            expected = f"a folder or a {_SUFFIXES[format]} file" if format in _SUFFIXES else "a folder"
            require(target.suffix.lower() not in _FILE_SUFFIXES, "path", str(path), f"{expected}, for {format}")
            for roidb in splits.values():
                _refuse_searched_folders(target, roidb)
            with _replacing_folder(target) as folder:
                _write_folder(parts, folder, format, link)
    except UnicodeEncodeError as error:
        near = error.object[max(error.start - 30, 0) : error.end + 30]
        raise DataError(f"{target} cannot hold a file's name that is not UTF-8: {near!a}.") from None
    return losses.lines()
