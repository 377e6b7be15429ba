"""Undoes padding and normalisation, for models that do their own."""

import torch
from torch import Tensor

from ..core.nested import beside
from ..images.normalize import Normalize, channel_table
from ..images.resample import GAIN, MEAN
from ..samplers.batches import DetectionBatch


def to_uint8(images: Tensor, normalize: Normalize | None) -> Tensor:
    """RGB or gray [..., C, H, W]; exact from float32. A sampler with `normalize=None` saves this work."""
    if normalize is None:
        return images
    table = beside(images, channel_table(normalize, images.shape[-3]))[:, :, None, None]
    pixels = (images / table[GAIN]).add_(table[MEAN]).round_().clamp_(0, 255).to(torch.uint8)
    return pixels.flip(-3) if normalize.bgr else pixels


def unpadded(batch: DetectionBatch) -> list[Tensor]:
    """RGB uint8 [3, h, w] for each image."""
    sized = zip(batch.images, batch.image_sizes, strict=True)
    return [to_uint8(image[:, :height, :width], batch.normalize) for image, (height, width) in sized]
