"""The one rule by which a listed name leads to a file, for every reader.

A name may lose leading folders or gain some, as a whole set does when it moves, and its case may differ. Only
another machine's path may do both, and never by trading a folder for its sibling. The names of one listed folder
move together, so a picture that is missing from `val/` is never taken from `train/`.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from string import digits
from typing import NamedTuple

from ..core.files import folded

Parts = tuple[str, ...]  # a folder's names, folded

_SPLITS = dict.fromkeys(("train", "training"), "train") | dict.fromkeys(("test", "testing"), "test")
_SPLITS |= dict.fromkeys(("val", "valid", "validation", "eval", "holdout"), "val")
# What a folder's name may hold without saying which pictures are in it.
_FILLER = re.compile(r"jpeg|images?|imgs?|pic(?:ture)?s|photos|frames|data|set|split|obj|[\W_]")
_CLEAR_MAJORITY = 10  # times as many names in one folder as in others show which was meant
_HERE = "."  # leads the parts of a relative name


class Match(NamedTuple):
    """The files that a listed name fits: one if it is found. Several differ only in case, or are the same path."""

    rows: Sequence[int] = ()
    hint: str = ""  # for a name that fits none, a clause about what came near


@dataclass(eq=False)
class _Folder:
    path: str
    parts: Parts
    depth: int  # below the root that was searched
    rows: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))  # its files, by folded name


class _Move(NamedTuple):
    """Where one listed folder's names went."""

    lost: Parts  # the leading folders that they dropped
    holders: dict[str, list[_Folder]]  # by folded name
    hint: str = ""


def tidy(name: str) -> str:
    """A name from any system, with forward slashes and no detours."""
    name = name.replace("\\", "/").replace("\0", "\\0")
    return posixpath.normpath(name) if "./" in name or "//" in name else name


def all_tidied(names: list[str]) -> list[str]:
    """`tidy` for each. Most lists need nothing, which is far quicker to tell of them all at once."""
    text = "\n".join(names)
    return list(map(tidy, names) if any(mark in text for mark in ("\\", "\0", "./", "//")) else names)


def is_foreign(name: str) -> bool:
    """Whether a tidy name starts outside the folder that it is listed for."""
    return bool(re.match(r"/|\.\./|~/|[A-Za-z]+:/", name))


def split_named(words: Iterable[str]) -> str | None:
    """The last of `words` that is a split's name, as `train`, `val` or `test`. `valid_images2` is `val`."""
    bare = (_FILLER.sub("", word.casefold()).rstrip(digits) for word in words)
    splits = [_SPLITS[word] for word in bare if word in _SPLITS]
    return splits[-1] if splits else None


def _are_siblings(listed: Parts, found: Parts) -> bool:
    """Whether two folders look like neighbours, such as `cam1` and `cam2`, rather than one that was renamed."""
    if len(listed) < 2 or len(found) < 2 or not _FILLER.sub("", found[-1]):
        return False
    if split_named(listed[-1:]) and split_named(listed[-1:]) == split_named(found[-1:]):
        return False
    return listed[-2] in (found[-2], "..") or listed[-1].rstrip(digits) == found[-1].rstrip(digits)


def _parts(folder: str) -> Parts:
    return tuple(filter(None, folded(folder).split("/")))


def _name(path: str) -> str:
    return folded(path.rpartition("/")[2])


class _Index:
    """Files by their folder, and folders by each tail of their path. It is what keeps the search linear."""

    def __init__(self, files: Sequence[str], roots: Sequence[str]) -> None:
        root_parts = [_parts(root) for root in roots]
        folders: dict[str, _Folder] = {}
        for row, file in enumerate(files):
            path = file.rpartition("/")[0]
            if path not in folders:
                parts = _parts(path)
                above = max((len(root) for root in root_parts if parts[: len(root)] == root), default=0)
                folders[path] = _Folder(path, parts, len(parts) - above)
            folders[path].rows[_name(file)].append(row)
        self._ending_with: dict[Parts, list[_Folder]] = {(): []}
        for folder in folders.values():
            for start in range(len(folder.parts) + 1):
                self._ending_with.setdefault(folder.parts[start:], []).append(folder)
        self._holders: dict[tuple[Parts, str | None, bool], dict[str, list[_Folder]]] = {}

    def longest_tail(self, parts: Parts) -> Parts:
        """The longest end of `parts` that some folder's path ends with."""
        tail: Parts = ()
        while len(tail) < len(parts) and parts[-len(tail) - 1 :] in self._ending_with:
            tail = parts[-len(tail) - 1 :]
        return tail

    def holders(self, tail: Parts, split: str | None, gaining: bool) -> dict[str, list[_Folder]]:
        """By file name, the folders that end with `tail` and are not another `split`'s.

        With `gaining`, those that have more folders between the root and the tail; without, those that have none.
        """
        key = tail, split, gaining
        if key not in self._holders:
            holders = self._holders[key] = {}
            for folder in self._ending_with[tail]:
                leading = folder.parts[: len(folder.parts) - len(tail)]
                own_split = split_named(leading[-2:])
                if (folder.depth > len(tail)) == gaining and not (split and own_split not in (None, split)):
                    for name in folder.rows:
                        holders.setdefault(name, []).append(folder)
        return self._holders[key]


def _gained(holders: dict[str, list[_Folder]], names: set[str]) -> tuple[dict[str, list[_Folder]], str]:
    """Of the folders that hold `names` further down, those that can be trusted; and why not, if none can."""
    held = {name: holders[name] for name in sorted(names) if name in holders}
    for name, folders in held.items():
        if len(folders) > 1:
            places = f"{folders[0].path} and {folders[1].path}"
            return {}, f"{len(folders):,} files share its name or its neighbour's ({name}, in {places})"
    counts = Counter(folders[0] for folders in held.values())
    if len(counts) < 2:
        return held, ""
    main = counts.most_common(1)[0][0]

    def belongs(folder: _Folder) -> bool:
        if folder is main:
            return True
        if not folder.rows.keys().isdisjoint(main.rows.keys()):  # each folder numbers its own pictures
            return False
        is_mostly_listed = counts[folder] > max(len(folder.rows) / 2, 1)
        return is_mostly_listed or split_named(folder.parts[-2:]) == split_named(main.parts[-2:])

    trusted = set(filter(belongs, counts))
    others = [folder for folder in counts if folder not in trusted]
    if _CLEAR_MAJORITY * sum(counts[folder] for folder in others) > counts[main]:
        return {}, f"the listed names lie partly in {main.path} and partly in {others[0].path}, so `images` must choose"
    return {name: folders for name, folders in held.items() if folders[0] in trusted}, ""


def _move_of(parts: Parts, names: set[str], index: _Index, are_foreign: bool, split: str | None) -> _Move:
    tail = index.longest_tail(parts[1:])
    lost = parts[: len(parts) - len(tail)]
    named = None if split_named(tail) else split_named(lost[-2:])
    level = index.holders(tail, named, gaining=False)
    # A folder of the listed name is the one that was meant, even if it has none of the files.
    if any(name in level for name in names) or (tail and level):
        return _Move(lost, level)
    does_both = len(lost) > 1 and not are_foreign
    if does_both and parts[0] == _HERE:
        return _Move(lost, {})
    split = None if split_named(tail) else named or split
    held, hint = _gained(index.holders(tail, split, gaining=True), names)
    for (folder,) in held.values() if does_both else ():
        if _are_siblings(lost, folder.parts[: len(folder.parts) - len(tail)]):
            return _Move(lost, {}, f"if its namesake in {folder.path} is meant, give that folder as `images`")
    return _Move(lost, held, hint)


def _shared_length(name: str, file: str) -> tuple[int, bool]:
    """How well a listed name fits a file: in parts from the end, then letter for letter."""
    pairs = zip(_parts(name)[::-1], _parts(file)[::-1], strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)), f"/{file}".endswith(f"/{name}")


def _settle_claims(matches: dict[str, Match], files: Sequence[str]) -> None:
    """A file that two names lead to is the picture of the one that fits better, or of neither."""
    claims = defaultdict(list)
    for name, match in matches.items():
        if len(match.rows) == 1:
            claims[match.rows[0]].append(name)
    for row, names in claims.items():
        if len(names) > 1:
            fits = sorted(((_shared_length(name, files[row]), name) for name in names), reverse=True)
            losers = fits if fits[0][0] == fits[1][0] else fits[1:]
            for _, name in losers:
                matches[name] = Match(hint=f"{files[row]} could be another listed image")


def match_paths(
    listed: Iterable[str],
    files: Sequence[str],
    roots: Sequence[str],
    *,
    are_foreign: bool = False,
    split: str | None = None,
) -> dict[str, Match]:
    """Find each listed name among `files`.

    Args:
        listed: tidy names. Give all of a set, since the others show how it has moved.
        files: absolute paths with forward slashes.
        roots: the folders that the names are meant to be relative to.
        are_foreign: whether even relative names come from another layout, as those in proposal files do.
        split: the split that the names are known to be of, whose pictures are not in another's folder.
    """
    index = _Index(files, roots)
    by_folder = defaultdict(list)
    for name in dict.fromkeys(listed):
        by_folder[name[: name.rfind("/") + 1]].append(name)
    moves = {}
    for folder, names in by_folder.items():
        parts = ("/" if is_foreign(folder) else _HERE, *_parts(folder))
        moves[folder] = _move_of(parts, set(map(_name, names)), index, are_foreign, split)
    # If `a/train` became `train`, then `a/val` became `val`, and nothing else.
    established = {
        move.lost for folder, move in moves.items() if any(_name(name) in move.holders for name in by_folder[folder])
    }

    matches = {}
    for folder, names in by_folder.items():
        lost, holders, hint = moves[folder]
        if any(lost[:length] in established for length in range(1, len(lost))):
            holders = {}
        for name in names:
            rows = [row for holder in holders.get(_name(name), ()) for row in holder.rows[_name(name)]]
            if len(rows) > 1:
                fits = {row: _shared_length(name, files[row]) for row in rows}
                rows = [row for row in rows if fits[row] == max(fits.values())]
            matches[name] = Match(rows, hint)
    _settle_claims(matches, files)
    return matches
