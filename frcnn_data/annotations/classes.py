"""Class names: spelling them one way, and keeping those that were asked for."""

import difflib
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from ..core.errors import require, suggestion
from ..core.report import Report
from .table import Annotations, CategoryId

BACKGROUND = "__background__"
_BACKGROUND_NAMES = (BACKGROUND, "_background_")


def class_name(text: str) -> str:
    """Without the spaces around it, and with accents spelled one way. Case is kept."""
    return unicodedata.normalize("NFC", text.strip())


def with_id(name: str, id: CategoryId) -> str:
    """The name of a category that shares its own with another."""
    return f"{name} ({id})"


def distinct_names(names: list[str], ids: Sequence[CategoryId], report: Report) -> list[str]:
    """Classes are joined by name, so two categories that share one get their ids after it."""
    names = list(map(class_name, names))
    repeated = {name for name, count in Counter(names).items() if count > 1}
    report.count("class names that two categories share, told apart by id", len(repeated), sorted(repeated))
    return [with_id(name, id) if name in repeated else name for name, id in zip(names, ids, strict=True)]


def number_by_name(names: list[str]) -> tuple[list[str], list[int]]:
    """The sorted distinct names, and each of `names`' position among them."""
    ordered = sorted(set(names))
    position = {name: row for row, name in enumerate(ordered)}
    return ordered, [position[name] for name in names]


def note_similar_names(names: list[str], report: Report) -> None:
    spellings = defaultdict(list)
    for name in names:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(".,;")].append(name)
    similar = [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]
    report.count("class names that differ only in spelling, kept as separate classes", len(similar), similar)


def checked_classes(classes: Sequence[str] | Mapping[str, str] | None) -> dict[str, str] | None:
    """The `classes` setting as a map from a file's names to the roidb's. Another roidb's list keeps its background."""
    if classes is None:
        return None
    expected = "a list of class names, or a map from old names to new"
    require(not isinstance(classes, str) and len(classes), "classes", classes, expected)
    pairs = list(classes.items()) if isinstance(classes, Mapping) else [(name, name) for name in classes]
    require(all(isinstance(name, str) for pair in pairs for name in pair), "classes", classes, expected)
    new_names = {class_name(old): class_name(new) for old, new in pairs}
    require(len(new_names) == len(pairs), "classes", classes, "distinct names")
    return new_names


def _without_unused_background(table: Annotations) -> Annotations:
    """labelme's converters list the background as a class."""
    listed = [row for row, name in enumerate(table.class_names) if name in _BACKGROUND_NAMES]
    unused = [row for row in listed if not np.any(table.objects.classes == row) and row not in table.tags[:, 1]]
    if not unused:
        return table
    return table.with_classes({name: name for row, name in enumerate(table.class_names) if row not in unused})


def choose_classes(table: Annotations, classes: dict[str, str] | None, report: Report) -> Annotations:
    """`table` with the classes that `checked_classes` gave, or with all of its own."""
    if classes is None:
        return _without_unused_background(table)
    is_from_a_roidb = next(iter(classes)) == BACKGROUND
    wanted = {old: new for old, new in classes.items() if old != BACKGROUND}
    present = set(table.class_names)
    # A file that already has one of the new names keeps that class.
    wanted |= {new: new for new in wanted.values() if new in present and new not in wanted}
    others = [name for name in table.class_names if name not in wanted]
    absent = [name for name in wanted if name not in present] if present else []
    for name in absent:
        is_mistyped = not is_from_a_roidb and difflib.get_close_matches(name.lower(), map(str.lower, others), 1, 0.8)
        if is_mistyped or present.isdisjoint(wanted):
            raise ValueError(f"classes has {name!r}, which {table.sources[0]} does not. {suggestion(name, others)}")
    kept = table.with_classes(wanted)
    report.count("classes asked for that the annotations lack", len(absent), absent)
    report.count("objects of other classes, dropped", len(table.objects) - len(kept.objects), others)
    return kept
