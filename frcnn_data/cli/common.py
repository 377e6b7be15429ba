"""What the subcommands share: settings from the arguments, and safe output."""

import json
import os
import pkgutil
import sys
import tempfile
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from ..config.loaders import create_samplers
from ..config.settings import Dataset, Settings, read_settings
from ..core.errors import printable, require
from ..indexed.files import ImageList
from ..loader.loader import Loader
from ..roidb.db import RoiDB

Value = TypeVar("Value")
_FLAGS = ("annotations", "images", "proposals", "split", "out")


def imported(name: str, flag: str) -> Any:
    """What `module` or `module:function` names. It may be in the working folder."""
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"{flag} {name} cannot be imported: {error}.") from None


@contextmanager
def settings_of(arguments: Namespace, without: Sequence[str] = ()) -> Iterator[Settings]:
    """Flags stand for keys of `train`. With neither a config nor --out, the store is a temporary one."""
    for module in arguments.imports:
        imported(module, "--import")
    words = list(arguments.settings)
    config = words.pop(0) if words and ("=" not in words[0] or os.path.isfile(words[0])) else None
    flags = []
    for name in _FLAGS:
        if name not in without and (value := getattr(arguments, name)) is not None:
            value = value[0] if isinstance(value, list) and len(value) == 1 else value
            flags.append(f"train.{name}={json.dumps(value, ensure_ascii=False)}")
    if not (config or flags or words):
        raise ValueError("Give a config, or --annotations and --images.")
    with tempfile.TemporaryDirectory() as scratch:
        yield read_settings(config, [*flags, *words], None if config else scratch)


def chosen(by_split: dict[str, Value], val: bool) -> Value:
    require("val" in by_split or not val, "--val", val, "left out, as there is no validation data")
    return by_split["val" if val else "train"]


def as_roidb(data: Dataset) -> RoiDB:
    """For commands that have called `require_detection`."""
    assert isinstance(data, RoiDB)
    return data


def loader_of(settings: Settings, val: bool) -> Loader[Any]:
    return settings.loader(chosen(create_samplers(settings), val))


def say(line: object = "") -> None:
    print(printable(line))


def say_table(rows: Sequence[Sequence[object]]) -> None:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        print("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def inputs_of(settings: Settings, datasets: Iterable[object]) -> Iterator[str]:
    """Every file that a command read, none of which its output may replace."""
    if settings.path:
        yield settings.path
    for call in settings.data.values():
        yield from (value for value in call.arguments.values() if isinstance(value, str))
    for dataset in datasets:
        if isinstance(dataset, RoiDB):
            yield from dataset.input_files()
        elif isinstance(dataset, ImageList):
            yield from dataset.paths
