"""COCO JSON and its relatives: LVIS, Objects365, `pascal_*.json`, Roboflow, CVAT, Label Studio and labelme."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from urllib.parse import unquote

import msgspec
import numpy as np

from ..core.arrays import Doubles, Indices
from ..core.documents import parse_json, to_json
from ..core.errors import DataError, brief
from ..core.files import stem
from ..core.work import uncollected
from ..geometry import segmentations
from ..geometry.boxes import CROWD, IGNORED, OBJECT
from ..geometry.keypoints import Skeleton
from ..images.header import MAX_TILED_PIXELS
from . import mistakes
from .classes import class_name, distinct_names, with_id
from .locate import Located, find_images, usable_images
from .paths import split_named, tidy
from .reading import Reading
from .skeletons import add_keypoints
from .table import FREQUENCIES, Annotations, CategoryId, ImageId, ObjectRows, sizes_of, to_corners

NULL = msgspec.Raw(b"null")
NO_BOX = (np.nan,) * 4
_EXPORTED = re.compile(r"(?:(.+)/)?(?:_annotations\.coco|result|instances_([^/]+))\.json")
_NAMES_TRIED = 50  # to tell which folder holds the pictures


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str | None = None
    coco_url: str | None = None
    width: float | None = None
    height: float | None = None
    neg_category_ids: tuple[int | str, ...] | None = None
    not_exhaustive_category_ids: tuple[int | str, ...] | None = None

    @property
    def url_name(self) -> str:
        """LVIS names a picture only by its address, which ends with COCO's folder and file."""
        return "/".join((self.coco_url or "").split("/")[-2:])


class _Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float | None, ...] | None = None
    area: float | None = None
    iscrowd: bool | int | None = None
    ignore: bool | int | None = None
    segmentation: msgspec.Raw = NULL
    keypoints: msgspec.Raw = NULL
    rotated_box: tuple[float, float, float, float, float] | None = None  # as our own export writes it
    attributes: msgspec.Raw = NULL  # CVAT's; other tools put anything here


class _Category(msgspec.Struct):
    id: int | str
    name: str | int | None = None
    supercategory: str | int | None = None
    keypoints: object = None
    skeleton: object = None
    flip_idx: object = None
    frequency: object = None

    @property
    def plain_name(self) -> str:
        return class_name(str(self.id if self.name is None else self.name))


class _Dataset(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Annotation] | None = None
    categories: list[_Category] | None = None


def serialize(dataset: object) -> bytes:
    """A dict or a `pycocotools.COCO` as JSON, so that it is read and fingerprinted as a file is."""
    dataset = getattr(dataset, "dataset", dataset)

    def with_text_counts(annotation: object) -> object:
        match annotation:
            case {"segmentation": {"counts": bytes(counts)} as shape, **others}:
                return {**others, "segmentation": {**shape, "counts": counts.decode(errors="replace")}}
        return annotation

    if not isinstance(dataset, dict):
        raise ValueError(f"annotations must be a path, a dict, a pycocotools COCO or a table, not {brief(dataset)}.")
    if isinstance(dataset.get("annotations"), list):
        dataset = dataset | {"annotations": [with_text_counts(item) for item in dataset["annotations"]]}
    try:
        return to_json(dataset)
    except (TypeError, ValueError, RecursionError) as error:
        raise DataError(f"annotations in memory: {error}.") from None


def bounds_of(segmentation: object) -> tuple[float, ...]:
    """`x, y, w, h` around polygons or run lengths; NaN if there are none."""
    from pycocotools import mask

    try:
        match segmentation:
            case {"size": [int(height), int(width)]} if min(height, width) > 0 and height * width <= MAX_TILED_PIXELS:
                code = segmentations.compress(segmentation, width, height)
                return tuple(mask.toBbox({"size": [height, width], "counts": code}))
            case list([_, *_]):
                points = np.concatenate(segmentations.outlines(segmentation))
                return (*points.min(0), *np.ptp(points, axis=0))
    except (TypeError, ValueError, OverflowError):
        pass
    return NO_BOX


def _id_order(category: _Category) -> tuple[int, int | str]:
    text = str(category.id)
    return (0, int(text)) if re.fullmatch(r"-?[0-9]{1,100}", text) else (1, text)


def _classes(dataset: _Dataset, reading: Reading) -> tuple[list[str], list[CategoryId], dict[str, int]]:
    """Class names, their ids, and the class of each category id as text.

    Roboflow lists a parent above its classes, which may share a name with one, and may get a stray box in one
    split alone. So a parent is a class where it is used, or where `classes` asks for it.
    """
    used = {str(id) for id in {annotation.category_id for annotation in dataset.annotations or ()}}
    listed: dict[str, _Category] = {}
    for category in dataset.categories or ():
        if listed.setdefault(str(category.id), category).name != category.name:
            reading.report.error(f"{reading.name}: two categories have the id {category.id!r}.")
    supercategories = {category.supercategory for category in listed.values()} - {None}
    # COCO's own "person" is its own supercategory, and a class even where nobody is annotated.
    parents = {
        id for id, entry in listed.items() if entry.name in supercategories and entry.supercategory != entry.name
    }
    children = Counter(category.plain_name for id, category in listed.items() if id not in parents)
    wanted = reading.settings.classes or {}

    def is_class(id: str, name: str) -> bool:
        if id not in parents or with_id(name, id) in wanted:
            return True
        if name in wanted and children[name] <= 1:
            return not children[name]  # else its boxes go to its namesake
        return id in used

    kept = sorted((entry for id, entry in listed.items() if is_class(id, entry.plain_name)), key=_id_order)
    ids = [category.id for category in kept]
    names = [category.plain_name for category in kept]
    class_of_name = {name: row for row, name in enumerate(names)}
    class_of = {id: class_of_name.get(listed[id].plain_name, -1) for id in parents}
    class_of |= {str(id): row for row, id in enumerate(ids)}
    return distinct_names(names, ids, reading.report), ids, class_of


def _rows(wanted: list[ImageId], row_of: dict[str, int]) -> Indices:
    """Ids are compared as text. -1 stands for one that `row_of` lacks."""
    found = {id: row_of.get(str(id), -1) for id in set(wanted)}
    return np.fromiter(map(found.__getitem__, wanted), np.int64, len(wanted))


def _boxes(annotations: list[_Annotation], reading: Reading) -> Doubles:
    """Corners. A missing bbox comes from the segmentation."""
    numbers = [item.bbox if item.bbox and len(item.bbox) == 4 else NO_BOX for item in annotations]
    listed = np.fromiter(chain.from_iterable(numbers), np.float64, 4 * len(numbers))  # None becomes NaN
    boxes = to_corners(listed.reshape(-1, 4), reading.settings.box_format)
    for row in np.flatnonzero(np.isnan(boxes[:, 0])):
        annotation = annotations[row]
        if not annotation.bbox:
            x, y, width, height = bounds_of(parse_json(bytes(annotation.segmentation), object, reading.name))
            boxes[row] = x, y, x + width, y + height
        elif len(annotation.bbox) != 4:
            where = f"{reading.name} (image {annotation.image_id!r})"
            reading.report.error(f"{where}: bbox {brief(list(annotation.bbox))} is not four numbers.")
    return boxes


def _apply_cvat_attributes(annotations: list[_Annotation], objects: ObjectRows, reading: Reading) -> None:
    """CVAT gives a turned box as it was before the turn, and marks every mask as a crowd."""
    for row, annotation in enumerate(annotations):
        if annotation.attributes is NULL:
            continue
        attributes = parse_json(bytes(annotation.attributes), object, reading.name)
        if not isinstance(attributes, dict):
            continue
        start = bytes(memoryview(annotation.segmentation)[:32]).translate(None, b" \t\r\n")
        if start.startswith(b"{") and "occluded" in attributes and reading.settings.crowds is None:
            objects.kinds[row] = IGNORED if annotation.ignore else OBJECT
        elif start in (b"null", b"[]", b"[[]]") and (rotation := attributes.get("rotation")):
            try:
                objects.angles[row] = float(rotation)
            except (TypeError, ValueError, OverflowError):
                continue  # a user's own attribute of that name


def _objects(dataset: _Dataset, class_of: dict[str, int], reading: Reading) -> ObjectRows:
    annotations = dataset.annotations or []
    crowd = OBJECT if reading.settings.crowds == "objects" else CROWD
    objects = ObjectRows.of(
        _rows(
            [item.image_id for item in annotations], {str(image.id): row for row, image in enumerate(dataset.images)}
        ),
        _boxes(annotations, reading),
        _rows([item.category_id for item in annotations], class_of),
        kinds=[crowd if item.iscrowd else IGNORED if item.ignore else OBJECT for item in annotations],
        areas=np.array([item.area for item in annotations], np.float64),
        shapes=(item.segmentation for item in annotations),
    )
    _apply_cvat_attributes(annotations, objects, reading)
    turned = [row for row, item in enumerate(annotations) if item.rotated_box]
    objects.set_rotated(turned, [annotations[row].rotated_box or () for row in turned])
    return objects


def _known_objects(annotations: list[_Annotation], objects: ObjectRows, reading: Reading) -> ObjectRows:
    """Without those of images and categories that are not listed."""
    name = reading.name
    unknown = {annotations[row].category_id: annotations[row].image_id for row in np.flatnonzero(objects.classes < 0)}
    for category, image_id in unknown.items():
        reading.report.error(f"{name} (image {image_id!r}): category_id {category!r} is not among its categories.")
    orphans = np.flatnonzero(objects.image < 0)
    examples = (f"{name} (image {annotations[row].image_id!r})" for row in orphans)
    reading.report.count("annotations of images that are not listed, dropped", len(orphans), examples)
    return objects[(objects.image >= 0) & (objects.classes >= 0)] if len(orphans) or unknown else objects


def _listed_skeleton(category: _Category) -> Skeleton | None:
    """Its edges count from 1, unless one has a 0. Keys that are unusable are as good as absent."""
    if not (isinstance(category.keypoints, list) and category.keypoints):
        return None
    edges, flips = [], []
    with suppress(msgspec.ValidationError):
        edges = msgspec.convert(category.skeleton, list[tuple[int, int]])
    with suppress(msgspec.ValidationError):
        flips = msgspec.convert(category.flip_idx, list[int])
    base = int(all(map(all, edges)))
    return Skeleton.of(list(map(str, category.keypoints)), flips, [(start - base, end - base) for start, end in edges])


def _add_keypoints(table: Annotations, dataset: _Dataset, class_of: dict[str, int], reading: Reading) -> None:
    """`table.objects` must still have a row for each annotation."""
    annotations = dataset.annotations or []
    rows = [row for row, item in enumerate(annotations) if item.keypoints is not NULL]
    if not rows:
        return
    for category in dataset.categories or ():
        if class_of[str(category.id)] >= 0 and (skeleton := _listed_skeleton(category)):
            table.skeletons.setdefault(table.class_names[class_of[str(category.id)]], skeleton)
    given = ((row, parse_json(bytes(annotations[row].keypoints), object, reading.name)) for row in rows)
    add_keypoints(table, given, reading.report)


def _add_federation(table: Annotations, dataset: _Dataset, class_of: dict[str, int]) -> None:
    """LVIS says which classes an image is known to lack, and which it labels only in part."""
    count = max(len(table.class_names), 1)

    def keys(lists: Iterable[tuple[CategoryId, ...] | None]) -> Indices:
        pairs = ((image, class_of.get(str(id), -1)) for image, ids in enumerate(lists) for id in ids or ())
        return np.array([image * count + own for image, own in pairs if own >= 0], np.int64)

    absent = keys(image.neg_category_ids for image in dataset.images)
    partial = keys(image.not_exhaustive_category_ids for image in dataset.images)
    known = np.union1d(table.objects.image * count + table.objects.classes, absent)
    table.complete = np.column_stack(np.divmod(np.setdiff1d(known, partial), count))
    for category in dataset.categories or ():
        if category.frequency in FREQUENCIES and class_of[str(category.id)] >= 0:
            table.frequencies[table.class_names[class_of[str(category.id)]]] = str(category.frequency)


def _picture_folder(files: list[str], subset: str, reading: Reading) -> str:
    """COCO and CVAT keep `annotations/instances_NAME.json` apart from the pictures, in `NAME` or `images/NAME`."""
    given = top = reading.image_folder()
    if reading.source.images is None and os.path.basename(given).casefold() == "annotations":
        top = os.path.dirname(given)
    sample = [tidy(file) for file in files[:: len(files) // _NAMES_TRIED + 1]]
    for parts in ((given,), (top, subset), (top, "images", subset), (top, "images")):
        folder = reading.watch.find_folder(*parts)
        if folder and any(reading.watch.find(folder, file) for file in sample):
            return folder
    return top


def _other_names(images: Iterable[_Image]) -> list[str]:
    """LVIS v0.5's `file_name` is stale, and Label Studio's is part of an address."""
    return [image.url_name or unquote(image.file_name or "") for image in images]


def _locate(images: list[_Image], reading: Reading) -> tuple[str, Located]:
    files = [image.file_name or image.url_name for image in images]
    if not all(files):
        raise DataError(f"{reading.name} (image {images[files.index('')].id!r}) has no file_name.")
    subset = "" if isinstance(reading.source.annotations, bytes) else stem(reading.path)
    subset = re.sub(r"^(instances|person_keypoints)_", "", subset)
    beside = os.path.basename(os.path.dirname(reading.path)) if subset else ""
    split = split_named([beside, subset, *re.split(r"[\W_]", subset)])
    root = _picture_folder(files, subset, reading)
    located = find_images(files, root, reading, split=split)
    rows = [row for row in located.missing if _other_names([images[row]]) != [files[row]]]
    if rows:
        second = find_images(_other_names(images[row] for row in rows), root, reading)
        taken = set(located.files)
        for at, row in enumerate(rows):
            if at not in second.missing and second.files[at] not in taken:
                located.files[row] = second.files[at]
                del located.missing[row]
    return root, located


@uncollected()
def read(reading: Reading, data: bytes) -> Annotations:
    dataset = parse_json(data, _Dataset, reading.name)
    class_names, category_ids, class_of = _classes(dataset, reading)
    objects = _objects(dataset, class_of, reading)
    root, located = _locate(dataset.images, reading)
    table = Annotations(
        sources=[reading.name],
        roots=[root],
        ids=[image.id for image in dataset.images],
        files=located.files,
        sizes=sizes_of(np.array([(image.width, image.height) for image in dataset.images], np.float64)),
        class_names=class_names,
        category_ids=category_ids,
        objects=objects,
    )
    if reading.settings.keypoints:
        _add_keypoints(table, dataset, class_of, reading)
    table.objects = _known_objects(dataset.annotations or [], objects, reading)
    if any(image.neg_category_ids is not None for image in dataset.images):
        _add_federation(table, dataset, class_of)
    table = usable_images(table, located.missing, reading)
    mistakes.refuse_fractions(table, reading)
    if reading.settings.box_format is None:
        mistakes.refuse_other_box_formats(table, reading)
    table.objects.apply_angles()
    return table


def files_in_folder(reading: Reading) -> dict[str, str]:
    """By split, the JSON files of a folder that Roboflow, CVAT or Label Studio exported, or of COCO's own."""
    found = filter(None, map(_EXPORTED.fullmatch, reading.watch.walk(reading.path, [".json"])))
    return {match[2] or match[1] or "all": os.path.join(reading.path, match[0]) for match in found}
