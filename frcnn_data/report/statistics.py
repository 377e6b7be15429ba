"""The report's numbers and charts."""

import math
from itertools import pairwise

import numpy as np

from ..core.arrays import Array
from ..geometry.boxes import OBJECT
from ..roidb.db import RoiDB
from ..roidb.recall import Recall
from ..roidb.summary import Summary
from . import charts
from .markup import Child, Element, figure, folded, table, tag

_CLASSES_UNFOLDED = 25
_LONGEST_BAR = 160  # pixels
_QUARTERS = {share: f"{share:.0%}" for share in (0, 0.25, 0.5, 0.75, 1)}


def _headings(splits: list[str], word: str = "") -> list[Child]:
    return [tag("span", f"{split} {word}".strip(), class_=split) for split in splits]


def _range(spread: dict[str, float]) -> str:
    if not spread or spread["least"] == spread["most"]:
        return f"{spread.get('most', 0):,}"
    return f"{spread['median']:,.10g} ({spread['least']:,} to {spread['most']:,})"


def overview(summaries: dict[str, Summary]) -> Element:
    rows: list[list[Child]] = []
    for title, cell in {
        "Images": lambda own: f"{own.images:,}",
        "Images without objects": lambda own: f"{own.empty_images:,}",
        "Objects": lambda own: f"{own.objects:,}",
        "Crowds; ignored objects": lambda own: f"{own.crowds:,}; {own.ignored:,}",
        "Classes that appear": lambda own: (
            f"{np.count_nonzero([*own.images_by_class.values()]):,} of {len(own.images_by_class):,}"
        ),
        "Small; medium; large objects": lambda own: "; ".join(f"{count:,}" for count in own.objects_by_size.values()),
        "Median objects an image": lambda own: _range(own.objects_per_image),
        "Median proposals an image": lambda own: _range(own.proposals_per_image),
        "Median image width": lambda own: _range(own.widths),
        "Median image height": lambda own: _range(own.heights),
        "Further labels": lambda own: ", ".join(own.extras) or "none",
    }.items():
        rows.append([title, *map(cell, summaries.values())])
    return table(["", *_headings(list(summaries))], rows)


def class_totals(summaries: dict[str, Summary]) -> dict[str, int]:
    """Objects by class, the commonest first; or images, where labels have no boxes."""
    has_boxes = any(own.objects for own in summaries.values())
    counts = [own.objects_by_class if has_boxes else own.images_by_class for own in summaries.values()]
    totals = {name: sum(own.get(name, 0) for own in counts) for own in counts for name in own}
    return dict(sorted(totals.items(), key=lambda pair: -pair[1]))


def _long_tail(summaries: dict[str, Summary], names: list[str]) -> Element:
    counts = {
        split: np.sort([own.images_by_class.get(name, 0) for name in names])[::-1] for split, own in summaries.items()
    }
    decades = max(math.ceil(math.log10(max(own.max(initial=1) for own in counts.values()))), 1)
    ranks = np.linspace(0, 1, len(names))
    points = {
        split: np.column_stack([ranks, np.log10(own.clip(1)) / decades])[own > 0] for split, own in counts.items()
    }
    xs = {share: f"{round(1 + share * (len(names) - 1)):,}" for share in _QUARTERS}
    ys = {decade / decades: f"{10**decade:,}" for decade in range(decades + 1)}
    chart = charts.curves("Images a class", points, xs, ys)
    return tag(
        "div", figure("Images a class", chart, "From each split's commonest class to its rarest"), class_="charts"
    )


def class_counts(summaries: dict[str, Summary], anchors: dict[str, str]) -> list[Element]:
    names = list(class_totals(summaries))
    most = {split: max([1, *own.objects_by_class.values()]) for split, own in summaries.items()}

    def row(name: str) -> list[Child]:
        cells: list[Child] = [tag("a", name, href=f"#{anchors[name]}") if name in anchors else name]
        for split, own in summaries.items():
            count = own.objects_by_class.get(name, 0)
            bar = tag("i", style=f"width:{math.ceil(_LONGEST_BAR * count / most[split])}px")
            cells += [
                tag("span", tag("b", f"{count:,}"), bar, class_=f"bar {split}"),
                f"{own.images_by_class.get(name, 0):,}",
            ]
        return cells

    def counts(chosen: list[str]) -> Element:
        pairs = zip(_headings(list(summaries), "objects"), _headings(list(summaries), "images"), strict=True)
        headings = ["Class", *(heading for pair in pairs for heading in pair)]
        return tag("div", table(headings, list(map(row, chosen))), class_="counts")

    if len(names) <= _CLASSES_UNFOLDED + 5:
        return [counts(names)]
    rest = names[_CLASSES_UNFOLDED:]
    return [
        _long_tail(summaries, names),
        folded(counts(names[:_CLASSES_UNFOLDED]), f"{len(rest):,} more classes", counts(rest)),
    ]


def _by_half_octave(title: str, values: dict[str, Array], least: int, most: int, unit: str = "") -> Element:
    """From 2 ** `least` to 2 ** `most`. What lies beyond counts in the bins at the ends."""
    edges = np.arange(least, most + 0.5, 0.5)
    counts = {split: np.histogram(np.log2(own).clip(least, most), edges)[0] for split, own in values.items()}
    bins = [f"{2**low:.3g} to {2**high:.4g}{unit}" for low, high in pairwise(edges.tolist())]
    powers = range(least, most + 1, 1 + (most - least > 10))
    ticks = {2.0 * (power - least): f"{2**power:,}" if power >= 0 else f"1/{2**-power}" for power in powers}
    return charts.histogram(title, counts, bins, ticks)


def _objects_an_image(roidbs: dict[str, RoiDB]) -> Element:
    every = np.concatenate([roidb.object_counts for roidb in roidbs.values()])
    step = int(np.percentile(every, 99)) // 30 + 1
    count = max(int(np.percentile(every, 99)) // step + 2, 6)
    counts = {
        split: np.bincount((own.object_counts // step).clip(0, count - 1), minlength=count)
        for split, own in roidbs.items()
    }
    bins = [f"{place * step:,}" + f" to {(place + 1) * step - 1:,}" * (step > 1) for place in range(count - 1)]
    ticks = {place + 0.5: f"{place * step:,}" for place in range(0, count - 1, 1 if count < 13 else 5)}
    return charts.histogram("Objects an image", counts, [*bins, f"{(count - 1) * step:,} or more"], ticks)


def box_charts(roidbs: dict[str, RoiDB]) -> Element:
    sides, frames, centres = {}, {}, {}
    for split, roidb in roidbs.items():
        annotations = roidb.annotations()
        is_object = annotations.kinds == OBJECT
        boxes, frames[split] = annotations.boxes[is_object], roidb.sizes[annotations.images[is_object]]
        sides[split] = boxes[:, 2:] - boxes[:, :2]
        centres[split] = (boxes[:, :2] + boxes[:, 2:]) / 2 / frames[split]
    sizes = {split: np.sqrt(own.prod(axis=1)) for split, own in sides.items()}
    shares = {split: own / np.sqrt(frames[split].prod(axis=1)) for split, own in sizes.items()}
    shapes = {split: own[:, 0] / own[:, 1] for split, own in sides.items()}
    largest = max(math.ceil(math.log2(max(own.max(initial=1) for own in sizes.values()))), 8)
    maps = (
        tag("div", charts.heat_map(f"Centres in {split}", own), tag("span", split, class_=split))
        for split, own in centres.items()
    )
    return tag(
        "div",
        figure(
            "Sizes", _by_half_octave("Sizes", sizes, 1, largest, " px"), "The square root of a box's area, in pixels"
        ),
        figure(
            "Sizes in their image", _by_half_octave("Sizes in their image", shares, -8, 0), "The same, over its image's"
        ),
        figure("Shapes", _by_half_octave("Shapes", shapes, -4, 4), "Width over height"),
        figure("Objects an image", _objects_an_image(roidbs), "As a share of the images"),
        figure("Positions", tag("div", *maps, class_="maps"), "Where the boxes' centres lie; brighter is more"),
        class_="charts",
    )


def recall(results: dict[str, Recall]) -> list[Element]:
    first = next(iter(results.values()))
    along = np.linspace(0, 1, len(first.thresholds))
    by_iou = {split: np.column_stack([along, own.recall[-1]]) for split, own in results.items()}
    places = np.log(np.divide(first.counts, first.counts[0])) / math.log(first.counts[-1] / first.counts[0])
    by_count = {split: np.column_stack([places, own.average_recall]) for split, own in results.items()}
    ious = {float(place): f"{iou:g}" for place, iou in zip(along[::2], first.thresholds[::2], strict=True)}
    counts = {float(place): f"{count:,}" for place, count in zip(places, first.counts, strict=True)}
    plots = (
        figure(
            "Recall by IoU",
            charts.curves("Recall by IoU", by_iou, ious, _QUARTERS),
            f"With up to {first.counts[-1]:,} proposals an image",
        ),
        figure(
            "Average recall",
            charts.curves("Average recall", by_count, counts, _QUARTERS),
            "Over IoU 0.5 to 0.95, by proposals an image",
        ),
    )
    rows: list[list[Child]] = []
    for split, own in results.items():
        for row, count in enumerate(own.counts):
            by_size = (sized and sized[row] for sized in own.average_recall_by_size.values())
            values = own.recall[row][0], own.recall[row][4], own.average_recall[row], *by_size
            rows.append(
                [
                    tag("span", f"{split}, {count:,} proposals", class_=split),
                    *("-" if value is None else f"{value:.3f}" for value in values),
                ]
            )
    return [
        tag("div", *plots, class_="charts"),
        table(["", "IoU 0.5", "IoU 0.7", "Average", "Small", "Medium", "Large"], rows),
    ]
