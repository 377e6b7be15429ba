"""`frcnn-data check`."""

import tempfile
from argparse import Namespace
from collections.abc import Mapping

import msgspec

from ..core.report import summarize
from ..roidb import check
from .auditing import audit_splits
from .common import say, say_json, say_table, settings_of

_CLASSES_SHOWN = 20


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
    if audit.shrunk:
        say(f"  {audit.shrunk}")
    _say_classes(audit.objects_by_class)
    for what, finding in audit.findings.items():
        say(f"  note: {summarize(what, finding)}")
    for error in audit.errors:
        say(f"  error: {error}")


def run(arguments: Namespace) -> int:
    with settings_of(arguments) as settings, tempfile.TemporaryDirectory() as scratch:
        audits, _ = audit_splits(settings, scratch)
    errors = sum(len(audit.errors) for audit in audits.values())
    if arguments.json:
        say_json({"ok": not errors, **msgspec.to_builtins(audits)})
    else:
        for split, audit in audits.items():
            _say(split, audit)
        say(f"Training would fail. Errors: {errors:,}." if errors else "Nothing would stop training.")
    return int(errors > 0)
