"""Labels drawn over a picture."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFont

from ..core.arrays import Array, Doubles, Flags, Floats, Labels, Pixels
from ..core.errors import printable, require
from ..core.nested import as_numpy
from ..geometry import rotated
from ..geometry.keypoints import VISIBLE, Skeleton
from .given import rgb_of
from .layer import Colour

_GOLDEN = 0.618033988749895  # of a turn, which keeps any run of hues apart
_TINT = 0.4
_SHADES = (1.0, 0.6, 1.4, 0.8)  # of a class's colour, for its masks in turn
_LONGEST_CAPTION = 40
_SMALL = 8  # times a caption's area; a box up to that is not covered by one


def colour_of_label(label: int) -> Colour:
    """A bright colour that is always the same for one label."""
    hue, saturation = (0.14 + (label - 1) * _GOLDEN) % 1, (0.9, 0.6, 0.75)[(label - 1) % 3]
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(hue, saturation, 1.0))
    return red, green, blue


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def _rows(values: ArrayLike | None, key: str, count: int, shape: tuple[int, ...]) -> Array | None:
    """An optional argument, with a row for each box. -1 in `shape` is any length."""
    if values is None or not count:
        return None
    rows = as_numpy(values)
    rows = rows[:, 0] if rows.ndim == 4 and rows.shape[1] == 1 else rows  # as torchvision's masks are
    wanted = (count, *shape)
    fits = rows.ndim == len(wanted) and all(side in (-1, own) for side, own in zip(wanted, rows.shape, strict=True))
    require(fits, key, rows.shape, f"of shape [{', '.join('K' if side < 0 else str(side) for side in wanted)}]")
    return rows


def _paint_mask(pixels: Pixels, mask: Flags, colour: Colour, number: int) -> None:
    """Its rim is light and its shade its own, so that it stands out from a touching one of its class."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return
    window = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    own, under = mask[window], pixels[window]
    shade = np.clip(np.multiply(colour, _SHADES[number % len(_SHADES)]), 0, 255)
    under[own] = (1 - _TINT) * under[own] + _TINT * shade
    padded = np.pad(own, 1)
    is_inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
    under[own & ~is_inner] = np.add(colour, 2 * 255) // 3


def _draw_keypoints(
    pen: ImageDraw.ImageDraw, points: Floats, skeleton: Skeleton | None, colour: Colour, line: int
) -> None:
    """A hidden one is hollow."""
    is_shown = (points[:, 2] > 0) & np.isfinite(points).all(axis=1)
    for edge in skeleton.edges if skeleton else ():
        if max(edge) < len(points) and is_shown[list(edge)].all():
            pen.line(points[list(edge), :2].ravel().tolist(), colour, line)
    has_hidden = (points[:, 2] == VISIBLE).any()  # a model's third number is a confidence
    for x, y, visibility in points[is_shown].tolist():
        is_hollow = has_hidden and visibility < VISIBLE
        pen.circle((x, y), line + 1, fill="black" if is_hollow else "white", outline=colour if is_hollow else "black")


def _overlaps(spots: Doubles, others: Doubles) -> Doubles:
    """The area that each of `spots` shares with all `others`."""
    sides = np.minimum(spots[:, None, 2:], others[:, 2:]) - np.maximum(spots[:, None, :2], others[:, :2])
    return sides.clip(0).prod(axis=2).sum(axis=1)


def _caption_spot(
    box: Doubles, size: tuple[int, int], frame: tuple[int, int], boxes: Doubles, taken: Doubles
) -> Doubles | None:
    """The first place along the box where a caption hides no other caption and no small object. There may be none."""
    width, height = size
    left, top, right, bottom = box
    corners = [(x, y) for y in (top - height, bottom, top, bottom - height) for x in (left, right - width)]
    corners += [(x, y) for x in (right, left - width) for y in (top, bottom - height)]
    starts = np.floor(np.clip(corners, 0, np.subtract(frame, size).clip(0)))
    spots = np.hstack([starts, starts + size])
    small = boxes[(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) <= _SMALL * width * height]
    is_free = _overlaps(spots, np.vstack([taken, small + (1, 1, -1, -1)])) == 0
    return spots[is_free.argmax()] if is_free.any() else None


def _draw_captions(picture: Image.Image, boxes: Doubles, captions: list[str], colours: list[Colour]) -> None:
    pen = ImageDraw.Draw(picture)
    points = max(round(math.sqrt(picture.width * picture.height) / 48), 10)
    font, taken = _font(points), np.empty((0, 4))
    for row in np.argsort((boxes[:, 2:] - boxes[:, :2]).prod(axis=1), kind="stable"):  # small ones have least choice
        size = math.ceil(pen.textlength(captions[row], font)) + 4, points + 3
        if captions[row] and (spot := _caption_spot(boxes[row], size, picture.size, boxes, taken)) is not None:
            pen.rectangle((spot - (0, 0, 1, 1)).tolist(), fill=colours[row])
            pen.text((spot[0] + 2, spot[1]), captions[row], "black", font)
            taken = np.vstack([taken, spot])


def _captions(labels: Labels | None, scores: Floats | None, names: Sequence[str] | None, count: int) -> list[str]:
    words = [""] * count
    if labels is not None:
        is_named = names is None or 0 <= labels.min() <= labels.max() < len(names)
        require(is_named, "labels", labels, "places in class_names")
        words = [printable(label if names is None else names[label])[:_LONGEST_CAPTION] for label in labels.tolist()]
    if scores is None:
        return words
    return [f"{word} {score:.2f}".lstrip() for word, score in zip(words, scores.tolist(), strict=True)]


def draw(
    image: ArrayLike | Image.Image,
    boxes: ArrayLike,
    labels: ArrayLike | None = None,
    scores: ArrayLike | None = None,
    *,
    class_names: Sequence[str] | None = None,
    masks: ArrayLike | None = None,
    keypoints: ArrayLike | None = None,
    skeletons: Sequence[Skeleton | None] | None = None,
    rotated_boxes: ArrayLike | None = None,
    captions: bool = True,
) -> Image.Image:
    """A new Pillow image, with objects or detections drawn on it in their class's colour. It takes tensors too.

    A caption is moved so that it hides no small object and no other caption, and is left out where it cannot be.

    Args:
        image: a Pillow image, or RGB uint8 [H, W, 3] or [3, H, W].
        boxes: [N, 4] corners.
        labels: [N], from 1.
        scores: [N], which are written after the names.
        class_names: by label, as a roidb's are. Without them, captions give the labels.
        masks: [N, H, W] or [N, 1, H, W], which count from a half.
        keypoints: [N, K, 3].
        skeletons: by label, as a roidb's are, to join the keypoints.
        rotated_boxes: [N, 5], which are drawn in place of `boxes`.
        captions: whether to write names and scores.
    """
    pixels = rgb_of(image, "image")
    height, width = pixels.shape[:2]
    corners = as_numpy(boxes).astype(np.float64)
    require(not corners.size or corners.shape[1:] == (4,), "boxes", corners.shape, "of shape [N, 4]")
    corners = np.nan_to_num(corners.reshape(-1, 2, 2)).clip(-2 * max(height, width), 3 * max(height, width))
    corners = np.sort(corners, axis=1).reshape(-1, 4)
    count = len(corners)
    classes = _rows(labels, "labels", count, ())
    require(classes is None or classes.dtype.kind in "iuf", "labels", labels, "numbers, which class_names then name")
    classes = None if classes is None else classes.astype(np.int64)
    colours = [colour_of_label(1 if classes is None else classes.item(row)) for row in range(count)]
    bitmaps = _rows(masks, "masks", count, (height, width))
    points, turned = _rows(keypoints, "keypoints", count, (-1, 3)), _rows(rotated_boxes, "rotated_boxes", count, (5,))
    largest_first = np.argsort(-(corners[:, 2:] - corners[:, :2]).prod(axis=1), kind="stable").tolist()

    for number, row in enumerate(largest_first if bitmaps is not None else ()):
        _paint_mask(pixels, bitmaps[row] >= 0.5, colours[row], number)  # type: ignore[index]
    picture = Image.fromarray(pixels)
    pen, line = ImageDraw.Draw(picture), max(round(math.sqrt(width * height) / 300), 1)
    for row in largest_first:
        left, top, right, bottom = corners[row]
        own_line = max(min(line, int(min(right - left, bottom - top) / 8)), 1)
        if turned is None:
            pen.rectangle((left, top, max(right - 1, left), max(bottom - 1, top)), outline=colours[row], width=own_line)
        else:
            outline = np.nan_to_num(rotated.corners_of(turned[row])[0, [0, 1, 2, 3, 0]]) - 0.5
            pen.line(outline.ravel().tolist(), colours[row], own_line)
        if points is not None:
            skeleton = skeletons[classes[row]] if skeletons and classes is not None else None
            _draw_keypoints(pen, points[row], skeleton, colours[row], own_line)
    if captions and count:
        words = _captions(classes, _rows(scores, "scores", count, ()), class_names, count)
        _draw_captions(picture, corners.clip(0, (width, height) * 2), words, colours)
    return picture
