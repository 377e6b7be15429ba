"""COCO results: JSON lists of `image_id`, `bbox` (or DeepMask's `segmentation`) and `score`."""

import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from typing import BinaryIO

import msgspec
import numpy as np

from ..annotations.coco import NULL, bounds_of
from ..core.documents import parse_json
from ..core.errors import DataError, brief
from ..sources.watch import SourceWatch
from .table import COCO, Entry, ProposalSource, convert, key_text

_PIECE = 1 << 20  # bytes
_LAST_CUT = re.compile(rb"(?s:.*)\}\s*+(,)\s*+\{")


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: tuple[float | None, ...] | None = None
    score: float | None = 0.0
    segmentation: msgspec.Raw = NULL


def _box(result: _Result, path: str) -> tuple[float | None, ...]:
    if result.bbox and len(result.bbox) == 4:
        return result.bbox
    if result.bbox or (shape := parse_json(bytes(result.segmentation), object, path)) is None:
        raise DataError(f"{path} (image {result.image_id!r}): bbox must be four numbers, not {brief(result.bbox)}.")
    return bounds_of(shape)


def _pieces(file: BinaryIO, path: str) -> Iterator[list[_Result]]:
    """A file's results, some at a time. It is cut between two of them, which a piece shows by being valid."""
    pending, size, done = b"", _PIECE, 0
    while block := file.read(size):
        pending += block
        size *= 2  # so that a damaged file is not parsed over and over
        if cut := _LAST_CUT.match(pending):
            with suppress(DataError):
                results = parse_json(pending[: cut.start(1)] + b"]", list[_Result], path)
                pending, size, done = b"[" + pending[cut.end(1) :], _PIECE, done + len(results)
                yield results
    yield parse_json(pending, list[_Result], f"{path}, after its first {done:,} results" if done else path)


def read(source: str, paths: list[str], watch: SourceWatch) -> ProposalSource:
    numbers: dict[str, int] = {}  # by image id
    owners, values = array("i"), array("f")  # which grow in place
    for path in paths:
        with watch.open(path) as file:
            for results in _pieces(file, path):
                owners.extend([numbers.setdefault(str(result.image_id), len(numbers)) for result in results])
                with np.errstate(over="ignore"):  # what is not finite is dropped, and counted, by the build
                    piece = np.array([(*_box(result, path), result.score) for result in results], np.float32)
                values.frombytes(piece.tobytes())
    rows, images = np.frombuffer(values, np.float32).reshape(-1, 5), np.frombuffer(owners, np.intc)
    order = np.argsort(images, kind="stable")
    starts = images[order].searchsorted(np.arange(len(numbers) + 1, dtype=np.intc))

    def entry(image: int) -> Entry:
        return convert(rows[order[starts[image] : starts[image + 1]]], None, COCO)

    return ProposalSource(source, "id", [key_text(id, source) for id in numbers], entry)
