"""Turns a Hugging Face Parquet shard into files: its pictures, and a small table of its other columns.

One picture cannot be read cheaply from a shard, whose row groups are of about 100 MB.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, BinaryIO

from ..core.errors import DataError
from ..core.files import stem
from .members import Member, member_name, unpacking_limit

if TYPE_CHECKING:
    import pyarrow

TABLE = "table.arrow"  # the name of the member that holds a shard's other columns
ROWS = "rows.table"  # the only member of a shard without pictures: a copy of it
FILE_COLUMN = "__file__"  # in that table: the member with each row's picture, or null
PATH_COLUMN = "__path__"  # and the name that the shard gave it
_ROWS_AT_ONCE = 32
_SUFFIXES = {b"\x89PNG": ".png", b"II*\0": ".tif", b"MM\0*": ".tif"}  # those that may be deep; the rest pass as JPEG


def _holds_bytes(kind: "pyarrow.DataType") -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind))


def _picture_column(schema: "pyarrow.Schema", path: str) -> str:
    names = [field.name for field in schema if _holds_bytes(field.type)]
    usual = [name for name in names if name.lower() in ("image", "img")]
    if len(usual or names) != 1:
        raise DataError(f"{path} is a Parquet file with several columns of pictures, {names}, and none is `image`.")
    return (usual or names)[0]


def _file_name(data: bytes, given: str, shard: str, row: int) -> str:
    """Each has a folder of its own, since a shard's names may repeat."""
    name = member_name(given).rpartition("/")[2].lstrip(".") or f"{shard.replace('/', '-')}-{row}"
    suffix = _SUFFIXES.get(data[:4], ".jpg")
    is_suffixed = stem(name) != name and (suffix == ".jpg" or name.lower().endswith((suffix, ".tiff")))
    return f"{shard}/{row:07d}/{name}{'' if is_suffixed else suffix}"


def _members(file: BinaryIO, size: int, path: str, shard: str, out: BinaryIO) -> Iterator[Member]:
    import pyarrow as pa
    from pyarrow import parquet

    def written(name: str, data: bytes) -> Member:
        start = out.tell()
        out.write(data)
        if out.tell() > unpacking_limit(size):
            raise DataError(f"{path} unpacks to far more than its size, which is past the limit.")
        return Member(name, start, len(data), len(data))

    reader = parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True)
    schema = reader.schema_arrow
    if not any(_holds_bytes(field.type) for field in schema):
        file.seek(0)
        yield written(f"{shard}/{ROWS}", file.read())
        return
    column = _picture_column(schema, path)
    others = [field.name for field in schema if not _holds_bytes(field.type)]
    files: list[str | None] = []
    paths = []
    for batch in reader.iter_batches(_ROWS_AT_ONCE, columns=[column], use_threads=False):
        for value in batch.column(0).to_pylist():
            data, given = (value["bytes"], value.get("path")) if isinstance(value, dict) else (value, None)
            paths.append(str(given or ""))
            files.append(name := _file_name(data, paths[-1], shard, len(files)) if data else None)
            if name:
                yield written(name, data)
    names = pa.table({FILE_COLUMN: pa.array(files, pa.string()), PATH_COLUMN: pa.array(paths, pa.string())})
    table = reader.read(others, use_threads=False) if others else names.select([])
    table = pa.table(
        [*table.itercolumns(), *names.itercolumns()], [*others, *names.column_names], metadata=schema.metadata
    )
    with pa.ipc.new_stream(buffer := pa.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    yield written(f"{shard}/{TABLE}", buffer.getvalue().to_pybytes())


def unpack_shard(file: BinaryIO, size: int, path: str, shard: str, out: BinaryIO) -> list[Member]:
    """Copy its members to `out`. Their names start with the folder `shard`."""
    import pyarrow as pa

    try:
        return list(_members(file, size, path, shard, out))
    except (pa.ArrowException, OSError, ValueError, TypeError, KeyError) as error:
        if getattr(error, "errno", None):  # the disk's, and not the shard's
            raise
        raise DataError(f"{path} is a damaged or incomplete Parquet file: {str(error)[:200].rstrip('. ')}.") from None
