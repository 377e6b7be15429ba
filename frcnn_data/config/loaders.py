"""From settings to data, samplers and loaders."""

from dataclasses import replace
from functools import cache
from typing import Any

from ..core.files import PathLike
from ..images.normalize import Normalize
from ..indexed.base import IndexedData
from ..indexed.pipeline import PipelineStep
from ..loader.loader import Loader
from ..roidb.db import RoiDB
from ..samplers.images import ImageSampler
from ..samplers.rois import RoiSampler
from .settings import AnySampler, Dataset, Holdout, Settings, read_settings


def held_out(whole: Dataset, holdout: Holdout, settings: Settings) -> tuple[Dataset, Dataset]:
    ratio = 1 - (holdout.fraction or 0)
    if isinstance(whole, RoiDB) and holdout.folds:
        return whole.folds(holdout.folds, holdout.seed, holdout.group, holdout.stratify)[holdout.fold]
    if isinstance(whole, RoiDB):
        return whole.split(ratio, holdout.seed, holdout.group, holdout.stratify, by=holdout.by)
    if holdout.by == "position":
        return whole.shuffle(holdout.seed).split(ratio)
    return whole.split(ratio, holdout.seed, out=settings.pixel_stats.arguments.get("out"))


def create_data(settings: Settings) -> dict[str, Dataset]:
    """By split, a roidb or indexed data. Validation takes training's classes."""
    data: dict[str, Dataset] = {}
    for split in settings.data:
        data[split] = settings.data_call(split, data.get("train"))()
    if settings.holdout:
        data["train"], data["val"] = held_out(data["train"], settings.holdout, settings)
    return data


def _transformed(data: dict[str, Dataset], settings: Settings) -> dict[str, Dataset]:
    """`Normalize` without a mean gets the training images' statistics, in both splits."""
    measure = cache(lambda: settings.pixel_stats(data["train"]))

    def resolved(step: PipelineStep) -> PipelineStep:
        if not isinstance(step, Normalize) or step.mean:
            return step
        measured = measure()
        order = slice(None, None, -1 if step.bgr else 1)
        return replace(measured, mean=measured.mean[order], std=measured.std[order], bgr=step.bgr)

    transformed = dict(data)
    for split, items in data.items():
        if isinstance(items, IndexedData) and settings.transforms[split]:
            transformed[split] = items.transform(*map(resolved, settings.transforms[split]))
    return transformed


def create_samplers(settings: Settings, data: dict[str, Dataset] | None = None) -> dict[str, AnySampler]:
    """By split. Validation repeats training's resizing and normalisation."""
    data = _transformed(data or create_data(settings), settings)
    make_train, make_val = settings.samplers["train"], settings.samplers["val"]
    train = make_train(data["train"]) if settings.sampler_type is RoiSampler else make_train(data["train"], train=True)
    if "val" not in data:
        return {"train": train}
    if isinstance(train, RoiSampler | ImageSampler):
        return {"train": train, "val": make_val(data["val"], like=train)}
    return {"train": train, "val": make_val(data["val"], train=False)}


def create_loaders(config: PathLike, *overrides: str) -> tuple[Loader[Any], Loader[Any] | None]:
    """The train and validation loaders of a YAML config. The second is None if it has no validation data.

    Args:
        config: the file, which docs/configuration.md describes.
        overrides: such as "loader.workers=4".
    """
    settings = read_settings(config, overrides)
    loaders = {split: settings.loader(sampler) for split, sampler in create_samplers(settings).items()}
    return loaders["train"], loaders.get("val")
