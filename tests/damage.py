"""A small good file for each parser, seeded ways to damage it, and what a user would do with it.

The tests try a few hundred. `python tests/damage.py SECONDS [SEED]` goes on, with memory and time capped.
"""

import base64
import gzip
import io
import itertools
import json
import logging
import os
import pickle
import random
import re
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import parquet
from support import DIGITS, NOISE, blank, coco_of, encoded, idx, packed, t7, turned, write

import frcnn_data as fd
from frcnn_data.config.settings import read_settings

WORDS = b"null -1 0 1e400 -1e308 4294967296 nan .5 [] {} [[]] true \"\" '' ~ *a &a ../ \\0 <a/> &#0; \xff".split()
WORDS += [b"9" * 30, b"[" * 200, b"", b"\n", b"\x1b[2J"]
NUMBERS = [bytes(4), b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x7f\xff", b"\0\0\0\x80", b"\1", b"\xff\xd9", b"\xff\0"]
WORD = re.compile(rb'"[^"]*"|\[[^][]*\]|[\w.-]+')

PATCH = encoded(np.tri(4, dtype=np.uint8), "PNG")
BOXES, SCORES = np.float32([[1, 2, 30, 40], [5, 5, 20, 25]]), np.float32([2, 1])
COLUMNS = {"ids": [1], "boxes": [BOXES], "objectness_logits": [SCORES], "bbox_mode": 0}
COCO = coco_of(
    {"id": 1, "bbox": [10, 10, 20, 20], "area": 9, "segmentation": [[10, 10, 30, 10, 30, 30]]},
    {"bbox": [2, 2, 9, 9], "keypoints": [3, 3, 2, 5, 5, 1], "rotated_box": [6, 6, 5, 4, 30]},
    {"bbox": [1, 1, 9, 9], "iscrowd": 1, "segmentation": {"size": [100, 100], "counts": [110, 9, 9881]}},
    {"bbox": [1, 1, 8, 8], "segmentation": {"size": [100, 100], "counts": "^39id9"}, "attributes": {"rotation": 9}},
)
VOC = """<?xml version="1.0" encoding="utf-8"?><annotation><filename>a.png</filename>
<size><width>100</width><height>100</height></size><object><name>a</name><difficult>0</difficult>
<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>25</xmax><ymax>25</ymax></bndbox></object><object><name>b</name>
<polygon><x1>2</x1><y1>3</y1><x2>40</x2><y2>3</y2><x3>9</x3><y3>70</y3></polygon></object></annotation>"""
TABLE = """filename,width,height,class,class_id,xmin,ymin,xmax,ymax,iscrowd,keypoints,rotated_box
a.png,100,100,cat,1,5,5,25.5,25,0,"[9, 9, 2, 11, 9, 1]",
a.png,100,100,dog,2,30,5,60,25,1,,"[45, 15, 20, 9, 30]"
"""
SHAPES = [
    {"label": "a", "points": [[5, 5], [30, 9], [9, 40]], "group_id": 1, "shape_type": "polygon"},
    {"label": "eye", "points": [[9, 9]], "group_id": 1, "shape_type": "point"},
    {"label": "b", "points": [[50, 50], [55, 55]], "shape_type": "circle"},
    {"label": "b", "points": [[5, 5], [8, 8]], "shape_type": "mask", "mask": base64.b64encode(PATCH).decode()},
]
LABELME = {"version": "5", "shapes": SHAPES, "imagePath": "a.png", "imageWidth": 100, "imageHeight": 100}
CONFIG = """train: {annotations: a.json, top_n: 5, split: "[:9]", classes: {a: b}, levels: [0, 9]}
sampler: {scales: &a [9, 20], box_stats: {mean: [0, 0, 0, 0], std: [1, 1, 1, 1]}, pick: [JitteredBoxes],
  augment: [{type: Affine, degrees: *a, fill: [1, 2, 3]}], normalize: {mean: [0, 1, 0], std: [1, 2, 3]}}
holdout: {fraction: 0.5}
loader: {workers: 0, dtype: float16}"""
SMALL = NOISE[:24, :32]


def used(folder, annotations, proposals=None, images="images", **settings):
    roidb = fd.build_roidb(annotations, folder / images, proposals, out=folder / "store", **settings)
    targets = [fd.InstanceMasks()] * roidb.has_masks + [fd.Keypoints()] * bool(roidb.keypoint_count)
    targets += [fd.RotatedBoxes()] * roidb.has_rotated_boxes
    sampler = fd.ProposalSampler(roidb, scales=16, targets=targets)
    batch = sampler.make(sampler.plan(0, 0, 0), np.empty)
    labels = [batch.rois, *batch.gt_boxes, *(batch.gt_keypoints or ()), *(batch.gt_rotated_boxes or ())]
    assert all(np.isfinite(numbers).all() for numbers in labels)


def as_proposals(folder, path):
    used(folder, coco_of([1, 1, 9, 9]), path)


def as_yolo(folder, path):
    try:
        used(folder, folder / "data.yaml", masks=True)
    except ValueError as error:  # a file that now has two splits asks which
        raise fd.DataError(error) if str(error).startswith("split cannot be") else error from None


def as_config(folder, path):
    try:
        read_settings(path, [])
    except ValueError as error:  # a bad setting
        raise fd.DataError(error) from None


def as_image(folder, path):
    used(folder, None, images="pictures")


def archive_of(kind):
    """Two pictures, one with a long name."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("a.png", "b" * 120 + "/é.png"):
            os.utime(write(Path(folder, "in", name), encoded(SMALL[:2, :9], "PNG")), (1e9, 1e9))
        return packed(Path(folder, "in"), Path(folder, kind)).read_bytes()


def shard():
    row = {"image": {"bytes": encoded(SMALL[:9, :9], "PNG"), "path": "a.png"}, "image_id": 1}
    table = pyarrow.Table.from_pylist([row | {"objects": {"bbox": [[5.0, 5, 2, 2]], "category": [0]}}])
    features = '{"info": {"features": {"objects": {"feature": {"category": {"names": ["a"]}}}}}}'
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": features}), buffer := io.BytesIO(), compression=None
    )
    return buffer.getvalue()


def table_file():
    table = pyarrow.Table.from_pylist([{"image": "a.png", "label": "cat", "bbox": [50.0, 50, 20, 20]}])
    parquet.write_table(table, buffer := io.BytesIO(), compression=None)
    return buffer.getvalue()


def as_label_folder(format):
    return lambda folder, path: used(folder, path.parent, masks=True, format=format)


def as_archive(folder, path):
    used(folder, None, images=path)


# By parser: the file's name, good contents, and its use.
TARGETS = {
    "coco": ("a.json", [json.dumps(COCO)], lambda folder, path: used(folder, path, masks=True)),
    "voc": ("xml/a.xml", [VOC], lambda folder, path: used(folder, path.parent)),
    "yolo rows": ("labels/a.txt", ["0 .5 .5 .2 .2\n1 .1 .1 .9 .1 .5 .9\n0 .3 .3 .1 .1 .8\n"], as_yolo),
    "yolo yaml": ("data.yaml", ["path: .\ntrain: [images]\nnc: 2\nnames: {0: a, 1: b}\nkpt_shape: []"], as_yolo),
    "config": ("run.yaml", [CONFIG], as_config),
    "pickle": (
        "p.pkl",
        [pickle.dumps(found, n) for n in (0, 2, 4, 5) for found in (COLUMNS, {1: BOXES})],
        as_proposals,
    ),
    "torch7": ("p.t7", [t7({"images": ["a.png"], "boxes": [BOXES], "scores": [SCORES]}, [])], as_proposals),
    "results": ("p.json", ['[{"image_id": 1, "bbox": [1, 2, 30, 40], "score": 0.5}]'], as_proposals),
    "idx": (
        "digits",
        [idx(DIGITS[:2, :3]), gzip.compress(idx(DIGITS[:2]), mtime=0)],
        lambda folder, path: fd.IdxData(path, folder / "two"),
    ),
    "zip": ("a.zip", [archive_of("a.zip")], as_archive),
    "tar": (
        "a.tar",
        [archive_of("a.tar").rstrip(b"\0") + bytes(1536), gzip.compress(archive_of("a.tar"), mtime=0)],
        as_archive,
    ),
    "parquet": ("a.parquet", [shard()], used),
    "csv": ("a.csv", [TABLE, 'Boxes\nimage;label;bbox\na.png;cat;"[50, 50, 20, 20]"\n'], used),
    "parquet table": ("b.parquet", [table_file()], used),
    "labelme": ("labelme/a.json", [json.dumps(LABELME)], as_label_folder("labelme")),
    "dota": ("dota/a.txt", ["gsd:0.1\n5 5 30 9 28 20 3 16 ship 0\n1 1 9 1 9 9 1 9 car 1\n"], as_label_folder("dota")),
    "jpeg": (
        "pictures/a.jpg",
        [encoded(SMALL, exif=turned(6)), encoded(SMALL, progressive=True), encoded(SMALL, restart_marker_blocks=1)],
        as_image,
    ),
    "other images": (
        "pictures/a.png",
        [encoded(SMALL[:4], kind, exif=turned(3)) for kind in ("PNG", "TIFF", "PPM", "BMP")]
        + [encoded(SMALL[:4, :, 0].astype(np.uint16), kind) for kind in ("PNG", "TIFF", "PPM", "JPEG2000")],
        as_image,
    ),
}


def good_contents(target):
    return [data.encode() if isinstance(data, str) else data for data in TARGETS[target][1]]


def damaged(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        words = list(WORD.finditer(data)) if data.isascii() else []
        if words and rng.random() < 0.8:
            start, stop = rng.choice(words).span()
            piece = rng.choice([*WORDS, rng.choice(words)[0]])
        else:
            start, source = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
            piece = rng.choice([rng.randbytes(1), rng.choice(NUMBERS), data[source : source + rng.randrange(40)]])
            stop = start + rng.choice([0, len(piece), len(piece), len(piece), 9, len(data)])
        data = data[:start] + piece + data[stop:]
    return data


def prepare(folder):
    blank(folder / "images/a.png")
    write(folder / "two", idx(np.zeros(2, np.uint8)))
    write(folder / "data.yaml", "train: images\nnames: [a, b]")
    write(folder / "labels/a.txt", "0 .1 .1 .9 .1 .5 .9")
    return folder


def is_read(target, data, folder):
    """False if it is refused with a clean DataError. Anything else raises."""
    name, _, use = TARGETS[target]
    try:
        use(folder, write(folder / name, data))
    except fd.DataError as error:
        assert str(error).replace("\n", "").isprintable() and len(str(error)) < 5000
        return False
    return True


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_AS, (6 << 30, 6 << 30))
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    logging.disable()
    end, first_seed = time.monotonic() + float(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    folders = {target: prepare(Path(tempfile.mkdtemp())) for target in TARGETS}
    for seed, target in zip(itertools.count(first_seed), itertools.cycle(TARGETS)):
        if time.monotonic() > end:
            break
        rng = random.Random(seed)
        data = damaged(rng.choice(good_contents(target)), rng)
        signal.alarm(20)
        try:
            is_read(target, data, folders[target])
        except BaseException as error:
            print(f"{target}, seed {seed}: {error!r:.200}", flush=True)
    print(f"{seed - first_seed:,} files were tried.")
