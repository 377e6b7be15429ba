"""Reading, listing and atomically writing files."""

import errno
import os
import posixpath
import re
import stat
import unicodedata
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from .errors import DataError, require

PathLike = str | os.PathLike[str]

STORE_MARKER = "FRCNN_STORE"
_SCHEMES = ("http://", "https://", "s3://", "gs://", "az://")
_ABSOLUTE = ("/", *_SCHEMES)
_URL_START = re.compile(r"([A-Za-z][A-Za-z0-9+]+(?=://)|https?|s3|gs|az)://?")  # `Path` drops the second slash

# Without O_NONBLOCK, opening a FIFO waits for a writer. It has no effect on regular files.
_READ = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


def is_url(path: str) -> bool:
    return path.startswith(_SCHEMES)


def _checked_url(url: str) -> str:
    """A message must not repeat a URL that may hold a secret."""
    scheme, _, rest = url.partition("://")
    scheme = f"{scheme.lower()}://"
    if scheme not in _SCHEMES:
        raise ValueError(f"A URL cannot start with {scheme}. The choices are: {', '.join(_SCHEMES)}.")
    is_web = scheme.startswith("http")
    if re.match(r"[^/]*@|[^/]*:(?!\d+(/|$))(?![^/]*\]).*@", rest) or ("?" in rest and (is_web or "=" in rest)):
        raise ValueError(
            f"A URL ({scheme}...) has a password or a query, which would be written into the store. Leave that out, "
            "and give a bucket's credentials by the environment; or download the file."
        )
    if not rest.partition("/")[0]:
        raise ValueError(f"A URL ({scheme}...) names no host or bucket.")
    return joined(scheme + (unquote(rest) if is_web else rest))


def absolute(path: PathLike) -> str:
    """A path or a URL, spelled one way. Symbolic links are kept: YOLO finds its labels by the path as it was given."""
    text = os.fspath(path)
    if found := _URL_START.match(text):
        return _checked_url(f"{found[1]}://{text[found.end() :]}")
    return os.path.abspath(os.path.expanduser(text))


def local(path: PathLike, key: str) -> Path:
    """For the setting `key`, which names something to write."""
    text = absolute(path)
    require(not is_url(text), key, text, "a local path")
    return Path(text)


def joined(*parts: str) -> str:
    """`os.path.join` and `normpath`, for URLs too."""
    start = max((place for place, part in enumerate(parts) if is_url(part)), default=0)
    path = os.path.join(*parts[start:])
    if not is_url(path):
        return os.path.normpath(path)
    scheme, _, host, rest = f"{path}/".replace(os.sep, "/").split("/", 3)
    return f"{scheme}//{host}{posixpath.normpath('/' + rest.lstrip('/'))}".rstrip("/")


def path_in(root: str, file: str) -> str:
    """A quick `joined` for a tidy `file`, where `root` ends with a slash."""
    is_absolute = file.startswith(_ABSOLUTE) or (os.name == "nt" and os.path.isabs(file))
    return file if is_absolute else root + file


def common_folder(paths: Collection[str]) -> str:
    """The deepest folder that holds all of `paths`."""
    first, last = (path.replace(os.sep, "/").split("/")[:-1] for path in (min(paths), max(paths)))
    shared = takewhile(lambda pair: pair[0] == pair[1], zip(first, last, strict=False))
    return "/".join(folder for folder, _ in shared) or "/"


def _open_descriptor(path: str) -> tuple[int, os.stat_result]:
    if "\0" in path:
        raise OSError(errno.ENOENT, "Its name has a zero byte")
    descriptor = os.open(path, _READ)
    status = os.fstat(descriptor)
    if not stat.S_ISREG(status.st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "It is a folder" if stat.S_ISDIR(status.st_mode) else "It is not a regular file")
    return descriptor, status


def open_regular(path: str) -> BufferedReader:
    """Open a file for reading. A FIFO or a device, which might never end, raises OSError."""
    return os.fdopen(_open_descriptor(path)[0], "rb")


def _seek_and_read(descriptor: int, size: int, start: int) -> bytes:
    os.lseek(descriptor, start, os.SEEK_SET)
    return os.read(descriptor, size)


def _read_at(descriptor: int, size: int, start: int) -> bytes:
    return getattr(os, "pread", _seek_and_read)(descriptor, size, start) if start else os.read(descriptor, size)


def read_with_status(path: str, *, part: range | None = None, limit: int | None = None) -> tuple[bytes, os.stat_result]:
    """A regular file's bytes, or as much of `part` as it has. A file of over `limit` bytes raises OSError.

    Each system call hands the GIL over, and `open().read()` makes twice as many.
    """
    descriptor, status = _open_descriptor(path)
    try:
        if limit is not None and status.st_size > limit:
            raise OSError(errno.EFBIG, f"It is past the limit of {limit:,} bytes")
        size = status.st_size if part is None else max(min(status.st_size, part.stop) - part.start, 0)
        start = part.start if part and size else 0
        data = _read_at(descriptor, size, start)
        while len(data) < size and (more := _read_at(descriptor, size - len(data), start + len(data))):
            data += more
        return data, status
    except MemoryError:
        raise OSError(errno.ENOMEM, f"Its {status.st_size:,} bytes do not fit in memory") from None
    finally:
        os.close(descriptor)


def unreadable(path: PathLike, error: OSError) -> str:
    """The message for a file that could not be read."""
    return f"{path} cannot be read: {error.strerror or error}."


def text_of(data: bytes, path: PathLike) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DataError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None


def stem(name: str) -> str:
    """A file's name without folders and suffix. It is called for every image, and `splitext` is slow."""
    base = name.rpartition("/")[2]
    bare = base.rpartition(".")[0]
    return bare if bare.strip(".") else base


def without_suffix(path: str) -> str:
    """As `posixpath.splitext(path)[0]`, and faster for the usual name."""
    bare, _, suffix = path.rpartition(".")
    return bare if bare and bare[-1] not in "./" and "/" not in suffix else posixpath.splitext(path)[0]


def folded(name: str) -> str:
    """A name as it is compared: case and accents are spelled differently from one file system to the next."""
    return unicodedata.normalize("NFC", name).casefold()


def respelled(path: str) -> str | None:
    """The absolute `path` as the disk spells it, which may be in another case. None if nothing fits, or several do."""
    if os.path.exists(path):
        return path
    parent, name = os.path.split(path)
    while name and not os.path.exists(parent):
        parent, above = os.path.split(parent)
        if not above:
            return None
        name = os.path.join(above, name)
    for part in name.split(os.sep):
        try:
            spellings = [entry for entry in os.listdir(parent) if folded(entry) == folded(part)]
        except (OSError, ValueError):
            return None
        if part not in spellings and len(spellings) != 1:
            return None
        parent = os.path.join(parent, part if part in spellings else spellings[0])
    return parent if os.path.exists(parent) else None


def is_dangling(entry: os.DirEntry[str]) -> bool:
    """Whether `entry` is a link to nothing, as git-annex and DVC leave a file until it is fetched."""
    return entry.is_symlink() and not os.path.exists(entry.path)


def walk(root: str, suffixes: Collection[str], depends_on: Callable[[str], None] = lambda path: None) -> list[str]:
    """Sorted relative paths of the files under `root` with one of `suffixes`, in any case.

    Hidden files (such as macOS's `._a.jpg`) and stores are left out. `depends_on` is called with each folder
    before it is read, and with each dangling link.
    """
    endings = tuple(suffixes)
    found = []
    linked: set[str] = set()
    pending: list[tuple[str, tuple[str, ...]]] = [("", ())]
    while pending:
        prefix, ancestors = pending.pop()
        folder = os.path.join(root, prefix)
        real = os.path.realpath(folder)
        if real in ancestors or (prefix and os.path.exists(folder + STORE_MARKER)):
            continue
        depends_on(folder)
        with os.scandir(folder) as entries:
            for entry in entries:
                if entry.name.startswith("."):
                    continue
                if is_dangling(entry):
                    depends_on(entry.path)
                elif entry.is_dir():
                    if entry.is_symlink():
                        # Links to folders of links multiply, so each link is followed once.
                        if (link := os.path.join(real, entry.name)) in linked:
                            continue
                        linked.add(link)
                    pending.append((f"{prefix}{entry.name}/", (*ancestors, real)))
                    continue
                if entry.name.lower().endswith(endings):
                    found.append(prefix + entry.name)
    return sorted(found)


def sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        with partial.open("wb") as file:
            yield file
            sync(file)
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: PathLike, data: bytes) -> None:
    with replacing(path) as file:
        file.write(data)


def refuse_to_replace(output: PathLike, inputs: Iterable[str]) -> None:
    """Raise a ValueError if `output` is one of `inputs`, under any name. They are read only if it exists."""
    try:
        existing = os.stat(output)
    except OSError:
        return
    for path in inputs:
        with suppress(OSError):
            if os.path.samestat(existing, os.stat(path)):
                raise ValueError(f"{os.fspath(output)!r} is an input, so it was left alone. Choose another file.")


def claim_folder(folder: Path, marker: str, purpose: str) -> None:
    """Make `folder` ours by putting `marker` in it, unless it already holds someone else's files."""
    if folder.exists() and not folder.is_dir():
        raise DataError(f"{folder} is a file, but {purpose} needs a folder.")
    folder.mkdir(parents=True, exist_ok=True)
    # The marker is the first thing written, so it is looked for last: another rank may be ahead of us.
    if set(os.listdir(folder)) - {"lost+found", ".DS_Store"} and not (folder / marker).exists():
        raise DataError(f"{folder} is not empty and is not {purpose}, so it was left alone. Choose another folder.")
    if not (folder / marker).exists():
        (folder / marker).touch()
