"""Stable descriptions of settings, for fingerprints."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import TypeAlias

import numpy as np

from .watch import digest_of

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"

# A value that is more than its name is described by both. States of format 1 recorded the name alone.
NAME, STATE = "__name__", "__state__"
_MAX_DEPTH = 8
_MAX_STATE_TEXT = 200


def name_of(value: object) -> str:
    """A function's name, an object's own `repr` without addresses and spaces, or else its class's name."""
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    text = repr(value)
    return type(value).__name__ if text == object.__repr__(value) else re.sub(r" at 0x\w+|\s+", "", text)


def _is_setting(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_setting, value))
    return isinstance(value, int | float | np.number) or callable(value)


def _captured_settings(function: object) -> dict[str, object]:
    """The numbers and steps that a closure such as `make_blur(radius=3)` was made with.

    Lists, dicts and arrays may change as it runs, and text is often one machine's path, so those do not count.
    """
    if not inspect.isfunction(function):
        return {}
    captured = {"defaults": tuple(filter(_is_setting, function.__defaults__ or ())) or None}
    captured |= function.__kwdefaults__ or {}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not yet assigned
            captured[name] = cell.cell_contents
    return {name: value for name, value in captured.items() if _is_setting(value)}


def _state_of(value: object, depth: int) -> object:
    """The settings that `name_of` leaves out."""
    if inspect.ismethod(value):
        return _state_of(value.__self__, depth)
    if hasattr(value, "__qualname__"):
        return _captured_settings(value)
    if hasattr(value, "__array__"):
        with suppress(TypeError, RuntimeError):  # a tensor that NumPy cannot view
            return digest_of([np.asarray(value)])
    state = object.__getstate__(value)
    parts = state if isinstance(state, tuple) else [state]  # its dict, then its slots
    attributes = {name: item for part in parts if isinstance(part, dict) for name, item in part.items()}
    if type(value).__repr__ is object.__repr__:
        return attributes
    if depth and not callable(value):  # such as a logger, through which the whole process can be reached
        return None
    return {name: item for name, item in attributes.items() if not name.startswith("_") and name != "training"}


def described(value: object, _path: tuple[int, ...] = ()) -> Json:
    """Plain JSON that is the same in every process. A function counts by its name, not its code."""
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if id(value) in _path or len(_path) > 2 * _MAX_DEPTH:
        return type(value).__name__
    inner = functools.partial(described, _path=(*_path, id(value)))
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, dict):
        return {str(key): inner(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return {NAME: "set", STATE: [*sorted(map(name_of, value))]}
    if isinstance(value, functools.partial):
        return inner([value.func, value.args, value.keywords])
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: inner(getattr(value, field.name, None)) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    state = inner(_state_of(value, len(_path)))
    if not state:
        return name_of(value)
    if len(text := _canonical(state)) > _MAX_STATE_TEXT:  # a state stays small
        state = digest_of([text.encode()])[:16]
    return {NAME: name_of(value), STATE: state}


def _canonical(value: Json) -> str:
    """Text in which the order of a dict's keys does not show."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key!a}:{_canonical(value[key])}" for key in sorted(value)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    return ascii(value)


def names_only(description: Json) -> Json:
    """`description` without the state of any object, as format 1 had it."""
    if isinstance(description, list):
        return [names_only(item) for item in description]
    if not isinstance(description, dict):
        return description
    if NAME in description and description[NAME] != "set":
        return description[NAME]
    return {key: names_only(item) for key, item in description.items()}


def agrees_by_name(recorded: object, own: Json) -> bool:
    """Whether `own` fits a description that holds only the names of objects, as format 1's does."""
    if isinstance(own, dict) and NAME in own and isinstance(recorded, str):
        items = own[STATE]
        if own[NAME] == "set" and isinstance(items, list):  # its repr had the order of that process's hashes
            listed = re.sub(r"^(frozenset|set)?\(?\{?|\}?\)?$", "", recorded)
            return sorted(listed.split(",")) == sorted(",".join(map(str, items)).split(","))
        return recorded == own[NAME]
    if isinstance(own, dict) and isinstance(recorded, Mapping):
        return all(key in own and agrees_by_name(item, own[key]) for key, item in recorded.items())
    if isinstance(own, list) and isinstance(recorded, list):
        return len(recorded) == len(own) and all(map(agrees_by_name, recorded, own))
    return recorded == own


def described_settings(settings: Mapping[str, object]) -> dict[str, Json]:
    return {key: described(value) for key, value in settings.items()}
