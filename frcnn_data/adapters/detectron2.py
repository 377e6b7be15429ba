"""Batches for detectron2's models."""

from typing import Any, Literal

from torch import Tensor

from ..core.errors import require_choice
from ..core.nested import as_numpy
from ..geometry import rotated
from ..samplers.batches import DetectionBatch, ProposalBatch, WithRois
from .pixels import unpadded


def to_detectron2(batch: DetectionBatch, image_format: Literal["BGR", "RGB"] = "BGR") -> list[dict[str, Any]]:
    """A model's input dicts, with uint8 images, `instances` whose classes run from 0, and any `proposals`.

    Use an `ImageSampler` or a `ProposalSampler`, since the model samples ROIs itself. `height` and `width` are the
    batch's, so that predictions stay in its pixels for `from_detectron2`. With `targets=RotatedBoxes()`, `gt_boxes`
    are those, as its rotated models take them.
    """
    from detectron2.structures import BitMasks, Boxes, Instances, Keypoints, RotatedBoxes

    require_choice("image_format", image_format, ("BGR", "RGB"))
    inputs = []
    for slot, image in enumerate(unpadded(batch)):
        height, width = size = batch.image_sizes[slot]
        objects = Instances(size, gt_boxes=Boxes(batch.gt_boxes[slot]), gt_classes=batch.gt_labels[slot] - 1)
        if batch.gt_masks is not None:
            objects.gt_masks = BitMasks(batch.gt_masks[slot])
        if batch.gt_keypoints is not None:
            objects.gt_keypoints = Keypoints(batch.gt_keypoints[slot])
        if batch.gt_rotated_boxes is not None:
            objects.gt_boxes = RotatedBoxes(batch.gt_rotated_boxes[slot])
        pixels = image.flip(0) if image_format == "BGR" else image
        inputs.append(
            {"image": pixels, "image_id": batch.image_ids[slot], "height": height, "width": width, "instances": objects}
        )
    if isinstance(batch, WithRois):
        scores = batch.scores if isinstance(batch, ProposalBatch) else batch.rois.new_zeros(len(batch.rois))
        by_image = zip(batch.rois.split(batch.roi_counts), scores.split(batch.roi_counts), strict=True)
        for entry, size, (rois, logits) in zip(inputs, batch.image_sizes, by_image, strict=True):
            entry["proposals"] = Instances(size, proposal_boxes=Boxes(rois[:, 1:].clone()), objectness_logits=logits)
    return inputs


def from_detectron2(outputs: list[dict[str, Any]]) -> list[dict[str, Tensor]]:
    """A model's outputs as `batch.coco_results` takes them: `boxes`, `scores` and `labels` from 1.

    They also have any `masks` and `keypoints`. A rotated model's have `rotated_boxes`, whose bounds are the `boxes`.
    """
    detections = []
    for output in outputs:
        found = output["instances"]
        detections.append({"boxes": found.pred_boxes.tensor, "scores": found.scores, "labels": found.pred_classes + 1})
        if found.has("pred_masks"):
            detections[-1]["masks"] = found.pred_masks
        if found.has("pred_keypoints"):
            detections[-1]["keypoints"] = found.pred_keypoints
        if (boxes := found.pred_boxes.tensor).shape[1] == 5:
            bounds = rotated.bounds_of(rotated.corners_of(as_numpy(boxes)))
            detections[-1] |= {"boxes": boxes.new_tensor(bounds), "rotated_boxes": boxes}
    return detections
