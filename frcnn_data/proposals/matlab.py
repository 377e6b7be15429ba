"""MATLAB files: Fast R-CNN's one a split, and folders of one an image."""

import os
import re
from typing import Any, Literal

import numpy as np

from ..core.arrays import Array
from ..core.errors import DataError, extra_needed
from ..core.files import stem
from ..sources.watch import SourceWatch
from .table import INCLUSIVE, MATLAB, Convention, Entry, ProposalSource, convert, tabulate

Dialect = Literal["mcg", "hosang", "fast_rcnn_demo"]
DIALECTS = {"mcg": MATLAB, "hosang": Convention(base=1, inclusive=True), "fast_rcnn_demo": INCLUSIVE}
_BOX_NAMES = ("boxes", "all_boxes", "bboxes")
_SCORE_NAMES = ("boxScores", "scores", "bboxes_scores")
_HDF5 = b"\x89HDF\r\n\x1a\n"
_NAMES = [*_BOX_NAMES, *_SCORE_NAMES, "images"]
_BEST_DEFLATE = 1100  # times smaller
_FILES_SAMPLED = 20


def _from_hdf5(dataset: Any, cells: dict[object, Array] | None) -> Array:
    """`cells` holds those already read, which a file may refer to many times. Within a cell it is None."""
    if dataset.attrs.get("MATLAB_empty"):
        return np.empty((0, 0))
    declares_too_much = dataset.nbytes > _BEST_DEFLATE * dataset.id.get_storage_size() + 4096
    if dataset.external or dataset.is_virtual or declares_too_much:
        raise ValueError(f"{dataset.name} does not hold the data that it declares")
    values = dataset[()].T  # dimensions are reversed
    if values.dtype.hasobject and cells is not None:
        contents = np.empty(values.size, object)
        for row, reference in enumerate(values.ravel()):
            cell = dataset.file[reference]
            if (key := hash(cell.id)) not in cells:
                cells[key] = _from_hdf5(cell, None)
            contents[row] = cells[key]
        return contents
    if dataset.attrs.get("MATLAB_class") == b"char":
        return np.array(["".join(map(chr, row)) for row in np.atleast_2d(values)])
    return values


def _load(path: str, watch: SourceWatch) -> dict[str, Array]:
    try:
        import h5py
        from scipy.io import loadmat
    except ImportError:
        raise DataError(f"{path} is a MATLAB file, which {extra_needed('matlab')}") from None
    with watch.open(path) as opened:
        try:
            head = opened.read(512 + len(_HDF5))
            opened.seek(0)
            if head.startswith(_HDF5) or head[512:] == _HDF5:  # MATLAB puts its own header first
                with h5py.File(opened) as file:
                    stored = [name for name in _NAMES if isinstance(file.get(name, getlink=True), h5py.HardLink)]
                    found = {name: _from_hdf5(file[name], {}) for name in stored}
            else:
                found = loadmat(opened, variable_names=_NAMES)
        except Exception as error:  # both libraries raise many kinds for damage
            raise DataError(f"{path} is not a readable MATLAB file: {error}.") from None
    return {name: value for name, value in found.items() if isinstance(value, np.ndarray)}


def _cells(value: Array) -> Array:
    """SciPy saves a list of equal-shaped arrays as one array, which is already a sequence of them."""
    return value.ravel() if value.dtype.hasobject else value


def _boxes_and_scores(found: dict[str, Array], path: str) -> tuple[Array, Array | None]:
    boxes = next((found[name] for name in _BOX_NAMES if name in found), None)
    if boxes is None:
        raise DataError(f"{path} has no array named {', '.join(_BOX_NAMES)}.")
    scores = next((_cells(found[name]) for name in _SCORE_NAMES if name in found and found[name].size), None)
    return _cells(boxes), scores


def read_split(path: str, watch: SourceWatch) -> ProposalSource:
    found = _load(path, watch)
    boxes, scores = _boxes_and_scores(found, path)
    if boxes.ndim == 2:
        raise DataError(f"{path} holds the boxes of one image. Give its folder, and a mat_dialect.")
    if "images" not in found:
        return tabulate(path, "position", None, boxes, scores, MATLAB)
    names = [str(np.ravel(name)[0]).strip() if np.size(name) else "" for name in found["images"].ravel()]
    return tabulate(path, "name", names, boxes, scores, MATLAB)


def _read_image(path: str, dialect: Dialect, top_n: int | None, watch: SourceWatch) -> Entry:
    boxes, scores = _boxes_and_scores(_load(path, watch), path)
    try:
        if not (boxes.dtype.hasobject and boxes.size):
            return convert(boxes, scores, DIALECTS[dialect])
        # A method that cannot rank was run several times, for several numbers of boxes.
        all_scores = [None] * len(boxes) if scores is None else scores
        runs = [convert(*run, DIALECTS[dialect]) for run in zip(boxes, all_scores, strict=True)]
    except ValueError as error:
        raise DataError(f"{path}: {error}.") from None
    return min(runs, key=lambda run: abs(len(run.boxes) - top_n) if top_n else -len(run.boxes))


def _scores_ascend(folder: str, sample: list[Entry]) -> bool:
    """In Hosang's collection, selective search's scores are priorities: the least is the best, and comes first."""
    steps = [np.diff(entry.scores) for entry in sample if len(entry.scores) > 1]
    steps = [step for step in steps if step.any()]
    if all((step <= 0).all() for step in steps):
        return False
    is_named = re.search(r"selective[-_ ]?search", "/".join(folder.split(os.sep)[-2:]), re.IGNORECASE)
    return bool(is_named) or all((step >= 0).all() for step in steps)


def read_folder(
    folder: str, files: list[str], dialect: Dialect | None, top_n: int | None, watch: SourceWatch
) -> ProposalSource:
    if dialect is None:
        raise ValueError(
            f"mat_dialect must be set for {folder}, because its files cannot say how they list a box: "
            "'mcg' (y first, 1-based), 'hosang' (x first, 1-based) or 'fast_rcnn_demo' (x first, 0-based)."
        )

    def as_written(row: int) -> Entry:
        return _read_image(os.path.join(folder, files[row]), dialect, top_n, watch)

    def negated(row: int) -> Entry:
        boxes, scores = as_written(row)
        return Entry(boxes, -scores)

    names = [file[:-4].removesuffix("_boxes" if dialect == "fast_rcnn_demo" else "") for file in files]
    if dialect != "hosang":
        return ProposalSource(folder, "name", names, as_written)
    # Its folders only shard the files, by the first letters of their names.
    names = [stem(file) if stem(file).startswith(file.split("/")[-2:][0]) else file[:-4] for file in files]
    sample = [as_written(row) for row in range(0, len(files), len(files) // _FILES_SAMPLED + 1)]
    return ProposalSource(folder, "name", names, negated if _scores_ascend(folder, sample) else as_written)
