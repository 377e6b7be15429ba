"""YOLO, as Ultralytics reads it. Its rows hold one of keypoints, rotated boxes, polygons and plain boxes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
import yaml

from ...core.arrays import Doubles
from ...core.files import stem
from ...geometry import rotated
from ...geometry.boxes import OBJECT
from ...geometry.outlines import outline_of
from .part import Labelled, Part, number

Task = Literal["pose", "obb", "segment", "detect"]


def _task(part: Part) -> Task:
    roidb = part.roidb
    if roidb.keypoint_count:
        return "pose"
    return "obb" if roidb.has_rotated_boxes else "segment" if roidb.has_masks else "detect"


def _points(image: Labelled, row: int, task: Task) -> Doubles:
    """[n, 2] in pixels: a box's centre and size, or an outline."""
    start, end = image.boxes[row].reshape(2, 2)
    if task in ("detect", "pose"):
        return np.array([(start + end) / 2, end - start])
    if task == "segment" and len(outline := outline_of(image.masks[row], image.width, image.height)):
        return outline
    turned = image.rotated if image.rotated is not None else np.zeros((len(image.boxes), 5))
    return rotated.corners_of(rotated.or_upright(turned[[row]], image.boxes[[row]]))[0]


def _lines(image: Labelled, task: Task, part: Part) -> Iterator[str]:
    size = image.width, image.height
    for row in np.flatnonzero(image.kinds == OBJECT).tolist():
        numbers = (_points(image, row, task) / size).ravel()
        if task == "pose":
            points = np.zeros((part.roidb.keypoint_count, 3)) if image.keypoints is None else image.keypoints[row]
            numbers = np.concatenate([numbers, (points / (*size, 1)).ravel()])
            is_outside = (points[:, :2] < 0).any() or (points[:, :2] > size).any()
        else:
            is_outside = numbers.min() < -1e-6 or numbers.max() > 1 + 1e-6
        part.losses.count("points outside their image, for Ultralytics, which may skip that image", is_outside)
        yield f"{image.labels[row] - 1} {' '.join(map(number, numbers.tolist()))}\n"


def _description(parts: list[Part]) -> dict[str, object]:
    roidb, losses = parts[0].roidb, parts[0].losses
    settings: dict[str, object] = {"train": None, "val": None} | {part.name: f"images/{part.name}" for part in parts}
    settings["names"] = dict(enumerate(roidb.class_names[1:]))
    losses.mention("a `val` split, which Ultralytics needs to train, unless you give one", len(parts) == 1)
    if count := roidb.keypoint_count:
        skeletons = {label - 1: skeleton for label, skeleton in enumerate(roidb.skeletons) if skeleton}
        flips = next(iter(skeletons.values())).flips
        settings["kpt_shape"] = [count, 3]
        if flips and all(skeleton.flips == flips for skeleton in skeletons.values()):
            settings["flip_idx"] = flips
        elif flips:
            losses.mention("pairs of keypoints that differ by class")
        settings["kpt_names"] = {id: list(skeleton.names) for id, skeleton in skeletons.items()}
        losses.mention("the lines that join keypoints", any(skeleton.edges for skeleton in skeletons.values()))
    return settings


def _note_losses(part: Part, task: Task) -> None:
    roidb, losses = part.roidb, part.losses
    table = roidb.annotations()
    losses.count("crowds and ignored objects", (table.kinds != OBJECT).sum())
    ids = roidb.category_ids[1:]
    losses.count("category ids, which now count from 0", len(ids) * (ids != list(range(len(ids)))))
    losses.mention("rotated boxes beside keypoints", roidb.has_rotated_boxes and task == "pose")
    if task in ("obb", "segment"):
        losses.count("boxes beside outlines: each is now its outline's bounds", (table.kinds == OBJECT).sum())
    if task != "segment":
        part.note_masks()


def write(parts: list[Part], folder: Path, link: bool) -> None:
    task = _task(parts[0])
    for part in parts:
        _note_losses(part, task)
        files = part.write_pictures(folder / "images" / part.name, link, by_id=True)
        (labels := folder / "labels" / part.name).mkdir(parents=True)
        for image in part.images():
            (labels / f"{stem(files[image.place])}.txt").write_text("".join(_lines(image, task, part)))
    description = yaml.safe_dump(_description(parts), sort_keys=False, allow_unicode=True, default_flow_style=None)
    (folder / "data.yaml").write_text(description, "utf-8")
