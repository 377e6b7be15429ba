"""Batches for the detectors of Hugging Face's transformers, and for its `Trainer`."""

from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import torch
from torch import Tensor

from ..annotations.table import CategoryId
from ..core.errors import require
from ..core.nested import beside
from ..loader.loader import Loader
from ..samplers.batches import DetectionBatch
from .targets import centre_fractions, fractions, padded_masks

Classes = Sequence[CategoryId | None] | None


def _class_table(classes: Sequence[CategoryId | None], labels: Tensor) -> Tensor:
    numbers = list(classes[1:])
    expected = "a number for each label after background, such as roidb.category_ids"
    require(
        classes[0] is None and all(isinstance(number, Integral) for number in numbers), "classes", classes, expected
    )
    return beside(labels, [-1, *numbers])


def to_transformers(batch: DetectionBatch, classes: Classes = None) -> dict[str, Any]:
    """The keyword arguments of a detector's `forward`, as in `model(**fd.to_transformers(batch)).loss`.

    `pixel_values` are as the sampler normalised them, so choose that to suit the model: "imagenet" for DETR, and
    "unit" for RT-DETR and D-FINE. A uint8 batch becomes 0 to 1. `pixel_mask` is 0 on the batch's padding. `labels`
    has each image's `class_labels` and `boxes`; and if the batch has them, `masks`, and `keypoints` and
    `rotated_boxes` as fractions too.

    Args:
        batch: from any detection sampler.
        classes: the model's class for each label. By default label k is class k - 1. DETR's own checkpoints number
            them by COCO's ids, so to keep such a head, give `roidb.category_ids`.
    """
    images = batch.images
    pixel_mask = images.new_zeros((len(images), *images.shape[2:]), dtype=torch.int64)
    for mask, (height, width) in zip(pixel_mask, batch.image_sizes, strict=True):
        mask[:height, :width] = 1
    table = None if classes is None else _class_table(classes, batch.gt_labels[0])
    labels = [
        {"class_labels": own - 1 if table is None else table[own], "boxes": centre_fractions(boxes, batch)}
        for boxes, own in zip(batch.gt_boxes, batch.gt_labels, strict=True)
    ]
    for target, masks in zip(labels, batch.gt_masks or (), strict=False):
        target["masks"] = padded_masks(masks, batch)
    for key, by_image, columns in (("keypoints", batch.gt_keypoints, 2), ("rotated_boxes", batch.gt_rotated_boxes, 4)):
        for target, rows in zip(labels, by_image or (), strict=False):
            target[key] = fractions(rows, columns, batch)
    pixels = images if images.is_floating_point() else images / 255
    return {"pixel_values": pixels, "pixel_mask": pixel_mask, "labels": labels}


def from_transformers(
    outputs: Any, batch: DetectionBatch, processor: Any, classes: Classes = None, threshold: float = 0.0
) -> list[dict[str, Tensor]]:
    """A detector's outputs as `batch.coco_results` takes them: `boxes`, `scores` and `labels` for each image.

    Args:
        outputs: what the model returned for `to_transformers(batch)`.
        batch: that batch.
        processor: the model's image processor. Only its post-processing is used, which differs by model.
        classes: as for `to_transformers`. A class that is none of them gets label 0, which results leave out.
        threshold: the score that a detection must exceed.
    """
    sizes = [tuple(batch.images.shape[2:])] * len(batch.images)  # the padded size, as in the targets
    detections = processor.post_process_object_detection(outputs, threshold=threshold, target_sizes=sizes)
    for found in detections:
        if classes is None:
            found["labels"] = found["labels"] + 1
        else:
            is_match = found["labels"][:, None] == _class_table(classes, found["labels"])
            found["labels"] = is_match.byte().argmax(dim=1)
    return detections


class TransformersLoader:
    """A `Loader` as the `Trainer` of transformers takes it, giving `to_transformers`' dicts.

    Return it from your trainer's `get_train_dataloader`, and `skipping(steps)` from its `get_resumed_dataloader`.
    The loader already gives each rank its share, so `per_device_train_batch_size` does nothing.

    Args:
        loader: of a detection sampler.
        classes: as for `to_transformers`.
    """

    def __init__(self, loader: Loader[Any], classes: Classes = None) -> None:
        self.loader = loader
        self._classes = classes
        self._first_step = 0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (to_transformers(batch, self._classes) for batch in self.loader)

    def set_epoch(self, epoch: int) -> None:
        """The trainer calls it before each epoch."""
        self.loader.set_epoch(epoch, self._first_step)

    def skipping(self, steps: int) -> "TransformersLoader":
        """The same, but its epoch begins after so many steps. Those batches are never made."""
        rest = TransformersLoader(self.loader, self._classes)
        rest._first_step = steps
        rest.set_epoch(self.loader.epoch)
        return rest
