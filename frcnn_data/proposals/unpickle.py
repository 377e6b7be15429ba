"""Reads a pickle that holds only containers, numbers, text and arrays of them.

Python's own unpicklers trust their input even when its names are restricted: a few bytes can make them hash a
key until the stack overflows, or fill gigabytes. This one runs the opcodes itself, calls nothing that the file
names, and never copies an array: each is a view of the mapped file.
"""

import codecs
import mmap
import os
import pickle
import re
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np

from ..core.arrays import Array
from ..core.documents import refuse_other_files
from ..core.errors import DataError, brief
from ..core.work import uncollected

_PLAIN_DTYPE = re.compile(r"[biufSUO]\d{1,4}")
_VIEW_FROM = 256  # bytes; shorter strings may be keys, so they are copied
_MAX_STACK = 1 << 22
_STEPS_BETWEEN_CHECKS = 1 << 16
_MAX_STEPS_A_BYTE = 0.75  # real files take half a step a byte at most; each step may cost 100 bytes of memory
_FREE_STEPS = 1 << 22
# The two dozen opcodes with which protocol 4 writes each further array, up to its bytes; and those after them.
_PARTS = {b"get": rb"(?:h.|j....)", b"side": rb"(?:K.|M..|J...\0)"}
_ARRAY_START = re.compile(
    rb"(%(get)b)%(get)bK\0\x85\x94%(get)b\x87\x94R\x94"
    rb"\(K\x01(%(side)b)(?:\x85|(%(side)b)\x86)\x94(%(get)b)\x89B(....)" % _PARTS,
    re.DOTALL,
)
_ARRAY_END = re.compile(rb"(?:\x95.{8})?\x94t\x94b", re.DOTALL)  # a large one ends its frame


@dataclass(frozen=True)
class _Name:
    """A class or function that the file names. It stands for it, and is never imported."""

    name: str


class _Unbuilt:
    """An array, a dtype or an MMDetection object, which a later opcode gives its state."""

    __slots__ = ("value",)

    def __init__(self, value: object = None) -> None:
        self.value = value


_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("_codecs", "encode"),
    *((module, name) for module in ("builtins", "__builtin__") for name in ("set", "bytes")),
    *((f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")),
    *((f"numpy.{core}.numeric", "_frombuffer") for core in ("core", "_core")),
    ("mmengine.structures.instance_data", "InstanceData"),
    ("detectron2.structures.boxes", "BoxMode"),
}
_NAMES = {name: _Name(name) for _, name in _ALLOWED}


@lru_cache(4096)
def _array_numbers(groups: tuple[bytes, ...]) -> tuple[int, int, tuple[int, ...], int]:
    """Of `_ARRAY_START`: its maker's and its dtype's places in the memo, its shape, and how many bytes it has."""
    maker, *shape, dtype = (int.from_bytes(opcode[1:], "little") for opcode in groups[:4] if opcode)
    return maker, dtype, tuple(shape), int.from_bytes(groups[4], "little")


class _Finished(Exception):
    pass


class _Machine:
    """The stack machine of the `pickletools` documentation. Any misuse of its stack raises a built-in error."""

    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        self.view = memoryview(data)
        self.octets = np.frombuffer(data, np.uint8)
        self.at = 0
        self.stack: list[Any] = []
        self.marks: list[int] = []
        self.memo: dict[int, object] = {}
        self.unkept = 0  # entries of the memo that no pickler refers to again
        self.encoded: dict[str, bytes] = {}

    def run(self) -> object:
        data, steps = self.data, 0
        try:
            while len(self.stack) + len(self.marks) < _MAX_STACK and steps < _FREE_STEPS + _MAX_STEPS_A_BYTE * self.at:
                for _ in range(_STEPS_BETWEEN_CHECKS):
                    opcode = data[self.at]
                    self.at += 1
                    _STEPS[opcode](self)
                steps += _STEPS_BETWEEN_CHECKS
        except _Finished:
            return self.stack.pop()
        raise ValueError("it builds far more values than proposals need")

    # Reading arguments

    def take(self, size: int) -> memoryview:
        start = self.at
        self.at += size
        if size < 0 or self.at > len(self.data):
            raise EOFError
        return self.view[start : self.at]

    def number(self, size: int) -> int:
        return int.from_bytes(self.take(size), "little")

    def line(self) -> bytes:
        return bytes(self.take(self.data.find(b"\n", self.at) + 1 - self.at or -1)[:-1])

    def since_mark(self) -> list[Any]:
        start = self.marks.pop()
        items = self.stack[start:]
        del self.stack[start:]
        return items

    # Opcodes

    def stop(self) -> None:
        raise _Finished

    def refuse(self) -> None:
        raise ValueError(f"byte {self.at - 1:,} is not an opcode that plain data uses")

    def memoize(self) -> None:
        self.memo[len(self.memo) + self.unkept] = self.stack[-1]

    def put(self, index: int) -> None:
        self.memo[index & 0xFFFFFFFF] = self.stack[-1]

    def get(self, index: int) -> None:
        value = self.memo[index]
        self.stack.append(value.value if type(value) is _Unbuilt else value)

    def get_or_array(self, size: int) -> None:
        """A whole array in one step, if one starts here, which is several times faster."""
        found = _ARRAY_START.match(self.data, self.at - 1)
        if not (found and self.push_whole_array(found)):
            self.get(self.number(size))

    def push_whole_array(self, found: re.Match[bytes]) -> bool:
        """False leaves it to the opcodes."""
        maker, dtype, shape, size = _array_numbers(found.groups())
        start = found.end()
        kind, end = getattr(self.memo.get(dtype), "value", None), _ARRAY_END.match(self.data, start + size)
        if not (end and self.memo.get(maker) is _NAMES["_reconstruct"] and isinstance(kind, np.dtype)):
            return False
        self.stack.append(self.octets[start : start + size].view(kind).reshape(shape))  # it refuses an object dtype
        self.unkept += 2
        self.memoize()
        self.unkept += 3
        self.at = end.end()
        return True

    def push_byte(self) -> None:
        self.stack.append(self.data[self.at])
        self.at += 1

    def push_bytes(self, size: int) -> None:
        view = self.take(size)
        self.stack.append(view if size >= _VIEW_FROM else bytes(view))

    def push_old_string(self, size: int) -> None:
        """Python 2 had one type for text and bytes."""
        view = self.take(size)
        self.stack.append(view if size >= _VIEW_FROM else str(view, "latin1"))

    def push_text(self, size: int) -> None:
        self.stack.append(str(self.take(size), "utf-8", "surrogatepass"))

    def push_long(self, size: int) -> None:
        if size > 64:
            raise ValueError("it holds a vast number")
        self.stack.append(int.from_bytes(self.take(size), "little", signed=True))

    def push_name(self, module: object, name: object) -> None:
        if not (isinstance(module, str) and isinstance(name, str) and (module, name) in _ALLOWED):
            named = f"{module}.{name}" if isinstance(module, str) and isinstance(name, str) else None
            raise ValueError(f"it names {brief(named)}, and only NumPy arrays and plain data are allowed")
        self.stack.append(_NAMES[name])

    def name_from_stack(self) -> None:
        name = self.stack.pop()
        self.push_name(self.stack.pop(), name)

    def make_tuple(self, count: int) -> None:
        self.stack[-count:] = [tuple(self.stack[-count:])]

    def extend(self, items: list[Any]) -> None:
        list.extend(self.stack[-1], items)

    def set_items(self, items: list[Any]) -> None:
        keys = items[::2]
        # Hashing a tuple recurses, and large numbers can be chosen to collide.
        if not all(
            isinstance(key, str | bytes | float | None) or (isinstance(key, int) and abs(key) < 2**70) for key in keys
        ):
            raise ValueError("a dict's key is neither text nor a number")
        dict.update(self.stack[-1], zip(keys, items[1::2], strict=True))

    def set_item(self) -> None:
        value = self.stack.pop()
        self.set_items([self.stack.pop(), value])

    def make_dict(self) -> None:
        items = self.since_mark()
        self.stack.append({})
        self.set_items(items)

    def array(self, data: object, dtype: object, shape: object = -1, order: object = "C", axes: object = None) -> Array:
        if isinstance(data, str):  # older protocols write bytes as text, and may use one text many times
            data = self.encoded.get(data) or self.encoded.setdefault(data, data.encode("latin1"))
        is_shape = shape == -1 or (type(shape) is tuple and len(shape) < 8 and all(type(n) is int for n in shape))
        if not (isinstance(data, bytes | memoryview) and isinstance(dtype, np.dtype) and is_shape):
            raise ValueError("an array lacks its data, type or shape")
        values: Any = np.frombuffer(data, dtype)  # refuses an object dtype, which would take bytes for pointers
        return values.reshape(shape, order=order) if axes is None else values.reshape(shape).transpose(axes)

    def call(self) -> None:
        arguments = self.stack.pop()
        name = self.stack[-1].name
        if name in ("_reconstruct", "InstanceData"):
            result: object = _Unbuilt()
        elif name == "dtype":
            if not _PLAIN_DTYPE.fullmatch(code := arguments[0]):
                raise ValueError(f"it holds an array of type {brief(code)}")
            result = _Unbuilt(np.dtype("O" if code[0] == "O" else code))
        elif name == "_frombuffer":
            result = self.array(*arguments[:5])
        elif name == "scalar":
            result = self.array(arguments[1], arguments[0]).item()
        elif name == "ndarray":
            raise ValueError("it calls NumPy's array constructor, which could forge pointers")
        else:  # a set stays a list, bytes stay text, and a box mode is its number
            result = arguments[0] if arguments else b""
        self.stack[-1] = result

    def build(self) -> None:
        state = self.stack.pop()
        target = self.stack[-1]
        if type(target) is not _Unbuilt:
            raise ValueError("it sets the state of a plain value")
        if isinstance(target.value, np.dtype):
            target.value = target.value.newbyteorder(">" if state[1] == ">" else "=")
        elif isinstance(state, dict):
            target.value = state
        else:
            shape, dtype, is_fortran, data = state[-4:]
            order = "F" if is_fortran is True or is_fortran == 1 else "C"
            target.value = data if isinstance(data, list) else self.array(data, dtype, shape, order)
        self.stack[-1] = target.value


_DOUBLE = struct.Struct(">d")
_OPCODES: dict[bytes, Callable[[_Machine], object]] = {
    pickle.PROTO: lambda m: m.take(1),
    pickle.FRAME: lambda m: m.take(8),
    pickle.STOP: _Machine.stop,
    pickle.MARK: lambda m: m.marks.append(len(m.stack)),
    pickle.MEMOIZE: _Machine.memoize,
    pickle.PUT: lambda m: m.put(int(m.line())),
    pickle.BINPUT: lambda m: m.put(m.number(1)),
    pickle.LONG_BINPUT: lambda m: m.put(m.number(4)),
    pickle.GET: lambda m: m.get(int(m.line())),
    pickle.BINGET: lambda m: m.get_or_array(1),
    pickle.LONG_BINGET: lambda m: m.get_or_array(4),
    pickle.NONE: lambda m: m.stack.append(None),
    pickle.NEWTRUE: lambda m: m.stack.append(True),
    pickle.NEWFALSE: lambda m: m.stack.append(False),
    pickle.INT: lambda m: m.stack.append(int(m.line())),
    pickle.LONG: lambda m: m.stack.append(int(m.line().removesuffix(b"L"))),
    pickle.BININT1: _Machine.push_byte,
    pickle.BININT2: lambda m: m.stack.append(m.number(2)),
    pickle.BININT: lambda m: m.push_long(4),
    pickle.LONG1: lambda m: m.push_long(m.number(1)),
    pickle.FLOAT: lambda m: m.stack.append(float(m.line())),
    pickle.BINFLOAT: lambda m: m.stack.extend(_DOUBLE.unpack(m.take(8))),
    pickle.STRING: lambda m: m.stack.append(codecs.decode(m.line()[1:-1], "unicode_escape")),
    pickle.SHORT_BINSTRING: lambda m: m.push_old_string(m.number(1)),
    pickle.BINSTRING: lambda m: m.push_old_string(m.number(4)),
    pickle.UNICODE: lambda m: m.stack.append(m.line().decode("raw-unicode-escape")),
    pickle.SHORT_BINUNICODE: lambda m: m.push_text(m.number(1)),
    pickle.BINUNICODE: lambda m: m.push_text(m.number(4)),
    pickle.BINUNICODE8: lambda m: m.push_text(m.number(8)),
    pickle.SHORT_BINBYTES: lambda m: m.push_bytes(m.number(1)),
    pickle.BINBYTES: lambda m: m.push_bytes(m.number(4)),
    pickle.BINBYTES8: lambda m: m.push_bytes(m.number(8)),
    pickle.BYTEARRAY8: lambda m: m.push_bytes(m.number(8)),
    pickle.EMPTY_TUPLE: lambda m: m.stack.append(()),
    pickle.TUPLE1: lambda m: m.make_tuple(1),
    pickle.TUPLE2: lambda m: m.make_tuple(2),
    pickle.TUPLE3: lambda m: m.make_tuple(3),
    pickle.TUPLE: lambda m: m.stack.append(tuple(m.since_mark())),
    pickle.EMPTY_LIST: lambda m: m.stack.append([]),
    pickle.EMPTY_SET: lambda m: m.stack.append([]),
    pickle.LIST: lambda m: m.stack.append(m.since_mark()),
    pickle.FROZENSET: lambda m: m.stack.append(m.since_mark()),
    pickle.APPEND: lambda m: m.extend([m.stack.pop()]),
    pickle.APPENDS: lambda m: m.extend(m.since_mark()),
    pickle.ADDITEMS: lambda m: m.extend(m.since_mark()),
    pickle.EMPTY_DICT: lambda m: m.stack.append({}),
    pickle.DICT: _Machine.make_dict,
    pickle.SETITEM: _Machine.set_item,
    pickle.SETITEMS: lambda m: m.set_items(m.since_mark()),
    pickle.POP: lambda m: m.stack.pop(),
    pickle.GLOBAL: lambda m: m.push_name(m.line().decode(), m.line().decode()),
    pickle.STACK_GLOBAL: _Machine.name_from_stack,
    pickle.REDUCE: _Machine.call,
    pickle.NEWOBJ: _Machine.call,
    pickle.BUILD: _Machine.build,
}
_STEPS = [_OPCODES.get(bytes([opcode]), _Machine.refuse) for opcode in range(256)]


@uncollected()
def load(file: BinaryIO, path: str) -> object:
    """The pickle's value. Sets become lists, MMDetection's objects dicts, and long byte strings memory views."""
    if not os.fstat(file.fileno()).st_size:
        raise DataError(f"{path} is an empty file.")
    data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    refuse_other_files(data[:512], path)
    machine = _Machine(data)
    try:
        return machine.run()
    except ValueError as error:
        cause = str(error)[:200]
    except (EOFError, IndexError, KeyError, TypeError, AttributeError, OverflowError):
        cause = "it ends too soon" if machine.at >= len(data) else f"it is damaged at byte {machine.at:,}"
    raise DataError(f"{path} is not a usable proposal pickle: {cause}.")
