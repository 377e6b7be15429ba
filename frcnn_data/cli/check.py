"""`frcnn-data check`."""

import inspect
import os
import tempfile
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace

import msgspec

from ..config.settings import SPLITS, AnySampler, Call, Dataset, Settings
from ..core.errors import DataError
from ..core.report import Report, summarize
from ..indexed.files import ImageList
from ..proposals.generate import is_generated
from ..proposals.methods import METHODS
from ..roidb import check
from ..roidb.build import open_roidb
from ..roidb.db import RoiDB
from ..samplers.pick import JitteredBoxes, Picker
from ..samplers.rois import RoiSampler
from ..sources.sources import Sources
from ..sources.watch import SourceWatch
from .common import say, say_json, say_table, settings_of

_CLASSES_SHOWN = 20


def _quotas(sampler: Call[AnySampler]) -> check.Quotas:
    """Those of the config's sampler, or else `RoiSampler`'s defaults."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(RoiSampler).parameters.items()}
    given = defaults | sampler.arguments
    quota = given["rois_per_image"] or defaults["rois_per_image"]
    picker = Picker(quota, given["fg_fraction"], given["fg_iou"], given["bg_iou"], ())
    (head,) = picker.heads
    return check.Quotas(quota, picker.fg_quota, head.fg_iou, (picker.bg_low, head.bg_high))


def _built(call: Call[Dataset], scratch: str, report: Report) -> Dataset:
    if (method := call.arguments.get("proposals")) in METHODS:  # an audit does not spend hours generating them
        kept = os.path.join(call.arguments["out"], method)
        call = call.but(
            proposals=kept if is_generated(kept, SourceWatch(Sources())) else None, missing_proposals="allow"
        )
    return call.but(out=scratch)(_report=report)


def _verify_store(folder: str, report: Report) -> None:
    """Opening a store skips its largest columns. Damage that opening finds needs no report, as it causes a rebuild."""
    try:
        roidb = open_roidb(folder)
    except DataError:
        return
    with report.collecting():
        roidb.verify()


def _try_sampler(call: Call[AnySampler], data: Dataset) -> None:
    """Raises what making the sampler for training would. Without proposals, it is the labels that are being checked."""
    if call.target is RoiSampler and isinstance(data, RoiDB) and not data.proposal_counts.any():
        call(data, pick=JitteredBoxes(), box_stats=(1, 1, 1, 1))
    else:
        call(data)


def _examine(data: Dataset, settings: Settings, audit: check.Audit, report: Report) -> dict[bytes, str]:
    """Fills `audit`, and returns the images' paths by content."""
    audit.images = len(data)
    if not isinstance(data, RoiDB):
        return check.decode_all(data.files(), report) if isinstance(data, ImageList) else {}
    contents = check.decode_all([data.image_file(index) for index in range(len(data))], report)
    check.describe_objects(data, audit, report)
    check.describe_proposals(data, _quotas(settings.samplers["train"]), audit, report)
    return contents


def _audits(settings: Settings, scratch: str) -> dict[str, check.Audit]:
    audits = {}
    train: Dataset | None = None
    in_train: dict[bytes, str] = {}
    for split in settings.data:
        report, audit = Report(keep_going=True), check.Audit()
        with report.collecting():
            call = settings.data_call(split, train)
            if settings.is_labelled:
                data = call()
            else:
                _verify_store(call.arguments["out"], report)
                data = _built(call, os.path.join(scratch, split), report)
            contents = _examine(data, settings, audit, report)
            shared = [f"{path} is {in_train[key]}" for key, path in contents.items() if key in in_train]
            report.count("images that are also in train", len(shared), shared)
            train, in_train = data, contents
            if settings.is_labelled or call.arguments.get("annotations"):  # a bare folder is not for training
                for name in SPLITS if settings.holdout else [split]:
                    _try_sampler(settings.samplers[name], data)
        audits[split] = replace(audit, errors=list(report.errors), findings=report.findings)
    return audits


def _say_counts(title: str, counts: Mapping[str, float], layout: str) -> None:
    if counts:
        say(f"  {title}: " + ", ".join(f"{name} {count:{layout}}" for name, count in counts.items()))


def _say_classes(counts: Mapping[str, int]) -> None:
    commonest_first = sorted(counts.items(), key=lambda pair: -pair[1])
    rows = [(f"  {name}", f"{count:,}") for name, count in commonest_first if count]
    if len(rows) > _CLASSES_SHOWN:
        half = _CLASSES_SHOWN // 2
        rows[half:-half] = [(f"  ({len(rows) - 2 * half:,} more in --json)", "")]
    if rows:
        say_table([("  class", "objects"), *rows])


def _say(split: str, audit: check.Audit) -> None:
    say(f"{split}: {audit.images:,} images" + "".join(f", {count:,} {kind}" for kind, count in audit.objects.items()))
    _say_counts("objects by size", audit.objects_by_size, ",")
    _say_counts("proposals an image", audit.proposals_per_image, ",.0f")
    _say_counts("quota that can be filled", audit.quota_filled, ".1%")
    if audit.objects and not audit.proposals_per_image:
        say("  no proposals: RoiSampler would need some (--proposals), or pick=JitteredBoxes()")
    _say_classes(audit.objects_by_class)
    for what, finding in audit.findings.items():
        say(f"  note: {summarize(what, finding)}")
    for error in audit.errors:
        say(f"  error: {error}")


def run(arguments: Namespace) -> int:
    with settings_of(arguments) as settings, tempfile.TemporaryDirectory() as scratch:
        audits = _audits(settings, scratch)
    errors = sum(len(audit.errors) for audit in audits.values())
    if arguments.json:
        say_json({"ok": not errors, **msgspec.to_builtins(audits)})
    else:
        for split, audit in audits.items():
            _say(split, audit)
        say(f"Training would fail. Errors: {errors:,}." if errors else "Nothing would stop training.")
    return int(errors > 0)
