"""Hierarchical grouping: the two most similar neighbours merge, until one region is left."""

import heapq

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Doubles, Floats, Indices
from ...core.kernels import helper, inner_loop, kernel
from .features import COLOUR_END, CONTRAST, LENGTH, NEIGHBOUR, Borders, Counts, Regions

Shares = NDArray[np.int16]  # histograms that sum to _SHARE; integers vectorise, and are exact
Hierarchy = tuple[Counts, Floats, Counts]  # for each region: its box, its facts, and the region that it merged into

COLOUR, TEXTURE, SIZE, FILL, BORDER = range(5)  # a strategy's weights; BORDER is not in the paper
AREA, PERIMETER, OUTLINE_CONTRAST, COST = range(4)  # a region's facts

_SHARE = 1 << 14
_COST_STEPS = 1 << 22
_ID_BITS = 20
_ID_MASK = (1 << _ID_BITS) - 1


@inner_loop
def _normalise(counts: Counts, size: int, shares: Shares) -> None:
    scale = np.float32(_SHARE / (3 * size))
    for i in range(len(counts)):
        shares[i] = np.float32(counts[i]) * scale


@inner_loop
def _intersection(first: Shares, second: Shares) -> float:
    total = np.int32(0)
    for i in range(len(first)):
        total = np.int32(total + min(first[i], second[i]))
    return float(total) / _SHARE


@inner_loop
def _key(a: int, b: int, border: Counts, regions: tuple[Shares, Counts, Counts], pixels: int, weights: Doubles) -> int:
    """For the heap: the pair's dissimilarity, from 0 to 1, in the high bits, and its regions in the low ones."""
    shares, sizes, boxes = regions
    width = max(boxes[a, 2], boxes[b, 2]) - min(boxes[a, 0], boxes[b, 0])
    height = max(boxes[a, 3], boxes[b, 3]) - min(boxes[a, 1], boxes[b, 1])
    cost = weights[COLOUR] * (1 - _intersection(shares[a, :COLOUR_END], shares[b, :COLOUR_END]))
    cost += weights[TEXTURE] * (1 - _intersection(shares[a, COLOUR_END:], shares[b, COLOUR_END:]))
    cost += weights[SIZE] * (sizes[a] + sizes[b]) / pixels
    cost += weights[FILL] * (width * height - sizes[a] - sizes[b]) / pixels
    cost += weights[BORDER] * border[CONTRAST] / (255 * border[LENGTH])
    return (int(max(cost, 0) * _COST_STEPS) << _ID_BITS | a) << _ID_BITS | b


@helper
def _with_room(rows: Counts, used: int, needed: int) -> Counts:
    if needed <= len(rows):
        return rows
    grown = np.empty((2 * needed, rows.shape[1]), rows.dtype)
    for row in range(used):
        for column in range(rows.shape[1]):
            grown[row, column] = rows[row, column]
    return grown


@inner_loop
def _top(tops: Counts, region: int) -> int:
    """The region that `region` is now part of."""
    while tops[region] != region:
        tops[region] = tops[tops[region]]
        region = tops[region]
    return region


@inner_loop
def _merge_borders(
    region: int, parts: tuple[int, int], rows: Counts, starts: Indices, tops: Counts, slots: Indices
) -> None:
    """Write `region`'s rows: its parts' borders, summed by what each old neighbour is now part of.

    `slots` holds each neighbour's latest row. One from before this region's rows is stale, so it needs no clearing.
    """
    end = starts[region]
    for part in parts:
        for row in range(starts[part], starts[part + 1]):
            neighbour = _top(tops, rows[row, NEIGHBOUR])
            if neighbour == region:
                continue
            if slots[neighbour] < starts[region]:
                rows[end, NEIGHBOUR] = neighbour
                rows[end, LENGTH] = rows[end, CONTRAST] = 0
                slots[neighbour] = end
                end += 1
            rows[slots[neighbour], LENGTH] += rows[row, LENGTH]
            rows[slots[neighbour], CONTRAST] += rows[row, CONTRAST]
    starts[region + 1] = end


@helper
def _cheapest_pair(heap: list[int], parents: Counts) -> tuple[int, int, float]:
    """Two regions and the cost of merging them. Pairs of which one has merged since are passed over."""
    while True:
        key = heapq.heappop(heap)
        a, b = key >> _ID_BITS & _ID_MASK, key & _ID_MASK
        if parents[a] == a and parents[b] == b:
            return a, b, (key >> 2 * _ID_BITS) / _COST_STEPS


@kernel
def group(regions: Regions, borders: Borders, pixels: int, weights: Doubles) -> Hierarchy:
    """Every region of the hierarchy, beginning with those that are given."""
    first_counts, first_sizes, first_boxes = regions
    first_rows, first_starts = borders
    given = len(first_sizes)
    total = 2 * given - 1
    counts = _with_room(first_counts, given, total)
    boxes = _with_room(first_boxes, given, total)
    rows = _with_room(first_rows, len(first_rows), 2 * len(first_rows))
    starts = np.zeros(total + 1, np.int64)
    sizes = np.empty(total, np.int32)
    shares = np.empty(counts.shape, np.int16)
    parents = np.empty(total, np.int32)
    tops = np.empty(total, np.int32)  # as `parents`, with short cuts
    slots = np.full(total, -1, np.int64)
    facts = np.zeros((total, 4), np.float32)
    heap = [2**63 - 1]  # never reached; it tells numba the type
    for region in range(total):
        parents[region] = tops[region] = region
        if region < given:
            sizes[region] = first_sizes[region]
            starts[region + 1] = first_starts[region + 1]
        else:
            a, b, cost = _cheapest_pair(heap, parents)
            facts[region, COST] = cost
            parents[a] = parents[b] = tops[a] = tops[b] = region
            sizes[region] = sizes[a] + sizes[b]
            for i in range(counts.shape[1]):
                counts[region, i] = counts[a, i] + counts[b, i]
            for axis in range(2):
                boxes[region, axis] = min(boxes[a, axis], boxes[b, axis])
                boxes[region, 2 + axis] = max(boxes[a, 2 + axis], boxes[b, 2 + axis])
            most_rows = starts[a + 1] - starts[a] + starts[b + 1] - starts[b]
            rows = _with_room(rows, starts[region], starts[region] + most_rows)
            _merge_borders(region, (a, b), rows, starts, tops, slots)
        _normalise(counts[region], sizes[region], shares[region])
        facts[region, AREA] = sizes[region]
        for row in range(starts[region], starts[region + 1]):
            facts[region, PERIMETER] += rows[row, LENGTH]
            facts[region, OUTLINE_CONTRAST] += rows[row, CONTRAST]
            neighbour = rows[row, NEIGHBOUR]
            if neighbour < region:
                heapq.heappush(heap, _key(region, neighbour, rows[row], (shares, sizes, boxes), pixels, weights))
    return boxes[:total], facts, parents
