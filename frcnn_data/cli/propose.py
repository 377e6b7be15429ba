"""`frcnn-data propose`."""

import os
import tempfile
from argparse import Namespace

from ..proposals.methods import METHODS
from ..roidb.propose import generate_proposals
from .common import as_roidb, imported, say, settings_of


def run(arguments: Namespace) -> None:
    if ":" in arguments.method and not arguments.name:
        raise ValueError("--name must be given with a function. Results are cached by it, so change it with the code.")
    method = imported(arguments.method, "--method") if ":" in arguments.method else arguments.method
    options = {key: getattr(arguments, key) for key in ("shard", "shards", "threads")}
    with settings_of(arguments, without=["out"]) as settings:
        settings.require_detection()
        for split, call in settings.data.items():
            out = call.arguments.get("proposals")
            if arguments.out:
                out = os.path.join(arguments.out, split) if len(settings.data) > 1 else arguments.out
            if not isinstance(out, str) or out in METHODS:
                raise ValueError(f"Give --out, or set {split}.proposals to the folder that is to hold them.")
            with tempfile.TemporaryDirectory() as scratch:
                roidb = as_roidb(call.but(proposals=None, masks=False, out=scratch)())
                done = generate_proposals(roidb, method, out=out, name=arguments.name, **options)
                say(f"{split}: proposals for {done:,} more of its {len(roidb):,} images are in {out}")
