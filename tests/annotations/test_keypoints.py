"""Keypoints and rotated boxes as COCO, YOLO, CVAT and VOC files have them."""

import contextlib
import io
import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import batches, blank, coco_of, write

import frcnn_data as fd
from frcnn_data.geometry.keypoints import Skeleton


def yolo(folder, rows, description="", **settings):
    blank(folder / "images/a.png", (200, 100))
    write(folder / "labels/a.txt", rows)
    write(folder / "data.yaml", f"names: [thing]\n{description}")
    return fd.build_roidb(folder / "data.yaml", out=folder / "store", **settings)


def test_cocos_keypoints_are_kept_as_they_are(people, real):
    dataset = json.loads((real / "coco100/annotations/person_keypoints_val2017.json").read_text())
    for record in people:
        own = [item for item in dataset["annotations"] if item["image_id"] == record.image_id and not item["iscrowd"]]
        assert record.gt_keypoints.reshape(-1, 51).tolist() == [item["keypoints"] for item in own]
    assert people.skeletons[1].flips == [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15]
    ours = people.to_coco().dataset
    assert ours["categories"][0]["skeleton"] == dataset["categories"][0]["skeleton"]
    for key in ("keypoints", "num_keypoints"):
        assert sorted(item[key] for item in ours["annotations"]) == sorted(item[key] for item in dataset["annotations"])


@pytest.mark.parametrize("flip", [0, 1])
def test_a_perfect_pose_model_scores_one_against_the_original_file(people, real, flip):
    results = []
    for batch in batches(fd.ImageSampler(people, scales=300, flip=flip, targets=fd.Keypoints())):
        found = [own | {"scores": own["keypoints"][..., 2].sum(1)} for own in fd.to_torchvision(batch)[1]]
        results += batch.coco_results(found, kind="keypoints")
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO(real / "coco100/annotations/person_keypoints_val2017.json")
        truth.dataset.setdefault("info", {})
        scoring = COCOeval(truth, truth.loadRes(results), "keypoints")
        scoring.evaluate(), scoring.accumulate(), scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    "names, flips",
    [
        ("nose left_eye right_eye", [0, 2, 1]),
        ("LEye REye Nose", [1, 0, 2]),
        ("eye_r eye_l lip", [1, 0, 2]),
        ("lank rank head", [1, 0, 2]),
        ("topLeft topRight bottomRight bottomLeft", [1, 0, 3, 2]),
        ("tip", [0]),
        ("1 2 3", None),
        ("oeil_gauche oeil_droit", None),
        ("left_eye right_eye left_ear", None),
    ],
)
def test_pairs_follow_from_names_only_where_those_say_so(names, flips):
    assert Skeleton.of(names.split()).flips == flips


def test_classes_may_have_different_keypoints(build):
    categories = [
        {"id": 1, "name": "a", "keypoints": ["l", "r"]},
        {"id": 2, "name": "b", "keypoints": ["x"]},
        {"id": 3},
    ]
    rows = [[1, 2, 2, 3, 4, 0], [5, 6, 1], []]
    objects = [{"bbox": [1, 1, 9, 9], "category_id": id, "keypoints": row} for id, row in enumerate(rows, 1)]
    dataset = coco_of(*objects, categories=categories)
    assert build(dataset)[0].gt_keypoints.tolist() == [[[1, 2, 2], [0] * 3], [[5, 6, 1], [0] * 3], [[0] * 3] * 2]
    assert build(dataset, classes=["b"])[0].gt_keypoints.tolist() == [[[5, 6, 1]]]
    assert build(dataset, classes=["3"])[0].gt_keypoints is None
    with pytest.raises(fd.DataError, match="joins objects with different keypoints"):
        build(dataset, classes={"a": "both", "b": "both"})


def test_a_source_without_keypoints_joins_one_with_them(build):
    posed = coco_of({"bbox": [1, 1, 9, 9], "keypoints": [1, 2, 2], "rotated_box": [5, 5, 8, 4, 20]})
    roidb = build([coco_of([2, 2, 10, 10]), posed], id_prefix=["a", "b"])
    assert [record.gt_keypoints.tolist() for record in roidb] == [[[[0, 0, 0]]], [[[1, 2, 2]]]]
    assert [record.gt_rotated_boxes.tolist() for record in roidb] == [[[7, 7, 10, 10, 0]], [[5, 5, 8, 4, 20]]]


@pytest.mark.parametrize("numbers", [[1, 2, 2], [1, 2, 2, 3], "text", [1, 2, 2] * 1001])
def test_keypoints_that_do_not_fit_their_class_name_the_image_and_the_way_out(build, numbers):
    categories = [{"id": 1, "name": "a", "keypoints": ["l", "r"]}]
    dataset = coco_of({"bbox": [1, 1, 9, 9], "keypoints": numbers}, categories=categories)
    with pytest.raises(fd.DataError, match=r"image 1.*2 points of 'a'.*keypoints=False"):
        build(dataset)
    assert build(dataset, keypoints=False)[0].gt_keypoints is None


@pytest.mark.parametrize("pairs", [[(0, 5)], [("l", "x")], [(0, 1), (1, 2)], [0, 1], "ab"])
def test_bad_pairs_are_refused(build, pairs):
    with pytest.raises(ValueError, match="flip_pairs"):
        build(coco_of({"bbox": [1, 1, 9, 9], "keypoints": [1, 2, 2] * 3}), flip_pairs=pairs)


def test_yolos_keypoints_are_fractions_with_flip_idx(tmp_path):
    roidb = yolo(tmp_path, "0 .5 .5 .5 .5 .1 .2 2 .3 .4 1\n0 .5 .5 .2 .2", "kpt_shape: [2, 3]\nflip_idx: [1, 0]")
    np.testing.assert_allclose(roidb[0].gt_keypoints, [[[20, 20, 2], [60, 40, 1]], [[0] * 3] * 2], atol=1e-4)
    assert roidb.skeletons[1].flips == [1, 0]


def test_yolos_keypoints_may_lack_a_visibility_and_have_names(tmp_path):
    roidb = yolo(tmp_path, "0 .5 .5 .5 .5 .1 .2 0 0", "kpt_shape: [2, 2]\nkpt_names: {0: [left, right]}")
    np.testing.assert_allclose(roidb[0].gt_keypoints, [[[20, 20, 2], [0, 0, 0]]], atol=1e-4)
    assert roidb.skeletons[1] == Skeleton(["left", "right"], [1, 0])
    assert roidb[0].gt_rotated_boxes is None


def test_yolo_rows_are_rotated_boxes_only_if_all_have_four_corners(tmp_path):
    diamond = "0 .25 .5 .4 .2 .5 .4 .35 .7\n"
    (box,) = yolo(tmp_path, diamond)[0].gt_rotated_boxes
    np.testing.assert_allclose(box, [75, 45, 30 * 2**0.5, 20 * 2**0.5, 45], atol=1e-4)
    assert yolo(tmp_path, diamond + "0 .1 .1 .9 .1 .5 .9")[0].gt_rotated_boxes is None


def test_cvats_rotation_is_clockwise(build):
    record = build(coco_of({"bbox": [30, 40, 40, 20], "attributes": {"rotation": 270}}, [0, 0, 10, 20]))[0]
    assert record.gt_rotated_boxes.tolist() == [[50, 50, 40, 20, 90], [5, 10, 10, 20, 0]]
    assert record.gt_boxes[0].tolist() == [40, 30, 60, 70]


def test_cvats_real_exports(real, tmp_path):
    record = fd.build_roidb(real / "exports/cvat_yolo/yolov8_pose", out=tmp_path / "pose")[0]
    size = record.width, record.height, 1
    np.testing.assert_allclose(record.gt_keypoints[0] / size, [[0.1, 0.2, 2], [0.3, 0.4, 2], [0.5, 0.6, 2]], atol=1e-6)
    record = fd.build_roidb(real / "exports/cvat_yolo/yolov8_oriented_boxes", out=tmp_path / "turned")[0]
    np.testing.assert_allclose(record.gt_rotated_boxes[:, 2:], [[3, 4, -30], [6, 2, -120]], atol=1e-3)
