"""What models without a background label take: classes from 0, and boxes as fractions of the padded image."""

import torch
from torch import Tensor

from ..samplers.batches import DetectionBatch


def centre_fractions(boxes: Tensor, batch: DetectionBatch) -> Tensor:
    """Corners [N, 4] as `cx, cy, w, h`, over the width and height of the batch."""
    starts, ends = boxes[:, :2], boxes[:, 2:]
    return fractions(torch.cat([(starts + ends) / 2, ends - starts], dim=1), 4, batch)


def fractions(rows: Tensor, columns: int, batch: DetectionBatch) -> Tensor:
    """A copy of `rows`, with so many leading `columns`, which are x and y in turn, over the batch's size."""
    height, width = batch.images.shape[2:]
    result = rows.clone()
    result[..., 0:columns:2] /= width
    result[..., 1:columns:2] /= height
    return result


def padded_masks(masks: Tensor, batch: DetectionBatch) -> Tensor:
    """One image's masks [N, h, w] at the size of the batch."""
    height, width = batch.images.shape[2:]
    if masks.shape[1:] == (height, width):
        return masks
    return torch.nn.functional.pad(masks, (0, width - masks.shape[2], 0, height - masks.shape[1]))
