"""Renders masks with the same kernels as pixels, so that each lies exactly on its object."""

import numpy as np

from ..core.arrays import Flags, Octets
from ..geometry import run_lengths
from ..geometry.instances import Objects
from ..geometry.view import Rectangle, View
from ..geometry.warp import Warp, mirror
from .normalize import channel_table
from .render import placements_of
from .resample import paint
from .slant import paint_slanted

_HALF = 128


def _cut_upright(columns: Octets, view: View, width: int, height: int, count: int) -> Flags:
    # Mirroring last keeps a flipped mask the exact mirror of the other, even where a pixel is half covered.
    is_mirrored = bool(np.any(view.warp.x_step < 0))
    warp = view.warp.then(mirror(width, is_mirrored))
    left, top, right, bottom = view.bounds or Rectangle(0, 0, *columns.shape)
    swapped = View(columns.shape, Warp(warp.y, warp.x, warp.y_step, warp.x_step), Rectangle(top, left, bottom, right))
    out = np.empty((count, 1, width, height), np.uint8)
    paint(columns[None, :, :, None], placements_of(swapped, None, height, width, count), out, channel_table(None, 1))
    masks = out[:, 0].transpose(0, 2, 1) >= _HALF
    return masks[:, :, ::-1] if is_mirrored else masks


def _cut_slanted(columns: Octets, view: View, width: int, height: int) -> Flags:
    out = np.zeros((1, height, width), np.uint8)
    paint_slanted(columns[:, :, None], view.warp.transposed_source().coefficients(), view.spans(width, height), out)
    return out[0] >= _HALF


def cut(columns: Octets, view: View, window: Warp, width: int, height: int) -> Flags:
    """What windows onto a scene show of one mask, as [windows, height, width].

    Args:
        columns: the mask over its whole source, transposed, as `run_lengths.expand` gives it.
        view: how that source appears in the scene.
        window: from a window to the scene. It is upright, and holds arrays for several windows.
    """
    if view.is_upright:
        return _cut_upright(columns, view.then(window), width, height, np.size(window.x))
    rows = np.broadcast(window.x, window.y, window.x_step, window.y_step)
    return np.stack([_cut_slanted(columns, view.then(Warp(*row)), width, height) for row in rows])


def bitmap_of(objects: Objects, row: int) -> Octets:
    """One object's mask over its whole source, transposed."""
    return run_lengths.expand(objects.masks[row], *objects.view_of(row).source_size)


def paint_mask(objects: Objects, row: int, out: Flags) -> None:
    """Paint one object's mask into `out`, which is of the scene's size and all False."""
    view = objects.view_of(row)
    parts = run_lengths.rectangles_of(objects.masks[row], view.source_size[1])
    if not len(parts):
        return
    # Only the mask's surroundings are worked out: its bounds, and a pixel more for the filter's reach.
    around = np.concatenate([parts[:, :2].min(axis=0) - 1, parts[:, 2:].max(axis=0) + 1])
    (box,) = view.transform_boxes(around[None], objects.width, objects.height)
    left, top = np.floor(box[:2]).astype(int).tolist()
    right, bottom = np.ceil(box[2:]).astype(int).tolist()
    if right > left and bottom > top:
        out[top:bottom, left:right] = cut(bitmap_of(objects, row), view, Warp(left, top), right - left, bottom - top)[0]


def whole_masks(objects: Objects) -> Flags:
    """[objects, H, W] as the scene shows them, without crowds and ignored objects, which must come last."""
    masks = np.zeros((objects.truth_count, objects.height, objects.width), bool)
    for row, mask in enumerate(masks):
        paint_mask(objects, row, mask)
    return masks
