"""Loads, stores and vectors that numba cannot express, for the pixel kernels. They check no bounds.

They are part of the cached kernels of `resample.py`, `slant.py` and `adjust.py`. After a change, save those too.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Array, IntegerLiteral, Type
from numba.core.typing import Signature
from numba.extending import intrinsic, models, register_model
from numpy.typing import DTypeLike, NDArray

from ..core.kernels import helper

Intrinsic = tuple[Signature, Callable[..., object]]  # what it takes, and what writes its instructions

LINE = 64  # bytes in a cache line
_VECTOR = 32


def _address(
    context: Context, builder: ir.IRBuilder, kind: Type, array: ir.Value, index: ir.Value, as_type: ir.Type
) -> ir.Value:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [builder.zext(index, ir.IntType(64))]), as_type.as_pointer())


def _shuffle(_typing: object, out: Array, at: Type, octets: Type, start: Type, places: Array) -> Intrinsic:
    """Fill four words of `out` from `at` with bytes, chosen by those of `places` from the 16 at `octets[start]`."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        sixteen = ir.VectorType(ir.IntType(8), 16)
        source = builder.load(_address(context, builder, octets, values[2], values[3], sixteen), align=1)
        chosen = builder.load(_address(context, builder, places, values[4], values[1], sixteen), align=1)
        result = sixteen(None)
        for lane in map(ir.IntType(32), range(16)):  # LLVM makes one instruction of this, where the machine has it
            octet = builder.extract_element(source, builder.extract_element(chosen, lane))
            result = builder.insert_element(result, octet, lane)
        builder.store(result, _address(context, builder, out, values[0], values[1], sixteen), align=1)

    return numba.void(out, numba.int64, octets, numba.int64, places), generate


class _Lanes(Type):  # type: ignore[misc]
    """So many float32 in one register, or in as few as the machine can."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(_Lanes)  # type: ignore[untyped-decorator]
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _picked(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def _lanes_at(_typing: object, array: Array, start: Type, count: Type) -> Intrinsic | None:
    """`array[start : start + count]` as lanes, from uint8 or float32. `count` is a constant."""
    if not isinstance(count, IntegerLiteral):
        return None
    lanes = _Lanes(count.literal_value)

    def generate(
        context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]
    ) -> ir.Value:
        stored = ir.VectorType(context.get_data_type(array.dtype), lanes.count)
        loaded = builder.load(_address(context, builder, array, values[0], values[1], stored), align=1)
        return loaded if array.dtype == numba.float32 else builder.uitofp(loaded, context.get_value_type(lanes))

    return lanes(array, numba.int64, count), generate


def _put_lanes(_typing: object, out: Type, start: Type, lanes: _Lanes) -> Intrinsic:
    """Store them in a float32 array, from `start`."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        builder.store(values[2], _address(context, builder, out, values[0], values[1], values[2].type), align=4)

    return numba.void(out, numba.int64, lanes), generate


def _quad_of(_typing: object, lanes: _Lanes, first: Type) -> Intrinsic | None:
    """Four of `lanes`, from the constant `first`."""
    if not isinstance(first, IntegerLiteral):
        return None

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return _picked(builder, values[0], range(first.literal_value, first.literal_value + 4))

    return _Lanes(4)(lanes, first), generate


def _spread(builder: ir.IRBuilder, number: ir.Value, like: ir.Value) -> ir.Value:
    alone = builder.insert_element(like.type(None), number, ir.IntType(32)(0))
    return _picked(builder, alone, [0] * like.type.count)


def _times(_typing: object, lanes: _Lanes, weight: Type) -> Intrinsic:
    """Each lane multiplied by one number."""

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return builder.fmul(_spread(builder, values[1], values[0]), values[0])

    return lanes(lanes, numba.float32), generate


def _add_times(_typing: object, total: _Lanes, lanes: _Lanes, weight: Type) -> Intrinsic:
    """`total + lanes * weight`, rounded once on every machine."""

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        kind = ir.FunctionType(values[0].type, [values[0].type] * 3)
        fused = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{lanes.count}f32")
        return builder.call(fused, [values[1], _spread(builder, values[2], values[1]), values[0]])

    return total(total, lanes, numba.float32), generate


def _plus(_typing: object, first: _Lanes, second: _Lanes) -> Intrinsic:
    """Their sum, lane by lane."""

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return builder.fadd(*values)

    return first(first, second), generate


def _minus(_typing: object, first: _Lanes, second: Type) -> Intrinsic:
    """Their difference, lane by lane. The second may be one number."""

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        return builder.fsub(values[0], values[1] if second == first else _spread(builder, values[1], values[0]))

    return first(first, second), generate


def _rounded(_typing: object, lanes: _Lanes) -> Intrinsic:
    """As `np.rint`."""

    def generate(_: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> ir.Value:
        kind = ir.FunctionType(values[0].type, [values[0].type])
        return builder.call(
            cgutils.get_or_insert_function(builder.module, kind, f"llvm.rint.v{lanes.count}f32"), values
        )

    return lanes(lanes), generate


def _prefetch(_typing: object, octets: Type, start: Type) -> Intrinsic:
    """Begin to load the cache line at that index. It may lie outside `octets`, which does no harm."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        address, option = _address(context, builder, octets, values[0], values[1], ir.IntType(8)), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, option, option, option])
        for_reading, into_second_level, of_data = option(0), option(2), option(1)
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, for_reading, into_second_level, of_data])

    return numba.void(octets, numba.int64), generate


def _copy_into(_typing: object, out: Array, source: Array, count: Type) -> Intrinsic:
    """`out[:count] = source[:count]`, by the C library, which has no slow loop for the last few."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        target, origin = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip((out, source), values, strict=False)
        )
        cgutils.raw_memcpy(builder, target.data, origin.data, values[2], target.itemsize)

    return numba.void(out, source, numba.int64), generate


def _stream_lanes(_typing: object, out: Array, start: Type, lanes: _Lanes) -> Intrinsic:
    """Store them in `out`, at an aligned `start`. Floats go around the caches, as a batch of them would not fit."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Sequence[ir.Value]) -> None:
        value = values[2]
        if out.dtype == numba.uint8:
            whole = builder.fptosi(value, ir.VectorType(ir.IntType(32), lanes.count))
            value = builder.trunc(whole, ir.VectorType(ir.IntType(8), lanes.count))
        address = _address(context, builder, out, values[0], values[1], value.type)
        store = builder.store(value, address, align=lanes.count * context.get_abi_sizeof(value.type.element))
        if out.dtype == numba.float32:
            store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(out, numba.int64, lanes), generate


def _fence(_typing: object) -> Intrinsic:
    """Makes streamed lines visible to other threads."""

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, _values: Sequence[ir.Value]) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


stream_lanes: Any = intrinsic(_stream_lanes)
prefetch: Any = intrinsic(_prefetch)
copy_into: Any = intrinsic(_copy_into)
fence: Any = intrinsic(_fence)
shuffle: Any = intrinsic(_shuffle)
minus: Any = intrinsic(_minus)
rounded: Any = intrinsic(_rounded)
lanes_at: Any = intrinsic(prefer_literal=True)(_lanes_at)
put_lanes: Any = intrinsic(_put_lanes)
quad_of: Any = intrinsic(prefer_literal=True)(_quad_of)
times: Any = intrinsic(_times)
add_times: Any = intrinsic(_add_times)
plus: Any = intrinsic(_plus)


@helper
def aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Scratch that starts a cache line. numba's own starts half of one, so that every other vector would split."""
    room = np.zeros(count + LINE, dtype)
    start = -np.int64(room.ctypes.data) % LINE // room.itemsize
    return room[start : start + count]


@helper
def whole_vectors(count: int) -> int:
    """`count` rounded up. A loop's remainder runs one at a time, so loops over scratch go on to there."""
    return (count + _VECTOR - 1) // _VECTOR * _VECTOR
