"""`YoloRecipe` and `RtDetrRecipe` beside the libraries that they come from: speed, decodes and memory."""

from pathlib import Path

import originals
from harness import WORKERS, call, distinct_photos, endless, megabytes, race, rate, read_through, run_chosen

SIZE, BATCH = 640, 16


def loader_of(photos, recipe, masks=False, workers=WORKERS, cache=None, **settings):
    import frcnn_data as fd

    roidb = fd.build_roidb(*photos[:2], masks=masks, out=Path(photos[0]).with_name(f"store-{masks}"))
    sampler = fd.ImageSampler(
        roidb,
        train=True,
        images_per_batch=BATCH,
        augment=getattr(fd, recipe)(SIZE, **settings),
        normalize=None if recipe == "YoloRecipe" else "unit",
        targets=fd.InstanceMasks() if masks else None,
    )
    return fd.Loader(sampler, workers=workers, cache=cache)


def ours_yolo(photos, **settings):
    return rate(endless(loader_of(photos, "YoloRecipe", **settings)), BATCH)


def ultralytics(photos, **settings):
    import torch

    torch.set_num_threads(1)
    data = originals.ultralytics_data(*photos, BATCH, imgsz=SIZE, **settings)
    return rate(originals.endless_batches(data, BATCH, WORKERS), BATCH)


def ours_rtdetr(photos):
    return rate(endless(loader_of(photos, "RtDetrRecipe")), BATCH)


def torchvision(photos):
    import torch

    torch.set_num_threads(1)
    batches = originals.endless_batches(originals.RtDetrSamples(*photos, SIZE), BATCH, WORKERS)
    return rate((pixels.float().div_(255) for pixels, _, _ in batches), BATCH, warm_up=5)


def dali(photos):
    """Its nearest pipeline. It never makes the zoomed-out canvas, and recolours last, both of which favour it."""
    from nvidia.dali import fn, pipeline_def, types

    def between(low, high):
        return fn.random.uniform(range=[low, high])

    @pipeline_def(batch_size=BATCH, num_threads=WORKERS, device_id=None)
    def graph():
        files, boxes, labels = fn.readers.coco(file_root=photos[1], annotations_file=photos[0], ltrb=True, ratio=True)
        zoom = 1 + fn.random.coin_flip() * between(0, 3)
        place = between(0, 1), between(0, 1)
        boxes = fn.bbox_paste(boxes, ratio=zoom, paste_x=place[0], paste_y=place[1], ltrb=True)
        start, sides, boxes, labels = fn.random_bbox_crop(
            boxes,
            labels,
            thresholds=[0, 0.1, 0.3, 0.5, 0.7, 0.9],
            scaling=[0.3, 1],
            aspect_ratio=[0.5, 2],
            bbox_layout="xyXY",
            all_boxes_above_threshold=False,
            num_attempts=40,
        )
        start = start * zoom - fn.stack(*place) * (zoom - 1)
        images = fn.slice(fn.decoders.image(files, device="cpu"), start, sides * zoom, out_of_bounds_policy="pad")
        images = fn.color_twist(
            fn.resize(images, size=[SIZE, SIZE]),
            brightness=between(0.875, 1.125),
            contrast=between(0.5, 1.5),
            saturation=between(0.5, 1.5),
            hue=between(-18, 18),
        )
        flips = fn.random.coin_flip()
        images = fn.crop_mirror_normalize(images, mirror=flips, std=[255.0] * 3, dtype=types.FLOAT)
        return images, fn.bb_flip(boxes, horizontal=flips, ltrb=True), labels

    pipeline = graph()
    pipeline.build()
    return rate(iter(pipeline.run, None), BATCH, warm_up=5)


def costs(photos, recipe, steps, **settings):
    """Decodes a sample, and the most private memory over the imports' in each quarter of the run."""
    import simplejpeg
    import torch  # noqa: F401

    import frcnn_data.samplers.images  # noqa: F401

    decodes, decode = [], simplejpeg.decode_jpeg
    simplejpeg.decode_jpeg = lambda *words, **options: decodes.append(None) or decode(*words, **options)
    read_through(photos[1])
    imports = megabytes()
    batches = endless(loader_of(photos, recipe, **settings))
    memory = [megabytes() - imports for _ in zip(range(steps), batches, strict=False)]
    quarters = [round(max(memory[start : start + steps // 4])) for start in range(0, steps, steps // 4)]
    return {"decodes a sample": round(len(decodes) / (steps * BATCH), 3), "megabytes": quarters}


def yolo():
    race("YoloRecipe", ours_yolo, [ultralytics], rounds=5, photos=distinct_photos())


def rtdetr():
    race("RtDetrRecipe", ours_rtdetr, [dali, torchvision], rounds=5, photos=distinct_photos())


def additions():
    for settings in ({"degrees": 10}, {"mixup": 0.15}, {"mixup": 1.0}, {"masks": True}):
        race(f"YoloRecipe with {settings}", ours_yolo, [ultralytics], photos=distinct_photos(), **settings)


def memory():
    print("YoloRecipe:", call(costs, photos=distinct_photos(), recipe="YoloRecipe", steps=2000))
    print("With masks:", call(costs, photos=distinct_photos(), recipe="YoloRecipe", steps=1000, masks=True))
    print("12 megapixels:", call(costs, photos=distinct_photos(300, 4000), recipe="YoloRecipe", steps=120))
    print("RtDetrRecipe:", call(costs, photos=distinct_photos(), recipe="RtDetrRecipe", steps=1000))


if __name__ == "__main__":
    run_chosen({"yolo": yolo, "rtdetr": rtdetr, "additions": additions, "memory": memory})
