"""`RoiDB`: a read-only view of some of a store's images."""

import operator
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, get_args, overload

import numpy as np

from ..annotations.classes import class_name
from ..annotations.table import CategoryId, ImageId
from ..core import seeds, store
from ..core.arrays import Array, Doubles, Flags, Floats, Indices, Labels, Pixels, Sizes
from ..core.errors import brief, require, require_choice, require_int, require_number, suggestion
from ..core.files import PathLike, refuse_to_replace
from ..core.kept import kept
from ..core.report import Finding, log, summarize
from ..core.watch import digest_of
from ..geometry.keypoints import Skeleton
from ..images.decode import Decoding
from ..images.image import ImageFile
from ..images.levels import Levels
from ..images.masks import whole_masks
from ..images.recent import Reuse
from ..proposals import pickles
from ..proposals.table import Entry
from ..sources import copies
from ..sources.copies import SplitBy
from ..transforms.scene import Scene
from .as_coco import coco_dataset, indexed
from .columns import TOP_N, Columns, ranges_of
from .exports import ExportFormat
from .moments import stats_from, target_moments
from .record import ALL_EXTRAS, AnnotationTable, Extras, Record, record_of, scene_of
from .splits import Dealer, Group, Shown, group_keys
from .stats import BoxStats
from .summary import Summary, notebook_html, summary_of

if TYPE_CHECKING:
    from pycocotools.coco import COCO


def _each(setting: object) -> list[object]:
    """One value, or those of a list, a set or an array."""
    values = setting.tolist() if hasattr(setting, "tolist") else setting
    return list(values) if isinstance(values, Iterable) and not isinstance(values, str) else [values]


class ScoreDB:
    """`scoredb[i]` holds the scores of `roidb[i].proposals`."""

    def __init__(self, roidb: "RoiDB") -> None:
        self._roidb = roidb

    def __len__(self) -> int:
        return len(self._roidb)

    def __getitem__(self, index: int) -> Floats:
        columns = self._roidb.columns
        return columns.scores[columns.proposed(self._roidb.rows[index])].copy()


class RoiDB:
    """Images with their objects and proposals, from `build_roidb` or `open_roidb`.

    `roidb[i]` is a `Record`. A slice, or a list of indices, gives another `RoiDB` that shares the store.
    """

    def __init__(self, columns: Columns, selection: range | Indices | None = None) -> None:
        self.columns = columns
        self._selection = range(len(columns.sizes)) if selection is None else selection
        self._moments: dict[float, Doubles] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return RoiDB, (self.columns, self._selection)

    def __len__(self) -> int:
        return len(self._selection)

    def __iter__(self) -> Iterator[Record]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        return f"RoiDB({str(self.path)!r}: {len(self):,} images, {len(self.class_names) - 1:,} classes)"

    def _repr_html_(self) -> str:
        return notebook_html(self)

    # The whole set

    def summary(self) -> Summary:
        """Counts of its images, objects and classes. It prints as a table."""
        return summary_of(self)

    @cached_property
    def rows(self) -> Indices:
        """Each image's row in the store."""
        chosen = self._selection
        return np.arange(chosen.start, chosen.stop, chosen.step) if isinstance(chosen, range) else chosen

    @cached_property
    def fingerprint(self) -> str:
        """The same for the same data, wherever it lies."""
        return digest_of([self.columns.meta.digest.encode(), self.rows])[:16]

    @property
    def path(self) -> Path:
        """The store's folder."""
        return self.columns.version.parent

    @property
    def class_names(self) -> list[str]:
        """By label, so background comes first."""
        return list(self.columns.meta.class_names)

    @property
    def category_ids(self) -> list[CategoryId | None]:
        """By label, so the first is None."""
        return list(self.columns.meta.category_ids)

    @property
    def label_of(self) -> dict[CategoryId, int]:
        """From category id to label."""
        return {id: label for label, id in enumerate(self.category_ids) if id is not None}

    @property
    def findings(self) -> dict[str, Finding]:
        """What the build repaired or dropped."""
        return dict(self.columns.meta.findings)

    @property
    def has_masks(self) -> bool:
        """Whether it was built with `masks=True`."""
        return self.columns.meta.has_masks

    @property
    def keypoint_count(self) -> int:
        """K: how many keypoints the class with the most has, or 0. The other classes' are padded with zeros."""
        return self.columns.meta.keypoint_count

    @property
    def skeletons(self) -> list[Skeleton | None]:
        """By label, its keypoints' `names`, `flips` and `edges`; None for a class without keypoints."""
        return list(self.columns.meta.skeletons) or [None] * len(self.class_names)

    @property
    def has_rotated_boxes(self) -> bool:
        """Whether any of its annotations is one."""
        return self.columns.has_rotated_boxes

    @property
    def is_federated(self) -> bool:
        """Whether each image is labelled for only some classes, as LVIS's are."""
        return self.columns.is_federated

    def extras_fingerprint(self, extras: Extras) -> str:
        """Of the optional labels, which `fingerprint` leaves out. It is empty if there are none among `extras`."""
        meta, parts = self.columns.meta, []
        if extras.keypoints and self.keypoint_count:
            parts += [str(meta.columns["keypoints"].checksum).encode(), self.columns.flips.tobytes()]
        if extras.rotated_boxes and self.has_rotated_boxes:
            parts.append(str(meta.columns["rotated_boxes"].checksum).encode())
        return digest_of(parts)[:16] if parts else ""

    @property
    def lists_classes(self) -> bool:
        """Whether its annotations have classes of their own. If not, any that it has were asked for."""
        return self.columns.meta.lists_classes

    @property
    def decoding(self) -> Decoding:
        """Its `exif`, `levels` and `bands`."""
        return self.columns.decoding

    @property
    def levels(self) -> Levels | None:
        """The sample values that become black and white in images deeper than 8 bits. None if none was found."""
        return self.decoding.levels

    def unusual_settings(self) -> dict[str, object]:
        """Those of its build that inference must repeat, where they are not the defaults."""
        defaults = {"exif": "upright", "top_n": TOP_N, "min_proposal_area": 0}
        return {key: own for key, usual in defaults.items() if (own := getattr(self.columns.meta, key)) != usual}

    # A value for each image

    @property
    def paths(self) -> list[str]:
        """Each image's file."""
        return [self.columns.path(row) for row in self._selection]

    @property
    def sizes(self) -> Sizes:
        """[images, 2] width and height."""
        return self.columns.sizes[self.rows]

    @property
    def scoredb(self) -> ScoreDB:
        """`scoredb[i]` is `roidb[i].scores`, without the rest of the record."""
        return ScoreDB(self)

    @property
    def object_counts(self) -> Indices:
        """By image, without crowds and ignored objects."""
        return self.columns.truth_counts[self.rows]

    @property
    def proposal_counts(self) -> Indices:
        """By image."""
        return np.diff(self.columns.proposal_offsets)[self.rows]

    @property
    def tag_counts(self) -> Indices:
        """By image, the labels that have no box."""
        return np.diff(self.columns.tag_offsets)[self.rows]

    def annotations(self) -> AnnotationTable:
        """Every object, crowd and ignored object, as arrays."""
        columns = self.columns
        at, images = ranges_of(columns.offsets, self.rows)
        return AnnotationTable(
            images,
            rows=at - columns.offsets[self.rows][images],
            boxes=columns.boxes[at],
            labels=columns.labels[at],
            kinds=columns.kinds[at],
            areas=columns.areas[at],
            has_mask=np.diff(columns.mask_offsets)[at] > 0 if self.has_masks else np.zeros(len(at), bool),
        )

    def classes_shown(self) -> tuple[Indices, Labels]:
        """Each distinct pair of an image's index and a label that it shows, as two arrays."""
        columns, label_count = self.columns, len(self.class_names)
        pairs = []
        for offsets, labels in ((columns.offsets, columns.labels), (columns.tag_offsets, columns.tags)):
            at, images = ranges_of(offsets, self.rows)
            pairs.append(images * label_count + labels[at])
        return np.divmod(np.unique(np.concatenate(pairs)), label_count)

    def why_untrainable(self) -> str:
        """The message for a roidb that has no objects."""
        others = int(np.diff(self.columns.offsets)[self.rows].sum())
        cause = "none has an object"
        if others:
            cause = f"their {others:,} annotations are all crowds or ignored. To train on crowds, set crowds='objects'"
        drops = "".join(f" {summarize(what, found)}." for what, found in self.findings.items() if "dropped" in what)
        return f"{self.path}: none of the {len(self):,} images can be trained on: {cause}.{drops}"

    # One image

    def image_id(self, index: int) -> ImageId:
        """As `roidb[index].image_id`, without the rest of the record."""
        return self.columns.image_id(self._selection[index])

    def size(self, index: int) -> tuple[int, int]:
        """An image's width and height."""
        return self.columns.size(self._selection[index])

    def image_file(self, index: int, decoding: Decoding | None = None, reuse: Reuse | None = None) -> ImageFile:
        """An image's file, not yet read."""
        return self.columns.image_file(self._selection[index], decoding or self.decoding, reuse)

    def scene(
        self, index: int, decoding: Decoding | None = None, reuse: Reuse | None = None, extras: Extras = ALL_EXTRAS
    ) -> Scene:
        """An image with its objects and proposals, as a sampler's first step gets it. Nothing is read or copied."""
        columns, row = self.columns, self._selection[index]
        return scene_of(columns, row, columns.image_file(row, decoding or columns.decoding, reuse), extras)

    def image(self, index: int) -> Pixels:
        """An image as training decodes it: RGB uint8 [H, W, 3], in the frame that its boxes are in."""
        return self.scene(index).render()

    def masks(self, index: int) -> Flags:
        """bool [N, H, W], one for each of its `gt_boxes`; all false for an object without a segmentation."""
        if not self.has_masks:
            raise ValueError(f"{self.path} has no masks. Build it with masks=True.")
        return whole_masks(self.scene(index).objects)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | Array) -> "RoiDB": ...
    def __getitem__(self, index: int | slice | Sequence[int] | Array) -> "Record | RoiDB":
        if isinstance(index, slice):
            chosen = self._selection[index]
            return RoiDB(self.columns, chosen if isinstance(chosen, range) else chosen.copy())
        if np.ndim(index):
            indices = np.asarray(index)
            return RoiDB(self.columns, self.rows[indices if indices.size else slice(0)])
        return record_of(self.columns, self._selection[operator.index(index)])  # type: ignore[arg-type]

    # Views

    def whole_store(self) -> "RoiDB":
        """Every image of the store that this is a view of."""
        return RoiDB(self.columns)

    def _parts(self, flags: Flags) -> tuple["RoiDB", "RoiDB"]:
        return self[np.flatnonzero(flags)], self[np.flatnonzero(~flags)]

    @cached_property
    def _index_of(self) -> dict[str, int]:
        return {str(self.image_id(index)): index for index in range(len(self))}

    def select(
        self, ids: ImageId | Sequence[ImageId] | None = None, classes: str | int | Sequence[str | int] | None = None
    ) -> "RoiDB":
        """Some of the images, with all their objects and the same labels. To drop classes, build with `classes=`.

        Args:
            ids: of the images to keep, in the order that they are to have.
            classes: names or labels. An image is kept if it shows any of them.
        """
        indices = np.arange(len(self))
        if ids is not None:
            wanted = list(dict.fromkeys(map(str, _each(ids))))
            if unknown := [id for id in wanted if id not in self._index_of]:
                raise ValueError(f"ids has {brief(unknown)}, which no image of {self!r} has.")
            indices = np.array([self._index_of[id] for id in wanted], np.int64)
        if classes is not None:
            images, labels = self.classes_shown()
            showing = images[np.isin(labels, [self._label(name) for name in _each(classes)])]
            indices = indices[np.isin(indices, showing)]
        return self[indices]

    def _label(self, name: object) -> int:
        names = self.class_names
        if isinstance(name, str) and class_name(name) in names[1:]:
            return names.index(class_name(name), 1)
        if isinstance(name, Integral) and 0 < int(name) < len(names):
            return int(name)
        raise ValueError(f"classes has {brief(name)}, which {self!r} does not. {suggestion(name, names[1:])}")

    def _ranked_groups(self, seed: int, group: Group | None) -> Indices:
        files = [self.columns.file(row) for row in self._selection]
        groups = self._copy_groups()[self.rows]
        if group is not None:
            groups = copies.with_keys(groups, group_keys(group, files, self))
        return copies.ranked(files, groups, seed)

    def _dealt(self, groups: Indices, wanted: list[int], stratify: bool) -> Indices:
        """Each image's part."""
        copies.refuse_too_few(groups, sum(map(bool, wanted)), str(self.path))
        dealer = Dealer(np.bincount(groups), wanted)
        if stratify:
            dealer.deal_by_class(groups, Shown(*self.classes_shown()))
        dealer.deal_the_rest()
        return dealer.parts[groups]

    def split(
        self, ratio: float, seed: int = 0, group: Group | None = None, stratify: bool = False, *, by: SplitBy = "name"
    ) -> tuple["RoiDB", "RoiDB"]:
        """A seeded `floor(ratio * n)` of the images, and the rest, each in their stored order.

        Copies of a file stay on one side, as do Roboflow's augmented copies, so the count may differ a little.
        Images are ranked by a hash of `seed` and their file's name. So without `stratify`, nearly all keep their side
        when others come or go, or their ids change.

        Args:
            ratio: the first part's share.
            seed: draws the parts.
            group: a function from a `Record` to a name, such as its video's or its patient's. Images with one name
                stay on one side. It may also be a regular expression that finds the name in the file's.
            stratify: whether each class is to be divided in that ratio too, and to be on both sides if it can.
            by: "position" shuffles positions instead, and heeds no copies. It resumes a run that 0.1.0 split.
        """
        require_choice("by", by, get_args(SplitBy))
        count = seeds.share(ratio, len(self))
        if by == "position":
            require(group is None and not stratify, "by", by, "'name', with group or stratify")
            return self._parts(np.argsort(seeds.permutation(seeds.checked(seed), len(self))) < count)
        groups = self._ranked_groups(seed, group)
        if stratify and len(self):
            return self._parts(self._dealt(groups, [count, len(self) - count], stratify) == 0)
        return self._parts(copies.first_groups(groups, ratio, str(self.path)))

    def folds(
        self, k: int, seed: int = 0, group: Group | None = None, stratify: bool = False
    ) -> list[tuple["RoiDB", "RoiDB"]]:
        """`k` pairs of training and validation images, for cross-validation. Each image is validated on once.

        The other arguments are those of `split`.
        """
        require(require_int("k", k, 2) <= len(self), "k", k, f"at most the number of images, {len(self):,}")
        wanted = np.diff(np.arange(k + 1) * len(self) // k).tolist()
        parts = self._dealt(self._ranked_groups(seed, group), wanted, stratify)
        return [self._parts(parts != fold) for fold in range(k)]

    def _copy_groups(self) -> Indices:
        """For every image of the store. The answer is kept there, unless some file could not be compared."""
        whole = self.whole_store()
        path = self.columns.version / "copies.json"
        found = kept(
            path,
            copies.Copies,
            lambda: copies.find_copies(whole.paths, self.columns.sources),
            lambda found: found.is_complete,
        )
        return copies.groups_of(found, len(whole))

    # Statistics, scoring and saving

    def box_stats(self, fg_iou: float = 0.5, flip: float = 0.5, per_class: bool = False) -> BoxStats:
        """The mean and std of the regression targets of every foreground candidate. They are gathered once a store.

        Args:
            fg_iou: the least IoU of a foreground candidate.
            flip: the share of the images that training mirrors.
            per_class: whether each label gets its own.
        """
        fg_iou = require_number("fg_iou", fg_iou, 0, 1)
        require(fg_iou > 0, "fg_iou", fg_iou, "above 0")
        flip = require_number("flip", flip, 0, 1)
        is_new = False
        if fg_iou not in self._moments:
            self._moments[fg_iou], is_new = target_moments(self.columns, self.rows, self.fingerprint, fg_iou)
        return stats_from(self._moments[fg_iou], flip, per_class, warn=is_new)

    @cached_property
    def _has_plain_ids(self) -> bool:
        """Whether the image ids are all text or all numbers that NumPy holds, as pycocotools needs."""
        ids = [self.columns.image_id(row) for row in range(len(self.columns.sizes))]
        return all(isinstance(id, str) for id in ids) or all(isinstance(id, int) and abs(id) < 2**63 for id in ids)

    def coco_image_id(self, index: int) -> ImageId:
        """The id that `to_coco` and COCO results use: the image's own, as text where the ids are mixed."""
        id = self.image_id(index)
        return id if self._has_plain_ids else str(id)

    @property
    def coco_category_ids(self) -> list[CategoryId | None]:
        """Likewise by label."""
        ids = self.category_ids
        return ids if len({type(id) for id in ids[1:]}) < 2 else [None, *map(str, ids[1:])]

    def to_coco(self) -> "COCO":
        """A `pycocotools.COCO` to score against, with the boxes and areas of the original file.

        Clipping and drops by size are undone. Ignored objects become crowds, which is all that it knows.
        """
        image_ids = [self.coco_image_id(index) for index in range(len(self))]
        return indexed(coco_dataset(self.columns, self.rows, image_ids, self.coco_category_ids))

    def export(
        self, path: PathLike, format: ExportFormat, *, val: "RoiDB | None" = None, link: bool = False
    ) -> list[str]:
        """Write it for other tools. Returns what the format could not hold, a line each, which is also logged.

        It never replaces an input, nor a folder's other files.

        Args:
            path: a folder, which gets the pictures too, as the split `train`. For COCO and CSV it may instead be a
                `.json` or `.csv` file, which names the pictures as the image folder has them.
            format: "coco", "yolo", "voc" or "csv".
            val: another roidb to write into the folder, as the split `val`.
            link: whether local pictures become symbolic links, and not copies.
        """
        from .exports.write import export

        require(isinstance(val, RoiDB | None), "val", val, "a RoiDB")
        losses = export({"train": self} | ({} if val is None else {"val": val}), path, format, link)
        for loss in losses:
            log.warning("%s cannot hold %s", format, loss)
        return losses

    def verify(self) -> None:
        """Read the whole store, and raise a DataError if a byte has changed. Opening skips its largest columns."""
        self.columns.verify()

    def input_files(self) -> Iterator[str]:
        """The store's own files, its images, and every file that it was built from."""
        yield from store.files_read(self.columns.version)
        yield from self.whole_store().paths

    def save_proposals(self, path: PathLike) -> None:
        """Write the proposals as a pickle that detectron2 reads in the same order. It never replaces an input."""
        refuse_to_replace(path, self.input_files())
        columns = self.columns

        def entry(index: int) -> Entry:
            proposed = columns.proposed(self.rows[index])
            return Entry(columns.proposals[proposed], columns.scores[proposed])

        pickles.write(path, [self.image_id(index) for index in range(len(self))], entry)
