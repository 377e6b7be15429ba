"""Cleans the annotations, once for every format, and writes them."""

import os
from collections.abc import Hashable

import msgspec
import numpy as np

from ..annotations.table import Annotations
from ..core.arrays import Boxes, Doubles, Flags, Indices
from ..core.documents import parse_json, to_json
from ..core.report import Report
from ..core.work import progress
from ..geometry import segmentations
from ..geometry.boxes import CROWD, OBJECT, areas
from .columns import ColumnWriter, offsets_of

_LEAST_SIDE = 0.01  # a thousandth of a pixel could round to nothing once the box is scaled
_MIXERS = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0xD6E8FEB86659FD93], np.uint64)


def _count(what: str, where: Flags, table: Annotations, report: Report) -> None:
    objects = table.objects
    rows = np.flatnonzero(where)
    examples = (f"{table.label(objects.image[row])} {np.round(objects.boxes[row], 2).tolist()}" for row in rows)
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
        key = objects.image[row], objects.classes[row], objects.kinds[row], objects.angles[row], *boxes[row], outline
        is_repeat[row] = key in seen
        seen.add(key)
    return is_repeat


def _originals(table: Annotations, report: Report) -> tuple[Doubles, Flags]:
    """Every box with its corners in order, and which of them are worth scoring against."""
    first, second = table.objects.boxes[:, :2], table.objects.boxes[:, 2:]
    ordered = np.hstack([np.minimum(first, second), np.maximum(first, second)])
    is_finite = np.isfinite(ordered).all(axis=1)
    is_repeat = _repeats(table, ordered) & is_finite
    _count("objects whose box is not four finite numbers, dropped", ~is_finite, table, report)
    _count("objects that repeat another, dropped", is_repeat, table, report)
    return ordered, is_finite & ~is_repeat


def _trainable(
    table: Annotations, ordered: Doubles, is_original: Flags, min_area: float, report: Report
) -> tuple[Boxes, Flags]:
    """Every box clipped to its image, and which of them are worth training on."""
    objects = table.objects
    boxes = np.nan_to_num(np.clip(ordered, 0, np.tile(table.sizes[objects.image], 2))).astype(np.float32)
    is_solid = is_original & (boxes[:, 2:] - boxes[:, :2] > _LEAST_SIDE).all(axis=1)
    is_large = (areas(boxes) >= min_area) | (objects.kinds != OBJECT)
    is_swapped = (objects.boxes[:, :2] > objects.boxes[:, 2:]).any(axis=1)
    is_clipped = (np.abs(ordered - boxes) > 0.02).any(axis=1)
    _count("objects with corners the other way round, repaired", is_solid & is_swapped, table, report)
    _count("objects that reach outside their image, clipped", is_solid & is_clipped, table, report)
    _count("objects with an empty box, dropped", is_original & ~is_solid, table, report)
    _count("objects below min_object_area, dropped", is_solid & ~is_large, table, report)
    return boxes, is_solid & is_large


def _encode_masks(table: Annotations, rows: Indices, boxes: Doubles, report: Report) -> list[bytes]:
    sizes = table.sizes.tolist()
    codes = []
    for row in progress(rows, "Encoding masks"):
        image = table.objects.image[row]
        width, height = sizes[image]
        try:
            codes.append(segmentations.compress(_shape(table, row), width, height, boxes[row]))
        except (TypeError, ValueError, OverflowError) as error:
            report.error(f"{table.label(image)}: a segmentation is unusable: {error}.")
            codes.append(b"")
    return codes


def _note_gaps(table: Annotations, rows: Indices, truth_counts: Indices, codes: list[bytes], report: Report) -> None:
    """What training will lack."""
    objects = table.objects
    if table.class_names and not len(table.tags):
        empty = np.flatnonzero(truth_counts == 0)
        report.count("images without objects, left out of training unless keep_empty", len(empty), table.labels(empty))
    classes, kinds = objects.classes[rows], objects.kinds[rows]
    has_objects = np.bincount(classes[kinds == OBJECT], minlength=len(table.class_names)) > 0
    untrained = [table.class_names[row] for row in np.unique(classes[kinds == CROWD]) if not has_objects[row]]
    report.count("classes with only crowds, not trained on unless crowds='objects'", len(untrained), untrained)
    if codes:
        bare = objects.image[rows[[not code for code in codes]]]
        if len(bare) == len(codes):
            report.error(f"{table.sources[0]} has no segmentations, but masks=True asks for them.")
        report.count("objects without a mask", len(bare), table.labels(bare))


def _write_images(table: Annotations, out: ColumnWriter) -> None:
    out.append("sizes", table.sizes)
    out.append("root_rows", table.source_rows)
    out.append_texts("id", map(msgspec.json.encode, table.ids))
    out.append_texts("file", map(os.fsencode, table.files))
    tags = np.unique(table.tags, axis=0)
    out.append("tags", tags[:, 1] + 1)
    out.append("tag_offsets", offsets_of(np.bincount(tags[:, 0], minlength=len(table.ids))))


def write_annotations(table: Annotations, min_area: float, with_masks: bool, out: ColumnWriter, report: Report) -> None:
    """Write every column but the proposals'."""
    objects, image_count = table.objects, len(table.ids)
    ordered, is_original = _originals(table, report)
    boxes, is_kept = _trainable(table, ordered, is_original, min_area, report)
    _write_images(table, out)

    kept = np.flatnonzero(is_kept)
    kept = kept[np.argsort(objects.image[kept] * 4 + objects.kinds[kept], kind="stable")]
    truth_counts = np.bincount(objects.image[is_kept & (objects.kinds == OBJECT)], minlength=image_count)
    codes = _encode_masks(table, kept, ordered, report) if with_masks else []
    _note_gaps(table, kept, truth_counts, codes, report)
    out.append("offsets", offsets_of(np.bincount(objects.image[kept], minlength=image_count)))
    out.append("truth_counts", truth_counts)
    out.append("boxes", boxes[kept])
    out.append("labels", objects.classes[kept] + 1)
    out.append("kinds", objects.kinds[kept])
    out.append("areas", np.where(objects.areas[kept] > 0, objects.areas[kept], areas(boxes[kept])))
    out.append_texts("mask", codes)

    originals = np.flatnonzero(is_original)
    originals = originals[np.argsort(objects.image[originals], kind="stable")]
    out.append("original_offsets", offsets_of(np.bincount(objects.image[originals], minlength=image_count)))
    out.append("original_boxes", ordered[originals])
    out.append("original_areas", objects.areas[originals])
    out.append("original_labels", objects.classes[originals] + 1)
    out.append("original_kinds", objects.kinds[originals])
    if with_masks:
        dropped = np.flatnonzero(is_original & ~is_kept)
        mask_rows = np.empty(len(objects), np.int64)
        mask_rows[np.concatenate([kept, dropped])] = np.arange(len(originals))
        out.append("original_mask_rows", mask_rows[originals])
        # Training never sees these, so a bad one is no error.
        out.append_texts("dropped_mask", _encode_masks(table, dropped, ordered, Report(keep_going=True)))
