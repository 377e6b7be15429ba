"""Datasets without boxes: a folder of images, or `{file: [class names]}`."""

import numpy as np

from ..core.documents import parse_json
from ..core.files import without_suffix
from ..images.header import SUFFIXES
from .classes import class_name, number_by_name
from .locate import find_images, usable_images
from .reading import Reading
from .table import Annotations, ImageId, unknown_sizes


def ids_of(files: list[str]) -> list[ImageId]:
    """Paths without their suffix, as proposal files name images; with it, where that alone tells two apart."""
    bare: list[ImageId] = [*map(without_suffix, files)]
    return bare if (count := len(set(bare))) == len(files) or count == len(set(files)) else list(files)


def read_folder(reading: Reading) -> Annotations:
    root = reading.source.images or reading.path
    files = reading.watch.walk(root, SUFFIXES)
    return usable_images(Annotations([root], [root], ids_of(files), files, unknown_sizes(len(files))), {}, reading)


def read_tags(reading: Reading, data: bytes) -> Annotations:
    names_of = dict(sorted(parse_json(data, dict[str, list[str]], reading.name).items()))
    class_names, classes = number_by_name([class_name(name) for names in names_of.values() for name in names])
    images = [row for row, names in enumerate(names_of.values()) for _ in names]
    root = reading.image_folder()
    located = find_images(list(names_of), root, reading)
    table = Annotations(
        sources=[reading.name],
        roots=[root],
        ids=ids_of(list(names_of)),
        files=located.files,
        sizes=unknown_sizes(len(names_of)),
        class_names=class_names,
        tags=np.array([images, classes], np.int64).T,
    )
    return usable_images(table, located.missing, reading)
