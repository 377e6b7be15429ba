"""Keypoints as files list them, and the `flip_pairs` setting."""

from collections.abc import Iterable, Sequence
from numbers import Integral

import numpy as np

from ..core.arrays import Floats
from ..core.errors import brief, require
from ..core.report import Report
from ..geometry.keypoints import MAX_KEYPOINTS, FlipPairs, Skeleton
from .table import Annotations


def _triples(numbers: object) -> Floats | None:
    try:
        points = np.array(numbers, np.float32).reshape(-1, 3)
    except (TypeError, ValueError, OverflowError):
        return None
    return points if len(points) <= MAX_KEYPOINTS else None


def add_keypoints(table: Annotations, given: Iterable[tuple[int, object]], report: Report) -> None:
    """Give rows of `table.objects` their `x, y, visibility` numbers. A class without a skeleton gets a numbered one."""
    objects, skeletons = table.objects, table.skeletons
    found = {}
    for row, numbers in given:
        if not numbers or objects.classes[row] < 0 or objects.image[row] < 0:
            continue
        name, points = table.class_names[objects.classes[row]], _triples(numbers)
        if points is not None and name not in skeletons:
            skeletons[name] = Skeleton.of([str(number) for number in range(len(points))])
        if points is not None and len(points) == len(skeletons[name].names):
            found[row] = points
        elif points is None or points.any():  # some tools fill in zeros, of any length
            count = len(skeletons[name].names) if name in skeletons else f"up to {MAX_KEYPOINTS:,}"
            report.error(
                f"{table.label(objects.image[row])}: keypoints must be x, y and a visibility for each of the {count} "
                f"points of {name!r}, not {brief(numbers)}. keypoints=False leaves them all out."
            )
    table.skeletons = {name: skeleton for name, skeleton in skeletons.items() if len(skeleton.names) <= MAX_KEYPOINTS}
    most = max((len(skeleton.names) for skeleton in table.skeletons.values()), default=0)
    objects.keypoints = np.zeros((len(objects), most, 3), np.float32)
    for row, points in found.items():
        objects.keypoints[row, : len(points)] = points


def checked_pairs(pairs: FlipPairs | None) -> FlipPairs | None:
    """The `flip_pairs` setting."""
    if pairs is None:
        return None

    def is_pair(pair: object) -> bool:
        points = pair if isinstance(pair, tuple | list) else ()
        return len(points) == 2 and all(isinstance(point, str | Integral) for point in points)

    expected = "a list of pairs of keypoints' names or numbers"
    require(isinstance(pairs, Sequence) and all(map(is_pair, pairs)), "flip_pairs", pairs, expected)
    return [(first, second) for first, second in pairs]


def skeletons_by_label(table: Annotations, pairs: FlipPairs | None) -> list[Skeleton | None]:
    """With `pairs` in place of the files' own flips. It is empty if no class has keypoints."""
    skeletons = table.skeletons
    if pairs is not None and skeletons:
        for pair in pairs:
            names = next(iter(skeletons.values())).names
            is_known = any(skeleton.rows_of(pair) for skeleton in skeletons.values())
            require(is_known, "flip_pairs", pair, f"pairs of {brief(names, 200)}, or of their numbers from 0")
        skeletons = {name: skeleton.with_pairs(pairs) for name, skeleton in skeletons.items()}
    return [None, *map(skeletons.get, table.class_names)] if skeletons else []
