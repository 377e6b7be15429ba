"""Carries keypoints and rotated boxes through another library's pipeline, which knows only plain points."""

import numpy as np

from ..core.arrays import Array, Flags, Floats, Indices
from ..geometry import keypoints, rotated
from .sample import Sample

_PIXEL_CENTRE = 0.5  # those libraries count a point by its pixel, so that a mirror gives `width - 1 - x`
_PROBE = np.array([(0.4, 0.4), (0.6, 0.4), (0.4, 0.6)])  # a clockwise triangle, which shows whether they mirrored


def are_outside(points: Array, height: int, width: int) -> Flags:
    """Which plain `points` are. Ask after every step, since padding may bring back the place of one that was cut."""
    return np.any((points < -_PIXEL_CENTRE) | (points > (width - _PIXEL_CENTRE, height - _PIXEL_CENTRE)), axis=1)


class Points:
    """A sample's keypoints and the corners of its rotated boxes, as `plain` points [P, 2] to give to a pipeline."""

    def __init__(self, sample: Sample, flips: Indices | None) -> None:
        self._labels, self._flips = sample.gt_labels, flips
        self._keypoints, self._rotated = sample.gt_keypoints, sample.gt_rotated_boxes
        parts = [] if self._keypoints is None else [self._keypoints[..., :2]]
        parts += [] if self._rotated is None else [rotated.corners_of(self._rotated).astype(np.float32)]
        own = np.concatenate(parts, axis=1)
        self._shape = own.shape
        probe = _PROBE * sample.image.shape[1::-1]
        self.plain: Floats = np.concatenate([probe, own.reshape(-1, 2)], dtype=np.float32) - _PIXEL_CENTRE

    def restore(self, sample: Sample, moved: Floats, have_left: Flags, rows: Indices) -> None:
        """Put them into the resulting `sample`, whose objects were at `rows`. A point that was lost is NaN."""
        moved = moved + _PIXEL_CENTRE
        (x, y), (other_x, other_y) = moved[1:3] - moved[0]
        is_mirrored = bool(x * other_y < y * other_x)
        points = moved[len(_PROBE) :].reshape(self._shape)[rows]
        if self._keypoints is not None:
            count = self._keypoints.shape[1]
            is_shown = ~have_left[len(_PROBE) :].reshape(self._shape[:2])[rows, :count]
            after = keypoints.cleaned(np.dstack([points[:, :count], self._keypoints[rows, :, 2] * is_shown]))
            sample.gt_keypoints = keypoints.swapped(
                after, self._labels[rows], self._flips, np.full(len(rows), is_mirrored)
            )
        if self._rotated is not None:
            corners = np.nan_to_num(points[:, -4:][:, [1, 0, 3, 2] if is_mirrored else slice(None)]).astype(float)
            bounds, boxes = rotated.bounds_of(corners), sample.gt_boxes
            is_on_box = ((bounds[:, :2] < boxes[:, 2:]) & (bounds[:, 2:] > boxes[:, :2])).all(axis=1)
            is_whole = np.isfinite(points[:, -4:]).all(axis=(1, 2))
            sample.gt_rotated_boxes = (rotated.around(corners) * np.c_[is_on_box & is_whole]).astype(np.float32)
