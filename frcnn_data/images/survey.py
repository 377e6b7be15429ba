"""Finds a dataset's levels from a sample of its files."""

from collections.abc import Iterable
from contextlib import suppress

from ..core import seeds
from ..core.errors import ImageError
from ..core.work import progress, thread_map
from ..sources.watch import SourceWatch
from .decode import read_samples
from .header import DEEP_SUFFIXES, MAX_PIXELS, parse_header, read_header, read_image_file
from .levels import Bands, Levels, Spread, levels_for, spread_of
from .tiled import open_tiled

_FILES_SAMPLED = 200
_THREADS = 4  # each holds a whole decoded image


def survey_levels(paths: Iterable[str], bands: Bands | None, watch: SourceWatch) -> Levels | None:
    """One range for the deep images among `paths`, or None if the sample has none."""
    candidates = [path for path in paths if path.lower().endswith(DEEP_SUFFIXES)]
    if not candidates:
        return None  # before any kernel is called, since starting numba takes a third of a second
    # By name without the folders, so that the sample is the same wherever the set lies.
    order = seeds.order_by_name(0, (path.rpartition("/")[2] for path in candidates))
    sample = [candidates[row] for row in order[:_FILES_SAMPLED]]

    def measure(path: str) -> Spread | None:
        with suppress(ImageError):  # reported when the image is loaded, or by `check`
            header = read_header(path, watch)
            if header.is_deep and header.width * header.height > MAX_PIXELS:
                file = open_tiled(watch.sources, path)
                return spread_of(file.sample(bands)) if file else None
            if header.is_deep:
                data = read_image_file(path, watch)
                return spread_of(read_samples(data, parse_header(data, path), path, bands))
        return None

    spreads = progress(thread_map(measure, sample, _THREADS), "Measuring levels", len(sample))
    return levels_for([spread for spread in spreads if spread])
