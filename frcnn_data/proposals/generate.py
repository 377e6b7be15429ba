"""Runs a proposal method over images, into a folder with a file for each.

A file is named by a hash of its picture, so it can never be taken for another's, and it outlasts moves and renames.
It is whole or absent, so a killed run resumes, and machines can share the folder without talking.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import xxhash
from numpy.typing import ArrayLike

from ..annotations.table import Annotations
from ..core.arrays import Pixels
from ..core.errors import DataError, ImageError
from ..core.files import claim_folder, read_with_status, write_atomically
from ..core.locks import locked
from ..core.report import Report
from ..core.work import progress, thread_map
from ..images.decode import Decoding
from ..images.header import parse_header, read_image_file
from ..images.image import ImageFile, OpenedFile, opened_ahead
from ..sources.local import LOCAL
from ..sources.source import Content, Source, Status
from ..sources.watch import SourceWatch
from .table import Entry, ProposalSource, convert

Method = Callable[[Pixels], tuple[ArrayLike, ArrayLike]]
FORMAT = 1
_MARKER = "FRCNN_PROPOSALS"
_METHOD = "method.json"


class _Origin(msgspec.Struct):
    format: int
    method: str


class _Stored(msgspec.Struct, omit_defaults=True):
    boxes: bytes
    scores: bytes
    checksum: int | None = None  # the first release wrote none
    rendering: str = ""  # the levels and bands with which the method saw the picture, where they matter

    def digest(self) -> int:
        return xxhash.xxh3_64_intdigest(self.boxes + self.scores)


def is_generated(folder: str, watch: SourceWatch) -> bool:
    mark = _MARKER if watch.can_list(folder) else _METHOD  # on the web, a name without a suffix passes for a folder
    return watch.is_folder(folder) and watch.exists(os.path.join(folder, mark))


def _origin(folder: str, source: Source) -> _Origin:
    path = os.path.join(folder, _METHOD)
    try:
        origin = msgspec.json.decode(source.read(path).data, type=_Origin)
    except (OSError, ValueError) as error:
        raise DataError(f"{path} is damaged: {error}.") from None
    if origin.format > FORMAT:
        raise DataError(f"{folder} has format {origin.format}, and this release reads up to {FORMAT}. Upgrade it.")
    return origin


def _claim(folder: Path, method_name: str) -> None:
    claim_folder(folder, _MARKER, "a folder of generated proposals")
    with locked(folder / "lock"):
        if not (folder / _METHOD).exists():
            write_atomically(folder / _METHOD, msgspec.json.encode(_Origin(FORMAT, method_name)))
    if (before := _origin(str(folder), LOCAL).method) != method_name:
        raise DataError(f"{folder} holds proposals from {before!r}, not {method_name!r}. Choose another folder.")


def _entry_name(file: OpenedFile) -> str:
    """From the image file's bytes, and the EXIF orientation that is applied to them."""
    key = xxhash.xxh3_128_hexdigest(file.data)
    return f"{key[:2]}/{key}-{file.header.orientation if file.decoding.exif == 'upright' else 1}.boxes"


def _rendering(file: OpenedFile) -> str:
    header, (_, levels, bands, _) = file.header, file.decoding
    if header.is_deep:
        return repr((levels, bands))
    return repr(bands) if bands else ""


def _decoded(data: bytes) -> _Stored:
    stored = msgspec.msgpack.decode(data, type=_Stored)
    if stored.checksum not in (None, stored.digest()):
        raise ValueError("its checksum differs")
    return stored


def _is_done(file: Path, rendering: str) -> bool:
    with suppress(OSError, ValueError):
        return _decoded(read_with_status(str(file))[0]).rendering == rendering
    return False


def _write_entry(file: Path, found: object, rendering: str, path: str) -> None:
    try:
        if not isinstance(found, tuple | list) or len(found) != 2:
            raise ValueError("it must return a pair, boxes and scores")
        boxes, scores = convert(*found)
    except ValueError as error:
        raise DataError(f"The proposal method's result for {path} is unusable: {error}.") from None
    stored = _Stored(boxes.astype("<f4").tobytes(), scores.astype("<f4").tobytes(), rendering=rendering)
    stored.checksum = stored.digest()
    file.parent.mkdir(exist_ok=True)
    write_atomically(file, msgspec.msgpack.encode(stored))


def generate(folder: Path, method: Method, name: str, images: Sequence[ImageFile], threads: int | None = None) -> int:
    """Write the entries that `folder` lacks for `images`, and return how many those were."""
    _claim(folder, name)

    def run(file: OpenedFile | ImageError) -> bool | ImageError:
        if isinstance(file, ImageError):
            return file
        try:
            entry, rendering = folder / _entry_name(file), _rendering(file)
            if _is_done(entry, rendering):
                return False
            _write_entry(entry, method(file.decode().pixels), rendering, file.name)
        except ImageError as error:
            return error.with_traceback(None)  # one bad image must not cost a night's run
        return True

    outcomes = list(progress(thread_map(run, opened_ahead(images), threads), "Proposing", len(images)))
    if errors := [outcome for outcome in outcomes if isinstance(outcome, ImageError)]:
        raise ImageError(f"{errors[0]} {len(errors):,} of {len(images):,} images were unusable; the rest are done.")
    return sum(outcome is True for outcome in outcomes)


def read(folder: str, images: Annotations, decoding: Decoding, watch: SourceWatch, report: Report) -> ProposalSource:
    """The entries of `images`, as those are now."""
    _origin(folder, watch.sources)
    paths = images.paths()
    size_of = {path: (width, height) for path, (width, height) in zip(paths, images.sizes.tolist(), strict=True)}

    def entry_name(path: str) -> str | ImageError:
        try:
            data = read_image_file(path, watch)
            file = OpenedFile(path, Content(data, Status(len(data), "")), parse_header(data, path), decoding)
            return _entry_name(file.as_annotated(size_of[path]))
        except ImageError as error:
            return error.with_traceback(None)

    names = {}
    for id, name in zip(progress(images.ids, "Hashing images"), watch.map(entry_name, paths), strict=True):
        if isinstance(name, str):
            names[str(id)] = name
        elif report.keep_going:
            report.error(str(name))
        else:
            raise name
    absent = set(watch.absent(folder, list(names.values())))
    keys = [key for key, name in names.items() if name not in absent]

    def entry(row: int) -> Entry:
        path = os.path.join(folder, names[keys[row]])
        try:
            stored = _decoded(watch.read(path))
            return convert(np.frombuffer(stored.boxes, "<f4").reshape(-1, 4), np.frombuffer(stored.scores, "<f4"))
        except ValueError as error:
            raise DataError(f"{path} is damaged: {error}. Run `frcnn-data propose` again.") from None

    return ProposalSource(folder, "id", keys, entry)
