"""What grouping knows of a region: colour and texture histograms, size, box, and borders with its neighbours."""

import cv2
import numpy as np
from numpy.typing import NDArray

from ...core.arrays import Floats, Indices, Octets, Pixels
from ...core.kernels import helper, kernel
from .segmentation import RegionMap

Counts = NDArray[np.int32]
Regions = tuple[Counts, Counts, Counts]  # histograms [regions, BINS], sizes, and boxes in whole pixels
Borders = tuple[Counts, Indices]  # rows of (NEIGHBOUR, LENGTH, CONTRAST), and where each region's rows start
NEIGHBOUR, LENGTH, CONTRAST = range(3)

_SIGMA = 0.8  # of the blur
_COLOUR_BINS = 25
_ORIENTATIONS = 8
_STRENGTHS = 4
COLOUR_END = 80  # three channels' bins, padded to whole vectors
BINS = COLOUR_END + 3 * _ORIENTATIONS * _STRENGTHS


def blurred(image: Pixels) -> Floats:
    return np.asarray(cv2.GaussianBlur(image.astype(np.float32), (5, 5), _SIGMA), np.float32)


def contrast_of(smooth: Floats) -> Octets:
    """uint8 [H, W]: the strongest channel's gradient, compressed so that faint outlines count too."""
    squares = cv2.Sobel(smooth, -1, 1, 0) ** 2 + cv2.Sobel(smooth, -1, 0, 1) ** 2
    strongest = np.maximum(np.maximum(squares[..., 0], squares[..., 1]), squares[..., 2])
    return np.minimum(12 * np.sqrt(np.sqrt(strongest)), 255).astype(np.uint8)


@kernel
def pixel_bins(colours: Pixels, smooth: Floats) -> Octets:
    """uint8 [H, W, 6]: each channel's colour bin, and the bin of its gradient's direction and strength."""
    height, width, _ = colours.shape
    bins = np.empty((height, width, 6), np.uint8)
    for y in range(height):
        above, below = max(y - 1, 0), min(y + 1, height - 1)
        for x in range(width):
            left, right = max(x - 1, 0), min(x + 1, width - 1)
            for channel in range(3):
                dx = smooth[y, right, channel] - smooth[y, left, channel]
                dy = smooth[below, x, channel] - smooth[above, x, channel]
                octant = 4 * (dy < 0) + 2 * (dx < 0) + (abs(dx) < abs(dy))
                size = abs(dx) + abs(dy)
                strength = int(size > 2) + int(size > 8) + int(size > 24)
                bins[y, x, channel] = channel * _COLOUR_BINS + (colours[y, x, channel] * _COLOUR_BINS >> 8)
                bins[y, x, 3 + channel] = COLOUR_END + (channel * _ORIENTATIONS + octant) * _STRENGTHS + strength
    return bins


@kernel
def describe(labels: RegionMap, regions: int, bins: Octets) -> Regions:
    counts = np.zeros((regions, BINS), np.int32)
    sizes = np.zeros(regions, np.int32)
    boxes = np.zeros((regions, 4), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            region = np.uint32(labels[y, x])
            if sizes[region] == 0:
                boxes[region, 0], boxes[region, 1] = x, y
            sizes[region] += 1
            boxes[region, 0] = min(boxes[region, 0], x)
            boxes[region, 2] = max(boxes[region, 2], x + 1)
            boxes[region, 3] = y + 1
            for feature in range(6):
                counts[region, bins[y, x, feature]] += 1
    return counts, sizes, boxes


@helper
def _cracks(labels: RegionMap, contrast: Octets) -> Counts:
    """A row for each pair of adjacent pixels in different regions: the two regions, and the contrast there."""
    height, width = labels.shape
    cracks = np.empty((2 * height * width, 3), np.int32)
    count = 0
    for y in range(height):
        for x in range(width):
            for other_y, other_x in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                if labels[y, x] != labels[other_y, other_x]:
                    cracks[count, 0] = labels[y, x]
                    cracks[count, 1] = labels[other_y, other_x]
                    cracks[count, 2] = max(contrast[y, x], contrast[other_y, other_x])
                    count += 1
    return cracks[:count]


@kernel
def borders(labels: RegionMap, regions: int, contrast: Octets) -> Borders:
    """Each region's neighbours, with the length of their border and the summed `contrast` along it."""
    cracks = _cracks(labels, contrast)
    starts = np.zeros(regions + 1, np.int64)  # at first, with room for a row a crack
    for crack in range(len(cracks)):
        starts[cracks[crack, 0] + 1] += 1
        starts[cracks[crack, 1] + 1] += 1
    for region in range(regions):
        starts[region + 1] += starts[region]

    rows = np.empty((2 * len(cracks), 3), np.int32)
    used = np.zeros(regions, np.int64)
    for crack in range(len(cracks)):
        for side in range(2):
            region, neighbour = cracks[crack, side], cracks[crack, 1 - side]
            at = starts[region] + used[region] - 1
            while at >= starts[region] and rows[at, NEIGHBOUR] != neighbour:  # the latest is the likeliest
                at -= 1
            if at < starts[region]:
                at = starts[region] + used[region]
                used[region] += 1
                rows[at, NEIGHBOUR] = neighbour
                rows[at, LENGTH] = rows[at, CONTRAST] = 0
            rows[at, LENGTH] += 1
            rows[at, CONTRAST] += cracks[crack, 2]

    end = 0
    for region in range(regions):  # close the gaps
        for at in range(starts[region], starts[region] + used[region]):
            for column in range(3):
                rows[end, column] = rows[at, column]
            end += 1
        starts[region] = end - used[region]
    starts[regions] = end
    return rows[:end], starts
