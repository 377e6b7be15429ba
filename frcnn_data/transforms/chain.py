"""Turns what users list as steps into transforms, and runs them."""

from collections.abc import Sequence

from ..core.errors import require
from ..images.normalize import Normalize
from .function import Function, FunctionStep
from .protocol import Context, Transform
from .scene import Scene
from .torchvision import TorchvisionStep, is_torchvision

Step = Transform | Function


def as_transform(step: Step, key: str) -> Transform:
    """`key` names the setting in an error."""
    if isinstance(step, Transform):
        return step
    require(
        not isinstance(step, Normalize | str), key, step, "without normalisation, which is the sampler's `normalize`"
    )
    expected = "a Transform such as Flip(), a function of (sample, rng), or a torchvision v2 transform"
    require(callable(step) and not isinstance(step, type), key, step, expected)
    return TorchvisionStep(step) if is_torchvision(step) else FunctionStep(step)


def reason_against_threads(transforms: Sequence[Transform]) -> str | None:
    return next(filter(None, (transform.not_on_threads for transform in transforms)), None)


def apply(transform: Transform, scene: Scene, context: Context) -> Scene:
    """One step, which any error about its settings or its result names."""
    try:
        result = transform(scene, context)
    except ValueError as error:
        if type(error) is not ValueError or isinstance(transform, FunctionStep | TorchvisionStep):
            raise
        raise ValueError(f"{transform!r}: {error}") from error
    if not isinstance(result, Scene):
        raise ValueError(f"{type(transform).__name__} must return a Scene, not {type(result).__name__}.")
    return result
