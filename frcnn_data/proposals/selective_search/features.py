"""What grouping knows of a region: colour and texture histograms, size, box, and borders with its neighbours."""

import numpy as np

from ...core.arrays import Array
from ...core.kernels import kernel

_COLOUR_BINS, _ORIENTATIONS, _STRENGTHS = 25, 8, 4
COLOUR_END, BINS = 80, 80 + 3 * _ORIENTATIONS * _STRENGTHS  # colour is padded to whole vectors


@kernel
def pixel_bins(colours: Array, smooth: Array) -> Array:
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
def describe(labels: Array, regions: int, bins: Array) -> tuple[Array, Array, Array]:
    """Histograms [regions, BINS] of counts, sizes, and boxes."""
    counts, sizes = np.zeros((regions, BINS), np.int32), np.zeros(regions, np.int32)
    boxes = np.zeros((regions, 4), np.int32)
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            region = np.uint32(labels[y, x])
            if sizes[region] == 0:
                boxes[region, 0], boxes[region, 1] = x, y
            sizes[region] += 1
            boxes[region, 0], boxes[region, 2] = min(boxes[region, 0], x), max(boxes[region, 2], x + 1)
            boxes[region, 3] = y + 1
            for feature in range(6):
                counts[region, bins[y, x, feature]] += 1
    return counts, sizes, boxes


@kernel
def borders(labels: Array, regions: int, contrast: Array) -> tuple[Array, Array]:
    """Rows of (neighbour, border length, summed `contrast` along it), and where each region's rows start."""
    height, width = labels.shape
    cracks, starts, count = np.empty((4 * height * width, 3), np.int32), np.zeros(regions + 1, np.int64), 0
    for y in range(height):
        for x in range(width):
            for other_y, other_x in ((y, min(x + 1, width - 1)), (min(y + 1, height - 1), x)):
                a, b = labels[y, x], labels[other_y, other_x]
                if a != b:
                    cracks[count, 0], cracks[count, 1] = a, b
                    cracks[count, 2], count = max(contrast[y, x], contrast[other_y, other_x]), count + 1
                    starts[a + 1] += 1
                    starts[b + 1] += 1
    for region in range(regions):
        starts[region + 1] += starts[region]
    rows, used = np.empty((2 * count, 3), np.int32), np.zeros(regions, np.int64)
    for crack in range(count):
        for side in range(2):
            region, neighbour = cracks[crack, side], cracks[crack, 1 - side]
            at = starts[region] + used[region] - 1
            while at >= starts[region] and rows[at, 0] != neighbour:
                at -= 1
            if at < starts[region]:
                at, used[region] = starts[region] + used[region], used[region] + 1
                rows[at, 0], rows[at, 1], rows[at, 2] = neighbour, 0, 0
            rows[at, 1] += 1
            rows[at, 2] += cracks[crack, 2]
    end = 0
    for region in range(regions):  # close the gaps
        for at in range(starts[region], starts[region] + used[region]):
            rows[end, 0], rows[end, 1], rows[end, 2], end = rows[at, 0], rows[at, 1], rows[at, 2], end + 1
        starts[region] = end - used[region]
    starts[regions] = end
    return rows[:end], starts
