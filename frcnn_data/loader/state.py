"""A loader's saved position."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ..core.documents import to_json
from ..core.errors import brief, require, require_int
from ..core.naming import Json, agrees_by_name
from .job import Position

State = dict[str, Any]  # plain JSON
FORMAT = 2
_KEYS = ("format", "epoch", "step", "seed", "fingerprint")
_NOT_IN_FORMAT_1 = ("levels", "bands", "load")


def _with_sorted_sets(value: object) -> object:
    """A set's order differs from one process to the next."""
    if isinstance(value, Mapping):
        return {key: _with_sorted_sets(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_sorted_sets(item) for item in value]
    return sorted(value, key=to_json) if isinstance(value, set | frozenset) else value


def _plain(fingerprint: Mapping[str, object]) -> dict[str, Json]:
    plain: dict[str, Json] = msgspec.json.decode(to_json(_with_sorted_sets(fingerprint)))
    return plain


def save(position: Position, seed: int, fingerprint: Mapping[str, object]) -> State:
    return {"format": FORMAT, **position._asdict(), "seed": seed, "fingerprint": _plain(fingerprint)}


def _difference(key: str, was: object, now: object) -> str:
    before, after = brief(was, 200), brief(now, 200)
    if before == after:  # they differ deeper down than that shows
        before, after = ascii(was), ascii(now)
        same = next((at for at, pair in enumerate(zip(before, after, strict=False)) if pair[0] != pair[1]), 0)
        before, after = (f"...{text[max(same - 60, 0) : same + 40]}..." for text in (before, after))
    return f"{key} was {before} and is now {after}"


def restore(state: Mapping[str, Any], seed: int, fingerprint: Mapping[str, object]) -> Position:
    """The position in `state`. One from other data, settings or seed is a ValueError that says what differs."""
    is_state = isinstance(state, Mapping) and all(key in state for key in _KEYS)
    require(is_state and isinstance(state["fingerprint"], Mapping), "state", state, "what Loader.state_dict() returned")
    format = state["format"]
    require(format in (1, FORMAT), "the state's format", format, f"1 or {FORMAT} (is it from a later release?)")
    saved = _plain(state["fingerprint"]) | {"seed": state["seed"]}
    own = _plain(fingerprint) | {"seed": seed}

    def agrees(key: str) -> bool:
        if format == FORMAT:
            return saved.get(key) == own.get(key)
        return agrees_by_name(saved.get(key), own.get(key)) or (key in _NOT_IN_FORMAT_1 and key not in saved)

    differences = [_difference(key, saved.get(key), own.get(key)) for key in own | saved if not agrees(key)]
    if differences:
        raise ValueError(f"The state is from other data or settings: {'; '.join(differences)}.")
    epoch = require_int("the state's epoch", state["epoch"], 0)
    return Position(epoch, require_int("the state's step", state["step"], 0))
