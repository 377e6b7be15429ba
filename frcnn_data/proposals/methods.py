"""The built-in proposal methods, by the names that configs and `build_roidb` use."""

from functools import partial

import numpy as np

from ..core.arrays import Boxes, Floats, Pixels
from ..geometry.grid import tile_boxes
from .generate import Method

METHODS = ("selective_search", "selective_search_quality", "selective_search_tiled")
_TILE, _OVERLAP, _MOST_A_TILE = 512, 0.2, 1000


def _by_tile(method: Method, rgb: Pixels) -> tuple[Boxes, Floats]:
    """For small objects in a large image, which the method would shrink."""
    all_boxes, all_scores = [], []
    for left, top, right, bottom in tile_boxes(rgb.shape[1], rgb.shape[0], _TILE, _OVERLAP):
        boxes, scores = map(np.asarray, method(rgb[top:bottom, left:right]))
        all_boxes.append(boxes[:_MOST_A_TILE] + np.array([left, top] * 2, np.float32))
        all_scores.append(scores[:_MOST_A_TILE])
    return np.concatenate(all_boxes), np.concatenate(all_scores)


def method_named(name: str) -> Method:
    from .selective_search import selective_search

    if name == "selective_search_tiled":
        return partial(_by_tile, selective_search)
    return partial(selective_search, preset="quality" if name == "selective_search_quality" else "fast")
