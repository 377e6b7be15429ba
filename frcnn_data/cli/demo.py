"""`frcnn-data demo`."""

import shlex
from argparse import Namespace
from pathlib import Path

from ..core.files import claim_folder
from .common import say
from .main import main
from .shapes import write_shapes

_CONFIG = """\
train: {annotations: train.json, images: train, proposals: selective_search}
val: {annotations: val.json, images: val, proposals: selective_search}
sampler: {rois_per_image: 32, scales: [400], targets: MaskTargets}
loader: {seed: 555}
"""


def run(arguments: Namespace) -> int:
    folder = Path(arguments.out)
    claim_folder(folder, "FRCNN_DEMO", "the demo's folder")
    write_shapes(folder, "train", 24, seed=1)
    write_shapes(folder, "val", 8, seed=2)
    (config := folder / "demo.yaml").write_text(_CONFIG)
    say(f"Drew 32 images into {folder}. The first run after installing also compiles kernels, for up to a minute.")
    for command, *options in (
        ("precompute", "--save-proposals", str(folder / "train_proposals.pkl")),
        ("check",),
        ("recall", "--val"),
        ("bench", "--seconds", "1"),
        ("show", "--batches", "1", "--to", str(folder)),
    ):
        say()
        say(f"$ frcnn-data {shlex.join(words := [command, str(config), *options])}")
        if status := main(words):
            return status
    return 0
