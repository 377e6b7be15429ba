"""Any table as its headings and batches of Arrow columns."""

import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import csv as arrow_csv
from pyarrow import parquet

from ...core.documents import refuse_other_files
from ...core.errors import DataError, brief, require
from ...sources.shards import ROWS
from ..features import is_parquet
from ..reading import Reading
from .headings import RETINANET, key_of, known_keys

_DELIMITERS = ",;\t|"
_HEAD_BYTES = 1 << 18
_ROWS_SEARCHED = 50  # for the header
_BLOCK_BYTES = 1 << 22  # which also limits a row
_BATCH_ROWS = 1 << 17
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+(e[-+]?\d+)?\s*", re.IGNORECASE)

Batch = dict[int, pa.Array]  # by the column's place


class Sheet(NamedTuple):
    headings: list[str]
    batches: Callable[[list[int]], Iterator[Batch]]  # of the columns at those places
    unit: str = "row"  # what a message calls one
    first: int = 0  # the first one's number
    delimiter: str = ""
    has_header: bool = True


@contextmanager
def _named_errors(source: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, csv.Error, UnicodeError, OSError) as error:
        if getattr(error, "errno", None):  # the disk's, and not the table's
            raise
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise DataError(f"{source} is not UTF-8 text. Save it as CSV UTF-8.") from None
        if "straddl" in str(error):
            raise DataError(f"{source} has a quote that is never closed, or a row of over 4 MiB.") from None
        raise DataError(f"{source} cannot be read as a table: {str(error)[:200].rstrip('. ')}.") from None


class _Row(NamedTuple):
    """One of a text file's first rows, as some delimiter divides it."""

    cells: list[str]
    delimiter: str
    start: int  # how many lines come before it
    stop: int

    @property
    def numbers(self) -> int:
        return sum(bool(_NUMBER.fullmatch(cell)) for cell in self.cells)

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def _first_rows(text: str, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    start = 0
    with suppress(csv.Error):  # the wrong delimiter may leave a quote open
        for cells in islice(reader, _ROWS_SEARCHED):
            yield _Row(cells, delimiter, start, reader.line_num)
            start = reader.line_num


def _find_header(rows: list[_Row], known: set[str]) -> tuple[_Row, bool]:
    """The header, below any title; or else the first row of data. And which it is."""

    def recognised(row: _Row) -> int:
        return sum(key_of(cell) in known for cell in row.cells)

    if recognised(header := max(rows, key=recognised)) >= 2 and header.numbers < 4:
        return header, True
    widest = max(rows, key=lambda row: (row.numbers, row.filled))
    alike = [row for row in rows if row.delimiter == widest.delimiter and len(row.cells) >= widest.filled]
    fullest = max(alike, key=lambda row: row.filled)
    return (fullest, True) if not fullest.numbers else (next(row for row in alike if row.filled), False)


def _open_text(reading: Reading) -> Callable[[], pa.NativeFile]:
    """Arrow reads ahead on its own threads, which must not need Python."""
    if reading.watch.sources.tree_of(reading.path):
        return partial(pa.BufferReader, reading.watch.read(reading.path))
    reading.watch.add(reading.path)
    return partial(pa.OSFile, reading.path)


def _text_sheet(reading: Reading) -> Sheet:
    open_file, source = _open_text(reading), reading.name
    with open_file() as file:
        head = file.read(_HEAD_BYTES)
    refuse_other_files(head, source)
    encoding = json.detect_encoding(head)
    text = head.decode(encoding, errors="replace")
    rows = [row for delimiter in _DELIMITERS for row in _first_rows(text, delimiter) if row.filled]
    if not rows:
        raise DataError(f"{source} is an empty table.")
    top, has_header = _find_header(rows, known_keys(reading.settings.column_names))
    skipped = top.stop if has_header else top.start
    body = [row for row in rows if row.delimiter == top.delimiter and row.start >= skipped and row.filled > 1]
    width = len(body[0].cells if body and not any(body[0].cells[len(top.cells) :]) else top.cells)
    width = max(width, top.filled)
    cells = top.cells if has_header else RETINANET if top.cells[6:] in ([], [""]) and width >= 6 else []
    headings = [*(cell.strip() for cell in cells), *[""] * width][:width]
    misfits: list[str] = []

    def judge(row: Any) -> str:
        if not row.text.strip(f' \t"{top.delimiter}'):
            return "skip"
        cells = f"{row.actual_columns:,} cells, where the others have {width:,}"
        misfits.append(f"{source}, line {row.number}: {brief(row.text)} has {cells}.")
        return "error"

    def batches(places: list[int]) -> Iterator[Batch]:
        names = list(map(str, range(width)))
        options = {
            "read_options": arrow_csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=skipped,
                column_names=names,
                encoding=encoding.removesuffix("-sig"),
            ),
            "parse_options": arrow_csv.ParseOptions(
                delimiter=top.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=judge
            ),
            "convert_options": arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=list(map(str, places)),
                null_values=[""],
                strings_can_be_null=True,
            ),
        }
        if not any(row.start >= skipped for row in rows):
            return
        with _named_errors(source), open_file() as file:
            try:
                for batch in arrow_csv.open_csv(file, **options):
                    yield {place: batch.column(str(place)) for place in places}
            except pa.ArrowInvalid:
                if misfits:
                    raise DataError(misfits[0]) from None
                raise

    return Sheet(headings, batches, "line", skipped + 1, top.delimiter, has_header)


def _typed_sheet(schema: pa.Schema, read: Callable[[], Iterable[pa.RecordBatch]], source: str) -> Sheet:
    """A struct's fields count as columns, such as `bbox.xmin`."""
    headings = schema.empty_table().flatten().column_names

    def batches(places: list[int]) -> Iterator[Batch]:
        with _named_errors(source):
            for batch in read():
                flat = pa.Table.from_batches([batch]).flatten()
                if flat.column_names != headings:
                    raise DataError(f"{source}: the files' columns differ: {headings} and {flat.column_names}.")
                yield {place: flat.column(place).combine_chunks() for place in places}

    return Sheet(headings, batches)


def _parquet_sheet(reading: Reading) -> Sheet:
    members = [f"{reading.path}/{name}" for name in reading.watch.walk(reading.path, [f"/{ROWS}"])]
    if not members:
        raise DataError(f"{reading.name} holds pictures, so it is not a table with a row a box.")

    def opened(member: str) -> parquet.ParquetFile:
        return parquet.ParquetFile(pa.BufferReader(reading.watch.read(member)), page_checksum_verification=True)

    def read() -> Iterator[pa.RecordBatch]:
        for file in chain([first], map(opened, members[1:])):
            yield from file.iter_batches(_BATCH_ROWS, use_threads=False)

    first = opened(members[0])
    return _typed_sheet(first.schema_arrow, read, reading.name)


def sheet_of(reading: Reading) -> Sheet:
    data = reading.source.annotations
    with _named_errors(reading.name):
        if isinstance(data, bytes):
            table = pa.ipc.open_file(data).read_all()
            sheet = _typed_sheet(table.schema, lambda: table.to_batches(_BATCH_ROWS), reading.name)
        else:
            sheet = _parquet_sheet(reading) if is_parquet(reading.path) else _text_sheet(reading)
    names = reading.settings.column_names
    if isinstance(names, Sequence):
        count = len(sheet.headings)
        require(len(names) <= count, "columns", names, f"a name for each of the {count} columns of {reading.name}")
        return sheet._replace(headings=[*names, *[""] * (count - len(names))], has_header=True)
    if not any(sheet.headings):
        raise DataError(
            f"{reading.name} is a table without a header. Give its columns' names in order, as in "
            'columns=["image", "xmin", "ymin", "xmax", "ymax", "label"].'
        )
    return sheet


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    """One whose values are of mixed or unknown types, such as paths, becomes text."""
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        plain = (value.tolist() if hasattr(value, "tolist") else value for value in values)
        return pa.array([None if value is None or value != value else str(value) for value in plain], pa.string())


def serialize(frame: Any) -> bytes:
    """A data frame or a list of dicts as an Arrow file, so that it is read and fingerprinted as a file is."""
    with _named_errors("annotations in memory"):
        if hasattr(frame, "reset_index"):  # pandas, whose index may be the images' names
            frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
            named = [(str(name), _column(values)) for name, values in frame.items()]
            table = pa.table([column for _, column in named], [name for name, _ in named])
        elif isinstance(frame, Sequence):
            if odd := [row for row in frame if not isinstance(row, Mapping)]:
                raise DataError(f"annotations in memory: each row must be a dict, not {brief(odd[0])}.")
            names = dict.fromkeys(name for row in frame for name in row)
            table = pa.table({str(name): _column([row.get(name) for row in frame]) for name in names})
        else:
            table = pa.table(frame)
        with pa.ipc.new_file(buffer := pa.BufferOutputStream(), table.schema) as file:
            file.write_table(table.unify_dictionaries())
    return bytes(buffer.getvalue().to_pybytes())
