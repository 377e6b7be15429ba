"""Cleans the proposals, once for every format, and writes each image's best N."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..annotations.table import Annotations
from ..core.arrays import Boxes, Floats, Indices
from ..core.errors import DataError
from ..core.kernels import kernel
from ..core.report import Report
from ..core.work import core_count, progress, spans, thread_map
from ..proposals.table import Entry, ProposalSource
from ..sources.sources import readers_for
from .columns import ColumnWriter, offsets_of
from .misfits import Framed, likely_mistake

_FATES = (
    "proposals that reach outside their image, clipped",
    "proposals that are not finite numbers, dropped",
    "proposals with an empty box, dropped",
    "proposals below min_proposal_area, dropped",
)
_CLIPPED, _NOT_FINITE, _EMPTY, _SMALL = range(4)
_DROPPED = 2**63 - 1  # sorts last
_INFINITE = 0x7F800000  # as a float32's bits
_NO_ENTRY = Entry(np.empty((0, 4), np.float32), np.empty(0, np.float32))
_FRAMES_SAMPLED = 200
_IMAGES_A_CHUNK = 64
_IMAGES_A_REMOTE_CHUNK = 16
_MAX_THREADS = 8  # each has a few chunks in memory


@dataclass(frozen=True)
class Ranking:
    """Which proposals are kept."""

    top_n: int | None
    min_area: float
    allow_missing: bool = False


class Joined(NamedTuple):
    """A source, and each image's row in it or -1."""

    table: ProposalSource
    rows: Indices

    def entry(self, image: int, report: Report) -> Entry:
        if self.rows[image] >= 0:
            try:
                return self.table.entry(int(self.rows[image]))
            except DataError as error:
                report.error(str(error))
        return _NO_ENTRY


class _Ranked(NamedTuple):
    boxes: Boxes
    scores: Floats
    counts: Indices  # by image
    fates: Indices  # [images, fates]


@kernel
def _clean(
    boxes: Boxes,
    bits: NDArray[np.int32],
    offsets: Indices,
    sizes: Indices,
    min_area: float,
    keys: Indices,
    fates: Indices,
) -> None:
    """Clip `boxes` in place, and count their `fates` by image. `keys` sort by descending score, then by row.

    `bits` are those of the scores.
    """
    zero = np.float32(0)
    for image in range(len(sizes)):
        width, height = np.float32(sizes[image, 0]), np.float32(sizes[image, 1])
        clipped = 0
        for row in range(np.uint64(offsets[image]), np.uint64(offsets[image + 1])):
            a, b, c, d = boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3]
            x1, y1, x2, y2 = max(a, zero), max(b, zero), min(c, width), min(d, height)
            # A float's bits sort as its magnitude does. NaN's are past infinity's.
            magnitude = bits[row] & 0x7FFFFFFF
            if not np.isfinite(np.float64(a) + b + c + d) or magnitude > _INFINITE:
                fate = _NOT_FINITE
            elif x2 - x1 <= 0.01 or y2 - y1 <= 0.01:
                fate = _EMPTY
            elif (x2 - x1) * (y2 - y1) < min_area:
                fate = _SMALL
            else:
                clipped += (a < 0) | (b < 0) | (c > width) | (d > height)
                boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = x1, y1, x2, y2
                keys[row] = (magnitude if bits[row] < 0 else -magnitude) << 32 | np.int64(row)
                continue
            keys[row] = _DROPPED
            fates[image, fate] += 1
        fates[image, _CLIPPED] = clipped


def _ranked(entries: list[Entry], sizes: Indices, ranking: Ranking) -> _Ranked:
    """Each image of `sizes` has as many of the `entries`, in turn."""
    boxes = np.concatenate([entry.boxes for entry in entries])
    scores = np.concatenate([entry.scores for entry in entries])
    counts = np.reshape([len(entry.scores) for entry in entries], (len(sizes), -1)).sum(axis=1)
    offsets = offsets_of(counts)
    keys, fates = np.empty(len(scores), np.int64), np.zeros((len(sizes), len(_FATES)), np.int64)
    _clean(boxes, scores.view(np.int32), offsets, sizes, ranking.min_area, keys, fates)
    kept = np.minimum(counts - fates[:, _NOT_FINITE:].sum(axis=1), min(ranking.top_n or _DROPPED, _DROPPED))
    by_image = [keys[start:stop] for start, stop in pairwise(offsets.tolist())]
    for own in by_image:
        own.sort()
    order = np.concatenate([own[:count] for own, count in zip(by_image, kept.tolist(), strict=True)])
    order &= 0xFFFFFFFF
    return _Ranked(boxes.take(order, axis=0), scores.take(order), kept, fates)


def best_of(entry: Entry, size: tuple[int, int], ranking: Ranking) -> Entry:
    """One image's proposals as a store would hold them."""
    return Entry(*_ranked([entry], np.array([size], np.int64), ranking)[:2])


def _best_of(sources: list[Joined], images: range, sizes: Indices, ranking: Ranking, report: Report) -> _Ranked:
    entries = [source.entry(image, report) for image in images for source in sources]
    return _ranked(entries, sizes[images.start : images.stop], ranking)


def _check_frames(source: Joined, sizes: Indices, report: Report) -> None:
    images = np.flatnonzero(source.rows >= 0)
    samples = []
    for image in images[:: max(len(images) // _FRAMES_SAMPLED, 1)]:
        boxes = source.entry(image, report).boxes
        boxes = boxes[np.isfinite(boxes).all(axis=1)]
        if len(boxes):
            samples.append(Framed(boxes, sizes[image]))
    if samples and (cause := likely_mistake(samples)):
        report.error(f"{source.table.source}: most images' proposals do not fit their frames. {cause}")


def _check_coverage(sources: list[Joined], images: Annotations, allow_missing: bool, report: Report) -> None:
    missing = np.flatnonzero(np.max([source.rows for source in sources], axis=0) < 0)
    table = sources[0].table
    if len(missing) == len(images.ids) and table.keys:
        report.error(
            f"{table.source} has no proposals for any image: it is keyed by {table.joined_by}, such as "
            f"{table.keys[0]!r}, and the first image is {images.ids[0]!r}, {images.files[0]}. Is it another split's?"
        )
    elif allow_missing:
        report.count("images without proposals", len(missing), images.examples(missing))
    else:
        advice = f" {len(missing):,} of {len(images.ids):,} images have none; missing_proposals='allow' accepts that."
        for label in map(images.label, missing.tolist()):
            report.error(f"{label} has no proposals in {table.source}.{'' if report.keep_going else advice}")


def write_proposals(
    sources: list[Joined], images: Annotations, ranking: Ranking, out: ColumnWriter, report: Report
) -> None:
    """Write the proposals' columns. Several sources merge by score."""
    counts = np.zeros(len(images.ids), np.int64)
    if sources:
        _check_coverage(sources, images, ranking.allow_missing, report)
        for source in sources:
            _check_frames(source, images.sizes, report)
        readers = max(readers_for(source.table.source) or 0 for source in sources)  # entries may be files of their own
        chunks = spans(len(images.ids), _IMAGES_A_REMOTE_CHUNK if readers else _IMAGES_A_CHUNK)
        threads = readers or min(max(core_count() - 1, 1), _MAX_THREADS)  # writing takes a core
        results = thread_map(lambda chunk: _best_of(sources, chunk, images.sizes, ranking, report), chunks, threads)
        fates = np.zeros((len(images.ids), len(_FATES)), np.int64)
        for chunk, ranked in zip(progress(chunks, "Ranking proposals"), results, strict=True):
            out.append("proposals", ranked.boxes)
            out.append("scores", ranked.scores)
            counts[chunk.start : chunk.stop] = ranked.counts
            fates[chunk.start : chunk.stop] = ranked.fates
        for what, column in zip(_FATES, fates.T, strict=True):
            report.count(what, column.sum(), images.examples(np.flatnonzero(column)))
    out.append("proposal_offsets", offsets_of(counts))
