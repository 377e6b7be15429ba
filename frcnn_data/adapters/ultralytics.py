"""Batches for Ultralytics' models."""

import math
from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from ..core.errors import require_int
from ..core.nested import beside
from ..images.normalize import PRESETS
from ..samplers.batches import DetectionBatch
from .pixels import to_uint8
from .targets import centre_fractions, fractions, padded_masks


def _pixels(batch: DetectionBatch) -> Tensor:
    if batch.normalize in (None, PRESETS["unit"]):
        return batch.images
    return (to_uint8(batch.images, batch.normalize) / 255).to(batch.images.dtype)


def _owners(masks: Tensor) -> Tensor:
    """[H, W]: for each pixel, the smallest of `masks` [N, H, W] that holds it, from 1; or else 0."""
    masks = torch.nn.functional.pad(masks, (0, 0, 0, 0, 1, 0))  # an empty one stands for no object
    by_size = masks[1:].sum(dim=(1, 2)).argsort(descending=True, stable=True)
    order = torch.nn.functional.pad(by_size + 1, (1, 0))
    places = order.argsort().int()
    return order.int()[(masks * places[:, None, None]).amax(dim=0)]


def _oriented(rotated: Tensor) -> Tensor:
    """Their way: the width is the longer side, and the angle is clockwise, in radians from -pi/4 up to 3 pi/4."""
    x, y, width, height, degrees = rotated.unbind(1)
    radians = (height > width) * (math.pi / 2) - degrees.deg2rad()
    radians = (radians + math.pi / 4) % math.pi - math.pi / 4
    return torch.stack([x, y, width.maximum(height), width.minimum(height), radians], dim=1)


def to_ultralytics(batch: DetectionBatch, mask_ratio: int = 4) -> dict[str, Tensor]:
    """The dict that a model's `loss` takes: `img`, and `batch_idx`, `cls` and `bboxes` with a row for each object.

    A uint8 batch keeps `img` as uint8, which Ultralytics' trainer divides by 255. Any other becomes RGB from 0 to 1,
    as the model itself takes it. `normalize=None` and `normalize="unit"` need no conversion.

    With `targets=Keypoints()` it also has `keypoints`, for a pose model. With `targets=RotatedBoxes()`, `bboxes` are
    those, for an OBB model.

    Args:
        batch: from any detection sampler. Its sides must be multiples of the model's stride.
        mask_ratio: with `targets=InstanceMasks()`, `masks` [B, H / this, W / this] holds each pixel's object, counted
            from 1 within its image, and `sem_masks` its class. That suits `overlap_mask=True`, the default.
    """
    slots = np.repeat(np.arange(len(batch.gt_labels), dtype=np.float32), list(map(len, batch.gt_labels)))
    result = {
        "img": _pixels(batch),
        "batch_idx": beside(batch.images, slots),
        "cls": (torch.cat(batch.gt_labels) - 1).float()[:, None],
        "bboxes": centre_fractions(torch.cat(batch.gt_boxes), batch),
    }
    if batch.gt_keypoints is not None:
        result["keypoints"] = fractions(torch.cat(batch.gt_keypoints), 2, batch)
    if batch.gt_rotated_boxes is not None:
        result["bboxes"] = fractions(_oriented(torch.cat(batch.gt_rotated_boxes)), 4, batch)
    if batch.gt_masks is not None:
        sampled = slice(require_int("mask_ratio", mask_ratio) // 2, None, mask_ratio)
        owners = [_owners(padded_masks(masks, batch)[:, sampled, sampled]) for masks in batch.gt_masks]
        classes = [
            torch.nn.functional.pad(labels - 1, (1, 0))[own]
            for labels, own in zip(batch.gt_labels, owners, strict=True)
        ]
        result |= {"masks": torch.stack(owners), "sem_masks": torch.stack(classes).float()}
    return result


def from_ultralytics(detections: Iterable[Tensor], keypoints: bool = False) -> list[dict[str, Tensor]]:
    """Detections as `batch.coco_results` takes them: `boxes`, `scores` and `labels` for each image.

    Args:
        detections: for each image, [N, 6] with corners, a score and a class. That is what `non_max_suppression`
            returns, and what `result.boxes.data` holds.
        keypoints: whether the rows go on with x, y and a confidence for each, as a pose model's do.
    """
    results = []
    for rows in detections:
        results.append({"boxes": rows[:, :4], "scores": rows[:, 4], "labels": rows[:, 5].long() + 1})
        if keypoints:
            results[-1]["keypoints"] = rows[:, 6:].unflatten(1, (-1, 3))
    return results
