"""`frcnn-data show`."""

import math
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..adapters.pixels import to_uint8
from ..adapters.targets import padded_masks
from ..annotations.classes import class_name
from ..config.loaders import create_data, create_samplers
from ..config.settings import AnySampler, Dataset, Settings
from ..core.errors import DataError, printable, require, require_int
from ..core.files import refuse_to_replace
from ..core.nested import is_tensor
from ..images.drawing import draw
from ..images.layer import Colour
from ..images.normalize import Normalize
from ..indexed.base import IndexedData
from ..indexed.files import ImageList
from ..loader.loader import Loader
from ..roidb.db import RoiDB
from ..samplers.batch import Tensor
from ..samplers.batches import DetectionBatch, RoiBatch, WithRois
from ..samplers.images import ImageSampler
from ..samplers.items import ItemBatch, ItemSampler
from ..samplers.patches import MARGIN, PatchBatch, PatchSampler
from ..samplers.rois import RoiSampler
from .common import as_roidb, chosen, inputs_of, say, settings_of

_FOREGROUND = (255, 255, 255)
_BACKGROUND = (110, 140, 190)
_MASK = (255, 0, 200)
_KEY = {"foreground": _FOREGROUND, "background or proposal": _BACKGROUND, "mask target": _MASK}
_MOST_TILES = 64
_MOST_PROPOSALS = 50
_LEAST_TILE = 128  # pixels, as are the rest
_LEAST_SHEET = 380  # wide enough for the key
_LINE = 20
_GAP = 6
_FONT = ImageFont.load_default(14)

Tile = tuple[Image.Image, str]


def _pictures(images: Tensor, normalize: Normalize | None) -> list[Image.Image]:
    require(is_tensor(images), "The sampler's inputs", type(images), "images, to be shown")
    require(images.ndim in (3, 4), "The sampler's inputs", images.shape, "images, to be shown")
    pixels = to_uint8(images[:_MOST_TILES, None] if images.ndim == 3 else images[:_MOST_TILES], normalize)
    return [Image.fromarray(np.dstack(list(image.expand(3, -1, -1).byte().numpy()))) for image in pixels]


def _hatch(picture: Image.Image, mask: Tensor, box: Iterable[SupportsFloat]) -> None:
    """Stripes, because a tint could be taken for the object's own colour."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    if right > left and bottom > top:
        inside = np.asarray(Image.fromarray(np.asarray(mask) > 0).resize((right - left, bottom - top)))
        stripes = np.add.outer(np.arange(top, bottom), np.arange(left, right)) % 7
        picture.paste("black", (left, top, right, bottom), Image.fromarray(inside & (stripes == 0)))
        picture.paste(_MASK, (left, top, right, bottom), Image.fromarray(inside & (stripes > 4)))


def _outline(picture: Image.Image, boxes: Tensor, colour: Colour, thickness: int) -> None:
    for box in boxes.tolist():
        ImageDraw.Draw(picture).rectangle(box, outline=colour, width=thickness)


def _draw_rois(picture: Image.Image, batch: WithRois, slot: int) -> None:
    is_own = batch.rois[:, 0] == slot
    if not isinstance(batch, RoiBatch):
        return _outline(picture, batch.rois[is_own, 1:][:_MOST_PROPOSALS], _BACKGROUND, 1)
    is_foreground = batch.labels > 0
    foreground = batch.rois[is_own & is_foreground, 1:]
    if batch.mask_targets is not None:
        for mask, box in zip(batch.mask_targets[is_own[is_foreground]], foreground, strict=True):
            _hatch(picture, mask, box)
    _outline(picture, batch.rois[is_own & ~is_foreground, 1:], _BACKGROUND, 1)
    _outline(picture, foreground, _FOREGROUND, 1)


def _shows(batch: DetectionBatch, slot: int, roidb: RoiDB, classes: Sequence[str]) -> bool:
    """An image that has one of `classes` may lack it in most of its tiles."""
    shown = {roidb.class_names[label] for label in batch.gt_labels[slot].tolist()}
    return not (classes and batch.tiles) or not shown.isdisjoint(map(class_name, classes))


def _detection_tiles(batch: DetectionBatch, roidb: RoiDB, with_rois: bool, classes: Sequence[str]) -> Iterator[Tile]:
    for slot, picture in enumerate(_pictures(batch.images, batch.normalize)):
        if not _shows(batch, slot, roidb, classes):
            continue
        if with_rois and isinstance(batch, WithRois):
            _draw_rois(picture, batch, slot)
        drawn = draw(
            picture,
            batch.gt_boxes[slot],
            batch.gt_labels[slot],
            class_names=roidb.class_names,
            masks=padded_masks(batch.gt_masks[slot], batch) if batch.gt_masks else None,
            keypoints=batch.gt_keypoints[slot] if batch.gt_keypoints else None,
            skeletons=roidb.skeletons,
            rotated_boxes=batch.gt_rotated_boxes[slot] if batch.gt_rotated_boxes else None,
        )
        place = " at {}, {}".format(*batch.tiles[slot]) if batch.tiles else ""
        yield drawn, f"image {batch.image_ids[slot]}{place}{', flipped' if batch.flipped[slot] else ''}"


def _patch_tiles(batch: PatchBatch, sampler: PatchSampler) -> Iterator[Tile]:
    roidb = sampler.roidb
    for slot, picture in enumerate(_pictures(batch.inputs, sampler.normalize)):
        inner = MARGIN, MARGIN, picture.width - MARGIN, picture.height - MARGIN
        row = batch.objects[slot]
        if batch.head == "mask":
            _hatch(picture, batch.labels[slot], inner)
        ImageDraw.Draw(picture).rectangle(inner, outline=_BACKGROUND if row < 0 else _FOREGROUND, width=2)
        name = "negative" if row < 0 else roidb.class_names[roidb[batch.indices[slot]].gt_labels[row]]
        yield picture, f"{batch.head}: {name}"


def _item_tiles(batch: ItemBatch, data: IndexedData) -> Iterator[Tile]:
    names = data.class_names if isinstance(data, ImageList) else None
    for picture, target in zip(_pictures(batch.inputs, data.normalize), batch.targets.tolist(), strict=False):
        zoom = max(_LEAST_TILE // max(picture.size), 1)
        large = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
        yield large, names[target] if names else str(target)


def _sheet(tiles: list[Tile], key: dict[str, Colour]) -> Image.Image:
    across = math.ceil(len(tiles) ** 0.5)
    down = math.ceil(len(tiles) / across)
    width = tiles[0][0].width + _GAP
    height = tiles[0][0].height + _LINE + _GAP
    sheet = Image.new("RGB", (max(across * width, _LEAST_SHEET), down * height + _LINE), (24, 24, 24))
    pen = ImageDraw.Draw(sheet)
    for slot, (picture, caption) in enumerate(tiles):
        left = slot % across * width + _GAP // 2
        top = slot // across * height
        pen.text((left, top + 2), printable(caption), "white", _FONT)
        sheet.paste(picture, (left, top + _LINE))
    x = float(_GAP)
    for word, colour in key.items():
        pen.text((x, sheet.height - _LINE), word, colour, _FONT)
        x += pen.textlength(word, _FONT) + 3 * _GAP
    return sheet


def picture_of(batch: Any, sampler: object, with_rois: bool = True, classes: Sequence[str] = ()) -> Image.Image:
    """One sheet, with a captioned tile for each image. Padding shows in the mean colour, as the network sees it."""
    if isinstance(sampler, ItemSampler):
        return _sheet(list(_item_tiles(batch, sampler.data)), {})
    if isinstance(sampler, PatchSampler):
        return _sheet(list(_patch_tiles(batch, sampler)), _KEY)
    assert isinstance(sampler, RoiSampler | ImageSampler)
    key = _KEY if with_rois and isinstance(batch, WithRois) else {}
    return _sheet(list(_detection_tiles(batch, sampler.roidb, with_rois, classes)), key)


def _sampler(settings: Settings, data: dict[str, Dataset], arguments: Namespace) -> AnySampler:
    """Of the images that were asked for, if any were."""
    if not (arguments.ids or arguments.classes):
        return chosen(create_samplers(settings, data), arguments.val)
    settings.require_detection()
    selected = as_roidb(chosen(data, arguments.val)).select(arguments.ids, arguments.classes)
    require(len(selected), "--classes", arguments.classes, "ones that some of the images show")
    if arguments.val:
        return create_samplers(settings, data | {"val": selected})["val"]
    call = settings.samplers["train"]
    call = call if settings.sampler_type is PatchSampler else call.but(keep_empty=True)
    settings = replace(settings, samplers=settings.samplers | {"train": call})
    return create_samplers(settings, {"train": selected})["train"]


def _batches(loader: Loader[Any], classes: Sequence[str]) -> Iterator[Any]:
    """Without end, unless a whole epoch has nothing to show."""
    is_fruitful = True
    while is_fruitful:
        is_fruitful = False
        for batch in loader:
            slots = range(len(batch.indices)) if isinstance(batch, DetectionBatch) else ()
            if not slots or any(_shows(batch, slot, loader.sampler.roidb, classes) for slot in slots[:_MOST_TILES]):
                is_fruitful = True
                yield batch.to("cpu")
    raise DataError("No batch of a whole epoch has anything to show.")


def run(arguments: Namespace) -> None:
    count, folder = require_int("--batches", arguments.batches), Path(arguments.to)
    paths = [folder / f"batch_{number}.png" for number in range(count)]
    with settings_of(arguments) as settings:
        data = create_data(settings)
        for path in paths:
            refuse_to_replace(path, inputs_of(settings, data.values()))
        folder.mkdir(parents=True, exist_ok=True)
        with settings.loader(_sampler(settings, data, arguments)) as loader:
            classes = arguments.classes or ()
            for path, batch in zip(paths, _batches(loader, classes), strict=False):
                picture_of(batch, loader.sampler, not arguments.no_rois, classes).save(path, compress_level=1)
                say(f"Saved {path}")
