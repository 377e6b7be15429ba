"""How pixel levels become network inputs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from ..core.arrays import Floats
from ..core.errors import require, require_choice, require_number
from .resample import CHANNEL, FILL, GAIN, MEAN


@dataclass(frozen=True)
class Normalize:
    """`(pixel - mean) / std` for each channel, as float32.

    Args:
        mean: one number, or one for each channel. In a config for labelled images, leaving out `mean` and `std`
            asks for those of the training images.
        std: likewise.
        bgr: whether channels are delivered, and `mean` and `std` are listed, with blue first.
        max_value: what white is on their scale: 1, or 255.
    """

    mean: Sequence[float] = ()
    std: Sequence[float] = ()
    bgr: bool = False
    max_value: float = 1.0

    def __post_init__(self) -> None:
        # Plain tuples of floats, so that equal settings are equal and can be hashed.
        for key, given in (("mean", self.mean), ("std", self.std)):
            values = tuple(require_number(key, value, -np.inf) for value in np.atleast_1d(given).tolist())
            object.__setattr__(self, key, values)
        object.__setattr__(self, "max_value", require_number("max_value", self.max_value, 1e-6))
        require(len(self.mean) in (0, 1, 3), "mean", self.mean, "one number or three")
        require(len(self.std) in ((1, 3) if self.mean else (0,)), "std", self.std, "one number or three, with a mean")
        require(all(value > 0 for value in self.std), "std", self.std, "positive")
        expected = f"within 0 to max_value={self.max_value:g} (for 0 to 255 pixels, set max_value=255)"
        require(all(value <= self.max_value for value in self.mean), "mean", self.mean, expected)


PRESETS = {
    "imagenet": Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "caffe": Normalize((102.9801, 115.9465, 122.7717), (1.0, 1.0, 1.0), bgr=True, max_value=255),
    "unit": Normalize((0.0,), (1.0,)),
}
Normalization = Literal["imagenet", "caffe", "unit"] | Normalize | None


def normalization(setting: object) -> Normalize | None:
    """Check a `normalize` setting. It may also be a `(mean, std)` pair, or `Normalize`'s fields as a dict."""
    if isinstance(setting, str):
        require_choice("normalize", setting, PRESETS)
        return PRESETS[setting]
    if isinstance(setting, dict):
        setting = Normalize(**setting)
    elif isinstance(setting, tuple | list) and len(setting) == 2:
        setting = Normalize(*setting)
    if setting is None or (isinstance(setting, Normalize) and setting.mean):
        return setting
    raise ValueError(f"normalize must be 'imagenet', 'caffe', 'unit', None or Normalize(mean, std), not {setting!r}.")


@lru_cache(maxsize=64)
def channel_table(normalize: Normalize | None, channels: int, fill: tuple[int, ...] = (), apply: bool = True) -> Floats:
    """The kernel's table. Without `apply` it only orders the channels, and leaves the rest to the device."""
    order = slice(None, None, -1 if normalize and normalize.bgr else 1)
    table = np.zeros((4, channels), np.float32)
    table[CHANNEL] = range(channels)[order]
    table[GAIN] = 1
    table[FILL] = fill[order] or 0
    if normalize is not None:
        fits = max(len(normalize.mean), len(normalize.std)) <= channels
        require(fits, "normalize", normalize, "for one channel, as the images are gray")
        if apply:
            table[MEAN] = np.multiply(normalize.mean, 255 / normalize.max_value)
            table[GAIN] = np.divide(normalize.max_value / 255, normalize.std)
    return table
