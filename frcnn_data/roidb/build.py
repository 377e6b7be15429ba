"""`build_roidb`: sources in, a store out."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from ..annotations.classes import BACKGROUND, checked_classes, choose_classes
from ..annotations.read import concatenate, in_memory, is_rows, read_source
from ..annotations.reading import (
    AnnotationSource,
    BoxFormat,
    ColumnNames,
    Crowds,
    Format,
    ReaderSettings,
    Reading,
    checked_columns,
    parse_split,
)
from ..annotations.skeletons import checked_pairs, skeletons_by_label
from ..annotations.table import Annotations, ObjectRows
from ..core import store
from ..core.errors import brief, require, require_choice, require_int, require_number
from ..core.files import PathLike, absolute, local
from ..core.report import Report, log, summarize
from ..core.watch import digest_of
from ..geometry.keypoints import FlipPairs
from ..images.decode import Decoding
from ..images.header import DEEP_SUFFIXES, Exif
from ..images.levels import Bands, Levels, checked_bands, checked_levels
from ..images.survey import survey_levels
from ..proposals import generate, pickles
from ..proposals.join import join
from ..proposals.matlab import DIALECTS, Dialect
from ..proposals.methods import METHODS, method_named
from ..proposals.read import read_path
from ..proposals.table import ProposalSource
from ..sources.archives import index_name
from ..sources.sources import Sources
from ..sources.watch import SourceWatch
from .columns import INDEXES, TOP_N, Columns, ColumnWriter, Meta
from .db import RoiDB
from .objects import write_annotations
from .scoredb import Joined, Ranking, write_proposals

# Raise it with any change to what a reader makes of a file, so that stores built before are built again.
READERS_REVISION = 4

InMemory = Any  # a dict, a pycocotools.COCO, a data frame or a list of dicts


@dataclass(frozen=True)
class _Recipe:
    """Everything that a store's contents depend on, but for the files that are read."""

    sources: list[AnnotationSource]
    proposals: list[str | ProposalSource]
    reader: ReaderSettings
    ranking: Ranking
    masks: bool
    flip_pairs: FlipPairs | None
    min_object_area: float
    levels: Levels | None
    bands: Bands | None
    mat_dialect: Dialect | None

    def key(self) -> str:
        """Every field counts, so a new setting cannot be forgotten. Data in memory counts by its digest."""
        sources = [
            replace(source, annotations=digest_of([source.annotations]))
            if isinstance(source.annotations, bytes)
            else source
            for source in self.sources
        ]
        proposals = [source if isinstance(source, str) else _digest(source) for source in self.proposals]
        return ascii([READERS_REVISION, asdict(replace(self, sources=sources, proposals=[*proposals]))])


def _digest(table: ProposalSource) -> str:
    arrays = chain.from_iterable(map(table.entry, range(len(table.keys))))
    return digest_of(chain([ascii([table.joined_by, table.keys]).encode()], arrays))


def _listed(value: object) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _for_each(key: str, value: object, count: int) -> list[Any]:
    """A setting that is one value for every source, or a list with one for each."""
    values = _listed(value) * (1 if isinstance(value, list | tuple) else count)
    require(len(values) == count, key, value, f"one value, or a list of {count}")
    return values


def _source(
    annotations: object, images: PathLike | None, split: str | slice | None, format: Format | None, id_prefix: str
) -> AnnotationSource:
    require(annotations is not None or images is not None, "annotations or images", None, "given")
    require(isinstance(images, str | os.PathLike | None), "images", images, "a folder")
    require(isinstance(split, str | slice | None), "split", split, "a name or a slice")
    require(isinstance(id_prefix, str), "id_prefix", id_prefix, "text")
    if format is not None:
        require_choice("format", format, get_args(Format))
    content = None
    if annotations is not None:
        content = (
            absolute(annotations) if isinstance(annotations, str | os.PathLike) else in_memory(annotations, format)
        )
    name, part = parse_split(split)
    return AnnotationSource(content, None if images is None else absolute(images), name, part, format, id_prefix)


def _sources(
    annotations: object,
    images: PathLike | Sequence[PathLike | None] | None,
    split: str | slice | Sequence[str | slice | None] | None,
    format: Format | Sequence[Format | None] | None,
    id_prefix: str | Sequence[str],
) -> list[AnnotationSource]:
    entries = [None] * len(_listed(images)) if annotations is None else _listed(annotations)
    if is_rows(annotations):
        entries = [annotations]
    if len(entries) == 1 and isinstance(split, list | tuple):
        entries *= len(split)
    require(entries, "annotations", annotations, "at least one source")
    settings = {"images": images, "split": split, "format": format, "id_prefix": id_prefix}
    columns = [_for_each(key, value, len(entries)) for key, value in settings.items()]
    return list(map(_source, entries, *columns))


def _proposal_source(source: object) -> str | ProposalSource:
    if isinstance(source, str | os.PathLike):
        return source if isinstance(source, str) and source in METHODS else absolute(source)
    if not isinstance(source, Mapping):
        raise ValueError(f"proposals must be a path or {{image_id: (boxes, scores)}}, not {brief(source)}.")
    return pickles.from_mapping(source, "proposals in memory")


@dataclass(frozen=True)
class _Build:
    """One run of a recipe, into a version of the store in `folder`."""

    recipe: _Recipe
    folder: Path
    watch: SourceWatch
    report: Report

    def _read_proposals(self, source: str | ProposalSource, images: Annotations, decoding: Decoding) -> ProposalSource:
        if isinstance(source, ProposalSource):
            return source
        if source in METHODS:
            generate.generate(
                self.folder / source, method_named(source), source, images.image_files(self.watch.sources, decoding)
            )
            source = str(self.folder / source)
        if generate.is_generated(source, self.watch):
            return generate.read(source, images, decoding, self.watch, self.report)
        return read_path(source, self.recipe.mat_dialect, self.recipe.ranking.top_n, self.watch)

    def _joined_proposals(self, images: Annotations, decoding: Decoding) -> list[Joined]:
        recipe = self.recipe
        prefixes = [source.id_prefix for source in recipe.sources]
        joined = []
        for place, source in enumerate(recipe.proposals):
            with self.report.collecting():
                table = self._read_proposals(source, images, decoding)
                paired = place if len(recipe.proposals) == len(recipe.sources) else None
                joined.append(Joined(table, join(table, images, prefixes, paired, self.report)))
        return joined

    def write(self, version: Path) -> None:
        recipe, report = self.recipe, self.report
        for source in recipe.proposals:
            if isinstance(source, str):
                self.watch.expect(source)
        readings = [Reading(source, recipe.reader, self.watch, report) for source in recipe.sources]
        table = concatenate([read_source(reading) for reading in readings], report)
        lists_classes = bool(table.class_names)
        table = choose_classes(table, recipe.reader.classes, report)
        levels = recipe.levels or survey_levels(table.paths(DEEP_SUFFIXES), recipe.bands, self.watch)
        decoding = Decoding(recipe.reader.exif, levels, recipe.bands)
        keypoint_count = max((len(skeleton.names) for skeleton in table.skeletons.values()), default=0)
        table.objects.keypoints = table.objects.keypoints[:, :keypoint_count]  # `classes` may have dropped the rest
        skeletons = skeletons_by_label(table, recipe.flip_pairs)
        leaves_out_masks = not recipe.masks and table.objects.have_shapes()
        with ColumnWriter(version) as writer:
            write_annotations(table, recipe.min_object_area, recipe.masks, writer, report)
            table.objects = ObjectRows.of()  # their shapes keep the whole annotation file in memory
            write_proposals(self._joined_proposals(table, decoding), table, recipe.ranking, writer, report)
            meta = Meta(
                class_names=[BACKGROUND, *table.class_names],
                category_ids=[None, *(table.category_ids or range(1, len(table.class_names) + 1))],
                roots=[os.fsencode(root) for root in table.roots],
                exif=decoding.exif,
                levels=decoding.levels,
                bands=decoding.bands,
                top_n=recipe.ranking.top_n,
                min_proposal_area=recipe.ranking.min_area,
                has_masks=recipe.masks,
                leaves_out_masks=leaves_out_masks,
                lists_classes=lists_classes,
                keypoint_count=keypoint_count,
                skeletons=skeletons,
                frequencies=table.frequencies,
                findings=report.findings,
            )
            writer.finish(meta)


def build_roidb(
    annotations: PathLike | Sequence[PathLike] | InMemory | None = None,
    images: PathLike | Sequence[PathLike | None] | None = None,
    proposals: PathLike | Sequence[PathLike] | InMemory | None = None,
    *,
    out: PathLike,
    top_n: int | None = TOP_N,
    split: str | slice | Sequence[str | slice | None] | None = None,
    format: Format | Sequence[Format | None] | None = None,
    id_prefix: str | Sequence[str] = "",
    classes: Sequence[str] | Mapping[str, str] | None = None,
    masks: bool = False,
    keypoints: bool = True,
    flip_pairs: FlipPairs | None = None,
    min_object_area: float = 0.0,
    min_proposal_area: float = 0.0,
    missing_images: Literal["error", "skip"] = "error",
    missing_proposals: Literal["error", "allow"] = "error",
    box_format: BoxFormat | None = None,
    columns: ColumnNames | None = None,
    crowds: Crowds | None = None,
    exif: Exif = "upright",
    levels: tuple[float, float] | None = None,
    bands: tuple[int, int, int] | None = None,
    voc_base: int | None = None,
    mat_dialect: Dialect | None = None,
    _report: Report | None = None,
    _may_build: bool = True,
) -> RoiDB:
    """Build a store from annotations and proposals, or open it if nothing that it was built from has changed.

    Any path but `out` may be a URL (`https://`, `s3://`, `gs://`, `az://`). A zip or a tar stands for a folder, as
    does a pattern of them such as `shards/*.tar`, and a path may lead into one.

    Args:
        annotations: a COCO JSON file, dict or `pycocotools.COCO`; a Pascal VOC folder; a YOLO `data.yaml`,
            `obj.data` or folder; a labelme or DOTA folder; Hugging Face's Parquet shards; a table with a row a box,
            as CSV, TSV, Parquet, a data frame or a list of dicts; or `{file: [class names]}`. A list of them is
            concatenated, and `images`, `split`, `format` and `id_prefix` may then be lists too. None takes `images`
            as unlabelled.
        images: the folder of the pictures, where the annotations do not say.
        proposals: a proposal file or folder, `{image_id: (boxes [n, 4], scores [n])}`, or "selective_search" (also
            with "_quality" or "_tiled" after it) to have them made. A list of them is merged image by image.
        out: the store's folder.
        top_n: how many proposals to keep for each image. None keeps all.
        split: a name, a slice or both: "trainval", "[5000:]", "trainval[:100]".
        format: what `annotations` is, where its path does not tell.
        id_prefix: put before each image id, to tell sources apart.
        classes: the names to keep, in label order; another roidb's `class_names`; or a map from old names to new,
            which renames and merges. Objects of other classes are dropped.
        masks: whether to keep segmentations.
        keypoints: whether to keep them, if the annotations have any.
        flip_pairs: the keypoints that change places in a mirror, by name or by number from 0. None takes them from
            names such as `left_eye`, or from YOLO's `flip_idx`.
        min_object_area: objects whose clipped box is smaller, in pixels, are not trained on.
        min_proposal_area: smaller proposals are dropped.
        missing_images: "skip" leaves out images that are missing, or whose size cannot be read.
        missing_proposals: "allow" accepts images that the proposals do not cover.
        box_format: what a `bbox` holds. None means "xywh" for COCO, and for Parquet and tables what the
            columns' names say, or else the one reading that fits.
        columns: for a table whose columns have unusual names, which one is what, as in `{"image": "photo",
            "label": "animal", "box": ["a", "b", "c", "d"]}`. For one without a header, a list of their names.
        crowds: "objects" trains on annotations marked `iscrowd`, and "crowds" on none. None trains only on
            CVAT's masks, which it always marks so.
        exif: the frame to use where the upright and the stored one both have the annotated size.
        levels: the sample values that become black and white in images deeper than 8 bits. None measures them.
        bands: which bands or pages of a multi-band image become red, green and blue, counted from 0.
        voc_base: the number of the first pixel in VOC files. None means 0 for CVAT's and Label Studio's, else 1.
        mat_dialect: how a folder of `.mat` files lists a box.

    Raises:
        DataError: for bad data. The message names the file and the cause.
        ValueError: for a bad setting.
    """
    require_choice("missing_images", missing_images, ("error", "skip"))
    require_choice("missing_proposals", missing_proposals, ("error", "allow"))
    require_choice("exif", exif, get_args(Exif))
    require(voc_base in (None, 0, 1), "voc_base", voc_base, "0 or 1")
    for key, value, choices in (
        ("box_format", box_format, get_args(BoxFormat)),
        ("crowds", crowds, get_args(Crowds)),
        ("mat_dialect", mat_dialect, tuple(DIALECTS)),
    ):
        if value is not None:
            require_choice(key, value, choices)
    recipe = _Recipe(
        sources=_sources(annotations, images, split, format, id_prefix),
        proposals=[] if proposals is None else [_proposal_source(source) for source in _listed(proposals)],
        reader=ReaderSettings(
            classes=checked_classes(classes),
            box_format=box_format,
            crowds=crowds,
            voc_base=voc_base,
            exif=exif,
            skip_missing=missing_images == "skip",
            keypoints=bool(keypoints),
            column_names=checked_columns(columns),
        ),
        ranking=Ranking(
            top_n=None if top_n is None else require_int("top_n", top_n),
            min_area=require_number("min_proposal_area", min_proposal_area),
            allow_missing=missing_proposals == "allow",
        ),
        masks=bool(masks),
        flip_pairs=checked_pairs(flip_pairs),
        min_object_area=require_number("min_object_area", min_object_area),
        levels=checked_levels(levels),
        bands=checked_bands(bands),
        mat_dialect=mat_dialect,
    )
    folder = local(out, "out")
    watch = SourceWatch(Sources(folder / INDEXES))
    if not _may_build:
        if (stored := store.open_if_fresh(folder, recipe.key(), Columns, watch)) is None:
            raise store.DamagedStore(f"{folder} is not up to date.")
        return RoiDB(stored)

    def build(version: Path) -> None:
        report = _report or Report()
        with np.errstate(over="ignore", invalid="ignore"):  # numbers that are not finite are dropped, and counted
            _Build(recipe, folder, watch, report).write(version)
        in_use = {index_name(top) for top in watch.archives}
        for index in (folder / INDEXES).glob("*"):
            if index.name not in in_use:
                store.remove_if_unused(index)
        if _report is None:
            for what, finding in report.findings.items():
                log.warning("%s", summarize(what, finding))

    return RoiDB(store.build_once(folder, recipe.key(), build, Columns, watch))


def open_roidb(path: PathLike, images: PathLike | Sequence[PathLike] | None = None) -> RoiDB:
    """Open a store as it is, without its sources.

    Args:
        path: the `out` that it was built with, or a copy of that folder.
        images: where its picture folders are now, one for each source.
    """
    columns = store.open_current(local(path, "path"), Columns)
    if images is None:
        return RoiDB(columns)
    roots = [absolute(root) for root in _listed(images)]
    count = len(columns.roots)
    fits = len(roots) == count or (len(roots) == 1 and len(set(columns.roots)) == 1)
    require(fits, "images", images, f"{count} folders, in place of {columns.roots}")
    roots *= count // len(roots)
    return RoiDB(Columns(columns.version, [columns.root_within(root, row) for row, root in enumerate(roots)]))
