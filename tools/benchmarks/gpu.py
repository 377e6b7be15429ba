"""Runs the CUDA tests, then times a real training step with and without the loader. It needs no data or network."""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from harness import coco100, endless

import frcnn_data as fd
from frcnn_data.cli.shapes import write_shapes

ROOT = Path(__file__).parents[2]
sys.path.append(str(ROOT / "tools"))
from train_fast_rcnn import FastRCNN, loss_of  # noqa: E402

TESTS_SECONDS = 300  # with the timings' two minutes, the whole stays under ten


def roidb_in(folder):
    """COCO's photos if `FRCNN_TEST_DATA` is set, and otherwise drawn shapes of that size."""
    if os.environ.get("FRCNN_TEST_DATA"):
        return fd.build_roidb(*coco100(), out=folder / "store")
    write_shapes(folder, "train", 64, seed=0, side=640)
    return fd.build_roidb(folder / "train.json", folder / "train", out=folder / "store")


def training_step(roidb, backbone, device):
    model = FastRCNN(backbone, "none", len(roidb.class_names), heads=1).to(device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6)

    def step(batch):
        optimizer.zero_grad()
        loss_of(*model(batch.images, batch.rois), batch).backward()
        optimizer.step()

    return step


def milliseconds(step, batches, device, seconds):
    """For one step, with the device's queue drained at both ends."""
    synchronize = torch.get_device_module(device).synchronize
    step(next(batches))
    synchronize()
    count = 0
    started = time.perf_counter()
    while not count or time.perf_counter() - started < seconds:
        step(next(batches))
        count += 1
    synchronize()
    return 1000 * (time.perf_counter() - started) / count


def compare(roidb, images, scale, arguments):
    device = torch.device(arguments.device)
    # One size for all batches, so that those kept on the device cost the model what the loader's do.
    sampler = fd.RoiSampler(
        roidb,
        images_per_batch=images,
        augment=fd.LargeScaleJitter(scale),
        pick=fd.JitteredBoxes(),
        steps_per_epoch=9999,
    )
    step = training_step(roidb, arguments.backbone, device)
    settings = {"workers": arguments.workers, "dtype": arguments.dtype}
    with fd.Loader(sampler, device=device, **settings) as loader, fd.Loader(sampler, **settings) as on_cpu:
        delivered = endless(loader)
        feeds = {
            "already there": itertools.cycle(list(itertools.islice(delivered, 8))),
            "loader": delivered,
            "plain copy": (batch.to(device) for batch in endless(on_cpu)),
        }
        rounds = [
            {name: milliseconds(step, feed, device, arguments.seconds) for name, feed in feeds.items()}
            for _ in range(3)
        ]
        alone = milliseconds(lambda batch: None, delivered, device, arguments.seconds)
    medians = {name: statistics.median(found[name] for found in rounds) for name in feeds}
    figures = ", ".join(f"{name} {ms:.1f} ({ms / medians['already there'] - 1:+.1%})" for name, ms in medians.items())
    print(f"{images} images of {scale} px, ms a step: {figures}; the loader alone {alone:.1f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="cpu tries the script itself, without the tests")
    parser.add_argument("--workers", type=int, default=min(os.cpu_count(), 8))
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--seconds", type=float, default=5, help="of each timing")
    parser.add_argument("--scale", type=int, default=800, help="the images' side")
    arguments = parser.parse_args()
    status = 0
    if arguments.device != "cpu":
        print(torch.cuda.get_device_name(), "with torch", torch.__version__, flush=True)  # raises without a GPU
        tests = [sys.executable, "-m", "pytest", "-q", "tests/loader/test_cuda.py"]
        status = subprocess.run(tests, cwd=ROOT, timeout=TESTS_SECONDS).returncode
    with tempfile.TemporaryDirectory() as folder:
        roidb = roidb_in(Path(folder))
        for images in (2, 16):
            compare(roidb, images, arguments.scale, arguments)
    return status


if __name__ == "__main__":
    sys.exit(main())
