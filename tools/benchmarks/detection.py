"""Images a second of Fast R-CNN minibatches: read, decode, resize, flip, normalise to float32, pad, sample ROIs.

DALI and SPDL cannot sample ROIs, so they do the image work alone. `decoding` is the ceiling for any loader.
"""

import itertools
import json
import pickle
import tempfile
from functools import partial
from pathlib import Path

from harness import MEAN, STD, WORKERS, coco100, distinct_photos, endless, race, rate, run_chosen, with_proposals


def listed_images(photos):
    annotations, folder, _ = photos or coco100()
    return [
        image | {"path": f"{folder}/{image['file_name']}"}
        for image in json.loads(Path(annotations).read_text())["images"]
    ]


def padded_floats(images):
    import torch

    mean, std = (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD))
    batch = torch.zeros(
        len(images), 3, max(image.shape[1] for image in images), max(image.shape[2] for image in images)
    )
    for row, image in enumerate(images):
        batch[row, :, : image.shape[1], : image.shape[2]].copy_(image).sub_(mean).div_(std)
    return batch


def frcnn_data(side, longest, size, extra=None, workers=WORKERS, photos=None):
    import frcnn_data as fd

    settings = {"jitter": {"augment": fd.LargeScaleJitter(side)}, "masks": {"targets": fd.MaskTargets()}}.get(extra, {})
    with tempfile.TemporaryDirectory() as out:
        roidb = fd.build_roidb(*photos or coco100(), out=out, masks=extra == "masks")
        sampler = fd.RoiSampler(roidb, images_per_batch=size, scales=side, max_size=longest, **settings)
        return rate(endless(fd.Loader(sampler, workers=workers)), size)


def detectron2_batches(sources, side, longest, size, extra=None):
    import torch
    from detectron2 import data, modeling
    from detectron2.data import transforms
    from detectron2.modeling.box_regression import Box2BoxTransform
    from detectron2.modeling.matcher import Matcher
    from detectron2.structures import ImageList
    from detectron2.utils.events import EventStorage

    torch.set_num_threads(1)
    data.datasets.register_coco_instances("set", {}, *sources[:2])
    records = data.get_detection_dataset_dicts("set", proposal_files=sources[2:])
    resize = [transforms.ResizeShortestEdge(side, longest)]
    if extra == "jitter":
        resize = [transforms.ResizeScale(0.1, 2, side, side), transforms.FixedSizeCrop((side, side))]
    options = {"image_format": "RGB", "precomputed_proposal_topk": 2000, "use_instance_mask": extra == "masks"}
    mapper = data.DatasetMapper(True, augmentations=[*resize, transforms.RandomFlip()], **options)
    loader = data.build_detection_train_loader(records, mapper=mapper, total_batch_size=size, num_workers=WORKERS)
    quota = {"batch_size_per_image": 64, "positive_fraction": 0.25}
    heads = modeling.ROIHeads(num_classes=80, proposal_matcher=Matcher([0.1, 0.5], [-1, 0, 1]), **quota)
    coder, (mean, std) = (
        Box2BoxTransform((10, 10, 5, 5)),
        (torch.tensor(values).view(3, 1, 1) for values in (MEAN, STD)),
    )
    with EventStorage():
        for inputs in loader:
            images = ImageList.from_tensors([item["image"].float().sub_(mean).div_(std) for item in inputs])
            sampled = heads.label_and_sample_proposals(
                *([item[key] for item in inputs] for key in ("proposals", "instances"))
            )
            targets = [
                coder.get_deltas(r.proposal_boxes.tensor, r.gt_boxes.tensor) for r in sampled if r.has("gt_boxes")
            ]
            for rois in sampled if extra == "masks" else ():
                front = rois[rois.gt_classes < 80]
                targets.append(front.gt_masks.crop_and_resize(front.proposal_boxes.tensor, 28))
            yield images, targets


def detectron2(side, longest, size, extra=None, photos=None):
    return rate(detectron2_batches(photos or coco100(), side, longest, size, extra), size)


def torchvision_work(side, longest, photos):
    """By image id, a path and boxes; and a function of a file or its bytes, and those boxes, that does the work."""
    import torch
    from torchvision import io, tv_tensors
    from torchvision.models.detection.roi_heads import RoIHeads
    from torchvision.ops import box_convert
    from torchvision.transforms import v2

    torch.set_num_threads(1)
    annotations, _, proposal_file = photos or coco100()
    stored, truths = pickle.loads(Path(proposal_file).read_bytes()), {}
    for annotation in json.loads(Path(annotations).read_text())["annotations"]:
        truths.setdefault(annotation["image_id"], []).append(annotation["bbox"])
    proposals = {id: torch.tensor(boxes[:2000]) for id, boxes in zip(stored["ids"], stored["boxes"], strict=True)}
    records = {
        image["id"]: (
            image["path"],
            box_convert(torch.tensor(truths[image["id"]]), "xywh", "xyxy"),
            proposals[image["id"]],
        )
        for image in listed_images(photos)
        if image["id"] in truths
    }
    move = v2.Compose([v2.Resize(side, max_size=longest), v2.RandomHorizontalFlip()])
    sample = RoIHeads(None, None, None, 0.5, 0.5, 64, 0.25, None, 0, 0, 0).select_training_samples

    def load(path, *boxes):
        image = io.decode_image(path, "RGB")
        wrap = partial(tv_tensors.BoundingBoxes, format="XYXY", canvas_size=image.shape[1:])
        image, truth, candidates = (part.as_subclass(torch.Tensor) for part in move(image, *map(wrap, boxes)))
        columns = sample([candidates], [{"boxes": truth, "labels": torch.ones(len(truth), dtype=torch.long)}])
        return image, [column[0].numpy() for column in columns]  # arrays cross processes faster than small tensors

    return records, load


def torchvision(side, longest, size, photos=None):
    import torch

    records, load = torchvision_work(side, longest, photos)
    loader = torch.utils.data.DataLoader(
        list(records.values()) * (500_000 // len(records)),
        size,
        num_workers=WORKERS,
        collate_fn=lambda chosen: [load(*record) for record in chosen],
    )
    return rate((padded_floats([image for image, _ in batch]) for batch in loader), size)


def dali_rate(graph, size):
    from nvidia.dali import pipeline_def

    pipeline = pipeline_def(graph, batch_size=size, num_threads=WORKERS, device_id=None)()
    pipeline.build()
    return rate((pipeline.run() for _ in itertools.count()), size)


def dali(side, longest, size, photos=None):
    from nvidia.dali import fn

    def graph():
        annotations, folder, _ = photos or coco100()
        files, boxes, labels = fn.readers.coco(annotations_file=annotations, file_root=folder, ratio=True, ltrb=True)
        images = fn.resize(fn.decoders.image(files), resize_shorter=side, max_size=longest)
        flips = fn.random.coin_flip()
        images = fn.pad(fn.crop_mirror_normalize(images, mean=MEAN, std=STD, mirror=flips))
        return images, fn.bb_flip(boxes, ltrb=True, horizontal=flips), labels

    return dali_rate(graph, size)


def spdl(side, longest, size, photos=None):
    import torch
    from spdl import io, pipeline

    def load(image):
        factor = min(side / min(image["width"], image["height"]), longest / max(image["width"], image["height"]))
        filters = (
            f"scale={round(image['width'] * factor)}:{round(image['height'] * factor)}:flags=bilinear,format=rgb24"
        )
        return io.to_torch(io.load_image(image["path"], filter_desc=filters)).permute(2, 0, 1)

    torch.set_num_threads(1)
    steps = pipeline.PipelineBuilder().add_source(itertools.cycle(listed_images(photos))).aggregate(size)
    steps = steps.pipe(lambda images: padded_floats(list(map(load, images))), concurrency=WORKERS).add_sink(4)
    with (running := steps.build(num_threads=WORKERS, max_failures=0)).auto_stop():
        return rate(iter(running), size)


def decoding(side, longest, size, photos=None):
    import simplejpeg

    from frcnn_data.core.work import thread_map

    def decode(part):
        for image in part:
            simplejpeg.decode_jpeg(Path(image["path"]).read_bytes())

    images = itertools.cycle(listed_images(photos))
    return rate(thread_map(decode, iter(lambda: list(itertools.islice(images, 25)), None), WORKERS), 25, warm_up=2)


def compare(title, peers, beside=(), rounds=3, photos=(), **work):
    race(title, frcnn_data, peers, beside, rounds, photos=with_proposals(distinct_photos(*photos)), **work)


EVERY_PEER = [detectron2, torchvision, dali, spdl]
USUAL = {"side": 600, "longest": 1000, "size": 2}
BENCHMARKS = {
    "600": lambda: compare("600/1000 px x 2", EVERY_PEER, [decoding], 5, **USUAL),
    "800": lambda: compare("800/1333 px x 16", EVERY_PEER, [decoding], 5, side=800, longest=1333, size=16),
    "png": lambda: compare("1280 px PNGs", EVERY_PEER, (), 5, (2000, 1280, "png"), **USUAL),
    "jitter": lambda: compare("large-scale jitter", [detectron2], side=1024, longest=1024, size=2, extra="jitter"),
    "masks": lambda: compare("mask targets", [detectron2], **USUAL, extra="masks"),
}

if __name__ == "__main__":
    run_chosen(BENCHMARKS)
