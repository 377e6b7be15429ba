"""The pixel kernel for warps that turn or shear.

Its filter is that of `resample.py`: a triangle along each of the source's axes, as wide as an output pixel is
there. So a picture that shrinks as it turns does not alias, as it would under a plain bilinear warp.
"""

import math

import numpy as np

from ..core.arrays import Doubles, Floats, Indices, Octets, Pixels
from ..core.kernels import inner_loop, kernel


@inner_loop
def _bilinear_row(source: Pixels, x: float, y: float, x_step: float, y_step: float, out: Octets) -> None:
    """Fill `out` [C, n] from the source points (x, y), (x + x_step, y + y_step) and so on."""
    height, width, channels = source.shape
    for i in range(out.shape[1]):
        here_x = min(max(x + i * x_step, 0.0), width - 1)
        here_y = min(max(y + i * y_step, 0.0), height - 1)
        left, top = np.uint64(here_x), np.uint64(here_y)
        right = np.uint64(min(int(here_x) + 1, width - 1))
        bottom = np.uint64(min(int(here_y) + 1, height - 1))
        across, down = np.float32(here_x - int(here_x)), np.float32(here_y - int(here_y))
        for channel in range(channels):
            top_left, top_right = np.float32(source[top, left, channel]), np.float32(source[top, right, channel])
            low_left, low_right = np.float32(source[bottom, left, channel]), np.float32(source[bottom, right, channel])
            above = top_left + across * (top_right - top_left)
            below = low_left + across * (low_right - low_left)
            out[channel, i] = np.rint(above + down * (below - above))


@inner_loop
def _weigh(centre: float, reach: float, size: int, weights: Floats) -> tuple[int, int, np.float32]:
    """Write a triangle's weights. Returns its first source pixel, how many there are, and the weights' sum."""
    centre = min(max(centre, -0.49), size - 0.51)
    first = max(int(centre - reach + 1), 0)
    count = min(min(int(centre + reach), size - 1) + 1 - first, len(weights))
    offset, slope = np.float32(first - centre), np.float32(1 / reach)
    total = np.float32(0)
    for tap in range(count):
        weights[tap] = max(np.float32(1) - abs(offset + np.float32(tap)) * slope, np.float32(0))
        total += weights[tap]
    return first, count, total


@kernel
def paint_slanted(source: Pixels, coefficients: Doubles, spans: Indices, out: Octets) -> None:
    """Paint `source` [h, w, C] over `out` [C, H, W].

    Args:
        coefficients: [2, 3], from a point of `out` to the source's, as `Warp.coefficients` gives them.
        spans: [rows, 2], the columns to paint in each row. The other pixels are left as they are.
    """
    height, width, channels = source.shape
    x_step, y_step = coefficients[0, 0], coefficients[1, 0]
    x_reach = max(math.hypot(coefficients[0, 0], coefficients[0, 1]), 1.0)
    y_reach = max(math.hypot(coefficients[1, 0], coefficients[1, 1]), 1.0)
    x_weights = np.empty(int(min(2 * x_reach + 2, width)), np.float32)
    y_weights = np.empty(int(min(2 * y_reach + 2, height)), np.float32)
    for row in range(len(spans)):
        start, stop = spans[row, 0], spans[row, 1]
        # Pixel centres are at halves, and the filters count from the first source pixel's.
        x = (start + 0.5) * x_step + (row + 0.5) * coefficients[0, 1] + coefficients[0, 2] - 0.5
        y = (start + 0.5) * y_step + (row + 0.5) * coefficients[1, 1] + coefficients[1, 2] - 0.5
        if max(x_reach, y_reach) < 1 + 1e-9:
            _bilinear_row(source, x, y, x_step, y_step, out[:, row, start:stop])
            continue
        for i in range(stop - start):
            left, columns, x_total = _weigh(x + i * x_step, x_reach, width, x_weights)
            top, rows, y_total = _weigh(y + i * y_step, y_reach, height, y_weights)
            scale = np.float32(1) / (x_total * y_total)
            for channel in range(channels):
                total = np.float32(0)
                for down in range(rows):
                    line = np.float32(0)
                    for across in range(columns):
                        level = source[np.uint64(top + down), np.uint64(left + across), channel]
                        line += x_weights[across] * np.float32(level)
                    total += y_weights[down] * line
                out[channel, row, start + i] = np.rint(total * scale)
