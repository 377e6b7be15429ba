"""What the steps that run another library's pipeline share."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

from ..core import stages
from ..images.masks import whole_masks
from .points import Points
from .protocol import Context, Transform
from .sample import Sample, sample_of, scene_of
from .scene import Scene


@dataclass(frozen=True)
class Bridge(Transform):
    """Renders the scene so far, and gives it to `pipeline` with its labels."""

    pipeline: Any
    runs_other_code = True

    @abstractmethod
    def transformed(self, sample: Sample, seed: int, has_boxes: bool, points: Points | None) -> Sample:
        """`sample` after the pipeline, which draws only from `seed`, and also moves any `points`."""

    def __call__(self, scene: Scene, context: Context) -> Scene:
        scene = scene.tidied()
        sample = sample_of(scene, context)
        sample.gt_masks = whole_masks(scene.objects) if context.with_masks else None
        has_boxes = context.class_count > 0 or len(scene.proposals) > 0
        poses = scene.objects.source_poses
        has_points = poses is not None or sample.gt_rotated_boxes is not None
        points = Points(sample, None if poses is None else poses.flips) if has_points else None
        sample = self.transformed(sample, int(context.rng().integers(2**63)), has_boxes, points)
        stages.charge("augment")
        return scene_of(sample, scene, context)
