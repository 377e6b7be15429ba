"""Large pictures with small objects. Run as a script, it writes BCCD's cells so, with a config, into a folder."""

import json
import sys
from pathlib import Path

import numpy as np
from harness import coco100, data, scratch
from PIL import Image

CONFIG = """\
train: {annotations: train.json, images: train, proposals: selective_search_tiled, top_n: 10000}
val: {annotations: test.json, images: test, proposals: selective_search_tiled, top_n: 10000}
sampler: {steps_per_epoch: 100, bg_iou: [0, 0.5], pick: JitteredBoxes, pad_multiple: 16}
"""


def _saved(path, images, annotations, names):
    categories = [{"id": id, "name": name} for id, name in enumerate(names, 1)]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))


def cut(photos, size):
    """The same set, with each tile a JPEG file of its own."""
    import frcnn_data as fd

    folder = Path(photos[0]).with_name(f"cut-{size}")
    if not (folder / "coco.json").exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        roidb, images, annotations = fd.build_roidb(*photos[:2], out=folder / "whole"), [], []
        for id, batch in enumerate(
            fd.Loader(fd.ImageSampler(roidb, tiles=fd.Tiles(size), normalize=None, images_per_batch=1))
        ):
            Image.fromarray(batch.images[0].permute(1, 2, 0).numpy()).save(folder / f"images/{id}.jpg", quality=90)
            images.append({"id": id, "file_name": f"{id}.jpg", "width": size, "height": size})
            for (x1, y1, x2, y2), label in zip(batch.gt_boxes[0].tolist(), batch.gt_labels[0].tolist(), strict=True):
                annotations.append({"image_id": id, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        _saved(folder / "coco.json", images, annotations, roidb.class_names[1:])
    return str(folder / "coco.json"), str(folder / "images")


def scene(side=20_000, count=5000):
    """One TIFF, in deflated chunks of 256 pixels that are cut from photos, with so many round objects."""
    import tifffile

    folder, rng = scratch(f"scene-{side}"), np.random.default_rng(0)
    if not (folder / "coco.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        photos = [
            np.asarray(Image.open(path).convert("RGB").resize((256, 256))) for path in Path(coco100()[1]).iterdir()
        ]
        chunks = (photos[row] for row in rng.integers(len(photos), size=(-(-side // 256)) ** 2))
        options = {"tile": (256, 256), "compression": "zlib", "compressionargs": {"level": 1}}
        tifffile.imwrite(folder / "scene.tif", chunks, shape=(side, side, 3), dtype=np.uint8, **options)
        turns = np.linspace(0, 2 * np.pi, 20, endpoint=False)
        circle = (1 + np.column_stack([np.cos(turns), np.sin(turns)])) / 2
        annotations = [
            {
                "image_id": 1,
                "category_id": 1,
                "bbox": [*start, *size],
                "segmentation": [(start + circle * size).ravel().tolist()],
            }
            for start, size in zip(
                rng.uniform(0, side - 100, (count, 2)), rng.uniform(10, 100, (count, 2)), strict=True
            )
        ]
        _saved(folder / "coco.json", [{"id": 1, "file_name": "scene.tif"}], annotations, ["thing"])
    return str(folder / "coco.json"), str(folder)


def write_cells(folder, split, count, across=18, each=5):
    """Pictures of 2880 x 2160, on each of which lie a few of BCCD's, at a quarter of their size."""
    import frcnn_data as fd

    roidb = fd.build_roidb(data("bccd"), split=split, out=scratch(f"bccd-{split}"))
    rng, images, annotations = np.random.default_rng(0), [], []
    (folder / split).mkdir(parents=True, exist_ok=True)
    for id in range(min(count, len(roidb) // each)):
        picture = Image.new("RGB", (160 * across, 120 * across), (205, 195, 195))
        for index, cell in enumerate(rng.permutation(across**2)[:each].tolist(), id * each):
            left, top = cell % across * 160, cell // across * 120
            picture.paste(Image.fromarray(roidb.image(index)).reduce(4), (left, top))
            for (x1, y1, x2, y2), label in zip(
                (roidb[index].gt_boxes / 4).tolist(), roidb[index].gt_labels.tolist(), strict=True
            ):
                annotations.append(
                    {"image_id": id, "category_id": label, "bbox": [left + x1, top + y1, x2 - x1, y2 - y1]}
                )
        picture.save(folder / split / f"{id}.jpg", quality=95)
        images.append({"id": id, "file_name": f"{id}.jpg"})
    _saved(folder / f"{split}.json", images, annotations, roidb.class_names[1:])


if __name__ == "__main__":
    write_cells(Path(sys.argv[1]), "train", 30)
    write_cells(Path(sys.argv[1]), "test", 8)
    Path(sys.argv[1], "cells.yaml").write_text(CONFIG)
