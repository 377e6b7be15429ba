"""Audits a dataset: everything that would stop training or quietly harm it, in one pass."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xxhash

from ..core.arrays import Boxes, Doubles, Sizes
from ..core.errors import ImageError
from ..core.report import Example, Finding, Report
from ..core.work import progress, thread_map
from ..geometry import boxes
from ..images.decode import read_samples
from ..images.header import MAX_PIXELS
from ..images.image import ImageFile, Openable, OpenedFile, opened_ahead
from ..images.levels import Levels, Spread, spread_of
from .db import RoiDB
from .record import NO_EXTRAS

LEAST_PIXELS = 4  # about the finest stride of a detector's features


@dataclass(frozen=True)
class Quotas:
    """What a sampler asks of each image."""

    rois: int
    foreground: int
    fg_iou: float
    bg_iou: tuple[float, float]


@dataclass(frozen=True)
class Shrunk:
    """How many objects a sampler's resizing makes so small that their shorter side is under `pixels`."""

    objects: int
    share: float
    pixels: int
    scale: str

    def __str__(self) -> str:
        return f"at {self.scale}, {self.objects:,} objects ({self.share:.1%}) shrink below {self.pixels} pixels"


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
    shrunk: Shrunk | None = None


class _Inspected(NamedTuple):
    name: str
    content: bytes  # a hash of the file
    clipped_by: Levels | None


def _clipping(spread: Spread | None, levels: Levels | None) -> Levels | None:
    return levels if spread and levels and (spread.low < levels[0] or spread.high > levels[1]) else None


def _inspect(file: OpenedFile) -> _Inspected:
    header, (_, levels, bands, _) = file.header, file.decoding
    spread = None
    if header.is_deep and header.width * header.height <= MAX_PIXELS:
        spread = spread_of(read_samples(file.data, header, file.name, bands))
    else:
        file.decode(shrink=8)  # a JPEG's damage shows at any scale
    return _Inspected(file.name, xxhash.xxh3_128_digest(file.data), _clipping(spread, levels))


def _inspect_huge(file: ImageFile) -> _Inspected:
    """It is never read whole, so a small picture of it stands for its bytes."""
    pixels, tiff = file.decode(shrink=8).pixels, file.tiled_tiff()
    spread = spread_of(tiff.sample(file.decoding.bands)) if tiff and tiff.is_deep else None
    return _Inspected(file.path, xxhash.xxh3_128_digest(pixels.data), _clipping(spread, file.decoding.levels))


def decode_all(files: Sequence[Openable], report: Report) -> list[bytes]:
    """Decodes the images as training would. Returns a hash of each file, which is empty for an unreadable one."""

    def inspect(file: OpenedFile | ImageFile | ImageError) -> _Inspected | str:
        try:
            if isinstance(file, ImageFile):
                return _inspect_huge(file)
            return str(file) if isinstance(file, ImageError) else _inspect(file)
        except ImageError as error:
            return str(error)

    huge = [file if isinstance(file, ImageFile) and file.is_huge else None for file in files]
    others = opened_ahead([file for file, own in zip(files, huge, strict=True) if own is None])
    opened = (file or next(others) for file in huge)
    by_content: dict[bytes, str] = {}
    contents = []
    for result in progress(thread_map(inspect, opened), "Decoding images", len(files)):
        contents.append(b"" if isinstance(result, str) else result.content)
        if isinstance(result, str):
            report.error(result)
            continue
        name = result.name
        if result.clipped_by:
            report.count("images that levels=({:g}, {:g}) clips".format(*result.clipped_by), 1, [Example(name, [name])])
        if (first := by_content.get(result.content)) is not None:
            report.count("images that are copies of another", 1, [Example(f"{name} is {first}", [name, first])])
        by_content.setdefault(result.content, name)
    return contents


def describe_objects(roidb: RoiDB, audit: Audit, report: Report) -> None:
    summary = roidb.summary()
    audit.objects = {"objects": summary.objects, "crowds": summary.crowds, "ignored": summary.ignored}
    audit.objects_by_class, audit.objects_by_size = summary.objects_by_class, summary.objects_by_size
    audit.proposals_per_image = summary.proposals_per_image
    if summary.objects:
        unused = [name for name, count in summary.objects_by_class.items() if not count]
        report.count("classes without objects", len(unused), unused)


def _example(roidb: RoiDB, index: int, box: Boxes) -> Example:
    corners = box.astype(float).round(1).tolist()
    return Example(f"image {roidb.image_id(index)!r} {corners}", [roidb.image_file(index).path], corners)


def _resize_factors(sizes: Sizes, scale: int | None, max_size: int | None, is_stretch: bool) -> Doubles:
    """[images, 2], for x and y."""
    if is_stretch and scale:
        return scale / sizes
    factors = scale / sizes.min(axis=1) if scale else np.ones(len(sizes))
    return np.minimum(factors, (max_size or np.inf) / sizes.max(axis=1))[:, None].repeat(2, axis=1)


def count_shrunk(roidb: RoiDB, description: Mapping[str, Any], is_training: bool, report: Report) -> Shrunk | None:
    """`description` is the training sampler's. Training counts at its smallest scale, and validation at its largest."""
    scales, max_size, square = description["scales"], description["max_size"], description.get("square")
    table = roidb.annotations()
    if not (count := int((table.kinds == boxes.OBJECT).sum())) or not (scales or max_size):
        return None
    scale = (min if is_training else max)(scales) if scales else None
    is_stretch = square is not None and square["type"] == "Stretch"
    sizes = np.minimum(roidb.sizes, description["tiles"]["size"]) if "tiles" in description else roidb.sizes
    factors = _resize_factors(sizes, scale, max_size, is_stretch)[table.images]
    is_shrunk = ((table.boxes[:, 2:] - table.boxes[:, :2]) * factors < LEAST_PIXELS) & (factors < 1)
    rows = np.flatnonzero(is_shrunk.any(axis=1) & (table.kinds == boxes.OBJECT))
    examples = (_example(roidb, table.images[row], table.boxes[row]) for row in rows)
    report.count(f"objects that resizing shrinks below {LEAST_PIXELS} pixels", len(rows), examples)
    limits = [f"scale {scale}"] * bool(scale) + [f"max_size {max_size}"] * bool(max_size)
    resizing = f"a square of {scale}" if square else " and ".join(limits)
    return Shrunk(len(rows), len(rows) / count, LEAST_PIXELS, resizing)


def match_proposals(roidb: RoiDB, quotas: Quotas, report: Report) -> dict[str, float]:
    """The share of the foreground and background quotas that can be filled; empty if there is nothing to match."""
    if not (roidb.proposal_counts.any() and roidb.object_counts.any()):
        return {}
    filled = {"foreground": 0, "background": 0}
    wanted = dict(filled)
    for index in progress(np.flatnonzero(roidb.object_counts).tolist(), "Matching proposals"):
        scene = roidb.scene(index, extras=NO_EXTRAS)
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
        examples = (_example(roidb, index, box) for box in missed[:1])  # so that they are of many images
        report.count(f"objects that no proposal covers at IoU {quotas.fg_iou}", len(missed), examples)
    return {kind: filled[kind] / total if total else 1.0 for kind, total in wanted.items()}
