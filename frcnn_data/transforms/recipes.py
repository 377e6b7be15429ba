"""Whole training recipes, made of the other steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from ..core.errors import require, require_int, require_number
from .affine import Affine
from .colour import HsvJitter, Photometric
from .combine import Compound, During, Maybe, OneOf
from .copy_paste import CopyPaste
from .mixing import MixUp, Mosaic
from .protocol import Resizing, Transform
from .slivers import IgnoreSlivers
from .squares import Letterbox, Stretch, checked_sides
from .zooms import IouCrop, ZoomOut


def _first_plain_epoch(epochs: int | None, plain_epochs: int) -> int | None:
    require_int("plain_epochs", plain_epochs, 0)
    return None if epochs is None else max(require_int("epochs", epochs) - plain_epochs, 0)


def _switching(heavy: list[Transform], plain: list[Transform], epoch: int | None) -> list[Transform]:
    """`heavy` before that epoch, if there is one, and `plain` from it on."""
    if epoch is None:
        return heavy
    before = [During(heavy, stop=epoch)] if heavy and epoch else []
    return [*before, During(plain, start=epoch)] if plain else [*before]


@dataclass(frozen=True)
class YoloRecipe(Compound):
    """Ultralytics' training recipe: a mosaic, a random zoom and shift to a square, and HSV jitter.

    The sampler does the flip. Give it `normalize=None`, for the uint8 that Ultralytics' trainer takes. `like=`
    evaluates with `Letterbox(size)`.

    Args:
        size: the side of the result.
        epochs: how many the training has. With it, the last `plain_epochs` have no mosaic, mixup or copy-paste.
        plain_epochs: see `epochs`. In those, one letterboxed image takes the zoom and shift.
        mosaic: the probability of a mosaic.
        mixup: the probability of blending in a second finished sample.
        copy_paste: the probability of `CopyPaste`, which needs masks.
        degrees: as `Affine`'s.
        translate: likewise.
        scale: likewise.
        shear: likewise.
        hsv: `HsvJitter`'s hue, saturation and value.
    """

    size: int = 640
    epochs: int | None = None
    plain_epochs: int = 10
    mosaic: float = 1.0
    mixup: float = 0.0
    copy_paste: float = 0.0
    degrees: float | tuple[float, float] = 0
    translate: float = 0.1
    scale: tuple[float, float] = (0.5, 1.5)
    shear: float | tuple[float, float] = 0
    hsv: tuple[float, float, float] = (0.015, 0.7, 0.4)

    def __post_init__(self) -> None:
        for key in ("mosaic", "mixup", "copy_paste"):
            require_number(key, getattr(self, key), 0, 1)
        require(
            isinstance(self.hsv, tuple | list) and len(self.hsv) == 3,
            "hsv",
            self.hsv,
            "three amounts: hue, saturation and value",
        )
        self.inner_steps()  # each checks its own settings

    @cached_property
    def _steps(self) -> list[Transform]:
        epoch = _first_plain_epoch(self.epochs, self.plain_epochs)
        letterbox = Letterbox(require_int("size", self.size))
        framing: Transform = Mosaic(self.size) if self.mosaic else letterbox
        if 0 < self.mosaic < 1:
            framing = OneOf([framing, letterbox], weights=[self.mosaic, 1 - self.mosaic])
        chances = (self.copy_paste, CopyPaste()), (self.mixup, MixUp())
        mixing: list[Transform] = [Maybe(probability, step) for probability, step in chances if probability]
        return [
            *_switching([framing], [letterbox], epoch),
            Affine(self.degrees, self.translate, self.scale, self.shear, self.size),
            IgnoreSlivers(),
            *_switching(mixing, [], epoch),
            HsvJitter(*self.hsv),
        ]

    def inner_steps(self) -> Sequence[Transform]:
        return self._steps


@dataclass(frozen=True)
class RtDetrRecipe(Compound):
    """The training recipe of RT-DETR and D-FINE: photometric distortion, a zoom out, an IoU crop and a stretch.

    The sampler does the flip. Give it `normalize="unit"`, as those models take pixels from 0 to 1. `like=` evaluates
    with `Stretch(size)`.

    Args:
        size: the side of the result.
        epochs: how many the training has. With it, the last `plain_epochs` only stretch, to `size`.
        plain_epochs: see `epochs`.
        sizes: sides of which one is drawn for each batch, in place of `size`. RT-DETR has `range(480, 801, 32)`.
    """

    size: int = 640
    epochs: int | None = None
    plain_epochs: int = 1
    sizes: Sequence[int] | None = None

    def __post_init__(self) -> None:
        if self.sizes is not None:
            object.__setattr__(self, "sizes", checked_sides(self.sizes, "sizes"))
        self.inner_steps()  # each checks its own settings

    @cached_property
    def _steps(self) -> list[Transform]:
        stretch = Stretch(require_int("size", self.size))
        heavy = [Photometric(), Maybe(0.5, ZoomOut()), Maybe(0.8, IouCrop()), Stretch(self.sizes or self.size)]
        return _switching(heavy, [stretch], _first_plain_epoch(self.epochs, self.plain_epochs))

    def inner_steps(self) -> Sequence[Transform]:
        return self._steps

    def evaluation_resizing(self, before: Resizing | None) -> Resizing:
        return Stretch(self.size).evaluation_resizing(before)
