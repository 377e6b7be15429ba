"""Small pictures of a roidb's images and objects, to put in a page."""

import base64
import io
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..geometry.boxes import OBJECT
from ..images.drawing import draw
from ..images.image import ImageFile
from ..images.masks import whole_masks
from ..transforms.scene import Scene, rounded_size
from ..transforms.window import window_of

if TYPE_CHECKING:
    from .db import RoiDB

_BACKDROP = 40  # a grey level
_CONTEXT = 1.3  # how many times its box a close-up shows
_LEAST_WINDOW = 32  # pixels of the source
_MOST_MASKS = 100
_MOST_MASK_PIXELS = 1 << 30  # each is expanded over its whole source


def data_url(picture: Image.Image, is_exact: bool = False) -> str:
    picture.save(buffer := io.BytesIO(), "WEBP", quality=72, method=2, lossless=is_exact)
    return f"data:image/webp;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def drawn(scene: Scene, roidb: "RoiDB", captions: bool = True) -> Image.Image:
    """A scene with everything that its objects have."""
    objects = scene.objects.select(scene.objects.kinds == OBJECT).visible(0.01)
    with_masks = roidb.has_masks and len(objects) * math.prod(objects.views[0].source_size) <= _MOST_MASK_PIXELS
    return draw(
        scene.render(),
        objects.boxes,
        objects.labels,
        class_names=roidb.class_names if captions else None,
        masks=whole_masks(objects) if with_masks and len(objects) <= _MOST_MASKS else None,
        keypoints=objects.keypoints,
        skeletons=roidb.skeletons if roidb.keypoint_count else None,
        rotated_boxes=objects.rotated_boxes,
        captions=captions,
    )


def fitted(scene: Scene, side: int) -> Scene:
    """With that as its longer side."""
    factor = side / max(scene.width, scene.height)
    return scene.resize(*rounded_size(scene.width * factor, scene.height * factor))


def close_up(scene: Scene, box: Sequence[float], side: int, context: float = _CONTEXT) -> Scene:
    """A square of that side around `box`, moved into the picture as far as it can be."""
    starts, ends = np.sort(np.reshape(box, (2, 2)), axis=0).clip(0, (scene.width, scene.height))
    window = int(min(max(context * (ends - starts).max(), _LEAST_WINDOW), max(scene.width, scene.height)))
    spare = np.subtract((scene.width, scene.height), window)
    left, top = np.where(spare < 0, spare / 2, ((starts + ends - window) / 2).clip(0, spare)).astype(int).tolist()
    if isinstance(image := scene.layers[0].content, ImageFile) and image.may_have_regions:
        inside = max(left, 0), max(top, 0), min(left + window, scene.width), min(top + window, scene.height)
        scene, left, top = window_of(scene, inside), min(left, 0), min(top, 0)
    return scene.crop(left, top, window, window, fill=_BACKDROP).resize(side, side)
