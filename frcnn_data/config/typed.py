"""Types a config's text by the signatures that it is for, so that every key and default is written once, there."""

import collections.abc
import dataclasses
import inspect
import os
import types
import typing
from collections.abc import Callable, Collection
from typing import Any, Literal, TypeVar, get_args, get_origin

from ..core.documents import Yaml
from ..core.errors import brief, suggestion
from ..core.files import absolute
from ..proposals.methods import METHODS
from ..roidb.stats import BoxStats
from ..transforms.protocol import Transform
from .steps import step_types

Section = dict[str, Yaml]
Arguments = dict[str, Any]  # of the types that a signature asks for
Kind = TypeVar("Kind", bound=type)

_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_PLAIN = {bool: "true or false", int: "a whole number", float: "a number", str: "text", type(None): "null"}


class FromCommandLine(str):
    """Text of an override. As a path it is relative to the working folder, as the shell completed it."""


class _Mismatch(Exception):
    """The value is not of this type, though it may be of another in the union."""


def _options(hint: Any) -> list[Any]:
    """The types that a value may have."""
    members = get_args(hint) if get_origin(hint) in (typing.Union, types.UnionType) else [hint]
    return [option for member in members for option in (step_types() if member is Transform else [member])]


def _is_object(hint: Any) -> bool:
    """Whether a config gives it as `{type: Name, ...}`."""
    return dataclasses.is_dataclass(hint)


def _own_steps(kinds: Collection[type]) -> str:
    is_step = any(issubclass(kind, Transform) for kind in kinds)
    return " A step of your own must be imported first; the command takes --import." if is_step else ""


def _is_path(hint: Any) -> bool:
    return get_origin(hint) is os.PathLike


def _expected(hint: Any) -> list[str]:
    options = _options(hint)
    words: list[str] = []
    for option in options:
        origin = get_origin(option)
        if origin is Literal:
            words += map(repr, get_args(option))
        elif origin is tuple:
            words.append(f"a list of {len(get_args(option))} numbers")
        elif origin is collections.abc.Sequence:
            words.append("a list")
        elif origin is collections.abc.Mapping:
            words.append("a map")
        elif _is_object(option):
            fields = dataclasses.fields(option) if sum(map(_is_object, options)) == 1 else ()
            words.append(f"{{{fields[0].name}: ...}}" if fields else f"{{type: {option.__name__}}}")
        elif option in _PLAIN:
            words.append("a path" if option is str and any(map(_is_path, options)) else _PLAIN[option])
    return list(dict.fromkeys(words))


def _scalar(text: str, hint: Any) -> object:
    try:
        if hint is bool:
            return _BOOLEANS[text.strip().lower()]
        if hint is int:
            if text.strip().isdecimal():
                return int(text)
            if float(text).is_integer():  # 1e3, 600.0
                return int(float(text))
        if hint is float:
            return float(text)
    except (KeyError, ValueError):
        pass
    if hint is str or (get_origin(hint) is Literal and text in get_args(hint)):
        return str(text)
    if hint is type(None) and text.lower() == "none":
        return None
    raise _Mismatch


class Typer:
    """Types the values of one config, whose relative paths start from `folder`."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, text: str, key: str) -> str:
        if "://" in text:
            return absolute(text)
        if any(character < " " for character in text):
            raise ValueError(f"{key} has a control character: {brief(text)}. In double quotes, write / for each \\.")
        if key.split(".")[1:2] == ["proposals"] and text in METHODS:
            return str(text)
        folder = "" if isinstance(text, FromCommandLine) else self._folder
        return os.path.abspath(os.path.join(folder, os.path.expanduser(text.replace("\\", "/"))))

    def choose(self, value: Section, kinds: Collection[Kind], key: str, default: Kind | None = None) -> Kind:
        """The one of `kinds` that the section's `type` names."""
        by_name = {kind.__name__: kind for kind in kinds}
        if value.get("type") is None and default:
            return default
        if not isinstance(name := value.get("type"), str) or name not in by_name:
            raise ValueError(f"{key}.type cannot be {brief(name)}. {suggestion(name, by_name)}{_own_steps(kinds)}")
        return by_name[name]

    def _object(self, value: Section, kinds: list[type], key: str) -> object:
        kind = self.choose(value, kinds, key, kinds[0] if len(kinds) == 1 else None)
        arguments = self.arguments(kind, value, key)
        try:
            return kind(**arguments)
        except ValueError as error:
            raise ValueError(f"{key}: {error}") from None

    def _one(self, value: Yaml, hint: Any, key: str) -> object:
        origin, parts = get_origin(hint), get_args(hint)
        if isinstance(value, str):
            return _scalar(value, hint)
        if isinstance(value, list) and origin is collections.abc.Sequence:
            return tuple(self.value(item, parts[0], f"{key}.{row}") for row, item in enumerate(value))
        if isinstance(value, list) and origin is tuple and len(value) == len(parts):
            return tuple(self.value(item, parts[row], f"{key}.{row}") for row, item in enumerate(value))
        if isinstance(value, dict) and origin is collections.abc.Mapping:
            return {name: self.value(item, parts[1], f"{key}.{name}") for name, item in value.items()}
        if isinstance(value, dict) and hint is BoxStats and set(value) == {"mean", "std"}:
            return BoxStats.from_dict(value)
        if value is None and hint is type(None):
            return None
        raise _Mismatch

    def value(self, value: Yaml, hint: Any, key: str) -> Any:
        """`value` as the type that `hint` says. `key` names it in an error."""
        options = _options(hint)
        if value == "" and (str not in options or any(map(_is_path, options))):
            raise ValueError(f"{key} is empty. Give it a value, write null, or remove it for the default.")
        kinds = [option for option in options if _is_object(option)]
        if isinstance(value, str) and any(map(_is_path, options)):
            return self._path(value, key)
        if isinstance(value, str) and value in (kind.__name__ for kind in kinds):
            value = {"type": value}
        if isinstance(value, dict) and kinds:
            return self._object(value, kinds, key)
        for option in options:
            try:
                return self._one(value, option, key)
            except _Mismatch:
                continue
        found = "empty" if value is None else brief(value)
        raise ValueError(f"{key} must be {' or '.join(_expected(hint))}, not {found}.{_own_steps(kinds)}")

    def arguments(
        self, target: Callable[..., object], section: Section, key: str, given: Collection[str] = ()
    ) -> Arguments:
        """`section` as keyword arguments of `target`. The caller supplies those in `given`, if they are needed."""
        parameters = {
            name: parameter
            for name, parameter in inspect.signature(target, eval_str=True).parameters.items()
            if not name.startswith("_") and name not in given
        }
        for name in section:
            if name not in parameters and (name, section[name]) != ("type", target.__name__):
                raise ValueError(f"{key}.{name} is not a setting. {suggestion(name, parameters)}")
        for name, parameter in parameters.items():
            if parameter.default is parameter.empty and name not in section:
                raise ValueError(f"{key}.{name} is missing.")
        return {
            name: self.value(value, parameters[name].annotation, f"{key}.{name}")
            for name, value in section.items()
            if name != "type"
        }
