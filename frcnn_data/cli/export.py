"""`frcnn-data export`."""

import tempfile
from argparse import Namespace
from dataclasses import replace

from ..config.loaders import create_data
from ..roidb.exports.write import export
from .common import as_roidb, chosen, inputs_of, say, settings_of


def run(arguments: Namespace) -> None:
    with settings_of(arguments) as settings, tempfile.TemporaryDirectory() as scratch:
        settings.require_detection()
        # No format holds proposals, so none are read or made, and the config's own stores stay as they are.
        masks = {"masks": True} if arguments.masks else {}
        calls = {
            split: call.but(proposals=None, out=f"{scratch}/{split}", **masks) for split, call in settings.data.items()
        }
        data = create_data(replace(settings, data=calls))
        splits = {split: as_roidb(roidb) for split, roidb in data.items()}
        if arguments.only:
            splits = {arguments.only: chosen(splits, arguments.only == "val")}
        losses = export(splits, arguments.to, arguments.format, arguments.link, inputs_of(settings, data.values()))
        counts = " and ".join(f"{len(roidb):,} {split} images" for split, roidb in splits.items())
    say(f"Wrote {counts} to {arguments.to}")
    for loss in losses:
        say(f"  {arguments.format} cannot hold {loss}")
