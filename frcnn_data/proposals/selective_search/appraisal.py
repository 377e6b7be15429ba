"""The `quality` preset's ranking, which also looks at the pixels in and around each box.

A small network turns those cues into a merit, and tools/fit_ranking.py fits it. Each box then moves towards the good
ones that nearly repeat it, since their errors partly cancel.
"""

from functools import cache
from importlib.resources import files

import cv2
import msgspec
import numpy as np

from ...core.arrays import Boxes, Doubles, Floats, Indices, Pixels
from ...geometry.boxes import consensus, diverse_order, support
from . import features, ranking

_COLOUR, _SQUARES, _CONTRAST, _GRADIENTS = slice(0, 3), slice(3, 6), 6, 7  # planes; the last is for x, and then y
_AVERAGED = ("fill", "raggedness", "outline contrast", "growth at the next merge", "cost of the next merge")
_OUTWARDS = np.array([-1, -1, 1, 1])
_SUPPORT_IOUS = np.array([0.85, 0.7, 0.5], np.float32)
_CONSENSUS_IOU = 0.8
_REPEAT_PENALTY = 4.5


class Network(msgspec.Struct):
    """The merit of cues c is `c @ direct + max(c @ hidden + biases, 0) @ out`."""

    direct: list[float]
    hidden: list[list[float]]
    biases: list[float]
    out: list[float]

    def merits(self, cues: Doubles) -> Doubles:
        # einsum starts no threads, and rounds alike on every machine.
        units = np.maximum(np.einsum("nc,cu->nu", cues, self.hidden) + self.biases, 0)
        return np.einsum("nc,c->n", cues, self.direct) + np.einsum("nu,u->n", units, self.out)


@cache
def _network() -> Network:
    return msgspec.json.decode(files(__package__).joinpath("appraisal.json").read_bytes(), type=Network)


class _Surroundings:
    """Means of an image's planes in and around boxes."""

    def __init__(self, image: Pixels, boxes: Boxes) -> None:
        lab, smooth = cv2.cvtColor(image, cv2.COLOR_RGB2Lab).astype(np.float64), features.blurred(image)
        gradients = [np.sqrt(np.abs(cv2.Sobel(smooth, -1, *order)).max(axis=2)) for order in ((1, 0), (0, 1))]
        planes = np.dstack([lab, lab**2, features.contrast_of(smooth), *gradients])
        self.overall = planes.mean(axis=(0, 1))[None]
        self._sums = cv2.integral(planes, sdepth=cv2.CV_64F)
        self._boxes = boxes
        self._sides = np.tile(boxes[:, 2:] - boxes[:, :2], 2)
        self._limits = image.shape[1::-1] * 2
        self.own = self.grown(0)

    def grown(self, share: float, pixels: int = 0) -> Indices:
        """The boxes, with each edge moved outwards."""
        return np.rint(self._boxes + (self._sides * share + pixels) * _OUTWARDS).clip(0, self._limits).astype(np.int64)

    def _totals(self, boxes: Indices) -> tuple[Doubles, Indices]:
        (x1, y1, x2, y2), sums = boxes.T, self._sums
        return sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1], ((x2 - x1) * (y2 - y1)).clip(0)[:, None]

    def means(self, boxes: Indices, holes: Indices | None = None) -> Doubles:
        """Each counts one average pixel more, which serves an empty box."""
        totals, areas = self._totals(boxes)
        if holes is not None:
            hole_totals, hole_areas = self._totals(holes)
            totals, areas = totals - hole_totals, areas - hole_areas
        return (totals + self.overall) / (areas + 1)

    def along(self, side: int, outer: Indices, inner: Indices) -> Doubles:
        """The means of a strip that is as long as that side of each box, and lies between those of two others."""
        strips = self.own.copy()
        strips[:, side], strips[:, (side + 2) % 4] = outer[:, side], inner[:, side]
        return self.means(strips)


def _spread(means: Doubles) -> Doubles:
    return np.sqrt(np.maximum(means[:, _SQUARES] - means[:, _COLOUR] ** 2, 0) + 4)


def _distance(first: Doubles, second: Doubles) -> Doubles:
    return np.log1p(np.linalg.norm((first - second)[:, _COLOUR] * (0.5, 1, 1), axis=1))


def _separation(first: Doubles, second: Doubles) -> Doubles:
    """Their distance in colour, measured in their own spread."""
    return np.log1p(3 * np.linalg.norm((first - second)[:, _COLOUR] / (_spread(first) + _spread(second)), axis=1))


def _busyness(means: Doubles) -> Doubles:
    return np.log(means[:, _CONTRAST] + 5)


def _pixel_cues(image: Pixels, boxes: Boxes) -> list[Doubles]:
    around = _Surroundings(image, boxes)
    own, core_box, rim_box = around.own, around.grown(-0.25), around.grown(0.03, 1)
    inside, core, ring = around.means(own), around.means(core_box), around.means(around.grown(0.25, 2), own)
    rim = around.means(rim_box, around.grown(-0.07))
    beyond_rim = around.means(around.grown(0.15, 3), rim_box)
    outer, edge = around.grown(0.15, 2), (around.grown(0.02, 1), around.grown(-0.04, -1))
    steps = [_separation(around.along(side, outer, own), around.along(side, own, core_box)) for side in range(4)]
    edges = [np.log1p(around.along(side, *edge)[:, _GRADIENTS + side % 2]) for side in range(4)]
    edges = [edge - np.log1p(inside[:, _GRADIENTS + side % 2]) for side, edge in enumerate(edges)]
    return [
        *(measure(part, ring) for measure in (_distance, _separation) for part in (inside, core)),
        _distance(inside, around.overall),
        _busyness(inside),
        *(_busyness(part) - _busyness(inside) for part in (ring, core, around.overall)),
        _busyness(rim) - _busyness(beyond_rim),
        np.log(_spread(inside)).sum(axis=1),
        np.log(_spread(inside) / _spread(ring)).sum(axis=1),
        *np.sort(steps, axis=0),  # the weakest side says most, whichever it is
        *np.sort(edges, axis=0),
        (boxes[:, 1] + boxes[:, 3]) / len(image) - 1,
        np.log((boxes[:, 2:] - boxes[:, :2]).min(axis=1)),
    ]


def cues_of(image: Pixels, boxes: Boxes, region_cues: Doubles) -> tuple[Boxes, Doubles]:
    """The distinct ones among all regions' `boxes`, and their cues."""
    order = np.argsort(-ranking.merits_of(region_cues), kind="stable")
    boxes, region_cues = boxes[order], region_cues[order]
    keys = ranking.keys_of(boxes)
    _, firsts, owners, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    averages = [np.bincount(owners, region_cues[:, list(ranking.CUES).index(cue)]) / counts for cue in _AVERAGED]
    distinct = boxes[firsts]
    agreement = np.log(np.column_stack([counts, support(distinct, counts.astype(np.int32), _SUPPORT_IOUS)]))
    return distinct, np.column_stack([region_cues[firsts], *averages, agreement, *_pixel_cues(image, distinct)])


def rank(image: Pixels, boxes: Boxes, region_cues: Doubles, seed: int, limit: int) -> tuple[Boxes, Floats]:
    """As `ranking.rank`."""
    boxes, cues = cues_of(image, boxes, region_cues)
    merits = _network().merits(cues) + ranking.noise(seed, len(boxes))
    order = np.argsort(-merits, kind="stable")[:limit]
    boxes, best_first = boxes[order], merits[order].astype(np.float32)
    half_pixels: Boxes = np.rint(2 * consensus(boxes, np.exp(best_first - best_first[0]), _CONSENSUS_IOU))
    rows = np.sort(np.unique(ranking.keys_of(half_pixels), return_index=True)[1])
    moved = (half_pixels / 2).astype(np.float32)
    chosen, scores = diverse_order(moved[rows], best_first[rows], _REPEAT_PENALTY, limit)
    return moved[rows[chosen]], scores
