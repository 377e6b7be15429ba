"""Cuts a window out of a large image's scene, so that no later work depends on the whole one's size."""

import numpy as np

from ..core.arrays import Boxes
from ..geometry import run_lengths
from ..geometry.boxes import OBJECT, areas
from ..geometry.grid import Box
from ..geometry.instances import Objects, Proposals
from ..geometry.keypoints import Poses
from ..geometry.run_lengths import Masks
from ..images.region import Region
from .scene import LEAST_SIDE, Scene


def _masks_within(objects: Objects, box: Box, height: int) -> tuple[Masks | None, Boxes]:
    """And the boxes, of which those that the window cuts are tightened to what shows of their masks."""
    boxes = objects.boxes.copy()
    if not objects.masks.are_present.any():
        return None, boxes
    left, top, right, bottom = box
    size = right - left, bottom - top
    masks = Masks.of([run_lengths.moved(objects.masks[row], height, -left, -top, size) for row in range(len(objects))])
    is_cut = (objects.source_boxes[:, :2] < box[:2]).any(axis=1) | (objects.source_boxes[:, 2:] > box[2:]).any(axis=1)
    for row in np.flatnonzero(is_cut & masks.are_present).tolist():
        bounds = run_lengths.bounds_of(masks[row], size[1])
        boxes[row] = *np.maximum(boxes[row, :2], bounds[:2]), *np.minimum(boxes[row, 2:], bounds[2:])
    return masks, boxes


def _objects_within(shown: Objects, box: Box, height: int, least_shown: float) -> Objects:
    masks, boxes = _masks_within(shown, box, height)
    poses = shown.source_poses
    points = None if poses is None else Poses(shown.moved_points(poses.points), poses.flips)
    objects = Objects.of(
        boxes, shown.labels, shown.width, shown.height, shown.kinds, masks, points, shown.rotated_boxes
    )
    if least_shown:
        # An object that is larger than the window is measured by the most that could show of it.
        sides = np.minimum(shown.source_boxes[:, 2:] - shown.source_boxes[:, :2], (shown.width, shown.height))
        objects = objects.ignoring((areas(shown.boxes) < least_shown * sides.prod(axis=1)) & (shown.kinds == OBJECT))
    return objects.visible(LEAST_SIDE).truths_first()


def window_of(scene: Scene, box: Box, least_shown: float = 0) -> Scene:
    """The part in `box` of a scene that no step has changed. Objects with under `least_shown` left are ignored."""
    left, top, right, bottom = box
    width, height = right - left, bottom - top
    window = Scene.of(Region(scene.layers[0].content, box))  # type: ignore[arg-type]
    if (width, height) == (scene.width, scene.height):
        return scene.replace(layers=window.layers, tile=box)
    objects, proposals = window.objects, window.proposals
    if len(scene.objects) or len(scene.proposals) or scene.objects.has_extras:
        cut = scene.crop(left, top, width, height)
        objects = _objects_within(cut.objects.visible(LEAST_SIDE), box, scene.height, least_shown)
        shown = cut.proposals.visible(LEAST_SIDE)
        proposals = Proposals.of(shown.boxes, width, height, shown.scores, shown.stored_rows)
    return window.replace(objects=objects, proposals=proposals, tags=scene.tags, tile=box)
