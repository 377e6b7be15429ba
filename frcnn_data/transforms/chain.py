"""Turns what users list as steps into transforms, and says what a chain of them needs."""

from collections.abc import Iterator, Sequence

from ..core.errors import require, several
from ..images.normalize import Normalize
from .albumentations import AlbumentationsStep, is_albumentations
from .function import Function, FunctionStep
from .protocol import Resizing, Transform
from .torchvision import TorchvisionStep, is_torchvision

Step = Transform | Function
Steps = Step | Sequence[Step]


def as_transform(step: Step, key: str) -> Transform:
    """`key` names the setting in an error."""
    if isinstance(step, Transform):
        return step
    require(
        not isinstance(step, Normalize | str), key, step, "without normalisation, which is the sampler's `normalize`"
    )
    expected = "a Transform such as Flip(), a function of (sample, rng), or a v2 or albumentations pipeline"
    require(callable(step) and not isinstance(step, type), key, step, expected)
    if is_albumentations(step):
        return AlbumentationsStep(step)
    return TorchvisionStep(step) if is_torchvision(step) else FunctionStep(step)


def as_transforms(steps: Steps | None, key: str) -> tuple[Transform, ...]:
    """One step, or a list of them."""
    listed: tuple[Step, ...] = several(steps)  # type: ignore[assignment]
    return tuple([as_transform(step, key) for step in listed])


def every_step(transforms: Sequence[Transform]) -> Iterator[Transform]:
    """With those that they are made of."""
    for transform in transforms:
        yield transform
        yield from every_step(transform.inner_steps())


def reason_against_threads(transforms: Sequence[Transform]) -> str | None:
    return next(filter(None, (step.not_on_threads for step in every_step(transforms))), None)


def evaluation_resizing(transforms: Sequence[Transform], before: Resizing | None = None) -> Resizing | None:
    for transform in transforms:
        before = transform.evaluation_resizing(before)
    return before
