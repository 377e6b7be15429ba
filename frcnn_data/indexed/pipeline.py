"""Runs `.transform()`'s steps over a batch's images, and paints them."""

from collections.abc import Iterable, Sequence

import numpy as np

from ..core import stages
from ..core.arrays import Seeds
from ..core.errors import DataError, require
from ..core.naming import described
from ..geometry.view import View
from ..images.canvas import Allocate, Canvas
from ..images.layer import Layer
from ..images.normalize import Normalization, Normalize, normalization
from ..images.render import paint_layers, placements_of
from ..transforms.chain import Step, as_transform, every_step, reason_against_threads
from ..transforms.protocol import Context, Transform, apply
from ..transforms.scene import Scene
from .groups import Group

PipelineStep = Step | Normalization
_FIRST_DRAW = 1  # the steps share an item's draws, from this one on


class _Normalized(Transform):
    """Stands where `Normalize` was. The kernel normalises last, so all that its place decides is the padding."""

    is_vectorised = True

    def __call__(self, scene: Scene, context: Context) -> Scene:
        return scene.replace(padding=None)


class _Batch:
    """What a batch's images share. Its canvas takes its size from the first, and holds the others to it."""

    def __init__(self, count: int, allocate: Allocate, normalize: Normalize | None, epoch: int, seed: int) -> None:
        self._count = count
        self._allocate = allocate
        self._normalize = normalize
        self._epoch = epoch
        self._seed = seed
        self.canvas: Canvas | None = None

    def context(self, item_seed: int | Seeds) -> Context:
        return Context(item_seed, self._epoch, batch_seed=self._seed, drawn=_FIRST_DRAW)

    def canvas_for(self, scene: Scene, group: Group, first_row: int) -> Canvas:
        """`scene` is one image of `group`, or all of them at once."""
        least = scene.least_canvas
        for row, (width, height) in enumerate(np.broadcast(scene.width, scene.height)):
            shape = scene.channels, max(int(height), least), max(int(width), least)
            if self.canvas is None:
                self.canvas = Canvas(self._allocate, (self._count, *shape), self._normalize)
            if shape != self.canvas.array.shape[1:]:
                found, wanted = ("{2}x{1}x{0}".format(*sides) for sides in (shape, self.canvas.array.shape[1:]))
                name = group.name(first_row + row)
                raise DataError(
                    f"{name} comes out as {found}, but its batch is {wanted}. A crop gives images one size."
                )
        assert self.canvas is not None
        stages.charge("sample")
        return self.canvas


class Pipeline:
    """Steps, of which one at most is a normalisation."""

    def __init__(self, steps: Sequence[PipelineStep] = ()) -> None:
        self.steps: list[Step | Normalize] = []
        self.normalize: Normalize | None = None
        self._transforms: list[Transform] = []
        for step in steps:
            if isinstance(step, Normalize | str):
                require(step != Normalize(), "Normalize", step, "given a mean and std, such as train.pixel_stats()")
                require(self.normalize is None, "steps", steps, "normalised once at most")
                self.normalize = normalization(step)
                self.steps.append(self.normalize or Normalize())
                self._transforms.append(_Normalized())
            elif step is not None:
                self._transforms.append(as_transform(step, "a step"))
                self.steps.append(step)
        for transform in every_step(self._transforms):
            expected = "for one image. Only a detection sampler can join the labels of several"
            require(not transform.needs_partners, "A step of labelled images", transform, expected)
        self.description = described(self.steps)  # now, before a step can change as it runs
        self.not_on_threads = reason_against_threads(self._transforms)

    def _transformed(self, scene: Scene, context: Context) -> Scene:
        for transform in self._transforms:
            scene = apply(transform, scene, context)
        return scene.zoomed()

    def _paint_together(self, group: Group, item_seeds: Seeds, batch: _Batch, first_slot: int) -> None:
        """One scene stands for the whole group: its sizes and draws are arrays, and its image is only the first."""
        first = group.image(0)
        layer = Layer(first, View((group.widths, group.heights)))
        scene = Scene(width=group.widths, height=group.heights, layers=(layer,), channels=first.channels)
        scene = self._transformed(scene, batch.context(item_seeds))
        *backdrops, image = scene.layers
        is_plain = (
            len(backdrops) < 2
            and image.content is first
            and image.view.is_upright
            and not (image.recolours or image.adjustments)
        )
        require(is_plain, "is_vectorised", True, "false for a step that does more than resize, crop and flip")
        backdrop = backdrops[0] if backdrops else None
        placements = placements_of(
            image.view, backdrop.view if backdrop else None, scene.width, scene.height, len(group)
        )
        canvas = batch.canvas_for(scene, group, 0)
        group.paint(canvas, first_slot, placements, backdrop.colour(scene.channels) if backdrop else ())

    def _paint_each(self, group: Group, item_seeds: Seeds, batch: _Batch, first_slot: int) -> None:
        for row, seed in enumerate(item_seeds.tolist()):
            scene = self._transformed(Scene.of(group.image(row)), batch.context(seed))
            paint_layers(batch.canvas_for(scene, group, row), first_slot + row, scene.layers, scene.width, scene.height)

    def run(
        self, groups: Iterable[Group], item_seeds: Seeds, allocate: Allocate, epoch: int = 0, batch_seed: int = 0
    ) -> Canvas:
        """All of `groups`' images, which have a seed each, as one batch."""
        is_vectorised = all(transform.is_vectorised for transform in self._transforms)
        paint = self._paint_together if is_vectorised else self._paint_each
        batch = _Batch(len(item_seeds), allocate, self.normalize, epoch, batch_seed)
        slot = 0
        for group in groups:
            paint(group, item_seeds[slot : slot + len(group)], batch, slot)
            slot += len(group)
        assert batch.canvas is not None
        return batch.canvas
