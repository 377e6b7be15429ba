"""What every batch class shares."""

import copy
import dataclasses
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ..core.nested import Nested, is_tensor, map_arrays

if TYPE_CHECKING:
    import torch

    Tensor = torch.Tensor
    Device = str | torch.device
else:
    Tensor = Device = Any  # importing torch takes seconds, and samplers do not need it


def delivered(array: object) -> Any:
    """Marks an array or canvas that a sampler puts where the loader will deliver a tensor."""
    return array


class Batch(Nested):
    """The base of dataclasses whose first field is the pixels."""

    plain_fields: ClassVar[frozenset[str]] = frozenset()  # those that hold no arrays

    def map_arrays(self, function: Callable[[Any], Any]) -> Self:
        plain = self.plain_fields
        result = object.__new__(type(self))
        result.__dict__ = {
            key: item if key in plain else map_arrays(function, item) for key, item in vars(self).items()
        }
        return result

    def __repr__(self) -> str:
        shapes = (f"{name}={list(value.shape)}" for name, value in vars(self).items() if hasattr(value, "shape"))
        return f"{type(self).__name__}({', '.join(shapes)})"

    def to(self, device: Device, non_blocking: bool = False) -> Self:
        """A copy with every tensor on `device`."""
        return self.map_arrays(
            lambda leaf: leaf.to(device=device, non_blocking=non_blocking) if is_tensor(leaf) else leaf
        )

    def pin_memory(self) -> Self:
        """A copy with every tensor in pinned memory."""
        return self.map_arrays(lambda leaf: leaf.pin_memory() if is_tensor(leaf) else leaf)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        # Lightning rewrites a dataclass by deep-copying it with its fields already in the memo, and then setting each.
        is_being_rewritten = all(id(getattr(self, name)) in memo for name in _field_names(type(self)))
        result = object.__new__(_guarded(type(self)) if is_being_rewritten else type(self))
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result


def _field_names(kind: Any) -> list[str]:
    return [field.name for field in dataclasses.fields(kind)]


def _unrounded(old: Any, new: Any) -> Any:
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(_unrounded, old, new))
    is_rounded = is_tensor(old) and is_tensor(new) and new.is_floating_point() and new.itemsize < old.itemsize
    return old.to(new.device) if is_rounded else new


@cache
def _guarded(kind: Any) -> Any:
    """`kind` for one round of assignments, in which only the pixels may lose precision.

    Lightning's half precisions cast every field of a dataclass. That suits pixels, and would ruin boxes: 517.7
    becomes 516.
    """
    pixels, *_, last = _field_names(kind)

    def assign(batch: Batch, name: str, value: object) -> None:
        vars(batch)[name] = value if name == pixels else _unrounded(vars(batch).get(name), value)
        if name == last:
            object.__setattr__(batch, "__class__", kind)

    return type(kind.__name__, (kind,), {"__setattr__": assign})
