"""The report's pictures: some objects of each class, and the cases of each finding."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..core import seeds
from ..core.errors import DataError, SourceError, printable
from ..core.report import Spot
from ..core.work import progress, thread_map
from ..geometry.boxes import OBJECT
from ..geometry.instances import Objects
from ..images.drawing import draw
from ..roidb.db import RoiDB
from ..roidb.pictures import close_up, data_url, drawn, fitted
from .markup import Element, tag

_MOST_CROPS = 3700
_MOST_CROPS_A_CLASS = 11
_MOST_BYTES = 10_000_000  # of the galleries' pictures as text, which keeps a page under 15 MB
_SIDE, _SMALL_SIDE, _FINDING_SIDE = 96, 80, 128
_FINDING_CONTEXT = 3.0


class _Crop(NamedTuple):
    split: str
    place: int  # of its image in the roidb
    row: int  # among that image's annotations; -1 for a label without a box


class _Shot(NamedTuple):
    url: str
    size: tuple[int, int]
    title: str

    @classmethod
    def of(cls, picture: Image.Image, title: str) -> "_Shot":
        return cls(data_url(picture), picture.size, title)

    def element(self) -> Element:
        return tag("img", src=self.url, width=self.size[0], height=self.size[1], alt=self.title, title=self.title)


def _drawn_crops(roidbs: dict[str, RoiDB], count: int) -> dict[str, list[_Crop]]:
    """By class name, so many seeded objects, from the splits in turn."""
    ranked = defaultdict(list)
    for split, roidb in roidbs.items():
        table, names = roidb.annotations(), roidb.class_names
        is_object = table.kinds == OBJECT
        images, labels, rows = table.images[is_object], table.labels[is_object], table.rows[is_object]
        if not len(images):
            images, labels = roidb.classes_shown()
            rows = np.full(len(images), -1)
        order = seeds.permutation(0, len(images))
        order = order[np.argsort(labels[order], kind="stable")]
        ranks = np.arange(len(order)) - labels[order].searchsorted(labels[order])
        for at, rank in zip(order[ranks < count].tolist(), ranks[ranks < count].tolist(), strict=True):
            ranked[names[labels[at]]].append((rank, _Crop(split, images.item(at), rows.item(at))))
    return {name: [crop for _, crop in sorted(crops)[:count]] for name, crops in ranked.items()}


def _shot(crop: _Crop, roidb: RoiDB, side: int) -> _Shot | None:
    """None if its image is unreadable, which the findings say."""
    scene = roidb.scene(crop.place)
    if crop.row >= 0:
        scene = scene.replace(objects=scene.objects.select([crop.row]))
    scene = fitted(scene, side) if crop.row < 0 else close_up(scene, scene.objects.boxes[0].tolist(), side)
    try:
        return _Shot.of(drawn(scene, roidb, captions=False), f"{crop.split}, image {roidb.image_id(crop.place)}")
    except SourceError:
        raise
    except DataError:
        return None


def class_pictures(roidbs: dict[str, RoiDB], totals: dict[str, int]) -> dict[str, list[Element]]:
    """By name, in the order of `totals`. The more classes there are, the fewer pictures each gets."""
    names = [name for name, total in totals.items() if total][:_MOST_CROPS]
    count = min(_MOST_CROPS // max(len(names), 1), _MOST_CROPS_A_CLASS)
    side = _SIDE if count > 4 else _SMALL_SIDE
    crops = _drawn_crops(roidbs, count)
    # Every class gets its first picture before any gets a second.
    wanted = [(name, crops[name][rank]) for rank in range(count) for name in names if rank < len(crops.get(name, ()))]
    shots = thread_map(lambda pair: _shot(pair[1], roidbs[pair[1].split], side), wanted)
    pictures: dict[str, list[Element]] = {name: [] for name in names}
    spent = 0
    for (name, _), shot in zip(progress(wanted, "Drawing galleries"), shots, strict=True):
        if shot and (spent := spent + len(shot.url)) > _MOST_BYTES:
            break
        if shot:
            pictures[name].append(shot.element())
    return {name: own for name, own in pictures.items() if own}


class SpotPainter:
    """Draws the cases of findings, in whichever of `roidbs` their images are."""

    def __init__(self, roidbs: Iterable[RoiDB]) -> None:
        self._places = {printable(path): (roidb, index) for roidb in roidbs for index, path in enumerate(roidb.paths)}

    def _shot(self, path: str, box: list[float] | None) -> _Shot:
        roidb, index = self._places[path]
        scene, title = roidb.scene(index), f"image {roidb.image_id(index)}"
        if box is None:
            return _Shot.of(drawn(fitted(scene, _FINDING_SIDE), roidb, captions=False), title)
        # A box that is empty, or outside its image, still gets a mark.
        starts, ends = np.sort(np.reshape(box, (2, 2)), axis=0).clip(1, (scene.width - 1, scene.height - 1))
        marked = scene.replace(objects=Objects.of([[*(starts - 1), *(ends + 1)]], 1, scene.width, scene.height))
        near = close_up(marked, box, _FINDING_SIDE, _FINDING_CONTEXT)
        return _Shot.of(draw(near.render(), near.objects.boxes), title)

    def figure(self, spot: Spot) -> Element | None:
        try:
            shots = [self._shot(path, spot.box) for path in spot.paths if path in self._places]
        except SourceError:
            raise
        except DataError:
            return None
        caption = tag("small", " and ".join(shot.title for shot in shots))
        return tag("figure", tag("div", *(shot.element() for shot in shots)), caption) if shots else None
