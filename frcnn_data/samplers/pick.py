"""Which of an image's candidates become its ROIs: the Fast R-CNN quota, and variations on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar, get_args

import numpy as np
from numpy.typing import NDArray

from ..core import seeds
from ..core.arrays import Boxes, Floats, Indices, read_only
from ..core.errors import require, require_int, require_number, require_range
from ..geometry import boxes
from ..transforms.scene import Scene

Kind = TypeVar("Kind")
_JITTER, _FOREGROUND, _BACKGROUND = range(3)  # streams of a pick's seed


@dataclass(frozen=True)
class IntegralHeads:
    """For `pick=`: MultiPathNet's heads. One is drawn for each batch, as `batch.head`.

    Args:
        count: how many heads there are.
        step: head h has foreground from `fg_iou + h * step`, and background below that.
    """

    count: int = 6
    step: float = 0.05

    def __post_init__(self) -> None:
        require_int("count", self.count)
        require_number("step", self.step, 0, 1)


@dataclass(frozen=True)
class JitteredBoxes:
    """For `pick=`: more candidates around each object, so that no proposals are needed.

    Args:
        count: how many for each object.
        sigma: each edge moves by a normal draw of this times the object's size.
    """

    count: int = 32
    sigma: float = 0.25

    def __post_init__(self) -> None:
        require_int("count", self.count)
        require_number("sigma", self.sigma)

    def around(self, truths: Boxes, width: int, height: int, seed: int) -> Boxes:
        """Candidates for the objects `truths` of an image of that size."""
        objects = np.repeat(truths, self.count, axis=0)
        # Box and Muller's way, because NumPy's own normal draws may change with its version.
        radii, angles = seeds.uniforms(seed, 8 * len(objects)).reshape(2, -1, 4)
        normal = np.sqrt(-2 * np.log1p(-radii)) * np.cos(2 * np.pi * angles)
        sides = np.tile(objects[:, 2:] - objects[:, :2], 2)
        moved = (objects + self.sigma * normal * sides).clip(0, (width, height) * 2).astype(np.float32)
        return moved[(moved[:, 2:] - moved[:, :2] >= 1).all(axis=1)]


@dataclass(frozen=True)
class IouBalanced:
    """For `pick=`: background comes evenly from `bins` equal ranges of IoU, as in Libra R-CNN."""

    bins: int = 3

    def __post_init__(self) -> None:
        require_int("bins", self.bins)


@dataclass(frozen=True)
class InstanceBalanced:
    """For `pick=`: foreground comes evenly from each object, as in Libra R-CNN."""


Pick = IntegralHeads | JitteredBoxes | IouBalanced | InstanceBalanced


class Head(NamedTuple):
    fg_iou: float  # where foreground starts
    bg_high: float  # where background ends


class Picked(NamedTuple):
    """One image's candidates, which are `truths` and then `proposals`, and those that became ROIs."""

    truths: Boxes
    proposals: Boxes  # the scene's, then any jittered ones
    best: Floats
    matched: boxes.Matched
    chosen: Indices
    foreground: int  # how many of `chosen`, from the first


def _evenly(pool: Indices, groups: NDArray[np.integer], count: int, seed: int) -> Indices:
    """One from each group in turn, so that groups which run out leave their share to the others."""
    order = seeds.permutation(seed, len(pool))
    order = order[np.argsort(groups[order], kind="stable")]
    grouped = groups[order]
    turns = np.arange(len(pool)) - grouped.searchsorted(grouped)
    tie_breaks = seeds.uniforms(seeds.derive(seed, 0), len(pool))
    return pool[order[np.argsort(turns + tie_breaks, kind="stable")[:count]]]


def _given(kind: type[Kind], picks: Sequence[Pick]) -> Kind | None:
    return next((pick for pick in picks if isinstance(pick, kind)), None)


class Picker:
    """The settings of `RoiSampler` that choose ROIs, checked."""

    def __init__(
        self, quota: int | None, fg_fraction: float, fg_iou: float, bg_iou: tuple[float, float], picks: Sequence[Pick]
    ) -> None:
        self.quota = None if quota is None else require_int("rois_per_image", quota)
        # The nudge keeps 0.29 of 100 from falling a hair short of 29.
        self.fg_quota = int(require_number("fg_fraction", fg_fraction, 0, 1) * (self.quota or 0) + 1e-9)
        fg_iou = require_number("fg_iou", fg_iou, 0.001, 1)
        bg_low, bg_high = require_range("bg_iou", bg_iou, 0, 1)
        require(bg_high <= fg_iou, "bg_iou", bg_iou, f"below fg_iou={fg_iou}")
        self.bg_low = 0.0 if quota is None else bg_low

        names = ", ".join(kind.__name__ for kind in get_args(Pick))
        for pick in picks:
            require(isinstance(pick, Pick), "pick", pick, f"one of {names}")
        require(len({type(pick) for pick in picks}) == len(picks), "pick", picks, "at most one of each kind")
        self.jitter = _given(JitteredBoxes, picks)
        self._by_iou = _given(IouBalanced, picks)
        self._by_object = _given(InstanceBalanced, picks)
        self.heads = [Head(fg_iou, bg_high)]
        if integral := _given(IntegralHeads, picks):
            starts = [round(fg_iou + number * integral.step, 9) for number in range(integral.count)]
            require(starts[-1] <= 1, "pick", integral, "heads whose thresholds stay within 1")
            self.heads = [Head(start, start) for start in starts]

    def pick(self, scene: Scene, head: int, seed: int) -> Picked:
        objects = scene.objects
        annotated, truth_count = objects.boxes, objects.truth_count
        truths = annotated[:truth_count]
        proposals = scene.proposals.boxes
        if self.jitter:
            jittered = self.jitter.around(truths, scene.width, scene.height, seeds.derive(seed, _JITTER))
            proposals = np.concatenate([proposals, jittered])
        best, matched, status = boxes.match(read_only(annotated), objects.kinds, truth_count, read_only(proposals))
        fg_iou, bg_high = self.heads[head]
        bg_low = self.bg_low if truth_count else 0.0  # without objects, every IoU is 0
        foreground, background = boxes.pools(best, status, fg_iou, bg_low, bg_high)
        if self.quota is not None:
            draws = seeds.uniforms(seed, self.quota)
            if self._by_object:
                foreground = _evenly(foreground, matched[foreground], self.fg_quota, seeds.derive(seed, _FOREGROUND))
            else:
                foreground = boxes.choose(foreground, draws[: self.fg_quota])
            if self._by_iou and len(background):
                bins = ((best[background] - bg_low) / (bg_high - bg_low) * self._by_iou.bins).astype(np.int64)
                background = _evenly(background, bins, self.quota - len(foreground), seeds.derive(seed, _BACKGROUND))
            else:
                background = boxes.choose(background, draws[len(foreground) :])
        return Picked(truths, proposals, best, matched, np.concatenate((foreground, background)), len(foreground))
