"""`key=value` overrides of a config."""

import re

from ..core.documents import Yaml, parse_yaml
from ..core.errors import brief, require
from .typed import FromCommandLine

_SLICE = re.compile(r"\[-?\d*:-?\d*\]")


def _marked(value: Yaml) -> Yaml:
    if isinstance(value, dict):
        return {key: _marked(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_marked(item) for item in value]
    return value and FromCommandLine(value)


def _value_of(key: str, text: str) -> Yaml:
    """A list, a map or a quoted string is YAML. Anything else is text, whatever it holds."""
    is_yaml = text in ("", "null", "~") or (text[0] in "[{'\"" and not _SLICE.fullmatch(text))
    return _marked(parse_yaml(text, f"The value of {key}") if is_yaml else text)


def _with(node: Yaml, path: list[str], depth: int, value: Yaml) -> Yaml:
    """`node`, which is at `path[:depth]`, with `value` at the rest of the path."""
    if depth == len(path):
        return value
    part = path[depth]
    if isinstance(node, list) and part.isdecimal() and int(part) < len(node):
        row = int(part)
        return [*node[:row], _with(node[row], path, depth + 1, value), *node[row + 1 :]]
    if isinstance(node, dict) or not node:
        entries = node if isinstance(node, dict) else {}
        return entries | {part: _with(entries.get(part), path, depth + 1, value)}
    raise ValueError(f"{'.'.join(path)} cannot be set: {'.'.join(path[:depth])} is {brief(node)}.")


def overridden(tree: dict[str, Yaml], override: str) -> dict[str, Yaml]:
    """A copy of `tree` after one override, such as `loader.workers=4` or `sampler.scales.0=480`."""
    key, equals, text = (part.strip() for part in str(override).partition("="))
    require(equals and key, "An override", override, "key=value, such as loader.workers=4")
    path = key.split(".")
    require(len(path) < 32, "An override's key", key, "at most 31 parts long")
    return tree | {path[0]: _with(tree.get(path[0]), path, 1, _value_of(key, text))}
