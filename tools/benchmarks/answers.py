"""From a model to answers: scoring, tiles, huge TIFFs and single photos."""

import contextlib
import io
import itertools
import json
import time
from pathlib import Path

import large
import numpy as np
from detection import listed_images, padded_floats
from harness import WORKERS, call, coco100, distinct_photos, endless, megabytes, race, rate, run_chosen, scratch

SIZE, BATCH = 512, 16


def detections(annotations):
    """A hundred for each image: noisy copies of its objects, a third of them of another class."""
    dataset, rng, by_image = json.loads(Path(annotations).read_bytes()), np.random.default_rng(0), {}
    for row in dataset["annotations"]:
        by_image.setdefault(row["image_id"], []).append(row)
    classes, results = [category["id"] for category in dataset["categories"]], []
    for image in dataset["images"]:
        objects = by_image.get(image["id"], dataset["annotations"][:1])
        for rank, (*noise, score, other) in enumerate(rng.random((100, 6)).tolist()):
            row = objects[rank % len(objects)]
            box = [
                side + (draw - 0.5) * 0.3 * size
                for side, draw, size in zip(row["bbox"], noise, row["bbox"][2:] * 2, strict=True)
            ]
            category = row["category_id"] if rank % 3 else classes[int(other * len(classes))]
            results.append({"image_id": image["id"], "category_id": category, "bbox": box, "score": score / (1 + rank)})
    return results


def our_scores(sources):
    import frcnn_data as fd

    roidb, results = fd.build_roidb(*sources[:2], out=scratch("scored")), detections(sources[0])
    started = time.perf_counter()
    scores = fd.evaluate(roidb, results)
    return time.perf_counter() - started, [scores.ap, scores.ap50, scores.ap75, *scores.per_size.values()]


def pycocotools_scores(sources):
    """Its annotations are loaded beforehand, as ours are."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    with contextlib.redirect_stdout(io.StringIO()):
        truth, results = COCO(sources[0]), detections(sources[0])
        started = time.perf_counter()
        scorer = COCOeval(truth, truth.loadRes(results), "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return time.perf_counter() - started, scorer.stats[:6].tolist()


def scores():
    import grown

    sources = grown.coco(5000, proposals=10)
    (ours, own), (theirs, other) = (call(function, sources=sources) for function in (our_scores, pycocotools_scores))
    gap = np.abs(np.subtract(own, other)).max()
    print(f"evaluate {ours:.2f} s, pycocotools {theirs:.1f} s: {theirs / ours:.1f}x; largest gap {gap:.0e}")


def loader_of(photos, cache=None, masks=False, batch=BATCH, **settings):
    import frcnn_data as fd

    roidb = fd.build_roidb(*photos[:2], masks=masks, out=Path(photos[0]).with_name(f"store-{masks}"))
    sampler = fd.ImageSampler(roidb, images_per_batch=batch, targets=fd.InstanceMasks() if masks else None, **settings)
    return fd.Loader(sampler, workers=WORKERS, cache=cache and fd.PixelCache(scratch(cache), 20))


def our_tiles(photos, **settings):
    import frcnn_data as fd

    loader = loader_of(photos, tiles=fd.Tiles(SIZE), **settings)
    if loader.cache:
        list(map(id, loader))
    return rate(endless(loader), BATCH)


def sahi(photos):
    """Each of a `DataLoader`'s workers slices an image. As for the other peers, the tiles cross as uint8."""
    import torch
    from sahi.slicing import slice_image

    def tiles_of(image):
        options = {"overlap_height_ratio": 0.2, "overlap_width_ratio": 0.2, "auto_slice_resolution": False}
        tiles = slice_image(image["path"], slice_height=SIZE, slice_width=SIZE, **options).images
        return torch.from_numpy(np.stack(tiles)).permute(0, 3, 1, 2)

    torch.set_num_threads(1)
    images = torch.utils.data.DataLoader(
        listed_images([*photos, None]) * 99, None, num_workers=WORKERS, collate_fn=tiles_of
    )
    tiles = itertools.chain.from_iterable(images)
    return rate(map(padded_floats, iter(lambda: list(itertools.islice(tiles, BATCH)), [])), BATCH)


def warm_tiles(photos):
    return our_tiles(photos, train=True, cache="tiles-cache")


def uncached_tiles(photos):
    return our_tiles(photos, train=True)


def cut_beforehand(photos, cache=None):
    loader = loader_of(large.cut(photos, SIZE), cache, train=True, scales=None, keep_empty=True)
    if cache:
        list(map(id, loader))
    return rate(endless(loader), BATCH)


def cut_and_cached(photos):
    return cut_beforehand(photos, "cut-cache")


def tiles():
    photos = distinct_photos(60, 4000)
    race("Evaluation tiles", our_tiles, [sahi], photos=photos)
    race("Training tiles", warm_tiles, [cut_beforehand], [cut_and_cached, uncached_tiles], photos=photos)


def scene_costs(sources, batch):
    import torch  # noqa: F401

    import frcnn_data as fd
    import frcnn_data.samplers.images

    imports, most = megabytes(), 0
    batches = endless(loader_of(sources, masks=True, batch=batch, train=True, tiles=fd.Tiles(SIZE)))
    for _ in zip(range(200), batches, strict=False):
        most = max(most, megabytes())
    return {
        "tiles a second": round(rate(batches, batch)),
        "private MB": round(most),
        "of which imports": round(imports),
    }


def scene():
    for batch in (2, BATCH):
        print(f"{batch} a batch:", call(scene_costs, sources=large.scene(), batch=batch))


def one_photo():
    import frcnn_data as fd

    roidb = fd.build_roidb(*coco100()[:2], out=scratch("coco100-bare"))
    sampler = fd.ImageSampler(roidb, images_per_batch=1)
    like = sampler.describe()
    feeds = endless(fd.Loader(sampler, workers=0)), (fd.make_batch(path, like) for path in itertools.cycle(roidb.paths))
    loader, alone = np.median([[1000 / rate(feed, 1, 2) for feed in feeds] for _ in range(5)], axis=0)
    print(f"ms an image: the loader {loader:.2f}, make_batch {alone:.2f}: {alone / loader:.2f}x")


if __name__ == "__main__":
    run_chosen(
        {
            "scores": scores,
            "tiles": tiles,
            "scene": scene,
            "photo": one_photo,
        }
    )
