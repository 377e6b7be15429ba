"""Finished scenes as the fields of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..annotations.table import CategoryId, ImageId
from ..core import stages
from ..geometry.keypoints import Skeleton
from ..images.canvas import Allocate
from ..transforms.scene import Scene
from .batch import delivered
from .batches import DetectionBatch, ImageBatch, ProposalBatch, Provenance
from .preparation import Preparation


class Origins(NamedTuple):
    """Which image each scene is of."""

    indices: list[int]
    image_ids: list[ImageId]
    sizes: list[tuple[int, int]]  # height and width


def detection_batch(
    scenes: Sequence[Scene],
    origins: Origins,
    preparation: Preparation,
    allocate: Allocate,
    skeletons: list[Skeleton | None] | None = None,
) -> DetectionBatch:
    """The fields that every detection batch has."""
    tables = [(scene.objects, scene.objects.truth_count) for scene in scenes]
    boxes = [objects.boxes[:truths] for objects, truths in tables]
    stages.charge("sample")
    return DetectionBatch(
        images=delivered(preparation.painted(scenes, allocate)),
        indices=origins.indices,
        image_ids=origins.image_ids,
        image_sizes=[(scene.height, scene.width) for scene in scenes],
        original_sizes=origins.sizes,
        flipped=[bool(scene.is_flipped) for scene in scenes],
        tiles=[scene.tile for scene in scenes if scene.tile] or None,
        gt_boxes=delivered(boxes),
        gt_labels=delivered([objects.labels[:truths].copy() for objects, truths in tables]),
        provenance=Provenance([scene.origin for scene in scenes], preparation.normalize, skeletons),
    )


def image_batch(
    base: DetectionBatch, scenes: Sequence[Scene], coco_image_ids: list[ImageId], category_ids: list[CategoryId | None]
) -> ImageBatch:
    shown = np.zeros((len(scenes), len(category_ids)), np.float32)
    labels = [[*scene.objects.labels.tolist(), *scene.tags.tolist()] for scene in scenes]
    shown.put([slot * len(category_ids) + label for slot, own in enumerate(labels) for label in own], 1)
    return ImageBatch(
        **vars(base),
        image_labels=delivered(shown[:, 1:].copy()),
        coco_image_ids=coco_image_ids,
        coco_category_ids=category_ids,
    )


def proposal_batch(base: ImageBatch, scenes: Sequence[Scene]) -> ProposalBatch:
    tables = [scene.proposals for scene in scenes]
    counts = [len(table) for table in tables]
    rois = np.empty((sum(counts), 5), np.float32)
    rois[:, 0] = np.repeat(np.arange(len(tables)), counts)
    np.concatenate([table.boxes for table in tables], out=rois[:, 1:])
    return ProposalBatch(
        **vars(base),
        rois=delivered(rois),
        scores=delivered(np.concatenate([table.scores for table in tables])),
        proposal_index=delivered(np.concatenate([table.stored_rows for table in tables])),
        roi_counts=counts,
    )
