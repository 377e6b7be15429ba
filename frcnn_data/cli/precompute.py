"""`frcnn-data precompute`."""

from argparse import Namespace

from ..config.loaders import create_data, create_samplers
from ..core.files import refuse_to_replace
from ..indexed.base import IndexedData
from ..roidb.db import RoiDB
from ..samplers.items import ItemSampler
from ..samplers.rois import RoiSampler
from .common import inputs_of, say, settings_of


def _summary(dataset: RoiDB | IndexedData) -> str:
    if isinstance(dataset, IndexedData):
        return f"{len(dataset):,} items"
    objects = f"{dataset.object_counts.sum():,} objects of {len(dataset.class_names) - 1:,} classes"
    return f"{len(dataset):,} images, {objects}, {dataset.proposal_counts.sum():,} proposals, in {dataset.path}"


def run(arguments: Namespace) -> None:
    is_placed = any("=" not in word or word.startswith("train.out=") for word in arguments.settings)
    if not (is_placed or arguments.out or arguments.save_proposals):
        raise ValueError("Give a config, or --out for the store.")
    with settings_of(arguments) as settings:
        data = create_data(settings)
        train = data["train"]
        if target := arguments.save_proposals:
            if not isinstance(train, RoiDB):
                raise ValueError("--save-proposals must be left out for labelled images.")
            refuse_to_replace(target, inputs_of(settings, data.values()))
            train.whole_store().save_proposals(target)  # with any holdout
        for split, dataset in data.items():
            say(f"{split}: {_summary(dataset)}")
        if isinstance(train, IndexedData) or len(train.class_names) > 1:
            sampler = create_samplers(settings, data)["train"]
            if isinstance(sampler, RoiSampler):
                say(sampler.box_stats)
            elif isinstance(sampler, ItemSampler) and sampler.data.normalize:
                say(sampler.data.normalize)
