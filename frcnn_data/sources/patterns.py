"""Patterns that name several archives or shards: `train-*.tar`, `train-{000..099}.tar`, `{train,val}.zip`."""

import glob
import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from ..core.errors import DataError
from ..core.files import is_url

MAX_PARTS = 100_000
_BRACES = re.compile(r"\{(?:(\d{1,9})\.\.(\d{1,9})|([^{},]*(?:,[^{},]*)+))\}")


def _choices(braces: re.Match[str]) -> list[str]:
    if braces[3]:
        return braces[3].split(",")
    numbers = range(int(braces[1]), int(braces[2]) + 1)[: MAX_PARTS + 1]
    return [str(number).zfill(len(braces[1])) for number in numbers]


def _without_braces(pattern: str) -> list[str]:
    paths, done = [""], 0
    for braces in _BRACES.finditer(pattern):
        choices = _choices(braces)
        if len(paths) * len(choices) > MAX_PARTS:
            raise DataError(f"{pattern} is past the limit of {MAX_PARTS:,} files.")
        paths = [path + pattern[done : braces.start()] + choice for path in paths for choice in choices]
        done = braces.end()
    return [path + pattern[done:] for path in paths]


def _matches(pattern: str, files: Callable[[str], list[str]]) -> list[str]:
    if "*" not in pattern:
        return [pattern]
    plain = "*".join(map(glob.escape, pattern.split("*")))  # only * is special, as folders have [ and ? in their names
    if not is_url(pattern):
        return sorted(glob.glob(plain))
    folder = pattern[: pattern.index("*")].rpartition("/")[0]
    paths = (f"{folder}/{file}" for file in files(folder))
    return [path for path in paths if path.count("/") == pattern.count("/") and fnmatchcase(path, plain)]


def expand(pattern: str, files: Callable[[str], list[str]]) -> list[str]:
    """The paths that `pattern` names, each once. `files` lists a remote folder."""
    return list(dict.fromkeys(path for plain in _without_braces(pattern) for path in _matches(plain, files)))
