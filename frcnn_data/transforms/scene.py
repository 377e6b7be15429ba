"""`Scene`: one image on its way into a batch, described but not yet decoded."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ..core.arrays import Flags, Labels, Pixels
from ..core.errors import require, require_number
from ..geometry.grid import Box
from ..geometry.instances import Objects, Proposals
from ..geometry.view import Rectangle, View
from ..geometry.warp import Number, Warp, mirror
from ..images.adjust import Adjustment
from ..images.image import Decoded, Image, ImageFile
from ..images.layer import Blend, Colour, Layer, Recolour
from ..images.region import Region
from ..images.render import render

Fill = int | Sequence[int]  # a grey level, or red, green and blue
LEAST_SIDE = 1.0  # of what a crop leaves of a box
_NO_OBJECTS = Objects.of((), (), 1, 1)
_NO_PROPOSALS = Proposals.of((), 1, 1)
_NO_TAGS = np.empty(0, np.int64)


def colour_of(fill: Fill, key: str = "fill") -> Colour:
    """Check a colour setting."""
    if type(fill) is int and 0 <= fill <= 255:
        return fill, fill, fill
    levels = list(fill) if isinstance(fill, Sequence | np.ndarray) else [fill] * 3
    require(
        len(levels) == 3 and all(level in range(256) for level in levels), key, fill, "a level from 0 to 255, or three"
    )
    red, green, blue = map(int, levels)
    return red, green, blue


def rounded_size(width: float, height: float) -> tuple[int, int]:
    """To the nearest pixel, and never to nothing."""
    return max(int(width + 0.5), 1), max(int(height + 0.5), 1)


def _whole(side: Number) -> Number:
    if type(side) is int and side > 0:
        return side
    if isinstance(side, np.ndarray) and side.ndim:
        return side.astype(np.int64, copy=False)
    require(side >= 1 and side == int(side), "A scene's width and height", side, "whole numbers of at least 1")
    return int(side)


class Scene(msgspec.Struct, frozen=True, kw_only=True):
    """An image with its labels, as the steps so far have left it. Each method returns a new scene.

    A scene holds no pixels. Its methods only change the description, which is painted once, at the end, however
    many steps there were. Objects, masks and proposals follow every one of them.

    Coordinates are the scene's own: (0, 0) is its top left corner, and (width, height) its bottom right.

    Attributes:
        width: in pixels.
        height: in pixels.
        objects: `boxes` [N, 4], `labels` [N] and `kinds` [N]. One that has left the picture has an empty box,
            until the sampler drops it.
        proposals: `boxes` [M, 4] and `scores` [M].
        layers: images and flat colours, from the bottom up.
        channels: 3, or 1 for gray images.
        tags: labels of the whole image, which have no box.
        zoom: a factor that `ScaleJitter` leaves for the next step that fixes the size.
        stretch: likewise, for width over height.
        is_sized: whether a step has fixed the size, in place of the sampler's `scales` and `max_size`.
        least_canvas: the side to which the batch is padded at least.
        padding: the colour that `crop` pads with. None leaves zeros after normalisation.
    """

    width: Number
    height: Number
    layers: tuple[Layer, ...]
    objects: Objects = _NO_OBJECTS
    proposals: Proposals = _NO_PROPOSALS
    channels: int = 3
    tags: Labels = _NO_TAGS
    zoom: float = 1.0
    stretch: float = 1.0
    is_sized: bool = False
    least_canvas: int = 0
    padding: Colour | None = (0, 0, 0)
    is_cut: bool = False  # whether a box may have left the picture
    is_flipped: Number = False  # whether left and right are swapped
    tile: Box | None = None  # the window of its image that it began as

    @classmethod
    def of(cls, image: Image) -> Self:
        """A whole image, without labels."""
        width, height = size = image.size
        layers = (Layer(image, view := View(size)),)
        objects = replace(_NO_OBJECTS, views=(view,), width=width, height=height)
        proposals = replace(_NO_PROPOSALS, views=(view,), width=width, height=height)
        return cls(
            width=width, height=height, layers=layers, objects=objects, proposals=proposals, channels=image.channels
        )

    def __repr__(self) -> str:
        counts = f"{len(self.layers)} layers, {len(self.objects):,} objects, {len(self.proposals):,} proposals"
        return f"Scene({self.width}x{self.height}: {counts})"

    def replace(self, **changes: Any) -> Self:
        """With other attributes, as in `scene.replace(objects=scene.objects.select(rows))`."""
        scene = replace(self, **changes)
        for old, new in ((self.objects, scene.objects), (self.proposals, scene.proposals)):
            if new is old:
                continue
            if (new.width, new.height) != (scene.width, scene.height) or new.moves not in (None, old.moves):
                raise ValueError(f"{new!r} belong to another scene than {self!r}. Select from this scene's own.")
        return scene

    def reframe(self, step: Warp, width: Number, height: Number, looks_beyond: bool = False, **changes: Any) -> Self:
        """What the other methods come down to. `step` leads from the new frame back to this one.

        It `looks_beyond` if the new frame shows anything that was outside this one, which is then left unpainted.
        """

        known: dict[int, View] = {}  # labels nearly always share the view of their image, which is moved only once

        def moved(view: View) -> View:
            if id(view) not in known:
                known[id(view)] = (view.within(self.width, self.height) if looks_beyond else view).then(step)
            return known[id(view)]

        layers = tuple([layer.moved(moved) for layer in self.layers])
        objects, proposals = self.objects, self.proposals
        if objects is not _NO_OBJECTS:  # many images at once have no labels to move
            objects = objects.seen_through(tuple(map(moved, objects.views)), width, height)
            proposals = proposals.seen_through(tuple(map(moved, proposals.views)), width, height)
        return replace(self, width=width, height=height, layers=layers, objects=objects, proposals=proposals, **changes)

    def reframe_on(self, colour: Colour | None, step: Warp, width: Number, height: Number) -> Self:
        """As `reframe` that looks beyond, onto a backdrop of that colour."""
        scene = self.reframe(step, width, height, looks_beyond=True, is_cut=True)
        if colour is None:
            return scene
        # A backdrop of the same colour from an earlier step would show nothing that the new one does not.
        first = scene.layers[0]
        is_repeated = first.is_flat and first.content == colour and not (first.recolours or first.adjustments)
        return replace(scene, layers=(Layer(colour, View((width, height))), *scene.layers[is_repeated:]))

    def resize(self, width: Number, height: Number) -> Self:
        """Stretch the whole scene to that size, in whole pixels."""
        width, height = _whole(width), _whole(height)
        return self.reframe(Warp(x_step=self.width / width, y_step=self.height / height), width, height)

    def crop(
        self, left: Number, top: Number, width: Number, height: Number, fill: Fill | EllipsisType | None = ...
    ) -> Self:
        """The part of that size from (left, top).

        It may reach outside the scene, which pads: with `fill`, by default black. None leaves the padding unpainted.
        """
        width, height = _whole(width), _whole(height)
        step = Warp(left + 0.0, top + 0.0)
        is_inside = (left >= 0) & (top >= 0) & (left + width <= self.width) & (top + height <= self.height)
        if is_inside.all() if isinstance(is_inside, np.ndarray) else is_inside:
            return self.reframe(step, width, height, is_cut=True)
        colour = self.padding if fill is ... else None if fill is None else colour_of(fill)
        return self.reframe_on(colour, step, width, height)

    def place(self, box: tuple[int, int, int, int], width: int, height: int, fill: Fill | None = 0) -> Self:
        """Resize it into `box`, which is (left, top, right, bottom), of a new scene of that size.

        The box may overhang. The rest is `fill`, or is left unpainted if that is None.
        """
        left, top, right, bottom = box
        x_step, y_step = self.width / _whole(right - left), self.height / _whole(bottom - top)
        step = Warp(-left * x_step, -top * y_step, x_step, y_step)
        width, height = _whole(width), _whole(height)
        if left <= 0 and top <= 0 and right >= width and bottom >= height:
            return self.reframe(step, width, height, is_cut=True)
        return self.reframe_on(None if fill is None else colour_of(fill), step, width, height)

    def flip(self, vertical: bool = False, where: Number = True) -> Self:
        """Swap left and right, or top and bottom; but only `where` that is true."""
        if vertical:
            step = mirror(self.height, where)
            return self.reframe(Warp(y=step.x, y_step=step.x_step), self.width, self.height)
        return self.reframe(mirror(self.width, where), self.width, self.height, is_flipped=self.is_flipped ^ where)

    def warp(self, matrix: ArrayLike, width: int, height: int, fill: Fill | None = 0) -> Self:
        """Any affine map, into a scene of that size.

        Args:
            matrix: 2 x 3 or 3 x 3. It takes a point (x, y, 1) of this scene to its place in the new one.
            width: of the new scene.
            height: of the new scene.
            fill: the colour where nothing of this scene lands: a grey level, or (red, green, blue).
        """
        colour = None if fill is None else colour_of(fill)
        return self.reframe_on(colour, Warp.from_matrix(matrix), _whole(width), _whole(height))

    def cover(self, left: float, top: float, width: float, height: float, fill: Fill = 0) -> Self:
        """Paint a rectangle over the picture. The labels stay as they are."""
        area = View((self.width, self.height), bounds=Rectangle(left, top, left + width, top + height))
        return self.replace(layers=(*self.layers, Layer(colour_of(fill), area)))

    def _joined(self, others: Sequence["Scene"], layers: tuple[Layer, ...]) -> Self:
        for other in others:
            if (other.width, other.height) != (self.width, self.height):
                raise ValueError(f"{other!r} must be {self.width}x{self.height}: `place` it first, with `fill=None`.")
        scenes: list[Scene] = [self, *others]
        tags = [scene.tags for scene in scenes if len(scene.tags)]
        return replace(
            self,
            layers=layers,
            objects=Objects.concatenate([scene.objects for scene in scenes]),
            proposals=Proposals.concatenate([scene.proposals for scene in scenes]),
            tags=np.unique(np.concatenate(tags)) if tags else self.tags,
            is_cut=any(scene.is_cut for scene in scenes),
        )

    def overlay(self, *others: "Scene") -> Self:
        """Put scenes of the same size on top, and join their labels. `place` them first, with `fill=None`."""
        return self._joined(others, self.layers + tuple([layer for other in others for layer in other.layers]))

    def blend(self, other: "Scene", opacity: float | Flags) -> Self:
        """Mix in a scene of the same size, and join their labels.

        `opacity` is its share of each pixel, from 0 to 1; or bool [H, W], true where it replaces this one.
        """
        whole = View((self.width, self.height))
        if isinstance(opacity, np.ndarray):
            shape = self.height, self.width
            require(opacity.dtype == bool and opacity.shape == shape, "opacity", opacity.shape, f"bool {shape}")
            stencil = Layer(Decoded(np.multiply(opacity[..., None], 255, dtype=np.uint8, order="C")), whole)
        else:
            stencil = Layer(colour_of(round(255 * require_number("opacity", opacity, 0, 1))), whole)
        return self._joined([other], (Layer(Blend(self.layers, other.layers, stencil), whole),))

    def recolour(self, function: Recolour) -> Self:
        """Change the colours of everything so far.

        `function` takes uint8 [H, W, C] and returns a new array of that shape. It is called when the scene is
        painted: on each source image, before any geometry, and on a single pixel for each flat colour.
        """
        return replace(self, layers=tuple([layer.recoloured(function) for layer in self.layers]))

    def adjust(self, *adjustments: Adjustment) -> Self:
        """As `recolour`, for the package's own colour steps, which run on the painted pixels."""
        return replace(self, layers=tuple([layer.adjusted(adjustments) for layer in self.layers]))

    @property
    def stretched_size(self) -> tuple[Number, Number]:
        """Width and height with `stretch` applied, not rounded. The area is the same."""
        root = self.stretch**0.5
        return self.width * root, self.height / root

    def zoomed(self) -> Self:
        """Resized by `zoom` and `stretch`, which uses them up."""
        if self.zoom == self.stretch == 1:
            return self
        width, height = self.stretched_size
        return self.resize(*rounded_size(width * self.zoom, height * self.zoom)).replace(zoom=1.0, stretch=1.0)

    def sized(self) -> Self:
        """End a step that fixes the size. It drops `zoom` and `stretch`, so heed them first, as `zoomed` does."""
        return replace(self, is_sized=True, zoom=1.0, stretch=1.0, least_canvas=0)

    def tidied(self) -> Self:
        """Without the boxes that crops left under a pixel wide, and with crowds and ignored objects last."""
        objects, proposals = self.objects, self.proposals
        if self.is_cut:
            objects, proposals = objects.visible(LEAST_SIDE), proposals.visible(LEAST_SIDE)
        return self.replace(objects=objects.truths_first(), proposals=proposals, is_cut=False)

    @property
    def origin(self) -> Warp | None:
        """The warp from the scene back to its image file. None if it shows other pixels, or several images."""
        images = [layer for layer in self.layers if not layer.is_flat]
        if len(images) != 1:
            return None
        content, warp = images[0].content, images[0].view.warp
        if isinstance(content, Region):
            return Warp(content.box[0] + 0.0, content.box[1] + 0.0).then(warp)
        return warp if isinstance(content, ImageFile) else None

    def render(self) -> Pixels:
        """Decode and paint it now, as uint8 [H, W, C]. A step that does so costs a second resampling."""
        return render(self.layers, self.width, self.height, self.channels)
