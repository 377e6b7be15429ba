"""A user's function of `(sample, rng)` as a step, with a check that it left no labels behind."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import xxhash

from ..core import stages
from ..core.arrays import Boxes, Flags, Pixels
from ..core.errors import require
from ..geometry.boxes import CROWD, IGNORED, OBJECT
from ..images.masks import whole_masks
from .protocol import Context, Transform
from .sample import Sample, corners_of, defer_masks, has_deferred_masks, index_of, sample_of, scene_of
from .scene import Scene

Function = Callable[[Sample, np.random.Generator], Sample | None]
_LINES = 12  # rows, and columns, of an image that are kept to tell whether it moved


def _lines_of(image: Pixels) -> tuple[Pixels, Pixels]:
    height, width = image.shape[:2]
    rows = image[:: height // _LINES + 1].copy()
    columns = image.take(range(0, width, width // _LINES + 1), axis=1)
    return rows, columns.swapaxes(0, 1)


def _has_same_edges(before: Pixels, after: Pixels) -> bool:
    """A change of colours or a cut-out leaves most edges where they were. A move does not."""
    if before.shape != after.shape:
        return False
    first, second = (np.abs(np.diff(lines.astype(np.float32), axis=1)).sum(axis=2).ravel() for lines in (before, after))
    if not (first.size and first.std() and second.std()):  # a blank image does not show whether it moved
        return False
    return bool(np.corrcoef(first, second)[0, 1] > 0.8)


def _have_moved(before: Boxes, after: Boxes, width: int, height: int) -> bool:
    """Whether most boxes are new. Dropping some, clipping them to a smaller image or adding a few is no move."""
    if not (len(before) and len(after)) or np.array_equal(before, after):
        return False
    before, after = (boxes.clip(0, (width, height) * 2).round(2) for boxes in (before, after))
    old = set(map(bytes, before))
    return sum(bytes(box) in old for box in after) < min(len(before), len(after)) / 2


def _were_left(before: Boxes, after: Boxes, width: int, height: int) -> bool:
    """Whether they are unchanged, though any move would change them. A centred box is its own mirror image."""
    is_off_centre = np.abs(before[:, :2] + before[:, 2:] - (width, height)) > 1
    return np.array_equal(before, after) and bool(is_off_centre.all(axis=1).any())


def _are_reordered(before: Boxes, after: Boxes) -> bool:
    # Sums come first, because they differ after nearly any move, and sorting rows is slow.
    if np.array_equal(before, after) or not np.allclose(before.sum(0, float), after.sum(0, float), rtol=0, atol=1e-6):
        return False
    return sorted(map(bytes, before)) == sorted(map(bytes, after))


def _label_bytes(sample: Sample) -> list[bytes]:
    fields = sample.gt_boxes, sample.proposals, sample.crowd_boxes, sample.ignored_boxes
    return [np.asarray(boxes).tobytes() for boxes in fields]


def _extra_bytes(sample: Sample) -> dict[str, bytes]:
    """Of the keypoints and rotated boxes, if there are any."""
    fields = {"gt_keypoints": sample.gt_keypoints, "gt_rotated_boxes": sample.gt_rotated_boxes}
    return {name: np.asarray(rows).tobytes() for name, rows in fields.items() if rows is not None and np.any(rows)}


class _Witness:
    """What a function was given, in just enough detail to tell afterwards what it forgot."""

    def __init__(self, scene: Scene, sample: Sample) -> None:
        self._scene = scene
        self._lines = _lines_of(sample.image)
        self._labels = _label_bytes(sample)
        self._masks_digest: int | None = None
        self._extras = _extra_bytes(sample)

    def make_masks(self) -> Flags:
        masks = whole_masks(self._scene.objects)
        self._masks_digest = xxhash.xxh3_64_intdigest(masks.reshape(-1).data)
        return masks

    def _has_image_moved(self, sample: Sample) -> bool:
        return not all(map(_has_same_edges, self._lines, _lines_of(np.atleast_3d(sample.image))))

    def _were_masks_left(self, sample: Sample) -> bool:
        objects = self._scene.objects
        if not objects.masks.are_present[: objects.truth_count].any():
            return False
        if has_deferred_masks(sample):
            return True
        masks = np.ascontiguousarray(sample.gt_masks)
        return self._masks_digest == xxhash.xxh3_64_intdigest(masks.reshape(-1).data)

    def _extras_left(self, sample: Sample) -> list[str]:
        return [name for name, data in _extra_bytes(sample).items() if self._extras.get(name) == data]

    def _boxes_before_and_after(self, sample: Sample) -> dict[str, tuple[Boxes, Boxes]]:
        objects, proposals = self._scene.objects, self._scene.proposals
        old, new = proposals.boxes, corners_of(sample.proposals)
        if len(new) < len(old):  # the index says which are left
            rows = np.asarray(sample.proposal_index)
            _, old_rows, new_rows = np.intersect1d(index_of(proposals), rows, return_indices=True)
            old, new = old[old_rows], new[new_rows]
        return {
            "gt_boxes": (objects.boxes[objects.kinds == OBJECT], corners_of(sample.gt_boxes)),
            "proposals": (old, new),
            "crowd_boxes": (objects.boxes[objects.kinds == CROWD], corners_of(sample.crowd_boxes)),
            "ignored_boxes": (objects.boxes[objects.kinds == IGNORED], corners_of(sample.ignored_boxes)),
        }

    def check(self, sample: Sample, after: Scene, with_masks: bool) -> None:
        if _label_bytes(sample) != self._labels:  # most functions change only pixels
            self._check_order(sample, with_masks)
            self._check_moves(sample, after, with_masks)

    def _check_moves(self, sample: Sample, after: Scene, with_masks: bool) -> None:
        fields = self._boxes_before_and_after(sample)
        moved = next((name for name, pair in fields.items() if _have_moved(*pair, after.width, after.height)), None)
        if moved is None or not self._has_image_moved(sample):
            return  # at most the labels were changed, as noise on boxes does
        left = [name for name, pair in fields.items() if _were_left(*pair, self._scene.width, self._scene.height)]
        if with_masks and self._were_masks_left(sample):
            left.append("gt_masks")
        if moved == "gt_boxes":
            left += self._extras_left(sample)
        if left:
            names = " and ".join(f"sample.{name}" for name in left)
            raise ValueError(f"An augment function moved the image and {moved}, so it must move {names} too.")

    def _check_order(self, sample: Sample, with_masks: bool) -> None:
        objects, proposals = self._scene.objects, self._scene.proposals
        is_index_left = np.array_equal(sample.proposal_index, index_of(proposals))
        if is_index_left and _are_reordered(proposals.boxes, corners_of(sample.proposals)):
            self._refuse_order(sample, "proposals", "proposal_index")
        truths = objects.boxes[: objects.truth_count]
        if with_masks and _are_reordered(truths, corners_of(sample.gt_boxes)) and self._were_masks_left(sample):
            self._refuse_order(sample, "gt_boxes", "gt_masks")
        if (left := self._extras_left(sample)) and _are_reordered(truths, corners_of(sample.gt_boxes)):
            self._refuse_order(sample, "gt_boxes", left[0])

    def _refuse_order(self, sample: Sample, changed: str, left: str) -> None:
        if not self._has_image_moved(sample):  # a mirror reorders a regular grid too, and rightly
            raise ValueError(f"An augment function reordered sample.{changed}, so it must reorder {left} too.")


@dataclass(frozen=True)
class FunctionStep(Transform):
    function: Function
    runs_other_code = True

    def __call__(self, scene: Scene, context: Context) -> Scene:
        scene = scene.tidied()
        sample = sample_of(scene, context)
        witness = _Witness(scene, sample)
        if context.with_masks:
            defer_masks(sample, witness.make_masks)
        given = sample.image
        result = self.function(sample, context.rng())
        require(isinstance(result, Sample | None), "What an augment function returns", result, "a Sample or None")
        sample = result or sample
        if sample.image is not given:  # it is painted later, and the function may use its buffer again meanwhile
            sample.image = np.array(sample.image, order="C")
        after = scene_of(sample, scene, context)
        witness.check(sample, after, context.with_masks)
        stages.charge("augment")
        return after
