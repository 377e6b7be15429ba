#!/usr/bin/env python3
"""Fit the weights that rank selective search's boxes, and print them for ranking.CUES.

    fit_ranking.py ANNOTATIONS IMAGES

A logistic regression. Each object has one unit of weight, shared among the boxes that cover it by how well they
do, so the score estimates what a box adds to recall.
"""

import sys
import tempfile
from functools import partial

import numpy as np

import frcnn_data as fd
from frcnn_data.core.work import thread_map
from frcnn_data.geometry.boxes import iou
from frcnn_data.proposals.selective_search import ranking, search


def examples(roidb, index):
    record = roidb[index]
    pixels = roidb.scene(index).render()
    boxes, cues = search.regions(pixels, search.PRESETS["fast"])
    quality = np.maximum(2 * iou(record.gt_boxes, boxes) - 0.9, 0) ** 2
    credit = (
        quality / np.maximum(quality.sum(axis=1, keepdims=True), 1e-9) * np.sqrt(quality.max(axis=1, keepdims=True))
    )
    return cues, np.minimum(credit.sum(axis=0), 1)


def fit(cues, gains):
    design = np.column_stack([cues, np.ones(len(cues))])
    weights = np.zeros(design.shape[1])
    for _ in range(25):  # Newton's method, with a little weight decay
        chances = 1 / (1 + np.exp(-design @ weights))
        curvature = design.T @ (design * (chances * (1 - chances))[:, None]) + np.eye(len(weights))
        weights += np.linalg.solve(curvature, design.T @ (gains - chances) - weights)
    return dict(zip(ranking.CUES, weights.round(2).tolist(), strict=False))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        roidb = fd.build_roidb(*sys.argv[1:3], out=folder)
        cues, gains = zip(*thread_map(partial(examples, roidb), range(len(roidb))), strict=True)
        for cue, weight in fit(np.concatenate(cues), np.concatenate(gains)).items():
            print(f'    "{cue}": {weight},')
