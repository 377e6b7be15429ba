"""What models without a background label take: classes from 0, and boxes as fractions of the padded image."""

import torch
from torch import Tensor

from ..samplers.batches import DetectionBatch


def centre_fractions(boxes: Tensor, batch: DetectionBatch) -> Tensor:
    """Corners [N, 4] as `cx, cy, w, h`, over the width and height of the batch."""
    height, width = batch.images.shape[2:]
    starts, ends = boxes[:, :2], boxes[:, 2:]
    result = torch.cat([(starts + ends) / 2, ends - starts], dim=1)
    result[:, 0::2] /= width
    result[:, 1::2] /= height
    return result


def padded_masks(masks: Tensor, batch: DetectionBatch) -> Tensor:
    """One image's masks [N, h, w] at the size of the batch."""
    height, width = batch.images.shape[2:]
    if masks.shape[1:] == (height, width):
        return masks
    return torch.nn.functional.pad(masks, (0, width - masks.shape[2], 0, height - masks.shape[1]))
