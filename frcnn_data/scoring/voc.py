"""PASCAL VOC's rules, as its development kit applies them."""

import numpy as np

from ..core.arrays import Doubles, Flags, Indices
from ..core.kernels import kernel
from ..roidb.as_coco import Dataset
from .scores import Rules, Scores

_MISS, _HIT, _SPARED = range(3)
_IMAGE, _BOX, _SCORE, _CLASS = 0, slice(1, 5), 5, 6  # columns of a detection


@kernel
def _outcomes(
    boxes: Doubles, starts: Indices, stops: Indices, truths: Doubles, is_difficult: Flags, iou: float
) -> Indices:
    """Each detection, best first, gets only its nearest object among `truths[start:stop]`, even if that is taken."""
    outcomes = np.full(len(boxes), _MISS)
    is_taken = np.zeros(len(truths), np.bool_)
    for row, (x, y, width, height) in enumerate(boxes):
        best, nearest = 0.0, -1
        for truth in range(starts[row], stops[row]):
            left, top, wide, high = truths[truth]
            across = max(min(x + width, left + wide) - max(x, left), 0.0)
            shared = across * max(min(y + height, top + high) - max(y, top), 0.0)
            overlap = shared / (width * height + wide * high - shared)
            if overlap > best:
                best, nearest = overlap, truth
        if best >= iou:
            outcomes[row] = _SPARED if is_difficult[nearest] else _MISS if is_taken[nearest] else _HIT
            is_taken[nearest] = True
    return outcomes


def _average_precision(is_hit: Flags, objects: int, rules: Rules) -> float:
    hits = np.cumsum(is_hit)
    precision = np.append(hits / np.arange(1, len(hits) + 1), 0)
    best_from_here = np.maximum.accumulate(precision[::-1])[::-1]
    if rules == "voc07":  # at recalls of 0, 0.1 and so on
        return float(best_from_here[(10 * hits).searchsorted(np.arange(11) * objects)].mean())
    return float(best_from_here[:-1][is_hit].sum() / objects)


def voc_scores(truth: Dataset, detections: Doubles, rules: Rules) -> Scores | None:
    """As `coco_scores`. Crowds count as difficult objects."""
    names = {category["id"]: category["name"] for category in truth["categories"]}
    span = len(truth["images"]) + 1
    annotations = sorted(truth["annotations"], key=lambda row: (row["category_id"], row["image_id"]))
    keys = np.array([row["category_id"] * span + row["image_id"] for row in annotations], np.int64)
    truths = np.array([row["bbox"] for row in annotations], np.float64).reshape(-1, 4)
    is_difficult = np.array([row["iscrowd"] for row in annotations], bool)
    counts = {label: count for label, count in enumerate(np.bincount(keys[~is_difficult] // span).tolist()) if count}
    if not counts:
        return None
    ranked = detections[np.lexsort((-detections[:, _SCORE], detections[:, _CLASS]))]
    own_keys = ranked[:, _CLASS] * span + ranked[:, _IMAGE]
    ranges = keys.searchsorted(own_keys), keys.searchsorted(own_keys, "right")
    firsts = ranked[:, _CLASS].searchsorted(np.arange(len(names) + 2))

    def hits_at(iou: float) -> dict[int, Flags]:
        outcomes = _outcomes(ranked[:, _BOX].copy(), *ranges, truths, is_difficult, iou)
        by_class = {label: outcomes[firsts[label] : firsts[label + 1]] for label in counts}
        return {label: own[own != _SPARED] == _HIT for label, own in by_class.items()}

    def per_class(hits: dict[int, Flags]) -> dict[str, float]:
        return {names[label]: _average_precision(hits[label], count, rules) for label, count in counts.items()}

    hits = hits_at(0.5)
    ap, ap75 = (float(np.mean(list(per_class(own).values()))) for own in (hits, hits_at(0.75)))
    recall = float(np.mean([hits[label].sum() / count for label, count in counts.items()]))
    return Scores("bbox", rules, ap, ap, ap75, per_class(hits), recall={"all": recall})
