"""The renderer, which runs last: it decodes a scene's layers and paints them, resampling each source once."""

from collections.abc import Sequence

import numpy as np

from ..core import stages
from ..core.arrays import Doubles, Octets, Pixels
from ..geometry.view import Rectangle, View
from ..geometry.warp import IDENTITY, Number, Warp
from .canvas import Canvas
from .decode import Picture
from .image import Decoded
from .layer import Layer
from .resample import CONTENT, FRAME, PLACEMENT_SIZE
from .slant import paint_slanted


def placements_of(
    view: View, backdrop: View | None, width: Number, height: Number, count: int | None = None
) -> Doubles:
    """The kernel's row for a scene of one upright image, on a flat `backdrop` that contains it, if any.

    With `count`, the views and sizes may hold arrays, and there is a row for each of so many scenes.
    """
    warp = view.warp
    if view.bounds is None and count is None:  # by far the commonest
        whole = 0, 0, width, height
        return np.array([(warp.x, warp.y, warp.x_step, warp.y_step, *whole, *whole)], np.float64)
    content = view.rectangle(width, height)
    frame = content if backdrop is None else backdrop.rectangle(width, height)
    rows = np.empty((count or 1, PLACEMENT_SIZE))
    for column, value in enumerate((warp.x, warp.y, warp.x_step, warp.y_step, *content, *frame)):
        rows[:, column] = value
    np.rint(rows[:, CONTENT:], out=rows[:, CONTENT:])  # a pixel belongs to a rectangle if its centre does
    np.minimum(rows[:, FRAME + 2], width, out=rows[:, FRAME + 2])
    np.minimum(rows[:, FRAME + 3], height, out=rows[:, FRAME + 3])
    return rows


def _pixel_box(rectangle: Rectangle, width: int, height: int) -> tuple[int, int, int, int]:
    left, top, right, bottom = np.clip(np.rint(rectangle), 0, (width, height) * 2).astype(int).tolist()
    return left, top, right, bottom


def _upright_planes(picture: Picture, warp: Warp, width: int, height: int) -> Octets:
    canvas = Canvas(np.empty, (1, picture.pixels.shape[2], height, width), None)
    canvas.paint_picture(0, picture, placements_of(View((0, 0), warp), None, width, height))
    return canvas.array[0]


def _paint_over(planes: Octets, layer: Layer, width: int, height: int) -> None:
    """Paint one layer where it shows, leaving the rest of `planes` as it is."""
    view = layer.view
    if isinstance(layer.content, tuple):
        dot = np.array([[layer.colour(len(planes))]], np.uint8)
        if view.is_upright:
            left, top, right, bottom = _pixel_box(view.rectangle(width, height), width, height)
            planes[:, top:bottom, left:right] = dot.transpose(2, 0, 1)
        else:
            paint_slanted(dot, IDENTITY.coefficients(), view.spans(width, height), planes)
        return
    picture = layer.picture()
    stages.charge("decode")
    if view.is_upright:
        left, top, right, bottom = _pixel_box(view.rectangle(width, height), width, height)
        part = view.warp.then(Warp(left, top))
        planes[:, top:bottom, left:right] = _upright_planes(picture, part, right - left, bottom - top)
    else:
        coefficients = view.warp.coefficients()
        coefficients[:, 2] += picture.x_shift, picture.y_shift
        paint_slanted(picture.pixels, coefficients / picture.reduction, view.spans(width, height), planes)
    stages.charge("resize")


def _is_one_pass(layers: Sequence[Layer], width: int, height: int) -> bool:
    """Whether they are one upright image, perhaps on a flat backdrop: the kernel paints that straight into a batch."""
    top = layers[-1]
    if len(layers) > 2 or isinstance(top.content, tuple) or not top.view.is_upright:
        return False
    if len(layers) == 1:
        return True
    if not isinstance(layers[0].content, tuple) or not layers[0].view.is_upright:
        return False
    outer, inner = (_pixel_box(layer.view.rectangle(width, height), width, height) for layer in layers)
    return outer[0] <= inner[0] and outer[1] <= inner[1] and outer[2] >= inner[2] and outer[3] >= inner[3]


def paint_layers(canvas: Canvas, slot: int, layers: Sequence[Layer], width: int, height: int) -> None:
    """Paint a scene of that size into the top left of a slot. The rest of the slot is 0."""
    if _is_one_pass(layers, width, height):
        image = layers[-1]
        backdrop = layers[0] if len(layers) == 2 else None
        picture = image.picture()
        stages.charge("decode")
        placement = placements_of(image.view, backdrop.view if backdrop else None, width, height)
        canvas.paint_picture(slot, picture, placement, backdrop.colour(canvas.channels) if backdrop else ())
    else:
        planes = np.zeros(canvas.array.shape[1:], np.uint8)
        for layer in layers:
            _paint_over(planes, layer, width, height)
        # Beyond all the layers is padding that came after `Normalize`, which stays 0.
        whole = Rectangle(0, 0, width, height)
        shown = np.array([layer.view.rectangle(width, height) if layer.view.is_upright else whole for layer in layers])
        frame = Rectangle(*shown[:, :2].min(axis=0), *shown[:, 2:].max(axis=0))
        canvas.put_planes(slot, planes, _pixel_box(frame, width, height))
    stages.charge("resize")


def render(layers: Sequence[Layer], width: int, height: int, channels: int) -> Pixels:
    """A scene's pixels as a new array [H, W, C]."""
    first = layers[0]
    if len(layers) == 1 and not isinstance(first.content, tuple):
        is_unmoved = first.view == View(first.content.size) and first.content.size == (width, height)
        if is_unmoved:
            pixels = first.picture().pixels
            return pixels.copy() if isinstance(first.content, Decoded) else pixels
    canvas = Canvas(np.empty, (1, channels, height, width), None)
    paint_layers(canvas, 0, layers, width, height)
    return np.stack(list(canvas.array[0]), axis=-1)


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    """Antialiased bilinear, as a batch's images are."""
    image = Decoded(pixels)
    warp = Warp(x_step=image.size[0] / width, y_step=image.size[1] / height)
    return render([Layer(image, View(image.size, warp))], width, height, image.channels)
