"""`frcnn-data bench`."""

from argparse import Namespace
from collections.abc import Iterator
from time import perf_counter
from typing import Any

from ..core.errors import require
from ..loader.loader import Loader
from .common import loader_of, say, say_json, say_table, settings_of


def endless(loader: Loader[Any]) -> Iterator[Any]:
    while True:
        yield from loader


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
    stages = {stage: 1000 * seconds / timings.batches for stage, seconds in timings.stages.items()}
    waited = 1000 * timings.waited / timings.batches
    needed = timings.workers_needed(arguments.step_ms / 1000)
    if arguments.json:
        result = {"images_per_second": rate, "workers": loader.workers, "waited_ms": waited, "stages_ms": stages}
        return say_json(result | {"step_ms": arguments.step_ms, "workers_needed": needed})
    say(f"{rate:,.0f} images a second with {loader.workers} workers")
    rows = [*stages.items(), ("the loop waited", waited)]
    say_table([("stage", "ms a batch"), *((stage, f"{ms:.2f}") for stage, ms in rows)])
    say(f"Workers needed for a step of {arguments.step_ms:g} ms: {needed}")
