"""Audits a dataset: everything that would stop training or quietly harm it, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

import numpy as np
import xxhash

from .. import boxes
from ..core.arrays import Sizes
from ..core.errors import ImageError
from ..core.report import Finding, Report
from ..core.work import progress, spans, thread_map
from ..images.decode import Decoding, decode, in_annotated_frame, read_samples
from ..images.header import Header, parse_header, read_image_file
from ..images.levels import spread_of
from .columns import ranges_of
from .db import RoiDB
from .recall import size_classes


@dataclass(frozen=True)
class Quotas:
    rois: int
    foreground: int
    fg_iou: float
    bg_iou: tuple[float, float]


@dataclass
class Audit:
    """Any of `errors` would stop training. Sections that do not apply stay empty."""

    images: int = 0
    errors: list[str] = field(default_factory=list)
    findings: dict[str, Finding] = field(default_factory=dict)
    objects: dict[str, int] = field(default_factory=dict)
    objects_by_class: dict[str, int] = field(default_factory=dict)
    objects_by_size: dict[str, int] = field(default_factory=dict)
    proposals_per_image: dict[str, float] = field(default_factory=dict)
    quota_filled: dict[str, float] = field(default_factory=dict)


class _Inspected(NamedTuple):
    content: bytes  # a hash of the file
    is_clipped: bool


def _is_clipped(data: bytes, header: Header, path: str, decoding: Decoding) -> bool:
    """Whether the levels cut off more than a deep image's hot pixels."""
    spread = spread_of(read_samples(data, header, path, decoding.bands))
    low, high = decoding.levels or (-np.inf, np.inf)
    return spread is not None and (spread.low < low or spread.high > high)


def decode_all(paths: Sequence[str], sizes: Sizes | None, decoding: Decoding, report: Report) -> dict[bytes, str]:
    """Decodes every image as training would. Returns their paths by content, for finding shared ones."""

    def inspect(row: int) -> _Inspected | ImageError:
        path = paths[row]
        try:
            data = read_image_file(path)
            header = parse_header(data, path)
            if sizes is not None:
                in_annotated_frame(decoding, header, path, tuple(sizes[row].tolist()))
            if header.is_deep:
                return _Inspected(xxhash.xxh3_128_digest(data), _is_clipped(data, header, path, decoding))
            decode(data, header, path, decoding, shrink=8)
        except ImageError as error:
            return error
        return _Inspected(xxhash.xxh3_128_digest(data), False)

    by_content: dict[bytes, str] = {}
    chunks = spans(len(paths), 16)
    parts = progress(thread_map(lambda chunk: list(map(inspect, chunk)), chunks), "Decoding images", len(chunks))
    for path, result in zip(paths, chain.from_iterable(parts), strict=True):
        if isinstance(result, ImageError):
            report.error(str(result))
            continue
        report.count(f"images that levels={decoding.levels} clips", result.is_clipped, [path])
        if result.content in by_content:
            report.count("images that are copies of another", 1, [f"{path} is {by_content[result.content]}"])
        by_content.setdefault(result.content, path)
    return by_content


def describe_objects(roidb: RoiDB, audit: Audit, report: Report) -> None:
    columns, names = roidb.columns, roidb.class_names
    rows = ranges_of(columns.offsets, roidb.rows)[0]
    kinds = np.bincount(columns.kinds[rows], minlength=3).tolist()
    audit.objects = dict(zip(("objects", "crowds", "ignored"), kinds, strict=True))
    rows = rows[columns.kinds[rows] == boxes.OBJECT]
    counts = np.bincount(columns.labels[rows], minlength=len(names)).tolist()
    audit.objects_by_class = dict(zip(names[1:], counts[1:], strict=True))
    audit.objects_by_size = {name: int(where.sum()) for name, where in size_classes(columns.areas[rows]).items()}
    unused = [name for name, count in audit.objects_by_class.items() if not count and len(rows)]
    report.count("classes without objects", len(unused), unused)


def describe_proposals(roidb: RoiDB, quotas: Quotas, audit: Audit, report: Report) -> None:
    columns, counts = roidb.columns, roidb.proposal_counts
    if not counts.any():
        return
    audit.proposals_per_image = {
        "least": int(counts.min()),
        "median": float(np.median(counts)),
        "most": int(counts.max()),
    }
    filled = []
    for row in progress(roidb.rows[roidb.object_counts > 0], "Matching proposals"):
        annotated, truths = columns.annotated(row), int(columns.truth_counts[row])
        objects, proposals = columns.boxes[annotated], columns.proposals[columns.proposed(row)]
        best, _, status = boxes.match(objects, columns.kinds[annotated], truths, proposals)
        foreground, background = map(len, boxes.pools(best, status, quotas.fg_iou, *quotas.bg_iou))
        foreground = min(foreground, quotas.foreground)
        wanted = quotas.rois - foreground
        filled.append((foreground, quotas.foreground, min(background, wanted), wanted))
        missed = objects[:truths][boxes.iou(objects[:truths], proposals).max(axis=1, initial=0) < quotas.fg_iou]
        examples = (f"image {columns.image_id(row)!r} {box.astype(float).round(1).tolist()}" for box in missed)
        report.count(f"objects that no proposal covers at IoU {quotas.fg_iou}", len(missed), examples)
    if filled:
        totals = np.sum(filled, axis=0).tolist()
        shares = (got / wanted if wanted else 1.0 for got, wanted in (totals[:2], totals[2:]))
        audit.quota_filled = dict(zip(("foreground", "background"), shares, strict=True))
