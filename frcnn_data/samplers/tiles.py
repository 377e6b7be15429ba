"""`Tiles`: windows of large images at their full resolution."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..core import seeds
from ..core.arrays import Indices, Sizes
from ..core.errors import require, require_int, require_number
from ..geometry import grid
from ..geometry.grid import Box
from ..transforms.scene import Scene, rounded_size
from ..transforms.window import window_of


def _start(low: float, high: float, side: int, size: int, draw: float) -> int:
    """Of a window that holds the span from `low` to `high`, or lies within it if that is longer."""
    first, last = sorted((int(np.ceil(high)) - size, int(low)))
    first, last = (min(max(start, 0), max(side - size, 0)) for start in (first, last))
    return first + int(draw * (last - first + 1))


@dataclass(frozen=True)
class Tiles:
    """For `tiles=`: each item is a window of an image at its full resolution. It replaces `scales` and `max_size`.

    Evaluation covers each image with a grid of them. Training draws about as many, at random.

    Args:
        size: a tile's side. A smaller image is padded to it.
        overlap: the share of that which neighbours in the grid have in common. An object that is smaller shows whole.
        whole: whether each image also comes once whole, shrunk to a tile, for objects that are larger than one.
        background: the share of training windows that may fall anywhere. Each of the others holds a random object.
        least_shown: for `RoiSampler`, an object with less than this share of its box in the window is ignored. The
            other samplers keep it, clipped, since their models would take it for background.
    """

    size: int = 512
    overlap: float = 0.2
    whole: bool = False
    background: float = 0.2
    least_shown: float = 0.5

    def __post_init__(self) -> None:
        require_int("size", self.size, 8)
        require_number("overlap", self.overlap, 0, 0.9)
        require(isinstance(self.whole, bool), "whole", self.whole, "True or False")
        require_number("background", self.background, 0, 1)
        require_number("least_shown", self.least_shown, 0, 1)

    def counts(self, sizes: Sizes) -> Indices:
        """How many evaluation gives of each image, whose widths and heights are `sizes` [N, 2]."""
        counts = grid.tile_counts(sizes, self.size, self.overlap)
        return counts + (self.whole & (counts > 1))

    def _cut(self, scene: Scene, box: Box | None, for_rois: bool = False) -> Scene:
        """None is for the whole image."""
        window = window_of(scene, box or (0, 0, scene.width, scene.height), self.least_shown * for_rois)
        factor = self.size / max(window.width, window.height)
        return window.resize(*rounded_size(window.width * factor, window.height * factor)) if factor < 1 else window

    def numbered(self, scene: Scene, number: int) -> Scene:
        """One of evaluation's, from a whole image's scene."""
        return self._cut(scene, grid.tile_box(scene.width, scene.height, self.size, self.overlap, number))

    def all_of(self, scene: Scene) -> Iterator[Scene]:
        """Evaluation's, in order."""
        return (self.numbered(scene, number) for number in range(self._count_of(scene)))

    def _count_of(self, scene: Scene) -> int:
        return self.counts(np.array([(scene.width, scene.height)])).item()

    def _around(self, scene: Scene, box: list[float], x_draw: float, y_draw: float) -> Box:
        left = _start(box[0], box[2], scene.width, self.size, x_draw)
        top = _start(box[1], box[3], scene.height, self.size, y_draw)
        return left, top, min(left + self.size, scene.width), min(top + self.size, scene.height)

    def drawn(self, scene: Scene, seed: int, for_rois: bool) -> Scene:
        """One of training's, likewise."""
        whole_draw, kind_draw, object_draw, *place = seeds.uniforms(seed, 5).tolist()
        if self.whole and whole_draw * self._count_of(scene) < 1:
            return self._cut(scene, None)
        count = scene.objects.truth_count
        if kind_draw < self.background or not count:
            window = self._cut(scene, self._around(scene, [0, 0, scene.width, scene.height], *place), for_rois)
            if not (for_rois and count) or window.objects.truth_count or len(window.proposals):  # else it has no ROIs
                return window
        chosen = scene.objects.source_boxes[int(object_draw * count)].tolist()
        return self._cut(scene, self._around(scene, chosen, *place), for_rois)
