"""Audits a dataset: everything that would stop training or quietly harm it, in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import xxhash

from ..core.errors import ImageError
from ..core.report import Finding, Report
from ..core.work import progress, thread_map
from ..geometry import boxes
from ..images.decode import read_samples
from ..images.image import Openable, OpenedFile, opened_ahead
from ..images.levels import Levels, spread_of
from .db import RoiDB
from .recall import size_classes


@dataclass(frozen=True)
class Quotas:
    """What a sampler asks of each image."""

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
    name: str
    content: bytes  # a hash of the file
    clipped_by: Levels | None


def _inspect(file: OpenedFile) -> _Inspected:
    clipped_by = None
    if file.header.is_deep:
        spread = spread_of(read_samples(file.data, file.header, file.name, file.decoding.bands))
        levels = file.decoding.levels
        if spread and levels and (spread.low < levels[0] or spread.high > levels[1]):
            clipped_by = levels
    else:
        file.decode(shrink=8)  # a JPEG's damage shows at any scale
    return _Inspected(file.name, xxhash.xxh3_128_digest(file.data), clipped_by)


def decode_all(files: Sequence[Openable], report: Report) -> dict[bytes, str]:
    """Decodes the images as training would. Returns their names by content, for finding shared ones."""

    def inspect(file: OpenedFile | ImageError) -> _Inspected | str:
        try:
            return str(file) if isinstance(file, ImageError) else _inspect(file)
        except ImageError as error:
            return str(error)

    by_content: dict[bytes, str] = {}
    for result in progress(thread_map(inspect, opened_ahead(files)), "Decoding images", len(files)):
        if isinstance(result, str):
            report.error(result)
            continue
        if result.clipped_by:
            report.count("images that levels=({:g}, {:g}) clips".format(*result.clipped_by), 1, [result.name])
        if result.content in by_content:
            report.count("images that are copies of another", 1, [f"{result.name} is {by_content[result.content]}"])
        by_content.setdefault(result.content, result.name)
    return by_content


def describe_objects(roidb: RoiDB, audit: Audit, report: Report) -> None:
    table, names = roidb.annotations(), roidb.class_names
    kinds = np.bincount(table.kinds, minlength=3).tolist()
    audit.objects = dict(zip(("objects", "crowds", "ignored"), kinds, strict=True))
    is_object = table.kinds == boxes.OBJECT
    counts = np.bincount(table.labels[is_object], minlength=len(names)).tolist()
    audit.objects_by_class = dict(zip(names[1:], counts[1:], strict=True))
    audit.objects_by_size = {name: int(where.sum()) for name, where in size_classes(table.areas[is_object]).items()}
    if is_object.any():
        unused = [name for name, count in audit.objects_by_class.items() if not count]
        report.count("classes without objects", len(unused), unused)


def describe_proposals(roidb: RoiDB, quotas: Quotas, audit: Audit, report: Report) -> None:
    counts = roidb.proposal_counts
    if not counts.any():
        return
    audit.proposals_per_image = {
        "least": int(counts.min()),
        "median": float(np.median(counts)),
        "most": int(counts.max()),
    }
    filled = {"foreground": 0, "background": 0}
    wanted = dict(filled)
    for index in progress(np.flatnonzero(roidb.object_counts).tolist(), "Matching proposals"):
        scene = roidb.scene(index)
        objects, proposals = scene.objects, scene.proposals.source_boxes
        best, _, status = boxes.match(objects.source_boxes, objects.kinds, objects.truth_count, proposals)
        fg_pool, bg_pool = boxes.pools(best, status, quotas.fg_iou, *quotas.bg_iou)
        foreground = min(len(fg_pool), quotas.foreground)
        filled["foreground"] += foreground
        wanted["foreground"] += quotas.foreground
        filled["background"] += min(len(bg_pool), quotas.rois - foreground)
        wanted["background"] += quotas.rois - foreground

        truths = objects.source_boxes[: objects.truth_count]
        missed = truths[boxes.iou(truths, proposals).max(axis=1, initial=0) < quotas.fg_iou]
        examples = (f"image {roidb.image_id(index)!r} {box.astype(float).round(1).tolist()}" for box in missed)
        report.count(f"objects that no proposal covers at IoU {quotas.fg_iou}", len(missed), examples)
    if roidb.object_counts.any():
        audit.quota_filled = {kind: filled[kind] / total if total else 1.0 for kind, total in wanted.items()}
