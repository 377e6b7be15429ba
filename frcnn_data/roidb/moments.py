"""Gathers the sums behind box-regression statistics, once for each set of images and threshold."""

from contextlib import suppress

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Doubles, Flags, Indices
from ..core.kept import kept
from ..core.report import log
from ..core.work import progress, spans, thread_map
from ..geometry import boxes
from .columns import Columns
from .stats import BoxStats

USUAL_STD = (0.1, 0.1, 0.2, 0.2)
_NO_SPREAD = 1e-4
_COUNT, _SUM, _SQUARES = range(3)
_Moments = list[list[list[float]]]


def _gather(columns: Columns, rows: Indices, fg_iou: float) -> Doubles:
    shape = len(columns.meta.class_names), 3, 4

    def of_chunk(chunk: range) -> Doubles:
        moments = np.zeros(shape)
        boxes.add_target_moments(
            rows[chunk.start : chunk.stop],
            columns.offsets,
            columns.truth_counts,
            columns.boxes,
            columns.labels,
            columns.kinds,
            columns.proposal_offsets,
            columns.proposals,
            fg_iou,
            moments,
        )
        return moments

    chunks = spans(len(rows), 1024)  # of a fixed size and summed in order, so the threads' number cannot show
    return sum(progress(thread_map(of_chunk, chunks), "Box statistics", len(chunks)), np.zeros(shape))


def target_moments(columns: Columns, rows: Indices, rows_key: str, fg_iou: float) -> tuple[Doubles, bool]:
    """[labels, (count, sum, sum of squares), 4], and whether this call gathered them.

    They are kept beside the store's arrays, and serve every flip rate and both modes.
    """
    path = columns.version / f"moments-{rows_key}-{fg_iou!r}.json"
    with suppress(OSError, ValueError):  # format 1 kept the bare numbers
        bare = msgspec.json.decode(path.read_bytes(), type=_Moments)
        return np.reshape(bare, (len(columns.meta.class_names), 3, 4)), False
    is_new = False

    def gather() -> _Moments:
        nonlocal is_new
        is_new = True
        return _gather(columns, rows, fg_iou).tolist()

    return np.array(kept(path, _Moments, gather)), is_new


def _spread(
    moments: Doubles, flip: float, usual_mean: ArrayLike, usual_std: ArrayLike
) -> tuple[Doubles, Doubles, Flags]:
    """Mean and std, and where the usual ones stand in because there is no spread."""
    count = np.maximum(moments[..., _COUNT, :], 1)
    mean = moments[..., _SUM, :] / count
    mean[..., 0] *= 1 - 2 * flip  # mirroring changes the sign of dx
    std = np.sqrt(np.maximum(moments[..., _SQUARES, :] / count - mean**2, 0))
    is_flat = std < _NO_SPREAD
    return np.where(is_flat, usual_mean, mean), np.where(is_flat, usual_std, std), is_flat


def stats_from(moments: Doubles, flip: float, per_class: bool, warn: bool) -> BoxStats:
    mean, std, is_flat = _spread(moments.sum(axis=0), flip, 0.0, USUAL_STD)
    if is_flat.any() and warn:
        log.warning("Box targets have no spread, as too few proposals are foreground; using std %s.", std.tolist())
    if per_class:
        mean, std, _ = _spread(moments, flip, mean, std)
    return BoxStats(mean, std)
