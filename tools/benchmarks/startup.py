"""Seconds from the imports to the first batch, and memory, on a set the size of COCO train2017. Linux only."""

import os
import shutil
import statistics
import subprocess
import tempfile
import time

from detection import detectron2_batches
from harness import call, coco100, command, endless, megabytes, read_through, run_chosen, scratch


def our_batches(sources, **ranks):
    """Imports everything first. The result starts its work at its first `next`."""
    import torch  # noqa: F401

    from frcnn_data import Loader, RoiSampler, build_roidb

    def batches():
        roidb = build_roidb(*sources, out=scratch("large-store"))
        yield from endless(Loader(RoiSampler(roidb, images_per_batch=2 * ranks.get("world_size", 1)), **ranks))

    return batches()


def first_batch(batches):
    started = time.perf_counter()
    next(batches)
    return time.perf_counter() - started, megabytes("VmHWM")


def frcnn_data(sources):
    return first_batch(our_batches(sources))


def detectron2(sources):
    import detectron2.data
    import detectron2.modeling  # noqa: F401

    return first_batch(detectron2_batches(sources, 600, 1000, 2))


def private_memory(sources, count, **ranks):
    """Anonymous memory over the imports', at each fifth of `count` batches. The mapped store is shared page cache."""
    batches, before, readings = our_batches(sources, **ranks), megabytes("RssAnon"), []
    for done in range(1, count + 1):
        next(batches)
        if done % (count // 5) == 0:
            readings.append(round(megabytes("RssAnon") - before))
    return readings


def starts():
    import grown

    sources, found = grown.coco(), {"detectron2": [], "first build": [], "later start": []}
    for _ in range(3):
        shutil.rmtree(scratch("large-store"), ignore_errors=True)  # well before the build, as the disk is busy after it
        for name, start in zip(found, (detectron2, frcnn_data, frcnn_data), strict=True):
            read_through(sources[0])
            read_through(sources[2])
            found[name].append(call(start, sources=sources))
    for name, runs in found.items():
        seconds, peak = map(statistics.median, zip(*runs, strict=True))
        print(f"{name}: {seconds:.2f} s, peak {peak:,.0f} MB", flush=True)


def first_run(photos):
    """Seconds to build a small store and make its first batch."""
    import torch  # noqa: F401

    import frcnn_data as fd

    with tempfile.TemporaryDirectory() as out:
        started = time.perf_counter()
        next(iter(fd.Loader(fd.RoiSampler(fd.build_roidb(*photos, out=out)))))
        return time.perf_counter() - started


def compiling():
    """With a folder of another release in FRCNN_OTHER_RELEASE, that is timed in turn."""
    releases = {"this release": {}}
    if other := os.environ.get("FRCNN_OTHER_RELEASE"):
        releases[other] = {"PYTHONPATH": other}
    found = {name: [] for name in releases}
    for _ in range(3):
        for name, env in releases.items():
            with tempfile.TemporaryDirectory() as cache:
                cold, warm = (call(first_run, env | {"NUMBA_CACHE_DIR": cache}, photos=coco100()) for _ in range(2))
            found[name].append(cold - warm)
    print({name: round(statistics.median(seconds), 1) for name, seconds in found.items()})


def memory():
    import grown

    call(frcnn_data, sources=(sources := grown.coco()))
    commands = [command(private_memory, sources=sources, count=500, rank=rank, world_size=4) for rank in range(4)]
    for rank, process in enumerate([subprocess.Popen(words, stdout=subprocess.PIPE, text=True) for words in commands]):
        print(f"rank {rank} of 4, MB: {process.communicate()[0].strip()}", flush=True)
    print(f"over 100,000 batches, MB: {call(private_memory, sources=sources, count=100_000)}")


if __name__ == "__main__":
    run_chosen({"starts": starts, "compiling": compiling, "memory": memory})
