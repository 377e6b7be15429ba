"""`frcnn-data evaluate`."""

import tempfile
from argparse import Namespace
from dataclasses import asdict, replace

from ..config.loaders import create_data
from ..config.settings import Settings
from ..roidb.db import RoiDB
from ..scoring.evaluate import evaluate
from ..scoring.scores import Scores
from .common import as_roidb, say, say_json, say_table, settings_of


def _scored_data(settings: Settings, with_masks: bool, is_train: bool, scratch: str) -> RoiDB:
    """In stores of its own, since scoring needs no proposals, and may need masks that training did not."""
    calls = {
        split: call.but(proposals=None, masks=False, out=f"{scratch}/{split}") for split, call in settings.data.items()
    }
    scored = "val" if "val" in calls and not is_train else "train"
    calls = {split: calls[split] for split in ("train", scored)} | {scored: calls[scored].but(masks=with_masks)}
    data = create_data(replace(settings, data=calls))
    return as_roidb(data["train" if is_train or "val" not in data else "val"])


def _say(scores: Scores, images: int) -> None:
    say(f"{scores.kind} on {images:,} images, by {scores.rules}'s rules")
    say(f"AP {scores.ap:.3f}, AP50 {scores.ap50:.3f}, AP75 {scores.ap75:.3f}, recall {scores.recall['all']:.3f}")
    for title, figures in (("size", scores.per_size), ("frequency", scores.per_frequency), ("class", scores.per_class)):
        if figures:
            say()
            say_table([(title, "AP"), *((name, f"{ap:.3f}") for name, ap in figures.items())])


def run(arguments: Namespace) -> None:
    options = {key: getattr(arguments, key) for key in ("kind", "rules", "max_detections", "sigmas")}
    with settings_of(arguments) as settings, tempfile.TemporaryDirectory() as scratch:
        settings.require_detection()
        roidb = _scored_data(settings, arguments.kind == "segm", arguments.train, scratch)
        scores = evaluate(roidb, arguments.results, **options)
    if arguments.json:
        return say_json(asdict(scores))
    _say(scores, len(roidb))
