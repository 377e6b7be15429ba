"""The batches of the detection samplers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.errors import require
from ..core.nested import Batch, as_numpy
from ..images import masks
from ..images.normalize import Normalize
from ..images.window import Window

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(init=False, repr=False, eq=False)
class _Images(Batch):
    images: Tensor  # [B, 3, H, W]


class DetectionBatch(_Images):
    """Boxes are in the batch's pixels. The lists have an entry for each image."""

    rois: Tensor  # [R, 5], image index first; an image's rows are together
    proposal_index: Tensor  # [R], the stored proposal's row, or -1
    indices: list[int]
    image_ids: list[int | str]
    image_sizes: list[tuple[int, int]]  # height and width before padding
    original_sizes: list[tuple[int, int]]
    flipped: list[bool]
    roi_counts: list[int]
    gt_boxes: list[Tensor]
    gt_labels: list[Tensor]
    gt_masks: list[Tensor] | None = None
    windows: list[Window | None]
    normalize: Normalize | None

    plain_fields = frozenset(
        {"indices", "image_ids", "image_sizes", "original_sizes", "flipped", "roi_counts", "windows", "normalize"}
        | {"head", "label_count", "coco_image_ids", "coco_category_ids"}
    )

    def _window(self, image: int) -> Window:
        if (window := self.windows[image]) is None:
            raise ValueError("augment must not hold a function of your own: what it did to the image cannot be undone.")
        return window

    def _restored(self, boxes: Any, image: int) -> Any:
        window, (height, width) = self._window(image), self.original_sizes[image]
        groups = boxes.reshape(len(boxes), boxes.shape[1] // 4, 4)
        result = groups[..., [2, 1, 0, 3] if window.x_step < 0 else [0, 1, 2, 3]]
        result[..., 0::2] = (result[..., 0::2] * window.x_step + window.x).clip(0, width)
        result[..., 1::2] = (result[..., 1::2] * window.y_step + window.y).clip(0, height)
        return result.reshape(boxes.shape)

    def to_original(self, boxes: Any, image: int | None = None) -> Any:
        """Undo scale, crop and flip, and clip to the original image.

        `boxes` is [R, 4] or [R, 4(K + 1)] with a row for each ROI, [N, 5] with image indices first (the result
        has none), a list with an entry for each image, or any number of boxes of one `image`.
        """
        if isinstance(boxes, list | tuple) and image is None:
            require(len(boxes) == len(self.indices), "boxes", len(boxes), "a list with an entry for each image")
            return [self.to_original(entry, slot) for slot, entry in enumerate(boxes)]
        boxes = boxes.float() if hasattr(boxes, "detach") else np.asarray(boxes, np.float32)
        if image is not None:
            return self._restored(boxes if len(boxes) else boxes.reshape(0, boxes.shape[-1] or 4), image)
        if boxes.shape[1] == 5:
            owners, boxes = as_numpy(boxes[:, 0]), boxes[:, 1:]
        else:
            owners = np.repeat(np.arange(len(self.indices)), self.roi_counts)
            owners = np.zeros(len(boxes)) if len(self.indices) == 1 else owners
            require(len(boxes) == len(owners), "boxes", tuple(boxes.shape), f"{len(owners)} rows, or given with image=")
        result = boxes * 1
        for slot in range(len(self.indices)):
            rows = np.flatnonzero(owners == slot)
            result[rows] = self._restored(boxes[rows], slot)
        return result


class RoiBatch(DetectionBatch):
    """Each image's foreground comes before its background."""

    labels: Tensor  # [R] int64, 0 on background
    box_targets: Tensor  # [R, 4], normalised; zero on background
    matched_gt: Tensor  # [R], a row of that image's gt_boxes; -1 on background
    max_iou: Tensor  # [R]
    head: int
    label_count: int  # K + 1
    mask_targets: Tensor | None = None
    has_mask: Tensor | None = None

    def class_box_targets(self) -> tuple[Tensor, Tensor]:
        """The classic [R, 4(K + 1)] targets, and weights that are 1 in each foreground ROI's own class."""
        shape = len(self.labels), self.label_count, 4
        own = self.labels[:, None, None].expand(-1, 1, 4)
        targets = self.box_targets.new_zeros(shape).scatter_(1, own, self.box_targets[:, None])
        weights = self.box_targets.new_zeros(shape).scatter_(1, own, (own > 0).to(targets.dtype))
        return targets.flatten(1), weights.flatten(1)


class ProposalBatch(DetectionBatch):
    scores: Tensor  # [R]
    image_labels: Tensor  # [B, K] float32; column k is label k + 1
    coco_image_ids: list[int | str]
    coco_category_ids: list[Any]

    def _original_masks(self, probabilities: Any, image: int) -> list[dict[str, Any]]:
        window, (height, width) = self._window(image), self.original_sizes[image]
        back = Window(
            -window.x / window.x_step, -window.y / window.y_step, 1 / window.x_step, 1 / window.y_step, width, height
        )
        planes = (plane.reshape(plane.shape[-2:])[: window.height, : window.width] for plane in as_numpy(probabilities))
        return [
            masks.to_coco(masks.cut(np.array(255.0 * plane.T, np.uint8, order="C"), back, 1)[0]) for plane in planes
        ]

    def coco_results(self, boxes: Sequence[Any], scores: Any = None, labels: Any = None) -> list[dict[str, Any]]:
        """Detections in the batch's pixels to COCO results, in original pixels and category ids.

        Give three lists with an entry for each image, or three arrays with a row for each ROI, or one list of
        dicts with `boxes`, `scores`, `labels` and optionally `masks`, as torchvision's models return.
        Detections labelled as background are left out.
        """
        detections: Sequence[Mapping[str, Any]] = boxes
        if scores is not None:
            columns = boxes, scores, labels
            if not isinstance(boxes, list | tuple):
                owners = np.cumsum(self.roi_counts)[:-1]
                fits = len(self.indices) == 1 or len(boxes) == len(self.rois)
                require(fits, "boxes", len(boxes), "a row for each ROI, or a list with an entry for each image")
                columns = tuple(np.split(as_numpy(column), owners) for column in columns)  # type: ignore[assignment]
            detections = [
                dict(zip(("boxes", "scores", "labels"), row, strict=True)) for row in zip(*columns, strict=True)
            ]
        require(len(detections) == len(self.indices), "boxes", len(detections), "a list with an entry for each image")
        results = []
        for image, found in enumerate(detections):
            corners = self.to_original(as_numpy(found["boxes"]), image).astype(float)
            corners[:, 2:] -= corners[:, :2]
            shapes = self._original_masks(found["masks"], image) if "masks" in found else None
            rows = zip(
                corners.tolist(), as_numpy(found["scores"]).tolist(), as_numpy(found["labels"]).tolist(), strict=True
            )
            for row, (box, score, label) in enumerate(rows):
                require(0 <= label < len(self.coco_category_ids), "labels", label, "labels of this roidb")
                if label:
                    result = {"image_id": self.coco_image_ids[image], "category_id": self.coco_category_ids[int(label)]}
                    results.append(
                        result | {"bbox": box, "score": score} | ({"segmentation": shapes[row]} if shapes else {})
                    )
        return results
