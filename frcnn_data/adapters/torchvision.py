"""Batches for torchvision's detection models and their parts."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..samplers.batches import DetectionBatch, ProposalBatch, RoiBatch
from .pixels import unpadded


class RoiLists(NamedTuple):
    """One entry an image. `labels` and `box_targets` are empty for a `ProposalBatch`."""

    boxes: list[Tensor]
    image_shapes: list[tuple[int, int]]
    labels: list[Tensor]
    box_targets: list[Tensor]


def to_roi_lists(batch: RoiBatch | ProposalBatch) -> RoiLists:
    """A batch's ROIs by image: `boxes` [n, 4], `image_shapes`, `labels` [n] and `box_targets` [n, 4].

    They suit `MultiScaleRoIAlign(features, boxes, image_shapes)` and `fastrcnn_loss(..., labels, box_targets)`. The
    shapes are the padded ones, because the pooler infers its strides from them.
    """
    counts = batch.roi_counts
    height, width = batch.images.shape[2:]
    boxes, shapes = list(batch.rois[:, 1:].split(counts)), [(height, width)] * len(counts)
    if not isinstance(batch, RoiBatch):
        return RoiLists(boxes, shapes, [], [])
    return RoiLists(boxes, shapes, list(batch.labels.split(counts)), list(batch.box_targets.split(counts)))


def to_torchvision(batch: DetectionBatch) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    """`(images, targets)` for a whole Faster, Mask or Keypoint R-CNN.

    Images are unpadded RGB [3, h, w] in [0, 1]. Each target has `boxes` and `labels`; and `masks`, `keypoints` and
    `rotated_boxes` if the batch has them.
    """
    targets = [
        {"boxes": boxes, "labels": labels} for boxes, labels in zip(batch.gt_boxes, batch.gt_labels, strict=True)
    ]
    for target, masks in zip(targets, batch.gt_masks or (), strict=False):
        target["masks"] = masks.view(torch.uint8)
    for key, by_image in (("keypoints", batch.gt_keypoints), ("rotated_boxes", batch.gt_rotated_boxes)):
        for target, rows in zip(targets, by_image or (), strict=False):
            target[key] = rows
    return [image / 255 for image in unpadded(batch)], targets
