"""`BoxStats`: what normalises box-regression targets."""

import copy
import math
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from ..core.arrays import Doubles, Labels
from ..core.errors import brief, require
from ..core.nested import as_numpy, beside, is_tensor
from ..geometry import boxes

Linear = TypeVar("Linear")
Values = Any  # a tensor or an array
MAX_LOG_GROWTH = math.log(1000 / 16)  # as in Detectron and torchvision


class BoxStats:
    """The mean and std of the regression targets `(dx / w, dy / h, log(gw / w), log(gh / h))`.

    Its methods take NumPy arrays or tensors, and return the same.

    Args:
        mean: [4], or [K + 1, 4] with a row for each label.
        std: of the same shape, and positive.
    """

    def __init__(self, mean: ArrayLike, std: ArrayLike) -> None:
        try:
            self.mean = np.array(mean, np.float64)
            self.std = np.array(std, np.float64)
        except (TypeError, ValueError):
            raise ValueError(f"mean and std must be lists of numbers, not {brief(mean)} and {brief(std)}.") from None
        is_shaped = self.mean.shape == self.std.shape and self.mean.shape[-1:] == (4,) and self.mean.ndim <= 2
        require(
            is_shaped and np.isfinite(self.mean).all(), "mean", mean, "finite, and of std's shape: [4] or [K + 1, 4]"
        )
        require(np.isfinite(self.std).all() and (self.std > 0).all(), "std", std, "positive")

    @classmethod
    def from_weights(cls, x: float, y: float, width: float, height: float) -> Self:
        """Fixed weights, as Detectron's 10, 10, 5, 5."""
        weights = x, y, width, height
        require(min(weights) > 0, "weights", weights, "positive")
        return cls(np.zeros(4), np.divide(1, weights))

    @classmethod
    def from_dict(cls, numbers: Mapping[str, Any]) -> Self:
        """The reverse of `to_dict`."""
        return cls(numbers["mean"], numbers["std"])

    def to_dict(self) -> dict[str, Any]:
        """`{"mean": [...], "std": [...]}`, as plain JSON."""
        return {"mean": self.mean.tolist(), "std": self.std.tolist()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BoxStats) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.mean.tobytes(), self.std.tobytes()))

    def __repr__(self) -> str:
        return f"BoxStats(mean={self.mean.round(4).tolist()}, std={self.std.round(4).tolist()})"

    @property
    def tables(self) -> tuple[Doubles, Doubles]:
        """Mean and std as [1, 4] or [K + 1, 4]."""
        return self.mean.reshape(-1, 4), self.std.reshape(-1, 4)

    def _labels(self, labels: Values, count: int) -> Labels:
        if self.mean.ndim == 1:
            return np.zeros(count, np.int64)
        require(labels is not None, "labels", labels, "given, as these statistics are per class")
        rows = as_numpy(labels).astype(np.int64)
        fits = rows.shape == (count,) and ((rows >= 0) & (rows < len(self.mean))).all()
        require(fits, "labels", labels, f"{count} labels below {len(self.mean)}")
        return rows

    def encode(self, rois: Values, gt_boxes: Values, labels: Values = None) -> Values:
        """Normalised targets [R, 4]. They are worked out on the CPU.

        Args:
            rois: [R, 4], or [R, 5] as in a batch.
            gt_boxes: [R, 4], the box that each is to become.
            labels: [R], needed with statistics for each class.
        """
        sources, goals = (np.array(as_numpy(values)[:, -4:], np.float32, order="C") for values in (rois, gt_boxes))
        require(sources.shape == goals.shape and goals.shape[1] == 4, "gt_boxes", goals.shape, "[R, 4], as rois are")
        targets = boxes.encode(sources, goals, self._labels(labels, len(sources)), *self.tables)
        return rois.float().new_tensor(targets) if is_tensor(rois) else targets

    def decode(self, deltas: Values, rois: Values, labels: Values = None) -> Values:
        """float32 boxes, shaped as `deltas`. Tensors keep their device and gradient.

        Args:
            deltas: the network's outputs, [R, 4] or [R, 4(K + 1)].
            rois: [R, 4], or [R, 5] as in a batch.
            labels: [R], needed for [R, 4] with statistics for each class.
        """
        library: Any = np
        if is_tensor(deltas):
            import torch as library

            deltas = deltas.float()

        def like_deltas(values: Values) -> Values:
            if library is np:
                return np.asarray(values, np.float32)
            return beside(deltas, values).float()

        deltas = like_deltas(deltas)
        rois = like_deltas(rois)[:, None, -4:]
        mean, std = self.tables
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
        mean, std = self.tables
        outputs = len(layer.weight)
        require(outputs % mean.size == 0 and len(mean) in (1, outputs // 4), "linear", linear, "of 4 outputs a label")
        gain = torch.as_tensor(np.resize(std * weights, outputs), device=layer.weight.device)
        shift = torch.as_tensor(np.resize(mean * weights, outputs), device=layer.weight.device)
        with torch.no_grad():
            bias = shift if layer.bias is None else layer.bias * gain + shift
            layer.bias = torch.nn.Parameter(bias.to(layer.weight.dtype), layer.weight.requires_grad)
            layer.weight.copy_(layer.weight * gain[:, None])
        return layer
