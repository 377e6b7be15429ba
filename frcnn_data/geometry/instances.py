"""Tables with a row an object or a proposal. Their columns move together, so they cannot drift apart."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike, DTypeLike

from ..core.arrays import Array, Boxes, Doubles, Flags, Floats, Indices, Kinds, Labels
from ..core.errors import require
from . import projection, rotated
from .boxes import IGNORED, OBJECT, are_slivers, areas, rows_at_least
from .keypoints import Poses, swapped
from .run_lengths import Masks, rectangles_of
from .view import View, slants_of, transform_by_view

_NOT_COLUMNS = ("view_rows", "views", "width", "height", "moves")
_FEW = 100  # rows
_ROUNDING = 0.01  # pixels


def _is_slanted(view: View) -> bool:
    return bool(view.edges) or not (view.warp.is_upright or view.warp.is_sideways)


def _as_boxes(boxes: ArrayLike) -> Boxes:
    result = np.array(boxes, np.float32, order="C")
    require(not result.size or result.shape[-1] == 4, "boxes", result.shape, "of shape [N, 4]")
    return result.reshape(-1, 4)


def _as_column(key: str, values: ArrayLike, dtype: DTypeLike, count: int) -> Array:
    column = np.array(values, dtype)
    require(column.shape in ((), (count,)), key, column.shape, f"one value, or one for each of {count} boxes")
    return column if column.ndim else np.full(count, column)


class Instances(msgspec.Struct, frozen=True, dict=True, kw_only=True):
    """Boxes in a scene, with the columns that a subclass adds. It is immutable: do not write to its arrays.

    It keeps each row's box in its source's coordinates, and works out `boxes` from there through all the warps so
    far. So two turns do not grow a box twice, and boxes that nobody asks for cost nothing.
    """

    source_boxes: Boxes
    view_rows: Indices | None = None  # each row's place in `views`; None if there is only one
    views: tuple[View, ...]
    width: int  # of the scene
    height: int
    moves: int | None = None  # how often its scene has been reframed; None for a new table, which fits any

    def __len__(self) -> int:
        return len(self.source_boxes)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} in {self.width}x{self.height})"

    @property
    def boxes(self) -> Boxes:
        """[N, 4] corners in the scene, clipped to what shows. A row that is out of view has an empty box."""
        kept = vars(self)  # not `cached_property`, whose lock would make all threads take turns
        if "boxes" not in kept:
            kept["boxes"] = self._transformed_boxes() if len(self.source_boxes) else self.source_boxes.copy()
        return kept["boxes"]

    def _transformed_boxes(self) -> Boxes:
        if self.view_rows is None:
            return self.views[0].transform_boxes(self.source_boxes, self.width, self.height)
        return transform_by_view(self.source_boxes, self.view_rows, self.views, self.width, self.height)

    def view_of(self, row: int) -> View:
        """How that row's source appears in the scene."""
        return self.views[0 if self.view_rows is None else self.view_rows[row]]

    def select(self, rows: Indices | Flags | Sequence[int]) -> Self:
        """Only these rows, given by number or as a flag for each."""
        rows = np.asarray(rows)
        if rows.dtype != bool:
            return self._take(rows.astype(np.int64, copy=False))
        require(rows.shape == (len(self),), "rows", rows.shape, f"a flag for each of {len(self)} rows")
        return self._take(rows.nonzero()[0])

    def _take(self, rows: Indices) -> Self:
        columns = {name: _taken(getattr(self, name), rows) for name in _column_names(type(self))}
        selected = replace(self, view_rows=None if self.view_rows is None else self.view_rows[rows], **columns)
        if "boxes" in vars(self):
            vars(selected)["boxes"] = _taken(self.boxes, rows)
        return selected

    def visible(self, least_side: float) -> Self:
        """Only the rows whose box is at least so many pixels wide and high."""
        rows = rows_at_least(self.boxes, least_side)
        return self if len(rows) == len(self.source_boxes) else self._take(rows)

    def seen_through(self, views: tuple[View, ...], width: int, height: int) -> Self:
        """With other views, in a scene of that size. `Scene`'s methods call this."""
        return replace(self, views=views, width=width, height=height, moves=(self.moves or 0) + 1)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        """The rows of tables that are in scenes of one size."""
        first = parts[0]
        sizes = {(part.width, part.height) for part in parts}
        require(len(sizes) == 1, "parts", sizes, "in scenes of one size")
        parts = [part for part in parts if len(part.source_boxes)]
        if not parts:
            return first
        views: list[View] = []
        firsts = []  # of each part's views
        for part in parts:
            firsts.append(len(views))
            views += part.views
        view_rows = np.array(firsts).repeat([len(part.source_boxes) for part in parts])
        start = 0
        for part in parts:
            if part.view_rows is not None:
                view_rows[start : start + len(part)] += part.view_rows
            start += len(part.source_boxes)
        columns = {name: _joined([getattr(part, name) for part in parts], parts) for name in _column_names(cls)}
        return replace(first, views=tuple(views), view_rows=view_rows, **columns)


@cache
def _column_names(kind: type[Instances]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name not in _NOT_COLUMNS]


def _taken(column: Any, rows: Indices) -> Any:
    if column is None:
        return None
    # `take` is several times faster than indexing for a long table of boxes, but always hands the GIL over.
    return column.take(rows, axis=0) if len(rows) > _FEW and isinstance(column, np.ndarray) else column[rows]


def _blank(like: Any, count: int) -> Any:
    return np.zeros((count, *like.shape[1:]), like.dtype) if isinstance(like, np.ndarray) else like.blank(count)


def _joined(columns: list[Any], tables: Sequence[Instances]) -> Any:
    """A table that lacks an optional column gets blank rows."""
    given = [column for column in columns if column is not None]
    if not given:
        return None
    first = given[0]
    if len(given) < len(columns):
        pairs = zip(columns, tables, strict=True)
        given = [_blank(first, len(table)) if column is None else column for column, table in pairs]
    return np.concatenate(given) if isinstance(first, np.ndarray) else type(first).concatenate(given)


class Objects(Instances, frozen=True, kw_only=True):
    """A scene's annotations: `boxes` [N, 4], `labels` [N] from 1, `kinds` [N], `masks`, `keypoints` and
    `rotated_boxes`.

    A kind is 0 for an object, 1 for a crowd and 2 for an ignored object. Under a turn, the box of a row with a mask
    bounds what shows of the mask. That of a row with a rotated box always bounds what shows of that.
    """

    labels: Labels
    kinds: Kinds
    masks: Masks
    source_poses: Poses | None = None
    source_rotated: Floats | None = None

    @classmethod
    def of(
        cls,
        boxes: ArrayLike,
        labels: ArrayLike,
        width: int,
        height: int,
        kinds: ArrayLike = OBJECT,
        masks: Masks | None = None,
        keypoints: ArrayLike | Poses | None = None,
        rotated_boxes: ArrayLike | None = None,
    ) -> Self:
        """New objects in a scene of that size, from `boxes` [N, 4] in its coordinates and `labels` [N].

        They may have `keypoints` [N, K, 3] and `rotated_boxes` [N, 5].
        """
        corners = _as_boxes(boxes)
        count = len(corners)
        require(masks is None or len(masks) == count, "masks", masks, f"one for each of {count} boxes")
        poses = keypoints if isinstance(keypoints, Poses | None) else Poses(np.array(keypoints, np.float32))
        if poses is not None:
            shape = poses.points.shape
            require(len(shape) == 3 and shape[::2] == (count, 3), "keypoints", shape, f"of shape [{count}, K, 3]")
        turned = None if rotated_boxes is None else np.array(rotated_boxes, np.float32)
        if turned is not None:
            require(turned.shape == (count, 5), "rotated_boxes", turned.shape, f"of shape [{count}, 5]")
        return cls(
            source_boxes=corners,
            source_poses=poses,
            source_rotated=turned,
            labels=_as_column("labels", labels, np.int64, count),
            kinds=_as_column("kinds", kinds, np.uint8, count),
            masks=Masks.none(count) if masks is None else masks,
            views=(View((width, height)),),
            width=width,
            height=height,
        )

    @property
    def truth_count(self) -> int:
        """How many are neither crowds nor ignored."""
        return self.kinds.tolist().count(OBJECT)  # several times faster than NumPy, on so few

    @property
    def has_extras(self) -> bool:
        """Whether it has a column of keypoints or of rotated boxes."""
        return self.source_poses is not None or self.source_rotated is not None

    def _slants(self) -> tuple[Indices, Doubles]:
        view_rows = np.zeros(len(self), np.int64) if self.view_rows is None else self.view_rows
        return view_rows, slants_of(self.views, self.width, self.height)

    def moved_points(self, points: Floats) -> Floats:
        """[N, K, 3] x, y and visibility, from each row's source to the scene. Those out of view become zeros."""
        return projection.moved_points(points, *self._slants())

    @property
    def keypoints(self) -> Floats | None:
        """[N, K, 3] in the scene, with zeros for those out of view. None unless the batch is to have them.

        Left and right have changed places in a row that is mirrored.
        """
        if (poses := self.source_poses) is None:
            return None
        is_mirrored = np.array([view.warp.determinant < 0 for view in self.views])
        is_mirrored = is_mirrored.repeat(len(self)) if self.view_rows is None else is_mirrored[self.view_rows]
        return swapped(self.moved_points(poses.points), self.labels, poses.flips, is_mirrored)

    @property
    def rotated_boxes(self) -> Floats | None:
        """[N, 5] in the scene, each cut back along its own sides to what shows. None if the roidb has none."""
        if self.source_rotated is None:
            return None
        corners = rotated.corners_of(rotated.or_upright(self.source_rotated, self.source_boxes))
        return projection.moved_rotated(corners, *self._slants())[0]

    def with_columns_of(self, other: "Objects") -> Self:
        """With blank keypoints and rotated boxes, where it lacks those that `other` has."""
        poses, turned = self.source_poses, self.source_rotated
        if other.source_poses is not None and (poses is None or poses.flips is None):
            points = _blank(other.source_poses.points, len(self)) if poses is None else poses.points
            poses = Poses(points, other.source_poses.flips)
        if other.source_rotated is not None and turned is None:
            turned = _blank(other.source_rotated, len(self))
        if poses is self.source_poses and turned is self.source_rotated:
            return self
        return replace(self, source_poses=poses, source_rotated=turned)

    def ignoring(self, rows: Indices | Flags | Sequence[int]) -> Self:
        """With those rows marked as ignored: they are not trained on, and nothing on them becomes background."""
        kinds = self.kinds.copy()
        kinds[rows] = IGNORED
        return replace(self, kinds=kinds)

    def truths_first(self) -> Self:
        """In the order that matching and batches need."""
        if any(self.kinds.tolist()[: self.truth_count]):
            return self._take(self.kinds.argsort(kind="stable"))
        return self

    def slivers(self, side: float, aspect: float, share: float) -> Flags:
        """Which objects' boxes have a side of at most `side`, `aspect` or more, or at most `share` of their area."""
        bounds = super()._transformed_boxes() if self._is_tightened else self.boxes
        shrinks = np.array([abs(view.warp.determinant) for view in self.views])
        shrinks = shrinks.repeat(len(self)) if self.view_rows is None else shrinks[self.view_rows]
        return are_slivers(self.boxes, bounds, self.source_boxes, shrinks, self.kinds, (side, aspect, share))

    @property
    def _follows_masks(self) -> bool:
        return bool(len(self.masks.codes) and any(map(_is_slanted, self.views)) and self.masks.are_present.any())

    @property
    def _is_tightened(self) -> bool:
        return self.source_rotated is not None or self._follows_masks

    def _tighten_to_rotated(self, boxes: Boxes, turned: Floats) -> None:
        bounds = projection.moved_rotated(rotated.corners_of(turned), *self._slants())[1]
        tight = np.hstack([np.maximum(boxes, bounds)[:, :2], np.minimum(boxes, bounds)[:, 2:]])
        tight[(tight[:, 2:] <= tight[:, :2]).any(axis=1)] = 0
        is_tighter = (turned[:, 2] > 0) & (np.abs(tight - boxes) > _ROUNDING).any(axis=1)
        boxes[is_tighter] = tight[is_tighter]

    def _transformed_boxes(self) -> Boxes:
        boxes = super()._transformed_boxes()
        if self.source_rotated is not None:
            self._tighten_to_rotated(boxes, self.source_rotated)
        if not self._follows_masks:
            return boxes
        for row in np.flatnonzero(self.masks.are_present & (areas(boxes) > 0)).tolist():
            view = self.view_of(row)
            if _is_slanted(view) and len(parts := rectangles_of(self.masks[row], view.source_size[1])):
                parts = view.transform_boxes(parts, self.width, self.height)
                parts = parts[areas(parts) > 0]
                boxes[row] = (*parts[:, :2].min(axis=0), *parts[:, 2:].max(axis=0)) if len(parts) else 0
        return boxes


class Proposals(Instances, frozen=True, kw_only=True):
    """A scene's proposals: `boxes` [N, 4], `scores` [N], and `stored_rows` [N], each one's row in the roidb or -1."""

    scores: Floats
    stored_rows: Indices

    @classmethod
    def of(cls, boxes: ArrayLike, width: int, height: int, scores: ArrayLike = 0, stored_rows: ArrayLike = -1) -> Self:
        """New proposals in a scene of that size, from `boxes` [N, 4] in its coordinates."""
        corners = _as_boxes(boxes)
        return cls(
            source_boxes=corners,
            scores=_as_column("scores", scores, np.float32, len(corners)),
            stored_rows=_as_column("stored_rows", stored_rows, np.int64, len(corners)),
            views=(View((width, height)),),
            width=width,
            height=height,
        )
