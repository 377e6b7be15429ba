"""Runs contenders in turn, each in a process of its own, and prints medians. docs/benchmarks.md has the set-up."""

import importlib
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
WORKERS = 2


def data(name):
    return Path(os.environ["FRCNN_TEST_DATA"]) / name


def scratch(name):
    """Generated inputs are kept here between runs."""
    return Path(os.environ.get("FRCNN_BENCH_DIR", Path(tempfile.gettempdir()) / "frcnn-bench")) / name


def coco100(split="train"):
    names = f"annotations/instances_{split}2017.json", f"{split}2017", f"proposals/selective_search_{split}2017.pkl"
    return [str(data("coco100") / name) for name in names]


def distinct_photos(count=2000, longer=None, suffix="jpg"):
    """A COCO file and a folder of `count` pictures whose bytes all differ, so that no cache holds the set.

    Each is one of the 100 photos, a little brighter or darker than its other copies, and saved with the original's
    own JPEG tables. With `longer`, they are first enlarged to that side, given grain, and saved at quality 90.
    """
    folder = scratch(f"distinct-{count}-{longer or 'own'}-{suffix}")
    if not (folder / "coco.json").exists():
        _write_distinct(folder, count, longer, suffix)
    return str(folder / "coco.json"), str(folder / "images")


def with_proposals(photos):
    """`distinct_photos`, and a pickle in which each has its photo's proposals."""
    path = Path(photos[0]).with_name("proposals.pkl")
    if not path.exists():
        stored = [pickle.loads(Path(coco100(split)[2]).read_bytes()) for split in ("train", "val")]
        rows = (zip(part["ids"], part["boxes"], part["objectness_logits"], strict=True) for part in stored)
        by_id = {id: (boxes[:2000], scores[:2000]) for part in rows for id, boxes, scores in part}
        originals = [(objects[0]["image_id"], width) for _, objects, _, width in _labelled_photos()]
        table = {"ids": [], "boxes": [], "objectness_logits": []}
        for image in json.loads(Path(photos[0]).read_bytes())["images"]:
            id, width = originals[image["id"] % len(originals)]
            table["ids"].append(image["id"])
            table["boxes"].append(by_id[id][0] * (image["width"] / width))
            table["objectness_logits"].append(by_id[id][1])
        path.write_bytes(pickle.dumps(table))
    return [*photos, str(path)]


def _labelled_photos():
    for split in ("train", "val"):
        annotations, images, _ = coco100(split)
        coco = json.loads(Path(annotations).read_bytes())
        for image in coco["images"]:
            objects = [row for row in coco["annotations"] if row["image_id"] == image["id"] and not row["iscrowd"]]
            if objects:
                yield Path(images, image["file_name"]), objects, coco["categories"], image["width"]


def _write_distinct(folder, count, longer, suffix):
    import cv2
    import numpy as np
    from PIL import Image, JpegImagePlugin

    (folder / "images").mkdir(parents=True, exist_ok=True)
    photos, images, annotations = list(_labelled_photos()), [], []
    for first, (path, objects, _, _) in enumerate(photos[:count]):
        photo = Image.open(path)
        tables = {"qtables": photo.quantization, "subsampling": JpegImagePlugin.get_sampling(photo)}
        zoom = longer / max(photo.size) if longer else 1
        width, height = round(photo.width * zoom), round(photo.height * zoom)
        pixels = np.asarray(photo.convert("RGB").resize((width, height)))
        if longer:
            grain = np.random.default_rng(first).integers(-4, 5, (height, width, 1), np.int16)
            pixels = (pixels + grain).clip(0, 255).astype(np.uint8)
        options = {"compress_level": 1} if suffix == "png" else {"quality": 90} if longer else tables
        for copy, id in enumerate(range(first, count, len(photos))):
            shifted = cv2.add(pixels, ((copy + 1) // 2 * (-1) ** copy,) * 3 + (0,))
            Image.fromarray(shifted).save(folder / f"images/{id}.{suffix}", **options)
            images.append({"id": id, "file_name": f"{id}.{suffix}", "width": width, "height": height})
            for row in objects:
                outlines = [np.multiply(outline, zoom).round(2).tolist() for outline in row["segmentation"]]
                own = {"id": len(annotations) + 1, "image_id": id, "bbox": [side * zoom for side in row["bbox"]]}
                annotations.append(row | own | {"segmentation": outlines, "area": row["area"] * zoom**2})
    images.sort(key=lambda image: image["id"])
    dataset = {"images": images, "annotations": annotations, "categories": photos[0][2]}
    (folder / "coco.json").write_text(json.dumps(dataset))


def command(function, **arguments):
    """A function named after a peer runs in the Python that PEER_PYTHON names, such as DALI_PYTHON."""
    python = os.environ.get(f"{function.__name__.split('_')[0].upper()}_PYTHON", sys.executable)
    module = Path(function.__code__.co_filename).stem
    return [python, __file__, module, function.__name__, json.dumps(arguments, default=str)]


def call(function, env=None, **arguments):
    done = subprocess.run(command(function, **arguments), capture_output=True, text=True, env=os.environ | (env or {}))
    if done.returncode:
        sys.exit(f"{function.__name__} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def read_through(path):
    """Bring a file, or a folder's, into the page cache. A virtual machine may drop them within a minute."""
    for file in Path(path).iterdir() if Path(path).is_dir() else [Path(path)]:
        with file.open("rb") as opened:
            while opened.read(1 << 20):
                pass


def race(title, ours, peers, beside=(), rounds=3, **arguments):
    """Rates, so more is better. Those `beside` are shown but are not peers."""
    rates = {function: [] for function in (ours, *peers, *beside)}
    for _ in range(rounds):
        for function, found in rates.items():
            if arguments.get("photos"):
                read_through(arguments["photos"][1])
            found.append(call(function, **arguments))
    medians = {function: statistics.median(found) for function, found in rates.items()}
    best = max(peers, key=medians.get)
    figures = ", ".join(f"{function.__name__} {rate:,.1f}" for function, rate in medians.items())
    ratios = [own / other for own, other in zip(rates[ours], rates[best], strict=True)]
    verdict = f"{medians[ours] / medians[best]:.2f}x {best.__name__} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"{title}: {figures}; {verdict}", flush=True)


def endless(loader):
    while True:
        yield from loader


def rate(batches, size, seconds=5.0, warm_up=10):
    """Items a second, for a consumer that only takes batches."""
    for _ in range(warm_up):
        next(batches)
    count, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        next(batches)
        count += size
    return count / elapsed


def megabytes(field="RssAnon"):
    """Of this process; by default its private memory."""
    fields = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields[field].split()[0]) / 1024


def run_chosen(benchmarks):
    """Those named on the command line, or all."""
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()


if __name__ == "__main__":
    result = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])(**json.loads(sys.argv[3]))
    print(json.dumps(result), flush=True)
