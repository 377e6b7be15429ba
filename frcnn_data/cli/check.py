"""`frcnn-data check`."""

import inspect
import os
import tempfile
from argparse import Namespace
from dataclasses import replace
from typing import Any

import msgspec

from ..config.settings import SPLITS, Call, Settings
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
from .common import say, say_json, say_table, settings_of

_CLASSES_SHOWN = 20


def _quotas(sampler: Call) -> check.Quotas:
    own = {name: parameter.default for name, parameter in inspect.signature(RoiSampler).parameters.items()}
    given = own | sampler.arguments
    picker = Picker(
        given["rois_per_image"] or own["rois_per_image"], given["fg_fraction"], given["fg_iou"], given["bg_iou"], ()
    )
    fg_iou, high = picker.thresholds[0]
    return check.Quotas(picker.quota or 0, picker.fg_quota, fg_iou, (picker.bg_low, high))


def _built(call: Call, scratch: str, report: Report) -> RoiDB:
    arguments = call.arguments | {"out": scratch}
    if (method := arguments.get("proposals")) in METHODS:  # an audit does not spend hours generating them
        kept = os.path.join(call.arguments["out"], method)
        arguments |= {"proposals": kept if is_generated(kept) else None, "missing_proposals": "allow"}
    return call.target(**arguments, _report=report)  # type: ignore[no-any-return]


def _verify_store(folder: str, report: Report) -> None:
    """Opening a store skips its largest columns. Damage that opening finds needs no report, as it causes a rebuild."""
    try:
        roidb = open_roidb(folder)
    except DataError:
        return
    with report.collecting():
        roidb.columns.verify()


def _try_sampler(call: Call, data: Any) -> None:
    """Raises what making the sampler for training would. Without proposals, it is the labels that are being checked."""
    arguments = call.arguments
    if call.target is RoiSampler and not data.proposal_counts.any():
        arguments = {"pick": JitteredBoxes(), "box_stats": (1, 1, 1, 1)} | arguments
    call.target(data, **arguments)


def _examine(
    settings: Settings, split: str, train: Any, scratch: str, audit: check.Audit, report: Report
) -> tuple[Any, dict[bytes, str]]:
    """One split's data, and its images' paths by content."""
    call = settings.data_call(split, train)
    if settings.is_labelled:
        items = call.target(**call.arguments)
        return items, check.decode_all(items.paths, None, items.decoding, report) if isinstance(
            items, ImageList
        ) else {}
    _verify_store(call.arguments["out"], report)
    roidb = _built(call, os.path.join(scratch, split), report)
    columns = roidb.columns
    contents = check.decode_all(roidb.paths, columns.sizes, columns.decoding, report)
    check.describe_objects(roidb, audit, report)
    check.describe_proposals(roidb, _quotas(settings.samplers["train"]), audit, report)
    return roidb, contents


def _audits(settings: Settings, scratch: str) -> dict[str, check.Audit]:
    audits, train = {}, None
    in_train: dict[bytes, str] = {}
    for split, call in settings.data.items():
        report, audit = Report(keep_going=True), check.Audit()
        with report.collecting():
            data, contents = _examine(settings, split, train, scratch, audit, report)
            shared = [f"{path} is {in_train[key]}" for key, path in contents.items() if key in in_train]
            report.count("images that are also in train", len(shared), shared)
            audit.images, train, in_train = len(data), data, contents
            is_bare_folder = not (settings.is_labelled or call.arguments.get("annotations"))
            for name in () if is_bare_folder else SPLITS if settings.holdout else [split]:
                _try_sampler(settings.samplers[name], data)
        audits[split] = replace(audit, errors=list(report.errors), findings=report.findings)
    return audits


def _say(split: str, audit: check.Audit) -> None:
    def listed(counts: dict[str, Any], layout: str = ",") -> str:
        return ", ".join(f"{name} {count:{layout}}" for name, count in counts.items())

    say(f"{split}: {audit.images:,} images" + "".join(f", {count:,} {kind}" for kind, count in audit.objects.items()))
    for title, counts, layout in (
        ("objects by size", audit.objects_by_size, ","),
        ("proposals an image", audit.proposals_per_image, ",.0f"),
        ("quota that can be filled", audit.quota_filled, ".1%"),
    ):
        if counts:
            say(f"  {title}: {listed(counts, layout)}")
    if audit.objects and not audit.proposals_per_image:
        say("  no proposals: RoiSampler would need some (--proposals), or pick=JitteredBoxes()")
    classes = sorted(audit.objects_by_class.items(), key=lambda pair: -pair[1])
    rows = [(f"  {name}", f"{count:,}") for name, count in classes if count]
    if len(rows) > _CLASSES_SHOWN:
        half = _CLASSES_SHOWN // 2
        rows[half:-half] = [(f"  ({len(rows) - 2 * half:,} more in --json)", "")]
    if rows:
        say_table([("  class", "objects"), *rows])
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
