"""The renderer, which runs last: it decodes a scene's layers and paints them, resampling each source once."""

from collections.abc import Sequence

import numpy as np

from ..core import stages
from ..core.arrays import Doubles, Pixels
from ..geometry.view import View
from ..geometry.warp import Number, Warp
from .canvas import Canvas
from .composite import composite, pixel_box
from .image import Decoded, ImageFile
from .layer import Layer
from .resample import CONTENT, FRAME, PLACEMENT_SIZE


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
    # A pixel belongs to a rectangle if its centre does.
    if count is None:
        left, top, right, bottom = map(round, frame)
        corners = *map(round, content), left, top, min(right, width), min(bottom, height)
        return np.array([(warp.x, warp.y, warp.x_step, warp.y_step, *corners)], np.float64)
    rows = np.empty((count, PLACEMENT_SIZE))
    for column, value in enumerate((warp.x, warp.y, warp.x_step, warp.y_step, *content, *frame)):
        rows[:, column] = value
    np.rint(rows[:, CONTENT:], out=rows[:, CONTENT:])
    np.minimum(rows[:, FRAME + 2], width, out=rows[:, FRAME + 2])
    np.minimum(rows[:, FRAME + 3], height, out=rows[:, FRAME + 3])
    return rows


def _is_one_pass(layers: Sequence[Layer], width: int, height: int) -> bool:
    """Whether they are one upright image, perhaps on a flat backdrop: the kernel paints that straight into a batch."""
    top = layers[-1]
    if len(layers) > 2 or not top.is_image or top.adjustments or not top.view.is_upright:
        return False
    if len(layers) == 1:
        return True
    if not layers[0].is_flat or not layers[0].view.is_upright:
        return False
    outer, inner = (pixel_box(layer.view, width, height) for layer in layers)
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
        planes = canvas.planes_for(slot)
        canvas.put_planes(slot, planes, composite(planes, layers, width, height))
    stages.charge("resize")


def render(layers: Sequence[Layer], width: int, height: int, channels: int) -> Pixels:
    """A scene's pixels as a new array [H, W, C]."""
    first = layers[0]
    is_unmoved = first.view == View((width, height))
    if len(layers) == 1 and first.is_image and is_unmoved and not first.adjustments:
        pixels = first.picture().pixels
        is_own = isinstance(first.content, ImageFile) and first.content.reuse is None
        return pixels if is_own else pixels.copy()
    canvas = Canvas(np.empty, (1, channels, height, width), None)
    paint_layers(canvas, 0, layers, width, height)
    return np.stack(list(canvas.array[0]), axis=-1)


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    """Antialiased bilinear, as a batch's images are."""
    image = Decoded(pixels)
    warp = Warp(x_step=image.size[0] / width, y_step=image.size[1] / height)
    return render([Layer(image, View(image.size, warp))], width, height, image.channels)
