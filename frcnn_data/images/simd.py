"""Loads, stores and vectors that numba cannot express, for the pixel kernels.

They count an array's elements as if it were flat, and check no bounds. Lanes have `+`, `-` and `*`, with other lanes
or with one number on their right.

They are part of the cached kernels of `resample.py`, `slant.py` and `adjust.py`. After a change, save those too.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.base import BaseContext as Context
from numba.core.types import Array, IntegerLiteral, Number, Type
from numba.core.types.containers import UniTuple
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

from ..core.kernels import helper

Intrinsic = tuple[Signature, Callable[..., object]]  # what it takes, and what writes its instructions
Lanes = Any  # in a kernel, a vector of float32
Values = Sequence[ir.Value]

LINE = 64  # bytes in a cache line
_VECTOR = 32
_BYTE, _WORD = ir.IntType(8), ir.IntType(32)


class _Lanes(Type):  # type: ignore[misc]
    """So many float32 in one register, or in as few as the machine can."""

    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(_Lanes)  # type: ignore[untyped-decorator]
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: object, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.count))


def _address(context: Context, builder: ir.IRBuilder, kind: Array, array: ir.Value, index: ir.Value) -> ir.Value:
    if kind.layout != "C":
        raise TypeError("The pixel kernels take only contiguous arrays.")
    return builder.gep(context.data_model_manager[kind].get(builder, array, "data"), [index])


def _item_size(array: Array) -> int:
    return np.dtype(array.dtype.name).itemsize


def _load(builder: ir.IRBuilder, address: ir.Value, element: ir.Type, count: int) -> ir.Value:
    return builder.load(builder.bitcast(address, ir.VectorType(element, count).as_pointer()), align=1)


def _store(builder: ir.IRBuilder, address: ir.Value, vector: ir.Value, align: int = 1) -> ir.Instruction:
    return builder.store(vector, builder.bitcast(address, vector.type.as_pointer()), align=align)


def _picked(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_WORD, len(lanes))(list(lanes)))


def _spread(builder: ir.IRBuilder, number: ir.Value, count: int) -> ir.Value:
    alone = builder.insert_element(ir.VectorType(number.type, count)(None), number, _WORD(0))
    return _picked(builder, alone, [0] * count)


def _call(builder: ir.IRBuilder, name: str, *vectors: ir.Value) -> ir.Value:
    """One of LLVM's own functions of floats."""
    kind = vectors[0].type
    declared = ir.FunctionType(kind, [kind] * len(vectors))
    return builder.call(cgutils.get_or_insert_function(builder.module, declared, f"{name}.v{kind.count}f32"), vectors)


def _as_octets(builder: ir.IRBuilder, levels: ir.Value) -> ir.Value:
    """Adding 2 ** 23 rounds a level to even, as `np.rint` does, and leaves it in the lowest byte."""
    count = levels.type.count
    words = builder.bitcast(builder.fadd(levels, levels.type(2.0**23)), ir.VectorType(_WORD, count))
    return builder.trunc(words, ir.VectorType(_BYTE, count))


def _channel(builder: ir.IRBuilder, words: ir.Value, channel: ir.Value) -> ir.Value:
    shifts = _spread(builder, builder.mul(channel, _WORD(8)), words.type.count)
    levels = builder.and_(builder.lshr(words, shifts), words.type(255))
    return builder.sitofp(levels, ir.VectorType(ir.FloatType(), words.type.count))


def _define(operation: Callable[[Any, Any], Any], instruction: Callable[..., ir.Value]) -> None:
    def result_type(first: Type, second: Type) -> Type | None:
        return first if isinstance(first, _Lanes) and (second == first or isinstance(second, Number)) else None

    def generate(context: Context, builder: ir.IRBuilder, signature: Signature, values: Values) -> ir.Value:
        (lanes, other), (first, second) = signature.args, values
        if other != lanes:
            second = _spread(builder, context.cast(builder, second, other, numba.float32), lanes.count)
        return instruction(builder, first, second)

    type_callable(operation)(lambda _typing: result_type)
    lower_builtin(operation, _Lanes, _Lanes)(generate)
    lower_builtin(operation, _Lanes, Number)(generate)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)


def _lanes_of(_typing: object, number: Type, count: Type) -> Intrinsic | None:
    """One number in each of `count` lanes. Here and below, `count` is a constant."""
    if not isinstance(count, IntegerLiteral):
        return None

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        return _spread(builder, values[0], count.literal_value)

    return _Lanes(count.literal_value)(numba.float32, count), generate


def _lanes_at(_typing: object, array: Array, start: Type, count: Type) -> Intrinsic | None:
    """`array[start : start + count]` as lanes, from uint8 or float32."""
    if not isinstance(count, IntegerLiteral):
        return None
    lanes = _Lanes(count.literal_value)

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        address = _address(context, builder, array, values[0], values[1])
        loaded = _load(builder, address, context.get_data_type(array.dtype), lanes.count)
        return loaded if array.dtype == numba.float32 else builder.uitofp(loaded, context.get_value_type(lanes))

    return lanes(array, numba.int64, count), generate


def _channel_at(_typing: object, octets: Array, start: Type, count: Type, channel: Type) -> Intrinsic | None:
    """One channel of `count` pixels of four bytes, which begin at `octets[start]`."""
    if not isinstance(count, IntegerLiteral):
        return None
    lanes = _Lanes(count.literal_value)

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        words = _load(builder, _address(context, builder, octets, values[0], values[1]), _WORD, lanes.count)
        return _channel(builder, words, builder.trunc(values[3], _WORD))

    return lanes(octets, numba.int64, count, numba.int64), generate


def _put_lanes(_typing: object, out: Array, start: Type, lanes: _Lanes) -> Intrinsic:
    """Store them from `start`: in a float32 array, or rounded in a uint8 one."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> None:
        elements = values[2] if out.dtype == numba.float32 else _as_octets(builder, values[2])
        _store(builder, _address(context, builder, out, values[0], values[1]), elements)

    return numba.void(out, numba.int64, lanes), generate


def _deliver(
    _typing: object, out: Array, start: Type, levels: _Lanes, mean: Type, gain: Type, wanted: Type
) -> Intrinsic:
    """Round the first `wanted` of `levels` into a batch, and normalise them if that is float32.

    If all are wanted, `start` must be aligned to so many. Floats then go around the caches: an ordinary store would
    read each line first, and evict the decoder's.
    """
    count, size = levels.count, _item_size(out)

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> None:
        array, start, levels, mean, gain, wanted = values
        if out.dtype == numba.float32:
            centred = builder.fsub(_call(builder, "llvm.rint", levels), _spread(builder, mean, count))
            elements = builder.fmul(centred, _spread(builder, gain, count))
        else:
            elements = _as_octets(builder, levels)
        address = _address(context, builder, out, array, start)
        with builder.if_else(builder.icmp_signed("==", wanted, wanted.type(count)), likely=True) as (whole, part):
            with whole:
                store = _store(builder, address, elements, align=count * size)
                if out.dtype == numba.float32:
                    store.set_metadata("nontemporal", builder.module.add_metadata([_WORD(1)]))
            with part:
                cgutils.raw_memcpy(builder, address, cgutils.alloca_once_value(builder, elements), wanted, size)

    return numba.void(out, numba.int64, levels, numba.float32, numba.float32, numba.int64), generate


def _fence(_typing: object) -> Intrinsic:
    """Makes streamed lines visible to other threads."""

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, _values: Values) -> None:
        builder.fence("seq_cst")

    return numba.void(), generate


def _quad_of(_typing: object, lanes: _Lanes, first: Type) -> Intrinsic | None:
    """Four of `lanes`, from the constant `first`."""
    if not isinstance(first, IntegerLiteral):
        return None

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        return _picked(builder, values[0], range(first.literal_value, first.literal_value + 4))

    return _Lanes(4)(lanes, first), generate


def _add_times(_typing: object, total: _Lanes, lanes: _Lanes, weight: Type) -> Intrinsic:
    """`total + lanes * weight`, rounded once on every machine."""

    def generate(_context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        return _call(builder, "llvm.fma", values[1], _spread(builder, values[2], lanes.count), values[0])

    return total(total, lanes, numba.float32), generate


def _shuffled(builder: ir.IRBuilder, octets: ir.Value, places: ir.Value) -> ir.Value:
    """Sixteen bytes, each chosen from `octets` by the matching index at `places`, as the bits of four floats."""
    source, chosen = _load(builder, octets, _BYTE, 16), _load(builder, places, _BYTE, 16)
    result = source.type(None)
    for lane in map(_WORD, range(16)):  # LLVM makes one instruction of this, if it is fenced off from what follows
        octet = builder.extract_element(source, builder.extract_element(chosen, lane))
        result = builder.insert_element(result, octet, lane)
    return _call(builder, "llvm.arithmetic.fence", builder.bitcast(result, ir.VectorType(ir.FloatType(), 4)))


def _pixels_at(_typing: object, octets: Array, first: Type, second: Type, places: Array, at: Type) -> Intrinsic:
    """The three channels of eight pixels: four from the 16 bytes at `octets[first]`, and four from those at `second`.

    From `at`, `places` has four bytes for each pixel, of which three say where among the 16 its channels are.
    """
    channels = UniTuple(_Lanes(8), 3)

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        chosen = _address(context, builder, places, values[3], values[4])
        halves = [
            _shuffled(builder, _address(context, builder, octets, values[0], start), builder.gep(chosen, [_WORD(skip)]))
            for start, skip in ((values[1], 0), (values[2], 16))
        ]
        both = builder.shuffle_vector(*halves, ir.VectorType(_WORD, 8)(list(range(8))))
        words = builder.bitcast(both, ir.VectorType(_WORD, 8))
        return context.make_tuple(builder, channels, [_channel(builder, words, _WORD(own)) for own in range(3)])

    return channels(octets, numba.int64, numba.int64, places, numba.int64), generate


def _prefetch(_typing: object, array: Array, start: Type) -> Intrinsic:
    """Begin to load the cache line at that index. It may lie outside `array`, which does no harm."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> None:
        address = builder.bitcast(_address(context, builder, array, values[0], values[1]), _BYTE.as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, _WORD, _WORD, _WORD])
        for_reading, into_second_level, of_data = _WORD(0), _WORD(2), _WORD(1)
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(prefetch, [address, for_reading, into_second_level, of_data])

    return numba.void(array, numba.int64), generate


def _copy_into(_typing: object, out: Array, at: Type, source: Array, start: Type, count: Type) -> Intrinsic:
    """Copy `count` from `source[start]` to `out[at]`, by the C library, which has no slow loop for the last few."""

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> None:
        target = _address(context, builder, out, values[0], values[1])
        origin = _address(context, builder, source, values[2], values[3])
        cgutils.raw_memcpy(builder, target, origin, values[4], _item_size(out))

    return numba.void(out, numba.int64, source, numba.int64, numba.int64), generate


def _to_boundary(_typing: object, array: Array, start: Type, count: Type) -> Intrinsic | None:
    """How many elements, from 1 to `count`, lie between `start` and the next place that is aligned to so many."""
    if not isinstance(count, IntegerLiteral):
        return None

    def generate(context: Context, builder: ir.IRBuilder, _signature: Signature, values: Values) -> ir.Value:
        whole = values[1].type
        address = builder.ptrtoint(_address(context, builder, array, values[0], values[1]), whole)
        place = builder.udiv(address, whole(_item_size(array)))
        return builder.sub(whole(count.literal_value), builder.urem(place, whole(count.literal_value)))

    return numba.int64(array, numba.int64, count), generate


lanes_of: Any = intrinsic(prefer_literal=True)(_lanes_of)
lanes_at: Any = intrinsic(prefer_literal=True)(_lanes_at)
channel_at: Any = intrinsic(prefer_literal=True)(_channel_at)
put_lanes: Any = intrinsic(_put_lanes)
deliver: Any = intrinsic(_deliver)
fence: Any = intrinsic(_fence)
quad_of: Any = intrinsic(prefer_literal=True)(_quad_of)
add_times: Any = intrinsic(_add_times)
pixels_at: Any = intrinsic(_pixels_at)
prefetch: Any = intrinsic(_prefetch)
copy_into: Any = intrinsic(_copy_into)
to_boundary: Any = intrinsic(prefer_literal=True)(_to_boundary)


@helper
def aligned(count: int, dtype: DTypeLike) -> NDArray[Any]:
    """Scratch that starts a cache line. numba's own starts half of one, so that every other vector would split."""
    room = np.empty(count + LINE, dtype)
    for at in range(len(room)):  # `np.zeros` is three times as slow to compile
        room[at] = 0
    start = to_boundary(room, 0, LINE)
    return room[start : start + count]


@helper
def whole_vectors(count: int) -> int:
    """`count` rounded up. A loop's remainder runs one at a time, so loops over scratch go on to there."""
    return (count + _VECTOR - 1) // _VECTOR * _VECTOR
