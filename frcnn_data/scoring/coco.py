"""COCO's and LVIS's rules, which hotcoco works out."""

import numpy as np

from ..core.arrays import Doubles
from ..roidb.as_coco import Dataset
from .results import Kind, Result
from .scores import Rules, Scores

_FREQUENCIES = {"r": "rare", "c": "common", "f": "frequent"}
_AT_50, _AT_75 = 0, 5  # among the IoUs
_NO_OBJECTS = -1
_ANY_AREA = [1e-300, np.inf]


def _means(tables: dict[str, Doubles]) -> dict[str, float]:
    known = {name: table[table > _NO_OBJECTS] for name, table in tables.items()}
    return {name: float(values.mean()) for name, values in known.items() if values.size}


def coco_scores(
    truth: Dataset, detections: Doubles | list[Result], kind: Kind, rules: Rules, most: int, sigmas: list[float] | None
) -> Scores | None:
    """None if there is nothing to find. Ids count from 1, and boxes come as rows of COCO's seven numbers."""
    import hotcoco

    if rules == "lvis":  # its API takes an image's best, and then overlooks whatever has no area
        truth = truth | {"annotations": [row for row in truth["annotations"] if row["area"] > 0]}
    objects = hotcoco.COCO(truth)
    found = objects.load_res(detections)
    if rules == "lvis":
        found = found.cap_detections_per_image(most).filter(area_rng=_ANY_AREA, drop_empty_images=False)
        found = found.cap_detections_per_image(most)  # else the scorer would apply its own 300
    scorer = hotcoco.COCOeval(objects, found, kind, lvis_style=rules == "lvis")
    scorer.params.max_dets = [most]
    if sigmas is not None:
        scorer.params.kpt_oks_sigmas = sigmas
    scorer.evaluate()
    scorer.accumulate()
    tables = scorer.eval or {}
    precision = np.asarray(tables["precision"])[..., 0]  # [IoUs, recalls, classes, sizes]
    recall = np.asarray(tables["recall"])[..., 0]
    sizes, categories = scorer.params.area_rng_lbl, truth["categories"]
    per_size = _means({size: precision[..., column] for column, size in enumerate(sizes)})
    if "all" not in per_size:
        return None
    overall = precision[..., 0]
    frequencies = np.array([category.get("frequency", "") if rules == "lvis" else "" for category in categories])
    return Scores(
        kind,
        rules,
        ap=per_size.pop("all"),
        **_means({"ap50": overall[_AT_50], "ap75": overall[_AT_75]}),  # type: ignore[arg-type]
        per_class=_means({category["name"]: overall[..., row] for row, category in enumerate(categories)}),
        per_size=per_size,
        per_frequency=_means({name: overall[..., frequencies == letter] for letter, name in _FREQUENCIES.items()}),
        recall=_means({size: recall[..., column] for column, size in enumerate(sizes)}),
    )
