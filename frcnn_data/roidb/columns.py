"""A store's contents: flat little-endian arrays, one file each, and a JSON description that lists them.

A reader takes a column that is not listed as absent, and ignores one that it does not know. So a release can
add columns without a new format.
"""

import math
import mmap
import os
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec
import numpy as np
import xxhash
from numpy.typing import ArrayLike

from ..core import locks
from ..core.arrays import Array, Floats, Indices, Labels
from ..core.files import open_regular, path_in, read_with_status, sync, write_atomically
from ..core.kept import seal, unseal
from ..core.report import Finding
from ..core.store import DamagedStore
from ..core.watch import digest_of
from ..geometry.keypoints import Skeleton, flip_table
from ..geometry.run_lengths import Masks
from ..images.decode import Decoding
from ..images.header import MAX_PIXELS, SUFFIXES, Exif
from ..images.image import ImageFile
from ..images.levels import Bands, Levels
from ..images.recent import Reuse
from ..images.survey import survey_levels
from ..sources.sources import ImageSet, Sources, is_archive
from ..sources.watch import SourceWatch


class Column(NamedTuple):
    """How a column is written."""

    dtype: str
    row_shape: tuple[int, ...] = ()
    # Whether it makes the data's fingerprint. A new column must not, or older saved states would be refused.
    is_identity: bool = False


# An `_offsets` column has one more row than what it divides.
LAYOUT = {
    # By image
    "sizes": Column("<i4", (2,), True),
    "root_rows": Column("<i4"),
    "ids": Column("u1", (), True),  # each as JSON, which keeps 7 and "7" apart
    "id_offsets": Column("<i8", (), True),
    "files": Column("u1"),
    "file_offsets": Column("<i8"),
    "offsets": Column("<i8", (), True),
    "truth_counts": Column("<i4", (), True),
    # By annotation: an image's objects, then its crowds, then its ignored objects
    "boxes": Column("<f4", (4,), True),
    "labels": Column("<i8", (), True),
    "kinds": Column("u1", (), True),
    "areas": Column("<f4", (), True),
    "masks": Column("u1", (), True),
    "mask_offsets": Column("<i8", (), True),
    "keypoints": Column("<f4", (3,)),  # `Meta.keypoint_count` rows for each
    "rotated_boxes": Column("<f4", (5,)),  # empty if no annotation has one
    # Labels without boxes, and proposals
    "tags": Column("<i8", (), True),
    "tag_offsets": Column("<i8", (), True),
    "proposals": Column("<f4", (4,), True),
    "scores": Column("<f4", (), True),
    "proposal_offsets": Column("<i8", (), True),
    # By image, the labels of which an LVIS set has every object. Both are empty for other sets.
    "complete": Column("<i4"),
    "complete_offsets": Column("<i8"),
    # The annotations before they were clipped or dropped by size, to score against
    "original_offsets": Column("<i8"),
    "original_boxes": Column("<f8", (4,)),
    "original_areas": Column("<f8"),
    "original_labels": Column("<i4"),
    "original_kinds": Column("u1"),
    "original_keypoints": Column("<f4", (3,)),
    "original_rotated_boxes": Column("<f4", (5,)),
    "original_mask_rows": Column("<i8"),  # in `masks`; or, counted on from its last, in `dropped_masks`
    "dropped_masks": Column("u1"),
    "dropped_mask_offsets": Column("<i8"),
}
TOP_N = 2000
INDEXES = "archives"  # the folder, beside the versions, with the indexes of archives and what was unpacked from them
_FORMAT_1_COLUMNS = [name for name, column in LAYOUT.items() if column.is_identity]
_FORMAT_1_COLUMNS += ["root_rows", "files", "file_offsets"]
_SYNC_BYTES = 1 << 25
_SMALL = 1 << 24  # bytes. A larger column that nothing indexes by is verified by `column`, or else only by `check`.
_BULK = ["proposals", "scores", "masks", "dropped_masks", "keypoints"]
_BULK += [name for name in LAYOUT if name.startswith("original")]


class Listed(msgspec.Struct):
    """A column as a store lists it."""

    dtype: str
    shape: tuple[int, ...]
    checksum: str | None  # format 1 has none


class Meta(msgspec.Struct, kw_only=True):
    class_names: list[str]
    category_ids: list[int | str | None]
    roots: list[bytes]
    exif: Exif
    levels: Levels | None = None
    bands: Bands | None = None
    top_n: int | None = TOP_N
    min_proposal_area: float = 0
    has_masks: bool
    leaves_out_masks: bool = False  # whether its annotations have segmentations that were not kept
    lists_classes: bool  # if not, any that it has were asked for, and their ids mean nothing
    keypoint_count: int = 0
    skeletons: list[Skeleton | None] = []  # by label, if there are keypoints
    frequencies: dict[str, str] = {}  # LVIS's, by class name
    findings: dict[str, Finding]
    columns: dict[str, Listed] = {}
    digest: str = ""


class _Format1Meta(Meta, kw_only=True):
    rows: dict[str, int]


def offsets_of(counts: ArrayLike) -> Indices:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges_of(offsets: Indices, rows: Indices) -> tuple[Indices, Indices]:
    """The positions that `offsets` gives to each of `rows`, joined; and for each, which of `rows` it belongs to."""
    counts = offsets[rows + 1] - offsets[rows]
    owners = np.repeat(np.arange(len(rows)), counts)
    return np.arange(len(owners)) + (offsets[rows] - offsets_of(counts)[:-1])[owners], owners


def _identity(meta: Meta, checksums: dict[str, str]) -> str:
    """The same for the same data, wherever its images lie and whichever release built it."""
    parts = [bytes.fromhex(checksums[name]) for name, column in LAYOUT.items() if column.is_identity]
    return digest_of([msgspec.json.encode([meta.class_names, meta.exif]), *parts])


class ColumnWriter(ExitStack):
    """Appends with plain writes: through a memory map, a full disk would be a bus error."""

    def __init__(self, version: Path) -> None:
        super().__init__()
        self._version = version
        self._files: dict[str, BinaryIO] = {
            name: self.enter_context((version / f"{name}.bin").open("wb")) for name in LAYOUT
        }
        self._hashes = {name: xxhash.xxh3_128() for name in LAYOUT}
        self._rows = dict.fromkeys(LAYOUT, 0)
        self._syncer = self.enter_context(ThreadPoolExecutor(1))  # so that the disk writes while the build goes on
        self._syncs: list[Future[None]] = []
        self._unsynced = dict.fromkeys(LAYOUT, 0)  # bytes

    def append(self, name: str, values: ArrayLike) -> None:
        with np.errstate(over="ignore"):
            rows = np.ascontiguousarray(values, LAYOUT[name].dtype)
        self._files[name].write(rows.data if rows.size else b"")
        self._hashes[name].update(rows.reshape(-1).data)
        self._rows[name] += rows.size // math.prod(LAYOUT[name].row_shape)
        self._unsynced[name] += rows.nbytes
        if self._unsynced[name] > _SYNC_BYTES:
            self._unsynced[name] = 0
            self._syncs.append(self._syncer.submit(os.fsync, self._files[name].fileno()))

    def append_texts(self, name: str, texts: Iterable[bytes]) -> None:
        """Append to the column `{name}s` and its offsets."""
        texts = list(texts)
        offsets = self._rows[f"{name}s"] + offsets_of(np.fromiter(map(len, texts), np.int64, len(texts)))
        self.append(f"{name}s", np.frombuffer(b"".join(texts), np.uint8))
        self.append(f"{name}_offsets", offsets[1:] if self._rows[f"{name}_offsets"] else offsets)

    def finish(self, meta: Meta) -> None:
        for earlier in self._syncs:
            earlier.result()  # a failure is reported only once
        for file in self._files.values():
            sync(file)
        checksums = {name: hasher.hexdigest() for name, hasher in self._hashes.items()}
        meta.digest = _identity(meta, checksums)
        meta.columns = {
            name: Listed(column.dtype, (self._rows[name], *column.row_shape), checksums[name])
            for name, column in LAYOUT.items()
        }
        write_atomically(self._version / "meta.json", seal(meta))


def _damaged(path: Path, cause: str) -> DamagedStore:
    return DamagedStore(f"{path} is damaged: {cause}. Delete {path.parent}, and build the store again.")


def _read_meta(path: Path) -> Meta:
    data = read_with_status(str(path))[0]
    try:
        if "class_names" not in msgspec.json.decode(data, type=dict[str, msgspec.Raw]):
            return unseal(data, Meta)
        meta = msgspec.json.decode(data, type=_Format1Meta)
        for name in _FORMAT_1_COLUMNS:
            meta.columns[name] = Listed(LAYOUT[name].dtype, (meta.rows[name], *LAYOUT[name].row_shape), None)
    except (ValueError, KeyError) as error:
        raise _damaged(path, str(error)) from None
    return meta


def _mapped(path: Path, listed: Listed) -> Array:
    with open_regular(str(path)) as file:
        size = os.fstat(file.fileno()).st_size
        if size != math.prod(listed.shape) * np.dtype(listed.dtype).itemsize:
            raise _damaged(path, "it has the wrong size")
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else b""
    return np.frombuffer(data, listed.dtype).reshape(listed.shape)


class Columns:
    """One version of a store, memory-mapped and verified. It pickles as its location."""

    def __init__(self, version: Path, roots: Sequence[str] | None = None) -> None:
        self.version = version
        weakref.finalize(self, locks.lease(version))
        self.meta = _read_meta(version / "meta.json")
        self.sources = Sources(version.parent / INDEXES)
        self.roots = [os.path.join(os.fsdecode(root), "") for root in roots or self.meta.roots]
        listed = self.meta.columns
        self._arrays = {name: _mapped(version / f"{name}.bin", listed[name]) for name in LAYOUT if name in listed}
        self._unverified = set(self._arrays)

        self.sizes = self._arrays["sizes"]
        self.root_rows = self._arrays["root_rows"]
        self.ids = self._arrays["ids"]
        self.id_offsets = self._arrays["id_offsets"]
        self.files = self._arrays["files"]
        self.file_offsets = self._arrays["file_offsets"]
        self.offsets = self._arrays["offsets"]
        self.truth_counts = self._arrays["truth_counts"]
        self.boxes = self._arrays["boxes"]
        self.labels = self._arrays["labels"]
        self.kinds = self._arrays["kinds"]
        self.areas = self._arrays["areas"]
        self.mask_offsets = self._arrays["mask_offsets"]
        self.tags = self._arrays["tags"]
        self.tag_offsets = self._arrays["tag_offsets"]
        self.proposals = self._arrays["proposals"]
        self.scores = self._arrays["scores"]
        self.proposal_offsets = self._arrays["proposal_offsets"]
        self.has_rotated_boxes = len(self._arrays.get("rotated_boxes", ())) > 0
        self.is_federated = len(self._arrays.get("complete_offsets", ())) > 0

        if not isinstance(self.meta, _Format1Meta):
            for name, array in self._arrays.items():
                if name not in _BULK or array.nbytes <= _SMALL:
                    self.column(name)
        elif sum(array.nbytes for array in self._arrays.values()) <= 4 * _SMALL:
            self.verify()
        if isinstance(self.meta, _Format1Meta):
            self._check_indices()

    def __reduce__(self) -> tuple[object, ...]:
        return Columns, (self.version, self.roots)

    def has(self, name: str) -> bool:
        return name in self._arrays

    def column(self, name: str) -> Array:
        """Any column that the store `has`, verified against its checksum."""
        if name in self._unverified:
            if self.meta.columns[name].checksum not in (None, self._checksum(name)):
                raise _damaged(self.version / f"{name}.bin", "its checksum differs")
            self._unverified.discard(name)
        return self._arrays[name]

    def _checksum(self, name: str) -> str:
        return xxhash.xxh3_128_hexdigest(self._arrays[name].reshape(-1).data)

    def verify(self) -> None:
        """Read every byte, and raise `DamagedStore` if one has changed."""
        if not isinstance(self.meta, _Format1Meta):
            for name in self._arrays:
                self.column(name)
        elif _identity(self.meta, {name: self._checksum(name) for name in self._arrays}) != self.meta.digest:
            raise _damaged(self.version / "meta.json", "its checksum differs from the columns'")

    def _check_indices(self) -> None:
        """Format 1 has one checksum over gigabytes, so what kernels index by is checked by its values instead."""

        def divides(offsets: Indices, rows: int, total: int) -> bool:
            return (
                len(offsets) == rows + 1 and offsets[0] == 0 and offsets[-1] == total and all_within(np.diff(offsets))
            )

        def all_within(values: Array, least: int = 0, most: Array | int = 2**62) -> bool:
            return bool(((values >= least) & (values <= most)).all())

        images, annotations, classes = len(self.sizes), len(self.boxes), len(self.meta.class_names) - 1
        is_sound = (
            divides(self.offsets, images, annotations)
            and divides(self.id_offsets, images, len(self.ids))
            and divides(self.file_offsets, images, len(self.files))
            and divides(self.tag_offsets, images, len(self.tags))
            and divides(self.proposal_offsets, images, len(self.proposals))
            and divides(self.mask_offsets, annotations * self.meta.has_masks, len(self._arrays["masks"]))
            and all_within(self.truth_counts, 0, np.diff(self.offsets))
            and all_within(self.labels, 1, classes)
            and all_within(self.tags, 1, classes)
            and all_within(self.root_rows, 0, len(self.roots) - 1)
            and all_within(self.sizes, 1, MAX_PIXELS)
            and np.count_nonzero(self.kinds == 0) == self.truth_counts.sum()
        )
        if not is_sound:
            raise _damaged(self.version / "meta.json", "its columns do not fit together")

    @cached_property
    def decoding(self) -> Decoding:
        levels = self.meta.levels
        if isinstance(self.meta, _Format1Meta):  # which recorded none
            levels = survey_levels(map(self.path, range(len(self.sizes))), None, SourceWatch(self.sources))
        return Decoding(self.meta.exif, levels, self.meta.bands)

    def image_id(self, row: int) -> int | str:
        text = self.ids.data[self.id_offsets.item(row) : self.id_offsets.item(row + 1)]
        return msgspec.json.decode(text)

    def size(self, row: int) -> tuple[int, int]:
        return self.sizes.item(row, 0), self.sizes.item(row, 1)

    def file(self, row: int) -> str:
        """An image's path from its root."""
        return os.fsdecode(self.files[self.file_offsets.item(row) : self.file_offsets.item(row + 1)].tobytes())

    def path(self, row: int) -> str:
        return path_in(self.roots[self.root_rows.item(row)], self.file(row))

    def root_within(self, place: str, source_row: int) -> str:
        """A source's new root, given the `place` where its pictures are now. An archive may wrap them in folders."""
        watch, rows = SourceWatch(self.sources.afresh()), np.flatnonzero(self.root_rows == source_row)
        if not (len(rows) and is_archive(place)) or watch.exists(path_in(f"{place}/", self.file(rows[0]))):
            return place
        files = [f"/{file}" for file in watch.walk(place, SUFFIXES) if f"/{file}".endswith(f"/{self.file(rows[0])}")]
        return place + files[0].removesuffix(f"/{self.file(rows[0])}") if len(files) == 1 else place

    @cached_property
    def _image_sets(self) -> list[ImageSet]:
        return [
            ImageSet.of(root, np.flatnonzero(self.root_rows == own), self.path) for own, root in enumerate(self.roots)
        ]

    def image_file(self, row: int, decoding: Decoding, reuse: Reuse | None = None) -> ImageFile:
        within = self._image_sets[self.root_rows.item(row)]
        return ImageFile(self.sources, within, path_in(within.root, self.file(row)), self.size(row), decoding, reuse)

    def annotated(self, row: int) -> slice:
        """An image's rows in the columns by annotation."""
        return slice(self.offsets.item(row), self.offsets.item(row + 1))

    def proposed(self, row: int) -> slice:
        """An image's rows in `proposals` and `scores`."""
        return slice(self.proposal_offsets.item(row), self.proposal_offsets.item(row + 1))

    def image_tags(self, row: int) -> Labels:
        return self.tags[self.tag_offsets.item(row) : self.tag_offsets.item(row + 1)]

    def keypoints(self, name: str = "keypoints") -> Floats:
        """[annotations, K, 3], of a store that has some."""
        return self.column(name).reshape(-1, self.meta.keypoint_count, 3)

    @cached_property
    def flips(self) -> Indices:
        return flip_table(self.meta.skeletons, self.meta.keypoint_count)

    def masks_at(self, annotated: slice) -> Masks:
        if not self.meta.has_masks:
            return Masks.none(annotated.stop - annotated.start)
        return Masks(self.column("masks"), self.mask_offsets[annotated], self.mask_offsets[1:][annotated])
