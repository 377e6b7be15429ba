"""Reads a config and its overrides, and checks all of it before any work starts."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Self, TypeVar

from ..annotations.classes import BACKGROUND
from ..core.documents import MAX_YAML_BYTES, Yaml, parse_yaml
from ..core.errors import DataError, printable, require, require_int, several, suggestion
from ..core.files import PathLike, absolute, read_with_status, stem, unreadable
from ..images.normalize import Normalize
from ..indexed.base import IndexedData
from ..indexed.files import ImageFolder, ImageList
from ..indexed.idx import IdxData
from ..indexed.pipeline import PipelineStep
from ..loader.loader import Loader, check_counts
from ..roidb.build import build_roidb
from ..roidb.db import RoiDB
from ..samplers.images import ImageSampler, ProposalSampler
from ..samplers.items import ItemSampler, RandomSampler, SequentialSampler, ShuffledSampler
from ..samplers.patches import PatchSampler
from ..samplers.protocol import BaseSampler
from ..samplers.rois import RoiSampler
from ..samplers.targets import needs_masks
from ..sources.copies import SplitBy
from ..transforms.chain import as_transforms, every_step
from .overrides import overridden
from .typed import Arguments, Section, Typer

Result = TypeVar("Result", covariant=True)
Dataset = RoiDB | IndexedData
AnySampler = BaseSampler[Any, Any]

SPLITS = ("train", "val")
_SECTIONS = (*SPLITS, "sampler", "val_sampler", "loader", "holdout", "pixel_stats")
_VALIDATED_BY: dict[type[AnySampler], type[AnySampler]] = {
    RoiSampler: ProposalSampler,
    ProposalSampler: ProposalSampler,
    ImageSampler: ImageSampler,
    PatchSampler: PatchSampler,
    ShuffledSampler: SequentialSampler,
    RandomSampler: SequentialSampler,
    SequentialSampler: SequentialSampler,
}
_SAYS_WHERE = "a section that says where the data is"


@dataclass(frozen=True)
class Holdout:
    """Validation is a seeded `fraction` of the training data, or number `fold` of so many `folds`."""

    fraction: float | None = None
    seed: int = 0
    by: SplitBy = "name"
    group: str | None = None
    stratify: bool = False
    folds: int | None = None
    fold: int = 0

    def check(self) -> None:
        if self.folds is None:
            require(self.fraction and 0 < self.fraction < 1, "holdout.fraction", self.fraction, "between 0 and 1")
            require(not self.fold, "holdout.fold", self.fold, "left out, or given with holdout.folds")
        else:
            require(self.fraction is None and self.by == "name", "holdout", self, "without fraction and by, with folds")
            count = require_int("holdout.folds", self.folds, 2)
            require(0 <= self.fold < count, "holdout.fold", self.fold, f"from 0 to {count - 1}")


@dataclass(frozen=True)
class Selection:
    """The arguments of `RoiDB.select`."""

    ids: str | Sequence[str] | None = None
    classes: str | Sequence[str] | None = None

    def built(self, **arguments: Any) -> RoiDB:
        return build_roidb(**arguments).select(self.ids, self.classes)


@dataclass(frozen=True)
class Call(Generic[Result]):
    """A function or class, with the keyword arguments that a section gives it, checked against its signature."""

    target: Callable[..., Result]
    arguments: Arguments

    def __call__(self, *first: object, **defaults: object) -> Result:
        return self.target(*first, **defaults | self.arguments)

    def but(self, **changes: object) -> Self:
        return replace(self, arguments=self.arguments | changes)


@dataclass(frozen=True)
class Settings:
    """A whole config. Its dicts are by split."""

    sampler_type: type[AnySampler]
    data: dict[str, Call[Dataset]]
    transforms: dict[str, tuple[PipelineStep, ...]]
    samplers: dict[str, Call[AnySampler]]
    loader: Call[Loader[Any]]
    holdout: Holdout | None
    pixel_stats: Call[Normalize]
    path: str | None = None  # of the config

    @property
    def is_labelled(self) -> bool:
        return issubclass(self.sampler_type, ItemSampler)

    def require_detection(self) -> None:
        require(not self.is_labelled, "sampler.type", self.sampler_type.__name__, "for detection")

    def data_call(self, split: str, train: Dataset | None) -> Call[Dataset]:
        """Validation takes training's classes, unless those are background alone; and its levels and bands."""
        call = self.data[split]
        if not isinstance(train, RoiDB | ImageList) or call.target is IdxData:
            return call
        given = self.data["train"].arguments
        shared = {key: given[key] for key in ("flip_pairs", "columns") if key in given}
        call = Call(call.target, {"levels": train.levels, "bands": given.get("bands")} | shared | call.arguments)
        if isinstance(renames := given.get("classes"), dict):
            return call.but(classes={BACKGROUND: BACKGROUND} | renames)
        if train.class_names and (self.is_labelled or len(train.class_names) > 1):
            return call.but(classes=train.class_names)
        return call


def _sections_of(tree: dict[str, Yaml]) -> dict[str, Section]:
    sections: dict[str, Section] = {key: {} for key in _SECTIONS}
    for key, section in tree.items():
        if key not in _SECTIONS:
            raise ValueError(f"{key} is not a section. {suggestion(key, _SECTIONS)}")
        require(isinstance(section or {}, dict), key, section, "a section of `key: value` lines")
        sections[key] = dict(section) if isinstance(section, dict) else {}
    return sections


class _Reader:
    """Turns each section into the call that it stands for."""

    def __init__(self, tree: dict[str, Yaml], folder: str, cache: str) -> None:
        self._sections = _sections_of(tree)
        require(self._sections["train"], "train", None, _SAYS_WHERE)
        self._typer = Typer(folder)
        self._cache = cache
        self._sampler_type = self._typer.choose(self._sections["sampler"], _VALIDATED_BY, "sampler", RoiSampler)
        self._is_labelled = issubclass(self._sampler_type, ItemSampler)
        self._samplers = self._sampler_calls()

    def _call(self, target: Callable[..., Result], section: Section, key: str, *given: str) -> Call[Result]:
        return Call(target, self._typer.arguments(target, section, key, given))

    def _sampler_calls(self) -> dict[str, Call[AnySampler]]:
        train, val = self._sections["sampler"], self._sections["val_sampler"]
        val_type = _VALIDATED_BY[self._sampler_type]
        self._typer.choose(val, [val_type], "val_sampler", val_type)
        inherited = {key: value for key, value in train.items() if val_type is PatchSampler or key == "batch_size"}
        given = "roidb", "data", "like"
        return {
            "train": self._call(self._sampler_type, train, "sampler", *given),
            "val": self._call(val_type, inherited | val, "val_sampler", *given, "train"),
        }

    def _transform(self, split: str) -> tuple[PipelineStep, ...]:
        steps = self._sections[split].get("transform") if self._is_labelled else None
        typed = self._typer.value(steps or [], Sequence[PipelineStep], f"{split}.transform")
        return tuple(typed)

    def _labelled_data(self, split: str) -> Call[Dataset] | None:
        section = {key: value for key, value in self._sections[split].items() if key != "transform"}
        if not any(value for key, value in section.items() if key != "type"):
            return None
        kind = self._typer.choose(section, (ImageFolder, IdxData), split, ImageFolder)
        return self._call(
            kind, section if kind is IdxData else {"out": os.path.join(self._cache, split)} | section, split
        )

    def _needs_masks(self) -> bool:
        given = self._samplers["train"].arguments
        steps = every_step(as_transforms(given.get("augment"), "sampler.augment"))
        return (
            self._sampler_type is PatchSampler
            or needs_masks(several(given.get("targets")))
            or any(s.needs_masks for s in steps)
        )

    def _roidb(self, split: str) -> Call[Dataset] | None:
        section = self._sections[split]
        if not section:
            return None
        out = section.get("out") or os.path.join(self._cache, split)
        own = {key: value for key, value in section.items() if key != "select"}
        call = self._call(build_roidb, {"masks": str(self._needs_masks()), **own, "out": out}, split)
        selection = self._typer.value(section.get("select"), Selection | None, f"{split}.select")
        return call if selection is None else Call(selection.built, call.arguments)

    def _data(self) -> dict[str, Call[Dataset]]:
        read = self._labelled_data if self._is_labelled else self._roidb
        data = {split: call for split in SPLITS if (call := read(split))}
        require("train" in data, "train", self._sections["train"], _SAYS_WHERE)
        if "val" in data:
            train, val = data["train"].arguments, data["val"].arguments
            for key in ("classes",) if self._is_labelled else ("classes", "levels"):
                is_shared = val.get(key) in (None, train.get(key))
                require(is_shared, f"val.{key}", val.get(key), "left out, as validation takes training's")
            is_apart = self._is_labelled or val["out"] != train["out"]
            require(is_apart, "val.out", val.get("out"), "another folder than train.out")
        return data

    def _holdout(self, has_val: bool) -> Holdout | None:
        if not self._sections["holdout"]:
            return None
        holdout: Holdout = self._typer.value(self._sections["holdout"], Holdout, "holdout")
        holdout.check()
        is_plain = holdout == Holdout(holdout.fraction, holdout.seed, holdout.by)
        require(is_plain or not self._is_labelled, "holdout", holdout, "a plain fraction, for labelled images")
        require(not has_val, "holdout", holdout, "left out, as val has data of its own")
        return holdout

    def settings(self) -> Settings:
        transforms = {split: self._transform(split) for split in SPLITS}
        data = self._data()
        holdout = self._holdout(has_val="val" in data)
        stats_section = {"out": self._cache, **self._sections["pixel_stats"]}
        pixel_stats = self._call(IndexedData.pixel_stats, stats_section, "pixel_stats", "self")
        loader: Call[Loader[Any]] = self._call(Loader, self._sections["loader"], "loader", "sampler")
        check_counts(
            **{key: value for key, value in loader.arguments.items() if key in ("seed", "workers", "prefetch")}
        )
        return Settings(self._sampler_type, data, transforms, self._samplers, loader, holdout, pixel_stats)


def _tree_of(path: str) -> dict[str, Yaml]:
    try:
        tree = parse_yaml(read_with_status(path, limit=MAX_YAML_BYTES)[0], path)
    except OSError as error:
        raise DataError(unreadable(path, error)) from None
    if not isinstance(tree, dict):
        raise DataError(f"{path} is not a config: it has no sections, such as `train:`.")
    return tree


def read_settings(config: PathLike | None, overrides: Sequence[str], cache: str | None = None) -> Settings:
    """Stores that the config does not place go under `cache`: by default, `cache/NAME` beside the file."""
    path = absolute("settings" if config is None else config)
    folder = os.path.dirname(path)
    tree = {} if config is None else _tree_of(path)
    try:
        for override in overrides:
            tree = overridden(tree, override)
        settings = _Reader(tree, folder, cache or os.path.join(folder, "cache", stem(path))).settings()
    except ValueError as error:
        raise ValueError(printable(error if config is None else f"{path}: {error}")) from None
    return settings if config is None else replace(settings, path=path)
