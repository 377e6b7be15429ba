"""Small datasets, and slow, obvious twins of the kernels."""

import io
import json
import math
import os
import struct
import subprocess
import sys
import tarfile
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

import frcnn_data as fd
from frcnn_data.core.nested import arrays_in
from frcnn_data.geometry import run_lengths

ROOT = Path(__file__).parents[1]
COLOURS = {1: (255, 0, 0), 2: (0, 255, 0), 3: (0, 0, 255)}


def write_rectangles(folder, count=7, seed=0):
    """Black PNGs with one solid rectangle of each class. Returns `build_roidb`'s arguments."""
    rng = np.random.default_rng(seed)
    (folder / "images").mkdir(parents=True)
    images, annotations, proposals = [], [], {}
    for id in range(1, count + 1):
        width, height = rng.integers(90, 120), rng.integers(60, 80)
        width, height = (int(height), int(width)) if id % 3 == 0 else (int(width), int(height))
        pixels, boxes = np.zeros((height, width, 3), np.uint8), []
        for label, colour in COLOURS.items():
            x, y = (label - 1) * width // 3 + int(rng.integers(0, 4)), int(rng.integers(0, height // 2))
            w, h = width // 3 - 5, int(rng.integers(15, height // 2))
            pixels[y : y + h, x : x + w] = colour
            boxes.append([x, y, x + w, y + h])
            outline = [x, y, x + w, y, x + w, y + h, x, y + h]
            annotations.append({"image_id": id, "category_id": label, "bbox": [x, y, w, h], "segmentation": [outline]})
        Image.fromarray(pixels).save(folder / "images" / f"{id}.png")
        images.append({"id": id, "file_name": f"{id}.png", "width": width, "height": height})
        near = np.repeat(boxes, 40, axis=0) + rng.normal(0, np.tile([[1.5], [7]], (60, 4)))
        proposals[id] = near.clip(0, [width, height] * 2).astype(np.float32), rng.random(120).astype(np.float32)
    categories = [{"id": id, "name": name} for id, name in enumerate(["red", "green", "blue"], 1)]
    (folder / "coco.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    sources = {"annotations": folder / "coco.json", "images": folder / "images"}
    fd.build_roidb(**sources, proposals=proposals, out=folder / "first").save_proposals(folder / "proposals.pkl")
    return sources | {"proposals": folder / "proposals.pkl"}


def coco_of(*boxes, size=(100, 100), **extra):
    """One image, `a.png`. Each of `boxes` is a bbox, or a dict of an annotation's fields."""
    fields = [box if isinstance(box, dict) else {"bbox": box} for box in boxes]
    return {
        "images": [{"id": 1, "file_name": "a.png", "width": size[0], "height": size[1]}],
        "annotations": [{"image_id": 1, "category_id": 1} | own for own in fields],
        "categories": [{"id": 1, "name": "thing"}],
    } | extra


def blank(path, size=(100, 100), colour="black"):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def batches(sampler, epochs=1, **settings):
    with fd.Loader(sampler, **{"workers": 0} | settings) as loader:
        return [batch for _ in range(epochs) for batch in loader]


def contents(batch):
    """Everything in a batch, in a form that `==` compares byte for byte."""
    tensors = [(t.dtype, t.shape, t.numpy().tobytes()) for t in arrays_in(batch)]
    return tensors, {key: value for key, value in getattr(batch, "__dict__", {}).items() if not arrays_in(value)}


def counted(roidb):
    return {what: finding.count for what, finding in roidb.findings.items()}


def run_python(*words, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests")} | options.pop("env", {})
    command = [sys.executable, *map(str, words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=500, env=environment, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def torchrun(*words, ranks=2, **options):
    launch = "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}"
    return run_python(*launch, *words, **options)


def area(box):
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def shared_area(a, b):
    return area([max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])])


def slow_iou(a, b):
    return shared_area(a, b) / (area(a) + area(b) - shared_area(a, b))


def slow_deltas(roi, truth):
    w, h, gw, gh = roi[2] - roi[0], roi[3] - roi[1], truth[2] - truth[0], truth[3] - truth[1]
    dx, dy = (truth[0] + gw / 2) - (roi[0] + w / 2), (truth[1] + gh / 2) - (roi[1] + h / 2)
    return [dx / w, dy / h, math.log(gw / w), math.log(gh / h)]


def slow_foreground(record, fg_iou=0.5):
    """The label and raw target of each foreground candidate."""
    truths, crowds = record.gt_boxes.tolist(), record.crowd_boxes.tolist()
    found = [(label, [0.0] * 4) for label in record.gt_labels]
    for box in record.proposals.tolist() if truths else ():
        overlaps = [slow_iou(box, truth) for truth in truths]
        if max(overlaps) >= fg_iou and not any(shared_area(box, crowd) > 0.7 * area(box) for crowd in crowds):
            best = int(np.argmax(overlaps))
            found.append((record.gt_labels[best], slow_deltas(box, truths[best])))
    return found


def random_boxes(rng, count, side=100):
    corners = rng.random((count, 2)) * side
    return np.hstack([corners, corners + 1 + rng.random((count, 2)) * side / 2]).astype(np.float32)


DIGITS = np.random.default_rng(0).integers(1, 256, (12, 28, 28), np.uint8)


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


NOISE = np.random.default_rng(0).integers(0, 256, (96, 128, 3), np.uint8)


def encoded(image, format="JPEG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def turned(orientation):
    exif = Image.Exif()
    exif[274] = orientation
    return exif


class Squares:
    """A user's sampler, with only what the protocol requires."""

    def __init__(self):
        self.fingerprint, self.made = {"name": "squares"}, 0

    def steps(self, epoch):
        return 3

    def plan(self, seed, epoch, step):
        return [seed + 100 * epoch + 4 * step + slot for slot in range(4)]

    def make(self, items, allocate):
        self.made += 1
        values = allocate((len(items), 40_000), np.float32)
        values[:] = np.square(items)[:, None]
        return {"values": values, "names": [str(item) for item in items]}


def by_image(batch):
    """What must not depend on the number of ranks."""
    if isinstance(batch, dict):
        return batch["names"]
    if not hasattr(batch, "images"):
        return [contents(row) for row in zip(batch.inputs, batch.labels if hasattr(batch, "head") else batch.targets)]
    names = [name for name in ("labels", "box_targets", "max_iou", "proposal_index", "scores") if hasattr(batch, name)]
    columns = [
        column.split(batch.roi_counts) for column in (batch.rois[:, 1:], *(getattr(batch, name) for name in names))
    ]
    pixels = [image[:, :height, :width] for image, (height, width) in zip(batch.images, batch.image_sizes)]
    return [(contents(row), getattr(batch, "head", 0)) for row in zip(pixels, batch.gt_boxes, *columns)]


def brightest(pixels):
    return [[0, 0, 5, 5 + pixels.mean() / 10]], [1]


def t7(value, seen):
    def text(string):
        return struct.pack("<i", len(string)) + string.encode()

    def start(tag):
        seen.append(value)
        return struct.pack("<ii", tag, len(seen))

    if isinstance(value, str):
        return struct.pack("<i", 2) + text(value)
    if isinstance(value, int):
        return struct.pack("<id", 1, value)
    if isinstance(value, np.ndarray):  # column-major, to exercise strides
        shape = struct.pack(f"<i{2 * value.ndim + 1}q", value.ndim, *value.shape, *(1, len(value))[: value.ndim], 1)
        tensor = start(4) + text("V 1") + text("torch.FloatTensor") + shape
        storage = start(4) + text("V 1") + text("torch.FloatStorage") + struct.pack("<q", value.size)
        return tensor + storage + value.astype("<f4").tobytes("F")
    pairs = value.items() if isinstance(value, dict) else enumerate(value, 1)
    return start(3) + struct.pack("<i", len(value)) + b"".join(t7(k, seen) + t7(v, seen) for k, v in pairs)


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def coco_listing(files, size=(100, 100)):
    """One object in each of `files`. Image ids count from 0."""
    return {
        "images": [{"id": id, "file_name": file, "width": size[0], "height": size[1]} for id, file in enumerate(files)],
        "annotations": [{"image_id": id, "category_id": 1, "bbox": [5, 5, 20, 20]} for id in range(len(files))],
        "categories": [{"id": 1, "name": "thing"}],
    }


def unresized(roidb, **settings):
    """The first image as a uint8 batch of its own size."""
    return batches(fd.ProposalSampler(roidb[:1], **{"scales": None, "normalize": None} | settings))[0]


def pixels_of(roidb, **settings):
    return unresized(roidb, **settings).images[0].permute(1, 2, 0).numpy()


def peak_megabytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1] / 2**20
    finally:
        tracemalloc.stop()


def write_shapes(folder, count=12):
    """Black PNGs with a red box, a green disc and a blue triangle, each with a mask and a proposal on it."""
    rng = np.random.default_rng(1)
    (folder / "images").mkdir(parents=True)
    images, annotations, proposals = [], [], {}
    for id in range(count):
        width, height = rng.integers(120, 200, 2).tolist()
        pixels, boxes = np.zeros((height, width, 3), np.uint8), []
        for label, cell in zip(COLOURS, rng.permutation(4).tolist()):
            w, h = int(rng.integers(25, width // 2 - 8)), int(rng.integers(25, height // 2 - 8))
            x, y = cell % 2 * width // 2 + int(rng.integers(8)), cell // 2 * height // 2 + int(rng.integers(8))
            v, u = (np.mgrid[:h, :w] + 0.5) / [[[h]], [[w]]]
            mask = np.zeros((height, width), bool)
            mask[y : y + h, x : x + w] = [u >= 0, np.hypot(u - 0.5, v - 0.5) <= 0.5, u <= v + 0.03][label - 1]
            pixels[mask] = COLOURS[label]
            runs = {"size": [height, width], "counts": run_lengths.encode(mask).decode()}
            annotations.append({"image_id": id, "category_id": label, "bbox": [x, y, w, h], "segmentation": runs})
            boxes.append([x, y, x + w, y + h])
        Image.fromarray(pixels).save(folder / "images" / f"{id}.png")
        images.append({"id": id, "file_name": f"{id}.png", "width": width, "height": height})
        proposals[id] = np.float32(boxes), np.float32([3, 2, 1])
    dataset = {"images": images, "annotations": annotations, "categories": [{"id": id} for id in COLOURS]}
    return fd.build_roidb(dataset, folder / "images", proposals, masks=True, out=folder / "store")


def write_flat_images(folder, count, size=(40, 40), suffix="png"):
    """Image i is all gray level `10 + 4 * i`, with one object of label i + 1 in its middle."""
    files = [f"{id}.{suffix}" for id in range(count)]
    for id, file in enumerate(files):
        blank(folder / "images" / file, size, (10 + 4 * id,) * 3)
    dataset = coco_listing(files, size) | {"categories": [{"id": id} for id in range(count)]}
    box = [size[0] / 4, size[1] / 4, size[0] / 2, size[1] / 2]
    dataset["annotations"] = [{"image_id": id, "category_id": id, "bbox": box} for id in range(count)]
    return fd.build_roidb(dataset, folder / "images", out=folder / "store")


class Scripted(fd.Context):
    """A context whose draws are given, each from 0 to 1."""

    def __init__(self, *draws, partners=()):
        super().__init__(0, partners=iter(partners))
        self.draws = iter(draws)

    def uniform(self, low=0.0, high=1.0):
        return low + next(self.draws) * (high - low)


def packed(folder, path, prefix="", method=zipfile.ZIP_DEFLATED, files=None):
    """An archive of `folder`'s files, of the kind that `path`'s suffix says."""
    files = sorted(file for file in folder.rglob("*") if file.is_file()) if files is None else files
    names = [prefix + file.relative_to(folder).as_posix() for file in files]
    path.parent.mkdir(parents=True, exist_ok=True)
    is_zip, suffix = path.suffix == ".zip", path.suffix[1:].removeprefix("tar")
    with zipfile.ZipFile(path, "w", method) if is_zip else tarfile.open(path, f"w:{suffix}") as archive:
        for file, name in zip(files, names):
            (archive.write if is_zip else archive.add)(file, name)
    return path


def stream(roidb, epochs=1, augment=None, **settings):
    """Training batches, in a form that `==` compares."""
    sampler = fd.ProposalSampler(roidb, train=True, scales=40, augment=augment)
    return list(map(contents, batches(sampler, epochs, **settings)))


POINT_NAMES = ["nose", "left_eye", "right_eye"]


def write_faces(folder, count=8, **settings):
    """Black PNGs with two gray, turned rectangles, each with a red nose, a green left eye and a blue right one."""
    rng = np.random.default_rng(2)
    (folder / "images").mkdir(parents=True)
    images, annotations = [], []
    for id in range(count):
        pixels = np.zeros((height := int(rng.integers(130, 170)), 240, 3), np.uint8)
        for x in (60, 180):
            y, degrees = height / 2, float(rng.uniform(-180, 180))
            cosine, sine = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
            ys, xs = np.mgrid[:height, :240] + 0.5
            along, across = (xs - x) * cosine + (ys - y) * sine, (ys - y) * cosine - (xs - x) * sine
            pixels[mask := (abs(along) <= 45) & (abs(across) <= 25)] = 100
            points = []
            for colour, (u, v) in zip(COLOURS.values(), [(0, 11), (26, -8), (-26, -8)]):
                pixels[np.hypot(along - u, across - v) <= 9] = colour
                points += [x + u * cosine - v * sine, y + u * sine + v * cosine, 2]
            own = {"bbox": [x - 45, y - 25, 90, 50], "keypoints": points, "attributes": {"rotation": degrees}}
            if settings.get("masks"):  # CVAT turns only what has no mask
                runs = {"size": [height, 240], "counts": run_lengths.encode(mask).decode()}
                own = {"keypoints": points, "segmentation": runs, "rotated_box": [x, y, 90, 50, -degrees]}
            annotations.append({"image_id": id, "category_id": 1} | own)
        Image.fromarray(pixels).save(folder / "images" / f"{id}.png")
        images.append({"id": id, "file_name": f"{id}.png", "width": 240, "height": height})
    face = {"id": 1, "name": "face", "keypoints": POINT_NAMES, "skeleton": [[1, 2], [1, 3]]}
    dataset = {"images": images, "annotations": annotations, "categories": [face]}
    return fd.build_roidb(dataset, folder / "images", out=folder / "store", **settings)
