"""Pastes one image's objects onto another by their masks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from ..core.arrays import Flags
from ..geometry import run_lengths
from ..geometry.boxes import IGNORED, OBJECT, areas, iou
from ..geometry.instances import Objects
from ..geometry.keypoints import HIDDEN, Poses, cleaned
from ..geometry.run_lengths import Masks
from ..geometry.view import Rectangle, View
from ..geometry.warp import Warp
from ..images.masks import Cutout, cutout_of
from .mixing import partner_within
from .protocol import Context, Transform
from .scene import Scene

_NEAR = 0.1  # the IoU with a pasted object from which a proposal comes along; Fast R-CNN's background starts there


def _box_as_cutout(objects: Objects, row: int) -> Cutout:
    left, top, right, bottom = np.rint(objects.boxes[row]).astype(int).tolist()
    return Cutout(left, top, np.ones((bottom - top, right - left), bool))


def _remnant(objects: Objects, row: int, cutout: Cutout, kind: int) -> Objects:
    """That object as `cutout`, which has a pixel at least. Its mask's source is only the cutout, which is quick."""
    height, width = cutout.bitmap.shape
    columns, rows = np.flatnonzero(cutout.bitmap.any(axis=0)), np.flatnonzero(cutout.bitmap.any(axis=1))
    box = columns[0], rows[0], columns[-1] + 1, rows[-1] + 1
    masks = Masks.of([run_lengths.encode(cutout.bitmap) if len(objects.masks[row]) else b""])
    view = View((width, height), Warp(-float(cutout.left), -float(cutout.top)), Rectangle(0, 0, width, height))
    own, poses = objects.select([row]), None
    if own.source_poses is not None and (points := own.keypoints) is not None:
        poses = Poses(cleaned(points - np.array([cutout.left, cutout.top, 0], np.float32)), own.source_poses.flips)
    if (turned := own.rotated_boxes) is not None:
        turned[:, :2] -= cutout.left, cutout.top
    alone = Objects.of([box], objects.labels[row], width, height, kind, masks, poses, turned)
    return alone.seen_through((view,), objects.width, objects.height)


def _overlaps(objects: Objects, stencil: Flags) -> Iterator[tuple[int, Cutout, Flags]]:
    """Each row that `stencil` touches, its cutout, and the part of that under it. Without a mask, a box is full."""
    for row in np.flatnonzero(areas(objects.boxes) > 0).tolist():
        cutout = _box_as_cutout(objects, row)
        if len(objects.masks[row]) and stencil[cutout.window].any():
            cutout = cutout_of(objects, row)
        if (under := stencil[cutout.window] & cutout.bitmap).any():
            yield row, cutout, under


def _with_hidden_keypoints(objects: Objects, stencil: Flags) -> Objects:
    """Those that `stencil` covers stay where they are, and are marked as hidden."""
    if (poses := objects.source_poses) is None:
        return objects
    unswapped = objects.moved_points(poses.points)
    columns, rows = np.minimum(unswapped[..., :2].astype(np.int64), (objects.width - 1, objects.height - 1)).T
    points = poses.points.copy()
    points[stencil[rows.T, columns.T] & (unswapped[..., 2] > 0), 2] = HIDDEN
    return replace(objects, source_poses=Poses(points, poses.flips))


def _uncovered(objects: Objects, stencil: Flags) -> Objects:
    """What is left of `objects` once `stencil` covers them."""
    is_whole = np.ones(len(objects), bool)
    remnants = []
    for row, cutout, hidden in _overlaps(objects, stencil):
        is_whole[row] = False
        if (rest := cutout.bitmap ^ hidden).any():
            remnants.append(_remnant(objects, row, cutout._replace(bitmap=rest), objects.kinds[row]))
    return _with_hidden_keypoints(Objects.concatenate([objects.select(is_whole), *remnants]), stencil)


def _carried(objects: Objects, stencil: Flags) -> Iterator[Objects]:
    """What `stencil` brings along of `objects` that were not drawn, as a table's mask brings its plates."""
    for row, cutout, shown in _overlaps(objects, stencil):
        is_mostly_shown = 2 * np.count_nonzero(shown) >= np.count_nonzero(cutout.bitmap)
        kind = IGNORED if objects.kinds[row] == OBJECT and not is_mostly_shown else objects.kinds[row]
        yield _remnant(objects, row, cutout._replace(bitmap=shown), kind)


@dataclass(frozen=True)
class CopyPaste(Transform):
    """Paste some of a second image's objects, by their masks, as torchvision's `SimpleCopyPaste` does.

    As many are drawn as it has, with replacement, which takes about two thirds. The proposals around them come
    along. A covered object loses those pixels, gets its box from what is left, and is dropped if nothing is.
    One that lies within a pasted mask is labelled too; or ignored, if under half of it comes along.

    The roidb must be built with `masks=True`. The second image has been through the same earlier steps, and is
    resized to fit within the first if their sizes differ.
    """

    needs_partners = True
    needs_masks = True

    def __call__(self, scene: Scene, context: Context) -> Scene:
        partner = partner_within(scene, context).tidied()
        objects = partner.objects
        candidates = np.flatnonzero((objects.kinds == OBJECT) & objects.masks.are_present)
        drawn = np.unique(candidates[(context.uniforms(len(candidates)) * len(candidates)).astype(np.int64)])
        stencil = np.zeros((scene.height, scene.width), bool)
        rows = []
        for row in drawn.tolist():
            cutout = cutout_of(objects, row)
            if cutout.bitmap.any():  # a crop may have left only an empty corner of its box
                stencil[cutout.window] |= cutout.bitmap
                rows.append(row)
        if not rows:
            return scene
        others = objects.select(np.setdiff1d(range(len(objects)), rows))
        pasted = Objects.concatenate([objects.select(rows), *_carried(others, stencil)])
        is_near = iou(pasted.boxes, partner.proposals.boxes).max(axis=0) >= _NEAR
        partner = partner.replace(objects=pasted, proposals=partner.proposals.select(is_near), tags=partner.tags[:0])
        return scene.replace(objects=_uncovered(scene.objects, stencil)).blend(partner, stencil)
