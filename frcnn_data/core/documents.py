"""JSON and YAML documents, with errors that name the file."""

import json
import os
from typing import TypeAlias, TypeVar

import msgspec
import yaml

from .errors import DataError

Shape = TypeVar("Shape")
Yaml: TypeAlias = "str | list[Yaml] | dict[str, Yaml] | None"

MAX_NESTING = 64
MAX_YAML_BYTES = 1 << 21
MAX_YAML_VALUES = 500_000
_MAX_YAML_TEXT = 8 * MAX_YAML_BYTES

# What people give in place of JSON, by how such a file starts.
_OTHER_FILES = {
    b"PK\x03\x04": "a zip archive. To have it read in place, end its name with .zip",
    b"\x1f\x8b": "a gzip archive. If it is a tar, end its name with .tar.gz; if not, unpack it",
    b"PAR1": "a Parquet file. To have it read, end its name with .parquet",
    b"version https://git-lfs": "a Git LFS pointer. Fetch its contents with `git lfs pull`",
}


def _plain(value: object) -> object:
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays
        return value.tolist()
    if isinstance(value, os.PathLike):
        return str(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


def to_json(value: object) -> bytes:
    """NumPy values and paths become plain, and NaN becomes null."""
    return msgspec.json.encode(value, enc_hook=_plain)


def refuse_other_files(head: bytes, source: str) -> None:
    """Raise a DataError that says what a file is, if it starts as an archive or the like does."""
    for start, what in _OTHER_FILES.items():
        if head.startswith(start):
            raise DataError(f"{source} is {what}.")
    if head[257:262] == b"ustar" and b"\0" in head[:100]:
        raise DataError(f"{source} is a tar archive. To have it read in place, end its name with .tar.")


def parse_json(data: bytes, shape: type[Shape], source: str) -> Shape:
    """`data` as the msgspec type `shape`. Numbers may be written as text."""
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.ValidationError:
            raise
        except msgspec.DecodeError:
            refuse_other_files(data, source)
            # Python's own `json` writes NaN, which only it reads back.
            return msgspec.json.decode(to_json(json.loads(data)), type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise DataError(f"{source}: {error}.") from None
    except RecursionError:
        raise DataError(f"{source} is nested too deeply.") from None
    except ValueError as error:
        raise DataError(f"{source} is not valid JSON: {error}.") from None


class _YamlBuilder:
    """Turns YAML's nodes into values. Aliases can multiply a small file, so everything built is counted."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._values = 0
        self._characters = 0

    def build(self, node: yaml.Node, depth: int = 0) -> Yaml:
        self._values += 1
        if depth > MAX_NESTING:
            raise RecursionError
        if self._values > MAX_YAML_VALUES or self._characters > _MAX_YAML_TEXT:
            limits = f"{MAX_YAML_VALUES:,} values or {_MAX_YAML_TEXT:,} characters"
            raise DataError(f"{self._source} expands to more than {limits}.")
        if isinstance(node, yaml.ScalarNode):
            return None if node.value and node.tag.endswith(":null") else self._text(node)
        if isinstance(node, yaml.SequenceNode):
            return [self.build(item, depth + 1) for item in node.value]
        return self._mapping(node, depth)

    def _text(self, node: yaml.ScalarNode) -> str:
        text: str = node.value
        self._characters += len(text)
        text.encode()  # an escape can spell half of a character, which nothing can store
        return text

    def _mapping(self, node: yaml.Node, depth: int) -> dict[str, Yaml]:
        bases: list[dict[str, Yaml]] = []
        own: dict[str, Yaml] = {}
        for key, item in node.value:
            value = self.build(item, depth + 1)
            where = f"{self._source}, line {key.start_mark.line + 1}"
            if not isinstance(key, yaml.ScalarNode):
                raise DataError(f"{where}: a key must be a plain word.")
            if key.tag.endswith(":merge"):
                for base in value if isinstance(value, list) else [value]:
                    if not isinstance(base, dict):
                        raise DataError(f"{where}: << takes a map.")
                    bases.append(base)
            elif key.value in own:
                raise DataError(f"{where}: the key {key.value!r} appears twice.")
            else:
                own[self._text(key)] = value
        return {key: value for mapping in (*reversed(bases), own) for key, value in mapping.items()}


def parse_yaml(data: bytes | str, source: str) -> Yaml:
    """Maps, lists, None and text. The caller knows the types, so `no`, `010` and `2007_000027` stay as typed."""
    try:
        root = yaml.compose(data, yaml.SafeLoader)
        return None if root is None else _YamlBuilder(source).build(root)
    except RecursionError:
        raise DataError(f"{source} is nested more than {MAX_NESTING} deep.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}," if error.problem_mark else ""
        is_pasted = "\N{NO-BREAK SPACE}".encode() in (data.encode(errors="replace") if isinstance(data, str) else data)
        hint = " It has no-break spaces, as text pasted from a web page does." if is_pasted else ""
        raise DataError(f"{source}{line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError as error:
        raise DataError(f"{source} is not valid YAML: {str(error).splitlines()[0]}. Save it as UTF-8.") from None
    except (ValueError, OverflowError):
        raise DataError(f"{source} is not valid YAML: it has an escape or a number that is out of range.") from None
