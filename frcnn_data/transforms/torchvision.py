"""A `torchvision.transforms.v2` pipeline as a step."""

from functools import cache
from typing import Any

import numpy as np

from ..core.arrays import Flags
from .bridge import Bridge
from .points import Points, are_outside
from .sample import Sample


def is_torchvision(step: object) -> bool:
    return any(kind.__module__.startswith("torchvision.transforms.v2") for kind in type(step).__mro__)


def _steps_of(pipeline: Any) -> list[Any]:
    """Running them in turn is running the pipeline."""
    from torchvision.transforms import v2

    is_chain = type(pipeline) is v2.Compose
    return [step for inner in pipeline.transforms for step in _steps_of(inner)] if is_chain else [pipeline]


def _last_format(pipeline: Any) -> Any:
    """The format in which a pipeline leaves boxes."""
    from torchvision.transforms import v2

    formats = [step.format for step in _steps_of(pipeline) if isinstance(step, v2.ConvertBoundingBoxFormat)]
    return formats[-1] if formats else "XYXY"


def _run_with_points(pipeline: Any, image: Any, target: dict[str, Any], points: Points) -> tuple[Any, Any, Flags]:
    """The image and the target, which gains `points`; and which of those have left the picture."""
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms.v2.functional import get_size

    target["points"] = tv_tensors.KeyPoints(torch.from_numpy(points.plain), canvas_size=image.shape[1:])
    have_left = np.zeros(len(points.plain), bool)
    for step in _steps_of(pipeline):
        if type(step).__name__ != "SanitizeKeyPoints":  # it would drop rows, where the sampler only hides points
            image, target = step(image, target)
        have_left |= are_outside(target["points"].numpy(), *get_size(image))
    return image, target, have_left


@cache
def _unfiltered_masks() -> type:
    from torchvision import tv_tensors

    class UnfilteredMasks(tv_tensors.Mask):  # type: ignore[misc]
        """Transforms that drop boxes take masks to have a row for each box, but proposals have none."""

        def __getitem__(self, index: Any) -> Any:
            is_filter = str(getattr(index, "dtype", "")) == "torch.bool"
            return self if is_filter else super().__getitem__(index)

    return UnfilteredMasks


class TorchvisionStep(Bridge):
    """All boxes go in as one set, labelled by row, so that transforms which drop some leave the rest known."""

    not_on_threads = (
        "a torchvision.transforms.v2 pipeline draws from torch's global generator, which threads share, "
        "so its batches could not be reproduced"
    )

    def _through_pipeline(self, sample: Sample, has_boxes: bool, points: Points | None) -> Sample:
        import torch
        from torchvision import tv_tensors
        from torchvision.transforms.v2.functional import convert_bounding_box_format

        image = tv_tensors.Image(torch.from_numpy(sample.image).permute(2, 0, 1))
        if not has_boxes:
            sample.image = self.pipeline(image).permute(1, 2, 0).numpy()
            return sample

        groups = sample.gt_boxes, sample.proposals, sample.crowd_boxes, sample.ignored_boxes
        starts = np.cumsum([0, *map(len, groups)])
        boxes = torch.from_numpy(np.concatenate(groups))
        target = {
            "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=sample.image.shape[:2]),
            "labels": torch.arange(len(boxes)),
        }
        if sample.gt_masks is not None and len(sample.gt_masks):
            target["masks"] = torch.from_numpy(sample.gt_masks.view(np.uint8)).as_subclass(_unfiltered_masks())
        if points:
            image, target, have_left = _run_with_points(self.pipeline, image, target, points)
        else:
            image, target = self.pipeline(image, target)

        rows = target["labels"].numpy()
        is_pure = not isinstance(target["boxes"], tv_tensors.BoundingBoxes)  # after `ToPureTensor`
        old_format = _last_format(self.pipeline) if is_pure else None
        moved = convert_bounding_box_format(target["boxes"], old_format, new_format="XYXY").numpy()
        is_truth, is_proposal, is_crowd, is_ignored = (starts.searchsorted(rows, "right") == n for n in range(1, 5))
        result = Sample(
            image=image.permute(1, 2, 0).numpy(),
            gt_boxes=moved[is_truth],
            gt_labels=sample.gt_labels[rows[is_truth]],
            gt_masks=target["masks"].numpy()[rows[is_truth]] if "masks" in target else sample.gt_masks,
            proposals=moved[is_proposal],
            proposal_index=sample.proposal_index[rows[is_proposal] - starts[1]],
            crowd_boxes=moved[is_crowd],
            ignored_boxes=moved[is_ignored],
        )
        if points:
            points.restore(result, target["points"].numpy(), have_left, rows[is_truth])
        return result

    def transformed(self, sample: Sample, seed: int, has_boxes: bool, points: Points | None) -> Sample:
        import torch

        with torch.device("cpu"), torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            return self._through_pipeline(sample, has_boxes, points)
