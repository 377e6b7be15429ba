"""Large datasets, grown from small real ones by repetition."""

import json
import os
import pickle
import shutil
import struct
from pathlib import Path

import numpy as np
from harness import coco100, data, scratch
from scipy.io import savemat


def link(source, target, firsts):
    """Hard links cost no disk. A file can have only so many, so a fresh copy is made now and then."""
    first, uses = firsts.get(source, (None, 0))
    if uses % 50_000:
        os.link(first, target)
    else:
        first = shutil.copyfile(source, target)
    firsts[source] = first, uses + 1


def coco(count=118_287, proposals=1000, polygons=True):
    """Annotations, images and proposals. Every image has its own shifted proposals, with unsorted scores."""
    folder = scratch(f"coco-{count}-{proposals}")
    paths = [str(folder / name) for name in ("instances.json", "images", "proposals.pkl")]
    if os.path.exists(paths[2]):
        return paths
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(paths[1])
    annotations, images, proposal_file = coco100()
    small, stored = json.loads(Path(annotations).read_text()), pickle.loads(Path(proposal_file).read_bytes())
    rng, firsts = np.random.default_rng(0), {}
    objects = [[a for a in small["annotations"] if a["image_id"] == image["id"]] for image in small["images"]]
    large, found = (
        small | {"images": [], "annotations": []},
        {"ids": list(range(count)), "boxes": [], "objectness_logits": []},
    )
    for id in range(count):
        image, own = small["images"][id % len(objects)], objects[id % len(objects)]
        link(f"{images}/{image['file_name']}", f"{paths[1]}/{id}.jpg", firsts)
        large["images"].append(image | {"id": id, "file_name": f"{id}.jpg"})
        for annotation in own:
            changes = {"image_id": id, "id": len(large["annotations"]) + 1} | ({} if polygons else {"segmentation": []})
            large["annotations"].append(annotation | changes)
        boxes = stored["boxes"][stored["ids"].index(image["id"])][:proposals]
        found["boxes"].append(boxes + rng.uniform(-1, 1, boxes.shape).astype(np.float32))
        found["objectness_logits"].append(rng.random(len(boxes), np.float32))
    Path(paths[0]).write_text(json.dumps(large, separators=(",", ":")))
    with open(paths[2], "wb") as file:
        pickle.dump(found, file, 4)
    return paths


def long_tailed(count, classes=1203):
    """`coco(count)` with as many classes as LVIS, drawn by Zipf's law. Its labels mean nothing."""
    annotations, images, proposals = coco(count)
    if not (path := Path(annotations).with_name(f"classes-{classes}.json")).exists():
        dataset, weights = json.loads(Path(annotations).read_text()), 1 / np.arange(1, classes + 1)
        drawn = np.random.default_rng(0).choice(classes, len(dataset["annotations"]), p=weights / weights.sum())
        for annotation, id in zip(dataset["annotations"], drawn.tolist(), strict=True):
            annotation["category_id"] = id
        dataset["categories"] = [{"id": id, "name": f"class {id}"} for id in range(classes)]
        path.write_text(json.dumps(dataset, separators=(",", ":")))
    return str(path), images, proposals


def _labelled(name, count, pairs, folders):
    """`count` copies of the label files in `pairs`, each with its image."""
    if not (root := scratch(f"{name}-{count}")).exists():
        firsts = {}
        for folder in folders:
            (root / folder).mkdir(parents=True)
        for number in range(count):
            label, image = pairs[number % len(pairs)]
            shutil.copyfile(label, root / folders[0] / f"{number:07}{label.suffix}")
            link(image, root / folders[1] / f"{number:07}.jpg", firsts)
    return root


def voc(count):
    pairs = [(xml, data(f"bccd/JPEGImages/{xml.stem}.jpg")) for xml in sorted(data("bccd/Annotations").iterdir())]
    root = _labelled("voc", count, pairs, ["Annotations", "JPEGImages", "ImageSets/Main"])
    (root / "ImageSets/Main/train.txt").write_text("".join(f"{number:07}\n" for number in range(count)))
    return root


def yolo(count):
    pairs = [
        (txt, data(f"yolo16/images/train/{txt.stem}.jpg")) for txt in sorted(data("yolo16/labels/train").iterdir())
    ]
    root = _labelled("yolo", count, pairs, ["labels/train", "images/train"])
    shutil.copyfile(data("yolo16/data.yaml"), root / "data.yaml")
    return root


def table(count, is_shuffled=False):
    """A CSV file in TensorFlow's layout, with ten boxes for each of `count` images; and their folder."""
    import pandas as pd

    folder = scratch(f"table-{count}")
    if not (images := folder / "images").exists():
        images.mkdir(parents=True)
        photo, firsts = data("bccd/JPEGImages/BloodImage_00000.jpg"), {}
        for number in range(count):
            link(photo, images / f"{number:012}.jpg", firsts)
    if not (path := folder / f"boxes-{is_shuffled}.csv").exists():
        rng, rows = np.random.default_rng(0), 10 * count
        owners = (rng.permutation(rows) if is_shuffled else np.arange(rows)) // 10
        starts = rng.uniform(0, 300, (2, rows))
        corners = np.vstack([starts, starts + rng.uniform(5, 170, (2, rows))]).round(2)
        frame = {
            "filename": pd.Categorical.from_codes(owners, [f"{number:012}.jpg" for number in range(count)]),
            "width": 640,
            "height": 480,
            "class": pd.Categorical.from_codes(rng.integers(0, 600, rows), [f"class {id}" for id in range(600)]),
        }
        pd.DataFrame(frame | dict(zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=True))).to_csv(
            path, index=False
        )
    return path, images


def _torch7(names, boxes):
    def text(value):
        return struct.pack("<i", len(value)) + value.encode()

    def table(index, pairs):
        return struct.pack("<3i", 3, index, len(pairs)) + b"".join(key + value for key, value in pairs)

    def tensor(index, rows):
        shape = struct.pack("<i5q", 2, len(rows), 4, 4, 1, 1)
        storage = (
            struct.pack("<2i", 4, index + 1) + text("V 1") + text("torch.FloatStorage") + struct.pack("<q", rows.size)
        )
        return struct.pack("<2i", 4, index) + text("V 1") + text("torch.FloatTensor") + shape + storage + rows.tobytes()

    string, keys = struct.pack("<i", 2), [struct.pack("<id", 1, row + 1) for row in range(len(names))]
    images = table(2, [(key, string + text(name)) for key, name in zip(keys, names, strict=True)])
    tensors = table(3, [(key, tensor(4 + 2 * row, boxes[row])) for row, key in enumerate(keys)])
    return table(1, [(string + text("images"), images), (string + text("boxes"), tensors)])


def converted(count, kind):
    """`coco(count)` with its proposals as COCO results (json), Fast R-CNN's (mat) or MultiPathNet's (t7)."""
    annotations, images, pickled = coco(count, polygons=False)
    if not (path := Path(pickled).with_suffix(f".{kind}")).exists():
        boxes = pickle.loads(Path(pickled).read_bytes())["boxes"]
        matlab = [(own + np.float32([1, 1, 0, 0])).take([1, 0, 3, 2], axis=1) for own in boxes]
        if kind == "json":
            sized = (np.hstack([own[:, :2], own[:, 2:] - own[:, :2]]).astype(float).round(1).tolist() for own in boxes)
            rows = (f'{{"image_id":{id},"bbox":{box},"score":0.5}}' for id, own in enumerate(sized) for box in own)
            path.write_text(f"[{','.join(rows)}]")
        elif kind == "mat":
            savemat(path, {"boxes": np.fromiter(matlab, object)})
        else:
            path.write_bytes(_torch7([f"{id}.jpg" for id in range(count)], matlab))
    return annotations, images, path
