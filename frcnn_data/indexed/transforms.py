"""Steps for labelled images. They only move a window, for many images at once; pixels are written once, at the end."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np

from ..core import seeds, stages
from ..core.errors import DataError, require, require_int, require_number
from ..core.kernels import Array
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalization, Normalize, normalization
from ..images.window import Window
from .sources import Run


class _Layout:
    """`content` is what is left of the picture. Around it is black as far as `frame`, then zero after normalisation."""

    def __init__(self, run: Run, item_seeds: Array) -> None:
        self.window = Window.whole(run.widths, run.heights)
        self.content: tuple[Any, ...] = (0, 0, run.widths, run.heights)
        self.frame: tuple[Any, ...] | None = None
        self._seeds, self._draws = item_seeds, 0

    def draw(self) -> Array:
        self._draws += 1
        return seeds.uniform_each(self._seeds, self._draws)

    def crop(self, left: Any, top: Any, width: Any, height: Any) -> None:
        """May overhang, which pads."""
        seen = self.window.extent()

        def within(corners: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(np.minimum(np.maximum(corners[i], seen[i % 2]), seen[2 + i % 2]) for i in range(4))

        self.content, self.frame = within(self.content), self.frame and within(self.frame)
        self.window = self.window.cropped(left, top, width, height)


@dataclass(frozen=True)
class Scale:
    """Resize so that the shorter side is `size`."""

    size: int

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def apply(self, layout: _Layout) -> None:
        width, height = layout.window.width, layout.window.height
        shorter = np.minimum(width, height)
        layout.window = layout.window.resized(self.size * width // shorter, self.size * height // shorter)


@dataclass(frozen=True)
class Pad:
    """Add `pixels` on every side: black before `Normalize`, zero after it."""

    pixels: int

    def __post_init__(self) -> None:
        require_int("pixels", self.pixels, 0)

    def apply(self, layout: _Layout) -> None:
        margin, window = self.pixels, layout.window
        layout.crop(-margin, -margin, window.width + 2 * margin, window.height + 2 * margin)


@dataclass(frozen=True)
class RandomCrop:
    """A square from anywhere in the image and its `padding`, which is as `Pad`'s. A smaller image is padded."""

    size: int
    padding: int = 0

    def __post_init__(self) -> None:
        require_int("size", self.size)
        require_int("padding", self.padding, 0)

    def apply(self, layout: _Layout) -> None:
        def start(side: Any) -> Any:
            slack = side + 2 * self.padding - self.size
            return np.floor(layout.draw() * (abs(slack) + 1)) + (np.minimum(slack, 0) - self.padding)

        layout.crop(start(layout.window.width), start(layout.window.height), self.size, self.size)


@dataclass(frozen=True)
class CenterCrop:
    """The central square. A smaller image is padded."""

    size: int

    def __post_init__(self) -> None:
        require_int("size", self.size)

    def apply(self, layout: _Layout) -> None:
        def start(side: Any) -> Any:  # rounded as torchvision does
            return np.where(side >= self.size, np.rint((side - self.size) / 2), np.trunc((side - self.size) / 2))

        layout.crop(start(layout.window.width), start(layout.window.height), self.size, self.size)


@dataclass(frozen=True)
class Flip:
    """Mirror left and right."""

    probability: float = 0.5

    def __post_init__(self) -> None:
        require_number("probability", self.probability, 0, 1)

    def apply(self, layout: _Layout) -> None:
        layout.window = layout.window.flipped(layout.draw() < self.probability)


Geometry = Scale | Pad | RandomCrop | CenterCrop | Flip
Step = Geometry | Normalization


class Pipeline:
    def __init__(self, steps: Sequence[Step] = ()) -> None:
        self.steps: list[Geometry | Normalize] = []
        for step in filter(None, steps):
            names = ", ".join(kind.__name__ for kind in get_args(Geometry))
            require(isinstance(step, Geometry | Normalize | str), "a step", step, f"one of {names} or Normalize")
            require(step != Normalize(), "Normalize", step, "given a mean and std, such as train.pixel_stats()")
            self.steps.append(step if isinstance(step, Geometry) else normalization(step))  # type: ignore[arg-type]
        found = [step for step in self.steps if isinstance(step, Normalize)]
        require(len(found) <= 1, "steps", steps, "normalised once at most")
        self.normalize = found[0] if found else None

    def _layout(self, run: Run, item_seeds: Array) -> _Layout:
        layout = _Layout(run, item_seeds)
        for step in self.steps:
            if isinstance(step, Normalize):
                layout.frame = layout.window.extent()
            else:
                step.apply(layout)
        return layout

    def run(self, runs: Iterable[Run], item_seeds: Array, allocate: Allocate) -> Canvas:
        canvas, slot = None, 0
        for run in runs:
            layout = self._layout(run, item_seeds[slot : slot + run.count])
            widths, heights = np.ravel(layout.window.width), np.ravel(layout.window.height)
            if canvas is None:
                shape = len(item_seeds), run.channels, int(heights[0]), int(widths[0])
                canvas = Canvas(allocate, shape, self.normalize)
            if (odd := (widths != shape[3]) | (heights != shape[2]) | (run.channels != shape[1])).any():
                row = int(odd.argmax())
                raise DataError(
                    f"{run.name(row)} comes out as {widths[row % len(widths)]}x{heights[row % len(heights)]}x"
                    f"{run.channels}, but its batch is {shape[3]}x{shape[2]}x{shape[1]}. A crop gives images one size."
                )
            placements = layout.window.placements(run.count, layout.content, layout.frame)
            stages.charge("sample")
            run.paint(canvas, slot, placements)
            slot += run.count
        assert canvas is not None
        return canvas
