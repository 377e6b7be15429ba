"""What `evaluate` returns."""

from dataclasses import dataclass, field
from typing import Literal

from ..core.errors import printable
from .results import Kind

Rules = Literal["coco", "lvis", "voc07", "voc12"]


@dataclass(frozen=True, repr=False)
class Scores:
    """Average precisions and recalls, from 0 to 1. Its dicts leave out whatever has no objects to find.

    Attributes:
        kind: what was scored.
        rules: and by whose rules.
        ap: the mean over classes and over IoUs from 0.5 to 0.95; by VOC's rules, at 0.5 alone.
        ap50: at an IoU of 0.5.
        ap75: at 0.75.
        per_class: `ap` by class name.
        per_size: `ap` for "small", "medium" and "large" objects, which part at 32 and 96 pixels squared. VOC has none.
        per_frequency: by LVIS's rules, `ap` for "rare", "common" and "frequent" classes.
        recall: the share of objects found, averaged as `ap` is; of "all" and of each size.
    """

    kind: Kind
    rules: Rules
    ap: float
    ap50: float
    ap75: float
    per_class: dict[str, float]
    per_size: dict[str, float] = field(default_factory=dict)
    per_frequency: dict[str, float] = field(default_factory=dict)
    recall: dict[str, float] = field(default_factory=dict)

    def __repr__(self) -> str:
        figures = {"AP": self.ap, "AP50": self.ap50, "AP75": self.ap75} | self.per_size | self.per_frequency
        listed = ", ".join(f"{name} {value:.3f}" for name, value in figures.items())
        return printable(f"Scores({self.kind} by {self.rules}'s rules: {listed})")
