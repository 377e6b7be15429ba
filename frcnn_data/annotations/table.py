"""The table that every reader fills."""

import os
from collections.abc import Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from msgspec import Raw
from numpy.typing import ArrayLike, NDArray

from ..core.arrays import Array, Doubles, Flags, Floats, Indices, Kinds
from ..core.errors import DataError, brief
from ..core.files import path_in
from ..core.report import Example
from ..geometry import rotated
from ..geometry.keypoints import Skeleton
from ..images.decode import Decoding
from ..images.image import ImageFile
from ..sources.sources import ImageSet, Sources

ImageId = int | str
CategoryId = int | str
FREQUENCIES = ("r", "c", "f")  # LVIS's rare, common and frequent
_SHAPES_SAMPLED = 10_000


def _widened(column: Array, width: int) -> Array:
    if column.shape[1] == width:
        return column
    return np.pad(column, [(0, 0), (0, width - column.shape[1])] + [(0, 0)] * (column.ndim - 2))


def _stacked(columns: list[Array]) -> Array:
    """Sources differ in how many keypoints they have, and in whether they have rotated boxes."""
    if columns[0].ndim > 1:
        width = max(column.shape[1] for column in columns)
        columns = [_widened(column, width) for column in columns]
    return np.concatenate(columns)


def _renumbered(pairs: Indices, column: int, new_numbers: Indices) -> Indices:
    """Rows of image and class. Those whose new number is -1 are dropped."""
    kept = pairs[new_numbers[pairs[:, column]] >= 0]
    kept[:, column] = new_numbers[kept[:, column]]
    return kept


def merged_skeletons(named: Iterable[tuple[str, Skeleton]], source: str) -> dict[str, Skeleton]:
    """By class name. Those that share one must list the same keypoints."""
    skeletons: dict[str, Skeleton] = {}
    for name, skeleton in named:
        first = skeletons.setdefault(name, skeleton)
        if first.names != skeleton.names:
            raise DataError(
                f"{source}: the class {name!r} joins objects with different keypoints, {brief(first.names)} and "
                f"{brief(skeleton.names)}. Keep them apart, or set keypoints=False."
            )
        if first.flips is None:
            skeletons[name] = skeleton
    return skeletons


@dataclass
class ObjectRows:
    """One row an annotation, as it was read."""

    image: Indices  # row of the image
    boxes: Doubles  # [M, 4] corners, in this package's convention
    classes: Indices  # position in `class_names`
    kinds: Kinds
    areas: Doubles  # as the file gives them, or NaN
    angles: Doubles  # degrees clockwise by which `apply_angles` is to turn each box
    shapes: NDArray[np.object_]  # segmentations, as JSON or as plain values; or None
    keypoints: Floats  # [M, K, 3]; K is 0 where there are none
    rotated: Doubles  # [M, 5], with zeros for a row that has none; [M, 0] if no row has

    @classmethod
    def of(
        cls,
        image: Sequence[int] | Indices = (),
        boxes: ArrayLike = (),
        classes: ArrayLike = (),
        *,
        kinds: ArrayLike | None = None,
        areas: ArrayLike | None = None,
        angles: ArrayLike | None = None,
        shapes: Iterable[object] | None = None,
        keypoints: Floats | None = None,
        rotated: Doubles | None = None,
    ) -> Self:
        """From lists. Columns that a format lacks are left out."""
        count = len(image)
        return cls(
            image=np.asarray(image, np.int64),
            boxes=np.asarray(boxes, np.float64).reshape(-1, 4),
            classes=np.asarray(classes, np.int64),
            kinds=np.zeros(count, np.uint8) if kinds is None else np.asarray(kinds, np.uint8),
            areas=np.full(count, np.nan) if areas is None else np.asarray(areas, np.float64),
            angles=np.zeros(count) if angles is None else np.asarray(angles, np.float64),
            shapes=np.empty(count, object) if shapes is None else np.fromiter(shapes, object, count),
            keypoints=np.zeros((count, 0, 3), np.float32) if keypoints is None else keypoints,
            rotated=np.zeros((count, 0)) if rotated is None else rotated,
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(_stacked([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Indices | Flags | slice) -> Self:
        columns = (getattr(self, column.name) for column in fields(self))
        if isinstance(rows, slice) or rows.dtype == bool:
            return type(self)(*(column[rows] for column in columns))
        return type(self)(*(column.take(rows, axis=0) for column in columns))  # faster than indexing

    def have_shapes(self) -> bool:
        """Whether there are segmentations, judged by a sample."""
        sample = self.shapes[:: len(self) // _SHAPES_SAMPLED + 1]
        return any(
            len(shape) > (len("[[]]") if isinstance(shape, Raw) else 0) for shape in sample if isinstance(shape, Sized)
        )

    def keep(self, rows: Flags) -> None:
        """Drop the other rows in place, a column at a time, which takes less memory than a copy."""
        for column in fields(self):
            setattr(self, column.name, getattr(self, column.name)[rows])

    def set_rotated(self, rows: Indices | Sequence[int], boxes: ArrayLike) -> None:
        """Give those rows rotated `boxes` [n, 5]."""
        if len(rows):
            self.rotated = _widened(self.rotated, 5)
            self.rotated[rows] = boxes

    def apply_angles(self) -> None:
        """Turn each box that has an angle about its centre. That is its rotated box, and its bounds are its box."""
        rows = np.flatnonzero(self.angles)
        starts, ends = self.boxes[rows, :2], self.boxes[rows, 2:]
        turned = np.column_stack([(starts + ends) / 2, np.abs(ends - starts), rotated.wrapped(-self.angles[rows])])
        self.set_rotated(rows, turned)
        self.boxes[rows] = rotated.bounds_of(rotated.corners_of(turned)).round(9)


@dataclass
class Annotations:
    """Images, classes and objects. A label without a box (`tags`) is a row of image and class."""

    sources: list[str]
    roots: list[str]  # for each source, the folder that its `files` are relative to
    ids: list[ImageId]
    files: list[str]
    sizes: Indices  # [N, 2] width and height; 0 where the format does not say
    class_names: list[str] = field(default_factory=list)
    category_ids: list[CategoryId] | None = None  # None where the format has none
    objects: ObjectRows = field(default_factory=ObjectRows.of)
    tags: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    skeletons: dict[str, Skeleton] = field(default_factory=dict)  # by name, for the classes that have keypoints
    # LVIS labels only some classes in each image. These rows of image and class say which; None means all.
    complete: Indices | None = None
    frequencies: dict[str, str] = field(default_factory=dict)  # by name, LVIS's "r", "c" or "f"
    # Where each image came from. Some proposal files are joined by position in the unfiltered source.
    source_rows: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    positions: Indices = field(default_factory=lambda: np.empty(0, np.int64))
    listed: list[int] = field(default_factory=list)  # how many images each source has, unfiltered

    def __post_init__(self) -> None:
        if not self.listed:
            count = len(self.ids)
            self.source_rows = np.zeros(count, np.int64)
            self.positions = np.arange(count)
            self.listed = [count]

    def label(self, image: int) -> str:
        """How a message names an image."""
        return f"{self.sources[self.source_rows[image]]} (image {self.ids[image]!r})"

    def example(self, image: int, box: Sequence[float] | None = None) -> Example:
        """An image, or a box in it, for a finding."""
        path = path_in(os.path.join(self.roots[self.source_rows[image]], ""), self.files[image])
        return Example(self.label(image) if box is None else f"{self.label(image)} {box}", [path], box)

    def examples(self, images: Indices) -> Iterator[Example]:
        return (self.example(image) for image in images)

    def paths(self, suffixes: tuple[str, ...] | None = None) -> list[str]:
        """Of every image, or of those with one of `suffixes`."""
        roots = [os.path.join(root, "") for root in self.roots]
        rows = zip(self.source_rows.tolist(), self.files, strict=True)
        return [
            path_in(roots[source], file) for source, file in rows if not suffixes or file.lower().endswith(suffixes)
        ]

    def image_files(self, sources: Sources, decoding: Decoding) -> list[ImageFile]:
        rows = zip(self.source_rows.tolist(), self.paths(), self.sizes.tolist(), strict=True)
        return [
            ImageFile(sources, ImageSet(self.roots[row]), path, (width, height), decoding)
            for row, path, (width, height) in rows
        ]

    def with_images(self, rows: Indices) -> Self:
        """Only these images, with their objects and tags."""
        new_row = np.full(len(self.ids), -1)
        new_row[rows] = np.arange(len(rows))
        objects = self.objects[new_row[self.objects.image] >= 0]
        objects.image = new_row[objects.image]
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            files=[self.files[row] for row in rows],
            sizes=self.sizes[rows],
            objects=objects,
            tags=_renumbered(self.tags, 0, new_row),
            complete=None if self.complete is None else _renumbered(self.complete, 0, new_row),
            source_rows=self.source_rows[rows],
            positions=self.positions[rows],
        )

    def with_classes(self, new_names: dict[str, str]) -> Self:
        """Classes renamed, merged and renumbered in the order of `new_names`. Objects of other classes are dropped.

        A class keeps the id of the first that became it, and one that the table lacks gets an unused id.
        """
        names = list(dict.fromkeys(new_names.values()))
        position = {name: row for row, name in enumerate(names)}
        new_class = np.array([position[new_names[old]] if old in new_names else -1 for old in self.class_names], int)
        objects = self.objects[new_class[self.objects.classes] >= 0]
        objects.classes = new_class[objects.classes]
        complete = None
        if self.complete is not None:  # a merged class is complete where all its parts are
            pairs, counts = np.unique(_renumbered(self.complete, 1, new_class), axis=0, return_counts=True)
            complete = pairs[counts == np.bincount(new_class + 1)[pairs[:, 1] + 1]]
        by_frequency = sorted(self.frequencies.items(), key=lambda pair: FREQUENCIES.index(pair[1]))
        ids = None
        if self.category_ids is not None:
            id_of = dict(zip(self.class_names, self.category_ids, strict=True))
            known = {new: id_of[old] for old, new in reversed(new_names.items()) if old in id_of}
            spare = 1 + max((id for id in self.category_ids if isinstance(id, int)), default=0)
            ids = [known.get(name, spare + row) for row, name in enumerate(names)]
        renamed = ((new_names[old], skeleton) for old, skeleton in self.skeletons.items() if old in new_names)
        skeletons = merged_skeletons(renamed, self.sources[0])
        return replace(
            self,
            class_names=names,
            category_ids=ids,
            objects=objects,
            tags=_renumbered(self.tags, 1, new_class),
            skeletons=skeletons,
            complete=complete,
            frequencies={new_names[old]: letter for old, letter in by_frequency if old in new_names},
        )


def to_corners(boxes: Doubles, box_format: str | None) -> Doubles:
    """Change `boxes` [N, 4], which are as a file lists them, in place. None stands for "xywh"."""
    for axis in range(2):  # a column at a time takes less scratch memory
        if box_format == "cxcywh":
            boxes[:, axis] -= boxes[:, 2 + axis] / 2
        if box_format != "xyxy":
            boxes[:, 2 + axis] += boxes[:, axis]
    return boxes


def unknown_sizes(count: int) -> Indices:
    return np.zeros((count, 2), np.int64)


def sizes_of(numbers: ArrayLike) -> Indices:
    """Widths and heights as a file gives them. Nonsense becomes 0, which is unknown, or is past the limit."""
    return np.clip(np.nan_to_num(np.asarray(numbers, np.float64)), 0, 2**31 - 1).astype(np.int64).reshape(-1, 2)
