"""Milliseconds an image, on one core, for each feature and for awkward inputs; and how long commands take to start."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import coco100, endless, rate, run_chosen, scratch
from PIL import Image

import frcnn_data as fd


def report(name, sampler, **settings):
    with fd.Loader(sampler, **{"workers": 0} | settings) as loader:
        speed = rate(endless(loader), sampler.batch_size, 1.5, warm_up=3)
        total = sum(loader.timings.stages.values())
        shares = ", ".join(f"{stage} {seconds / total:.0%}" for stage, seconds in loader.timings.stages.items())
    print(f"{name}: {1000 / speed:.2f} ms ({shares})", flush=True)


def made_up(folder, size=(640, 480), suffix="jpg", objects=8, proposals=2000, classes=80):
    """One held-out photo at `size`, with random boxes."""
    rng = np.random.default_rng(0)

    def boxes(count):
        corners = rng.random((count, 2)) * size * 0.7
        return np.hstack([corners, (0.05 + 0.25 * rng.random((count, 2))) * size])

    photo = Image.open(min(Path(coco100("val")[1]).iterdir()))
    photo.resize(size).save(f"{folder}/a.{suffix}", quality=90)
    dataset = {
        "images": [{"id": 1, "file_name": f"a.{suffix}"}],
        "annotations": [
            {"image_id": 1, "category_id": row % classes, "bbox": box} for row, box in enumerate(boxes(objects))
        ],
        "categories": [{"id": id} for id in range(classes)],
    }
    found = {"ids": [1], "boxes": [boxes(proposals)], "bbox_mode": 1}
    return fd.build_roidb(dataset, folder, found, top_n=None, out=f"{folder}/store")


def inputs():
    for name, data, settings in (
        ("640x480 JPEG", {}, {}),
        ("64x48 thumbnail, at 64 px", {"size": (64, 48)}, {"scales": 64}),
        ("1280x960 JPEG", {"size": (1280, 960)}, {}),
        ("12-megapixel JPEG", {"size": (4000, 3000)}, {}),
        ("640x480 PNG", {"suffix": "png"}, {}),
        ("1,000 objects", {"objects": 1000}, {}),
        ("10,000 proposals", {"proposals": 10_000}, {}),
        ("1,000 objects and 10,000 proposals", {"objects": 1000, "proposals": 10_000}, {}),
        ("512 ROIs", {}, {"rois_per_image": 512}),
        ("1,203 classes, statistics for each", {"classes": 1203}, {"box_stats": "per_class"}),
    ):
        with tempfile.TemporaryDirectory() as folder:
            report(name, fd.RoiSampler(made_up(folder, **data), **settings))


def settings():
    roidb = fd.build_roidb(*coco100("val"), masks=True, out=scratch("coco100-val"))
    report("default", default := fd.RoiSampler(roidb))
    report("ProposalSampler", fd.ProposalSampler(roidb))
    report("ImageSampler", fd.ImageSampler(roidb))
    report("Affine, without a turn", fd.RoiSampler(roidb, augment=fd.Affine(translate=0.1, scale=(0.5, 1.5))))
    report("Affine, with a turn", fd.RoiSampler(roidb, augment=fd.Affine(10, translate=0.1, scale=(0.5, 1.5))))
    report("every candidate", fd.RoiSampler(roidb, rois_per_image=None))
    report("a function that does nothing", fd.RoiSampler(roidb, augment=lambda sample, rng: None))
    for key, choices in {
        "pick": [fd.IntegralHeads(), fd.JitteredBoxes(), fd.IouBalanced(), fd.InstanceBalanced()],
        "order": [fd.RepeatFactor(0.1)],
        "augment": [fd.ScaleJitter(), fd.RelativeCrop(), fd.LargeScaleJitter(), fd.ColorJitter()],
        "targets": [fd.MaskTargets(), fd.InstanceMasks()],
    }.items():
        for choice in choices:
            report(type(choice).__name__, fd.RoiSampler(roidb, **{key: choice}))
    report("bfloat16, channels last", default, dtype="bfloat16", channels_last=True)
    report("two worker processes (two cores)", default, workers=2, processes=True)


def commands():
    def timed(name, *words, **environment):
        started = time.perf_counter()
        subprocess.run([sys.executable, *words], check=True, capture_output=True, env=os.environ | environment)
        print(f"{name}: {time.perf_counter() - started:.2f} s", flush=True)

    flags = [
        f"--{key}={path}" for key, path in zip(("annotations", "images", "proposals"), coco100("val"), strict=True)
    ]
    timed("--help", "-m", "frcnn_data", "--help")
    with tempfile.TemporaryDirectory() as folder:
        for command, *extra in (
            ("precompute",),
            ("precompute",),
            ("check",),
            ("recall",),
            ("show", f"--to={folder}/shown"),
        ):
            timed(command, "-m", "frcnn_data", command, *flags, f"--out={folder}/store", *extra)
        script = f"import frcnn_data as fd; roidb = fd.build_roidb(*{coco100()}, out='{folder}/new'); "
        script += "next(iter(fd.Loader(fd.RoiSampler(roidb))))"
        for name in ("first batch after installing, imports included", "the same, later"):
            timed(name, "-c", script, NUMBA_CACHE_DIR=f"{folder}/kernels")


def million():
    import grown

    sources = grown.coco(1_000_000, 100, polygons=False)
    fd.build_roidb(*sources, out=scratch("million-store")).box_stats()
    started = time.perf_counter()
    next(iter(fd.Loader(sampler := fd.RoiSampler(fd.build_roidb(*sources, out=scratch("million-store"))))))
    print(f"a million images, to the first batch: {time.perf_counter() - started:.2f} s")
    report("a million images", sampler)


if __name__ == "__main__":
    run_chosen({"inputs": inputs, "settings": settings, "commands": commands, "million": million})
