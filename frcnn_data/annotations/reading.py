"""What a reader is given."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..core.errors import DataError, SourceError, require, several, suggestion
from ..core.report import Report
from ..images.header import Exif
from ..sources.watch import SourceWatch
from .paths import split_named

Format = Literal["coco", "voc", "yolo", "parquet", "table", "labelme", "dota", "tags", "folder"]
BoxFormat = Literal["xywh", "xyxy", "cxcywh"]
Crowds = Literal["crowds", "objects"]
ColumnNames = Mapping[str, str | Sequence[str] | None] | Sequence[str]

MAX_LABEL_FILE_BYTES = 1 << 26  # of a file that holds one image's labels
_FILES_TRIED = 20
_SLICE = re.compile(r"(.*?)\[?\s*(-?\d+)?\s*:\s*(-?\d+)?\s*\]?")


@dataclass(frozen=True)
class AnnotationSource:
    """One entry of `build_roidb`'s annotations, with the settings that each has for itself."""

    annotations: str | bytes | None  # an absolute path or a URL, or for data in memory, JSON or an Arrow file
    images: str | None
    split: str | None
    part: slice
    format: Format | None
    id_prefix: str


@dataclass(frozen=True)
class ReaderSettings:
    """The settings of `build_roidb` that readers heed, which it describes."""

    classes: dict[str, str] | None  # from a file's name to the roidb's
    box_format: BoxFormat | None
    crowds: Crowds | None
    voc_base: int | None
    exif: Exif
    skip_missing: bool
    keypoints: bool
    column_names: ColumnNames | None


@dataclass(frozen=True)
class Reading:
    """One source being read. Whatever is read goes through `watch`, so that the store knows when it changes."""

    source: AnnotationSource
    settings: ReaderSettings
    watch: SourceWatch
    report: Report

    @property
    def name(self) -> str:
        """How a message names the source."""
        annotations = self.source.annotations
        return "annotations in memory" if isinstance(annotations, bytes) else str(annotations or self.source.images)

    @property
    def path(self) -> str:
        """For a format that cannot be in memory."""
        if not isinstance(self.source.annotations, str):
            raise ValueError(f"annotations must be a path when format is {self.source.format!r}.")
        return self.source.annotations

    def data(self) -> bytes:
        annotations = self.source.annotations
        return annotations if isinstance(annotations, bytes) else self.watch.read(self.path)

    def heads(self, names: Sequence[str]) -> Iterator[bytes]:
        """The starts of the first few of these files of its folder, by which to tell their format."""
        for name in names[:_FILES_TRIED]:
            try:
                yield self.watch.read(os.path.join(self.path, name), head=True)
            except SourceError:
                raise
            except DataError:  # such as a link that leads nowhere, which the folder's own reader deals with
                continue

    def image_folder(self) -> str:
        """For one file, whose images are beside it unless the user says otherwise."""
        if self.source.images is None and not isinstance(self.source.annotations, str):
            raise ValueError("images must name the image folder when annotations are in memory.")
        return self.source.images or os.path.dirname(self.path)


def parse_split(split: str | slice | None) -> tuple[str | None, slice]:
    """A name, a slice, or both as text: `trainval`, `[5000:]`, `trainval[:100]`."""
    if isinstance(split, slice):
        return None, split
    if split and (found := _SLICE.fullmatch(split)):
        start, stop = (bound and int(bound) for bound in found.group(2, 3))
        return found[1] or None, slice(start, stop)
    return split or None, slice(None)


def choose_split(offered: list[str], reading: Reading) -> str:
    """The one of `offered` that `split` names, in any case and by any usual name; or the only one."""
    asked = reading.source.split
    if asked is None:
        fitting = offered
    else:
        usual = split_named([asked]) if asked.isalpha() else None  # `val2014` is not `val2017`
        fitting = (
            [name for name in offered if name == asked]
            or [name for name in offered if name.casefold() == asked.casefold()]
            or [name for name in offered if usual and split_named([name]) == usual]
        )
    if len(fitting) != 1:
        advice = suggestion(asked, offered) if offered else "It has no splits, so leave it out."
        raise ValueError(f"split cannot be {asked!r} for {reading.name}. {advice}")
    return fitting[0]


def file_of_split(files: dict[str, str], reading: Reading) -> Reading:
    """The same source, with its split's one of `files` in place of its folder."""
    if not files:
        raise DataError(f"{reading.path} holds no export that is known by its name. Give the file itself.")
    file = files[choose_split(list(files), reading)]
    return replace(reading, source=replace(reading.source, annotations=file, split=None))


def names_in(setting: Mapping[str, str | Sequence[str] | None]) -> list[str]:
    """Every key and value of the `columns` setting."""
    names = list(setting)
    for own in setting.values():
        names += several(own)
    return names


def checked_columns(setting: ColumnNames | None) -> ColumnNames | None:
    """The `columns` setting, as a plain dict or list."""
    if setting is None:
        return None
    names: object = setting
    if isinstance(setting, Mapping):
        names = names_in(setting)
    fits = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    require(fits, "columns", setting, 'a map such as {"image": "photo"}, or a list of names')
    return dict(setting) if isinstance(setting, Mapping) else list(setting)
