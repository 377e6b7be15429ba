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
from ..core.arrays import Pixels, Sizes
from ..core.errors import DataError, ImageError
from ..core.files import claim_folder, read_with_status, write_atomically
from ..core.locks import locked
from ..core.report import Report
from ..core.watch import Watch
from ..core.work import progress, thread_map
from ..images.decode import Decoding, decode, in_annotated_frame
from ..images.header import Header, parse_header, read_image_file
from .table import Entry, Proposals, convert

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


def is_generated(folder: str) -> bool:
    return os.path.exists(os.path.join(folder, _MARKER))


def _origin(folder: Path) -> _Origin:
    try:
        origin = msgspec.json.decode(read_with_status(str(folder / _METHOD))[0], type=_Origin)
    except (OSError, ValueError) as error:
        raise DataError(f"{folder / _METHOD} is damaged: {error}.") from None
    if origin.format > FORMAT:
        raise DataError(f"{folder} has format {origin.format}, and this release reads up to {FORMAT}. Upgrade it.")
    return origin


def _claim(folder: Path, method_name: str) -> None:
    claim_folder(folder, _MARKER, "a folder of generated proposals")
    with locked(folder / "lock"):
        if not (folder / _METHOD).exists():
            write_atomically(folder / _METHOD, msgspec.json.encode(_Origin(FORMAT, method_name)))
    if (before := _origin(folder).method) != method_name:
        raise DataError(f"{folder} holds proposals from {before!r}, not {method_name!r}. Choose another folder.")


def _entry_name(data: bytes, header: Header, decoding: Decoding) -> str:
    """From the image file's bytes, and the EXIF orientation that is applied to them."""
    key = xxhash.xxh3_128_hexdigest(data)
    return f"{key[:2]}/{key}-{header.orientation if decoding.exif == 'upright' else 1}.boxes"


def _rendering(header: Header, decoding: Decoding) -> str:
    levels = decoding.levels if header.is_deep else None
    return repr((levels, decoding.bands)) if header.is_deep or (decoding.bands and header.format != "JPEG") else ""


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


def generate(
    folder: Path,
    method: Method,
    method_name: str,
    paths: Sequence[str],
    sizes: Sizes,
    decoding: Decoding,
    threads: int | None = None,
) -> int:
    """Write the entries that `folder` lacks for the images at `paths`, and return how many those were."""
    _claim(folder, method_name)

    def run(row: int) -> bool | ImageError:
        path = paths[row]
        try:
            data = read_image_file(path)
            header = parse_header(data, path)
            own = in_annotated_frame(decoding, header, path, tuple(sizes[row].tolist()))
            file = folder / _entry_name(data, header, own)
            rendering = _rendering(header, own)
            if _is_done(file, rendering):
                return False
            _write_entry(file, method(decode(data, header, path, own).pixels), rendering, path)
        except ImageError as error:
            return error.with_traceback(None)  # one bad image must not cost a night's run
        return True

    outcomes = list(progress(thread_map(run, range(len(paths)), threads), "Proposing", len(paths)))
    if errors := [outcome for outcome in outcomes if isinstance(outcome, ImageError)]:
        raise ImageError(f"{errors[0]} {len(errors):,} of {len(paths):,} images were unusable; the rest are done.")
    return sum(outcome is True for outcome in outcomes)


def read(folder: str, images: Annotations, decoding: Decoding, watch: Watch, report: Report) -> Proposals:
    """The entries of `images`, as those are now."""
    _origin(Path(folder))
    names = {}
    paths = progress(images.paths(), "Hashing images")
    for id, path, (width, height) in zip(images.ids, paths, images.sizes.tolist(), strict=True):
        with report.collecting():
            data = read_image_file(path, watch)
            header = parse_header(data, path)
            names[str(id)] = _entry_name(data, header, in_annotated_frame(decoding, header, path, (width, height)))
    absent = set(watch.absent(folder, list(names.values())))
    keys = [key for key, name in names.items() if name not in absent]

    def entry(row: int) -> Entry:
        path = os.path.join(folder, names[keys[row]])
        try:
            stored = _decoded(watch.read(path))
            return convert(np.frombuffer(stored.boxes, "<f4").reshape(-1, 4), np.frombuffer(stored.scores, "<f4"))
        except ValueError as error:
            raise DataError(f"{path} is damaged: {error}. Run `frcnn-data propose` again.") from None

    return Proposals(folder, "id", keys, entry)
