"""The pickles of detectron2, Detectron and MMDetection, and a writer for detectron2's."""

import pickle
import pickletools
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO

import numpy as np

from ..core.arrays import Floats
from ..core.errors import DataError, brief
from ..core.files import PathLike, replacing
from . import unpickle
from .table import COCO, INCLUSIVE, OURS, Entry, ProposalSource, is_pair, tabulate


def _from_columns(found: Mapping[object, object], source: str) -> ProposalSource:
    """The layouts of Detectron and detectron2."""
    ids = found.get("ids", found.get("indexes"))
    if ids is None:
        raise DataError(f"{source} has boxes, but neither `ids` nor `indexes` to say whose they are.")
    if "objectness_logits" not in found and "bbox_mode" not in found:
        return tabulate(source, "id", ids, found["boxes"], found.get("scores"), INCLUSIVE)
    mode = found.get("bbox_mode", 0)
    if not isinstance(mode, int | np.integer) or mode not in (0, 1):
        raise DataError(f"{source}: bbox_mode must be 0 (xyxy) or 1 (xywh), not {brief(mode)}.")
    scores = found.get("objectness_logits", found.get("scores"))
    return tabulate(source, "id", ids, found["boxes"], scores, COCO if mode else OURS)


def from_mapping(found: Mapping[Any, Any], source: str) -> ProposalSource:
    """A dict in any known layout, or `{image_id: (boxes, scores)}`."""
    if "boxes" in found:
        return _from_columns(found, source)
    entries = list(found.values())
    if entries and all(isinstance(entry, dict) and "bboxes" in entry for entry in entries):
        boxes = [entry["bboxes"] for entry in entries]
        return tabulate(source, "name", list(found), boxes, [entry.get("scores") for entry in entries])
    pairs = [entry if is_pair(entry) else (entry, None) for entry in entries]
    return tabulate(source, "id", list(found), [boxes for boxes, _ in pairs], [scores for _, scores in pairs])


def read(file: BinaryIO, path: str) -> ProposalSource:
    found = unpickle.load(file, path)
    return from_mapping(found, path) if isinstance(found, dict) else tabulate(path, "position", None, found)


def _without_ties(scores: Floats) -> Floats:
    """Descending `scores`, each tie lowered by the least step. detectron2's sort would put ties backwards."""
    bits = (scores.clip(-1e38, 1e38) + np.float32(0)).view(np.int32).astype(np.int64)  # adding 0 clears -0
    ordered = np.where(bits < 0, -(bits & 0x7FFFFFFF), bits)
    ranks = np.arange(len(scores))
    ordered = np.minimum.accumulate(ordered + ranks) - ranks
    return np.where(ordered < 0, -ordered | 0x80000000, ordered).astype(np.uint32).view(np.float32)


def _opcodes(value: object) -> bytes:
    """What pushes a plain value, without the opening, the stop, or any use of the memo."""
    return pickletools.optimize(pickle.dumps(value, protocol=3))[2:-1]


# NumPy 2 would name `numpy._core`, which NumPy 1 lacks. Both have `numpy.core`.
_NEW_ARRAY = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85C\1b\x87R"
_FLOAT32 = (
    b"cnumpy\ndtype\n" + _opcodes(("f4", False, True)) + b"R" + _opcodes((3, "<", None, None, None, -1, -1, 0)) + b"b"
)


def _array_opcodes(values: Floats) -> bytes:
    shape = pickle.MARK + b"".join(pickle.BININT + struct.pack("<i", side) for side in values.shape) + pickle.TUPLE
    data = pickle.BINBYTES + struct.pack("<I", values.nbytes) + values.astype("<f4").tobytes()
    state = pickle.MARK + b"K\1" + shape + _FLOAT32 + pickle.NEWFALSE + data + pickle.TUPLE
    return _NEW_ARRAY + state + pickle.BUILD


def write(path: PathLike, ids: Sequence[int | str], entry: Callable[[int], Entry]) -> None:
    """Write detectron2's layout, an image at a time: `pickle.dump` would hold a copy of every array."""
    columns: dict[str, Callable[[int], Floats]] = {
        "boxes": lambda row: entry(row).boxes,
        "objectness_logits": lambda row: _without_ties(entry(row).scores),
    }
    with replacing(path) as file:
        file.write(pickle.dumps({"ids": list(ids), "bbox_mode": 0}, protocol=3).removesuffix(pickle.STOP))
        for key, array_of in columns.items():
            file.write(_opcodes(key) + pickle.EMPTY_LIST)
            for row in range(len(ids)):
                file.write(_array_opcodes(array_of(row)) + pickle.APPEND)
            file.write(pickle.SETITEM)
        file.write(pickle.STOP)
