"""Picks a proposal source's reader."""

import os

from ..core.errors import DataError
from ..sources.watch import SourceWatch
from . import matlab, pickles, results, torch7
from .table import ProposalSource


def read_path(path: str, dialect: matlab.Dialect | None, top_n: int | None, watch: SourceWatch) -> ProposalSource:
    """A proposal file, or a folder of them that `propose` did not make."""
    if watch.is_folder(path):
        files = watch.walk(path, [".mat", ".json"])
        if mats := [file for file in files if file.lower().endswith(".mat")]:
            return matlab.read_folder(path, mats, dialect, top_n, watch)
        if not files:
            raise DataError(f"{path} holds no proposals: no .mat or .json files, and no output of `propose`.")
        return results.read(path, [os.path.join(path, file) for file in files], watch)
    suffix = os.path.splitext(path)[1].lower()
    if suffix == ".json":
        return results.read(path, [path], watch)
    if suffix == ".t7":
        return torch7.read(watch.read(path), path)
    if suffix in (".csv", ".tsv", ".txt", ".npy", ".npz", ".h5", ".hdf5"):
        raise DataError(f"{path}: proposals are not read from {suffix} files. Load it, and give {{image_id: boxes}}.")
    if suffix == ".mat":
        return matlab.read_split(path, watch)
    with watch.open(path) as file:
        return pickles.read(file, path)
