"""Graph-based segmentation (Felzenszwalb and Huttenlocher, IJCV 2004), on the 4-connected pixel grid."""

from typing import Any

import numpy as np

from ...core.arrays import Array
from ...core.kernels import inner_loop, kernel

_STEPS_PER_LEVEL = 8
_WEIGHTS = 442 * _STEPS_PER_LEVEL  # no two colours are further apart than 255 * sqrt(3)


@kernel
def sorted_edges(smooth: Array) -> tuple[Array, Array]:
    """The edges of float32 [H, W, 3] by rising colour distance, and those distances.

    Edge 2p joins pixel p to the one on its right, and edge 2p + 1 to the one below.
    """
    height, width, _ = smooth.shape
    pixels = smooth.reshape(-1, 3)
    weights, starts = np.full(2 * len(pixels), _WEIGHTS, np.uint16), np.zeros(_WEIGHTS + 2, np.int32)
    for y in range(height):
        for x in range(width):
            here = y * width + x
            for down in range(2):
                if y + 1 < height if down else x + 1 < width:
                    there, square = here + (width if down else 1), np.float32(0)
                    for channel in range(3):
                        square += (pixels[here, channel] - pixels[there, channel]) ** 2
                    weights[2 * here + down] = min(int(np.sqrt(square) * _STEPS_PER_LEVEL), _WEIGHTS - 1)
    for weight in weights:
        starts[weight + 1] += 1
    for step in range(_WEIGHTS + 1):
        starts[step + 1] += starts[step]
    count = starts[_WEIGHTS]
    edges, distances = np.empty(len(weights), np.uint32), np.empty(len(weights), np.float32)
    for edge in range(len(weights)):  # a counting sort
        at = starts[weights[edge]]
        edges[at], distances[at], starts[weights[edge]] = edge, weights[edge] / _STEPS_PER_LEVEL, at + 1
    return edges[:count], distances[:count]


@inner_loop
def _root(parents: Array, node: Any) -> Any:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@kernel
def segment(edges: Array, distances: Array, height: int, width: int, k: float, min_size: int) -> tuple[Array, int]:
    """Region numbers [H, W], and how many there are. A larger `k` gives larger regions."""
    count = height * width
    parents, sizes, limits = np.empty(count, np.uint32), np.ones(count, np.int32), np.full(count, k, np.float32)
    for pixel in range(count):
        parents[pixel] = pixel
    refused, pending = np.empty(len(edges), np.uint32), len(edges)
    for absorbing in range(2):  # the second round joins what is still too small
        queue, kept = refused if absorbing else edges, 0
        for row in range(pending):
            edge = queue[row]
            here = np.uint32(edge >> 1)
            a, b = _root(parents, here), _root(parents, np.uint32(here + (width if edge & 1 else 1)))
            if a == b:
                continue
            if min(sizes[a], sizes[b]) < min_size if absorbing else distances[row] <= min(limits[a], limits[b]):
                if sizes[a] < sizes[b]:
                    a, b = b, a
                parents[b], sizes[a] = a, sizes[a] + sizes[b]
                limits[a] = distances[row] + k / sizes[a]
            elif not absorbing and min(sizes[a], sizes[b]) < min_size:
                refused[kept], kept = edge, kept + 1
        pending = kept
    numbers, labels, regions = np.full(count, -1, np.int32), np.empty(count, np.int32), 0
    for pixel in range(count):
        root = _root(parents, np.uint32(pixel))
        if numbers[root] < 0:
            numbers[root], regions = regions, regions + 1
        labels[pixel] = numbers[root]
    return labels.reshape(height, width), regions
