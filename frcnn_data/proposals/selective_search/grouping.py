"""Hierarchical grouping: the two most similar neighbours merge, until one region is left."""

import heapq

import numpy as np

from ...core.arrays import Array
from ...core.kernels import helper, inner_loop, kernel
from .features import COLOUR_END

_ID_BITS, _SHARE = 20, 1 << 14  # histograms are compared in integers, which vectorise and are exact
_ID_MASK = (1 << _ID_BITS) - 1
COLOUR, TEXTURE, SIZE, FILL, BORDER = range(5)  # a strategy's weights; BORDER is not in the paper
AREA, PERIMETER, CONTRAST, COST = range(4)  # what is known of each region afterwards


@inner_loop
def _normalise(counts: Array, size: int, shares: Array) -> None:
    scale = np.float32(_SHARE / (3 * size))
    for i in range(len(counts)):
        shares[i] = np.float32(counts[i]) * scale


@inner_loop
def _intersection(first: Array, second: Array) -> float:
    total = np.int32(0)
    for i in range(len(first)):
        total = np.int32(total + min(first[i], second[i]))
    return float(total) / _SHARE


@inner_loop
def _key(a: int, b: int, border: Array, regions: tuple[Array, Array, Array], pixels: int, weights: Array) -> int:
    """For the heap: the pair's dissimilarity, from 0 to 1, in the high bits, and its regions in the low ones."""
    shares, sizes, boxes = regions
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    cost = weights[COLOUR] * (1 - _intersection(shares[a, :COLOUR_END], shares[b, :COLOUR_END]))
    cost += weights[TEXTURE] * (1 - _intersection(shares[a, COLOUR_END:], shares[b, COLOUR_END:]))
    cost += weights[SIZE] * (sizes[a] + sizes[b]) / pixels
    cost += weights[FILL] * (width * height - sizes[a] - sizes[b]) / pixels
    cost += weights[BORDER] * border[2] / (255 * border[1])
    return (int(max(cost, 0) * (1 << 22)) << _ID_BITS | a) << _ID_BITS | b


@helper
def _with_room(rows: Array, used: int, needed: int) -> Array:
    if needed <= len(rows):
        return rows
    grown = np.empty((2 * needed, rows.shape[1]), rows.dtype)
    for row in range(used):
        for column in range(rows.shape[1]):
            grown[row, column] = rows[row, column]
    return grown


@kernel
def group(
    described: tuple[Array, Array, Array], bordering: tuple[Array, Array], pixels: int, weights: Array
) -> tuple[Array, Array, Array]:
    """Every region of the hierarchy, the first ones first: boxes, facts, and the region that each merged into."""
    first = len(described[1])
    total = 2 * first - 1
    counts, boxes = _with_room(described[0], first, total), _with_room(described[2], first, total)
    sizes, shares = np.empty(total, np.int32), np.empty(counts.shape, np.int16)
    rows, starts = _with_room(bordering[0], len(bordering[0]), 2 * len(bordering[0])), np.zeros(total + 1, np.int64)
    parents, tops, slots = np.empty(total, np.int32), np.empty(total, np.int32), np.full(total, -1, np.int64)
    facts, heap = np.zeros((total, 4), np.float32), [2**63 - 1]  # never reached; it tells numba the type
    for region in range(total):
        parents[region] = tops[region] = region
        if region < first:
            sizes[region], starts[region + 1] = described[1][region], bordering[1][region + 1]
        else:
            while True:
                key = heapq.heappop(heap)
                a, b = key >> _ID_BITS & _ID_MASK, key & _ID_MASK
                if parents[a] == a and parents[b] == b:
                    break
            parents[a] = parents[b] = tops[a] = tops[b] = region
            sizes[region], facts[region, COST] = sizes[a] + sizes[b], (key >> 2 * _ID_BITS) / (1 << 22)
            for i in range(counts.shape[1]):
                counts[region, i] = counts[a, i] + counts[b, i]
            for i in range(2):
                boxes[region, i] = min(boxes[a, i], boxes[b, i])
                boxes[region, 2 + i] = max(boxes[a, 2 + i], boxes[b, 2 + i])
            end = starts[region]
            rows = _with_room(rows, end, end + starts[a + 1] - starts[a] + starts[b + 1] - starts[b])
            for part in (a, b):  # their borders, summed by what each old neighbour now belongs to
                for row in range(starts[part], starts[part + 1]):
                    neighbour = rows[row, 0]
                    while tops[neighbour] != neighbour:
                        tops[neighbour] = tops[tops[neighbour]]
                        neighbour = tops[neighbour]
                    if neighbour != region:
                        if slots[neighbour] < starts[region]:
                            rows[end, 0], rows[end, 1], rows[end, 2] = neighbour, 0, 0
                            slots[neighbour], end = end, end + 1
                        rows[slots[neighbour], 1] += rows[row, 1]
                        rows[slots[neighbour], 2] += rows[row, 2]
            starts[region + 1] = end
        _normalise(counts[region], sizes[region], shares[region])
        facts[region, AREA] = sizes[region]
        for row in range(starts[region], starts[region + 1]):
            facts[region, PERIMETER] += rows[row, 1]
            facts[region, CONTRAST] += rows[row, 2]
            if rows[row, 0] < region:
                heapq.heappush(heap, _key(region, rows[row, 0], rows[row], (shares, sizes, boxes), pixels, weights))
    return boxes[:total], facts, parents
