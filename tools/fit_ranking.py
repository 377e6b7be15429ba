#!/usr/bin/env python3
"""Fit what ranks selective search's boxes.

    fit_ranking.py fast STORE                      prints the weights for ranking.CUES
    fit_ranking.py quality STORE [OTHER_STORE]     prints appraisal.json

The shipped ones come from 50 images of COCO's train2017; and for `quality`, the first 24 of BCCD's `train` too. Those
of the other store count for less.
"""

import sys
from functools import partial

import msgspec
import numpy as np
import torch

import frcnn_data as fd
from frcnn_data.core.work import thread_map
from frcnn_data.geometry.boxes import iou
from frcnn_data.proposals.selective_search import appraisal, ranking, search

OTHERS_WEIGHT = 0.3
MISSES_KEPT = 0.1
STEPS = 600


def examples(preset, roidb, index):
    """Each box's cues; what it adds to recall; and how well it fits any object.

    For the second, each object has one unit, shared among the boxes that cover it by how well they do.
    """
    pixels = roidb.image(index)
    boxes, cues = search.regions(pixels, search.PRESETS[preset])
    if preset == "quality":
        boxes, cues = appraisal.cues_of(pixels, boxes, cues)
    fits = np.maximum(2 * iou(roidb[index].gt_boxes, boxes) - 0.9, 0) ** 2
    credit = fits / np.maximum(fits.sum(axis=1, keepdims=True), 1e-9) * np.sqrt(fits.max(axis=1, keepdims=True))
    return cues, np.minimum(credit.sum(axis=0), 1), fits.max(axis=0, initial=0) / 1.1**2


def examples_of(preset, store):
    roidb = fd.open_roidb(store)
    found = thread_map(partial(examples, preset, roidb), range(len(roidb)))
    return [np.concatenate(column) for column in zip(*found, strict=True)]


def fit_fast(store):
    """A logistic regression."""
    cues, gains, _ = examples_of("fast", store)
    design = np.column_stack([cues, np.ones(len(cues))])
    weights = np.zeros(design.shape[1])
    for _ in range(25):  # Newton's method, with a little weight decay
        chances = 1 / (1 + np.exp(-design @ weights))
        curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + np.eye(len(weights))
        weights += np.linalg.solve(curvature, design.T @ (gains - chances) - weights)
    for cue, weight in zip(ranking.CUES, weights.round(2).tolist(), strict=False):
        print(f'    "{cue}": {weight},')


def fit_member(cues, goals, weights, units, decay):
    """The four arrays of a `Network`, for standardised cues."""
    width = cues.shape[1]
    direct, hidden, biases, out = (0.1 * torch.randn(shape) for shape in (width, (width, units), units, units))
    offset = torch.tensor(-6.0)
    optimizer = torch.optim.Adam([part.requires_grad_() for part in (direct, hidden, biases, out, offset)])
    for step in range(STEPS):
        optimizer.param_groups[0]["lr"] = 0.02 * (1 - step / STEPS)
        rows = torch.randint(len(cues), (8192,))
        merits = cues[rows] @ direct + (cues[rows] @ hidden + biases).relu() @ out + offset
        loss = torch.nn.functional.binary_cross_entropy_with_logits(merits, goals[rows], weights[rows])
        optimizer.zero_grad()
        (
            loss / (goals * weights).mean() + decay * sum(part.square().sum() for part in (direct, hidden, out))
        ).backward()
        optimizer.step()
    return [part.detach().numpy().astype(float) for part in (direct, hidden, biases, out)]


def fit_quality(*stores):
    """The mean of three small networks, which does better in cross-validation than any one."""
    sets = [examples_of("quality", store) for store in stores]
    weights = np.concatenate([np.full(len(own[0]), OTHERS_WEIGHT if place else 1) for place, own in enumerate(sets)])
    cues, gains, fits = map(np.concatenate, zip(*sets, strict=True))
    is_kept = (fits > 0) | (np.random.default_rng(0).random(len(fits)) < MISSES_KEPT)
    weights /= np.where(fits > 0, 1, MISSES_KEPT)
    mean, spread = cues[is_kept].mean(axis=0), cues[is_kept].std(axis=0)
    columns = (cues - mean) / spread, gains, fits, weights
    cues, gains, fits, weights = (torch.tensor(column[is_kept], dtype=torch.float32) for column in columns)
    torch.manual_seed(0)
    members = [
        fit_member(cues, goals, weights, *rest)
        for goals, *rest in ((fits, 0, 0.003), (fits, 16, 0.01), (gains, 16, 0.01))
    ]
    directs, hiddens, biases, outs = zip(*members, strict=True)
    hidden = np.hstack(hiddens) / spread[:, None]
    parts = np.mean(directs, axis=0) / spread, hidden, np.concatenate(biases) - mean @ hidden, np.concatenate(outs) / 3
    is_used = np.abs(parts[3]) > 1e-3  # weight decay silences most units
    parts = parts[0], *(part[..., is_used] for part in parts[1:])
    print(msgspec.json.encode(appraisal.Network(*(part.round(4).tolist() for part in parts))).decode())


if __name__ == "__main__":
    {"fast": fit_fast, "quality": fit_quality}[sys.argv[1]](*sys.argv[2:])
