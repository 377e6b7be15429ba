"""Small results that are worked out once and kept in a file, with a checksum."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
import xxhash

from .files import PathLike, local, read_with_status, write_atomically
from .locks import locked

Value = TypeVar("Value")


class _Sealed(msgspec.Struct):
    checksum: str
    value: msgspec.Raw


def seal(value: object) -> bytes:
    """`value` as JSON, together with its checksum."""
    data = msgspec.json.encode(value)
    return msgspec.json.encode(_Sealed(xxhash.xxh3_64_hexdigest(data), msgspec.Raw(data)))


def unseal(data: bytes, shape: type[Value]) -> Value:
    """The reverse of `seal`. A changed byte raises ValueError."""
    sealed = msgspec.json.decode(data, type=_Sealed)
    if xxhash.xxh3_64_hexdigest(bytes(sealed.value)) != sealed.checksum:
        raise ValueError("its checksum differs")
    return msgspec.json.decode(sealed.value, type=shape)


def kept(
    path: Path, shape: type[Value], compute: Callable[[], Value], is_final: Callable[[Value], bool] = bool
) -> Value:
    """What `path` holds, or else the result of `compute`, which is written there if it `is_final`.

    One process computes while the others wait. Where nothing can be written, each computes for itself.
    """
    with suppress(OSError, ValueError):
        return unseal(read_with_status(str(path))[0], shape)
    value = None
    with suppress(OSError), locked(path.with_suffix(".lock")):
        with suppress(OSError, ValueError):
            return unseal(read_with_status(str(path))[0], shape)
        value = compute()
        if is_final(value):
            write_atomically(path, seal(value))
    return compute() if value is None else value


def kept_in(folder: PathLike, name: str, shape: type[Value], compute: Callable[[], Value]) -> Value:
    """As `kept`, in a folder that a user named. `name` must change with whatever the result depends on."""
    path = local(folder, "out") / "kept" / f"{name}.json"  # apart, so that `folder` may also hold stores
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return kept(path, shape, compute)
