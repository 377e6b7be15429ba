"""`RoiDB`: a read-only view of some of a store's images."""

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, get_args, overload

import numpy as np

from ..boxes import CROWD, IGNORED, OBJECT
from ..core import copies, seeds, store
from ..core.arrays import Array, Indices
from ..core.copies import SplitBy
from ..core.errors import require, require_choice, require_number
from ..core.files import PathLike, refuse_to_replace
from ..core.kept import kept
from ..core.report import Finding
from ..core.watch import digest_of
from ..images.levels import Levels
from ..proposals import pickles
from ..proposals.table import Entry
from .columns import Columns
from .export import coco_dataset
from .stats import BoxStats, stats_from, target_moments


@dataclass(frozen=True, eq=False)
class Record:
    """One image, in its own pixels. The arrays are the caller's; proposals come best first."""

    image_id: int | str
    path: str
    width: int
    height: int
    gt_boxes: Array
    gt_labels: Array
    proposals: Array
    scores: Array
    crowd_boxes: Array
    ignored_boxes: Array
    image_labels: Array


class ScoreDB:
    """`scoredb[i]` holds the scores of `roidb[i].proposals`."""

    def __init__(self, roidb: "RoiDB") -> None:
        self._roidb = roidb

    def __len__(self) -> int:
        return len(self._roidb)

    def __getitem__(self, index: int) -> Array:
        columns = self._roidb.columns
        return columns.scores[columns.proposed(self._roidb.rows[index])].copy()


class RoiDB:
    """Images with their objects and proposals. A slice, or a list of indices, gives another `RoiDB`."""

    def __init__(self, columns: Columns, selection: range | Array | None = None) -> None:
        self.columns = columns
        self._selection = range(len(columns.sizes)) if selection is None else selection
        self._moments: dict[float, Array] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return RoiDB, (self.columns, self._selection)

    @cached_property
    def rows(self) -> Array:
        """Each image's row in the store."""
        chosen = self._selection
        return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same data, wherever it lies."""
        return digest_of([self.columns.meta.digest.encode(), self.rows])[:16]

    @property
    def path(self) -> Path:
        return self.columns.version.parent

    @property
    def class_names(self) -> list[str]:
        """By label, so background comes first."""
        return list(self.columns.meta.class_names)

    @property
    def category_ids(self) -> list[int | str | None]:
        """By label, so the first is None."""
        return list(self.columns.meta.category_ids)

    @property
    def label_of(self) -> dict[int | str, int]:
        """From category id to label."""
        return {id: label for label, id in enumerate(self.category_ids) if id is not None}

    @property
    def findings(self) -> dict[str, Finding]:
        """What the build repaired or dropped."""
        return dict(self.columns.meta.findings)

    @property
    def levels(self) -> Levels | None:
        """The sample values that become black and white in images deeper than 8 bits. None if none was found."""
        return self.columns.decoding.levels

    @property
    def paths(self) -> list[str]:
        """Each image's file."""
        return [self.columns.path(row) for row in self.rows]

    @property
    def scoredb(self) -> ScoreDB:
        return ScoreDB(self)

    @property
    def object_counts(self) -> Array:
        """By image, without crowds and ignored objects."""
        counts: Array = self.columns.truth_counts[self.rows]
        return counts

    @property
    def proposal_counts(self) -> Array:
        counts: Array = np.diff(self.columns.proposal_offsets)[self.rows]
        return counts

    def __len__(self) -> int:
        return len(self._selection)

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"RoiDB({str(self.path)!r}: {len(self):,} images, {len(self.class_names) - 1:,} classes)"

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> "RoiDB": ...
    def __getitem__(self, index: Any) -> "Record | RoiDB":
        columns = self.columns
        if isinstance(index, slice):
            chosen = self._selection[index]
            return RoiDB(columns, chosen if isinstance(chosen, range) else chosen.copy())
        if np.ndim(index):
            return RoiDB(columns, self.rows[np.asarray(index) if len(index) else slice(0)])
        row = self._selection[operator.index(index)]
        annotated, proposed = columns.annotated(row), columns.proposed(row)
        boxes, kinds, (width, height) = columns.boxes[annotated], columns.kinds[annotated], columns.sizes[row].tolist()
        return Record(
            image_id=columns.image_id(row),
            path=columns.path(row),
            width=width,
            height=height,
            gt_boxes=boxes[kinds == OBJECT],
            gt_labels=columns.labels[annotated][kinds == OBJECT],
            proposals=columns.proposals[proposed].copy(),
            scores=columns.scores[proposed].copy(),
            crowd_boxes=boxes[kinds == CROWD],
            ignored_boxes=boxes[kinds == IGNORED],
            image_labels=columns.image_labels(row),
        )

    def split(self, ratio: float, seed: int = 0, *, by: SplitBy = "id") -> tuple["RoiDB", "RoiDB"]:
        """A seeded `floor(ratio * n)` of the images, and the rest, each in their stored order.

        Copies of a file stay on one side, as do Roboflow's augmented copies, so the count may fall a little short.
        Images are ranked by a hash of `seed` and their id, so nearly all keep their side when others come or go.

        `by="position"` shuffles positions instead, and heeds neither. It resumes a run that 0.1.0 split.
        """
        require_choice("by", by, get_args(SplitBy))
        if by == "position":
            is_first = np.zeros(len(self), bool)
            is_first[seeds.permutation(seeds.checked(seed), len(self))[: seeds.share(ratio, len(self))]] = True
        else:
            ids = [str(self.columns.image_id(row)) for row in self.rows]
            is_first = copies.split_by_name(ids, self._copy_groups()[self.rows], ratio, seed, str(self.path))
        return self[np.flatnonzero(is_first)], self[np.flatnonzero(~is_first)]

    def whole_store(self) -> "RoiDB":
        """Every image of the store that this is a view of."""
        return RoiDB(self.columns)

    def _copy_groups(self) -> Indices:
        """For every image of the store. The answer is kept there, unless some file could not be compared."""
        whole = self.whole_store()
        path = self.columns.version / "copies.json"
        found = kept(path, copies.Copies, lambda: copies.find_copies(whole.paths), lambda found: found.is_complete)
        return copies.groups_of(found, len(whole))

    def input_files(self) -> Iterator[str]:
        """The store's own files, its images, and every file that it was built from."""
        yield from store.files_read(self.columns.version)
        yield from self.whole_store().paths

    def box_stats(self, fg_iou: float = 0.5, flip: float = 0.5, per_class: bool = False) -> BoxStats:
        """Over every foreground candidate of every image, of which `flip` are mirrored. Computed once a store."""
        fg_iou, flip, is_new = require_number("fg_iou", fg_iou, 0, 1), require_number("flip", flip, 0, 1), False
        require(fg_iou > 0, "fg_iou", fg_iou, "above 0")
        if fg_iou not in self._moments:
            self._moments[fg_iou], is_new = target_moments(self.columns, self.rows, self.fingerprint, fg_iou)
        return stats_from(self._moments[fg_iou], flip, per_class, warn=is_new)

    @cached_property
    def has_plain_ids(self) -> bool:
        """Whether the image ids are all text or all numbers that NumPy holds, as pycocotools needs."""
        ids = [self.columns.image_id(row) for row in range(len(self.columns.sizes))]
        return all(isinstance(id, str) for id in ids) or all(isinstance(id, int) and abs(id) < 2**63 for id in ids)

    def coco_image_id(self, index: int) -> int | str:
        """The id that `to_coco` and COCO results use: the image's own, as text where the ids are mixed."""
        id = self.columns.image_id(self.rows[index])
        return id if self.has_plain_ids else str(id)  # type: ignore[no-any-return]

    @property
    def coco_category_ids(self) -> list[Any]:
        """Likewise by label."""
        ids = self.category_ids
        return ids if len({type(id) for id in ids[1:]}) < 2 else [None, *map(str, ids[1:])]

    def to_coco(self) -> Any:
        """A `pycocotools.COCO` to score against, with the boxes and areas of the original file.

        Clipping and drops by size are undone. Ignored objects become crowds, which is all that it knows.
        """
        image_ids = [self.coco_image_id(index) for index in range(len(self))]
        return coco_dataset(self.columns, self.rows, image_ids, self.coco_category_ids)

    def save_proposals(self, path: PathLike) -> None:
        """Write the proposals as a pickle that detectron2 reads in the same order. It never replaces an input."""
        refuse_to_replace(path, self.input_files())
        columns = self.columns

        def entry(index: int) -> Entry:
            proposed = columns.proposed(self.rows[index])
            return Entry(columns.proposals[proposed], columns.scores[proposed])

        pickles.write(path, [columns.image_id(row) for row in self.rows], entry)
