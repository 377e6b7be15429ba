"""`frcnn-data propose`."""

import os
import pkgutil
import sys
import tempfile
from argparse import Namespace
from typing import Any

from ..proposals.methods import METHODS
from ..roidb.propose import generate_proposals
from .common import as_roidb, say, settings_of


def _method(name: str) -> Any:
    if ":" not in name:
        return name
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise ValueError(f"--method {name} cannot be imported: {error}.") from None


def run(arguments: Namespace) -> None:
    if ":" in arguments.method and not arguments.name:
        raise ValueError("--name must be given with a function. Results are cached by it, so change it with the code.")
    method = _method(arguments.method)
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
