"""`frcnn-data show`."""

import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ..adapters.pixels import to_uint8
from ..config.loaders import create_data, create_samplers
from ..core.errors import printable, require, require_int
from ..core.files import refuse_to_replace
from ..loader.loader import Loader
from ..samplers.batches import DetectionBatch, RoiBatch
from ..samplers.patches import MARGIN, PatchBatch
from .bench import endless
from .common import chosen, inputs_of, say, settings_of

_OBJECT, _FOREGROUND, _BACKGROUND, _MASK = (255, 225, 0), (0, 230, 90), (70, 150, 255), (255, 0, 200)
_KEY = {"object": _OBJECT, "foreground": _FOREGROUND, "background or proposal": _BACKGROUND, "mask": _MASK}
_MOST_TILES, _MOST_PROPOSALS, _LEAST_TILE, _LINE, _GAP = 64, 50, 128, 20, 6
_FONT = ImageFont.load_default(14)

Tile = tuple[Image.Image, str]


def _pictures(images: Any, normalize: Any) -> list[Image.Image]:
    is_images = getattr(images, "ndim", 0) in (3, 4)
    require(is_images, "The sampler's inputs", getattr(images, "shape", type(images)), "images, to be shown")
    pixels = to_uint8(images[:_MOST_TILES, None] if images.ndim == 3 else images[:_MOST_TILES], normalize)
    return [Image.fromarray(np.dstack(list(image.expand(3, -1, -1).byte().numpy()))) for image in pixels]


def _hatch(picture: Image.Image, mask: Any, box: Any) -> None:
    """Stripes, because a tint could be taken for the object's own colour."""
    left, top, right, bottom = (round(float(edge)) for edge in box)
    if right > left and bottom > top:
        inside = np.asarray(Image.fromarray(np.asarray(mask) > 0).resize((right - left, bottom - top)))
        stripes = np.add.outer(np.arange(top, bottom), np.arange(left, right)) % 7
        picture.paste("black", (left, top, right, bottom), Image.fromarray(inside & (stripes == 0)))
        picture.paste(_MASK, (left, top, right, bottom), Image.fromarray(inside & (stripes > 4)))


def _detection_tiles(batch: DetectionBatch, names: list[str]) -> Iterator[Tile]:
    for slot, picture in enumerate(_pictures(batch.images, batch.normalize)):
        own, (height, width) = batch.rois[:, 0] == slot, batch.image_sizes[slot]
        layers = [(batch.rois[own, 1:][:_MOST_PROPOSALS], _BACKGROUND, 1)]
        if isinstance(batch, RoiBatch):
            positive = batch.labels > 0
            layers = [
                (batch.rois[own & ~positive, 1:], _BACKGROUND, 1),
                (batch.rois[own & positive, 1:], _FOREGROUND, 2),
            ]
            if batch.mask_targets is not None:
                for mask, box in zip(batch.mask_targets[own[positive]], layers[1][0], strict=True):
                    _hatch(picture, mask, box)
        for mask in batch.gt_masks[slot] if batch.gt_masks else ():
            _hatch(picture, mask, (0, 0, width, height))
        draw = ImageDraw.Draw(picture)
        for boxes, colour, thickness in [*layers, (batch.gt_boxes[slot], _OBJECT, 3)]:
            for box in boxes.tolist():
                draw.rectangle(box, outline=colour, width=thickness)
        for (x, y, _, _), label in zip(batch.gt_boxes[slot].tolist(), batch.gt_labels[slot].tolist(), strict=True):
            draw.rectangle(draw.textbbox((x + 2, y), printable(names[label]), _FONT), fill=_OBJECT)
            draw.text((x + 2, y), printable(names[label]), "black", _FONT)
        yield picture, f"image {batch.image_ids[slot]}{', flipped' if batch.flipped[slot] else ''}"


def _patch_tiles(batch: PatchBatch, sampler: Any) -> Iterator[Tile]:
    for slot, picture in enumerate(_pictures(batch.inputs, sampler.normalize)):
        inner, row = (MARGIN, MARGIN, picture.width - MARGIN, picture.height - MARGIN), batch.objects[slot]
        if batch.head == "mask":
            _hatch(picture, batch.labels[slot], inner)
        ImageDraw.Draw(picture).rectangle(inner, outline=_BACKGROUND if row < 0 else _FOREGROUND, width=2)
        name = "negative" if row < 0 else sampler.roidb.class_names[sampler.roidb[batch.indices[slot]].gt_labels[row]]
        yield picture, f"{batch.head}: {name}"


def _item_tiles(batch: Any, data: Any) -> Iterator[Tile]:
    names = getattr(data, "class_names", None)
    for picture, target in zip(_pictures(batch.inputs, data.normalize), batch.targets.tolist(), strict=False):
        zoom = max(_LEAST_TILE // max(picture.size), 1)
        large = picture.resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)
        yield large, names[target] if names else str(target)


def picture_of(batch: Any, sampler: Any) -> Image.Image:
    """One sheet, with a captioned tile for each image. Padding shows in the mean colour, as the network sees it."""
    if isinstance(batch, DetectionBatch):
        tiles = list(_detection_tiles(batch, sampler.roidb.class_names))
    else:
        tiles = list(
            _patch_tiles(batch, sampler) if isinstance(batch, PatchBatch) else _item_tiles(batch, sampler.data)
        )
    across, (width, height) = math.ceil(len(tiles) ** 0.5), tiles[0][0].size
    width, height = width + _GAP, height + _LINE + _GAP
    sheet = Image.new("RGB", (max(across * width, 380), math.ceil(len(tiles) / across) * height + _LINE), (24, 24, 24))
    draw, x = ImageDraw.Draw(sheet), float(_GAP)
    for slot, (picture, caption) in enumerate(tiles):
        left, top = slot % across * width + _GAP // 2, slot // across * height
        draw.text((left, top + 2), printable(caption), "white", _FONT)
        sheet.paste(picture, (left, top + _LINE))
    for word, colour in _KEY.items() if isinstance(batch, DetectionBatch | PatchBatch) else ():
        draw.text((x, sheet.height - _LINE), word, colour, _FONT)
        x += draw.textlength(word, _FONT) + 3 * _GAP
    return sheet


def run(arguments: Namespace) -> None:
    count, folder = require_int("--batches", arguments.batches), Path(arguments.to)
    paths = [folder / f"batch_{number}.png" for number in range(count)]
    with settings_of(arguments) as settings:
        data = create_data(settings)
        for path in paths:
            refuse_to_replace(path, inputs_of(settings, data.values()))
        folder.mkdir(parents=True, exist_ok=True)
        with Loader(chosen(create_samplers(settings, data), arguments.val), **settings.loader) as loader:
            for path, batch in zip(paths, endless(loader), strict=False):
                picture_of(batch.to("cpu"), loader.sampler).save(path, compress_level=1)
                say(f"Saved {path}")
