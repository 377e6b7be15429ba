"""Steps that are made of others: by chance, by choice, or by epoch."""

from abc import abstractmethod
from bisect import bisect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import numpy as np

from ..core.errors import require, require_int, require_number, several
from .chain import Steps, as_transforms, evaluation_resizing
from .protocol import Context, Resizing, Transform
from .scene import Scene


class Compound(Transform):
    """A step that runs others."""

    runs_other_code = True

    @abstractmethod
    def inner_steps(self) -> Sequence[Transform]:
        """The steps that it may run."""

    def __call__(self, scene: Scene, context: Context) -> Scene:
        return context.run(self.inner_steps(), scene)

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        return evaluation_resizing(self.inner_steps(), before)


class _Sometimes(Compound):
    """Runs its `steps`, or leaves the scene as it is."""

    steps: Steps

    def _check_steps(self) -> None:
        object.__setattr__(self, "steps", several(self.steps))
        require(self._transforms, "steps", self.steps, "a step, or a list of them")

    @cached_property
    def _transforms(self) -> tuple[Transform, ...]:
        return as_transforms(self.steps, "steps")

    def inner_steps(self) -> Sequence[Transform]:
        return self._transforms


@dataclass(frozen=True)
class Maybe(_Sometimes):
    """Run some steps on a share of the images.

    Args:
        probability: from 0 to 1.
        steps: a step or a list of them, of any kind that `augment=` takes. They run together or not at all.
    """

    probability: float
    steps: Steps

    def __post_init__(self) -> None:
        require_number("probability", self.probability, 0, 1)
        self._check_steps()

    def __call__(self, scene: Scene, context: Context) -> Scene:
        return context.run(self._transforms, scene) if context.uniform() < self.probability else scene

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        """As most images are."""
        return super().evaluation_resizing(before) if self.probability >= 0.5 else before


@dataclass(frozen=True)
class During(_Sometimes):
    """Run some steps in a range of epochs. It goes by the epoch that a batch is for, however early that is made.

    Args:
        steps: a step or a list of them, of any kind that `augment=` takes.
        start: the first epoch with them, counted from 0.
        stop: the first epoch without them again. None never stops.
    """

    steps: Steps
    start: int = 0
    stop: int | None = None

    def __post_init__(self) -> None:
        require_int("start", self.start, 0)
        if self.stop is not None:
            require_int("stop", self.stop, self.start)
        self._check_steps()

    def __call__(self, scene: Scene, context: Context) -> Scene:
        is_on = self.start <= context.epoch and (self.stop is None or context.epoch < self.stop)
        return context.run(self._transforms, scene) if is_on else scene

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        """As the last epochs are."""
        return super().evaluation_resizing(before) if self.stop is None else before


@dataclass(frozen=True)
class OneOf(Compound):
    """Run one of some choices, drawn for each image. `like=` follows the likeliest, or the first.

    Args:
        steps: the choices. Each is a step or a list of them; an empty list does nothing.
        weights: how likely each is, on any scale. By default they are equal.
    """

    steps: Sequence[Steps]
    weights: Sequence[float] | None = None

    def __post_init__(self) -> None:
        require(isinstance(self.steps, tuple | list) and self.steps, "steps", self.steps, "a list of choices")
        object.__setattr__(self, "steps", tuple(map(several, self.steps)))
        count = len(self._choices)
        if self.weights is not None:
            weights = tuple(require_number("weights", weight) for weight in np.ravel(self.weights).tolist())
            require(len(weights) == count and any(weights), "weights", self.weights, f"{count} numbers, not all 0")
            object.__setattr__(self, "weights", weights)

    @cached_property
    def _choices(self) -> list[tuple[Transform, ...]]:
        return [as_transforms(choice, "steps") for choice in self.steps]

    def inner_steps(self) -> Sequence[Transform]:
        return list(chain(*self._choices))

    def __call__(self, scene: Scene, context: Context) -> Scene:
        ends = list(accumulate(self.weights or [1] * len(self._choices)))
        return context.run(self._choices[bisect(ends, context.uniform(0, ends[-1]))], scene)

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        return evaluation_resizing(self._choices[int(np.argmax(self.weights or [1]))], before)
