"""Datasets with a label file for each picture, which is beside it or in a twin folder, under the same name."""

import os
import posixpath
from collections import defaultdict
from dataclasses import dataclass, replace
from itertools import compress

from ..core.errors import DataError
from ..core.report import Example
from ..images.header import SUFFIXES
from .locate import Located, find_by_stem, slashed
from .paths import split_named
from .reading import Reading, choose_split


@dataclass(frozen=True)
class LabelFiles:
    """Those of one split."""

    paths: list[str]
    stems: list[str]  # from the folder that was given, without the suffix
    ids: list[str]
    root: str  # where the pictures are sought
    split: str | None

    def only(self, keep: list[bool]) -> "LabelFiles":
        paths, stems, ids = (list(compress(column, keep)) for column in (self.paths, self.stems, self.ids))
        return replace(self, paths=paths, stems=stems, ids=ids)

    def find_pictures(self, reading: Reading) -> Located:
        return find_by_stem(self.stems, self.stems, self.root, reading, self.split)

    def count_unlabelled(self, located: Located, reading: Reading) -> None:
        """Pictures that lie among those found, but have no label file. Nobody may have looked at them yet."""
        found = set(located.files)
        folders = set(map(posixpath.dirname, found))
        pictures = reading.watch.walk(self.root, SUFFIXES)
        others = [
            f"{self.root}/{file}" for file in pictures if file not in found and posixpath.dirname(file) in folders
        ]
        examples = (Example(path, [path]) for path in others)
        reading.report.count("images without a label file, left out", len(others), examples)


def _split_folder(name: str) -> str:
    return next((folder for folder in name.split("/")[:-1] if split_named([folder])), "")


def _picture_root(reading: Reading) -> str:
    """A folder of labels alone has its pictures next door."""
    top = reading.path
    if reading.source.images or reading.watch.walk(top, SUFFIXES):
        return reading.source.images or top
    parent = os.path.dirname(top)
    return next(
        filter(None, (reading.watch.find_folder(parent, name) for name in ("images", "img", "JPEGImages"))), top
    )


def label_files(names: list[str], reading: Reading) -> LabelFiles:
    """`names` are relative to the folder that was given. If they lie in several splits' folders, one must be chosen."""
    if not names:
        raise DataError(f"{reading.name} holds no label files.")
    by_split = defaultdict(list)
    for name in names:
        by_split[_split_folder(name)].append(name)
    offered = sorted(filter(None, by_split))
    chosen = ""
    if reading.source.split is not None or len(offered) > 1:
        chosen = choose_split(offered, reading)
        names = by_split[chosen]
    stems = [posixpath.splitext(name)[0] for name in names]
    shared = posixpath.commonpath({posixpath.dirname(name) for name in names})
    return LabelFiles(
        paths=[os.path.join(reading.path, name) for name in names],
        stems=stems,
        ids=[name.removeprefix(f"{shared}/") for name in stems],
        root=_picture_root(reading),
        split=split_named([*slashed(reading.path).split("/")[-2:], chosen]),
    )
