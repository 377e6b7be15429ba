"""COCO results: JSON lists of `image_id`, `bbox` (or DeepMask's `segmentation`) and `score`."""

from collections import defaultdict

import msgspec
import numpy as np

from ..annotations.coco import NULL, bounds_of
from ..core.documents import parse_json
from ..core.errors import DataError, brief
from ..sources.watch import SourceWatch
from .table import COCO, ProposalSource, tabulate


class _Result(msgspec.Struct, gc=False):
    image_id: int | str
    bbox: tuple[float | None, ...] | None = None
    score: float | None = 0.0
    segmentation: msgspec.Raw = NULL


def _box(result: _Result, path: str) -> tuple[float | None, ...]:
    if result.bbox and len(result.bbox) == 4:
        return result.bbox
    if result.bbox or (shape := parse_json(bytes(result.segmentation), object, path)) is None:
        raise DataError(f"{path} (image {result.image_id!r}): bbox must be four numbers, not {brief(result.bbox)}.")
    return bounds_of(shape)


def read(source: str, paths: list[str], watch: SourceWatch) -> ProposalSource:
    parts = defaultdict(list)
    for path in paths:
        by_image = defaultdict(list)
        for result in parse_json(watch.read(path), list[_Result], path):
            by_image[result.image_id].append(result)
        for image_id, results in by_image.items():
            rows = [(*_box(result, path), result.score) for result in results]
            with np.errstate(over="ignore"):  # what is not finite is dropped, and counted, by the build
                parts[str(image_id)].append(np.array(rows, np.float32))
    return tabulate(source, "id", list(parts), [np.concatenate(rows) for rows in parts.values()], None, COCO)
