"""What a training sampler says that inference must repeat."""

from collections.abc import Mapping
from typing import Any, Protocol, runtime_checkable

from .errors import require

Description = dict[str, Any]  # plain JSON


@runtime_checkable
class Describes(Protocol):
    def describe(self) -> Description: ...


def description_of(like: Describes | Mapping[str, Any] | None) -> Description:
    require(isinstance(like, Describes | Mapping | None), "like", like, "a sampler, or its describe()")
    return like.describe() if isinstance(like, Describes) else dict(like or {})
