"""The steps that a config can name."""

import dataclasses
import importlib
import inspect
import pkgutil
from collections.abc import Iterator

from .. import transforms
from ..transforms.bridge import Bridge
from ..transforms.function import FunctionStep
from ..transforms.protocol import Transform


def _descendants(kind: type[object]) -> Iterator[type[object]]:
    for child in kind.__subclasses__():
        yield child
        yield from _descendants(child)


def step_types() -> list[type]:
    """Every dataclass that is a `Transform`: those in `transforms/`, and any that the user has imported."""
    for module in pkgutil.iter_modules(transforms.__path__):
        importlib.import_module(f"{transforms.__name__}.{module.name}")
    kinds = [
        kind for kind in _descendants(Transform) if dataclasses.is_dataclass(kind) and not inspect.isabstract(kind)
    ]
    own = {kind.__name__: kind for kind in kinds if kind.__module__.startswith(transforms.__name__)}
    # A class that a notebook has defined again comes later, and wins. Ours keep their names.
    by_name = {kind.__name__: kind for kind in kinds} | own
    return [kind for _, kind in sorted(by_name.items()) if not issubclass(kind, FunctionStep | Bridge)]
