"""Per-channel mean and std of images, summed exactly in integers."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..core import store
from ..core.files import write_atomically
from ..core.kept import seal, unseal
from ..core.kernels import Array, kernel
from ..core.watch import Watch
from ..core.work import progress, spans, thread_map
from ..images.normalize import Normalize
from .sources import Run, Stack


@kernel
def _histograms(levels: Array, channels: int) -> Array:
    counts = np.zeros((channels, 256), np.int64)
    for start in range(0, len(levels), channels):
        for channel in range(channels):
            counts[channel, levels[start + channel]] += 1
    return counts


def measure(runs_of: Callable[[Array], Iterator[Run]], rows: Array) -> Normalize:
    def count(chunk: range) -> Any:
        total: Any = 0
        for run in runs_of(rows[chunk.start : chunk.stop]):
            arrays = [run.pixels] if isinstance(run, Stack) else (run.picture(row).pixels for row in range(run.count))
            total += sum(_histograms(pixels.reshape(-1), run.channels) for pixels in arrays)
        return total

    chunks = spans(len(rows), max(8, min(len(rows) // 64, 1024)))
    counts: Any = sum(progress(thread_map(count, chunks), "Pixel statistics", len(chunks)))
    shares, levels = counts / counts.sum(axis=1, keepdims=True), np.arange(256) / 255
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return Normalize(np.minimum(mean, 1).tolist(), np.where(std > 0, std, 1).tolist())  # a flat channel is only centred


def kept(folder: Path, key: Any, compute: Callable[[], Normalize], watch_sources: Callable[[Watch], None]) -> Normalize:
    def build(version: Path, watch: Watch) -> None:
        watch_sources(watch)
        write_atomically(version / "pixel_stats.json", seal(compute()))

    def load(version: Path) -> Normalize:
        return unseal((version / "pixel_stats.json").read_bytes(), Normalize)

    # A folder of its own, so that `folder` may also hold a roidb's.
    return store.build_once(folder / "pixel_stats", key, build, load)
