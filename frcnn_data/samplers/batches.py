"""The batches of the detection samplers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

import msgspec
import numpy as np

from ..annotations.table import CategoryId, ImageId
from ..core.arrays import Array
from ..core.errors import require, require_choice
from ..core.nested import as_numpy, is_tensor
from ..geometry.grid import Box
from ..geometry.keypoints import Skeleton
from ..geometry.warp import Warp
from ..images.normalize import Normalize
from ..scoring.results import Kind
from . import original
from .batch import Batch, Tensor

Values = Any  # a tensor or an array, or a list of them with one for each image


class Provenance(msgspec.Struct, frozen=True):
    """How a batch's pixels were made, so that it can be undone."""

    warps: list[Warp | None]  # from each image back to its file; None after a user's function
    normalize: Normalize | None
    skeletons: list[Skeleton | None] | None = None  # by label


@dataclass(kw_only=True, eq=False, repr=False)
class DetectionBatch(Batch):
    """What `ImageBatch`, `ProposalBatch` and `RoiBatch` share. They describe its fields."""

    images: Tensor
    indices: list[int]
    image_ids: list[ImageId]
    image_sizes: list[tuple[int, int]]
    original_sizes: list[tuple[int, int]]
    flipped: list[bool]
    tiles: list[Box] | None = None
    gt_boxes: list[Tensor]
    gt_labels: list[Tensor]
    gt_masks: list[Tensor] | None = None
    gt_keypoints: list[Tensor] | None = None
    gt_rotated_boxes: list[Tensor] | None = None
    provenance: Provenance

    plain_fields = frozenset(
        {"indices", "image_ids", "image_sizes", "original_sizes", "flipped", "tiles", "provenance"}
        | {"roi_counts", "coco_image_ids", "coco_category_ids"}
    )

    @property
    def normalize(self) -> Normalize | None:
        """What was applied to `images`. With None they are uint8."""
        return self.provenance.normalize

    def _warp(self, image: int) -> Warp:
        warp = self.provenance.warps[image]
        if warp is None:
            raise ValueError(
                "augment cannot be undone, as it holds a function, another library's pipeline or a mix of images."
            )
        return warp

    def _window(self, image: int) -> Box:
        """What it shows of its original image."""
        height, width = self.original_sizes[image]
        return self.tiles[image] if self.tiles else (0, 0, width, height)

    def _owners(self, boxes: Values) -> Array:
        """The image of each row of `boxes`, which do not say."""
        require(len(self.indices) == 1, "boxes", tuple(boxes.shape), "a list by image, or given with image=")
        return np.zeros(len(boxes))

    def to_original(self, boxes: Values, image: int | None = None) -> Values:
        """Take boxes from the batch's pixels back to the original images', and clip them to those or their tiles.

        Args:
            boxes: a list with [N, 4] for each image; or [N, 5] with image indices first, which the result lacks;
                or [R, 4] or [R, 4(K + 1)] with a row for each ROI. Tensors give tensors, and arrays arrays.
            image: says that all of `boxes` belong to that image.
        """
        if isinstance(boxes, list | tuple) and image is None:
            require(len(boxes) == len(self.indices), "boxes", len(boxes), "a list with an entry for each image")
            return [self.to_original(entry, slot) for slot, entry in enumerate(boxes)]
        boxes = boxes.float() if is_tensor(boxes) else np.asarray(boxes, np.float32)
        if image is not None:
            boxes = boxes if len(boxes) else boxes.reshape(0, boxes.shape[-1] or 4)
            return original.boxes_in_source(boxes, self._warp(image), self._window(image))
        if boxes.shape[1] == 5:
            owners, boxes = as_numpy(boxes[:, 0]), boxes[:, 1:]
        else:
            owners = self._owners(boxes)
        result = boxes * 1  # a copy, of a tensor or of an array
        for slot in range(len(self.indices)):
            rows = np.flatnonzero(owners == slot)
            result[rows] = self.to_original(boxes[rows], slot)
        return result


@dataclass(kw_only=True, eq=False, repr=False)
class WithRois(DetectionBatch):
    """What `ProposalBatch` and `RoiBatch` share."""

    rois: Tensor
    proposal_index: Tensor
    roi_counts: list[int]

    def _owners(self, boxes: Values) -> Array:
        if len(self.indices) == 1:
            return np.zeros(len(boxes))
        expected = f"{sum(self.roi_counts)} rows, one for each ROI, or given with image="
        require(len(boxes) == sum(self.roi_counts), "boxes", tuple(boxes.shape), expected)
        return np.repeat(np.arange(len(self.indices)), self.roi_counts)


@dataclass(kw_only=True, eq=False, repr=False)
class ImageBatch(DetectionBatch):
    """Whole images with their objects. Boxes are `x1, y1, x2, y2` in the batch's pixels; lists are by image.

    Attributes:
        images: [B, 3, H, W], padded on the right and bottom.
        indices: each image's place in the roidb.
        image_ids: as the annotations have them.
        image_sizes: height and width, without the padding.
        original_sizes: height and width of the files.
        flipped: whether left and right are swapped.
        tiles: with `tiles=`, the left, top, right and bottom of each in its original image.
        gt_boxes: float32 [N, 4] for each image, without crowds and ignored objects.
        gt_labels: int64 [N] for each image, from 1.
        gt_masks: bool [N, h, w] for each image, with `targets=InstanceMasks()`.
        gt_keypoints: float32 [N, K, 3] for each image, with `targets=Keypoints()`.
        gt_rotated_boxes: float32 [N, 5] for each image, with `targets=RotatedBoxes()`.
        image_labels: float32 [B, K]. Column k is 1 if the image shows label k + 1.
    """

    image_labels: Tensor
    coco_image_ids: list[ImageId]
    coco_category_ids: list[CategoryId | None]

    def _by_image(self, boxes: Values, scores: Values, labels: Values) -> Sequence[Mapping[str, Values]]:
        if scores is None:
            return boxes
        if isinstance(boxes, list | tuple):
            rows = list(zip(boxes, scores, labels, strict=True))
        else:
            boxes, scores, labels = map(as_numpy, (boxes, scores, labels))
            owners = self._owners(boxes)
            rows = [(boxes[own], scores[own], labels[own]) for own in owners == np.c_[: len(self.indices)]]
        return [{"boxes": row[0], "scores": row[1], "labels": row[2]} for row in rows]

    def _keypoints_of(self, found: Mapping[str, Values], image: int) -> list[list[float]]:
        points, labels = as_numpy(found["keypoints"]), as_numpy(found["labels"]).astype(np.int64)
        return original.keypoints_in_source(points, labels, self._warp(image), self.provenance.skeletons)

    def _results_of(self, found: Mapping[str, Values], image: int, with_boxes: bool) -> list[dict[str, Any]]:
        corners = self.to_original(as_numpy(found["boxes"]), image).astype(float)
        corners[:, 2:] -= corners[:, :2]
        rows = zip(
            corners.tolist(), as_numpy(found["scores"]).tolist(), as_numpy(found["labels"]).tolist(), strict=True
        )
        masks = as_numpy(found["masks"]) if "masks" in found else None
        points = self._keypoints_of(found, image) if "keypoints" in found else None
        results = []
        for row, (box, score, label) in enumerate(rows):
            require(0 <= label < len(self.coco_category_ids), "labels", label, "labels of this roidb")
            if not label:
                continue
            result: dict[str, Any] = {
                "image_id": self.coco_image_ids[image],
                "category_id": self.coco_category_ids[int(label)],
            }
            result |= {"bbox": box, "score": score} if with_boxes else {"score": score}
            if masks is not None:
                sizes = self.image_sizes[image], self.original_sizes[image]
                result["segmentation"] = original.mask_in_source(
                    masks[row], self._warp(image), *sizes, self._window(image)
                )
            if points is not None:
                result["keypoints"] = points[row]
            if self.tiles:  # merging needs a box, under whichever name
                result |= {"tile": list(self.tiles[image]), "bbox" if with_boxes else "box": box}
            results.append(result)
        return results

    def coco_results(
        self, boxes: Values, scores: Values = None, labels: Values = None, *, kind: Kind = "bbox"
    ) -> list[dict[str, Any]]:
        """Detections in the batch's pixels as COCO results, in original pixels and category ids.

        Detections labelled as background are left out. Those of a tile name it as `tile`, for `merge_tiles`.

        Args:
            boxes: a list with [N, 4] for each image; or [R, 4] with a row for each ROI. Or, alone, a list of dicts
                with `boxes`, `scores`, `labels` and perhaps `masks` or `keypoints`, as torchvision's models return.
            scores: [N] or [R], likewise.
            labels: [N] or [R], likewise.
            kind: what is to be scored. "segm" and "keypoints" leave `bbox` out, because pycocotools would size each
                detection by it.
        """
        require_choice("kind", kind, get_args(Kind))
        detections = self._by_image(boxes, scores, labels)
        require(len(detections) == len(self.indices), "boxes", len(detections), "a list with an entry for each image")
        key = {"bbox": "boxes", "segm": "masks"}.get(kind, kind)
        require(all(key in found for found in detections), "kind", kind, f"'bbox', unless the detections have `{key}`")
        return [row for image, found in enumerate(detections) for row in self._results_of(found, image, kind == "bbox")]


@dataclass(kw_only=True, eq=False, repr=False)
class ProposalBatch(WithRois, ImageBatch):
    """An `ImageBatch`, which describes the other fields, with all of each image's proposals.

    Attributes:
        rois: float32 [R, 5], the image's place in the batch and then the box. An image's rows are together.
        scores: float32 [R].
        proposal_index: int64 [R], the stored proposal's row.
        roi_counts: how many ROIs each image has.
    """

    scores: Tensor


@dataclass(kw_only=True, eq=False, repr=False)
class RoiBatch(WithRois):
    """A Fast R-CNN minibatch. It also has an `ImageBatch`'s fields, from `images` to `gt_rotated_boxes`.

    Attributes:
        rois: float32 [R, 5], the image's place in the batch and then the box. An image's rows are together, with
            its foreground first.
        labels: int64 [R], 0 on background.
        box_targets: float32 [R, 4], normalised; zero on background.
        matched_gt: int64 [R], a row of that image's `gt_boxes`; -1 on background.
        max_iou: float32 [R], with any object.
        proposal_index: int64 [R], the stored proposal's row; -1 for other candidates.
        roi_counts: how many ROIs each image has.
        head: which integral head the batch is for; else 0.
        label_count: K + 1.
        mask_targets: float32 [F, size, size] for the ROIs with `labels > 0`, with `targets=MaskTargets()`.
        has_mask: bool [F], false where the object has no segmentation.
        keypoint_targets: int64 [F, K] cells of a heatmap, with `targets=KeypointTargets()`.
        has_keypoint: bool [F, K], false where the point is not labelled or is outside the ROI.
    """

    labels: Tensor
    box_targets: Tensor
    matched_gt: Tensor
    max_iou: Tensor
    head: int
    label_count: int
    mask_targets: Tensor | None = None
    has_mask: Tensor | None = None
    keypoint_targets: Tensor | None = None
    has_keypoint: Tensor | None = None

    def class_box_targets(self) -> tuple[Tensor, Tensor]:
        """The classic [R, 4(K + 1)] targets, and weights that are 1 in each foreground ROI's own class."""
        shape = len(self.labels), self.label_count, 4
        own = self.labels[:, None, None].expand(-1, 1, 4)
        targets = self.box_targets.new_zeros(shape).scatter_(1, own, self.box_targets[:, None])
        weights = self.box_targets.new_zeros(shape).scatter_(1, own, (own > 0).to(targets.dtype))
        return targets.flatten(1), weights.flatten(1)
