"""Scores, against pycocotools, the LVIS API and a slow twin of VOC's kit. Run as a script, it is a rank's program."""

import copy
import json
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import coco_listing, coco_of, slow_iou, torchrun, write

import frcnn_data as fd

SIZES = ("small", "medium", "large")


def guesses(dataset, kind="bbox", strays=8):
    """Noisy copies of each object, some of another class or in another image, with scores that often tie."""
    rng, results = np.random.default_rng(0), []
    images = {image["id"]: image for image in dataset["images"]}
    classes = [row["category_id"] for row in dataset["annotations"]]
    for row in dataset["annotations"]:
        for turn in range(strays):
            image = images[row["image_id"] if turn < 4 else rng.choice(list(images)).item()]
            x, y, w, h = row["bbox"]
            shift = rng.normal(0, 0.04 * (1 + turn), 2) * (w, h)
            result = {"image_id": image["id"], "score": round(rng.random() / (1 + turn), 2)}
            result["category_id"] = row["category_id"] if turn % 3 < 2 else rng.choice(classes).item()
            if kind == "bbox":
                result["bbox"] = [x + shift[0], y + shift[1], w * rng.uniform(0.8, 1.2), h]
            elif kind == "keypoints":
                result["keypoints"] = (np.reshape(row["keypoints"], (-1, 3)) + (*shift / 2, 0)).ravel().tolist()
            elif isinstance(row["segmentation"], list):
                outlines = [(np.reshape(part, (-1, 2)) + shift).ravel().tolist() for part in row["segmentation"]]
                result["segmentation"] = mask.merge(mask.frPyObjects(outlines, image["height"], image["width"]))
            else:
                continue
            results.append(result)
    return results


def by_pycocotools(truth, results, kind="bbox", **params):
    scorer = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
    vars(scorer.params).update(params)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return scorer


def exactly(value):
    return pytest.approx(value, abs=1e-12)


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_the_numbers_are_pycocotools(coco, coco_sources, kind):
    truth = COCO(coco_sources["annotations"])
    results = guesses(truth.dataset, kind)
    found, scorer = fd.evaluate(coco, results, kind), by_pycocotools(truth, results, kind)
    figures = [found.ap, found.ap50, found.ap75, *found.per_size.values(), *found.recall.values()]
    assert figures == exactly([*scorer.stats[:6], *scorer.stats[8:]]) and 0.1 < found.ap < 0.9
    tables = zip(truth.loadCats(scorer.params.catIds), scorer.eval["precision"][..., 0, -1].transpose(2, 0, 1))
    assert found.per_class == exactly({own["name"]: table.mean() for own, table in tables if table.max() >= 0})


def test_keypoints_score_as_in_pycocotools(people, real):
    truth = COCO(real / "coco100/annotations/person_keypoints_val2017.json")
    results = guesses(truth.dataset, "keypoints")
    found, stats = fd.evaluate(people, results, "keypoints"), by_pycocotools(truth, results, "keypoints").stats
    assert [found.ap, found.ap50, found.ap75, *found.per_size.values(), *found.recall.values()] == exactly(
        [*stats[:6], *stats[8:]]
    )
    assert 0.1 < found.ap < 0.9


@pytest.mark.parametrize("kind", ["bbox", "segm", "keypoints"])
def test_drawn_objects_score_as_in_pycocotools(roidb, faces, kind):
    data, sigmas = (faces, 0.02) if kind == "keypoints" else (roidb, None)
    truth = data.to_coco()
    dataset = copy.deepcopy(truth.dataset)
    for row in dataset["annotations"]:
        x, y, w, h = row["bbox"]
        row["segmentation"] = [[x, y, x + w, y, x + w, y + h, x, y + h]]
    results = guesses(dataset, kind)
    stats = by_pycocotools(truth, results, kind, kpt_oks_sigmas=np.full(3, 0.02)).stats
    assert 0.05 < fd.evaluate(data, results, kind, sigmas=sigmas).ap == exactly(stats[0])


@pytest.fixture(scope="module")
def lvis_set(real, tmp_path_factory):
    path, folder = real / "exports/lvis/lvis_val_100.json", tmp_path_factory.mktemp("lvis")
    dataset = json.loads(path.read_text())
    for image in dataset["images"]:
        write(folder / "val2017" / image["coco_url"].rpartition("/")[2], b"stand-in")
    return path, dataset, fd.build_roidb(path, folder / "val2017", masks=True, out=folder / "store")


@pytest.mark.parametrize("kind", ["bbox", "segm"])
def test_an_lvis_set_gets_the_lvis_apis_numbers(lvis_set, kind, monkeypatch):
    lvis = pytest.importorskip("lvis")
    monkeypatch.setattr(np, "float", float, raising=False)  # which it still uses
    path, dataset, roidb = lvis_set
    results = guesses(dataset, kind)
    scorer = lvis.LVISEval(str(path), copy.deepcopy(results), kind)
    scorer.run()
    found = fd.evaluate(roidb, results, kind)
    figures = [found.ap, found.ap50, found.ap75, *found.per_size.values(), *found.per_frequency.values()]
    assert [*figures, *found.recall.values()] == exactly([value for value in scorer.results.values() if value >= 0])
    assert found.rules == "lvis" and fd.evaluate(roidb, results, kind, rules="coco").ap < found.ap


def hit(image=1, category=1, score=1.0, box=(5, 5, 20, 20)):
    return {"image_id": image, "category_id": category, "bbox": list(box), "score": score}


def test_lvis_spares_what_it_did_not_label_also_after_a_merge_or_an_export(tmp_path):
    dataset = coco_listing([write(tmp_path / f"{id}.jpg", b"stand-in").name for id in range(4)])
    dataset["categories"] = [{"id": 1, "name": "cat", "frequency": "r"}, {"id": 2, "name": "dog", "frequency": "f"}]
    del dataset["annotations"][2:]
    for image, absent, partial in zip(dataset["images"], ([2], [], [1], [1, 2]), ([], [1], [], [])):
        image |= {"neg_category_ids": absent, "not_exhaustive_category_ids": partial}
    apart = fd.build_roidb(dataset, tmp_path, out=tmp_path / "apart")
    pets = fd.build_roidb(dataset, tmp_path, out=tmp_path / "pets", classes={"cat": "pet", "dog": "pet"})
    apart.export(tmp_path / "again.json", "coco")
    again = fd.build_roidb(tmp_path / "again.json", tmp_path, out=tmp_path / "again")

    def is_a_mistake(roidb, image):
        return fd.evaluate(roidb, [hit(0, score=0.5), hit(1, score=0.5), hit(image, box=(50, 50, 9, 9))]).ap < 0.99

    for roidb in (apart, again):
        assert [is_a_mistake(roidb, image) for image in range(4)] == [True, False, True, True]
        assert fd.evaluate(roidb, []).per_frequency == {"rare": 0}
    assert [is_a_mistake(pets, image) for image in range(4)] == [True, False, False, True]  # image 2 may have a dog
    assert fd.evaluate(pets, []).per_frequency == {"frequent": 0}


def slow_voc(annotations, results, is_07):
    def corners(row):
        x, y, w, h = row["bbox"]
        return x, y, x + w, y + h

    taken, hits = set(), []
    for result in sorted(results, key=lambda row: -row["score"]):
        own = [row for row in annotations if row["image_id"] == result["image_id"]]
        nearest = max(own, key=lambda row: slow_iou(corners(row), corners(result)), default=None)
        if nearest is None or slow_iou(corners(nearest), corners(result)) < 0.5:
            hits.append(False)
        elif not nearest.get("ignore"):
            hits.append(id(nearest) not in taken)
            taken.add(id(nearest))
    count = sum(not row.get("ignore") for row in annotations)
    curve = [(sum(hits[:n]) / count, sum(hits[:n]) / n) for n in range(1, len(hits) + 1)]
    recalls = [step / 10 for step in range(11)] if is_07 else [step / count for step in range(1, count + 1)]
    return np.mean([max([p for r, p in curve if r >= least], default=0) for least in recalls])


@pytest.mark.parametrize("rules", ["voc07", "voc12"])
def test_voc_with_difficult_objects(sources, tmp_path, rules):
    dataset = json.loads(sources["annotations"].read_text())
    for row in dataset["annotations"][::4]:
        row["ignore"] = 1
    dataset["annotations"] += [row | {"bbox": np.add(row["bbox"], 2).tolist()} for row in dataset["annotations"][::5]]
    results = guesses(dataset)
    found = fd.evaluate(fd.build_roidb(dataset, sources["images"], out=tmp_path), results, rules=rules)
    expected = {
        own["name"]: slow_voc(
            *([row for row in rows if row["category_id"] == own["id"]] for rows in (dataset["annotations"], results)),
            rules == "voc07",
        )
        for own in dataset["categories"]
    }
    assert found.per_class == exactly(expected) and 0.3 < found.ap == exactly(np.mean(list(expected.values())))


def test_the_eleven_points_by_hand(build):
    roidb = build(coco_of([0, 0, 10, 10], [50, 50, 10, 10], {"bbox": [20, 20, 10, 10], "ignore": 1}))
    boxes = [(20, 20, 10, 10), (0, 0, 10, 10), (0, 0, 10, 10), (50, 50, 10, 10)]  # spared, hit, repeat, hit
    results = [hit(score=-rank, box=box) for rank, box in enumerate(boxes)]
    assert fd.evaluate(roidb, results, rules="voc07").ap == exactly((6 * 1 + 5 * 2 / 3) / 11)
    assert fd.evaluate(roidb, results, rules="voc12").ap == exactly((1 + 2 / 3) / 2)


@pytest.mark.parametrize("options", [{}, {"kind": "segm"}, {"kind": "keypoints", "sigmas": 0.1}, {"rules": "voc07"}])
def test_no_results_score_nothing(faces, options):
    found = fd.evaluate(faces, [], **options)
    assert (found.ap, found.per_class, found.recall["all"]) == (0, {"face": 0}, 0)


def test_ids_of_any_type_and_a_view_of_the_store(build, roidb):
    images = [{"id": "a", "file_name": "a.png", "width": 100, "height": 100}]
    named = build(coco_of({"image_id": "a", "bbox": [5, 5, 20, 20]}, images=images))
    for category in (1, "1", 1.0, np.int64(1), torch.tensor(1)):
        assert fd.evaluate(named, iter([hit("a", category, np.float32(1))])).ap == pytest.approx(1)
    perfect = [row | {"score": 1} for row in roidb.to_coco().dataset["annotations"] if row["image_id"] != 7]
    assert fd.evaluate(roidb[:2], perfect).ap == pytest.approx(1) and fd.evaluate(roidb, perfect).ap < 0.9


def test_max_detections(build):
    boxes = [[x, y, 5, 5] for x in range(0, 90, 6) for y in range(0, 60, 6)]
    roidb, results = build(coco_of(*boxes)), [hit(box=box) for box in boxes]
    assert fd.evaluate(roidb, results).recall["all"] == pytest.approx(100 / 150)
    assert fd.evaluate(roidb, results, max_detections=150).ap == pytest.approx(1)
    assert fd.evaluate(roidb, [row | {"tile": [0, 0, 100, 100]} for row in results]).ap == pytest.approx(1)


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        (hit(99), {}, "row 1: .* names the image_id '99'"),
        (hit(category=0), {}, "row 1: .* names the category_id '0'"),
        (hit(score=float("nan")), {}, "row 1: .* `score` that is not a finite, plain number"),
        (hit(score=torch.ones((), requires_grad=True)), {}, "row 1: .* plain number"),
        (hit(box=(1, 2, 3)), {}, "row 1: .* `bbox` that is not 4 finite, plain numbers"),
        (hit(box=(9, 9, -3, 3)), {}, "row 1: .* negative size"),
        ({"image_id": 1, "category_id": 1, "bbox": [1] * 4}, {}, "row 1: .* has no `score`"),
        ([hit()], {}, "row 1: .* is not a dict"),
        (hit(), {"kind": "segm"}, "row 0: .* has no `segmentation`. Set kind to 'bbox'"),
        (hit(), {"kind": "keypoints"}, "sigmas must be given"),
        (hit(), {"kind": "segm", "rules": "voc07"}, "by VOC's rules"),
        (hit(99) | {"tile": [0, 0, 9, 9]}, {}, "results: .* names the image_id"),
        (hit(), {"rules": "lvis"}, "are no LVIS set"),
        (hit(), {"kind": "box"}, "Did you mean 'bbox'"),
    ],
)
def test_bad_results_are_named(faces, row, options, message):
    with pytest.raises((fd.DataError, ValueError), match=message):
        fd.evaluate(faces, [hit(), row], **options)


def test_a_mask_of_another_size_and_a_set_without_objects(faces, build):
    with pytest.raises(fd.DataError, match="row 0: .* unusable `segmentation`"):
        fd.evaluate(faces, [hit() | {"segmentation": {"size": [2, 2], "counts": "04"}}], "segm")
    for points in ([], [1] * 6, 7):
        with pytest.raises(fd.DataError, match="not a flat list of 9"):
            fd.evaluate(faces, [hit() | {"keypoints": points}], "keypoints", sigmas=1)
    for rules in ("coco", "voc07"):
        with pytest.raises(fd.DataError, match="has an object to score against"):
            fd.evaluate(build(coco_of({"bbox": [5, 5, 9, 9], "iscrowd": 1})), [hit()], rules=rules)


def test_the_command(cli, sources, roidb, tmp_path):
    dataset = json.loads(sources["annotations"].read_text())
    results = [
        row | {"segmentation": row["segmentation"] | {"counts": row["segmentation"]["counts"].decode()}}
        for row in guesses(dataset, "segm")
    ]
    path = write(tmp_path / "results.json", json.dumps(results))
    expected = fd.evaluate(roidb, results, "segm")
    assert json.loads(cli("evaluate", "--json", **sources, results=path, kind="segm")) == asdict(expected)
    held_out = fd.evaluate(roidb.split(0.7)[1], results, "segm")
    printed = cli("evaluate", "holdout.fraction=0.3", **sources, results=path, kind="segm")
    assert f"on 3 images, by coco's rules\nAP {held_out.ap:.3f}," in printed and "green" in printed
    assert "results.json, row 0" in cli("evaluate", **sources, results=path, status=1)


def test_ranks_are_gathered_and_a_repeated_image_counts_once(roidb, tmp_path):
    results = guesses(roidb.to_coco().dataset)
    write(tmp_path / "results.json", json.dumps(results))
    torchrun(__file__, roidb.path, tmp_path)
    for rank in range(2):
        found = json.loads((tmp_path / f"{rank}.json").read_text())
        assert found == [fd.evaluate(roidb, results).ap, fd.evaluate(roidb, results).ap, pytest.approx(1)]


if __name__ == "__main__":
    torch.distributed.init_process_group("gloo")
    rank, roidb, folder = torch.distributed.get_rank(), fd.open_roidb(sys.argv[1]), Path(sys.argv[2])
    results = json.loads((folder / "results.json").read_text())
    shared = [row for row in results if row["image_id"] % 2 == rank or row["image_id"] == 1]
    tile = {"score": 1, "tile": [-50 - rank, -50, 200, 200]}
    seen_twice = fd.merge_tiles([row | tile for row in roidb.to_coco().dataset["annotations"]])
    scores = [fd.evaluate(roidb, own).ap for own in (shared, results * rank, seen_twice)]
    (folder / f"{rank}.json").write_text(json.dumps(scores))
    torch.distributed.destroy_process_group()
