"""A simulation of 32 cores: decoding and painting become sleeps of their measured length, and all else runs for real.

It shows what the interpreter's lock allows. It knows nothing of memory bandwidth or of shared caches.
"""

import statistics
import time
from collections import defaultdict

import numpy as np
from harness import call, distinct_photos, endless, rate, read_through, run_chosen, scratch, with_proposals

WORKERS = 32


def sampler_of(photos, work):
    import frcnn_data as fd

    roidb = fd.build_roidb(*photos, out=scratch("distinct-store"))
    if work == "YoloRecipe":
        return fd.ImageSampler(roidb, train=True, images_per_batch=16, augment=fd.YoloRecipe(640), normalize=None)
    return fd.RoiSampler(roidb)


def heavy_calls():
    """Each runs without the lock."""
    import simplejpeg

    from frcnn_data.images import adjust, canvas, composite

    return [(simplejpeg, "decode_jpeg"), (canvas, "paint"), (composite, "paint"), (adjust, "_adjust")]


def replace_with_sleeps(sampler):
    import frcnn_data as fd

    seconds, blank = defaultdict(list), np.zeros((480, 640, 3), np.uint8)

    def timed(place, function):
        def run(*words, **options):
            started = time.perf_counter()
            result = function(*words, **options)
            seconds[place].append(time.perf_counter() - started)
            return result

        return run

    def sleep(mean, gives_pixels):
        """No kernel reads the pixels, so their size does not matter."""
        return lambda *_, **__: time.sleep(mean) or (blank if gives_pixels else None)

    batches = endless(fd.Loader(sampler, workers=0))
    for _ in range(5):
        next(batches)
    for place in heavy_calls():
        setattr(*place, timed(place, getattr(*place)))
    for _ in range(2 * sampler.steps(0)):
        next(batches)
    for place, measured in seconds.items():
        setattr(*place, sleep(statistics.mean(measured), place[1] == "decode_jpeg"))
    return sum(map(sum, seconds.values())) / (2 * sampler.steps(0) * sampler.batch_size)


def simulated(photos, work):
    import frcnn_data as fd

    sampler = sampler_of(photos, work)
    heavy = replace_with_sleeps(sampler)
    batches = endless(fd.Loader(sampler, workers=WORKERS))
    rates = [round(rate(batches, sampler.batch_size, 3, warm_up=4 * WORKERS)) for _ in range(5)]
    return {
        "images a second": statistics.median(rates),
        "range": [min(rates), max(rates)],
        "ceiling": round(WORKERS / heavy),
    }


def report(work):
    photos = with_proposals(distinct_photos())
    read_through(photos[1])
    print(f"{work}: {call(simulated, photos=photos, work=work)}", flush=True)


if __name__ == "__main__":
    run_chosen({"default": lambda: report("600 px x 2"), "yolo": lambda: report("YoloRecipe")})
