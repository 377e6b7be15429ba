"""Whether our recipes give what the originals give: the same statistics, and the same trained detector.

Run it in an environment that has Ultralytics as well.
"""

import contextlib
import io
import json
import random
import statistics
import tempfile
from itertools import islice

import numpy as np
import originals
import torch
from harness import data, distinct_photos, endless, run_chosen, scratch

import frcnn_data as fd

BATCH = 16
RECIPES = ("YoloRecipe", "RtDetrRecipe")


def our_sampler(recipe, roidb, size):
    return fd.ImageSampler(roidb, train=True, images_per_batch=BATCH, augment=getattr(fd, recipe)(size), normalize=None)


def ours(recipe, photos, size, seed):
    """Batches as Ultralytics' loss takes them, as are the original's."""
    roidb = fd.build_roidb(*photos, out=f"{photos[0]}.store")
    return map(fd.to_ultralytics, endless(fd.Loader(our_sampler(recipe, roidb, size), seed=seed, workers=0)))


def _flattened(batch):
    pixels, boxes, classes = batch
    corners = torch.from_numpy(np.concatenate(boxes)) / pixels.shape[2]
    return {
        "img": pixels,
        "batch_idx": torch.repeat_interleave(torch.tensor([len(own) for own in boxes])).float(),
        "cls": torch.from_numpy(np.concatenate(classes)).float()[:, None],
        "bboxes": torch.cat([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]], 1),
    }


def original(recipe, photos, size, seed):
    random.seed(seed)
    np.random.seed(seed)
    if recipe == "YoloRecipe":
        return originals.endless_batches(originals.ultralytics_data(*photos, BATCH, imgsz=size), BATCH, 0, seed)
    return map(_flattened, originals.endless_batches(originals.RtDetrSamples(*photos, size), BATCH, 0, seed))


def measured(batches, samples):
    """Fill is told by its look, as gray that is the same eight pixels to the right and below."""
    sides, fills, means, spreads = [], [], [], []
    for batch in islice(batches, samples // BATCH):
        sides += batch["bboxes"][:, 2:].prod(1).sqrt().mul(batch["img"].shape[2]).tolist()
        for image in batch["img"][:, :, ::8, ::8].numpy():
            level = image[0, :-1, :-1]
            is_gray = (image[:, :-1, :-1] == level).all(0)
            fills.append((is_gray & (image[0, 1:, :-1] == level) & (image[0, :-1, 1:] == level)).mean())
            means.append(image.mean((1, 2)))
            spreads.append([image.std(), np.ptp(image, axis=0).mean()])
    names = (
        "objects a sample",
        "small box",
        "median box",
        "large box",
        "fill",
        "red",
        "green",
        "blue",
        "spread",
        "chroma",
    )
    values = len(sides) / len(fills), *np.quantile(sides, [0.25, 0.5, 0.75]), np.mean(fills)
    return dict(zip(names, (*values, *np.mean(means, 0), *np.mean(spreads, 0)), strict=True))


def compare_statistics(samples=6000):
    for recipe in RECIPES:
        torch.manual_seed(0)
        own, other = (measured(source(recipe, distinct_photos(), 640, 0), samples) for source in (ours, original))
        for name, value in own.items():
            print(
                f"{recipe}, {name}: {value:.3f} against {other[name]:.3f} ({value / other[name] - 1:+.1%})", flush=True
            )


def _ap(model, val):
    from pycocotools.cocoeval import COCOeval
    from ultralytics.utils.nms import non_max_suppression

    results = []
    for batch in fd.Loader(val, workers=0):
        with torch.no_grad():
            found = non_max_suppression(model.eval()(batch.images / 255), 0.001, 0.7, max_time_img=10)
        results += batch.coco_results(fd.from_ultralytics(found))
    with contextlib.redirect_stdout(io.StringIO()):
        truth = val.roidb.to_coco()
        scoring = COCOeval(truth, truth.loadRes(results), "bbox")
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
    return scoring.stats[0]


def _trained(batches, class_count, steps):
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", nc=class_count, verbose=False).train()
    model.args = get_cfg()
    optimizer = torch.optim.AdamW(model.parameters(), 4e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 4e-3, total_steps=steps, pct_start=0.1)
    for batch in islice(batches, steps):
        optimizer.zero_grad()
        model.loss(batch | {"img": batch["img"] / 255})[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimizer.step()
        schedule.step()
    return model


def compare_training(size=160, steps=400, seeds=3):
    """YOLO11n from scratch on BCCD's trainval, scored on its test split."""
    originals.go_offline(tempfile.mkdtemp())
    train = fd.build_roidb(data("bccd"), split="trainval", out=scratch("bccd-trainval"))
    test = fd.build_roidb(data("bccd"), split="test", classes=train.class_names, out=scratch("bccd-test"))
    dataset = train.to_coco().dataset
    numbers = {image["id"]: number for number, image in enumerate(dataset["images"])}
    dataset["images"] = [
        row | {"id": numbers[row["id"]], "file_name": train.paths[numbers[row["id"]]]} for row in dataset["images"]
    ]
    dataset["annotations"] = [row | {"image_id": numbers[row["image_id"]]} for row in dataset["annotations"]]
    scratch("bccd.json").write_text(json.dumps(dataset))
    photos = scratch("bccd.json"), data("bccd")
    for recipe in RECIPES:
        val = fd.ImageSampler(test, like=our_sampler(recipe, train, size), images_per_batch=BATCH)
        for source in (ours, original):
            scores = []
            for seed in range(seeds):
                torch.manual_seed(seed)
                scores.append(_ap(_trained(source(recipe, photos, size, seed), len(train.class_names) - 1, steps), val))
            each = ", ".join(f"{score:.3f}" for score in scores)
            print(f"{recipe}, {source.__name__}: AP {statistics.mean(scores):.3f} ({each})", flush=True)


if __name__ == "__main__":
    run_chosen({"statistics": compare_statistics, "training": compare_training})
