"""Cleans the annotations, once for every format, and writes them."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import pairwise

import msgspec
import numpy as np

from ..annotations.table import Annotations, ObjectRows
from ..core.arrays import Boxes, Doubles, Flags, Indices, any_in_row
from ..core.documents import parse_json, to_json
from ..core.report import Report
from ..core.watch import pack_names
from ..core.work import progress
from ..geometry import keypoints, segmentations
from ..geometry.boxes import CROWD, OBJECT, areas
from .columns import ColumnWriter, offsets_of

_LEAST_SIDE = 0.01  # a thousandth of a pixel could round to nothing once the box is scaled
_LARGEST = 1e30  # float32 holds it
_CHUNK = 1 << 15  # objects
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)


def _count(what: str, where: Flags, table: Annotations, report: Report) -> None:
    objects = table.objects
    rows = np.flatnonzero(where)
    examples = (table.example(objects.image[row], np.round(objects.boxes[row], 2).tolist()) for row in rows)
    report.count(what, len(rows), examples)


def _shape(table: Annotations, row: int) -> object:
    shape = table.objects.shapes[row]
    if isinstance(shape, msgspec.Raw):
        return parse_json(bytes(shape), object, table.label(table.objects.image[row]))
    return shape


def _repeats(table: Annotations, boxes: Doubles) -> Flags:
    """Which annotations repeat an earlier one in everything. Two objects may share a box, if their shapes differ."""
    objects = table.objects
    # A cheap hash first, so that only the few which share one are compared.
    bits = boxes.view(np.uint64)
    hashes = (bits ^ bits >> np.uint64(32)) @ _MIXERS + objects.image.view(np.uint64)
    ordered = np.sort(hashes)
    shared = ordered[1:][ordered[1:] == ordered[:-1]]
    is_repeat = np.zeros(len(objects), bool)
    seen: set[Hashable] = set()
    for row in np.flatnonzero(np.isin(hashes, shared)).tolist():
        shape = _shape(table, row)
        outline = to_json(shape) if isinstance(shape, np.ndarray) or shape else None
        details = outline, objects.keypoints[row].tobytes(), objects.rotated[row].tobytes()
        key = objects.image[row], objects.classes[row], objects.kinds[row], *boxes[row], *details
        is_repeat[row] = key in seen
        seen.add(key)
    return is_repeat


def _originals(table: Annotations, report: Report) -> tuple[Doubles, Flags]:
    """Every box with its corners in order, and which of them are worth scoring against."""
    x1, y1, x2, y2 = table.objects.boxes.T  # NumPy is far slower on rows of two
    ordered = np.column_stack([np.minimum(x1, x2), np.minimum(y1, y2), np.maximum(x1, x2), np.maximum(y1, y2)])
    is_finite = ~any_in_row(~np.isfinite(ordered))
    is_repeat = _repeats(table, ordered) & is_finite
    _count("objects whose box is not four finite numbers, dropped", ~is_finite, table, report)
    _count("objects that repeat another, dropped", is_repeat, table, report)
    return ordered, is_finite & ~is_repeat


def _trainable(
    table: Annotations, ordered: Doubles, is_original: Flags, min_area: float, report: Report
) -> tuple[Boxes, Flags]:
    """Every box clipped to its image, and which of them are worth training on."""
    objects = table.objects
    limits = table.sizes.take(objects.image, axis=0).astype(np.float32).take((0, 1, 0, 1), axis=1)
    boxes = np.minimum(np.fmax(ordered.astype(np.float32), 0), limits)
    is_solid = is_original & (np.minimum(boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]) > _LEAST_SIDE)
    is_large = (areas(boxes) >= min_area) | (objects.kinds != OBJECT)
    is_swapped = any_in_row(objects.boxes != ordered)
    is_clipped = any_in_row(np.abs(ordered - boxes) > 0.02)
    _count("objects with corners the other way round, repaired", is_solid & is_swapped, table, report)
    _count("objects that reach outside their image, clipped", is_solid & is_clipped, table, report)
    _count("objects with an empty box, dropped", is_original & ~is_solid, table, report)
    _count("objects below min_object_area, dropped", is_solid & ~is_large, table, report)
    return boxes, is_solid & is_large


def _encode_masks(table: Annotations, rows: Indices, boxes: Doubles, report: Report) -> list[bytes]:
    codes = []
    for row in rows:
        image = table.objects.image[row]
        width, height = table.sizes[image].tolist()
        try:
            codes.append(segmentations.compress(_shape(table, row), width, height, boxes[row]))
        except (TypeError, ValueError, OverflowError) as error:
            report.error(f"{table.label(image)}: a segmentation is unusable: {error}.")
            codes.append(b"")
    return codes


def _write_images(table: Annotations, out: ColumnWriter) -> None:
    out.append("sizes", table.sizes)
    out.append("root_rows", table.source_rows)
    out.append_texts("id", map(msgspec.json.encode, table.ids))
    out.append_texts("file", pack_names(table.files).split(b"\0"))
    for name, offsets, pairs in (("tags", "tag_offsets", table.tags), ("complete", "complete_offsets", table.complete)):
        if pairs is not None:
            images, classes = np.unique(pairs, axis=0).T
            out.append(name, classes + 1)
            out.append(offsets, offsets_of(np.bincount(images, minlength=len(table.ids))))


def _stable_order(images: Indices) -> Indices:
    """A plain sort is vectorised, and so is several times faster than a stable `argsort`."""
    keys = images << 32
    keys |= np.arange(len(images))
    keys.sort()
    keys &= 0xFFFFFFFF
    return keys


def _chunks(table: Annotations, size: int) -> Iterator[Annotations]:
    """The table with about `size` of its objects at a time, and whole images. That bounds the scratch memory."""
    images = table.objects.image
    order = None if (images[:-1] <= images[1:]).all() else _stable_order(images)
    offsets = offsets_of(np.bincount(images, minlength=len(table.ids)))
    stops = np.unique(offsets[offsets.searchsorted(np.arange(size, len(images), size))]).tolist()
    for start, stop in progress(list(pairwise([0, *stops, len(images)])), "Cleaning annotations"):
        yield replace(table, objects=table.objects[slice(start, stop) if order is None else order[start:stop]])


def _rotated(objects: ObjectRows, rows: Indices) -> Doubles:
    """With zeros for those that are no box."""
    turned = objects.rotated[rows]
    is_box = (np.abs(turned) < _LARGEST).all(axis=1) & (turned[:, 2:4] > 0).all(axis=1)
    return np.where(np.expand_dims(is_box, 1), turned, 0)


class _Writer:
    """Writes the columns by annotation a chunk at a time, and then those that count them."""

    def __init__(
        self, table: Annotations, min_area: float, with_masks: bool, out: ColumnWriter, report: Report
    ) -> None:
        self._table, self._min_area, self._with_masks = table, min_area, with_masks
        self._out, self._report = out, report
        self._kept, self._truths, self._originals = np.zeros((3, len(table.ids)), np.int64)  # counts by image
        self._kinds_seen = np.zeros((len(table.class_names), 3), bool)
        self._is_kept: list[Flags] = []  # these three are for masks: by original, whether it is trained on
        self._places: list[Indices] = []  # and its row among those that are, or else among those that are not
        self._bare: list[Indices] = []  # the images of the objects without one
        self._mask_counts = [0, 0]  # dropped, and kept

    def _write_labels(self, objects: ObjectRows, rows: Indices, prefix: str) -> None:
        self._out.append(f"{prefix}labels", objects.classes[rows] + 1)
        self._out.append(f"{prefix}kinds", objects.kinds[rows])
        if objects.keypoints.size:
            self._out.append(f"{prefix}keypoints", keypoints.cleaned(objects.keypoints[rows]))
        if objects.rotated.size:
            self._out.append(f"{prefix}rotated_boxes", _rotated(objects, rows))

    def _write_masks(self, chunk: Annotations, ordered: Doubles, originals: Indices, kept: Indices) -> None:
        dropped = np.setdiff1d(originals, kept)
        codes = _encode_masks(chunk, kept, ordered, self._report)
        self._out.append_texts("mask", codes)
        # Training never sees these, so a bad one is no error.
        self._out.append_texts("dropped_mask", _encode_masks(chunk, dropped, ordered, Report(keep_going=True)))
        places = np.empty(len(chunk.objects), np.int64)
        for side, rows in enumerate((dropped, kept)):
            places[rows] = self._mask_counts[side] + np.arange(len(rows))
            self._mask_counts[side] += len(rows)
        self._is_kept.append(np.isin(originals, kept))
        self._places.append(places[originals])
        self._bare.append(chunk.objects.image[kept][[not code for code in codes]])

    def write(self, chunk: Annotations) -> None:
        objects, out = chunk.objects, self._out
        ordered, is_original = _originals(chunk, self._report)
        boxes, is_kept = _trainable(chunk, ordered, is_original, self._min_area, self._report)
        originals, kept = np.flatnonzero(is_original), np.flatnonzero(is_kept)
        kept = kept[np.argsort(objects.image[kept] * 4 + objects.kinds[kept], kind="stable")]
        boxes = boxes.take(kept, axis=0)
        out.append("boxes", boxes)
        out.append("areas", np.where(objects.areas[kept] > 0, objects.areas[kept], areas(boxes)))
        self._write_labels(objects, kept, "")
        out.append("original_boxes", ordered.take(originals, axis=0))
        out.append("original_areas", objects.areas[originals])
        self._write_labels(objects, originals, "original_")
        if self._with_masks:
            self._write_masks(chunk, ordered, originals, kept)
        np.add.at(self._kept, objects.image[kept], 1)
        np.add.at(self._truths, objects.image[is_kept & (objects.kinds == OBJECT)], 1)
        np.add.at(self._originals, objects.image[originals], 1)
        self._kinds_seen[objects.classes[kept], objects.kinds[kept]] = True

    def _note_gaps(self) -> None:
        """What training will lack."""
        table, report = self._table, self._report
        if table.class_names and not len(table.tags):
            empty = np.flatnonzero(self._truths == 0)
            what = "images without objects, left out of training unless keep_empty"
            report.count(what, len(empty), table.examples(empty))
        rows = np.flatnonzero(self._kinds_seen[:, CROWD] & ~self._kinds_seen[:, OBJECT])
        untrained = [table.class_names[row] for row in rows]
        report.count("classes with only crowds, not trained on unless crowds='objects'", len(untrained), untrained)
        if self._with_masks and self._kept.any():
            bare = np.concatenate(self._bare)
            if len(bare) == self._kept.sum():
                report.error(f"{table.sources[0]} has no segmentations, but masks=True asks for them.")
            report.count("objects without a mask", len(bare), table.examples(bare))

    def finish(self) -> None:
        self._note_gaps()
        out = self._out
        out.append("offsets", offsets_of(self._kept))
        out.append("truth_counts", self._truths)
        out.append("original_offsets", offsets_of(self._originals))
        if self._with_masks:
            is_dropped = ~np.concatenate(self._is_kept)
            out.append("original_mask_rows", np.concatenate(self._places) + is_dropped * self._kept.sum())
        else:
            out.append_texts("mask", [])


def write_annotations(table: Annotations, min_area: float, with_masks: bool, out: ColumnWriter, report: Report) -> None:
    """Write every column but the proposals'."""
    _write_images(table, out)
    writer = _Writer(table, min_area, with_masks, out, report)
    for chunk in _chunks(table, _CHUNK):
        writer.write(chunk)
    writer.finish()
