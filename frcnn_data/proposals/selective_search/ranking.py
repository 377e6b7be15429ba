"""Ranks the regions of all hierarchies, so that the top N are the best N.

The paper ranks by level in the hierarchy times a random number. Here a linear score of a few cues says how much a
box looks like an object, and boxes that repeat a better one are put back. tools/fit_ranking.py fits the weights.
"""

import numpy as np

from ...core import seeds
from ...core.arrays import Array
from ...geometry.boxes import areas, diverse_order
from .grouping import AREA, CONTRAST, COST, PERIMETER

CUES = {
    "size": 0.05,
    "size squared": -0.18,
    "aspect": -0.04,
    "aspect squared": -0.15,
    "fill": 0.47,
    "raggedness": -0.67,
    "outline contrast": 0.56,
    "growth at the next merge": -0.04,
    "cost of the next merge": 1.25,
    "sides on the frame": -0.62,
    "distance from the centre": -0.81,
}
_REPEAT_PENALTY, _NOISE = 3.0, 0.02


def cues_of(hierarchies: list[tuple[Array, Array, Array]], width: int, height: int) -> tuple[Array, Array]:
    """The boxes of all regions, and their `CUES`."""
    boxes, facts = (np.concatenate([hierarchy[part] for hierarchy in hierarchies]) for part in range(2))
    parents = np.concatenate([own[parent] for _, own, parent in hierarchies])
    boxes = boxes.astype(np.float32)
    sides, box_areas = boxes[:, 2:] - boxes[:, :2], areas(boxes)
    size, aspect = np.log(box_areas / (width * height)) / 2, np.log(sides[:, 1] / sides[:, 0])
    centres = (boxes[:, :2] + boxes[:, 2:]) / (width, height) - 1
    cues = (
        size,
        size**2,
        aspect,
        aspect**2,
        np.log(facts[:, AREA] / box_areas),
        np.log(np.maximum(facts[:, PERIMETER] / (2 * sides.sum(axis=1)), 1)),
        np.log1p(facts[:, CONTRAST] / np.maximum(facts[:, PERIMETER], 1)),
        np.minimum(np.log(parents[:, AREA] / facts[:, AREA]), 2),
        parents[:, COST],
        (boxes == (0, 0, width, height)).sum(axis=1),
        (centres**2).sum(axis=1),
    )
    return boxes, np.stack(cues, axis=1)


def rank(boxes: Array, cues: Array, seed: int, limit: int) -> tuple[Array, Array]:
    """Distinct boxes and their scores, best first."""
    merits = (cues * list(CUES.values())).sum(axis=1) + _NOISE * seeds.uniforms(seed, len(boxes))
    order = np.argsort(-merits, kind="stable")
    _, firsts = np.unique(boxes[order].astype(np.uint16).view(np.uint64), return_index=True)
    order = order[np.sort(firsts)[: 3 * limit]]
    rows, scores = diverse_order(boxes[order], merits[order].astype(np.float32), _REPEAT_PENALTY, limit)
    return boxes[order[rows]], scores
