"""Ranks the regions of all hierarchies, so that the top N are the best N.

The paper ranks by level in the hierarchy times a random number. Here a linear score of a few cues says how much a
box looks like an object, and boxes that repeat a better one are put back. tools/fit_ranking.py fits the weights.
"""

import numpy as np
from numpy.typing import NDArray

from ...core import seeds
from ...core.arrays import Boxes, Doubles, Floats
from ...geometry.boxes import areas, diverse_order
from .grouping import AREA, COST, OUTLINE_CONTRAST, PERIMETER, Hierarchy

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
_REPEAT_PENALTY = 3.0


def cues_of(hierarchies: list[Hierarchy], width: int, height: int) -> tuple[Boxes, Doubles]:
    """The boxes of all regions, and their `CUES`."""
    boxes = np.concatenate([own for own, _, _ in hierarchies]).astype(np.float32)
    facts = np.concatenate([own for _, own, _ in hierarchies])
    parents = np.concatenate([own[merged_into] for _, own, merged_into in hierarchies])
    sides = boxes[:, 2:] - boxes[:, :2]
    box_areas = areas(boxes)
    size = np.log(box_areas / (width * height)) / 2
    aspect = np.log(sides[:, 1] / sides[:, 0])
    centres = (boxes[:, :2] + boxes[:, 2:]) / (width, height) - 1
    cues = (
        size,
        size**2,
        aspect,
        aspect**2,
        np.log(facts[:, AREA] / box_areas),
        np.log(np.maximum(facts[:, PERIMETER] / (2 * sides.sum(axis=1)), 1)),
        np.log1p(facts[:, OUTLINE_CONTRAST] / np.maximum(facts[:, PERIMETER], 1)),
        np.minimum(np.log(parents[:, AREA] / facts[:, AREA]), 2),
        parents[:, COST],
        (boxes == (0, 0, width, height)).sum(axis=1),
        (centres**2).sum(axis=1),
    )
    return boxes, np.stack(cues, axis=1)


def merits_of(cues: Doubles) -> Doubles:
    return (cues * list(CUES.values())).sum(axis=1)


def noise(seed: int, count: int) -> Doubles:
    """Enough to break near-ties."""
    return 0.02 * seeds.uniforms(seed, count)


def keys_of(boxes: Boxes) -> NDArray[np.uint64]:
    """One number for each box of whole pixels, which sorts far faster than rows do."""
    return boxes.astype(np.uint16).view(np.uint64).ravel()


def rank(boxes: Boxes, cues: Doubles, seed: int, limit: int) -> tuple[Boxes, Floats]:
    """Distinct boxes and their scores, best first."""
    merits = merits_of(cues) + noise(seed, len(boxes))
    order = np.argsort(-merits, kind="stable")
    _, firsts = np.unique(keys_of(boxes[order]), return_index=True)
    order = order[np.sort(firsts)[: 3 * limit]]
    rows, scores = diverse_order(boxes[order], merits[order].astype(np.float32), _REPEAT_PENALTY, limit)
    return boxes[order[rows]], scores
