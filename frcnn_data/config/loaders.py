"""From settings to data, samplers and loaders."""

from dataclasses import replace
from functools import cache
from typing import Any

from ..core.files import PathLike
from ..images.normalize import Normalize
from ..loader.loader import Loader
from ..samplers.patches import PatchSampler
from ..samplers.rois import RoiSampler
from .settings import Settings, read_settings


def _transformed(data: dict[str, Any], settings: Settings) -> dict[str, Any]:
    """`Normalize` without a mean gets the training images' statistics, in both splits."""
    measure = cache(lambda: data["train"].pixel_stats(**settings.pixel_stats))

    def resolved(step: Any) -> Any:
        if not isinstance(step, Normalize) or step.mean:
            return step
        measured, order = measure(), slice(None, None, -1 if step.bgr else 1)
        return replace(measured, mean=measured.mean[order], std=measured.std[order], bgr=step.bgr)

    return {
        split: items.transform(*map(resolved, steps)) if (steps := settings.transforms[split]) else items
        for split, items in data.items()
    }


def create_data(settings: Settings) -> dict[str, Any]:
    """By split, a roidb or indexed data. Validation takes training's classes."""
    data: dict[str, Any] = {}
    for split in settings.data:
        call = settings.data_call(split, data.get("train"))
        data[split] = call.target(**call.arguments)
    if holdout := settings.holdout:
        whole, ratio = data["train"], 1 - holdout.fraction
        if not settings.is_labelled:
            parts = whole.split(ratio, holdout.seed, by=holdout.by)
        elif holdout.by == "position":
            parts = whole.shuffle(holdout.seed).split(ratio)
        else:
            parts = whole.split(ratio, holdout.seed, out=settings.pixel_stats.get("out"))
        data["train"], data["val"] = parts
    return data


def create_samplers(settings: Settings, data: dict[str, Any] | None = None) -> dict[str, Any]:
    data = data or create_data(settings)
    data = _transformed(data, settings) if settings.is_labelled else data
    samplers: dict[str, Any] = {}
    for split, items in data.items():
        call = settings.samplers[split]
        if split == "train":
            shared = {"train": True} if call.target is not RoiSampler else {}
        else:
            shared = (
                {"train": False} if settings.is_labelled or call.target is PatchSampler else {"like": samplers["train"]}
            )
        samplers[split] = call.target(items, **shared | call.arguments)
    return samplers


def create_loaders(config: PathLike, *overrides: str) -> tuple[Loader[Any], Loader[Any] | None]:
    """The train and validation loaders of a YAML config, after `key=value` overrides.

    The second is None if the config has no validation data.
    """
    settings = read_settings(config, overrides)
    loaders = {split: Loader(sampler, **settings.loader) for split, sampler in create_samplers(settings).items()}
    return loaders["train"], loaders.get("val")
