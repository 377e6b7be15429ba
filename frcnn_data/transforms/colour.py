"""Steps that change colours."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import permutations

import numpy as np

from ..core.arrays import Pixels
from ..core.errors import require_number, require_range
from ..images import adjust
from .protocol import Context, Transform
from .scene import Scene

# In YIQ, brightness is one axis, and saturation and hue are a zoom and a turn of the other two.
_TO_YIQ = np.array([[0.299, 0.587, 0.114], [0.596, -0.274, -0.322], [0.211, -0.523, 0.312]])
_FROM_YIQ = np.round(np.linalg.inv(_TO_YIQ), 9)  # rounded, so that every machine has the same
_CHANNEL_ORDERS = list(permutations(range(3)))


def _jittered(brightness: float, contrast: float, saturation: float, hue: float, pixels: Pixels) -> Pixels:
    import cv2

    if pixels.shape[2] == 1:
        matrix = np.array([[brightness * contrast]])
        luma_weights = np.ones(1)
    else:
        cos, sin = saturation * math.cos(2 * math.pi * hue), saturation * math.sin(2 * math.pi * hue)
        matrix = brightness * contrast * _FROM_YIQ @ np.array([[1, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ _TO_YIQ
        luma_weights = _TO_YIQ[0]
    # Contrast pivots on the whole source's mean, so a crop before or after it gives the same colours.
    mean = brightness * np.dot(cv2.mean(pixels)[: len(matrix)], luma_weights) if contrast != 1 else 0
    offsets = np.full(len(matrix), (1 - contrast) * mean)
    return np.atleast_3d(cv2.transform(pixels, np.column_stack([matrix, offsets])))


@dataclass(frozen=True)
class ColorJitter(Transform):
    """Vary the colours at random, as one colour matrix.

    Args:
        brightness: its factor is within 1 ± this.
        contrast: likewise.
        saturation: likewise.
        hue: the shift is within ± this share of a full turn, up to 0.5.
    """

    brightness: float = 0.2
    contrast: float = 0.2
    saturation: float = 0.2
    hue: float = 0.0

    def __post_init__(self) -> None:
        require_number("brightness", self.brightness, 0, 1)
        require_number("contrast", self.contrast, 0, 1)
        require_number("saturation", self.saturation, 0, 1)
        require_number("hue", self.hue, 0, 0.5)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        brightness = 1 + context.uniform(-1, 1) * self.brightness
        contrast = 1 + context.uniform(-1, 1) * self.contrast
        saturation = 1 + context.uniform(-1, 1) * self.saturation
        hue = context.uniform(-1, 1) * self.hue
        return scene.recolour(partial(_jittered, brightness, contrast, saturation, hue))


@dataclass(frozen=True)
class HsvJitter(Transform):
    """Vary hue, saturation and value at random, as YOLO's recipe does. Any fill so far changes too.

    Args:
        hue: the shift is within ± this share of a full turn, up to 0.5.
        saturation: its factor is within 1 ± this, and the result is clipped.
        value: likewise.
    """

    hue: float = 0.015
    saturation: float = 0.7
    value: float = 0.4

    def __post_init__(self) -> None:
        require_number("hue", self.hue, 0, 0.5)
        require_number("saturation", self.saturation, 0, 1)
        require_number("value", self.value, 0, 1)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        hue = context.uniform(-self.hue, self.hue)
        saturation = 1 + context.uniform(-self.saturation, self.saturation)
        value = 1 + context.uniform(-self.value, self.value)
        return scene.adjust(adjust.hsv(hue, saturation, value))


@dataclass(frozen=True)
class Photometric(Transform):
    """SSD's and RT-DETR's colour distortion, as torchvision's `RandomPhotometricDistort` does it.

    Its parts are brightness, contrast, saturation, hue and a shuffle of the channels, and each one clips. Contrast
    comes before or after the next two, at random, and pivots on the mean of the whole source.

    Args:
        brightness: the range of its factor.
        contrast: likewise.
        saturation: likewise.
        hue: the range of the shift, as a share of a full turn.
        shuffle: whether the channels may be shuffled. Switch it off if colour tells your classes apart.
        probability: of each part.
    """

    brightness: tuple[float, float] = (0.875, 1.125)
    contrast: tuple[float, float] = (0.5, 1.5)
    saturation: tuple[float, float] = (0.5, 1.5)
    hue: tuple[float, float] = (-0.05, 0.05)
    shuffle: bool = True
    probability: float = 0.5

    def __post_init__(self) -> None:
        require_range("brightness", self.brightness, 0, 100)
        require_range("contrast", self.contrast, 0, 100)
        require_range("saturation", self.saturation, 0, 100)
        require_range("hue", self.hue, -0.5, 0.5)
        require_number("probability", self.probability, 0, 1)

    def __call__(self, scene: Scene, context: Context) -> Scene:
        brightness = adjust.brightness(context.uniform(*self.brightness))
        contrast = adjust.contrast(context.uniform(*self.contrast))
        saturation = adjust.saturation(context.uniform(*self.saturation))
        hue = adjust.hsv(context.uniform(*self.hue))
        is_contrast_early = context.uniform() < 0.5
        parts = (
            [brightness, contrast, saturation, hue] if is_contrast_early else [brightness, saturation, hue, contrast]
        )
        if self.shuffle:
            parts.append(adjust.shuffle(*_CHANNEL_ORDERS[int(context.uniform(0, len(_CHANNEL_ORDERS)))]))
        return scene.adjust(*[part for part in parts if context.uniform() < self.probability])
