"""The method as a whole: several segmentations, several groupings of each, and one ranking."""

from functools import partial
from typing import Literal, NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from ...core import seeds
from ...core.arrays import Boxes, Doubles, Floats, Pixels
from ...core.errors import require, require_choice
from ...images.render import resize
from . import appraisal, features, grouping, ranking, segmentation

Strategy = tuple[float, float, float, float, float]  # colour, texture, size, fill, border
_LONGEST_SIDE = 4096
_MOST_REGIONS = 4000


class Preset(NamedTuple):
    pixels: int  # a larger image is shrunk to this many
    segmentations: dict[str, tuple[tuple[float, int], ...]]  # by colour space: k, and the smallest region
    strategies: tuple[Strategy, ...]
    limit: int


PRESETS = {
    "fast": Preset(
        320_000,
        {"hsv": ((100, 40), (250, 100)), "lab": ((50, 25), (120, 60)), "rgb": ((150, 50),)},
        ((1, 1, 1, 1, 0), (0, 1, 1, 1, 0), (0.5, 0.5, 3, 3, 3)),
        3000,
    ),
    "quality": Preset(
        640_000,
        {
            "hsv": ((100, 40), (250, 100), (400, 200)),
            "lab": ((50, 20), (100, 50), (200, 150)),
            "rgb": ((100, 40), (300, 100)),
        },
        ((1, 1, 1, 1, 0), (0, 1, 1, 1, 0), (0.5, 0.5, 3, 3, 3), (1, 0, 4, 4, 1)),
        6000,
    ),
}
_CONVERSIONS = {"hsv": cv2.COLOR_RGB2HSV, "lab": cv2.COLOR_RGB2Lab}


def _shrunk(image: Pixels, pixels: int) -> Pixels:
    height, width = image.shape[:2]
    factor = min((pixels / (width * height)) ** 0.5, 1)
    size = (min(max(round(side * factor), 1), _LONGEST_SIDE) for side in (width, height))
    return resize(image, *size)


def regions(image: Pixels, preset: Preset) -> tuple[Boxes, Doubles]:
    """The boxes of every hierarchy's regions, and the cues that rank them."""
    height, width = image.shape[:2]
    contrast = features.contrast_of(features.blurred(image))
    strategies = [np.divide(strategy, sum(strategy)) for strategy in preset.strategies]
    hierarchies = []
    for space, settings in preset.segmentations.items():
        colours = np.array(cv2.cvtColor(image, _CONVERSIONS[space]) if space in _CONVERSIONS else image, np.uint8)
        smooth = features.blurred(colours)
        edges = segmentation.sorted_edges(smooth)
        bins = features.pixel_bins(colours, smooth)
        for k, min_size in settings:
            labels, count = segmentation.segment(*edges, height, width, float(k), min_size)
            if count > _MOST_REGIONS:  # noise or a fine pattern, which would make grouping slow
                labels, count = segmentation.segment(*edges, height, width, float(k), width * height // _MOST_REGIONS)
            described = features.describe(labels, count, bins)
            borders = features.borders(labels, count, contrast)
            hierarchies += [grouping.group(described, borders, width * height, weights) for weights in strategies]
    return ranking.cues_of(hierarchies, width, height)


def selective_search(
    rgb: ArrayLike, preset: Literal["fast", "quality"] = "fast", seed: int = 0
) -> tuple[Boxes, Floats]:
    """Object proposals for one image: distinct float32 boxes [n, 4] and their scores [n], best first.

    Args:
        rgb: uint8 [H, W, 3], or gray [H, W].
        preset: "fast" gives up to 3,000 boxes, and "quality" 6,000 better ones in about three times as long.
        seed: only breaks near-ties.
    """
    require_choice("preset", preset, PRESETS)
    image = np.asarray(rgb)
    image = np.dstack([image] * 3) if image.ndim == 2 else image
    is_rgb = image.dtype == np.uint8 and image.ndim == 3 and image.shape[2] == 3 and image.size
    require(is_rgb, "rgb", f"{image.dtype} {list(image.shape)}", "a uint8 image [H, W, 3]")
    small = _shrunk(np.require(image, requirements=["C", "W"]), PRESETS[preset].pixels)
    rank = partial(appraisal.rank, small) if preset == "quality" else ranking.rank
    boxes, scores = rank(*regions(small, PRESETS[preset]), seeds.checked(seed), PRESETS[preset].limit)
    full, working = (np.array(shape[1::-1] * 2, np.float64) for shape in (image.shape, small.shape))
    return (boxes * full / working).astype(np.float32), scores
