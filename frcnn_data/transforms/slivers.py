"""Sets aside objects of which too little is left."""

from dataclasses import dataclass

from ..core.errors import require_number
from .protocol import Context, Transform
from .scene import Scene


@dataclass(frozen=True)
class IgnoreSlivers(Transform):
    """Ignore objects that the steps so far have left tiny, thin or mostly outside. The defaults are YOLO's.

    They leave `gt_boxes`, and no ROI on them becomes background. Put it after the step that fixes the size.

    Args:
        side: an object stays only if both its sides are over so many pixels,
        aspect: and its longer side is under so many times its shorter one,
        share: and over this share of its box's area still shows.
    """

    side: float = 2.0
    aspect: float = 100.0
    share: float = 0.1

    def __post_init__(self) -> None:
        require_number("side", self.side)
        require_number("aspect", self.aspect, 1)
        require_number("share", self.share, 0, 1)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        slivers = scene.objects.slivers(float(self.side), float(self.aspect), float(self.share))
        return scene.replace(objects=scene.objects.ignoring(slivers))
