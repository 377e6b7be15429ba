"""Loads and stores that numba cannot express, for the pixel kernel. They check no bounds.

They are compiled into the cached kernels of `resample.py` and `slant.py`, so after changing one, save those too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Type
from numba.core.typing import Signature
from numba.extending import intrinsic

Intrinsic = tuple[Signature, Callable[..., object]]  # what it takes, and what writes its instructions

LINE = 64  # bytes in a cache line


def _address(
    context: Context, builder: ir.IRBuilder, kind: Type, array: ir.Value, index: ir.Value, as_type: ir.Type
) -> ir.Value:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [builder.zext(index, ir.IntType(64))]), as_type.as_pointer())


def _word_at(_typing: object, octets: Type, start: Type) -> Intrinsic:
    """The eight bytes of `octets` from `start`, as one number."""

    def generate(
        context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        return builder.load(_address(context, builder, octets, values[0], values[1], ir.IntType(64)), align=1)

    return numba.uint64(octets, start), generate


def _weigh_quads(
    _typing: object, out: Type, at: Type, source: Type, start: Type, stride: Type, weights: Type
) -> Intrinsic:
    """`out[at : at + 4] = sum(weight * source[start + i * stride :][:4] for i, weight in enumerate(weights))`."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        quad = ir.VectorType(ir.FloatType(), 4)
        lane = ir.IntType(32)
        total = cgutils.alloca_once_value(builder, quad(None))
        taps = context.make_array(weights)(context, builder, values[5])
        with cgutils.for_range(builder, taps.nitems) as loop:
            position = builder.add(values[3], builder.mul(loop.index, values[4]))
            pixel = builder.load(_address(context, builder, source, values[2], position, quad), align=4)
            weight = builder.insert_element(quad(None), builder.load(builder.gep(taps.data, [loop.index])), lane(0))
            spread = builder.shuffle_vector(weight, weight, ir.VectorType(lane, 4)([0] * 4))
            builder.store(builder.fadd(builder.load(total), builder.fmul(spread, pixel)), total)
        builder.store(builder.load(total), _address(context, builder, out, values[0], values[1], quad), align=4)

    return numba.void(out, numba.int64, source, numba.int64, numba.int64, weights), generate


def _stream_line(_typing: object, out: Type, source: Type, at: Type) -> Intrinsic:
    """Copy 64 bytes, at index `at` of both, around the caches. That place in `out` must be aligned."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        line = ir.VectorType(ir.IntType(64), LINE // 8)
        loaded = builder.load(_address(context, builder, source, values[1], values[2], line), align=1)
        store = builder.store(loaded, _address(context, builder, out, values[0], values[2], line), align=LINE)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(out, source, numba.int64), generate


def _fence(_typing: object) -> Intrinsic:
    """Makes streamed lines visible to other threads."""

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, _values: Sequence[ir.Value]) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


stream_line: Any = intrinsic(_stream_line)
fence: Any = intrinsic(_fence)
word_at: Any = intrinsic(_word_at)
weigh_quads: Any = intrinsic(_weigh_quads)
