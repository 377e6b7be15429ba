"""COCO results, which are a list of dicts, checked and read as columns."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from ..core.arrays import Doubles
from ..core.documents import parse_json
from ..core.errors import DataError, brief, require
from ..core.files import PathLike, read_with_status, unreadable
from ..geometry import segmentations

Result = dict[str, Any]  # a row of COCO's JSON
Kind = Literal["bbox", "segm", "keypoints"]
FIELDS: dict[Kind, str] = {"bbox": "bbox", "segm": "segmentation", "keypoints": "keypoints"}


class Results:
    """Rows, and the `source` that errors about them name. Errors give a row's number if it `is_as_given`."""

    def __init__(self, rows: Sequence[Result], source: str, is_as_given: bool = True) -> None:
        self._is_as_given = is_as_given
        self.rows = rows
        self.source = source

    @classmethod
    def of(cls, results: Iterable[Result] | PathLike) -> "Results":
        if isinstance(results, str | os.PathLike):
            path = os.fspath(results)
            try:
                return cls(parse_json(read_with_status(path)[0], list[Result], path), path)
            except OSError as error:
                raise DataError(unreadable(path, error)) from None
        is_list = isinstance(results, Iterable) and not isinstance(results, Mapping)
        require(is_list, "results", results, "a list of dicts, as coco_results gives, or a JSON file")
        own = cls(list(results), "results")
        own.refuse_any(lambda row: not isinstance(row, dict), "is not a dict. Join batches' results with `+=`")
        return own

    def derived(self, rows: Sequence[Result]) -> "Results":
        """Other rows that were made of these."""
        return Results(rows, self.source, is_as_given=False)

    def __len__(self) -> int:
        return len(self.rows)

    def error(self, number: int, cause: str) -> DataError:
        place = f"{self.source}, row {number}" if self._is_as_given else self.source
        return DataError(f"{place}: {brief(self.rows[number], 120)} {cause}.")

    def refuse_any(self, is_bad: Callable[[Result], object], cause: str) -> None:
        if any(map(is_bad, self.rows)):
            raise self.error(next(number for number, row in enumerate(self.rows) if is_bad(row)), cause)

    def values(self, key: str) -> list[Any]:
        try:
            return [row[key] for row in self.rows]
        except KeyError:
            raise self.error([key in row for row in self.rows].index(False), f"has no `{key}`") from None

    def numbers(self, key: str, *shape: int) -> Doubles:
        """[rows, *shape], all finite."""
        values = self.values(key)
        if (column := _finite(values, (len(values), *shape))) is None:
            number = next(number for number, value in enumerate(values) if _finite(value, shape) is None)
            wanted = f"{shape[0]} finite, plain numbers" if shape else "a finite, plain number"
            raise self.error(number, f"has a `{key}` that is not {wanted}")
        return column

    def boxes(self) -> Doubles:
        """[rows, 4] as `x, y, width, height`."""
        boxes = self.numbers("bbox", 4)
        if len(negative := np.flatnonzero((boxes[:, 2] < 0) | (boxes[:, 3] < 0))):
            raise self.error(negative[0], "has a `bbox` of negative size. It must be x, y, width, height")
        return boxes

    def mask_code(self, number: int, width: int, height: int) -> bytes:
        """One row's run lengths, in an image of that size."""
        shape = self.rows[number]["segmentation"] or {"size": [height, width], "counts": [height * width]}
        if isinstance(shape, dict) and isinstance(shape.get("counts"), bytes):
            shape = shape | {"counts": shape["counts"].decode(errors="replace")}
        try:
            return segmentations.compress(shape, width, height)
        except (TypeError, ValueError, OverflowError) as error:
            raise self.error(number, f"has an unusable `segmentation`: {error}") from None


def _finite(values: object, shape: tuple[int, ...]) -> Doubles | None:
    try:
        array = np.array(values, np.float64)
    except (TypeError, ValueError, OverflowError, RuntimeError):  # the last is torch's, for a tensor with a gradient
        return None
    array = array if array.size or all(shape) else np.empty(shape)
    return array if array.shape == shape and np.isfinite(array).all() else None


def id_text(id: Any) -> str:
    """Ids are compared as text. One may be a NumPy number, a tensor or a whole float."""
    plain = id.tolist() if hasattr(id, "tolist") else id
    return str(int(plain) if isinstance(plain, float) and plain.is_integer() else plain)


def id_texts(ids: list[Any]) -> list[str]:
    return list(map(str if {*map(type, ids)} <= {int, str} else id_text, ids))
