"""Batches: arrays nested in tuples, lists, dicts, dataclasses and this package's batch classes."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np

from .arrays import Array


class Batch:
    """Fields are attributes. A sampler fills them with NumPy arrays, and the loader delivers tensors.

    Subclasses are dataclasses with one field, the pixels. Lightning's half precisions cast every dataclass
    field, which suits pixels and would ruin boxes (517.7 becomes 516).
    """

    plain_fields: ClassVar[frozenset[str]] = frozenset()  # those that hold no arrays

    def __init__(self, **fields: Any) -> None:
        self.__dict__ = fields

    def __repr__(self) -> str:
        shapes = (f"{name}={list(value.shape)}" for name, value in vars(self).items() if hasattr(value, "shape"))
        return f"{type(self).__name__}({', '.join(shapes)})"

    def to(self, device: Any, non_blocking: bool = False) -> Self:
        return map_arrays(lambda tensor: tensor.to(device=device, non_blocking=non_blocking), self)  # type: ignore[no-any-return]

    def pin_memory(self) -> Self:
        return map_arrays(lambda tensor: tensor.pin_memory(), self)  # type: ignore[no-any-return]


def map_arrays(function: Callable[[Any], Any], value: Any) -> Any:
    """A copy of `value`'s structure, with `function` applied to each array, tensor and canvas in it."""
    if hasattr(value, "__array__"):
        return function(value)
    if isinstance(value, Batch):
        plain = value.plain_fields
        return type(value)(**{k: v if k in plain else map_arrays(function, v) for k, v in vars(value).items()})
    if isinstance(value, list | tuple):
        items = [map_arrays(function, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {key: map_arrays(function, item) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        result = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(result, field.name, map_arrays(function, getattr(value, field.name)))
        return result
    return value


def as_numpy(values: Any) -> Array:
    """An array, a list, or a tensor on any device. Half precisions become float32."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values
    return np.asarray(values)


def arrays_in(value: Any) -> list[Any]:
    found: list[Any] = []
    map_arrays(found.append, value)
    return found
