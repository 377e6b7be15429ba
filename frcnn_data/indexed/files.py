"""Labelled image files."""

import os
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..annotations.classes import distinct_names, number_by_name
from ..annotations.features import LABEL_COLUMNS, classes_of, first_of, is_parquet, read_shards
from ..core.arrays import Indices
from ..core.errors import DataError, require, suggestion
from ..core.files import PathLike, absolute, common_folder, local, path_in
from ..core.kept import kept_in
from ..core.report import Report
from ..core.watch import digest_of, pack_names
from ..images.canvas import Allocate
from ..images.decode import Decoding
from ..images.header import SUFFIXES
from ..images.image import ListedFile, OpenedFile
from ..images.levels import Levels, checked_bands, checked_levels
from ..images.supply import Wanted
from ..images.survey import survey_levels
from ..sources import copies
from ..sources.shards import FILE_COLUMN
from ..sources.sources import ARCHIVE_ADVICE, ImageSet, Sources, is_archive
from ..sources.watch import SourceWatch
from .base import IndexedData, Pair, Values
from .groups import Files, Group
from .pipeline import Pipeline

_GROUP_SIZE = 32  # files held in memory at once


def _watch(out: PathLike | None) -> SourceWatch:
    return SourceWatch(Sources(None if out is None else local(out, "out") / "archives"))


class ImageList(IndexedData):
    """Image files and their labels. Inputs are uint8 [B, C, H, W], upright.

    Args:
        paths: the files. They may be URLs, or lead into archives.
        labels: one for each: numbers, or class names, which are numbered from 0 in sorted order.
        classes: the names in label order, such as `train.class_names`, which fixes the numbers.
        gray: whether to give one channel.
        levels: the sample values that become black and white in images deeper than 8 bits. None measures them.
        bands: which bands or pages of a multi-band image become red, green and blue, counted from 0.
        out: a folder in which to keep archives' indexes, and what is unpacked from them. By default it is temporary.
    """

    def __init__(
        self,
        paths: Sequence[PathLike],
        labels: Sequence[str] | ArrayLike,
        *,
        classes: Sequence[str] | None = None,
        gray: bool = False,
        levels: tuple[float, float] | None = None,
        bands: tuple[int, int, int] | None = None,
        out: PathLike | None = None,
    ) -> None:
        require(len(paths), "paths", paths, "at least one file")
        full = [absolute(path) for path in paths]
        root, watch = os.path.join(common_folder(full), ""), _watch(out)
        keys = [path.removeprefix(root) for path in full]
        if absent := watch.absent(root, keys):
            raise DataError(f"{path_in(root, absent[0])} is missing ({len(absent):,} of {len(keys):,} files are).")
        self._set_up(watch, root, keys, labels, classes, Decoding("upright", levels, bands, gray))

    def _set_up(
        self,
        watch: SourceWatch,
        root: str,
        keys: list[str],
        labels: Values,
        classes: Sequence[str] | None,
        decoding: Decoding,
    ) -> None:
        require(len(keys) == len(labels), "labels", len(labels), f"as many as the {len(keys):,} paths")
        super().__init__(len(keys))
        self.class_names = None if classes is None else list(classes)
        if isinstance(labels[0], str):
            self.class_names = self.class_names or number_by_name(list(labels))[0]
            label_of = {name: label for label, name in enumerate(self.class_names)}
            if unknown := set(labels) - set(label_of):
                name = min(unknown)
                raise DataError(f"{root}: {name!r} is not among classes. {suggestion(name, label_of)}")
            labels = [label_of[name] for name in labels]
        self._labels = np.asarray(labels)
        self._sources = watch.sources.afresh()
        self._root = root
        self._set = ImageSet.of(root, range(len(keys)), lambda row: path_in(root, keys[row]))
        # One block of bytes, not a million strings, is cheap to pickle and to share with forked workers.
        self._packed_keys = pack_names(keys)
        separators = np.flatnonzero(np.frombuffer(self._packed_keys, np.uint8) == 0)
        self._starts = np.concatenate([[0], separators + 1, [len(self._packed_keys) + 1]])
        bands = checked_bands(decoding.bands)
        levels = checked_levels(decoding.levels) or survey_levels((path_in(root, key) for key in keys), bands, watch)
        self._decoding = decoding._replace(levels=levels, bands=bands)

    def _keys(self, rows: Indices) -> list[str]:
        bounds = zip(self._starts[rows].tolist(), self._starts[rows + 1].tolist(), strict=True)
        return [os.fsdecode(self._packed_keys[start : stop - 1]) for start, stop in bounds]

    def _files(self, rows: Indices) -> list[ListedFile]:
        return [
            ListedFile(self._sources, self._set, path_in(self._root, key), self._decoding) for key in self._keys(rows)
        ]

    def files(self) -> list[ListedFile]:
        """Each item's file, not yet read."""
        return self._files(self._underlying(np.arange(len(self))))

    def wanted(self, indices: Indices) -> list[Wanted]:
        return [file.wanted for file in self._files(self._underlying(indices))]

    @property
    def paths(self) -> list[str]:
        """Each item's file."""
        return [path_in(self._root, key) for key in self._keys(self._underlying(np.arange(len(self))))]

    @property
    def levels(self) -> Levels | None:
        """The sample values that become black and white in images deeper than 8 bits. None if none was found."""
        return self._decoding.levels

    def open(self, index: int) -> OpenedFile:
        """Read one item's file."""
        return self._files(self._underlying(np.array([index])))[0].open()

    def settings(self) -> dict[str, object]:
        return super().settings() | {"levels": self.levels, "bands": self._decoding.bands}

    def _images(self, rows: Indices) -> tuple[Iterator[Group], Values]:
        groups = (Files(self._files(rows[start : start + _GROUP_SIZE])) for start in range(0, len(rows), _GROUP_SIZE))
        return groups, self._labels[rows]

    def _load(self, rows: Indices, allocate: Allocate) -> Pair:
        groups, targets = self._images(rows)
        return Pipeline().run(groups, rows, allocate), targets

    def _identity(self) -> str:
        return digest_of([self._packed_keys, self._labels, bytes([self._decoding.gray])])

    def _pixels_key(self, rows: Indices) -> str:
        keys = self._keys(rows)
        statuses = self._sources.afresh().statuses([path_in(self._root, key) for key in keys])
        stamps = (
            f"{key!a} {status.stamp or uuid.uuid4() if status else 'absent'}".encode()
            for key, status in zip(keys, statuses, strict=True)
        )
        return digest_of(chain([ascii(self._decoding).encode()], stamps))

    def _drawn_split(self, ratio: float, seed: int, out: PathLike | None) -> tuple[Self, Self]:
        rows = self._underlying(np.arange(len(self)))
        find = partial(copies.find_copies, self.paths, self._sources)
        found = kept_in(out, f"copies-{self._pixels_key(rows)}", copies.Copies, find) if out else find()
        groups = copies.groups_of(found, len(self))
        is_first = copies.first_groups(copies.ranked(self._keys(rows), groups, seed), ratio, self._root)
        return self.select(np.flatnonzero(is_first)), self.select(np.flatnonzero(~is_first))


class ImageFolder(ImageList):
    """A folder `root` with a subfolder of images for each class. Classes are numbered from 0 by name.

    `root` may be a URL, a zip or a tar, or a pattern of those. Or it names Hugging Face's Parquet shards, with a
    picture and a `label` in each row; their classes keep their own order.

    The other settings are those of `ImageList`, which describes them.
    """

    def __init__(
        self,
        root: PathLike,
        *,
        classes: Sequence[str] | None = None,
        gray: bool = False,
        levels: tuple[float, float] | None = None,
        bands: tuple[int, int, int] | None = None,
        out: PathLike | None = None,
    ) -> None:
        watch, folder = _watch(out), absolute(root)
        if is_parquet(folder):
            keys, labels, own_classes = _rows_of_shards(folder, watch)
            classes = classes or own_classes
        elif os.path.isfile(folder) and not is_archive(folder):
            raise DataError(f"{folder} is a file. {ARCHIVE_ADVICE}.")
        else:
            folder = _above_classes(folder, watch)
            keys = [key for key in watch.walk(folder, SUFFIXES) if "/" in key and not key.startswith("__MACOSX/")]
            labels = [key.partition("/")[0] for key in keys]
        if not keys:
            raise DataError(f"{os.path.join(folder, '')} has no subfolders with images. {_advice(folder, watch)}")
        self._set_up(watch, os.path.join(folder, ""), keys, labels, classes, Decoding("upright", levels, bands, gray))


def _advice(folder: str, watch: SourceWatch) -> str:
    """For a folder without classes."""
    others = watch.walk(folder, [".parquet", ".cls", ".zip", ".tar"])
    if others and others[0].endswith(".cls"):
        return "WebDataset's .cls files are not read, so give the pictures and their labels to ImageList."
    if others and watch.sources.tree_of(f"{folder}/{others[0]}") is not watch.sources.tree_of(folder):
        return f"To read {others[0]} and its like, give their path, or a pattern with *."
    return f"It needs one for each class{', and an archive within an archive is not read' if others else ''}."


def _above_classes(folder: str, watch: SourceWatch) -> str:
    """Within an archive's wrapping folders, the last of which may be its only class."""
    inside = watch.inside(folder)
    is_a_class = inside != folder and not any("/" in key for key in watch.walk(inside, SUFFIXES))
    return os.path.dirname(inside) if is_a_class else inside


def _rows_of_shards(pattern: str, watch: SourceWatch) -> tuple[list[str], list[str], list[str]]:
    """Each row's picture and its class's name; and all the names, in the shards' order."""
    table = read_shards(pattern, watch)
    if (column := first_of(LABEL_COLUMNS, table.column_names)) is None:
        raise DataError(f"{pattern} has no `label` column. For objects, give it to `build_roidb`.")
    classes = classes_of(table[column].to_pylist(), table, [column], pattern)
    files = table[FILE_COLUMN].to_pylist()
    if not files or None in files or -1 in classes.rows:
        lack = f"row {files.index(None)} has no picture" if None in files else "some rows have no label"
        raise DataError(f"{pattern} cannot be labelled images: {lack if files else 'it has no rows'}.")
    names = distinct_names(classes.names, classes.ids or classes.names, Report())
    return files, [names[row] for row in classes.rows], names
