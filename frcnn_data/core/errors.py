"""The package's errors, and the checks that settings share."""

import difflib
import math
import reprlib
from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from typing import TypeVar

Setting = TypeVar("Setting")
_CHOICES_SHOWN = 30


class DataError(Exception):
    """Bad data. The message names the file, the record and the cause, and is safe to print."""

    def __init__(self, message: object = "") -> None:
        super().__init__(printable(message))


class ImageError(DataError):
    """An image file that cannot be used: missing, damaged, unsupported, or not of its annotated size."""

    file: str | None = None  # which of a roidb's images it is about, where a scene may show several


class SourceError(DataError):
    """A disk, an archive or a server has failed, rather than one image. It is never taken for an unreadable image."""


def printable(text: object) -> str:
    """`text` with control characters spelled out, so that it cannot drive a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


class _Abridged(reprlib.Repr):
    """A small file can hold a structure whose full `repr` would fill the memory."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self.maxlevel = 3
        self.maxlist = self.maxtuple = self.maxdict = self.maxset = 8
        self.maxstring = self.maxother = self.maxlong = limit

    def repr_int(self, value: int, level: int) -> str:
        return "a vast number" if value.bit_length() > 1000 else super().repr_int(value, level)


def brief(value: object, limit: int = 80) -> str:
    """`repr(value)` in at most `limit` characters, for a message."""
    text = printable(_Abridged(limit).repr(value))
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggestion(word: object, known: Iterable[str]) -> str:
    """A sentence that names the nearest of `known`, or all of them if none is near."""
    known = list(known)
    if near := difflib.get_close_matches(word if isinstance(word, str) else brief(word), known, n=1):
        return f"Did you mean {near[0]!r}?"
    more = ", ..." if len(known) > _CHOICES_SHOWN else ""
    return printable(f"The choices are: {', '.join(known[:_CHOICES_SHOWN])}{more}.")


def extra_needed(extra: str) -> str:
    """The end of a sentence about an optional library that is missing. Its command works however we were installed."""
    libraries = {"heic": "pi-heif", "matlab": "scipy h5py", "plot": "matplotlib", "remote": "obstore"}[extra]
    return f"needs the `{extra}` extra: pip install {libraries}"


def several(setting: Setting | Sequence[Setting] | None) -> tuple[Setting, ...]:
    """A setting that takes one or a list."""
    if setting is None:
        return ()
    return tuple(setting) if isinstance(setting, Sequence) and not isinstance(setting, str) else (setting,)  # type: ignore[return-value]


def require(holds: object, key: str, value: object, expected: str) -> None:
    """Unless `holds`, raise a ValueError that says what the setting `key` must be."""
    if not holds:
        raise ValueError(f"{key} must be {expected}, not {brief(value)}.")


def require_int(key: str, value: object, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{key} must be a whole number of at least {least}, not {brief(value)}.")
    return int(value)


def _is_finite(value: Real) -> bool:
    try:
        return math.isfinite(value)
    except OverflowError:  # a whole number past any float
        return False


def require_number(key: str, value: object, least: float = 0, most: float = math.inf) -> float:
    if isinstance(value, Real) and _is_finite(value) and least <= float(value) <= most:
        return float(value)
    bounds = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    raise ValueError(f"{key} must be a number {bounds}, not {brief(value)}.")


def require_range(key: str, value: object, least: float = 0, most: float = math.inf) -> tuple[float, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ValueError(f"{key} must be a pair (low, high), not {brief(value)}.")
    low, high = (require_number(key, bound, least, most) for bound in value)
    require(low <= high, key, value, "a pair (low, high) with low <= high")
    return low, high


def require_choice(key: str, value: object, choices: Iterable[str]) -> None:
    choices = list(choices)
    if value not in choices:
        raise ValueError(f"{key} cannot be {brief(value)}. {suggestion(value, choices)}")
