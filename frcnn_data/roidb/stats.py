"""Box-regression statistics: what they are, and how they are gathered once."""

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

import msgspec
import numpy as np

from .. import boxes
from ..core.errors import brief, require
from ..core.kept import kept
from ..core.kernels import Array
from ..core.nested import as_numpy
from ..core.report import log
from ..core.work import progress, spans, thread_map
from .columns import Columns

Linear = TypeVar("Linear")
USUAL_STD = (0.1, 0.1, 0.2, 0.2)
MAX_LOG_GROWTH = math.log(1000 / 16)  # as in Detectron and torchvision
_NO_SPREAD = 1e-4
_Moments = list[list[list[float]]]


class BoxStats:
    """The mean and std of `(dx / w, dy / h, log(gw / w), log(gh / h))`: [4], or [K + 1, 4] with a row a label.

    Methods take NumPy arrays or tensors, and return the same. `rois` are [R, 4], or [R, 5] as in a batch.
    """

    def __init__(self, mean: Any, std: Any) -> None:
        try:
            self.mean, self.std = np.array(mean, np.float64), np.array(std, np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"mean and std must be lists of numbers, not {brief(mean)} and {brief(std)}.") from None
        shaped = self.mean.shape == self.std.shape and self.mean.shape[-1:] == (4,) and self.mean.ndim <= 2
        require(shaped and np.isfinite(self.mean).all(), "mean", mean, "finite, and of std's shape: [4] or [K + 1, 4]")
        require(np.isfinite(self.std).all() and (self.std > 0).all(), "std", std, "positive")

    @classmethod
    def from_weights(cls, x: float, y: float, width: float, height: float) -> "BoxStats":
        """Fixed weights, as Detectron's 10, 10, 5, 5."""
        weights = x, y, width, height
        require(min(weights) > 0, "weights", weights, "positive")
        return cls(np.zeros(4), np.divide(1, weights))

    @classmethod
    def from_dict(cls, numbers: Mapping[str, Any]) -> "BoxStats":
        return cls(numbers["mean"], numbers["std"])

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "std": self.std.tolist()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoxStats) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.mean.tobytes(), self.std.tobytes()))

    def __repr__(self) -> str:
        return f"BoxStats(mean={self.mean.round(4).tolist()}, std={self.std.round(4).tolist()})"

    @property
    def tables(self) -> tuple[Array, Array]:
        """Mean and std with a leading axis, as the kernels take them."""
        return self.mean.reshape(-1, 4), self.std.reshape(-1, 4)

    def _labels(self, labels: Any, count: int) -> Array:
        if self.mean.ndim == 1:
            return np.zeros(count, np.int64)
        require(labels is not None, "labels", labels, "given, as these statistics are per class")
        rows = as_numpy(labels).astype(np.int64)
        fits = rows.shape == (count,) and ((rows >= 0) & (rows < len(self.mean))).all()
        require(fits, "labels", labels, f"{count} labels below {len(self.mean)}")
        return rows

    def encode(self, rois: Any, gt_boxes: Any, labels: Any = None) -> Any:
        """Normalised targets [R, 4] that take each of `rois` to its row of `gt_boxes`."""
        sources, goals = (np.array(as_numpy(values)[:, -4:], np.float32, order="C") for values in (rois, gt_boxes))
        require(sources.shape == goals.shape and goals.shape[1] == 4, "gt_boxes", goals.shape, "[R, 4], as rois are")
        targets = boxes.encode(sources, goals, self._labels(labels, len(sources)), *self.tables)
        return rois.float().new_tensor(targets) if hasattr(rois, "detach") else targets

    def decode(self, deltas: Any, rois: Any, labels: Any = None) -> Any:
        """float32 boxes, shaped as `deltas`: [R, 4] or [R, 4(K + 1)]. Tensors keep their device and gradient."""
        library: Any = np
        if hasattr(deltas, "detach"):
            import torch as library

            deltas = deltas.float()

        def like_deltas(values: Any) -> Any:
            return np.asarray(values, np.float32) if library is np else library.as_tensor(values).to(deltas)

        deltas, rois, (mean, std) = like_deltas(deltas), like_deltas(rois)[:, None, -4:], self.tables
        groups = deltas.shape[1] // 4
        if groups == 1 and len(mean) > 1:
            rows = self._labels(labels, len(deltas))
            mean, std = mean[rows, None], std[rows, None]
        else:
            require(len(mean) in (1, groups), "deltas", tuple(deltas.shape), f"[R, 4] or [R, {4 * len(mean)}]")
        raw = deltas.reshape(len(deltas), groups, 4) * like_deltas(std) + like_deltas(mean)
        sizes = rois[..., 2:] - rois[..., :2]
        centres = rois[..., :2] + sizes * (0.5 + raw[..., :2])
        halves = 0.5 * sizes * library.exp(raw[..., 2:].clip(max=MAX_LOG_GROWTH))
        return library.concatenate([centres - halves, centres + halves], -1).reshape(deltas.shape)

    def fold_into(self, linear: Linear, weights: tuple[float, float, float, float] = (1, 1, 1, 1)) -> Linear:
        """A copy of a trained `torch.nn.Linear`, whose outputs a plain coder with `weights` decodes rightly."""
        import torch

        layer: Any = copy.deepcopy(linear)
        (mean, std), outputs = self.tables, len(layer.weight)
        require(outputs % mean.size == 0 and len(mean) in (1, outputs // 4), "linear", linear, "of 4 outputs a label")
        gain, shift = (
            torch.as_tensor(np.resize(table * weights, outputs), device=layer.weight.device) for table in (std, mean)
        )
        with torch.no_grad():
            bias = shift if layer.bias is None else layer.bias * gain + shift
            layer.bias = torch.nn.Parameter(bias.to(layer.weight.dtype), layer.weight.requires_grad)
            layer.weight.copy_(layer.weight * gain[:, None])
        return layer  # type: ignore[no-any-return]


def _gather_moments(columns: Columns, rows: Array, fg_iou: float) -> Array:
    annotations = columns.offsets, columns.truth_counts, columns.boxes, columns.labels, columns.kinds
    shape = len(columns.meta.class_names), 3, 4

    def of_chunk(chunk: range) -> Array:
        moments, proposals = np.zeros(shape), (columns.proposal_offsets, columns.proposals)
        boxes.add_target_moments(rows[chunk.start : chunk.stop], annotations, proposals, fg_iou, moments)
        return moments

    chunks = spans(len(rows), 1024)  # of a fixed size and summed in order, so the threads' number cannot show
    return sum(progress(thread_map(of_chunk, chunks), "Box statistics", len(chunks)), np.zeros(shape))


def target_moments(columns: Columns, rows: Array, rows_key: str, fg_iou: float) -> tuple[Array, bool]:
    """[labels, (count, sum, sum of squares), 4], and whether this call gathered them.

    They are kept beside the store's arrays, and serve every flip rate and both modes.
    """
    path = columns.version / f"moments-{rows_key}-{fg_iou!r}.json"
    with suppress(OSError, ValueError):  # format 1 kept the bare numbers
        bare = msgspec.json.decode(path.read_bytes(), type=_Moments)
        return np.reshape(bare, (len(columns.meta.class_names), 3, 4)), False
    gathered = []

    def gather() -> _Moments:
        gathered.append(_gather_moments(columns, rows, fg_iou))
        return gathered[0].tolist()

    moments = kept(path, _Moments, gather)
    return np.array(moments), bool(gathered)


def stats_from(moments: Array, flip: float, per_class: bool, warn: bool) -> BoxStats:
    def spread(sums: Array, fallback_mean: Any, fallback_std: Any) -> tuple[Array, Array, Array]:
        count = np.maximum(sums[..., 0, :], 1)
        mean, square = sums[..., 1, :] / count, sums[..., 2, :] / count
        mean[..., 0] *= 1 - 2 * flip  # mirroring changes the sign of dx
        std = np.sqrt(np.maximum(square - mean**2, 0))
        flat = std < _NO_SPREAD
        return np.where(flat, fallback_mean, mean), np.where(flat, fallback_std, std), flat

    mean, std, flat = spread(moments.sum(axis=0), 0.0, USUAL_STD)
    if flat.any() and warn:
        log.warning("Box targets have no spread, as too few proposals are foreground; using std %s.", std.tolist())
    return BoxStats(*spread(moments, mean, std)[:2]) if per_class else BoxStats(mean, std)
