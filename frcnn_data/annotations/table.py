"""The table that every reader fills."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..core.arrays import Doubles, Flags, Indices, Kinds
from ..core.files import path_in
from ..images.decode import Decoding
from ..images.image import ImageFile
from ..sources.sources import ImageSet, Sources

ImageId = int | str
CategoryId = int | str


@dataclass
class ObjectRows:
    """One row an annotation, as it was read."""

    image: Indices  # row of the image
    boxes: Doubles  # [M, 4] corners, in this package's convention
    classes: Indices  # position in `class_names`
    kinds: Kinds
    areas: Doubles  # as the file gives them, or NaN
    angles: Doubles  # degrees clockwise by which a box was turned; `boxes` holds its bounds
    shapes: NDArray[np.object_]  # segmentations, as JSON or as plain values; or None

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
        )

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        return cls(*(np.concatenate([getattr(part, column.name) for part in parts]) for column in fields(cls)))

    def __len__(self) -> int:
        return len(self.image)

    def __getitem__(self, rows: Indices | Flags) -> Self:
        return type(self)(*(getattr(self, column.name)[rows] for column in fields(self)))

    def apply_angles(self) -> None:
        """Replace each box that has an angle by its bounds, once it is turned about its centre."""
        rows = np.flatnonzero(self.angles)
        centres = (self.boxes[rows, :2] + self.boxes[rows, 2:]) / 2
        halves = np.abs(self.boxes[rows, 2:] - self.boxes[rows, :2]) / 2
        radians = np.radians(self.angles[rows, None])
        reach = (halves * np.abs(np.cos(radians)) + halves[:, ::-1] * np.abs(np.sin(radians))).round(9)
        self.boxes[rows] = np.hstack([centres - reach, centres + reach])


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

    def labels(self, images: Indices) -> Iterator[str]:
        return (self.label(image) for image in images)

    def paths(self) -> list[str]:
        roots = [os.path.join(root, "") for root in self.roots]
        rows = zip(self.source_rows.tolist(), self.files, strict=True)
        return [path_in(roots[source], file) for source, file in rows]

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
        tags = self.tags[new_row[self.tags[:, 0]] >= 0]
        tags[:, 0] = new_row[tags[:, 0]]
        return replace(
            self,
            ids=[self.ids[row] for row in rows],
            files=[self.files[row] for row in rows],
            sizes=self.sizes[rows],
            objects=objects,
            tags=tags,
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
        tags = self.tags[new_class[self.tags[:, 1]] >= 0]
        tags[:, 1] = new_class[tags[:, 1]]
        ids = None
        if self.category_ids is not None:
            id_of = dict(zip(self.class_names, self.category_ids, strict=True))
            known = {new: id_of[old] for old, new in reversed(new_names.items()) if old in id_of}
            spare = 1 + max((id for id in self.category_ids if isinstance(id, int)), default=0)
            ids = [known.get(name, spare + row) for row, name in enumerate(names)]
        return replace(self, class_names=names, category_ids=ids, objects=objects, tags=tags)


def corners_from(numbers: Doubles, box_format: str | None) -> Doubles:
    """Boxes [N, 4] as a file lists them. None stands for "xywh"."""
    boxes = numbers.copy()
    if box_format == "cxcywh":
        boxes[:, :2] -= boxes[:, 2:] / 2
    if box_format != "xyxy":
        boxes[:, 2:] += boxes[:, :2]
    return boxes


def unknown_sizes(count: int) -> Indices:
    return np.zeros((count, 2), np.int64)


def sizes_of(numbers: ArrayLike) -> Indices:
    """Widths and heights as a file gives them. Nonsense becomes 0, which is unknown, or is past the limit."""
    return np.clip(np.nan_to_num(np.asarray(numbers, np.float64)), 0, 2**31 - 1).astype(np.int64).reshape(-1, 2)
