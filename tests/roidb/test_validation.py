"""Validation holds nothing that training saw, and scores are the original file's."""

import json
import pickle

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import ROOT, batches, blank, coco_listing, coco_of, peak_megabytes, unresized, write

import frcnn_data as fd

RELEASED = ROOT / "tests/released/1"
TRIANGLE = [[10, 10, 90, 10, 10, 30]]  # 800 pixels, in a box of 1,600


def ids(roidb):
    return [record.image_id for record in roidb]


def scores(truth, results, kind="bbox"):
    scorer = COCOeval(truth, truth.loadRes(results), kind)
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    return scorer.stats.tolist()


@pytest.fixture
def pictures(tmp_path):
    def pictures(names, colour_of=lambda number: number):
        for number, name in enumerate(names):
            blank(tmp_path / "images" / name, colour=(colour_of(number), 0, 0))
        return coco_listing(names)

    return pictures


@pytest.mark.parametrize("seed", range(3))
def test_copies_stay_on_one_side(build, pictures, seed):
    exact = pictures([f"{number}.png" for number in range(40)], lambda number: number // 2)
    augmented = pictures(
        [f"p{number // 2}_jpg.rf.{number:032x}.png" for number in range(40)], lambda number: 99 + number
    )
    for dataset in (exact, augmented):
        train, val = build(dataset).split(0.7, seed)
        assert (len(train), len(val)) == (28, 12)
        assert not {id // 2 for id in ids(train)} & {id // 2 for id in ids(val)}


def test_copies_of_labelled_images_stay_on_one_side(tmp_path):
    for number in range(20):
        blank(tmp_path / f"cat/{number:02}.png", colour=(number // 2, 0, 0))
    train, val = ({int(path[-6:-4]) // 2 for path in part.paths} for part in fd.ImageFolder(tmp_path).split(0.5, 1))
    assert len(train | val) == len(train) + len(val) == 10


def test_images_keep_their_side_when_others_come_and_go(build, pictures):
    dataset = pictures([f"{number}.png" for number in range(200)])
    train, val = build(dataset).split(0.8)
    assert ids(val) != ids(build(dataset).split(0.8, seed=1)[1])
    del dataset["images"][:3]
    assert len(set(ids(train)) & set(ids(build(dataset).split(0.8)[1]))) <= 2


def test_images_keep_their_side_when_ids_change(build, pictures, tmp_path):
    dataset = pictures([f"first/{number}.png" for number in range(100)])
    val = set(build(dataset).split(0.8)[1].paths)
    renumbered = coco_listing([image["file_name"] for image in dataset["images"][::-1]])
    assert set(build(renumbered).split(0.8)[1].paths) == val
    blank(tmp_path / "images/second/0.png", colour="blue")
    assert len(set(build(None).split(0.8)[1].paths) ^ val) <= 2


def test_to_coco_scores_as_the_original_file(build, tmp_path):
    boxes = [[70, 10, 60, 30], [5, 5, 3, 3], [20, 50, 40, 40], [200, 200, 9, 9]]
    fields = [{"id": id, "bbox": box, "area": box[2] * box[3], "iscrowd": 0} for id, box in enumerate(boxes, 1)]
    path = write(tmp_path / "a.json", json.dumps(coco_of(*fields, info={})))
    roidb = build(path, min_object_area=20)
    found = [{"image_id": 1, "category_id": 1, "bbox": box, "score": 1} for box in ([70, 10, 30, 30], boxes[2])]
    assert roidb.object_counts.tolist() == [2]
    assert scores(roidb.to_coco(), found) == scores(COCO(path), found)


def test_masks_score_by_their_own_area_and_an_object_may_lack_one(build):
    roidb = build(coco_of({"bbox": [10, 10, 80, 20], "segmentation": TRIANGLE}, [50, 50, 40, 40]), masks=True)
    assert roidb.to_coco().anns[1]["area"] == pytest.approx(800, abs=15)
    batch = unresized(roidb, targets=fd.InstanceMasks())
    found = [{"boxes": batch.gt_boxes[0][:1], "scores": [1], "labels": [1], "masks": batch.gt_masks[0][:1]}]
    assert "bbox" in batch.coco_results(found)[0]
    results = batch.coco_results(found, kind="segm")
    assert "bbox" not in results[0]
    assert scores(roidb.to_coco(), results, "segm")[3] == pytest.approx(1)  # small objects


def test_saved_proposals_keep_their_order_under_detectron2s_sort(build, tmp_path):
    boxes = [[0, 0, 10 + number, 10] for number in range(30)]
    build(coco_of([1, 1, 9, 9]), {1: (boxes, [2] * 10 + [1] * 20)}).save_proposals(tmp_path / "p.pkl")
    data = (tmp_path / "p.pkl").read_bytes()
    saved = pickle.loads(data)
    assert saved["boxes"][0][saved["objectness_logits"][0].argsort()[::-1]].tolist() == boxes
    assert b"numpy._core" not in data  # which NumPy 1 lacks


def test_saving_proposals_takes_the_memory_of_a_few_images(build, tmp_path):
    boxes = np.tile(np.float32([0, 0, 9, 9]), (2000, 1))
    roidb = build(coco_listing(["a.png"] * 1000), dict.fromkeys(range(1000), boxes))
    assert peak_megabytes(lambda: roidb.save_proposals(tmp_path / "p.pkl")) < 10
    assert (tmp_path / "p.pkl").stat().st_size > 40e6


def test_generated_proposals_are_read_a_few_images_at_a_time(build, tmp_path):
    boxes = np.tile(np.float32([0, 0, 9, 9]), (5000, 1))
    made = tmp_path / "made"
    fd.generate_proposals(build(coco_listing(["a.png"])), lambda rgb: (boxes, np.arange(5000)), name="m", out=made)
    build(coco_listing(["a.png"]), made)
    assert peak_megabytes(lambda: build(coco_listing(["a.png"] * 4000), made, top_n=10)) < 200  # of 400 in all


def test_a_run_under_way_keeps_its_split_and_state_by_position(sources, tmp_path):
    """The changelog's step. The state and the images are what commit a7a5347 gave."""
    released = json.loads((RELEASED / "holdout.json").read_text())
    config = {"train": {key: str(path) for key, path in sources.items()}, "holdout": {"fraction": 0.3, "seed": 5}}
    path = write(tmp_path / "run.yaml", json.dumps(config))
    with pytest.raises(ValueError, match="data"):
        fd.create_loaders(path)[0].load_state_dict(released["state"])
    train, val = fd.create_loaders(path, "holdout.by=position")
    train.load_state_dict(released["state"])
    assert ids(val.sampler.roidb) == released["val"]
    assert [batch.image_ids for batch in train] == released["rest"]
    assert len(batches(val.sampler)) == 2
