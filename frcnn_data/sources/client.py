"""Requests to one host or bucket, through obstore.

The client's own messages can quote a request or a reply, and so a key's id. None of their text is passed on.
"""

import errno
import os
import re
import time
from array import array
from collections.abc import Callable, Iterator
from datetime import timedelta
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
import xxhash

from ..core.arrays import Indices
from ..core.errors import SourceError, extra_needed
from ..core.retry import PassingError, patiently
from .source import Content, Status

if TYPE_CHECKING:
    from obstore import ObjectMeta
    from obstore.store import ObjectStore

Result = TypeVar("Result")

_CONNECT_SECONDS, _READ_SECONDS = 5, 15
_COARSE_SECONDS = 2  # a server without ETags dates a file to the second
_LISTED_AT_ONCE = 1000
_STATUS_CODE = re.compile(r"status code: (\d{3})")
_first_process: int | None = None


class NoRanges(OSError):
    """The server sends only whole files."""


class Listed(NamedTuple):
    """A folder's objects in the order of their names. It is compact, since there may be millions."""

    names: list[str]
    sizes: Indices
    versions: Indices

    def status(self, row: int) -> Status:
        return _status(self.sizes.item(row), self.versions.item(row))


def _version_of(meta: "ObjectMeta") -> int:
    """A hash that changes with the object; or 0, if the server tells too little."""
    if meta["e_tag"]:
        return xxhash.xxh3_64_intdigest(meta["e_tag"].strip('"').encode()) >> 1
    changed = int(meta["last_modified"].timestamp())
    return changed if abs(time.time() - changed) > _COARSE_SECONDS else 0


def _status(size: int, version: int) -> Status:
    return Status(size, f"{size} {version}" if version else "")


def _status_of(meta: "ObjectMeta") -> Status:
    return _status(meta["size"], _version_of(meta))


def _plain_error(error: Exception, url: str) -> Exception:
    """What one of the client's errors means, in our own words."""
    kind = type(error).__name__
    text = re.sub(r"\S+://\S+", "", str(error))  # without addresses, since a name may hold any word
    code = int(found[1]) if (found := _STATUS_CODE.search(text)) else None
    if "NoSuchBucket" in text or "ContainerNotFound" in text:
        return SourceError(f"{url} cannot be read: there is no such bucket.")
    if isinstance(error, FileNotFoundError) or code in (404, 410):
        return FileNotFoundError(errno.ENOENT, "No such object")
    if kind in ("PermissionDeniedError", "UnauthenticatedError", "PermissionError") or code in (401, 403):
        return SourceError(f"{url} cannot be read: access was denied. Check the credentials in the environment.")
    if kind in ("InvalidPathError", "ValueError"):
        return OSError(errno.EINVAL, "Its name cannot be an object's")
    if code == 416 or re.search(r"non-partial|NotPartial|RangeNotSupported|Range request not supported", text):
        return NoRanges(errno.ESPIPE, "The server does not send that part of it")
    if re.search(r"Content-Length|MissingContentLength", text):
        return SourceError(f"{url} cannot be read: the server does not say how long it is.")
    if re.search(r"[Rr]edirect", text) and not url.startswith("http"):
        return SourceError(f"{url} cannot be read: the bucket is in another region. Set AWS_REGION.")
    if code and code < 500 and code not in (408, 429):
        return SourceError(f"{url} cannot be read: the server refused the request, with status {code}.")
    return PassingError(f"the server answers with status {code}" if code else "the connection fails or times out")


class Client:
    """For `top`, such as `s3://bucket`. Its credentials and endpoint come from the environment."""

    def __init__(self, top: str) -> None:
        global _first_process
        try:
            from obstore.store import from_url
        except ImportError:
            raise SourceError(f"{top} is a URL, which {extra_needed('remote')}") from None
        _first_process = _first_process or os.getpid()
        self._top = top
        self._store: ObjectStore | None = None
        try:
            self._store = from_url(
                top,
                client_options={
                    "allow_http": True,  # only an endpoint that the user wrote so is reached that way
                    "connect_timeout": timedelta(seconds=_CONNECT_SECONDS),
                    "read_timeout": timedelta(seconds=_READ_SECONDS),
                    "timeout": timedelta(days=1),  # a large file may take long, so long as it keeps coming
                },
                retry_config={"max_retries": 0},  # `patiently` does that, for bodies that break off too
            )
        except Exception:
            self._store = None
        if self._store is None:  # raised out here, so that it is not chained to the client's
            raise SourceError(f"{top} cannot be reached: its name, or the settings in the environment, are unusable.")

    def _request(self, url: str, send: Callable[["ObjectStore", str], Result]) -> Result:
        if _first_process != os.getpid():
            raise SourceError(f"{url} cannot be read in a forked process. Start it by 'spawn'.")

        def attempt() -> Result:
            assert self._store is not None
            try:
                return send(self._store, url[len(self._top) + 1 :])
            except Exception as error:
                plain = error if type(error) is OSError and error.errno == errno.EFBIG else _plain_error(error, url)
            raise plain

        return patiently(url, attempt)

    def get(self, url: str, limit: int | None, part: range | None) -> Content:
        def send(store: "ObjectStore", key: str) -> Content:
            reply = store.get(key, options={"range": (part.start, part.stop)} if part else None)
            status = _status_of(reply.meta)
            if limit is not None and status.size > limit:
                raise OSError(errno.EFBIG, f"It is past the limit of {limit:,} bytes")
            return Content(reply.bytes().to_bytes(), status)

        return self._request(url, send)

    def download(self, url: str, save: Callable[[Iterator[bytes]], None]) -> None:
        """`save` gets the whole object in pieces. If it breaks off, `save` is called again."""
        failures: list[OSError] = []

        def send(store: "ObjectStore", key: str) -> None:
            pieces = iter(store.get(key).stream())
            try:
                save(pieces)
            except OSError as error:  # the disk's, which is no reason to ask again
                failures.append(error)

        self._request(url, send)
        if failures:
            raise failures[0]

    def head(self, url: str) -> Status | None:
        try:
            return self._request(url, lambda store, key: _status_of(store.head(key)))
        except OSError:
            return None

    def has_any(self, folder: str) -> bool:
        return self._request(folder, lambda store, key: any(store.list(key or None, chunk_size=1)))

    def list(self, folder: str) -> Listed:
        """Every object under `folder`, by its path from there."""

        def send(store: "ObjectStore", key: str) -> Listed:
            start = len(key) + bool(key)
            names, sizes, versions = [], array("q"), array("q")
            for meta in chain.from_iterable(store.list(key or None, chunk_size=_LISTED_AT_ONCE)):
                names.append(meta["path"][start:])
                sizes.append(meta["size"])
                versions.append(_version_of(meta))
            order = np.array(names, object).argsort(kind="stable")  # a server sorts by bytes, if at all
            return Listed(sorted(names), np.asarray(sizes)[order], np.asarray(versions)[order])

        return self._request(folder.rstrip("/"), send)
