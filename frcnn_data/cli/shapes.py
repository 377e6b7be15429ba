"""Draws the demo's dataset: coloured shapes on mottled ground, as COCO JSON and JPEG files."""

import colorsys
import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

_CORNERS = {"triangle": 3, "square": 4, "disc": 40}


def _ground(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    coarse = Image.fromarray(rng.integers(70, 130, (6, 8, 3), np.uint8)).resize((width, height))
    return Image.fromarray(np.asarray(coarse) + rng.integers(0, 12, (height, width, 1), np.uint8))


def _draw_shape(picture: Image.Image, column: int, row: int, cell: int, rng: np.random.Generator) -> dict[str, object]:
    """Draws one in a cell of the picture's grid, and returns its annotation."""
    kind = int(rng.integers(len(_CORNERS)))
    corners = list(_CORNERS.values())[kind]
    radius = cell * rng.uniform(0.3, 0.48)
    centre = (np.array([column, row]) + 0.5) * cell + rng.uniform(-1, 1, 2) * (cell / 2 - radius)
    angles = rng.uniform(0, 2 * np.pi) + 2 * np.pi * np.arange(corners) / corners
    points = (centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])).round(1)
    colour = tuple(int(255 * level) for level in colorsys.hsv_to_rgb(rng.random(), 0.6, 0.95))
    ImageDraw.Draw(picture).polygon((points - 0.5).ravel().tolist(), colour)
    return {
        "category_id": kind + 1,
        "bbox": [*points.min(axis=0), *np.ptp(points, axis=0).round(1)],
        "area": round(corners / 2 * radius**2 * np.sin(2 * np.pi / corners), 1),
        "iscrowd": 0,
        "segmentation": [points.ravel().tolist()],
    }


def write_shapes(folder: Path, split: str, count: int, seed: int, side: int = 400) -> None:
    """Writes `folder/split/*.jpg` and `folder/split.json`."""
    rng = np.random.default_rng(seed)
    images = []
    annotations: list[dict[str, object]] = []
    cell = side // 3
    (folder / split).mkdir(parents=True, exist_ok=True)
    for image_id in range(1, count + 1):
        across, down = (2, 3) if image_id % 4 == 0 else (3, 2)
        picture = _ground(across * cell, down * cell, rng)
        for place in rng.permutation(6)[: rng.integers(2, 5)]:
            shape = _draw_shape(picture, place % across, place // across, cell, rng)
            annotations.append({"id": len(annotations) + 1, "image_id": image_id, **shape})
        name = f"{image_id:04}.jpg"
        picture.save(folder / split / name, quality=92)
        images.append({"id": image_id, "file_name": name, "width": picture.width, "height": picture.height})
    categories = [{"id": id, "name": name} for id, name in enumerate(_CORNERS, 1)]
    dataset = {"images": images, "annotations": annotations, "categories": categories}
    (folder / f"{split}.json").write_text(json.dumps(dataset))
