"""Decorators for numba kernels.

A cached kernel goes stale when a callee in another file changes, so kernels call only within their file, and
`images/simd.py`.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import SupportsFloat, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import ModuleRef
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult
from numba.core.compiler_machinery import PassManager
from numba.core.targetconfig import ConfigStack

from .work import uncollected

Function = TypeVar("Function", bound=Callable[..., object])

# For `int` in a kernel, which numba compiles as a function of its own. It also keeps a constant from being a literal,
# for which a helper is compiled again.
as_int = cast(Callable[[SupportsFloat], int], np.int64)

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}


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


class _KernelCode(JITCodeLibrary):  # type: ignore[misc]
    """It is optimised once, as a whole, and not a function at a time before that."""

    def _optimize_functions(self, module: ModuleRef) -> None:
        module.data_layout = self._codegen._data_layout


class _HelperCode(_KernelCode):
    """It is only ever linked into a kernel's. numba would optimise and assemble it alone, and again in each caller."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Compiler(Compiler):  # type: ignore[misc]
    def define_pipelines(self) -> list[PassManager]:
        """numba compiles `min`, `np.empty` and the like anew for each set of flags that they see in a caller.

        So the copy that they see loses the three in which kernels and helpers differ, none of which affects them.
        """
        seen = ConfigStack().top()
        seen.release_gil = seen.no_compile = seen.no_cpython_wrapper = False
        return super().define_pipelines()


class _KernelCompiler(_Compiler):
    @uncollected()
    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        self.state.library = _KernelCode(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class _HelperCompiler(_Compiler):
    def compile_extra(self, function: Callable[..., object]) -> CompileResult:
        self.state.flags.no_compile = True
        self.state.library = _HelperCode(self.state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        entry_point = object().__dir__  # never called: numba only wants a built-in function to know it by
        result.target_context.insert_user_function(entry_point, result.fndesc, [result.library])
        return result._replace(entry_point=entry_point)


def _compiled(function: Function, nogil: bool = False) -> Function:
    dispatcher = numba.njit(function, nogil=nogil, pipeline_class=_KernelCompiler, **_OPTIONS)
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
    """For a function that only kernels call. It compiles faster, as Python cannot call it."""
    compiled = numba.njit(function, no_cpython_wrapper=True, pipeline_class=_HelperCompiler, **_OPTIONS, **options)
    return cast(Function, compiled)


def inner_loop(function: Function) -> Function:
    """A helper that allocates nothing, so that its slices need no atomic reference counts."""
    return helper(function, _nrt=False)


def finite_loop(function: Function) -> Function:
    """An inner loop that meets no NaN, so that `min` and `max` are one instruction. Its results are the same."""
    return helper(function, _nrt=False, fastmath={"nnan", "nsz"})
