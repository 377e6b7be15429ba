"""Small charts as SVG, with a series for each split."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image

from ..core.arrays import Array, Doubles
from ..roidb.pictures import data_url
from .markup import Element, tag

_WIDTH, _HEIGHT = 360, 170
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, _WIDTH - 12, 8, _HEIGHT - 20  # of the plot within it
_CELLS = 24  # on each side of a map
_RAMP = np.array([(13, 22, 51), (47, 111, 222), (120, 220, 210), (255, 250, 200)])


def _x(share: float) -> float:
    return round(_LEFT + share * (_RIGHT - _LEFT), 1)


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _plot(title: str, marks: list[Element], xs: dict[float, str], ys: dict[float, str]) -> Element:
    """`xs` and `ys` label the axes, by the share of their length."""
    grid = [tag("line", x1=_LEFT, x2=_RIGHT, y1=_y(share), y2=_y(share)) for share in ys]
    texts = [tag("text", text, x=_LEFT - 6, y=_y(share) + 4, text_anchor="end") for share, text in ys.items()]
    texts += [tag("text", text, x=_x(share), y=_BOTTOM + 15, text_anchor="middle") for share, text in xs.items()]
    return tag("svg", *grid, *marks, *texts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)


def histogram(title: str, counts: dict[str, Array], bins: Sequence[str], ticks: dict[float, str]) -> Element:
    """Each split's share in each of `bins`. `ticks` are by place, counted in bins."""
    shares = {split: own / max(own.sum(), 1) for split, own in counts.items()}
    most = max(own.max() for own in shares.values())
    step = next(step for step in (0.02, 0.05, 0.1, 0.25) if most <= 4 * step)
    top = max(math.ceil(most / step), 1) * step
    width = 0.86 / len(bins) / len(shares)
    marks = []
    for number, (split, own) in enumerate(shares.items()):
        for place in np.flatnonzero(own).tolist():
            left = (place + 0.07) / len(bins) + number * width
            height = max(round(_BOTTOM - _y(own[place] / top), 1), 1)
            hint = tag("title", f"{split}, {bins[place]}: {counts[split][place]:,}")
            box = {"x": _x(left), "y": _BOTTOM - height, "width": round(_x(width) - _LEFT, 1), "height": height}
            marks.append(tag("rect", hint, class_=split, fill="currentColor", **box))
    ys = {level / top: f"{level:.0%}" for level in np.arange(0, top + step / 2, step).tolist()}
    return _plot(title, marks, {place / len(bins): text for place, text in ticks.items()}, ys)


def curves(title: str, points: dict[str, Doubles], xs: dict[float, str], ys: dict[float, str]) -> Element:
    """`points` [n, 2] are shares of each axis."""
    marks = []
    for split, own in points.items():
        path = " ".join(f"{_x(x)},{_y(y)}" for x, y in own.tolist())
        marks.append(tag("polyline", points=path, class_=split, fill="none", stroke="currentColor", stroke_width=2))
    return _plot(title, marks, xs, ys)


def heat_map(title: str, points: Array) -> Element:
    """Of `points` [n, 2], which are fractions of their image. Brighter is more."""
    cells = int(np.clip(math.sqrt(len(points) / 4), 4, _CELLS))
    counts = np.histogram2d(points[:, 1], points[:, 0], cells, [(0, 1), (0, 1)])[0]
    levels = counts / max(counts.max(), 1) * (len(_RAMP) - 1)
    pixels = np.dstack([np.interp(levels, range(len(_RAMP)), channel) for channel in _RAMP.T]).astype(np.uint8)
    return tag("img", src=data_url(Image.fromarray(pixels), is_exact=True), alt=title)
