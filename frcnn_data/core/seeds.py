"""Counter-based randomness: every draw is a hash (SplitMix64) of a seed and a position.

Nothing has state, and no stream depends on the version of NumPy.
"""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np
import xxhash

from .arrays import Doubles, Indices, Seeds
from .errors import require_int, require_number
from .kernels import as_int, helper, kernel, short_kernel

_GOLDEN, _FIRST, _SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB


@helper
def _hash(seed: int, position: int) -> int:
    z = np.uint64(seed) + (np.uint64(position) + np.uint64(1)) * np.uint64(_GOLDEN)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(_FIRST)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(_SECOND)
    return as_int((z ^ (z >> np.uint64(31))) >> np.uint64(1))


@helper
def _unit(seed: int, position: int) -> float:
    return (_hash(seed, position) >> 10) * 2.0**-53


@short_kernel
def derive(seed: int, stream: int, position: int = 0) -> int:
    """A seed of its own for each `stream` and `position` under `seed`."""
    return _hash(_hash(_hash(seed, as_int(-2)), stream), position)


@short_kernel
def derive_many(seed: int, count: int) -> Seeds:
    """`count` seeds under `seed`."""
    seeds = np.empty(count, np.int64)
    for position in range(count):
        seeds[position] = _hash(seed, position)
    return seeds


@short_kernel
def uniform(seed: int, position: int) -> float:
    """Draw number `position` of `seed`, in [0, 1)."""
    return _unit(seed, position)


@short_kernel
def uniforms(seed: int, count: int) -> Doubles:
    """The first `count` draws of `seed`."""
    draws = np.empty(count)
    for position in range(count):
        draws[position] = _unit(seed, position)
    return draws


@short_kernel
def uniform_each(seeds: Seeds, position: int) -> Doubles:
    """Draw number `position` of each of `seeds`."""
    draws = np.empty(len(seeds))
    for row in range(len(seeds)):
        draws[row] = _unit(seeds[row], position)
    return draws


@kernel
def permutation(seed: int, count: int) -> Indices:
    """0 to `count - 1`, shuffled."""
    order = np.empty(count, np.int64)
    for position in range(count):
        other = _hash(seed, position) % (position + 1)
        order[position] = order[other]
        order[other] = position
    return order


def integers(seed: int, count: int, below: int) -> Indices:
    """`count` independent draws from 0 to `below - 1`."""
    return derive_many(seed, count) % below


def order_by_name(seed: int, names: Iterable[str]) -> Indices:
    """A shuffle in which two names keep their order, whichever others come or go."""
    seed = derive(seed, 0)  # for short names, xxhash's neighbouring seeds are alike
    hashes = [xxhash.xxh3_64_intdigest(name.encode(errors="surrogatepass"), seed) for name in names]
    return np.argsort(np.array(hashes, np.uint64), kind="stable")


def signed(seed: int) -> int:
    """A user's seed, of any size, as the 64 signed bits that the kernels take."""
    if seed >= 2**64:
        seed = xxhash.xxh3_64_intdigest(hex(seed).encode())
    return seed - 2**64 if seed >= 2**63 else seed


def checked(seed: object) -> int:
    """As `signed`, for a setting that may be anything."""
    return signed(require_int("seed", seed, 0))


def share(ratio: float, count: int) -> int:
    """`floor(ratio * count)` of the decimal that was typed: 0.29 of 100 is 29."""
    return int(Fraction(require_number("ratio", ratio, 0, 1)).limit_denominator(10**9) * count)
