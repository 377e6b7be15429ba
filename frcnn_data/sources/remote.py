"""Buckets, which can be listed, and web servers, which cannot."""

import errno
import re
import threading
from collections.abc import Sequence

from ..core.files import common_folder
from ..core.work import progress, thread_map
from .client import Client, Listed, NoRanges
from .listing import Listing
from .source import Content, Found, Status

AT_ONCE = 32  # requests that a build or a command has under way
_MOST_ASKED = 4  # objects of a bucket that are asked after one by one; for more, it is listed
_FILE_SUFFIX = re.compile(r"\.[A-Za-z]\w{1,6}$")


class Web:
    """A `Tree` on an HTTP server."""

    def __init__(self, top: str) -> None:
        self.client = Client(top)
        self._has_ranges = True  # until the server shows otherwise

    def read(self, path: str, limit: int | None = None, part: range | None = None) -> Content:
        if part is None:
            return self.client.get(path, limit, None)
        if self._has_ranges and part:
            try:
                return self.client.get(path, limit, part)
            except NoRanges:
                pass
        data, status = self.client.get(path, limit, None)
        if part and part.start < status.size:  # else it was only a part beyond the end
            self._has_ranges = False
        return Content(data[part.start : part.stop], status)

    def sends_parts(self, path: str) -> bool:
        """Whether a part of that file can be had without the rest."""
        try:
            self.client.get(path, None, range(1))
        except NoRanges:
            return False
        return True

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        if len(paths) <= 1:
            return list(map(self.client.head, paths))
        return list(progress(thread_map(self.client.head, paths, AT_ONCE), "Asking after files", len(paths)))

    def files(self, folder: str) -> list[str]:
        raise OSError(errno.ENOTSUP, "HTTP has no listing. Give annotations that name each file, or an archive")

    def find(self, path: str) -> Found | None:
        """Nothing can tell whether a folder exists, so whatever has no suffix is taken for one."""
        if path.count("/") == 2 or not _FILE_SUFFIX.search(path):
            return Found(path, True)
        return Found(path, False) if self.client.head(path) else None


class Bucket(Web):
    """A `Tree` in S3, GCS or Azure. A folder is listed once, and whatever is asked of it later is answered so."""

    def __init__(self, top: str) -> None:
        super().__init__(top)
        self._listings: list[tuple[Listing, Listed]] = []
        self._listing = threading.Lock()

    def _known(self, path: str) -> tuple[Listing, Listed] | None:
        return next((known for known in self._listings if known[0].holds(path)), None)

    def _listed(self, folder: str) -> tuple[Listing, Listed]:
        with self._listing:
            if (known := self._known(folder)) is None:
                listed = self.client.list(folder)
                known = Listing(folder, listed.names), listed
                self._listings.append(known)
        return known

    def statuses(self, paths: Sequence[str]) -> list[Status | None]:
        """A folder that holds many of `paths` is listed. The others are asked after one by one."""
        while len(unknown := [path for path in paths if not self._known(path)]) > _MOST_ASKED:
            strays = _MOST_ASKED // 2  # such as an annotation file, which must not have the whole bucket listed
            self._listed(common_folder(sorted(unknown)[strays:-strays]))
        asked = dict(zip(unknown, super().statuses(unknown), strict=True))
        return [asked[path] if path in asked else self._listed_status(path) for path in paths]

    def _listed_status(self, path: str) -> Status | None:
        listing, listed = self._listed(path)
        row = listing.row(path)
        return None if row is None else listed.status(row)

    def files(self, folder: str) -> list[str]:
        return self._listed(folder)[0].files(folder)

    def find(self, path: str) -> Found | None:
        if known := self._known(path):
            return known[0].find(path)
        if _FILE_SUFFIX.search(path.partition("://")[2].partition("/")[2]) and self.client.head(path):
            return Found(path, False)
        if self.client.has_any(path):
            return Found(path, True)
        return Found(path, False) if path.count("/") > 2 and self.client.head(path) else None
