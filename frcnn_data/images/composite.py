"""Paints a stack of layers, one over another, for scenes that the kernel cannot paint in one pass."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..core import stages
from ..core.arrays import Indices, Octets, Pixels
from ..geometry.grid import Box
from ..geometry.view import View
from .adjust import Adjustment, adjust, mix
from .decode import Picture
from .layer import Blend, Layer
from .normalize import channel_table
from .resample import paint
from .slant import fill_spans, paint_slanted

# Two tiles work out their shared edge apart. If it lay on a pixel's centre, their last digits could open a seam.
_NEARLY_HALF = 0.4999


def pixel_box(view: View, width: int, height: int) -> Box:
    """The pixels whose centres an upright view shows."""
    left, top, right, bottom = view.limits(width, height)
    return int(left + _NEARLY_HALF), int(top + _NEARLY_HALF), int(right + _NEARLY_HALF), int(bottom + _NEARLY_HALF)


@lru_cache(64)
def _whole_rows(left: int, right: int, count: int) -> Indices:
    """Kept, as filling one takes two turns at the GIL. Nothing writes to it."""
    return np.full((count, 2), (left, right), np.int64)


class _Region(NamedTuple):
    """Where a layer shows: all of `box`, or at a slant only the `spans` of each row."""

    box: Box
    spans: Indices | None

    @property
    def is_empty(self) -> bool:
        left, top, right, bottom = self.box
        if self.spans is not None:
            return self.spans[:, 0].tobytes() == self.spans[:, 1].tobytes()  # NumPy's own test would drop the GIL
        return left >= right or top >= bottom

    def row_spans(self) -> Indices:
        """From the box's top."""
        if self.spans is not None:
            return self.spans
        left, top, right, bottom = self.box
        return _whole_rows(left, right, bottom - top)


def _squared(view: View) -> View:
    return view.transposed() if view.warp.is_sideways else view


def _region_of(view: View, width: int, height: int) -> _Region:
    view = _squared(view)
    if view.is_upright:
        return _Region(pixel_box(view, width, height), None)
    return _Region((0, 0, width, height), view.spans(width, height))


def _paint_colour(planes: Octets, colour: tuple[int, ...], region: _Region) -> None:
    if region.spans is not None:
        fill_spans(np.array(colour, np.uint8), region.spans, planes)
        return
    left, top, right, bottom = region.box
    if len(set(colour)) == 1:
        planes[:, top:bottom, left:right] = colour[0]
        return
    for plane, level in zip(planes, colour, strict=True):
        plane[top:bottom, left:right] = level


def _paint_picture(planes: Octets, picture: Picture, view: View, region: _Region) -> None:
    if region.spans is not None:
        paint_slanted(picture.pixels, picture.warp_for(view.warp).coefficients(), region.spans, planes)
        return
    if view.warp.is_sideways:
        picture, view = picture.transposed(), view.transposed()
    warp = picture.warp_for(view.warp)
    placement = np.array([(warp.x, warp.y, warp.x_step, warp.y_step, *region.box, *region.box)], np.float64)
    paint(picture.pixels[None], placement, planes[None], channel_table(None, len(planes)), True)


def _paint_blend(planes: Octets, blend: Blend, width: int, height: int) -> None:
    _paint_all(planes, blend.under, width, height)
    over = planes.copy()  # so that `under` stays as it is where `over` has nothing
    _paint_all(over, blend.over, width, height)
    opacity = np.zeros((1, *planes.shape[1:]), np.uint8)
    _paint_all(opacity, [blend.opacity], width, height)
    mix(planes, over, opacity)


def _thumbnail(planes: Octets, box: Box) -> Pixels:
    left, top, right, bottom = box
    step = max(right - left, bottom - top) // 64 | 1
    return planes[:, top:bottom:step, left:right:step].transpose(1, 2, 0).copy()


def _adjust(planes: Octets, region: _Region, adjustments: Sequence[Adjustment], source: Pixels | None) -> None:
    stages.charge("resize")
    adjust(planes, region.box[1], region.row_spans(), adjustments, source)
    stages.charge("colour")


def _shared_adjustments(layers: Sequence[Layer]) -> tuple[Adjustment, ...]:
    """Those of a mosaic's layers, if one call can make them for all. Each call costs a turn at the GIL."""
    first = layers[0].adjustments
    is_shared = len(layers) > 2 and all(layer.adjustments == first for layer in layers)
    return first if is_shared and not any(step.needs_source for step in first) else ()


def _paint_layer(planes: Octets, layer: Layer, region: _Region, width: int, height: int) -> None:
    if region.is_empty:  # and so it is never decoded
        return
    if layer.is_flat:
        return _paint_colour(planes, layer.colour(len(planes)), region)
    if isinstance(layer.content, Blend):
        _paint_blend(planes, layer.content, width, height)
        source = _thumbnail(planes, region.box)
    else:
        stages.charge("resize")
        picture = layer.picture()
        stages.charge("decode")
        _paint_picture(planes, picture, layer.view, region)
        source = picture.pixels
    if layer.adjustments:
        _adjust(planes, region, layer.adjustments, source)


def _paint_all(planes: Octets, layers: Sequence[Layer], width: int, height: int) -> None:
    for layer in layers:
        _paint_layer(planes, layer, _region_of(layer.view, width, height), width, height)


def composite(planes: Octets, layers: Sequence[Layer], width: int, height: int) -> Box:
    """Paint a scene of that size into the top left of `planes` [C, H, W], and 0 where no layer shows.

    Returns the bounds of the layers. Beyond them is padding that came after `Normalize`, which must stay 0.
    """
    regions = [_region_of(layer.view, width, height) for layer in layers]
    bottom_layer = regions[0]
    is_covered = bottom_layer.spans is None and bottom_layer.box == (0, 0, width, height)
    if not is_covered or planes.shape[1:] != (height, width) or isinstance(layers[0].content, Blend):
        planes.fill(0)
    shared = _shared_adjustments(layers) if is_covered else ()
    for layer, region in zip(layers, regions, strict=True):
        _paint_layer(
            planes, Layer(layer.content, layer.view, layer.recolours) if shared else layer, region, width, height
        )
    if shared:
        _adjust(planes, bottom_layer, shared, None)
    lefts, tops, rights, bottoms = zip(*[region.box for region in regions], strict=True)
    return min(lefts), min(tops), max(rights), max(bottoms)
