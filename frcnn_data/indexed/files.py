"""Labelled image files."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..annotations.classes import number_by_name
from ..core import copies
from ..core.errors import DataError, require, suggestion
from ..core.files import PathLike, absolute, unreadable, walk
from ..core.kept import kept
from ..core.kernels import Array
from ..core.watch import Watch, digest_of, pack_names
from ..images.canvas import Allocate
from ..images.decode import Decoding
from ..images.header import SUFFIXES
from ..images.levels import Levels, checked_bands, checked_levels
from ..images.survey import survey_levels
from .base import IndexedData
from .sources import Files, Run
from .transforms import Pipeline

_RUN_LENGTH = 32  # files held in memory at once


class ImageList(IndexedData):
    """Image files and their labels: numbers, or class names, which are numbered from 0 in sorted order.

    Inputs are uint8 [B, C, H, W], upright. `classes=train.class_names` fixes the numbers.
    """

    def __init__(
        self,
        paths: Sequence[PathLike],
        labels: Sequence[Any] | Array,
        *,
        classes: Sequence[str] | None = None,
        gray: bool = False,
        levels: tuple[float, float] | None = None,
        bands: tuple[int, int, int] | None = None,
    ) -> None:
        require(len(paths) == len(labels), "labels", len(labels), f"as many as the {len(paths):,} paths")
        require(len(paths), "paths", paths, "at least one file")
        full = [absolute(path) for path in paths]
        root = os.path.join(os.path.commonpath(list({os.path.dirname(path) for path in full})), "")
        names = [path[len(root) :] for path in full]
        if absent := Watch().absent(root, names):
            raise DataError(f"{root}{absent[0]} is missing ({len(absent):,} of {len(names):,} files are).")
        self._set_up(root, names, labels, classes, Decoding("upright", levels, bands, gray))

    def _set_up(
        self, root: str, names: list[str], labels: Any, classes: Sequence[str] | None, decoding: Decoding
    ) -> None:
        super().__init__(len(names))
        self.class_names = None if classes is None else list(classes)
        if isinstance(labels[0], str):
            self.class_names = self.class_names or number_by_name(list(labels))[0]
            label_of = {name: label for label, name in enumerate(self.class_names)}
            if unknown := set(labels) - set(label_of):
                raise DataError(f"{root}: {min(unknown)!r} is not among classes. {suggestion(min(unknown), label_of)}")
            labels = [label_of[name] for name in labels]
        # One block of bytes, not a million strings, is cheap to pickle and to share with forked workers.
        self._root, self._names = root, pack_names(names)
        bands = checked_bands(decoding.bands)
        levels = checked_levels(decoding.levels) or survey_levels([root + name for name in names], bands, Watch())
        self._decoding = decoding._replace(levels=levels, bands=bands)
        ends = np.flatnonzero(np.frombuffer(self._names, np.uint8) == 0)
        self._starts = np.concatenate([[0], ends + 1, [len(self._names) + 1]])
        self._labels = np.asarray(labels)

    def _paths(self, rows: Array) -> list[str]:
        bounds = zip(self._starts[rows].tolist(), self._starts[rows + 1].tolist(), strict=True)
        return [self._root + os.fsdecode(self._names[start : stop - 1]) for start, stop in bounds]

    @property
    def paths(self) -> list[str]:
        return self._paths(self._underlying(np.arange(len(self))))

    @property
    def decoding(self) -> Decoding:
        return self._decoding

    @property
    def levels(self) -> Levels | None:
        """The sample values that become black and white in images deeper than 8 bits. None if none was found."""
        return self._decoding.levels

    @property
    def fingerprint(self) -> dict[str, Any]:
        return super().fingerprint | {"levels": self.levels, "bands": self._decoding.bands}

    def _drawn_split(self, ratio: float, seed: int, out: PathLike | None) -> tuple[Self, Self]:
        find = partial(copies.find_copies, paths := self.paths)
        if out is None:
            found = find()
        else:
            folder = Path(absolute(out))
            with suppress(OSError):  # then nothing is kept
                folder.mkdir(parents=True, exist_ok=True)
            file = folder / f"copies-{digest_of([pack_names(paths)])[:16]}.json"
            found = kept(file, copies.Copies, find, lambda found: found.is_complete)
        names = [path.removeprefix(self._root) for path in paths]
        is_first = copies.split_by_name(names, copies.groups_of(found, len(self)), ratio, seed, self._root)
        return self.select(np.flatnonzero(is_first)), self.select(np.flatnonzero(~is_first))

    def _images(self, rows: Array) -> tuple[Iterator[Run], Any]:
        starts = range(0, len(rows), _RUN_LENGTH)
        return (Files(self._paths(rows[at : at + _RUN_LENGTH]), self._decoding) for at in starts), self._labels[rows]

    def _load(self, rows: Array, allocate: Allocate) -> tuple[Any, Any]:
        runs, targets = self._images(rows)
        return Pipeline().run(runs, rows, allocate), targets

    def _identity(self) -> str:
        return digest_of([self._names, self._labels, bytes([self._decoding.gray])])

    def _place(self) -> str:
        return ascii([self._root, self._decoding])

    def _watch(self, rows: Array, watch: Watch) -> None:
        for path in self._paths(rows):
            watch.add(path)


class ImageFolder(ImageList):
    """A folder with a subfolder of images for each class."""

    def __init__(
        self,
        root: PathLike,
        *,
        classes: Sequence[str] | None = None,
        gray: bool = False,
        levels: tuple[float, float] | None = None,
        bands: tuple[int, int, int] | None = None,
    ) -> None:
        root = os.path.join(absolute(root), "")
        try:
            names = [name for name in walk(root, SUFFIXES) if "/" in name and not name.startswith("__MACOSX/")]
        except OSError as error:
            raise DataError(unreadable(root, error)) from None
        if not names:
            raise DataError(f"{root} has no subfolders with images. It needs one for each class.")
        self._set_up(
            root, names, [name.partition("/")[0] for name in names], classes, Decoding("upright", levels, bands, gray)
        )
