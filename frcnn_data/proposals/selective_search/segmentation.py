"""Graph-based segmentation (Felzenszwalb and Huttenlocher, IJCV 2004), on the 4-connected pixel grid."""

import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats
from ...core.kernels import inner_loop, kernel

Edges = NDArray[np.uint32]  # edge 2p joins pixel p to the one on its right, and edge 2p + 1 to the one below
RegionMap = NDArray[np.int32]  # [H, W], each pixel's region
Forest = NDArray[np.uint32]  # each pixel's parent; unsigned, which spares numba's test for negative indices

_STEPS_PER_LEVEL = 8  # distances are rounded down to eighths, so that a counting sort will do
_WEIGHTS = 442 * _STEPS_PER_LEVEL  # no two colours are further apart than 255 * sqrt(3)


@inner_loop
def _weight(pixels: Floats, here: int, there: int) -> int:
    square = np.float32(0)
    for channel in range(3):
        square += (pixels[here, channel] - pixels[there, channel]) ** 2
    return min(int(np.sqrt(square) * _STEPS_PER_LEVEL), _WEIGHTS - 1)


@kernel
def sorted_edges(smooth: Floats) -> tuple[Edges, Floats]:
    """The edges of an image [H, W, 3] by rising colour distance, and those distances."""
    height, width, _ = smooth.shape
    pixels = smooth.reshape(-1, 3)
    weights = np.full(2 * len(pixels), _WEIGHTS, np.uint16)  # edges that would leave the image sort last
    for y in range(height):
        for x in range(width):
            here = y * width + x
            if x + 1 < width:
                weights[2 * here] = _weight(pixels, here, here + 1)
            if y + 1 < height:
                weights[2 * here + 1] = _weight(pixels, here, here + width)

    starts = np.zeros(_WEIGHTS + 2, np.int32)
    for weight in weights:
        starts[weight + 1] += 1
    for step in range(_WEIGHTS + 1):
        starts[step + 1] += starts[step]
    count = starts[_WEIGHTS]
    edges = np.empty(len(weights), np.uint32)
    distances = np.empty(len(weights), np.float32)
    for edge in range(len(weights)):
        weight = weights[edge]
        at = starts[weight]
        edges[at] = edge
        distances[at] = weight / _STEPS_PER_LEVEL
        starts[weight] = at + 1
    return edges[:count], distances[:count]


@inner_loop
def _root(parents: Forest, node: np.uint32) -> np.uint32:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@inner_loop
def _ends(parents: Forest, edge: np.uint32, width: int) -> tuple[np.uint32, np.uint32]:
    """The regions that an edge joins, by their roots."""
    here = np.uint32(edge >> 1)
    there = np.uint32(here + (width if edge & 1 else 1))
    return _root(parents, here), _root(parents, there)


@inner_loop
def _join(parents: Forest, sizes: NDArray[np.int32], first: np.uint32, second: np.uint32) -> np.uint32:
    """Returns the new region's root."""
    if sizes[first] < sizes[second]:
        first, second = second, first
    parents[second] = first
    sizes[first] += sizes[second]
    return first


@kernel
def segment(edges: Edges, distances: Floats, height: int, width: int, k: float, min_size: int) -> tuple[RegionMap, int]:
    """The regions, and how many there are. A larger `k` gives larger ones."""
    count = height * width
    parents = np.empty(count, np.uint32)
    for pixel in range(count):
        parents[pixel] = pixel
    sizes = np.ones(count, np.int32)
    limits = np.full(count, k, np.float32)  # the longest edge over which each region will still merge
    refused = np.empty(len(edges), np.uint32)
    refused_count = 0
    for row in range(len(edges)):
        a, b = _ends(parents, edges[row], width)
        if a == b:
            continue
        if distances[row] <= min(limits[a], limits[b]):
            root = _join(parents, sizes, a, b)
            limits[root] = distances[row] + k / sizes[root]
        elif min(sizes[a], sizes[b]) < min_size:
            refused[refused_count] = edges[row]
            refused_count += 1
    for row in range(refused_count):  # what is still too small joins its nearest neighbour
        a, b = _ends(parents, refused[row], width)
        if a != b and min(sizes[a], sizes[b]) < min_size:
            _join(parents, sizes, a, b)

    numbers = np.full(count, -1, np.int32)
    labels = np.empty(count, np.int32)
    regions = 0
    for pixel in range(count):
        root = _root(parents, np.uint32(pixel))
        if numbers[root] < 0:
            numbers[root] = regions
            regions += 1
        labels[pixel] = numbers[root]
    return labels.reshape(height, width), regions
