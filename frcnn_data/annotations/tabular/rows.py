"""A table's cells as arrays, with a row for each of its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np
import pyarrow as pa
from pyarrow import compute

from ...core.arrays import Array, Doubles, any_in_row
from ...core.errors import DataError, brief
from ...core.work import progress, thread_map
from ...geometry.boxes import CROWD, IGNORED, OBJECT
from ..reading import Reading
from . import cells
from .cells import BadCell, Names
from .headings import Layout, key_of, missing_column
from .sheets import Batch, Sheet

_NAMED = ("image", "image_id", "label", "label_id", "split")


@dataclass
class Rows:
    """Only the roles that the table has are keys."""

    names: dict[str, Names] = field(default_factory=dict)
    numbers: dict[str, Array] = field(default_factory=dict)  # `box` [M, 4], `size` [M, 2], `kind`, `area` and so on
    keypoints: list[tuple[int, list[float]]] = field(default_factory=list)  # by row


@dataclass
class _Part:
    names: dict[str, pa.DictionaryArray]
    numbers: dict[str, Array]
    keypoints: list[tuple[int, list[float]]]


class _Converter:
    def __init__(self, sheet: Sheet, layout: Layout, reading: Reading) -> None:
        self._sheet, self._layout, self._reading = sheet, layout, reading

    def _without_repeated_headers(self, batch: Batch) -> Batch:
        """Files that were joined end to end have several. They become empty rows."""
        if not self._sheet.delimiter:
            return batch
        marker = (self._layout.box or self._layout.used)[0]
        if not (is_header := compute.equal(batch[marker], self._sheet.headings[marker])).true_count:
            return batch
        return {place: compute.if_else(is_header.fill_null(False), None, column) for place, column in batch.items()}

    def _box(self, batch: Batch) -> Doubles:
        columns = [batch[place] for place in self._layout.box]
        if not columns:
            return np.full((len(next(iter(batch.values()))), 4), np.nan)
        return cells.numbers(columns, self._sheet.delimiter) if len(columns) == 4 else cells.rows_of(columns[0], 4)

    def _numbers(self, batch: Batch) -> dict[str, Array]:
        by_role = {role: batch[place] for role, place in self._layout.roles.items()}
        delimiter = self._sheet.delimiter
        found: dict[str, Array] = {"box": self._box(batch)}
        if "width" in by_role and "height" in by_role:
            try:
                found["size"] = cells.numbers([by_role["width"], by_role["height"]], delimiter).astype(np.float32)
            except BadCell:  # the files know their own
                found["size"] = np.zeros((len(found["box"]), 2), np.float32)
        found["has_box"] = any_in_row(~np.isnan(found["box"]))
        found["kind"] = np.full(len(found["box"]), OBJECT, np.uint8)
        if "ignore" in by_role:
            found["kind"][cells.flags(by_role["ignore"])] = IGNORED
        if "crowd" in by_role and self._reading.settings.crowds != "objects":
            found["kind"][cells.flags(by_role["crowd"])] = CROWD
        for role in ("area", "clockwise", "anticlockwise"):
            if role in by_role:
                found[role] = cells.numbers([by_role[role]], delimiter)[:, 0]
        if "rotated_box" in by_role:
            found["rotated_box"] = np.nan_to_num(cells.rows_of(by_role["rotated_box"], 5))
        return found

    def _keypoints(self, batch: Batch, start: int) -> list[tuple[int, list[float]]]:
        if "keypoints" not in self._layout.roles or not self._reading.settings.keypoints:
            return []
        values, counts = cells.number_lists(batch[self._layout.roles["keypoints"]])
        by_row = np.split(values, np.cumsum(counts)[:-1])
        return [(start + row, own.tolist()) for row, own in enumerate(by_row) if len(own)]

    def convert(self, placed: tuple[int, Batch]) -> _Part:
        start, batch = placed
        batch = self._without_repeated_headers(batch)
        roles = self._layout.roles
        try:
            names = {role: cells.encoded(batch[roles[role]]) for role in _NAMED if role in roles}
            return _Part(names, self._numbers(batch), self._keypoints(batch, start))
        except BadCell as error:
            where = row_name(self._sheet, start + error.row, self._reading)
            raise DataError(f"{where}: {brief(error.value)} {error}.") from None


def row_name(sheet: Sheet, row: int, reading: Reading) -> str:
    return f"{reading.name}, {sheet.unit} {sheet.first + row}"


def _may_be_the_label(column: pa.Array, images: pa.Array) -> bool:
    """Unless it is plainly about the images, as a source or a date is; or about each row alone, as a score or an id."""
    try:
        values, owners = (cells.encoded(own).indices.to_numpy().astype(np.int64) for own in (column, images))
    except BadCell:
        return False
    distinct, image_count = len(np.unique(values)), len(np.unique(owners))
    is_about_images = len(values) > image_count == len(np.unique(owners * distinct + values))
    return distinct > 1 and not is_about_images and not (distinct == len(values) > 20)


def _refuse_unexplained(batch: Batch, sheet: Sheet, layout: Layout, reading: Reading) -> None:
    """Columns that would change the labels, if they are what they seem to be."""
    images = batch[layout.roles.get("image", layout.roles.get("image_id", 0))]
    spare = [place for place in layout.spare if key_of(sheet.headings[place]) not in ("id", "score", "confidence")]
    if any(_may_be_the_label(batch[place], images) for place in spare):
        raise missing_column("label", sheet.headings, reading.name)
    if layout.angle is not None and set(batch[layout.angle].unique().to_pylist()) - {None, 0, "0", "0.0"}:
        name = sheet.headings[layout.angle]
        raise DataError(
            f'{reading.name}: its column {name!r} may turn the boxes. If it holds degrees, set columns={{"clockwise": '
            f'{name!r}}} or "anticlockwise". If it is something else, set columns={{"clockwise": None}}.'
        )


def _placed(batches: Iterator[Batch]) -> Iterator[tuple[int, Batch]]:
    start = 0
    for batch in batches:
        if count := len(next(iter(batch.values()))):
            yield start, batch
            start += count


def read_rows(sheet: Sheet, layout: Layout, reading: Reading) -> Rows:
    batches = _placed(sheet.batches(layout.used))
    if (first := next(batches, None)) is None:
        raise DataError(f"{reading.name} is a table without rows.")
    _refuse_unexplained(first[1], sheet, layout, reading)
    parts = list(
        progress(thread_map(_Converter(sheet, layout, reading).convert, chain([first], batches)), "Reading rows")
    )
    rows = Rows(keypoints=[pair for part in parts for pair in part.keypoints])
    for role in list(parts[0].names):
        rows.names[role] = Names.of([part.names.pop(role) for part in parts])
    for role in list(parts[0].numbers):
        rows.numbers[role] = np.concatenate([part.numbers.pop(role) for part in parts])
    pa.default_memory_pool().release_unused()
    return rows
