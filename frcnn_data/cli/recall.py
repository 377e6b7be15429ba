"""`frcnn-data recall`."""

import tempfile
from argparse import Namespace
from dataclasses import asdict, replace

from ..config.loaders import create_data
from ..config.settings import Settings
from ..core.errors import DataError, extra_needed, printable
from ..core.files import refuse_to_replace
from ..roidb.db import RoiDB
from ..roidb.recall import COUNTS, Recall, measure_recall
from .common import as_roidb, chosen, inputs_of, say, say_json, say_table, settings_of


def _say(source: str, result: Recall) -> None:
    say(f"{source}: {result.proposals_per_image:,.0f} proposals an image, {result.objects:,} objects")
    columns: dict[str, list[float] | None] = {
        f"IoU {result.thresholds[at]}": [row[at] for row in result.recall] for at in (0, 4, 8)
    }
    columns |= {"AR": result.average_recall, **{f"AR {size}": ar for size, ar in result.average_recall_by_size.items()}}
    columns["best overlap"] = result.mean_best_overlap
    rows = [
        [count, *("-" if column is None else f"{column[row]:.3f}" for column in columns.values())]
        for row, count in enumerate(result.counts)
    ]
    say_table([["proposals", *columns], *rows])


def _plot(results: dict[str, Recall], path: str) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        raise ValueError(f"--plot {extra_needed('plot')}") from None
    figure = Figure(figsize=(11, 4.5), layout="constrained")
    by_iou, by_count = figure.subplots(1, 2)
    for result in results.values():
        by_iou.plot(result.thresholds, result.recall[-1], marker="o")
        by_count.semilogx(result.counts, result.average_recall, marker="o")
    by_iou.set(xlabel="IoU", ylabel=f"recall with {result.counts[-1]:,} proposals", ylim=(0, 1.02))
    by_count.set(xlabel="proposals an image", ylabel="average recall", ylim=(0, 1.02))
    for text in figure.legend(by_iou.lines, list(map(printable, results)), loc="outside lower center").get_texts():
        text.set_parse_math(False)
    figure.savefig(path)


def _with_proposals(settings: Settings, split: str, source: str, top_n: int, out: str) -> RoiDB:
    owner = split if split in settings.data else "train"  # a holdout comes out of the training data
    calls = {}
    for name in dict.fromkeys(("train", owner)):  # validation takes its classes from training
        proposals = source if name == owner else None
        calls[name] = settings.data[name].but(proposals=proposals, top_n=top_n, masks=False, out=f"{out}/{name}")
    return as_roidb(chosen(create_data(replace(settings, data=calls)), split == "val"))


def run(arguments: Namespace) -> None:
    counts = arguments.counts or COUNTS
    split = "val" if arguments.val else "train"
    with settings_of(arguments, without=["proposals"]) as settings, tempfile.TemporaryDirectory() as scratch:
        settings.require_detection()
        roidbs = {
            source: _with_proposals(settings, split, source, max(counts), f"{scratch}/{number}")
            for number, source in enumerate(arguments.proposals or ())
        }
        data = {} if roidbs else create_data(settings)
        roidbs = roidbs or {split: as_roidb(chosen(data, arguments.val))}
        if arguments.plot:
            refuse_to_replace(arguments.plot, inputs_of(settings, [*roidbs.values(), *data.values()]))
        if not any(roidb.proposal_counts.any() for roidb in roidbs.values()):
            raise DataError("There are no proposals to measure. Give --proposals, once for each source.")
        results = {source: measure_recall(roidb, counts) for source, roidb in roidbs.items()}
    if arguments.plot:
        _plot(results, arguments.plot)
    if arguments.json:
        return say_json({source: asdict(result) for source, result in results.items()})
    for source, result in results.items():
        _say(source, result)
