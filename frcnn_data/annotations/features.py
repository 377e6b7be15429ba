"""Hugging Face's Parquet shards as one table: their columns, and the names that their features give to classes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from ..core.errors import DataError, brief
from ..sources.shards import ROWS, TABLE
from ..sources.watch import SourceWatch
from .classes import class_name

if TYPE_CHECKING:
    import pyarrow

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "category")


class Classes(NamedTuple):
    names: list[str]
    ids: list[int] | None  # None where the shards give the names themselves
    rows: list[int]  # for each value, its place in `names`; -1 for one that is null or -1, which mean unlabelled


def is_parquet(path: str) -> bool:
    return path.lower().endswith(".parquet")


def has_no_pictures(pattern: str, watch: SourceWatch) -> bool:
    """Whether Parquet files are plain tables."""
    return bool(watch.walk(pattern, [f"/{ROWS}"]))


def _features_of(table: "pyarrow.Table") -> Any:
    try:
        return msgspec.json.decode((table.schema.metadata or {})[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError, RecursionError):
        return {}


def _name_lists(node: object) -> Iterator[object]:
    """The names of every `ClassLabel` among some features."""
    if isinstance(node, dict) and isinstance(node.get("names"), list):
        yield node["names"]
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _name_lists(inner)


def read_shards(pattern: str, watch: SourceWatch) -> "pyarrow.Table":
    """Their rows in order, without the pictures, which are files under `pattern`."""
    import pyarrow as pa

    if not (members := watch.walk(pattern, [f"/{TABLE}"])):
        raise DataError(f"{pattern} is not a Parquet file with a column of pictures.")
    try:
        tables = [pa.ipc.open_stream(watch.read(f"{pattern}/{member}")).read_all() for member in members]
        joined = pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"{pattern}: the shards' columns do not agree: {error}.") from None
    names = [list(_name_lists(_features_of(table))) for table in tables]
    if other := next((member for member, own in zip(members, names, strict=True) if own != names[0]), None):
        shards = " and ".join(member.rpartition("/")[0] for member in (members[0], other))
        raise DataError(
            f"{pattern}: the shards {shards} name their classes differently. List them as separate sources."
        )
    return joined


def first_of(usual: Sequence[str], present: Sequence[str]) -> str | None:
    """The first of `usual` that is `present`, in any case."""
    by_case = {name.lower(): name for name in present}
    return next((by_case[name] for name in usual if name in by_case), None)


def _feature_names(table: "pyarrow.Table", path: Sequence[str]) -> list[str] | None:
    """Those of the `ClassLabel` at `path`. Each release of `datasets` wraps a list's feature in its own way."""
    try:
        node = _features_of(table)
        for key in (*path, "names"):
            while key not in node:
                node = node[0] if isinstance(node, list) else node["feature"]
            node = node[key]
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    return list(map(str, node)) if isinstance(node, list) and node else None


def classes_of(values: list[object], table: "pyarrow.Table", path: Sequence[str], source: str) -> Classes:
    """For the `values` of the column at `path`. Numbers that have no names are named by themselves."""
    given = [value for value in values if value is not None and value != -1]
    if given and all(isinstance(value, str) for value in given):
        names = sorted({class_name(str(value)) for value in given})
        row_of = {name: row for row, name in enumerate(names)}
        return Classes(names, None, [row_of[class_name(value)] if isinstance(value, str) else -1 for value in values])
    numbers = {value for value in given if isinstance(value, int)}
    if odd := [value for value in given if not isinstance(value, int)]:
        raise DataError(f"{source}: {'.'.join(path)} must hold numbers or names of classes, not {brief(odd[0])}.")
    listed = _feature_names(table, path)
    ids = sorted(numbers) if listed is None else list(range(len(listed)))
    if unknown := numbers - set(ids):
        raise DataError(f"{source}: {'.'.join(path)} has the class {min(unknown)}, but only {len(ids)} names.")
    row_of_id: dict[object, int] = {id: row for row, id in enumerate(ids)}
    return Classes(listed or list(map(str, ids)), ids, [row_of_id.get(value, -1) for value in values])
