"""Per-channel mean and std of images, summed exactly in integers."""

from collections.abc import Callable, Iterator

import numpy as np

from ..core.arrays import Indices, Octets
from ..core.kernels import kernel
from ..core.work import progress, spans, thread_map
from ..images.normalize import Normalize
from .groups import Group, Stack


@kernel
def _histograms(levels: Octets, channels: int) -> Indices:
    counts = np.zeros((channels, 256), np.int64)
    for start in range(0, len(levels), channels):
        for channel in range(channels):
            counts[channel, levels[start + channel]] += 1
    return counts


def _group_histograms(group: Group) -> Indices:
    arrays = (
        [group.pixels] if isinstance(group, Stack) else (group.image(row).decode().pixels for row in range(len(group)))
    )
    return np.sum([_histograms(pixels.reshape(-1), pixels.shape[-1]) for pixels in arrays], axis=0)


def measure(groups_of: Callable[[Indices], Iterator[Group]], rows: Indices) -> Normalize:
    """The statistics of the images at `rows`, pooled over all their pixels."""

    def count(chunk: range) -> Indices:
        return np.sum(list(map(_group_histograms, groups_of(rows[chunk.start : chunk.stop]))), axis=0)

    chunks = spans(len(rows), max(8, min(len(rows) // 64, 1024)))
    counts = np.sum(list(progress(thread_map(count, chunks), "Pixel statistics", len(chunks))), axis=0)
    shares = counts / counts.sum(axis=1, keepdims=True)
    levels = np.arange(256) / 255
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return Normalize(np.minimum(mean, 1).tolist(), np.where(std > 0, std, 1).tolist())  # a flat channel is only centred
