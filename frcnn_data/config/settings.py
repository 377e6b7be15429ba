"""Reads a config and its overrides, and checks all of it before any work starts."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..annotations.classes import BACKGROUND
from ..core.copies import SplitBy
from ..core.documents import MAX_YAML_BYTES, Yaml, parse_yaml
from ..core.errors import DataError, brief, printable, require, suggestion
from ..core.files import PathLike, absolute, read_with_status, stem, unreadable
from ..indexed.arrays import IdxData
from ..indexed.base import IndexedData
from ..indexed.files import ImageFolder, ImageList
from ..indexed.transforms import Step
from ..loader.loader import Loader, check_counts
from ..roidb.build import build_roidb
from ..roidb.db import RoiDB
from ..samplers.items import ItemSampler, RandomSampler, SequentialSampler, ShuffledSampler
from ..samplers.patches import PatchSampler
from ..samplers.proposals import ProposalSampler
from ..samplers.rois import RoiSampler
from .typed import FromCommandLine, Typer

SPLITS = ("train", "val")
_SECTIONS = (*SPLITS, "sampler", "val_sampler", "loader", "holdout", "pixel_stats")
_SAMPLERS = RoiSampler, ProposalSampler, PatchSampler, ShuffledSampler, RandomSampler, SequentialSampler


@dataclass(frozen=True)
class Holdout:
    """Validation is a seeded `fraction` of the training data."""

    fraction: float
    seed: int = 0
    by: SplitBy = "id"


@dataclass(frozen=True)
class Call:
    target: Any
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Settings:
    data: dict[str, Call]  # by split
    transforms: dict[str, tuple[Step, ...]]
    samplers: dict[str, Call]
    loader: dict[str, Any]
    holdout: Holdout | None
    pixel_stats: dict[str, Any]
    path: str | None = None  # of the config

    @property
    def is_labelled(self) -> bool:
        return issubclass(self.samplers["train"].target, ItemSampler)

    def require_detection(self) -> None:
        require(not self.is_labelled, "sampler.type", self.samplers["train"].target.__name__, "for detection")

    def data_call(self, split: str, train: RoiDB | IndexedData | None) -> Call:
        """Validation takes training's classes, unless those are background alone; and its levels and bands."""
        call = self.data[split]
        if not isinstance(train, RoiDB | ImageList):
            return call
        given = self.data["train"].arguments
        shared = {"levels": train.levels, "bands": given.get("bands")}
        arguments = shared | call.arguments
        if isinstance(renames := given.get("classes"), dict):
            arguments["classes"] = {BACKGROUND: BACKGROUND} | renames
        elif train.class_names and (self.is_labelled or len(train.class_names) > 1):
            arguments["classes"] = train.class_names
        return call if call.target is IdxData else Call(call.target, arguments)


def _typed_in(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _typed_in(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_typed_in(item) for item in value]
    return value and FromCommandLine(value)


def _apply(tree: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in str(override).partition("="))
    require(equals and key, "An override", override, "key=value, such as loader.workers=4")
    is_yaml = text in ("", "null", "~") or text[0] in "[{'\""  # anything else is text, whatever it holds
    is_yaml = is_yaml and not re.fullmatch(r"\[-?\d*:-?\d*\]", text)  # a slice
    node: Any = tree
    parts = key.split(".")
    for depth, part in enumerate(parts):
        place: Any = int(part) if isinstance(node, list) and part.isdecimal() else part
        if not (isinstance(node, dict) or (isinstance(node, list) and place in range(len(node)))):
            raise ValueError(f"{key} cannot be set: {'.'.join(parts[:depth])} is {brief(node)}.")
        if depth == len(parts) - 1:
            node[place] = _typed_in(parse_yaml(text, f"The value of {key}") if is_yaml else text)
        else:
            if isinstance(node, dict) and not node.get(place):
                node[place] = {}
            node = node[place]


def _typed(tree: dict[str, Any], folder: str, cache: str) -> Settings:
    for key, section in tree.items():
        if key not in _SECTIONS:
            raise ValueError(f"{key} is not a section. {suggestion(key, _SECTIONS)}")
        require(isinstance(section or {}, dict), key, section, "a section of `key: value` lines")
    sections, typer = {key: dict(tree.get(key) or {}) for key in _SECTIONS}, Typer(folder)
    require(sections["train"], "train", None, "a section that says where the data is")
    kind = typer.choose(sections["sampler"], _SAMPLERS, "sampler", RoiSampler)
    is_labelled = issubclass(kind, ItemSampler)
    val_kind: Any = SequentialSampler if is_labelled else PatchSampler if kind is PatchSampler else ProposalSampler
    typer.choose(sections["val_sampler"], [val_kind], "val_sampler", val_kind)
    given = "roidb", "data", "like"
    samplers = {"train": Call(kind, typer.arguments(kind, sections["sampler"], "sampler", given))}
    inherited = {
        key: value for key, value in sections["sampler"].items() if kind is PatchSampler or key == "batch_size"
    }
    val_section = inherited | sections["val_sampler"]
    samplers["val"] = Call(val_kind, typer.arguments(val_kind, val_section, "val_sampler", (*given, "train")))

    data, transforms = {}, {}
    for split in SPLITS:
        section = sections[split]
        if is_labelled:
            transforms[split] = typer.value(section.pop("transform", None) or [], Sequence[Step], f"{split}.transform")
        if is_labelled and any(value for key, value in section.items() if key != "type"):
            source = typer.choose(section, (ImageFolder, IdxData), split, ImageFolder)
            data[split] = Call(source, typer.arguments(source, section, split))
        elif section and not is_labelled:
            section = {"masks": str(kind is PatchSampler or bool(sections["sampler"].get("targets")))} | section
            section["out"] = section.get("out") or os.path.join(cache, split)
            data[split] = Call(build_roidb, typer.arguments(build_roidb, section, split))
    require("train" in data, "train", tree["train"], "a section that says where the data is")
    classes = [call.arguments.get("classes") for call in data.values()]
    require(classes[-1] in (None, classes[0]), "val.classes", classes[-1], "left out, as validation takes training's")
    stores = [call.arguments["out"] for call in data.values() if not is_labelled]
    require(len(set(stores)) == len(stores), "val.out", stores[-1:], "another folder than train.out")
    holdout = typer.value(sections["holdout"] or None, Holdout | None, "holdout")
    require(
        not holdout or 0 < holdout.fraction < 1, "holdout.fraction", holdout and holdout.fraction, "between 0 and 1"
    )
    require(not (holdout and "val" in data), "holdout", holdout, "left out, as val has data of its own")
    pixel_stats = typer.arguments(
        IndexedData.pixel_stats, {"out": cache} | sections["pixel_stats"], "pixel_stats", ["self"]
    )
    loader = typer.arguments(Loader, sections["loader"], "loader", ["sampler"])
    check_counts(**{key: loader[key] for key in ("seed", "workers", "prefetch") if key in loader})
    return Settings(data, transforms, samplers, loader, holdout, pixel_stats)


def read_settings(config: PathLike | None, overrides: Sequence[str], cache: str | None = None) -> Settings:
    """Stores that the config does not place go under `cache`: by default, `cache/NAME` beside the file."""
    tree: Yaml = {}
    path = absolute("settings" if config is None else config)
    if config is not None:
        try:
            tree = parse_yaml(read_with_status(path, limit=MAX_YAML_BYTES)[0], path)
        except OSError as error:
            raise DataError(unreadable(path, error)) from None
    if not isinstance(tree, dict):
        raise DataError(f"{path} is not a config: it has no sections, such as `train:`.")
    folder = os.path.dirname(path)
    try:
        for override in overrides:
            _apply(tree, override)
        settings = _typed(tree, folder, cache or os.path.join(folder, "cache", stem(path)))
        return settings if config is None else replace(settings, path=path)
    except ValueError as error:
        raise ValueError(printable(error if config is None else f"{path}: {error}")) from None
