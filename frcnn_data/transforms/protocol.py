"""`Transform`, the one protocol of every step, and the `Context` that a step is given."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar, NamedTuple

import numpy as np
import xxhash

from ..core import seeds
from ..core.arrays import Doubles, Seeds
from ..geometry.warp import Number
from .scene import Scene

_RNG, _MANY, _PARTNER = -1, -3, -4  # streams of a context's seed; those from 0 are for the steps that it runs


class Context:
    """What a step may know besides its scene. Draw only from here, so that the batch can be reproduced.

    A sampler makes it. To try a step alone, make one with any `seed`, and with `partners`, some scenes,
    if the step needs those.

    Attributes:
        epoch: of the batch that the scene is for.
        class_count: K, so that labels run from 1 to K. It is 0 for images that have no boxes.
        with_masks: whether masks are needed, by the batch or by a step.
        with_rotated_boxes: whether the batch is to have them.
    """

    __slots__ = (
        "_batch_seed",
        "_before",
        "_drawn",
        "_partners",
        "_seed",
        "class_count",
        "epoch",
        "with_masks",
        "with_rotated_boxes",
    )

    def __init__(
        self,
        seed: int | Seeds,
        epoch: int = 0,
        *,
        batch_seed: int = 0,
        partners: Iterable[Scene] | None = None,
        class_count: int = 0,
        with_masks: bool = False,
        with_rotated_boxes: bool = False,
        drawn: int = 0,
    ) -> None:
        self._seed = seed
        self._batch_seed = batch_seed
        self._partners = None if partners is None else iter(partners)
        self._drawn = drawn
        self._before: tuple[Transform, ...] = ()  # the steps that a partner must have been through
        self.epoch = epoch
        self.class_count = class_count
        self.with_masks = with_masks
        self.with_rotated_boxes = with_rotated_boxes

    def uniform(self, low: Number = 0.0, high: Number = 1.0) -> Number:
        """The next draw, from `low` up to and without `high`. A vectorised step gets an array of them."""
        self._drawn += 1
        if isinstance(self._seed, np.ndarray):
            return low + seeds.uniform_each(self._seed, self._drawn - 1) * (high - low)
        return low + seeds.uniform(self._seed, self._drawn - 1) * (high - low)

    def uniforms(self, count: int) -> Doubles:
        """So many draws from 0 up to and without 1, in about the time that one takes."""
        self._drawn += 1
        return seeds.uniforms(seeds.derive(int(self._seed), _MANY, self._drawn), count)

    def batch_uniform(self, name: str) -> float:
        """A draw from 0 up to 1 that the whole batch shares, on every rank. One `name` always gives the same one."""
        return seeds.uniform(seeds.derive(self._batch_seed, xxhash.xxh32_intdigest(name.encode())), 0)

    def rng(self) -> np.random.Generator:
        """A new seeded NumPy generator, for draws of other kinds. Making one takes some 20 microseconds."""
        seed = int(self._seed)
        self._drawn += 1
        return np.random.default_rng(seed if self._drawn == 1 else seeds.derive(seed, _RNG, self._drawn))

    def _for_step(self, seed: int, before: tuple["Transform", ...]) -> "Context":
        context = Context(
            seed,
            self.epoch,
            batch_seed=self._batch_seed,
            partners=self._partners,
            class_count=self.class_count,
            with_masks=self.with_masks,
            with_rotated_boxes=self.with_rotated_boxes,
        )
        context._before = before
        return context

    def run(self, steps: Sequence["Transform"], scene: Scene) -> Scene:
        """`scene` after `steps`, each with draws of its own. It is for a step that is made of others."""
        seed, stream, before = int(self._seed), self._drawn, self._before
        self._drawn += 1
        for number, step in enumerate(steps):
            scene = apply(step, scene, self._for_step(seeds.derive(seed, stream, number), before))
            before += (step,)
        return scene

    def partner(self) -> Scene:
        """Another image, which has been through the steps before this one. The step must set `needs_partners`."""
        if self._partners is None or (scene := next(self._partners, None)) is None:
            raise ValueError(
                "it has no partner. Set `needs_partners = True` on the step, or give `Context(partners=)`."
            )
        self._drawn += 1
        seed = seeds.derive(int(self._seed), _PARTNER, self._drawn)
        return self._for_step(seed, ()).run(self._before, scene) if self._before else scene


class Resizing(NamedTuple):
    """How evaluation is to resize: a sampler's `scales`, or none to keep the size, and its `max_size`.

    A `Letterbox` or a `Stretch` as `square` takes their place, and they then only say about what scale it gives.
    """

    scales: tuple[int, ...]
    max_size: int | None
    square: "Transform | None" = None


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
    needs_partners: ClassVar[bool] = False  # whether it calls `context.partner()`
    needs_masks: ClassVar[bool] = False  # whether the roidb must have masks
    runs_other_code: ClassVar[bool] = False  # if so, a ValueError is not taken to be about its own settings

    @abstractmethod
    def __call__(self, scene: Scene, context: Context) -> Scene:
        """The scene after this step. It must depend on nothing but its arguments and the step's own settings."""

    def evaluation_resizing(self, before: Resizing | None) -> Resizing | None:
        """How `like=` is to resize, so that objects come at the scale that training sees.

        A step that calls `scene.sized()` must override it. `before` is what earlier steps said, if any did.
        """
        return before

    def inner_steps(self) -> Sequence["Transform"]:
        """The steps that it may run, if it is made of others."""
        return ()

    def largest_zoom(self) -> float:
        """How many times larger than in evaluation it may show an image. It is a hint for speed.

        A JPEG that partners share is decoded once, at the size that this asks for. A use that needs more decodes again.
        """
        return 1.0


class FixesSize(Transform):
    """A step that fixes the size without resizing, so that evaluation keeps the scale that it was given."""

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        return before or Resizing((), None)


def apply(transform: Transform, scene: Scene, context: Context) -> Scene:
    """One step, which any error about its settings or its result names."""
    try:
        result = transform(scene, context)
    except ValueError as error:
        if type(error) is not ValueError or transform.runs_other_code:
            raise
        raise ValueError(f"{transform!r}: {error}") from error
    if not isinstance(result, Scene):
        raise ValueError(f"{type(transform).__name__} must return a Scene, not {type(result).__name__}.")
    return result
