"""Joins the detections that several tiles made of one object."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from ..annotations.table import to_corners
from ..core.arrays import Doubles, Indices
from ..core.errors import require_number
from ..core.files import PathLike
from ..core.kernels import helper, kernel
from .results import Result, Results, id_texts

Tile = tuple[float, ...]  # left, top, right and bottom

_EDGE = 0.015  # of a tile's side. A detector ends a cut object's box near the edge, and seldom on it.
_SEAM = 1.5  # pixels
_CONTAINED = 0.8  # of a fragment
_RIVALRY = 0.3  # the share of its best rival's likeness that a pair's rank loses
_WEAKNESS = 0.3  # what it loses at most for a partner of far lower score


@helper
def _cuts(box: Doubles, tile: Doubles, axis: int) -> tuple[float, float]:
    """Where the tile may have cut the box short, at its start and its end. Infinities say that it has not."""
    margin = _EDGE * (tile[2 + axis] - tile[axis])
    start = tile[axis] if box[axis] - tile[axis] <= margin else -np.inf
    end = tile[2 + axis] if tile[2 + axis] - box[2 + axis] <= margin else np.inf
    return start, end


@helper
def _likeness(box: Doubles, tile: Doubles, other: Doubles, other_tile: Doubles, iou: float) -> float:
    """0 if they are two objects. Each is cut where the other was, so two views of one object become equal."""
    shared = area = other_area = 1.0
    is_cut = is_other_cut = False
    for axis in range(2):
        start, end = _cuts(box, tile, axis)
        other_start, other_end = _cuts(other, other_tile, axis)
        if abs(end - other_start) <= _SEAM or abs(other_end - start) <= _SEAM:
            if max(box[axis], other[axis]) - min(box[2 + axis], other[2 + axis]) > 2 * _SEAM:
                return 0.0
            is_cut = is_other_cut = True
            continue  # tiles that only touch share nothing along this axis
        is_cut |= other[axis] < start or other[2 + axis] > end
        is_other_cut |= box[axis] < other_start or box[2 + axis] > other_end
        low, high = max(box[axis], other_start), min(box[2 + axis], other_end)
        other_low, other_high = max(other[axis], start), min(other[2 + axis], end)
        shared *= max(0.0, min(high, other_high) - max(low, other_low))
        area *= high - low
        other_area *= other_high - other_low
    if shared <= 0:
        return 0.0
    overlap = shared / (area + other_area - shared)
    # What a tile shows of a round or slanted object is smaller than what it shows of its box.
    is_part = (is_cut and shared >= _CONTAINED * area) or (is_other_cut and shared >= _CONTAINED * other_area)
    return overlap if overlap >= iou or is_part else 0.0


@kernel
def _pairs(boxes: Doubles, tiles: Doubles, groups: Indices, iou: float) -> Doubles:
    """[N, 3]: two rows that may be one object, and how alike they are. Rows are sorted by group and left edge."""
    pairs = []
    for first in range(len(boxes)):
        for second in range(first + 1, len(boxes)):
            if groups[second] != groups[first] or boxes[second, 0] > boxes[first, 2] + 2 * _SEAM:
                break
            if max(boxes[first, 1], boxes[second, 1]) > min(boxes[first, 3], boxes[second, 3]) + 2 * _SEAM:
                continue
            likeness = _likeness(boxes[first], tiles[first], boxes[second], tiles[second], iou)
            if likeness > 0:
                pairs.append((float(first), float(second), likeness))
    return np.array(pairs) if pairs else np.empty((0, 3))


@kernel
def _whole_rows(boxes: Doubles, tiles: Doubles) -> list[int]:
    """Which of one object's detections no other reaches beyond, at an edge of their tile."""
    rows = []
    for row in range(len(boxes)):
        is_whole = True
        for axis in range(2):
            start, end = _cuts(boxes[row], tiles[row], axis)
            for other in boxes:
                is_whole &= other[axis] >= start and other[2 + axis] <= end
        if is_whole:
            rows.append(row)
    return rows


def _bounds(boxes: Doubles) -> Doubles:
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def _rivals(contests: Indices, likenesses: Doubles) -> Doubles:
    """For each entry, the greatest likeness among the others in its contest; or 0."""
    order = np.lexsort((-likenesses, contests))
    contests, ranked = np.append(contests[order], -1), np.append(likenesses[order], 0)
    places, firsts = np.arange(len(order)), contests[:-1].searchsorted(contests[:-1])
    best_others = np.where(firsts == places, places + 1, firsts)
    rivals = np.empty(len(order))
    rivals[order] = ranked[best_others] * (contests[best_others] == contests[:-1])
    return rivals


def _box_key(row: Result) -> str:
    return "box" if "box" in row and "bbox" not in row else "bbox"


def _union(parts: Results) -> object:
    """Of their masks. Polygons alone stay polygons, since only run lengths say the image's size."""
    from pycocotools import mask

    shapes = parts.values("segmentation")
    if all(isinstance(shape, list) for shape in shapes):
        return [polygon for shape in shapes for polygon in shape]
    match next(shape for shape in shapes if not isinstance(shape, list)):
        case {"size": [height, width]}:
            size = [int(height), int(width)]
            codes = [{"size": size, "counts": parts.mask_code(row, *size[::-1])} for row in range(len(parts))]
            return {"size": size, "counts": mask.merge(codes)["counts"].decode()}
    raise parts.error(0, "has a part whose `segmentation` is neither polygons nor run lengths")


def is_tiled(row: Result) -> bool:
    return "tile" in row or "tiles" in row


class _Sightings:
    """The results that name their tiles."""

    def __init__(self, results: Results) -> None:
        self._rows = rows = results.rows
        self._results = results
        self._scores = results.numbers("score")
        boxed = results.derived([{"bbox": row.get(_box_key(row))} | row for row in rows])
        self._boxes = to_corners(boxed.boxes(), "xywh")
        named = [row.get("tiles") or [row.get("tile")] for row in rows]
        tiles = results.derived([{"tile": tile} for own in named for tile in own]).numbers("tile", 4)
        firsts = np.cumsum([0, *map(len, named[:-1])])
        starts, ends = np.minimum.reduceat(tiles[:, :2], firsts), np.maximum.reduceat(tiles[:, 2:], firsts)
        self._frames = np.hstack([starts, ends])
        self._tiles: list[set[Tile]] = [set(map(tuple, own)) for own in named]
        numbers: dict[tuple[str, str], int] = {}
        keys = zip(id_texts(results.values("image_id")), id_texts(results.values("category_id")), strict=True)
        self._groups = np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def _likeliest_pairs(self, iou: float) -> list[list[int]]:
        order = np.lexsort((*self._frames.T, *self._boxes.T[::-1], self._groups))
        found = _pairs(self._boxes[order], self._frames[order], self._groups[order], iou)
        pairs, likenesses = order[found[:, :2].astype(np.int64)], found[:, 2]
        # Where overlapping objects fill a tile's edge, their parts look alike. Such pairs wait for the clear ones.
        tiles = np.unique(self._frames, axis=0, return_inverse=True)[1]
        contests = pairs * len(tiles) + tiles[pairs[:, ::-1]]  # a detection, and the tile of its candidates
        rivals = _rivals(contests.ravel(), likenesses.repeat(2)).reshape(-1, 2).max(axis=1)
        # Nor should a weak duplicate take a strong detection's match.
        low, high = np.sort(np.abs(self._scores[pairs]), axis=1).T
        weakness = (1 - 2 * np.divide(low, high, out=np.ones(len(pairs)), where=high > 0)).clip(0)
        ranks = likenesses - _RIVALRY * rivals - _WEAKNESS * weakness
        return pairs[np.argsort(-ranks, kind="stable")].tolist()

    def objects(self, iou: float) -> list[list[int]]:
        """The rows of each object. It has at most one from each tile: the detector has told those apart itself."""
        leaders, tiles = list(range(len(self._rows))), self._tiles

        def leader_of(row: int) -> int:
            while leaders[row] != row:
                leaders[row] = leaders[leaders[row]]
                row = leaders[row]
            return row

        for pair in self._likeliest_pairs(iou):
            first, second = map(leader_of, pair)
            if tiles[first].isdisjoint(tiles[second]):
                leaders[second] = first
                tiles[first] |= tiles[second]
        members = defaultdict(list)
        for row in range(len(leaders)):
            members[leader_of(row)].append(row)
        return list(members.values())

    def _assembled(self, members: list[int]) -> Result:
        """One object from its parts, the surest first."""
        parts = [self._rows[row] for row in members]
        left, top, right, bottom = _bounds(self._boxes[members]).tolist()
        result = parts[0] | {_box_key(parts[0]): [left, top, right - left, bottom - top]}
        if all("segmentation" in part for part in parts):
            result["segmentation"] = _union(self._results.derived(parts))
        if all("keypoints" in part for part in parts):
            points = np.reshape([part["keypoints"] for part in parts], (len(parts), -1, 3))
            surest = points[..., 2].argmax(axis=0)
            result["keypoints"] = points[surest, np.arange(len(surest))].ravel().tolist()
        return result

    def _frame_area(self, row: int) -> float:
        left, top, right, bottom = self._frames[row].tolist()
        return (right - left) * (bottom - top)

    def joined(self, members: list[int]) -> Result:
        """The surest detection that shows the whole object, in a tile before a shrunken view; or else their union."""
        if len(members) == 1:
            result = dict(self._rows[members[0]])
        else:
            members = sorted(members, key=lambda row: (-self._scores[row], sorted(self._tiles[row])))
            whole = [members[row] for row in _whole_rows(self._boxes[members], self._frames[members])]
            result = dict(self._rows[min(whole, key=self._frame_area)]) if whole else self._assembled(members)
            result["score"] = self._scores.item(members[0])
        result.pop("tile", None)
        result["tiles"] = sorted(map(list, set().union(*(self._tiles[row] for row in members))))
        return result


def merged(results: Results, iou: float = 0.5) -> Results:
    tiled = results.derived(list(filter(is_tiled, results.rows)))
    if not len(tiled):
        return results
    sightings = _Sightings(tiled)
    others = [row for row in results.rows if not is_tiled(row)]
    return results.derived([*map(sightings.joined, sightings.objects(iou)), *others])


def merge_tiles(results: Iterable[Result] | PathLike, iou: float = 0.5) -> list[Result]:
    """COCO results with one row for each object that several tiles saw, whole or in parts.

    Only detections of one class from different tiles are joined, so suppress duplicates within each tile first.
    A joined object has its best score, and the box, mask and keypoints of the surest tile that saw all of it; if
    none did, it has the union of its parts. Each row then lists its `tiles`. Rows that name no tile are kept.

    Args:
        results: from the `coco_results` of batches of tiles, or a JSON file of those.
        iou: the least IoU of two detections of one object, over the area that both their tiles show.
    """
    return list(merged(Results.of(results), require_number("iou", iou, 0.001, 1)).rows)
