"""`Scene`: one image on its way into a batch, described but not yet decoded."""

from collections.abc import Sequence
from types import EllipsisType
from typing import Any, Self

import msgspec
import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike

from ..core.arrays import Labels, Pixels
from ..core.errors import require
from ..geometry.instances import Objects, Proposals
from ..geometry.view import Rectangle, View
from ..geometry.warp import Number, Warp, mirror
from ..images.image import Image, ImageFile
from ..images.layer import Colour, Layer, Recolour
from ..images.render import render

Fill = int | Sequence[int]  # a grey level, or red, green and blue
_LEAST_SIDE = 1.0  # of what a crop leaves of a box
_NO_OBJECTS = Objects.of((), (), 1, 1)
_NO_PROPOSALS = Proposals.of((), 1, 1)
_NO_TAGS = np.empty(0, np.int64)


def colour_of(fill: Fill, key: str = "fill") -> Colour:
    """Check a colour setting."""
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

        def moved(view: View) -> View:
            return (view.within(self.width, self.height) if looks_beyond else view).then(step)

        layers = tuple([Layer(layer.content, moved(layer.view), layer.recolours) for layer in self.layers])
        objects, proposals = self.objects, self.proposals
        if objects is not _NO_OBJECTS:  # many images at once have no labels to move
            # Labels nearly always share the view of their image, which is then moved only once.
            is_shared = objects.views == (self.layers[-1].view,)
            views = (layers[-1].view,) if is_shared else tuple(map(moved, objects.views))
            other_views = views if proposals.views == objects.views else tuple(map(moved, proposals.views))
            objects = objects.seen_through(views, width, height)
            proposals = proposals.seen_through(other_views, width, height)
        return replace(self, width=width, height=height, layers=layers, objects=objects, proposals=proposals, **changes)

    def reframe_on(self, colour: Colour | None, step: Warp, width: Number, height: Number) -> Self:
        """As `reframe` that looks beyond, onto a backdrop of that colour."""
        scene = self.reframe(step, width, height, looks_beyond=True, is_cut=True)
        if colour is None:
            return scene
        # A backdrop of the same colour from an earlier step would show nothing that the new one does not.
        first = scene.layers[0]
        is_repeated = isinstance(first.content, tuple) and first.content == colour and not first.recolours
        return scene.replace(layers=(Layer(colour, View((width, height))), *scene.layers[is_repeated:]))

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

    def overlay(self, other: "Scene") -> Self:
        """Put a scene of the same size on top, and join their labels. Place it first by `crop` with `fill=None`."""
        fits = (other.width, other.height) == (self.width, self.height)
        require(fits, "The scene to overlay", other, f"{self.width}x{self.height}: place it by `crop` with `fill=None`")
        return replace(
            self,
            layers=(*self.layers, *other.layers),
            objects=Objects.concatenate([self.objects, other.objects]),
            proposals=Proposals.concatenate([self.proposals, other.proposals]),
            tags=np.union1d(self.tags, other.tags),
            is_cut=self.is_cut or other.is_cut,
        )

    def recolour(self, function: Recolour) -> Self:
        """Change the colours of everything so far.

        `function` takes uint8 [H, W, C] and returns a new array of that shape. It is called when the scene is
        painted: on each source image, before any geometry, and on a single pixel for each flat colour.
        """
        layers = (Layer(layer.content, layer.view, (*layer.recolours, function)) for layer in self.layers)
        return self.replace(layers=tuple(layers))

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
        return self.replace(is_sized=True, zoom=1.0, stretch=1.0)

    def tidied(self) -> Self:
        """Without the boxes that crops left under a pixel wide, and with crowds and ignored objects last."""
        objects, proposals = self.objects, self.proposals
        if self.is_cut:
            objects, proposals = objects.visible(_LEAST_SIDE), proposals.visible(_LEAST_SIDE)
        return self.replace(objects=objects.truths_first(), proposals=proposals, is_cut=False)

    @property
    def origin(self) -> Warp | None:
        """The warp from the scene back to its image file. None if it shows other pixels, or several images."""
        images = [layer for layer in self.layers if not isinstance(layer.content, tuple)]
        return images[0].view.warp if len(images) == 1 and isinstance(images[0].content, ImageFile) else None

    def render(self) -> Pixels:
        """Decode and paint it now, as uint8 [H, W, C]. A step that does so costs a second resampling."""
        return render(self.layers, self.width, self.height, self.channels)
