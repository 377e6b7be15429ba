"""Results, drawn on their photo."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from ..annotations.table import to_corners
from ..core.arrays import Doubles, Octets
from ..core.description import Describes, description_of
from ..geometry import run_lengths
from ..images.drawing import draw
from ..images.given import Given, decoding_like, image_of
from ..sources.sources import Sources
from .results import Result, Results, id_text, id_texts


def _corners(found: Results, codes: list[Octets], height: int, keypoints: Doubles | None) -> Doubles:
    """Results for scoring masks or keypoints have no `bbox`."""
    if len(found) and "bbox" not in found.rows[0]:
        if codes:
            return np.array([run_lengths.bounds_of(code, height) for code in codes], np.float64)
        if keypoints is not None:
            points = np.ma.masked_array(keypoints[..., :2], (keypoints[..., 2:] <= 0).repeat(2, axis=2))
            return np.hstack([points.min(axis=1).filled(0), points.max(axis=1).filled(0)])
    return to_corners(found.boxes(), "xywh")


def draw_results(image: Given, results: Iterable[Result], like: Describes | Mapping[str, Any]) -> Image.Image:
    """As `draw`, for one image's COCO results, with any masks and keypoints that they all have.

    `image` and `like` are as `make_batch` takes them, so the picture is turned and levelled as the model saw it.
    """
    model, found = description_of(like), Results.of(results)
    pixels = image_of(image, "image", decoding_like(model), Sources()).decode().pixels
    height, width = pixels.shape[:2]
    ids = id_texts(found.values("image_id"))
    found.refuse_any(lambda row: id_text(row["image_id"]) != ids[0], "is of another image than the first row")
    label_of = {str(id): label for label, id in enumerate(model.get("category_ids", ())) if label}
    found.refuse_any(lambda row: id_text(row.get("category_id")) not in label_of, "has a category that `like` lacks")
    labels = [label_of[id_text(id)] for id in found.values("category_id")]
    masked = range(len(found)) if all("segmentation" in row for row in found.rows) else ()
    codes = [np.frombuffer(found.mask_code(row, width, height), np.uint8) for row in masked]
    masks = np.array([run_lengths.expand(code, width, height).T for code in codes]) if codes else None
    keypoints = None
    if len(found) and all("keypoints" in row for row in found.rows):
        keypoints = found.numbers("keypoints", len(found.rows[0]["keypoints"])).reshape(len(found), -1, 3)
    boxes = _corners(found, codes, height, keypoints)
    names = model.get("class_names")
    return draw(pixels, boxes, labels, found.numbers("score"), class_names=names, masks=masks, keypoints=keypoints)
