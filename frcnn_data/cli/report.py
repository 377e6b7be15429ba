"""`frcnn-data report`."""

import os
import tempfile
from argparse import Namespace

from ..config.loaders import held_out
from ..config.settings import Settings
from ..core.files import local, refuse_to_replace, stem, write_atomically
from ..report.page import page
from .auditing import audit_splits
from .common import as_roidb, inputs_of, say, settings_of


def _title(settings: Settings) -> str:
    given = settings.data["train"].arguments
    source = settings.path or given.get("annotations") or given.get("images")
    path = source if isinstance(source, str) else source[0]  # type: ignore[index]
    return os.path.basename(os.path.dirname(path)) if stem(path) == "data" else stem(path)


def run(arguments: Namespace) -> None:
    if str(arguments.out).lower().endswith(".html"):
        raise ValueError("--out is the folder for the store. Name the page with --to.")
    target = local(arguments.to, "--to")
    with settings_of(arguments) as settings, tempfile.TemporaryDirectory() as scratch:
        settings.require_detection()
        refuse_to_replace(target, inputs_of(settings, ()))
        audits, data = audit_splits(settings, scratch, trusts_last_check=True)
        refuse_to_replace(target, inputs_of(settings, data.values()))
        if settings.holdout and data:
            data["train"], data["val"] = held_out(data["train"], settings.holdout, settings)
        html = page(_title(settings), audits, {split: as_roidb(roidb) for split, roidb in data.items()})
    target.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(target, html)
    say(f"Saved {arguments.to} ({len(html) / 1e6:.1f} MB)")
    if errors := sum(len(audit.errors) for audit in audits.values()):
        say(f"It lists what would stop training. Errors: {errors:,}.")
