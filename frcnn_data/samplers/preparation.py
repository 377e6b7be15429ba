"""How a picture is sized, padded and normalised. It needs no roidb, so inference repeats it exactly."""

from collections.abc import Sequence
from dataclasses import asdict
from types import EllipsisType
from typing import NamedTuple, Self

from ..core.description import Description
from ..core.errors import require, require_int, several
from ..images.canvas import Allocate, Canvas
from ..images.normalize import Normalization, Normalize, normalization
from ..images.render import paint_layers
from ..transforms.protocol import Context, Resizing, Transform
from ..transforms.scene import Scene, rounded_size
from ..transforms.squares import square_from
from .tiles import Tiles

SCALES = (600,)
MAX_SIZE = 1000
PAD_MULTIPLE = 1
NORMALIZE: Normalization = "imagenet"


def round_up(side: int, multiple: int) -> int:
    return -(-side // multiple) * multiple


class Preparation(NamedTuple):
    """Those settings of `ImageSampler`, checked. A `square` takes the place of `scales` and `max_size`."""

    scales: tuple[int, ...]
    max_size: int | None
    pad_multiple: int
    normalize: Normalize | None
    tiles: Tiles | None
    square: Transform | None = None

    @classmethod
    def of(
        cls,
        scales: int | Sequence[int] | None,
        max_size: int | EllipsisType | None,
        pad_multiple: int,
        normalize: Normalization,
        tiles: Tiles | None,
    ) -> Self:
        require(isinstance(tiles, Tiles | None), "tiles", tiles, "Tiles(size, overlap) or None")
        sides = tuple(require_int("scales", scale) for scale in several(scales))
        require(sides or scales is None, "scales", scales, "at least one size, or None")
        if max_size is ...:
            max_size = MAX_SIZE if sides else None
        longest = None if max_size is None else require_int("max_size", max_size)
        sides, longest = ((), None) if tiles else (sides, longest)
        return cls(sides, longest, require_int("pad_multiple", pad_multiple), normalization(normalize), tiles)

    @classmethod
    def like(
        cls,
        model: Description,
        train: bool = False,
        scales: int | Sequence[int] | EllipsisType | None = ...,
        max_size: int | EllipsisType | None = ...,
        pad_multiple: int | EllipsisType = ...,
        normalize: Normalization | EllipsisType = ...,
        tiles: Tiles | EllipsisType | None = ...,
    ) -> Self:
        """What is left out comes from the description of a `model`'s training sampler."""
        if tiles is ...:
            own_tiles = {key: value for key, value in (model.get("tiles") or {}).items() if key != "type"}
            tiles = Tiles(**own_tiles) if own_tiles and scales is ... and max_size is ... else None
        if tiles:
            scales = max_size = ...
        square = square_from(model.get("square"), scales) if scales is not None and max_size is ... else None
        if max_size is ... and scales is not None:  # asking for the images' own size asks for no cap either
            max_size = model.get("max_size", ...)
        if scales is ...:
            scales = model.get("scales", SCALES)
            scales = max(scales) if isinstance(scales, Sequence) and not train else scales
        pad_multiple = model.get("pad_multiple", PAD_MULTIPLE) if pad_multiple is ... else pad_multiple
        normalize = model.get("normalize", NORMALIZE) if normalize is ... else normalize
        if tiles and not model.get("tiles"):
            return cls.of(scales, max_size, pad_multiple, normalize, tiles)
        require(isinstance(tiles, Tiles | None), "tiles", tiles, "Tiles(size, overlap) or None")
        # If the model's own tiles were resized by a step, these are too.
        return cls.of(scales, max_size, pad_multiple, normalize, None)._replace(tiles=tiles, square=square)

    @property
    def resizing(self) -> Resizing:
        return (self.square and self.square.evaluation_resizing(None)) or Resizing(self.scales, self.max_size)

    def described(self, resizing: Resizing) -> dict[str, object]:
        """For `like`, if evaluation is to resize so."""
        optional = {"square": resizing.square, "tiles": self.tiles}
        return {
            "scales": resizing.scales or None,
            "max_size": resizing.max_size,
            **{key: value for key, value in optional.items() if value},
            "pad_multiple": self.pad_multiple,
            "normalize": self.normalize and asdict(self.normalize),
        }

    def resized(self, scene: Scene, draw: float = 0, batch_seed: int = 0) -> Scene:
        """A scene whose size no step has fixed. `draw` chooses among the scales."""
        if self.square:
            return self.square(scene, Context(0, batch_seed=batch_seed))
        width, height = scene.stretched_size
        factor = scene.zoom
        if self.scales:
            factor *= self.scales[int(draw * len(self.scales))] / min(width, height)
        if self.max_size:
            factor = min(factor, self.max_size / max(width, height))
        scene = scene.resize(*rounded_size(width * factor, height * factor))
        return scene.replace(least_canvas=self.tiles.size) if self.tiles and not self.scales else scene

    def painted(self, scenes: Sequence[Scene], allocate: Allocate) -> Canvas:
        """This is where the images are decoded."""
        least = max([scene.least_canvas for scene in scenes])
        height = round_up(max(least, *[scene.height for scene in scenes]), self.pad_multiple)
        width = round_up(max(least, *[scene.width for scene in scenes]), self.pad_multiple)
        canvas = Canvas(allocate, (len(scenes), 3, height, width), self.normalize)
        for slot, scene in enumerate(scenes):
            paint_layers(canvas, slot, scene.layers, scene.width, scene.height)
        return canvas
