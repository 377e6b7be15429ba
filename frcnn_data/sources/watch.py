"""A `Watch` for which archives and URLs are folders like any other, so that every reader takes them."""

import os
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import pairwise, takewhile
from typing import BinaryIO, TypeVar

from ..core.errors import DataError, SourceError
from ..core.files import common_folder, is_url, joined, open_regular, unreadable
from ..core.watch import HEAD_BYTES, Dependency, Verdict, Watch, digest_of, pack_names, unpack_names
from ..core.work import thread_map
from .archives import Archives
from .remote import AT_ONCE, Web
from .source import Content, Found, Tree
from .sources import Sources

Result = TypeVar("Result")
_NAMES_AT_ONCE = 20_000


def _is_hidden(name: str) -> bool:
    return "/." in f"/{name}" or "/__MACOSX/" in f"/{name}"


def _listing(tree: Tree, folder: str, suffixes: Collection[str], is_flat: bool) -> list[str]:
    endings = tuple(suffixes)
    names = [name for name in tree.files(folder) if name.lower().endswith(endings) and not _is_hidden(name)]
    names = [name for name in names if "/" not in name] if is_flat else names
    if repeated := [name for name, following in pairwise(names) if name == following]:
        tree.statuses([joined(folder, repeated[0])])  # which raises, naming both archives
    return names


def _digest_of(content: Content) -> str:
    return f"{content.status.size} {digest_of([content.data])}"


class SourceWatch(Watch):
    """An archive counts as a whole, by its stamp. What lies loose at a URL counts as a local file does."""

    def __init__(self, sources: Sources) -> None:
        super().__init__()
        self.sources = sources
        self.archives: set[str] = set()  # those that were read

    def _tree_of(self, path: str) -> Tree | None:
        tree = self.sources.tree_of(path)
        if isinstance(tree, Archives) and tree.top not in self.archives:
            self.archives.add(tree.top)
            self.dependencies.append(Dependency("archives", os.fsencode(tree.top), "", tree.stamp()))
        return tree

    def _note(self, tree: Tree, dependency: Dependency) -> None:
        if isinstance(tree, Web):
            self.dependencies.append(dependency)

    def read(self, path: str, *, head: bool = False, limit: int | None = None) -> bytes:
        if (tree := self._tree_of(path)) is None:
            return super().read(path, head=head, limit=limit)
        dependency = Dependency("head" if head else "content", os.fsencode(path), "absent", "")
        self._note(tree, dependency)
        try:
            content = tree.read(path, limit, range(HEAD_BYTES) if head else None)
        except OSError as error:
            raise DataError(unreadable(path, error)) from None
        if isinstance(tree, Web):
            dependency.stamp, dependency.digest = content.status.stamp, _digest_of(content)
        return content.data

    def tail(self, path: str, count: int) -> bytes:
        """The last bytes of a file whose head has been read."""
        (status,) = self.sources.statuses([path])
        size = status.size if status else 0
        return self.sources.read(path, part=range(max(size - count, 0), size)).data

    def open(self, path: str) -> BinaryIO:
        """A real file, for a reader that maps it or seeks in it. What is not local is copied to an unnamed one."""
        if self._tree_of(path) is None:
            self.add(path)  # which says so if it cannot be read
            return open_regular(path)
        copy = tempfile.TemporaryFile(dir=self.sources.scratch())  # noqa: SIM115
        copy.write(self.read(path))
        copy.flush()
        copy.seek(0)
        return copy

    def map(self, function: Callable[[str], Result], paths: Sequence[str]) -> Iterator[Result]:
        """`function` of each path, in order. It runs on many at once if they are remote."""
        return thread_map(function, paths, AT_ONCE) if paths and is_url(paths[0]) else map(function, paths)

    def read_each(self, paths: Sequence[str], limit: int) -> Iterator[bytes | DataError]:
        """Each file's bytes, or else why it cannot be read."""

        def attempt(path: str) -> bytes | DataError:
            try:
                return self.read(path, limit=limit)
            except SourceError:
                raise
            except DataError as error:
                return error

        return self.map(attempt, paths)

    def _names(self, tree: Tree, dependency: Dependency) -> list[str]:
        """What a listing or a presence finds now."""
        folder, names = os.fsdecode(dependency.path), unpack_names(dependency.names)
        if dependency.kind != "presence":
            return _listing(tree, folder, names, is_flat=dependency.kind == "files")
        if len(names) > _NAMES_AT_ONCE and self.can_list(folder):  # one listing, and not one for each chunk
            within = common_folder([joined(folder, min(names)), joined(folder, max(names))])
            tree.files(within if within.startswith(folder) else folder)
        absent = []
        for start in range(0, len(names), _NAMES_AT_ONCE):
            chunk = names[start : start + _NAMES_AT_ONCE]
            statuses = self.sources.statuses([joined(folder, name) for name in chunk])
            absent += [name for name, status in zip(chunk, statuses, strict=True) if status is None]
        return absent

    def _record(self, dependency: Dependency) -> list[str]:
        folder = os.fsdecode(dependency.path)
        if (tree := self._tree_of(folder)) is None:
            return super()._record(dependency)
        try:
            names = self._names(tree, dependency)
        except OSError as error:
            raise DataError(unreadable(folder, error)) from None
        dependency.digest = digest_of([pack_names(names)])
        self._note(tree, dependency)
        return names

    def can_list(self, folder: str) -> bool:
        return type(self.sources.tree_of(folder)) is not Web

    def lookup(self, path: str) -> Found | None:
        """The file or folder at `path`, in whatever case its source has it."""
        if (tree := self._tree_of(path)) is None:
            spelled = super().find(path)
            return None if spelled is None else Found(spelled, os.path.isdir(spelled))
        found = tree.find(path)
        self._note(tree, Dependency("lookup", os.fsencode(path), "", ascii(found)))
        return found

    def find(self, *parts: str) -> str | None:
        found = self.lookup(joined(*parts))
        return found and found.path

    def find_folder(self, *parts: str) -> str | None:
        """As `find`, for a folder only."""
        found = self.lookup(joined(*parts))
        return found.path if found and found.is_folder else None

    def is_folder(self, path: str) -> bool:
        """For a path that is spelled rightly."""
        return self.find_folder(path) == path if self.sources.tree_of(path) else os.path.isdir(path)

    def exists(self, path: str) -> bool:
        """Likewise."""
        return self.find(path) == path if self.sources.tree_of(path) else os.path.exists(path)

    def inside(self, path: str, is_content: Callable[[str], bool] = lambda folder: False) -> str:
        """For an archive, the folder that it wraps everything in, short of one that `is_content`. Else `path`."""
        tree = self._tree_of(path)
        if not isinstance(tree, Archives) or path != tree.top or path.lower().endswith(".parquet"):
            return path
        names = [f"/{name}" for name in tree.files(path) if not _is_hidden(name)] or ["/"]
        wrappers = filter(None, common_folder(names).split("/"))
        return "/".join([path, *takewhile(lambda folder: not is_content(folder), wrappers)])

    def _has_changed(self, dependency: Dependency) -> bool:
        path = os.fsdecode(dependency.path)
        tree = self.sources.tree_of(path)
        if tree is None or isinstance(tree, Archives):
            return not isinstance(tree, Archives) or tree.stamp() != dependency.digest
        if dependency.kind == "lookup":
            return ascii(tree.find(path)) != dependency.digest
        if dependency.kind in ("head", "content"):
            content = tree.read(path, part=range(HEAD_BYTES) if dependency.kind == "head" else None)
            dependency.stamp = content.status.stamp
            return _digest_of(content) != dependency.digest
        return digest_of([pack_names(self._names(tree, dependency))]) != dependency.digest

    def _restamped(self, files: list[Dependency]) -> list[Dependency]:
        """Those of these remote `files` that a stamp does not show to be the same."""
        statuses = self.sources.statuses([os.fsdecode(file.path) for file in files])
        stamps = ["absent" if status is None else status.stamp for status in statuses]
        return [file for file, stamp in zip(files, stamps, strict=True) if not stamp or stamp != file.stamp]

    def compare(self, dependencies: list[Dependency]) -> Verdict:
        is_own = [item.kind == "archives" or is_url(os.fsdecode(item.path[:8])) for item in dependencies]
        verdict = super().compare([item for item, own in zip(dependencies, is_own, strict=True) if not own])
        own = [item for item, own in zip(dependencies, is_own, strict=True) if own]
        files = [item for item in own if item.kind in ("head", "content")]
        folders = [item for item in own if item.kind not in ("head", "content")]
        try:
            # Listings come first, since they answer for the files in them.
            if verdict == "changed" or any(map(self._has_changed, folders)):
                return "changed"
            restamped = self._restamped(files)
            if any(thread_map(self._has_changed, restamped, AT_ONCE)):
                return "changed"
        except OSError:
            return "changed"
        return "touched" if restamped else verdict
