"""Decorators for numba kernels.

A cached kernel goes stale when a callee in another file changes, so kernels call only within their file, and
`images/simd.py`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TypeVar, cast

import numba
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., object])


@cache
def _announce_compiling() -> None:
    print("frcnn_data is compiling its kernels for this machine, which later runs will reuse.", file=sys.stderr)


class _Cache(FunctionCache):  # type: ignore[misc]
    """A cache folder that is full, or has become read-only, only costs compiling again."""

    @contextmanager
    def _guard_against_spurious_io_errors(self) -> Iterator[None]:
        with suppress(OSError):
            yield

    def load_overload(self, *arguments: object) -> object:
        found = super().load_overload(*arguments)
        if found is None:
            _announce_compiling()
        return found


def _compiled(function: Function, nogil: bool = False) -> Function:
    dispatcher = numba.njit(function, error_model="numpy", nogil=nogil)
    with suppress(RuntimeError):  # no folder for the cache is writable
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile on first use, and run without the GIL."""
    return _compiled(function, nogil=True)


def short_kernel(function: Function) -> Function:
    """For work of a few microseconds, which costs less than handing the GIL over and getting it back."""
    return _compiled(function)


def helper(function: Function, **options: object) -> Function:
    """For a function that only kernels call. It compiles faster, having no entry point for Python."""
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, error_model="numpy", **options))


def inner_loop(function: Function) -> Function:
    """A helper that allocates nothing, so that its slices need no atomic reference counts."""
    return helper(function, _nrt=False)


def finite_loop(function: Function) -> Function:
    """An inner loop that meets no NaN, so that `min` and `max` are one instruction. Its results are the same."""
    return helper(function, _nrt=False, fastmath={"nnan", "nsz"})
