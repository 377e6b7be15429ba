"""Renders masks with the same kernels as pixels, so that each lies exactly on its object."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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


class Windows:
    """Upright windows of one size onto a scene, through which masks are cut.

    Args:
        view: how the masks' source appears in the scene.
        warp: from a window to the scene. It holds arrays if there are several windows.
    """

    def __init__(self, view: View, warp: Warp, width: int, height: int) -> None:
        self._view = view
        self._warp = warp
        self._width = width
        self._height = height
        if not view.is_upright:
            return
        # Mirroring last keeps a flipped mask the exact mirror of the other, even where a pixel is half covered.
        self._is_mirrored = view.warp.x_step < 0
        warp = view.warp.then(warp)
        warp = warp.then(mirror(width)) if self._is_mirrored else warp
        left, top, right, bottom = view.bounds or Rectangle(0, 0, *view.source_size)
        transposed = View((0, 0), Warp(warp.y, warp.x, warp.y_step, warp.x_step), Rectangle(top, left, bottom, right))
        self._placements = placements_of(
            transposed, None, height, width, np.size(warp.x) if isinstance(warp.x, np.ndarray) else None
        )

    def _cut_slanted(self, columns: Octets, row: int) -> Flags:
        warp = self._warp
        window = np.column_stack(np.broadcast_arrays(warp.x, warp.y, warp.x_step, warp.y_step))[row]
        view = self._view.then(Warp(*window.tolist()))
        out = np.zeros((1, self._height, self._width), np.uint8)
        coefficients = view.warp.transposed_source().coefficients()
        paint_slanted(columns[:, :, None], coefficients, view.spans(self._width, self._height), out)
        return out[0] >= _HALF

    def cut(self, columns: Octets, rows: Sequence[int] = (0,)) -> Flags:
        """[rows, height, width]: what those windows show of a mask, which is as `run_lengths.expand` gives it."""
        if not self._view.is_upright:
            return np.stack([self._cut_slanted(columns, row) for row in rows])
        out = np.empty((len(rows), 1, self._width, self._height), np.uint8)
        paint(columns[None, :, :, None], self._placements.take(rows, axis=0), out, channel_table(None, 1), False)
        masks = out[:, 0].transpose(0, 2, 1) >= _HALF
        return masks[:, :, ::-1] if self._is_mirrored else masks


def bitmap_of(objects: Objects, row: int) -> Octets:
    """One object's mask over its whole source, transposed."""
    return run_lengths.expand(objects.masks[row], *objects.view_of(row).source_size)


class Cutout(NamedTuple):
    """The part of a scene around one mask."""

    left: int
    top: int
    bitmap: Flags

    @property
    def window(self) -> tuple[slice, slice]:
        """Its rows and columns in the scene."""
        height, width = self.bitmap.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


_NOTHING = Cutout(0, 0, np.zeros((0, 0), bool))


def cutout_of(objects: Objects, row: int) -> Cutout:
    """One object's mask as the scene shows it."""
    view = objects.view_of(row)
    left, top, right, bottom = run_lengths.bounds_of(objects.masks[row], view.source_size[1])
    if not right:
        return _NOTHING
    # Only the mask's surroundings are worked out: its bounds, and a pixel more for the filter's reach.
    around = np.array([(left - 1, top - 1, right + 1, bottom + 1)], np.float32)
    ((x1, y1, x2, y2),) = view.transform_boxes(around, objects.width, objects.height).tolist()
    left, top, right, bottom = int(x1), int(y1), math.ceil(x2), math.ceil(y2)
    if right <= left or bottom <= top:
        return _NOTHING
    window = Windows(view, Warp(left, top), right - left, bottom - top)
    return Cutout(left, top, window.cut(bitmap_of(objects, row))[0])


def paint_mask(objects: Objects, row: int, out: Flags) -> None:
    """Paint one object's mask into `out`, which is of the scene's size and all False."""
    cutout = cutout_of(objects, row)
    out[cutout.window] = cutout.bitmap


def whole_masks(objects: Objects) -> Flags:
    """[objects, H, W] as the scene shows them, without crowds and ignored objects, which must come last."""
    masks = np.zeros((objects.truth_count, objects.height, objects.width), bool)
    for row, mask in enumerate(masks):
        paint_mask(objects, row, mask)
    return masks
