"""An item's partners: the images that its own slot of the batch held in the last few steps.

A rank keeps its slots whatever the world size, so it has only just decoded them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle

import numpy as np
from msgspec.structs import replace

from ..core import seeds
from ..images.recent import PARTNER_STEPS, Reuse
from ..transforms.chain import evaluation_resizing
from ..transforms.protocol import Resizing, Transform
from ..transforms.scene import Scene
from .protocol import Draw

_DEAL = 2  # a stream of an item's seed
_MOST_SIDE = 2048  # of the pictures that room is made for


class Partners:
    """The partners of a sampler whose `steps` mix images, and which evaluates by `resizing`."""

    def __init__(self, resizing: Resizing, steps: Sequence[Transform]) -> None:
        self._zoom = math.prod(max(step.largest_zoom(), 1) for step in steps)
        # A mosaic says how large its tiles are, also if it has ended before evaluation takes its size.
        resizing = evaluation_resizing([step for step in steps if step.needs_partners]) or resizing
        self._shorter = max(resizing.scales, default=math.inf)
        self._longer = resizing.max_size or math.inf
        side = min(self._longer, 2 * self._shorter) * self._zoom
        self._room = 3 * int(min(side, _MOST_SIDE)) ** 2

    def reuse(self, size: tuple[int, int], age: int) -> Reuse:
        """For an image of that size, which its slot held so many steps ago."""
        factor = min(self._shorter / min(size), self._longer / max(size))
        return Reuse(PARTNER_STEPS - age, 1 / (factor * self._zoom), self._room)

    def of(self, item: Draw, scene_at: Callable[[Draw, int], Scene]) -> Iterator[Scene]:
        """Without end, in a seeded order. None comes twice until all have come. `scene_at` takes an age."""
        draws = seeds.uniforms(seeds.derive(item.seed, _DEAL, 0), len(item.earlier)).tolist()
        for _, age in cycle(sorted(zip(draws, range(1, len(draws) + 1), strict=True))):
            scene = scene_at(item, age)
            if len(proposals := scene.proposals):  # a batch's `proposal_index` is about the item's own image
                scene = replace(scene, proposals=replace(proposals, stored_rows=np.full(len(proposals), -1)))
            yield scene
