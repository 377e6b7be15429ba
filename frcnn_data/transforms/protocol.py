"""`Transform`, the one protocol of every step, and the `Context` that a step is given."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from ..core import seeds
from ..core.arrays import Seeds
from ..geometry.warp import Number
from .scene import Scene


class Context:
    """What a step may know besides its scene. Draw only from here, so that the batch can be reproduced.

    Attributes:
        epoch: of the batch that the scene is for.
        class_count: K, so that labels run from 1 to K. It is 0 for images that have no boxes.
        with_masks: whether the batch will hold masks.
    """

    __slots__ = ("_drawn", "_seed", "class_count", "epoch", "with_masks")

    def __init__(
        self, seed: int | Seeds, epoch: int = 0, *, class_count: int = 0, with_masks: bool = False, drawn: int = 0
    ) -> None:
        self._seed = seed
        self._drawn = drawn
        self.epoch = epoch
        self.class_count = class_count
        self.with_masks = with_masks

    def uniform(self, low: Number = 0.0, high: Number = 1.0) -> Number:
        """The next draw, from `low` up to and without `high`. A vectorised step gets an array of them."""
        self._drawn += 1
        if isinstance(self._seed, np.ndarray):
            return low + seeds.uniform_each(self._seed, self._drawn - 1) * (high - low)
        return low + seeds.uniform(self._seed, self._drawn - 1) * (high - low)

    def rng(self) -> np.random.Generator:
        """A new seeded NumPy generator, for draws of other kinds. Making one takes some 20 microseconds."""
        seed = int(self._seed)
        self._drawn += 1
        return np.random.default_rng(seed if self._drawn == 1 else seeds.derive(seed, -1, self._drawn))


class Resizing(NamedTuple):
    """How evaluation is to resize: a sampler's `scales`, or none to keep the size, and its `max_size`."""

    scales: tuple[int, ...]
    max_size: int | None


class Transform(ABC):
    """A step of augmentation. Subclass it, and implement `__call__(scene, context)`, which returns a scene.

    Any step works in a sampler's `augment=` and in indexed data's `.transform()`. Steps run in the order written,
    and fold into one resampling. Make yours a frozen dataclass: threads share it, its fields go into a saved
    state's fingerprint, and a config can then name it, once its module is imported.

    >>> @dataclass(frozen=True)
    ... class Border(Transform):
    ...     most: int = 20
    ...
    ...     def __call__(self, scene, context):
    ...         margin = int(context.uniform(0, self.most + 1))
    ...         return scene.crop(-margin, -margin, scene.width + 2 * margin, scene.height + 2 * margin, fill=255)
    """

    # A step that only resizes, crops and flips may say so, if it is written to take arrays as it does numbers.
    # Small labelled images then go through it hundreds at a time, as one scene whose sizes and draws are arrays.
    is_vectorised: ClassVar[bool] = False
    not_on_threads: ClassVar[str | None] = None  # a reason to refuse threads as workers

    @abstractmethod
    def __call__(self, scene: Scene, context: Context) -> Scene:
        """The scene after this step. It must depend on nothing but its arguments and the step's own settings."""

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        """How `like=` is to resize, so that objects come at the scale that training sees.

        A step that calls `scene.sized()` must override it. `before` is what earlier steps said, if any did.
        """
        return before


class FixesSize(Transform):
    """A step that fixes the size without resizing, so that evaluation keeps the scale that it was given."""

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        return before or Resizing((), None)
