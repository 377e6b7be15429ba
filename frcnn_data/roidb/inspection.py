"""The slow part of an audit, which `check` keeps in the store's folder so that `report` need not repeat it."""

from contextlib import suppress
from pathlib import Path

import msgspec

from .. import __version__
from ..core.errors import DataError
from ..core.files import STORE_MARKER, claim_folder, read_with_status, write_atomically
from ..core.kept import seal, unseal
from ..core.report import Finding, Report
from ..core.watch import digest_of, pack_names
from . import check
from .db import RoiDB

_FILE = "checked.json"


class Inspection(msgspec.Struct):
    """What decoding every image and matching every proposal found."""

    key: str
    errors: list[str]
    findings: dict[str, Finding]
    contents: list[bytes]  # a hash of each image's file; empty for an unreadable one
    quota_filled: dict[str, float]


def _key(roidb: RoiDB, quotas: check.Quotas) -> str:
    """Of all that an inspection depends on. It is empty if some file's stamp would not show a change."""
    paths = roidb.paths
    stamps = [status.stamp if status else "absent" for status in roidb.columns.sources.afresh().statuses(paths)]
    settings = ascii([__version__, roidb.fingerprint, roidb.decoding, quotas]).encode()
    return digest_of([settings, pack_names(paths), pack_names(stamps)]) if all(stamps) else ""


def inspection_of(roidb: RoiDB, quotas: check.Quotas, folder: Path, trusts_last: bool) -> Inspection:
    """With `trusts_last`, the one that is kept in `folder` serves if nothing has changed since."""
    key = _key(roidb, quotas)
    with suppress(OSError, ValueError):
        if trusts_last and key and (last := unseal(read_with_status(str(folder / _FILE))[0], Inspection)).key == key:
            return last
    report = Report(keep_going=True)
    contents = check.decode_all([roidb.image_file(index) for index in range(len(roidb))], report)
    filled = check.match_proposals(roidb, quotas, report)
    inspection = Inspection(key, list(report.errors), report.findings, contents, filled)
    with suppress(OSError, DataError):  # the folder is read-only, or is not ours
        claim_folder(folder, STORE_MARKER, "a store")
        write_atomically(folder / _FILE, seal(inspection))
    return inspection
