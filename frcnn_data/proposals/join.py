"""Joins a proposal source's rows to the annotations' images."""

import os
import posixpath
from collections import Counter, defaultdict

import numpy as np

from ..annotations.locate import slashed
from ..annotations.paths import match_paths, tidy
from ..annotations.table import Annotations
from ..core.arrays import Indices
from ..core.errors import DataError, brief
from ..core.files import folded, stem
from ..core.report import Report
from ..images.header import SUFFIXES
from .table import ProposalSource


def _without_suffix(name: str) -> str:
    return posixpath.splitext(name)[0] if name.lower().endswith(SUFFIXES) else name


def _by_name(table: ProposalSource, images: Annotations, report: Report) -> list[int]:
    """By path, as images are found. The suffix counts only where it alone tells two pictures apart."""
    keys = list(map(tidy, table.keys))
    paths = list(map(slashed, images.paths()))
    images_at = defaultdict(list)
    for image, path in enumerate(paths):
        images_at[path].append(image)
    files = list(images_at)
    roots = [slashed(os.path.join(root, "")) for root in images.roots]
    matches = match_paths(map(_without_suffix, keys), list(map(_without_suffix, files)), roots, are_foreign=True)

    row_of: dict[str, int] = {}
    for row, key in enumerate(keys):
        fitting = [files[at] for at in matches[_without_suffix(key)].rows]
        fitting = [file for file in fitting if posixpath.basename(file) == posixpath.basename(key)] or fitting
        if len(fitting) > 1:
            report.error(f"{table.source}: {key!r} could be either of {fitting[0]} and {fitting[1]}.")
        elif fitting and (rival := row_of.setdefault(fitting[0], row)) != row:
            exact = [at for at in (rival, row) if posixpath.basename(keys[at]) == posixpath.basename(fitting[0])]
            if len(exact) != 1:
                report.error(f"{table.source}: {keys[rival]!r} and {key!r} could both be {fitting[0]}.")
            row_of[fitting[0]] = (exact or [rival])[0]

    # A name without folders says nothing of which picture it means, if one of its namesakes is left without.
    bare = {folded(_without_suffix(key)): key for key in keys if "/" not in key}
    namesakes = Counter(folded(stem(file)) for file in files)
    for file in files:
        name = folded(stem(file))
        if file in row_of or name not in bare or namesakes[name] < 2:
            continue
        key = bare[name]
        if key == _without_suffix(key) or folded(key) == folded(posixpath.basename(file)):
            report.error(f"{table.source}: {key!r} could be either of {file} and another of its name.")
    return [row_of.get(path, -1) for path in paths]


def _as_number(id: str) -> str | None:
    """Detectron's VOC files have 000005 as 5, and 2011_000003 as 2011000003."""
    digits = id.replace("_", "", 1)
    return digits.lstrip("0") if digits.isdecimal() else None


def _by_id(table: ProposalSource, images: Annotations, prefixes: list[str], paired: int | None) -> list[int]:
    row_of = {key: row for row, key in enumerate(table.keys)}
    ids = list(map(str, images.ids))
    own = set(ids)
    by_number = {key.lstrip("0"): row for key, row in row_of.items() if key.isdecimal() and key not in own}
    rows, numbers = [], {}
    for image, (id, source) in enumerate(zip(ids, images.source_rows.tolist(), strict=True)):
        if prefixes[source] and id not in row_of:
            id = id.removeprefix(prefixes[source]) if source == paired else id
        elif any(prefixes) and paired not in (None, source):
            id = "\0"  # ids repeat between sources, so this file speaks for its own only
        rows.append(row_of.get(id, -1))
        if id not in row_of and (number := _as_number(id)) in by_number:
            numbers[image] = number
    uses = Counter(numbers.values())
    for image, number in numbers.items():
        if uses[number] == 1:  # 1_23 and 12_3 are one number
            rows[image] = by_number[number]
    return rows


def _by_position(table: ProposalSource, images: Annotations, paired: int | None) -> Indices:
    if paired is not None and len(table.keys) == images.listed[paired]:
        return np.where(images.source_rows == paired, images.positions, -1)
    if len(table.keys) != sum(images.listed):
        raise DataError(
            f"{table.source} names no images, so it is joined by position, "
            f"but it has {len(table.keys):,} entries and the annotations list {sum(images.listed):,} images."
        )
    return np.cumsum([0, *images.listed])[images.source_rows] + images.positions


def join(
    table: ProposalSource, images: Annotations, prefixes: list[str], paired: int | None, report: Report
) -> Indices:
    """Each image's row in `table`, or -1. `paired` is the annotation source listed in the same place, if any."""
    if len(set(table.keys)) < len(table.keys):
        ((repeated, _),) = Counter(table.keys).most_common(1)
        report.error(f"{table.source} has two entries for image {brief(repeated)}.")
    if table.joined_by == "position":
        return _by_position(table, images, paired)
    rows = _by_id(table, images, prefixes, paired) if table.joined_by == "id" else _by_name(table, images, report)
    return np.array(rows, np.int64)
