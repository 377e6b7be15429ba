"""Labelled image files."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..annotations.classes import number_by_name
from ..core import copies
from ..core.arrays import Indices
from ..core.errors import DataError, require, suggestion
from ..core.files import PathLike, absolute, unreadable
from ..core.kept import kept_in
from ..core.watch import Watch, digest_of, pack_names
from ..images.canvas import Allocate
from ..images.decode import Decoding
from ..images.header import SUFFIXES
from ..images.image import OpenedFile
from ..images.levels import Levels, checked_bands, checked_levels
from ..images.survey import survey_levels
from ..sources.folder import Folder
from ..sources.source import Source
from .base import IndexedData, Pair, Values
from .groups import Files, Group
from .pipeline import Pipeline

_GROUP_SIZE = 32  # files held in memory at once


class ImageList(IndexedData):
    """Image files and their labels. Inputs are uint8 [B, C, H, W], upright.

    Args:
        paths: the files.
        labels: one for each: numbers, or class names, which are numbered from 0 in sorted order.
        classes: the names in label order, such as `train.class_names`, which fixes the numbers.
        gray: whether to give one channel.
        levels: the sample values that become black and white in images deeper than 8 bits. None measures them.
        bands: which bands or pages of a multi-band image become red, green and blue, counted from 0.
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
    ) -> None:
        require(len(paths), "paths", paths, "at least one file")
        full = [absolute(path) for path in paths]
        folder = Folder(os.path.commonpath({os.path.dirname(path) for path in full}))
        keys = [path.removeprefix(folder.root) for path in full]
        if absent := Watch().absent(folder.root, keys):
            raise DataError(f"{folder.name(absent[0])} is missing ({len(absent):,} of {len(keys):,} files are).")
        self._set_up(folder, keys, labels, classes, Decoding("upright", levels, bands, gray))

    def _set_up(
        self, source: Source, keys: list[str], labels: Values, classes: Sequence[str] | None, decoding: Decoding
    ) -> None:
        require(len(keys) == len(labels), "labels", len(labels), f"as many as the {len(keys):,} paths")
        super().__init__(len(keys))
        self.class_names = None if classes is None else list(classes)
        if isinstance(labels[0], str):
            self.class_names = self.class_names or number_by_name(list(labels))[0]
            label_of = {name: label for label, name in enumerate(self.class_names)}
            if unknown := set(labels) - set(label_of):
                name = min(unknown)
                raise DataError(f"{source.name('')}: {name!r} is not among classes. {suggestion(name, label_of)}")
            labels = [label_of[name] for name in labels]
        self._labels = np.asarray(labels)
        self._source = source
        # One block of bytes, not a million strings, is cheap to pickle and to share with forked workers.
        self._packed_keys = pack_names(keys)
        separators = np.flatnonzero(np.frombuffer(self._packed_keys, np.uint8) == 0)
        self._starts = np.concatenate([[0], separators + 1, [len(self._packed_keys) + 1]])
        bands = checked_bands(decoding.bands)
        levels = checked_levels(decoding.levels) or survey_levels(map(source.name, keys), bands, Watch())
        self._decoding = decoding._replace(levels=levels, bands=bands)

    def _keys(self, rows: Indices) -> list[str]:
        bounds = zip(self._starts[rows].tolist(), self._starts[rows + 1].tolist(), strict=True)
        return [os.fsdecode(self._packed_keys[start : stop - 1]) for start, stop in bounds]

    @property
    def paths(self) -> list[str]:
        """Each item's file."""
        return list(map(self._source.name, self._keys(self._underlying(np.arange(len(self))))))

    @property
    def levels(self) -> Levels | None:
        """The sample values that become black and white in images deeper than 8 bits. None if none was found."""
        return self._decoding.levels

    def open(self, index: int) -> OpenedFile:
        """Read one item's file."""
        (key,) = self._keys(self._underlying(np.array([index])))
        return OpenedFile.read(self._source, key, self._decoding)

    def settings(self) -> dict[str, object]:
        return super().settings() | {"levels": self.levels, "bands": self._decoding.bands}

    def _images(self, rows: Indices) -> tuple[Iterator[Group], Values]:
        def group_at(start: int) -> Group:
            keys = self._keys(rows[start : start + _GROUP_SIZE])
            return Files([OpenedFile.read(self._source, key, self._decoding) for key in keys])

        return map(group_at, range(0, len(rows), _GROUP_SIZE)), self._labels[rows]

    def _load(self, rows: Indices, allocate: Allocate) -> Pair:
        groups, targets = self._images(rows)
        return Pipeline().run(groups, rows, allocate), targets

    def _identity(self) -> str:
        return digest_of([self._packed_keys, self._labels, bytes([self._decoding.gray])])

    def _pixels_key(self, rows: Indices) -> str:
        stamps = (f"{key!a} {self._source.stamp(key)}".encode() for key in self._keys(rows))
        return digest_of(chain([ascii(self._decoding).encode()], stamps))

    def _drawn_split(self, ratio: float, seed: int, out: PathLike | None) -> tuple[Self, Self]:
        rows = self._underlying(np.arange(len(self)))
        find = partial(copies.find_copies, self.paths)
        found = kept_in(out, f"copies-{self._pixels_key(rows)}", copies.Copies, find) if out else find()
        groups = copies.groups_of(found, len(self))
        is_first = copies.split_by_name(self._keys(rows), groups, ratio, seed, self._source.name(""))
        return self.select(np.flatnonzero(is_first)), self.select(np.flatnonzero(~is_first))


class ImageFolder(ImageList):
    """A folder `root` with a subfolder of images for each class. Classes are numbered from 0 by name.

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
    ) -> None:
        folder = Folder(absolute(root))
        try:
            keys = [key for key in folder.keys(SUFFIXES) if "/" in key and not key.startswith("__MACOSX/")]
        except OSError as error:
            raise DataError(unreadable(folder.root, error)) from None
        if not keys:
            raise DataError(f"{folder.root} has no subfolders with images. It needs one for each class.")
        labels = [key.partition("/")[0] for key in keys]
        self._set_up(folder, keys, labels, classes, Decoding("upright", levels, bands, gray))
