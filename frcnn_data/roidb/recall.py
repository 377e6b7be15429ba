"""How many objects the proposals cover."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.arrays import Floats
from ..core.errors import DataError, require, require_int
from ..core.kernels import kernel
from ..core.work import progress, spans, thread_map
from ..geometry import boxes
from .db import RoiDB
from .summary import size_classes

COUNTS = (10, 100, 300, 1000, 2000)
THRESHOLDS = tuple(round(0.5 + 0.05 * step, 2) for step in range(10))


@dataclass(frozen=True)
class Recall:
    """What `measure_recall` found. The last four have an entry for each of `counts`.

    Attributes:
        objects: how many there are.
        proposals_per_image: on average.
        counts: the numbers of best proposals that were used in every image.
        thresholds: of IoU, from 0.5 to 0.95.
        recall: the share of objects that are covered, for each of `thresholds`.
        average_recall: its mean over the thresholds.
        average_recall_by_size: likewise for "small", "medium" and "large" objects; None where there is none.
        mean_best_overlap: each object's best IoU, averaged.
    """

    objects: int
    proposals_per_image: float
    counts: list[int]
    thresholds: list[float]
    recall: list[list[float]]
    average_recall: list[float]
    average_recall_by_size: dict[str, list[float] | None]
    mean_best_overlap: list[float]


class _Coverage(NamedTuple):
    """A row an object."""

    ranks: NDArray[np.int32]  # [objects, thresholds], of the proposal that claims it
    best: Floats  # [objects, counts]
    areas: Floats


def _joined(parts: Sequence[_Coverage]) -> _Coverage:
    return _Coverage._make(map(np.concatenate, zip(*parts, strict=True)))


@kernel
def _first_claims(overlaps: Floats, thresholds: Floats) -> NDArray[np.int32]:
    """[objects, thresholds]: the rank of the proposal that claims each object, as COCOeval matches them."""
    ranks = np.full((overlaps.shape[0], len(thresholds)), np.iinfo(np.int32).max, np.int32)
    for proposal in range(overlaps.shape[1]):
        for column, threshold in enumerate(thresholds):
            best = threshold
            claimed = -1
            is_near = False
            for row in range(overlaps.shape[0]):
                is_near |= overlaps[row, proposal] >= threshold
                if overlaps[row, proposal] >= best and ranks[row, column] > proposal:
                    best = overlaps[row, proposal]
                    claimed = row
            if claimed >= 0:
                ranks[claimed, column] = proposal
            if not is_near:  # nor will it be at any higher threshold
                break
    return ranks


def measure_recall(roidb: RoiDB, counts: Sequence[int] = COUNTS) -> Recall:
    """How well the best `counts` proposals of each image cover its objects, whatever their class.

    Crowds and ignored objects do not count, and a proposal covers one object at most.
    """
    counts = sorted({require_int("counts", count) for count in counts})
    require(counts, "counts", counts, "at least one number")
    if not roidb.object_counts.any():
        raise DataError(f"{roidb.path} has no objects, so there is no recall to measure.")
    columns = roidb.columns
    thresholds = np.array(THRESHOLDS, np.float32)

    def of_image(row: int) -> _Coverage:
        truths = slice(columns.offsets[row], columns.offsets[row] + columns.truth_counts[row])
        overlaps = boxes.iou(columns.boxes[truths], columns.proposals[columns.proposed(row)][: counts[-1]])
        best = np.stack([overlaps[:, :count].max(axis=1, initial=0) for count in counts], axis=1)
        return _Coverage(_first_claims(overlaps, thresholds), best, columns.areas[truths])

    chunks = spans(len(roidb), 256)
    parts = thread_map(lambda chunk: _joined([of_image(roidb.rows[index]) for index in chunk]), chunks)
    ranks, best, areas = _joined(list(progress(parts, "Recall", len(chunks))))
    is_found = np.stack([ranks < count for count in counts])  # [counts, objects, thresholds]
    return Recall(
        objects=len(ranks),
        proposals_per_image=float(roidb.proposal_counts.mean()),
        counts=counts,
        thresholds=list(THRESHOLDS),
        recall=is_found.mean(axis=1).tolist(),
        average_recall=is_found.mean(axis=(1, 2)).tolist(),
        average_recall_by_size={
            name: is_found[:, rows].mean(axis=(1, 2)).tolist() if rows.any() else None
            for name, rows in size_classes(areas).items()
        },
        mean_best_overlap=best.mean(axis=0, dtype=np.float64).tolist(),
    )
