"""`PixelCache`: decoded pictures in a folder, a file each, which any number of processes share without locks.

A file appears whole, by a rename, and says which version of which image it holds. A run checks its pixels the
first time that it uses them. Whatever does not fit is a miss, so the cache can cost time but never change a batch.
"""

import mmap
import os
import re
import shutil
import struct
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple
from weakref import WeakSet

import numpy as np
import xxhash

from ..core.errors import DataError, require, require_number
from ..core.files import PathLike, absolute, claim_folder, is_url
from ..core.locks import locked
from ..core.report import log
from .decode import REDUCTIONS, Picture

REVISION = 1  # raise it with any change to what decoding gives, or to the layout
_MARKER, _LEDGER, _LOCK = "FRCNN_PIXELS", "ledger", "lock"
_DECODERS = ("simplejpeg", "opencv-python-headless", "opencv-python", "pillow", "imagecodecs", "tifffile", "pi-heif")
_BLOCK = 4096  # bytes; the ledger is one byte longer for each that is in use
_LEAST_FREE = 1 << 30  # bytes that are left for others, or a twentieth of a smaller disk
_MOST_MAPS = 200  # of pictures that are still in use, as a mosaic's partners are. Each holds a descriptor.
_ANY = 0  # stands for the reduction of a picture that is never reduced
_FIELDS = struct.Struct("<16s8I")  # the stamp's hash, then `_Header`'s other fields
_START = 64  # of the pixels. The checksum of everything else is just before them.
_CHECKSUM = slice(_START - 8, _START)
_PARTIAL, _PARTIAL_SECONDS = ".partial", 60
_PICTURE_NAME = re.compile(r"[0-9a-f]{32}-\d")
_BINARY = getattr(os, "O_BINARY", 0)
_in_use: "WeakSet[CacheFolder]" = WeakSet()


@dataclass(frozen=True)
class PixelCache:
    """For `Loader(cache=)`: decode each image once, and keep its pixels in a folder on a fast local disk.

    Pictures are kept at the reduced size that training decodes them at. Workers, ranks and later runs share the
    folder, and batches are the same bytes with it as without. Once it is full, the other images are decoded each
    time. After an epoch, whatever a run has not used makes way. `frcnn-data bench` says how large it would be.

    Args:
        path: an empty folder, or one that a cache has used before. It may be deleted between runs.
        gigabytes: the most that it holds, in units of 10^9 bytes.
    """

    path: PathLike
    gigabytes: float

    def __post_init__(self) -> None:
        is_local = isinstance(self.path, str | os.PathLike) and not is_url(absolute(self.path))
        require(is_local, "path", self.path, "a local folder")
        object.__setattr__(self, "path", absolute(self.path))
        require(require_number("gigabytes", self.gigabytes), "gigabytes", self.gigabytes, "above 0")

    def claim(self) -> None:
        """Make the folder. One that holds other files is a DataError."""
        try:
            claim_folder(Path(self.path), _MARKER, "a pixel cache")
        except OSError as error:
            raise DataError(f"The pixel cache {self.path} cannot be made: {error.strerror}.") from None


class _Header(NamedTuple):
    stamp: bytes
    width: int  # of the whole image
    height: int
    kept_height: int
    kept_width: int
    channels: int
    reduction: int
    x_shift: int
    y_shift: int


@cache
def _decoder_versions() -> str:
    versions = []
    for name in _DECODERS:
        with suppress(PackageNotFoundError):
            versions.append(version(name))
    return ascii([REVISION, versions])


def _stamp_hash(stamp: str) -> bytes:
    return xxhash.xxh3_128_digest(stamp.encode(errors="surrogatepass"))


def _checksum(name: str, fields: bytes, pixels: memoryview) -> bytes:
    return xxhash.xxh3_64_digest(pixels, xxhash.xxh3_64_intdigest(name.encode() + fields))


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


def bytes_an_image(folder: str) -> float:
    """What a cache holds for each of its images, on average. One may be there at several sizes."""
    files = [entry for entry in os.scandir(folder) if _PICTURE_NAME.fullmatch(entry.name)]
    images = {entry.name.partition("-")[0] for entry in files}
    return sum(_blocks(entry.stat().st_size) for entry in files) * _BLOCK / max(len(images), 1)


class CacheFolder:
    """One run's use of a `PixelCache`. An image is known by a `key`, from `key_of`."""

    def __init__(self, settings: PixelCache) -> None:
        self._folder: str = os.path.join(settings.path, "")
        self._budget = int(settings.gigabytes * 1e9) // (_BLOCK + 1)  # the ledger counts too
        # Training and validation share a cache, and neither may take the other's pictures for unused.
        self._started: float = min(
            [time.time(), *(other._started for other in list(_in_use) if other._folder == self._folder)]
        )
        _in_use.add(self)
        self._maps: WeakSet[mmap.mmap] = WeakSet()
        self._verified: set[int] = set()
        self._is_writing = True
        self._lacks_room = self._has_swept = False
        if self._used() > self._budget:
            self._sweep(unused_since=0)

    def close(self) -> None:
        _in_use.discard(self)

    @staticmethod
    def key_of(*identity: object) -> str:
        """From plain values that say which file it is and how it is decoded."""
        return xxhash.xxh3_128_hexdigest(f"{identity!a}{_decoder_versions()}".encode())

    def _mapped(self, name: str) -> tuple[_Header, mmap.mmap] | None:
        try:
            descriptor = os.open(self._folder + name, os.O_RDONLY | _BINARY)
        except OSError:
            return None
        try:
            data = mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY)
            header = _Header._make(_FIELDS.unpack_from(data))
        except (OSError, ValueError, struct.error):
            return None
        finally:
            os.close(descriptor)
        return (
            (header, data) if len(data) == _START + header.kept_height * header.kept_width * header.channels else None
        )

    def _is_sound(self, name: str, data: mmap.mmap) -> bool:
        checksum = data[_CHECKSUM]
        token = hash((name, data[:_START]))
        if token not in self._verified:
            if checksum != _checksum(name, data[: _FIELDS.size], memoryview(data)[_START:]):
                return False
            self._verified.add(token)
            with suppress(OSError):
                os.utime(self._folder + name)  # which tells a sweep that it is in use
        return True

    def _current(
        self, key: str, reductions: tuple[int, ...], stamp: Callable[[], str]
    ) -> tuple[_Header, mmap.mmap] | None:
        for reduction in reductions:
            name = f"{key}-{reduction}"
            if (
                (found := self._mapped(name))
                and found[0].stamp == _stamp_hash(stamp())
                and self._is_sound(name, found[1])
            ):
                return found
        return None

    def load(self, key: str, reduction: int, stamp: Callable[[], str]) -> Picture | None:
        """The picture, if it was saved for the file's `stamp()`. That is asked for only if there is one."""
        if (found := self._current(key, (reduction, _ANY), stamp)) is None:
            return None
        header, data = found
        pixels = np.frombuffer(data, np.uint8, offset=_START).reshape(
            header.kept_height, header.kept_width, header.channels
        )
        if len(self._maps) < _MOST_MAPS:
            self._maps.add(data)
        else:
            pixels = pixels.copy()
        return Picture(pixels, header.reduction, header.x_shift, header.y_shift)

    def size_of(self, key: str, stamp: Callable[[], str]) -> tuple[int, int] | None:
        """The whole image's width and height, if any picture of it is there."""
        found = self._current(key, (*reversed(REDUCTIONS), _ANY), stamp)
        return found and (found[0].width, found[0].height)

    def save(self, key: str, reduction: int | None, stamp: str, size: tuple[int, int], picture: Picture) -> bool:
        """Keep `picture`, and say if there was room. `reduction` is what was asked for, or None if any gives this."""
        if not self._is_writing:
            return False
        name = f"{key}-{reduction or _ANY}"
        pixels = np.ascontiguousarray(picture.pixels).reshape(-1).data
        fields = _FIELDS.pack(_stamp_hash(stamp), *size, *picture.pixels.shape, *picture[1:])
        partial = f"{self._folder}{uuid.uuid4().hex}{_PARTIAL}"
        try:
            if not self._reserve(_blocks(_START + len(pixels)) - self._blocks_of(name)):
                return False
            header = fields.ljust(_CHECKSUM.start, b"\0") + _checksum(name, fields, pixels)
            with open(partial, "wb") as file:  # through a map, a full disk would be a bus error
                file.write(header)
                file.write(pixels)
            os.replace(partial, self._folder + name)
        except OSError as error:
            with suppress(OSError):
                os.unlink(partial)
            self._stop_writing(error.strerror or str(error))
            return False
        return True

    def _stop_writing(self, cause: str) -> None:
        if self._is_writing:
            self._is_writing = False
            log.warning("The pixel cache %r takes no more pictures in this run: %s.", self._folder, cause)

    def _blocks_of(self, name: str) -> int:
        try:
            return _blocks(os.stat(self._folder + name).st_size)
        except OSError:
            return 0

    def _used(self) -> int:
        try:
            return os.stat(self._folder + _LEDGER).st_size
        except OSError:
            return 0

    def _reserve(self, blocks: int) -> bool:
        """Appending is atomic, so where the ledger then ends tells each of two racers whether it has room."""
        if blocks <= 0:
            return True
        if self._used() + blocks > self._budget:
            self._lacks_room = True
            return False
        disk = shutil.disk_usage(self._folder)
        if disk.free - blocks * _BLOCK < min(_LEAST_FREE, disk.total // 20):
            self._stop_writing("its disk is nearly full")
            return False
        with open(self._folder + _LEDGER, "ab", buffering=0) as ledger:
            ledger.write(bytes(blocks))
            return ledger.tell() <= self._budget

    def end_epoch(self) -> None:
        """Once a run, if a picture has found no room: remove what has not been used since the run began."""
        if self._lacks_room and not self._has_swept:
            self._has_swept = True
            self._sweep(unused_since=self._started - 0.02)  # files are dated by a coarser clock

    def _sweep(self, unused_since: float) -> None:
        """Remove those, and the least recently used of any that exceed the budget. Then set the ledger right."""
        with suppress(OSError), locked(Path(self._folder, _LOCK)):
            before = self._used()
            files = []
            with os.scandir(self._folder) as entries:
                for entry in entries:
                    if _PICTURE_NAME.fullmatch(entry.name) or entry.name.endswith(_PARTIAL):
                        with suppress(OSError):
                            files.append((entry.stat().st_mtime, _blocks(entry.stat().st_size), entry.name))
            kept = 0
            for used, blocks, name in sorted(files, reverse=True):
                is_abandoned = name.endswith(_PARTIAL) and used < time.time() - _PARTIAL_SECONDS
                if used < unused_since or is_abandoned or kept + blocks > self._budget:
                    with suppress(FileNotFoundError):
                        os.unlink(self._folder + name)
                else:
                    kept += blocks
            os.truncate(self._folder + _LEDGER, kept + self._used() - before)  # others may have written meanwhile
