"""`evaluate`: gathers results, checks them against a roidb, and has them scored."""

import sys
from collections.abc import Iterable, Sequence
from operator import length_hint
from typing import get_args

import numpy as np

from ..core.arrays import Doubles, Indices
from ..core.errors import DataError, brief, require, require_choice, require_int, require_number, several
from ..core.files import PathLike
from ..roidb.as_coco import Dataset
from ..roidb.db import RoiDB
from .coco import coco_scores
from .merge import is_tiled, merged
from .results import FIELDS, Kind, Result, Results, id_text, id_texts
from .scores import Rules, Scores
from .voc import voc_scores

_COCO_POINTS = 17
_CLASS_LISTS = ("neg_category_ids", "not_exhaustive_category_ids")


def _from_all_ranks(results: Results) -> list[Sequence[Result]]:
    distributed = sys.modules.get("torch.distributed")  # it cannot have started unless it was imported
    if not (distributed and distributed.is_available() and distributed.is_initialized()):
        return [results.rows]
    parts: list[Sequence[Result]] = [[]] * distributed.get_world_size()
    distributed.all_gather_object(parts, results.rows)
    return parts


def _joined(parts: list[Sequence[Result]], own: Results) -> Results:
    """An image or a tile that several ranks have results for counts once, as other loaders repeat some."""
    owners: dict[tuple[str, str], int] = {}

    def owner(row: Result, rank: int) -> int:
        return owners.setdefault((id_text(row.get("image_id")), str(row.get("tile") or row.get("tiles"))), rank)

    return own.derived([row for rank, rows in enumerate(parts) for row in rows if owner(row, rank) == rank])


def _renumber(truth: Dataset) -> tuple[dict[str, int], dict[str, int]]:
    """Make all ids count from 1, in their own order, by which pycocotools breaks ties. Returns the new by the old."""
    truth["images"].sort(key=lambda image: image["id"])
    images, categories = (
        {str(row["id"]): number for number, row in enumerate(truth[key], 1)} for key in ("images", "categories")
    )
    for number, category in enumerate(truth["categories"], 1):
        category["id"] = number
    for number, image in enumerate(truth["images"], 1):
        image |= {key: [categories[str(id)] for id in image[key]] for key in _CLASS_LISTS if key in image}
        image |= {"id": number, "file_name": ""}
    for row in truth["annotations"]:
        row["image_id"], row["category_id"] = images[str(row["image_id"])], categories[str(row["category_id"])]
    return images, categories


def _numbered(results: Results, key: str, numbers: dict[str, int], advice: str) -> Indices:
    ids = id_texts(results.values(key))
    found = np.array([numbers.get(id, -1) for id in ids], np.int64)
    if len(unknown := np.flatnonzero(found < 0)):
        cause = f"names the {key} {brief(ids[unknown[0]])}, but the annotations' are {brief(list(numbers))}"
        raise results.error(unknown[0], f"{cause}. {advice}")
    return found


def _mask(results: Results, number: int, image: dict[str, int]) -> dict[str, object]:
    width, height = image["width"], image["height"]
    return {"size": [height, width], "counts": results.mask_code(number, width, height).decode()}


def _padded_points(rows: Sequence[Result], count: int) -> list[Result]:
    """Classes may differ in how many keypoints they have."""
    return [row | {"keypoints": [*row["keypoints"], *[0] * (3 * count - len(row["keypoints"]))]} for row in rows]


def _detections(results: Results, truth: Dataset, roidb: RoiDB, kind: Kind) -> Doubles | list[Result]:
    """As the scorers take them. `truth` is changed to suit."""
    image_numbers, category_numbers = _renumber(truth)
    if len(store := roidb.whole_store()) > len(roidb):  # results for the store's other images are left out
        image_numbers |= {id: 0 for row in range(len(store)) if (id := str(store.image_id(row))) not in image_numbers}
    images = _numbered(results, "image_id", image_numbers, "`make_batch` takes `image_ids`")
    categories = _numbered(results, "category_id", category_numbers, "`coco_results` turns labels into those")
    scores = results.numbers("score")
    given = [own for own, key in FIELDS.items() if len(results) and key in results.rows[0]]
    if given and kind not in given:
        raise results.error(0, f"has no `{FIELDS[kind]}`. Set kind to {given[0]!r}")
    if kind == "bbox":
        return np.column_stack([images, results.boxes(), scores, categories])[images > 0]
    kept = np.flatnonzero(images).tolist()
    results.values(FIELDS[kind])
    if kind == "segm":
        shapes: list[object] = [_mask(results, row, truth["images"][images[row] - 1]) for row in kept]
    else:
        lengths = {3 * len(skeleton.names) for skeleton in roidb.skeletons if skeleton}
        cause = f"has `keypoints` that are not a flat list of {max(lengths)}: x, y and a confidence for each"
        results.refuse_any(lambda row: length_hint(row["keypoints"]) not in lengths, cause)
        padded = results.derived(_padded_points(results.rows, roidb.keypoint_count))
        shapes = padded.numbers("keypoints", 3 * roidb.keypoint_count)[kept].tolist()
        truth["annotations"] = _padded_points(truth["annotations"], roidb.keypoint_count)
    columns = zip(images[kept].tolist(), categories[kept].tolist(), scores[kept].tolist(), shapes, strict=True)
    return [dict(zip(("image_id", "category_id", "score", FIELDS[kind]), row, strict=True)) for row in columns]


def _checked_sigmas(sigmas: float | Sequence[float] | None, count: int) -> list[float] | None:
    if sigmas is None:
        expected = f"given, since COCO's are for its 17 keypoints, and there are {count}. COCO's mean is 0.067"
        require(count == _COCO_POINTS, "sigmas", sigmas, expected)
        return None
    values = [require_number("sigmas", sigma, 1e-6) for sigma in several(np.asarray(sigmas).tolist())]
    require(len(values) in (1, count), "sigmas", sigmas, f"one number, or one for each of {count} keypoints")
    return values * (count // len(values))


def _check_scorable(roidb: RoiDB, kind: Kind, rules: Rules) -> None:
    require_choice("kind", kind, get_args(Kind))
    require_choice("rules", rules, get_args(Rules))
    require(kind == "bbox" or not rules.startswith("voc"), "kind", kind, "'bbox', by VOC's rules")
    require(kind != "keypoints" or rules == "coco", "rules", rules, "'coco', for keypoints")
    require(kind != "segm" or roidb.has_masks, "kind", kind, "'bbox', or the roidb built with masks=True")
    require(kind != "keypoints" or roidb.keypoint_count, "kind", kind, "'bbox', as the annotations have no keypoints")
    require(rules != "lvis" or roidb.is_federated, "rules", rules, "left out, as the annotations are no LVIS set")


def evaluate(
    roidb: RoiDB,
    results: Iterable[Result] | PathLike,
    kind: Kind = "bbox",
    *,
    rules: Rules | None = None,
    max_detections: int | None = None,
    sigmas: float | Sequence[float] | None = None,
    gather: bool = True,
) -> Scores:
    """Score results against the annotations as their file had them. Results of tiles are merged first.

    Args:
        roidb: every image of it counts, with results or without. Those for the rest of its store are left out.
        results: dicts in COCO's format, as `batch.coco_results` gives them; or a JSON file of those.
        kind: "bbox", "segm" or "keypoints". A mask's size is its own area, whether or not it has a `bbox`.
        rules: by default "lvis" for an LVIS set, and otherwise "coco". "voc07" gives the 11-point AP of the Fast
            R-CNN paper, and "voc12" the area under the whole curve.
        max_detections: how many of the best count. COCO takes 100 of each class in an image, or 20 with keypoints,
            and LVIS 300 of all classes. With tiles, and by VOC's rules, all count.
        sigmas: each keypoint's tolerance, as a share of its object's size. COCO's are the default for 17 points.
        gather: whether to join the results of all ranks, if `torch.distributed` has started. Every rank must then
            call it, and all get the scores.
    """
    require(isinstance(roidb, RoiDB), "roidb", roidb, "a RoiDB, from build_roidb or open_roidb")
    rules = rules or ("lvis" if roidb.is_federated else "coco")
    _check_scorable(roidb, kind, rules)
    is_voc = rules.startswith("voc")
    require(not is_voc or max_detections is None, "max_detections", max_detections, "left out, by VOC's rules")
    tolerances = _checked_sigmas(sigmas, roidb.keypoint_count) if kind == "keypoints" else None
    found = Results.of(results)
    parts = _from_all_ranks(found) if gather else [found.rows]
    found = _joined(parts, found) if len(parts) > 1 else found
    most = 300 if rules == "lvis" else 20 if kind == "keypoints" else 100
    if any(map(is_tiled, found.rows)):
        most = len(found)
        if len(parts) > 1 or any("tile" in row for row in found.rows):  # each rank may have merged only its own
            found = merged(found)
    most = most if max_detections is None else require_int("max_detections", max_detections)
    truth = roidb.to_coco().dataset
    detections = _detections(found, truth, roidb, kind)
    if is_voc:
        scores = voc_scores(truth, np.asarray(detections), rules)
    else:
        scores = coco_scores(truth, detections, kind, rules, most, tolerances)
    if scores is None:
        raise DataError(f"None of the {len(roidb):,} images has an object to score against.")
    return scores
