"""Arrays nested in tuples, lists, dicts and dataclasses, as batches and indexed data hold them."""

import copy
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from .arrays import Array

_PLAIN = frozenset({int, float, str, bool, type(None)})


class Nested(ABC):
    """A class that maps its own arrays, faster than a walk over all its fields would."""

    @abstractmethod
    def map_arrays(self, function: Callable[[Any], Any]) -> Self:
        """A copy, with `function` applied to each array in it."""


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of `value`'s structure, with `function` applied to each array, tensor and canvas in it."""
    kind = type(value)
    if kind is np.ndarray:
        return function(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return [map_arrays(function, item) for item in value]
    if hasattr(value, "__array__"):
        return function(value)
    if isinstance(value, list | tuple):
        items = [map_arrays(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else kind(items)  # `_make` is a named tuple's
    if isinstance(value, Nested):
        return value.map_arrays(function)
    if isinstance(value, Mapping):
        return {key: map_arrays(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(result, field.name, map_arrays(function, getattr(value, field.name)))  # it may be frozen
        return result
    return value


def is_tensor(value: object) -> bool:
    """Asked without importing torch, which takes seconds."""
    return hasattr(value, "detach")


def as_numpy(values: Any) -> Array:
    """An array, a list, or a tensor on any device. Half precisions become float32."""
    if is_tensor(values):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def beside(tensor: Any, values: Any) -> Any:
    """A few `values` as a tensor on the device of `tensor`. A plain copy would wait for all that a GPU has queued."""
    import torch

    own = values if is_tensor(values) else torch.tensor(values, device="cpu")
    return own.to(tensor.device, non_blocking=tensor.is_cuda)


def arrays_in(value: object) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, value)
    return found
