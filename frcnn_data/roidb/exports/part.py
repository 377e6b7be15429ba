"""What every format's writer is given, and how it says what it cannot hold."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, SupportsInt

import numpy as np

from ...core.arrays import Doubles, Kinds, Labels, decimals
from ...core.errors import ImageError
from ...core.files import common_folder, folded, is_url
from ...core.work import progress
from ...geometry.run_lengths import Masks
from ...images.header import SUFFIXES
from ...images.image import opened_ahead

if TYPE_CHECKING:
    from ..db import RoiDB

_UNSAFE = re.compile(r'[\x00-\x1f\x7f<>:"/\\|?*\ud800-\udfff]|^[.\s]|\s$')  # on some system, or to some reader
_LONGEST_STEM = 200  # bytes


class Labelled(NamedTuple):
    """One image with what training uses of its annotations, objects first."""

    place: int  # in the roidb
    width: int
    height: int
    boxes: Doubles
    labels: Labels
    kinds: Kinds
    areas: Doubles
    masks: Masks
    keypoints: Doubles | None
    rotated: Doubles | None  # with zeros for a row that has none


class Losses:
    """What a format cannot hold, and how much of it there was."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def count(self, what: str, count: SupportsInt) -> None:
        if int(count):
            self._counts[what] += int(count)

    def mention(self, what: str, applies: object = True) -> None:
        """For what cannot be counted."""
        if applies:
            self._counts[what] = 0

    def lines(self) -> list[str]:
        return [f"{what} ({count:,})" if count else what for what, count in self._counts.items()]


@dataclass(frozen=True)
class Part:
    """One split of an export."""

    name: str
    roidb: "RoiDB"
    losses: Losses

    def images(self) -> Iterator[Labelled]:
        columns = self.roidb.columns
        for index, row in enumerate(progress(self.roidb.rows.tolist(), f"Writing {self.name}")):
            own = columns.annotated(row)
            yield Labelled(
                index,
                *columns.size(row),
                boxes=decimals(columns.boxes[own]),
                labels=columns.labels[own],
                kinds=columns.kinds[own],
                areas=decimals(columns.areas[own]),
                masks=columns.masks_at(own),
                keypoints=decimals(columns.keypoints()[own]) if columns.meta.keypoint_count else None,
                rotated=decimals(columns.column("rotated_boxes")[own]) if columns.has_rotated_boxes else None,
            )

    def count_of(self, kind: int) -> int:
        return int((self.roidb.annotations().kinds == kind).sum())

    def note_common_losses(self) -> None:
        roidb = self.roidb
        self.losses.count("proposals, which save_proposals writes", roidb.proposal_counts.sum())
        what = "the source's segmentations, unless the roidb is built with masks=True (--masks)"
        self.losses.mention(what, roidb.columns.meta.leaves_out_masks and not roidb.has_rotated_boxes)
        self.losses.count("labels without a box", roidb.tag_counts.sum())
        self.losses.mention("`levels` and `bands`: give them again", roidb.levels or roidb.decoding.bands)
        self.losses.mention("exif='stored': give it again", roidb.decoding.exif == "stored")

    def category_ids(self) -> list[int]:
        """By label from 1. A reader puts classes in order of their ids, so those must be numbers that ascend."""
        ids = self.roidb.category_ids[1:]
        numbers = [id for id in ids if isinstance(id, int)]
        if len(numbers) == len(ids) and numbers == sorted(numbers):
            return numbers
        self.losses.count("category ids that are not numbers in label order, which became the labels", len(ids))
        return list(range(1, len(ids) + 1))

    def note_unused_classes(self) -> None:
        """For a format that has no list of classes."""
        unused = len(self.roidb.class_names) - 1 - len(np.unique(self.roidb.annotations().labels))
        self.losses.count("classes without objects: read it back with classes=roidb.class_names", unused)

    def note_masks(self) -> None:
        self.losses.count("masks", self.roidb.annotations().has_mask.sum())

    def source_names(self) -> list[str]:
        """Each picture's path from its image folder, or from the one that holds all of several."""
        columns, rows = self.roidb.columns, self.roidb.rows.tolist()
        if len({columns.roots[root] for root in np.unique(columns.root_rows[rows])}) < 2:
            return [columns.file(row) for row in rows]
        paths = self.roidb.paths
        top = os.path.join(common_folder(paths), "")
        return [path.removeprefix(top) for path in paths]

    def _stems(self, by_id: bool, taken: set[str]) -> list[str]:
        """Safe, and distinct in any case. Where a format knows an image only by its file, that is named by its id."""
        roidb, stems = self.roidb, []
        for index, name in enumerate(self.source_names()):
            wanted = str(roidb.image_id(index)) if by_id else posixpath.splitext(posixpath.basename(name))[0]
            stem = safe = _UNSAFE.sub("_", wanted).encode()[:_LONGEST_STEM].decode(errors="ignore") or "_"
            number = index
            while folded(stem) in taken or (by_id and folded(stem) == "classes"):  # YOLO's list of names
                stem, number = f"{safe}_{number}", number + 1
            taken.add(folded(stem))
            stems.append(stem)
            is_changed = by_id and stem != wanted
            self.losses.count("image ids that cannot be a file's name or are taken, which were changed", is_changed)
        return stems

    def write_pictures(self, folder: Path, link: bool, by_id: bool, taken: set[str] | None = None) -> list[str]:
        """Each file's own bytes, or a link to it. Returns their names in `folder`, whose stems are now `taken`."""
        folder.mkdir(parents=True, exist_ok=True)
        files = [self.roidb.image_file(index) for index in range(len(self.roidb))]
        stems = self._stems(by_id, set() if taken is None else taken)
        own_suffixes = [posixpath.splitext(file.path)[1] for file in files]
        is_linked = [
            link and suffix.lower() in SUFFIXES and not is_url(file.path) and os.path.isfile(file.path)
            for file, suffix in zip(files, own_suffixes, strict=True)
        ]
        copies = opened_ahead([file for file, linked in zip(files, is_linked, strict=True) if not linked])
        names = []
        for row, file in enumerate(progress(files, f"Writing {self.name}'s pictures")):
            suffix = own_suffixes[row]
            if is_linked[row]:
                (folder / (stems[row] + suffix)).symlink_to(file.path)
            elif isinstance(opened := next(copies), ImageError):
                raise opened
            else:
                suffix = suffix if suffix.lower() in SUFFIXES else f".{opened.header.format.lower()}"
                (folder / (stems[row] + suffix)).write_bytes(opened.data)
            names.append(stems[row] + suffix)
        return names


def number(value: float) -> str:
    """Without a needless point, and never with an exponent."""
    return f"{value + 0.0:.7f}".rstrip("0").removesuffix(".")
