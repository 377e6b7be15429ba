"""`frcnn-data bench`."""

import math
import tempfile
from argparse import Namespace
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from ..core.errors import require
from ..images.cache import PixelCache, bytes_an_image
from ..loader.loader import Loader
from ..samplers.items import ItemSampler
from .common import loader_of, say, say_json, say_table, settings_of

_IMAGES_TRIED = 100
_WORTH_CACHING = 0.25  # of the workers' time


def endless(loader: Loader[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def _cache_gigabytes(loader: Loader[Any]) -> float | None:
    """What a pixel cache would come to hold, judged by a trial one. None if the sampler reads no files."""
    sampler = loader.sampler
    if not (sampler.wanted(sampler.plan(loader.seed, 0, 0))):
        return None
    count = len(sampler.data if isinstance(sampler, ItemSampler) else sampler.roidb)
    with tempfile.TemporaryDirectory() as folder:
        with Loader(
            sampler, seed=loader.seed, unreadable=loader.unreadable, cache=PixelCache(folder, 1), rank=0, world_size=1
        ) as trial:
            images = 0
            for batch in endless(trial):
                if (images := images + len(batch.indices)) >= _IMAGES_TRIED:
                    break
        return count * bytes_an_image(folder) / 1e9


def _say_cache(gigabytes: float | None, share: float) -> None:
    if gigabytes is not None and share >= _WORTH_CACHING:
        say(f"Reading and decoding take {share:.0%} of the workers' time, most of which a PixelCache would save.")
        setting = f"loader.cache={{path: FOLDER, gigabytes: {math.ceil(1.1 * gigabytes)}}}"
        size = f"{gigabytes:,.1f} GB" if gigabytes >= 1 else f"{math.ceil(1000 * gigabytes)} MB"
        say(f"It would hold about {size}: {setting}")


def run(arguments: Namespace) -> None:
    require(arguments.seconds > 0, "--seconds", arguments.seconds, "positive")
    require(arguments.step_ms > 0, "--step-ms", arguments.step_ms, "positive")
    with settings_of(arguments) as settings, loader_of(settings, arguments.val) as loader:
        batches = endless(loader)
        for _ in range(2 + 2 * loader.workers * loader.prefetch):  # compiles kernels, and empties the queue
            next(batches)
        before = loader.timings
        started = perf_counter()
        images = 0
        while not images or perf_counter() - started < arguments.seconds:
            images += len(next(batches).indices)
        if loader.device.type == "cuda":
            import torch

            torch.cuda.synchronize(loader.device)
        rate = images / (perf_counter() - started)
        timings = loader.timings - before
        loader.close()
        gigabytes = None if loader.cache else _cache_gigabytes(loader)
    share = timings.stages.get("decode", 0) / sum(timings.stages.values())
    stages = {stage: 1000 * seconds / timings.batches for stage, seconds in timings.stages.items()}
    waited = 1000 * timings.waited / timings.batches
    needed = timings.workers_needed(arguments.step_ms / 1000)
    if arguments.json:
        result = {"images_per_second": rate, "workers": loader.workers, "waited_ms": waited, "stages_ms": stages}
        cache = None if gigabytes is None else {"gigabytes": gigabytes, "share_of_time": share}
        return say_json(result | {"step_ms": arguments.step_ms, "workers_needed": needed, "cache": cache})
    say(f"{rate:,.0f} images a second with {loader.workers} workers")
    rows = [*stages.items(), ("the loop waited", waited)]
    say_table([("stage", "ms a batch"), *((stage, f"{ms:.2f}") for stage, ms in rows)])
    say(f"Workers needed for a step of {arguments.step_ms:g} ms: {needed}")
    _say_cache(gigabytes, share)
