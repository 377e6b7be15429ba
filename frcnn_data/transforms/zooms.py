"""SSD's two steps, which show objects smaller and larger."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.arrays import Boxes, Flags, Indices
from ..core.errors import require, require_int, require_number, require_range
from ..geometry.boxes import OBJECT, areas, iou
from .protocol import Context, Transform
from .scene import Scene, colour_of


@dataclass(frozen=True)
class ZoomOut(Transform):
    """Put the picture anywhere on a larger canvas, as torchvision's `RandomZoomOut` does.

    It always does so. RT-DETR has it as `Maybe(0.5, ZoomOut())`.

    Args:
        scale: the range of the canvas's sides, as a multiple of the picture's.
        fill: the canvas's colour: a grey level, or (red, green, blue).
    """

    scale: tuple[float, float] = (1.0, 4.0)
    fill: int | tuple[int, int, int] = 0

    def __post_init__(self) -> None:
        require_range("scale", self.scale, 1, 100)
        colour_of(self.fill)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        factor = context.uniform(*self.scale)
        width, height = int(scene.width * factor), int(scene.height * factor)
        left = int(context.uniform(0, width - scene.width + 1))
        top = int(context.uniform(0, height - scene.height + 1))
        return scene.crop(-left, -top, width, height, self.fill)


def _hold_centres(crops: Indices, boxes: Boxes) -> Flags:
    """[crops, boxes]."""
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    is_inside = (crops[:, None, :2] < centres) & (centres < crops[:, None, 2:])
    return is_inside[..., 0] & is_inside[..., 1]


@dataclass(frozen=True)
class IouCrop(Transform):
    """A random crop that overlaps an object enough, as torchvision's `RandomIoUCrop` does.

    It draws one of `thresholds`, or no crop. A crop must hold an object's centre, and reach the threshold's IoU with
    such an object; if none of `trials` does, it draws again. Objects whose centres are outside become ignored.
    RT-DETR has it as `Maybe(0.8, IouCrop())`.

    Args:
        scale: the range of each side, as a share of the picture's.
        aspect: the range of the crop's width over its height.
        thresholds: each is as likely as no crop.
        trials: how many crops are tried for one threshold.
    """

    scale: tuple[float, float] = (0.3, 1.0)
    aspect: tuple[float, float] = (0.5, 2.0)
    thresholds: Sequence[float] = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
    trials: int = 40

    def __post_init__(self) -> None:
        require_range("scale", self.scale, 0.01, 1)
        require_range("aspect", self.aspect, 0.01, 100)
        require(isinstance(self.thresholds, tuple | list), "thresholds", self.thresholds, "a list of IoUs")
        thresholds = tuple(require_number("thresholds", threshold, 0, 1) for threshold in self.thresholds)
        object.__setattr__(self, "thresholds", thresholds)
        require_int("trials", self.trials)

    def _trial_crops(self, scene: Scene, context: Context) -> Indices:
        """[N, 4] corners of those that have a usable shape."""
        size_draws, place_draws = context.uniforms(4 * self.trials).reshape(2, -1, 2)
        low, high = self.scale
        whole = np.array([scene.width, scene.height])
        sizes = (whole * (low + (high - low) * size_draws)).astype(np.int64)
        corners = ((whole - sizes + 1) * place_draws).astype(np.int64)
        widths, heights = sizes.T
        is_usable = (widths >= self.aspect[0] * heights) & (widths <= self.aspect[1] * heights)
        return np.concatenate([corners, corners + sizes], axis=1)[is_usable]

    def __call__(self, scene: Scene, context: Context) -> Scene:
        objects = scene.objects
        rows = np.flatnonzero((objects.kinds == OBJECT) & (areas(objects.boxes) > 0))
        boxes = objects.boxes[rows]
        while len(rows) and (choice := int(context.uniform(0, len(self.thresholds) + 1))) < len(self.thresholds):
            crops = self._trial_crops(scene, context)
            holds = _hold_centres(crops, boxes)
            fits = (holds & (iou(crops.astype(np.float32), boxes) >= self.thresholds[choice])).any(axis=1)
            if fits.any():
                left, top, right, bottom = crops[first := fits.argmax()].tolist()
                scene = scene.replace(objects=objects.ignoring(rows[~holds[first]]))
                return scene.crop(left, top, right - left, bottom - top)
        return scene

    def largest_zoom(self) -> float:
        return 1 / self.scale[0]
