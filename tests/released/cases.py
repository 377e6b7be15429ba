"""Samplers whose batches a release gave for a seed. Run with that release, this file prints `batches.json`."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from support import batches, write_rectangles

import frcnn_data as fd

FIELDS = ["images", "inputs", "indices", "flipped", "image_sizes", "gt_boxes", "rois", "labels", "box_targets"]
FIELDS += ["proposal_index", "mask_targets"]


def darken(sample, rng):
    sample.image = sample.image // rng.integers(1, 9, dtype=np.uint8)


def samplers(roidb):
    rois = partial(fd.RoiSampler, roidb, scales=(40, 70), targets=fd.MaskTargets(7))
    pixels = np.arange(9 * 12 * 14 * 3).reshape(9, 12, 14, 3) % 251
    items = fd.TensorData(pixels.astype(np.uint8), np.arange(9))
    return {
        "plain": rois(),
        "picks": rois(pick=[fd.IntegralHeads(), fd.JitteredBoxes(sigma=1), fd.IouBalanced(), fd.InstanceBalanced()]),
        "with replacement": rois(order=fd.WithReplacement()),
        "repeat factor": rois(order=fd.RepeatFactor(1)),
        "jitter": rois(augment=[fd.RelativeCrop(), fd.ScaleJitter(aspect=(0.5, 2)), fd.ColorJitter(hue=0.1)]),
        "large-scale jitter": rois(augment=fd.LargeScaleJitter(48)),
        "function": rois(augment=[fd.RelativeCrop(), darken]),
        "evaluation": fd.ProposalSampler(roidb, like=rois(max_size=80)),
        "patches": fd.PatchSampler(roidb, 4, 24),
        "shuffled": fd.ShuffledSampler(items.transform(fd.Scale(16), fd.RandomCrop(15, 2), fd.Flip(), "imagenet"), 4),
        "random": fd.RandomSampler(items.transform("caffe", fd.Pad(2), fd.CenterCrop(17)), 4),
    }


def summary(sampler):
    """For each field of two epochs, a mean that weighs each place differently."""
    drawn = batches(sampler, epochs=2, seed=3)
    means = {}
    for field in [*FIELDS, "windows"] if isinstance(sampler, fd.PatchSampler) else FIELDS:
        parts = [
            np.ravel(row) for batch in drawn if getattr(batch, field, None) is not None for row in getattr(batch, field)
        ]
        if parts:
            values = np.concatenate(parts).astype(float)
            means[field] = float(np.mean(values * (1 + np.arange(len(values)) % 101)))
    return means


if __name__ == "__main__":
    folder = Path(tempfile.mkdtemp())
    rectangles = fd.build_roidb(**write_rectangles(folder), masks=True, out=folder / "store")
    print(json.dumps({name: summary(sampler) for name, sampler in samplers(rectangles).items()}, indent=1))
