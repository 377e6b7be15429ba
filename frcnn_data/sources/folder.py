"""Files in a local folder."""

import os
from collections.abc import Collection

from ..core.files import read_with_status, walk
from ..core.watch import settled_stamp


class Folder:
    """A `Source` whose keys are paths under `root`, or absolute paths."""

    def __init__(self, root: str) -> None:
        self.root = os.path.join(root, "")

    def __repr__(self) -> str:
        return f"Folder({self.root!r})"

    def name(self, key: str) -> str:
        is_absolute = key.startswith("/") or (os.name == "nt" and os.path.isabs(key))
        return key if is_absolute else self.root + key

    def read(self, key: str, limit: int) -> bytes:
        return read_with_status(self.name(key), limit=limit)[0]

    def keys(self, suffixes: Collection[str]) -> list[str]:
        return walk(self.root, suffixes)

    def stamp(self, key: str) -> str:
        return settled_stamp(self.name(key))
