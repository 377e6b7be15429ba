"""Columns of cells as numbers and names, however a spreadsheet or a program spelled them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute

from ...core.arrays import Array, Doubles, Flags, Indices
from ..formulas import FORMULA

_BLANKS = pa.array(["", "na", "n/a", "#n/a", "nan", "null", "none", "-", "<na>"])
_NUMBER = r"^[-+]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))$"
_GROUPED = {mark: rf"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+$" for mark in ".,"}
_THOUSANDS = r"^[-+]?[1-9]\d{0,2}([,.' \x{a0}\x{202f}]\d{3})+([.,]\d+)?$"
_YES, _NO = {"1", "1.0", "1,0", "2", "true", "yes", "y", "x"}, {"", "0", "0.0", "0,0", "-1", "false", "no", "n", "nan"}


class BadCell(ValueError):
    """The message goes after the cell's value."""

    def __init__(self, row: int, value: object, problem: str) -> None:
        super().__init__(problem)
        self.row, self.value = row, value


def _first_true(flags: pa.Array) -> int | None:
    row = compute.index(flags.fill_null(False), True).as_py()
    return None if row < 0 else row


def _has(cells: pa.Array, pattern: str) -> pa.Array:
    return compute.match_substring_regex(cells, pattern)


def as_text(cells: pa.Array) -> pa.Array:
    """A whole number that a frame holds as a float, because others are missing, comes without its point."""
    try:
        is_encoded = pa.types.is_dictionary(cells.type)
        return cells.dictionary.cast(pa.string()).take(cells.indices) if is_encoded else cells.cast(pa.string())
    except pa.ArrowNotImplementedError:
        row = _first_true(cells.is_valid()) or 0
        raise BadCell(row, cells[row].as_py(), "is neither text nor a number") from None


def _is_decimal(cells: pa.Array, mark: str) -> bool:
    """Whether some number has `mark` where it cannot stand for thousands."""
    is_last = _has(cells, rf"\d*\{mark}\d+([eE][-+]?\d+)?$")
    return _first_true(compute.and_not(is_last, _has(cells, _GROUPED[mark]))) is not None


def _decimal_mark(cells: pa.Array, delimiter: str) -> str:
    """`1,234` and `1.234` mean what the other numbers show; or else they are refused, unless it is plain English."""
    marks = [mark for mark in ".," if _is_decimal(cells, mark)]
    if marks:
        return marks[0] if len(marks) == 1 else ""
    doubtful = _first_true(_has(cells, _GROUPED[","]))
    if doubtful is not None and _first_true(_has(cells, r"^[-+]?[1-9]\d*$")) is None:
        return ","  # every number has three decimals
    if doubtful is None and delimiter == ";" and _first_true(_has(cells, r"^[-+]?[1-9]\d*$")) is not None:
        doubtful = _first_true(_has(cells, _GROUPED["."]))
    if doubtful is not None:
        advice = "could have decimals or thousands. Save the table without thousands separators, or with two decimals"
        raise BadCell(doubtful, cells[doubtful].as_py(), advice)
    return "."


def _plain_numbers(cells: pa.Array, delimiter: str) -> pa.Array:
    cells = compute.utf8_trim_whitespace(cells)
    cells = compute.if_else(compute.is_in(compute.utf8_lower(cells), _BLANKS), None, cells)
    plain = cells
    if mark := _decimal_mark(cells, delimiter):
        others = r"[' \x{a0}\x{202f}" + (",]" if mark == "." else ".]")
        plain = compute.if_else(_has(cells, _THOUSANDS), compute.replace_substring_regex(cells, others, ""), cells)
    plain = compute.replace_substring(plain, ",", ".") if mark != "." else plain
    if (row := _first_true(compute.invert(_has(plain, _NUMBER)))) is not None:
        raise BadCell(row, cells[row].as_py(), "is not a number")
    return compute.utf8_ltrim(plain, "+")


def _is_text(cells: pa.Array) -> bool:
    return not (pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type) or pa.types.is_null(cells.type))


def _doubles(cells: pa.Array) -> Doubles:
    return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def numbers(columns: Sequence[pa.Array], delimiter: str = "") -> Doubles:
    """[rows, columns], with NaN for blanks. The columns are read together, as each shows how the others are written."""
    if not any(map(_is_text, columns)):
        return np.column_stack([_doubles(cells) for cells in columns])
    texts = list(map(as_text, columns))
    with suppress(pa.ArrowInvalid):
        values = np.column_stack([_doubles(cells) for cells in texts])
        if delimiter != ";" or not (values % 1 > 0).any():
            return values
    try:
        return _doubles(_plain_numbers(pa.concat_arrays(texts), delimiter)).reshape(len(columns), -1).T.copy()
    except BadCell as error:
        error.row %= len(columns[0])
        raise


class Lists(NamedTuple):
    """Cells that each hold some numbers."""

    values: Doubles
    counts: Indices


def number_lists(cells: pa.Array) -> Lists:
    """Of real lists, or of text such as `[1, 2, 3, 4]`."""
    if not hasattr(cells.type, "value_field"):
        text = compute.utf8_trim_whitespace(compute.replace_substring_regex(as_text(cells), r"[][(),;]|np\.\w+", " "))
        cells = compute.utf8_split_whitespace(
            compute.if_else(compute.is_in(compute.utf8_lower(text), _BLANKS), None, text)
        )
    counts = compute.list_value_length(cells).fill_null(0).to_numpy().astype(np.int64)
    try:
        return Lists(numbers([cells.flatten()])[:, 0], counts)
    except BadCell as error:
        error.row = int(np.cumsum(counts).searchsorted(error.row, "right"))
        raise


def rows_of(cells: pa.Array, count: int) -> Doubles:
    """[rows, count] from cells that each hold so many numbers, or none, which gives NaN."""
    values, counts = number_lists(cells)
    if len(odd := np.flatnonzero((counts != 0) & (counts != count))):
        raise BadCell(odd[0], cells[odd[0]].as_py(), f"is not {count} numbers")
    rows = np.full((len(counts), count), np.nan)
    rows[counts > 0] = values.reshape(-1, count)
    return rows


def encoded(cells: pa.Array) -> pa.DictionaryArray:
    """As text, with each distinct value held once."""
    return as_text(cells).fill_null("").dictionary_encode()


def _unguarded(cells: pa.Array) -> pa.Array:
    return compute.replace_substring_regex(cells, f"^'({FORMULA})", r"\1")


class Names(NamedTuple):
    """A column of text: its distinct values in order of first use, and each row's place among them."""

    values: list[str]
    rows: Array

    @classmethod
    def of(cls, parts: Sequence[pa.DictionaryArray]) -> "Names":
        """From `encoded` batches. Spaces around a value are dropped."""
        joined = pa.chunked_array(parts).unify_dictionaries()
        trimmed = _unguarded(compute.utf8_trim_whitespace(joined.chunk(0).dictionary)).dictionary_encode()
        rows = np.concatenate([part.indices.to_numpy() for part in joined.chunks])
        return cls(trimmed.dictionary.to_pylist(), trimmed.indices.to_numpy()[rows])

    def are(self, value: str) -> Flags:
        return self.rows == self.values.index(value) if value in self.values else np.zeros(len(self.rows), bool)


def flags(cells: pa.Array) -> Flags:
    """Of a column of ones and zeros, or of their words."""
    names = Names.of([encoded(cells)])
    for place, value in enumerate(names.values):
        if value.lower() not in _YES | _NO:
            raise BadCell(int(np.argmax(names.rows == place)), value, "is neither 1 nor 0")
    return np.array([value.lower() in _YES for value in names.values], bool)[names.rows]
