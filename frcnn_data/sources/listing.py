"""The names of an archive's or a bucket's files, asked about as folders are."""

from bisect import bisect_left
from collections import defaultdict
from functools import cached_property

from ..core.files import folded
from .source import Found


class Listing:
    """`names` are sorted, and relative to the folder `top`. Folders exist by the files that they hold."""

    def __init__(self, top: str, names: list[str]) -> None:
        self.top = top.rstrip("/")
        self.names = names

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.top}/")

    def _name(self, path: str) -> str:
        return path[len(self.top) :].strip("/")

    def _span(self, folder: str) -> range:
        if not folder:
            return range(len(self.names))
        return range(bisect_left(self.names, f"{folder}/"), bisect_left(self.names, f"{folder}0"))  # 0 follows /

    def row(self, path: str) -> int | None:
        name = self._name(path)
        row = bisect_left(self.names, name)
        return row if self.names[row : row + 1] == [name] else None

    def files(self, folder: str) -> list[str]:
        name = self._name(folder)
        span = self._span(name)
        return [file[len(name) + 1 :] for file in self.names[span.start : span.stop]] if name else self.names

    @cached_property
    def _spellings(self) -> dict[str, set[str]]:
        """Of the folders, by their folded names."""
        spellings = defaultdict(set)
        for folder in {name.rpartition("/")[0] for name in self.names}:
            while folder:
                spellings[folded(folder)].add(folder)
                folder = folder.rpartition("/")[0]
        return spellings

    @cached_property
    def _folded_files(self) -> set[int]:
        """Most lookups are for files that do not exist, which this tells at once."""
        return {hash(folded(name)) for name in self.names}

    def find(self, path: str) -> Found | None:
        name = self._name(path)
        if self._span(name):
            return Found(path.rstrip("/"), True)
        if self.row(path) is not None:
            return Found(path, False)
        wanted = folded(name)
        found = [Found(f"{self.top}/{folder}", True) for folder in self._spellings.get(wanted, ())]
        if hash(wanted) in self._folded_files:
            found += [Found(f"{self.top}/{file}", False) for file in self.names if folded(file) == wanted]
        return found[0] if len(found) == 1 else None
