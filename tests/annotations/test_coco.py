import json

import numpy as np
import pytest
from pycocotools import mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import batches, blank, coco_of, counted

import frcnn_data as fd

BOX = [10, 20, 30, 40]


def test_dirty_boxes_are_repaired_or_dropped_and_counted(build, caplog):
    dirt = (
        [10, 10, 0, 20],
        [120, 10, 20, 20],
        [30, 40, -20, -10],
        [90, 90, 20, 20],
        [float("nan"), 1, 2, 3],
        [0, 0, 2, 2],
    )
    roidb = build(coco_of(*dirt), min_object_area=5)
    assert roidb[0].gt_boxes.tolist() == [[10, 30, 30, 40], [90, 90, 100, 100]]
    assert counted(roidb) == {
        "objects whose box is not four finite numbers, dropped": 1,
        "objects with corners the other way round, repaired": 1,
        "objects that reach outside their image, clipped": 1,
        "objects with an empty box, dropped": 2,
        "objects below min_object_area, dropped": 1,
    }
    build(coco_of(*dirt), min_object_area=5)
    assert caplog.text.count("empty box") == 1


def test_ids_and_numbers_are_read_as_they_were_typed(build):
    ids = ["a1", 2**63 + 1, 1, "007"]
    images = [{"id": id, "file_name": "a.png", "width": 100.0, "height": "100"} for id in ids]
    fields = [
        {"image_id": str(id), "category_id": "1", "bbox": ["12.5", 1, 2, 3], "id": 0, "iscrowd": False} for id in ids
    ]
    roidb = build(coco_of(*fields, {"image_id": 9, "bbox": BOX}, images=images))
    assert [(r.image_id, r.gt_boxes.tolist()) for r in roidb] == [(id, [[12.5, 1, 14.5, 4]]) for id in ids]
    assert counted(roidb) == {"annotations of images that are not listed, dropped": 1}


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (coco_of(BOX, images=coco_of()["images"] * 2), "two images have the id 1"),
        (coco_of({"bbox": BOX, "category_id": 77}), "category_id 77"),
        (coco_of([1, 2, 3]), r"image 1\): bbox \[1"),
        (coco_of(["x", 2, 3, 4]), r"annotations\[0\]\.bbox\[0\]"),
        (coco_of(BOX, size=(20000, 20000)), "limit"),
        ({"annotations": [{}]}, "image"),
        ({"images": []}, "has no images"),
        ("[" * 100_000, "Expected `object`"),
        ('{"images": [], "info": ' + "[" * 100_000, "nested"),
        ('{"images": [', "not valid JSON"),
        ("", "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 40 else "",
)
def test_bad_files_are_errors_that_name_them(build, tmp_path, dataset, message):
    (path := tmp_path / "bad.json").write_text(dataset if isinstance(dataset, str) else json.dumps(dataset))
    with pytest.raises(fd.DataError, match=rf"bad\.json.*{message}"):
        build(path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it(build, tmp_path, encoding):
    blank(tmp_path / "images/café.JPG")
    dataset = coco_of(BOX, info={"x": float("nan")}, images=[{"id": 1, "file_name": "café.jpg"}])
    (path := tmp_path / "a.json").write_text(
        "\n" + json.dumps(dataset, indent=1, ensure_ascii=False), encoding, newline="\r\n"
    )
    record = build(path)[0]
    assert (record.gt_boxes.tolist(), record.width, record.path[-8:]) == ([[10, 20, 40, 60]], 100, "café.JPG")


def test_a_path_a_dict_and_a_coco_object_agree(sources, tmp_path):
    dataset = json.loads(sources["annotations"].read_text())
    for number, annotation in enumerate(dataset["annotations"]):
        annotation.update(id=np.int64(number), bbox=np.array(annotation["bbox"]))
    loaded = COCO()
    loaded.dataset = dataset
    found = {
        fd.build_roidb(a, sources["images"], out=tmp_path).fingerprint
        for a in (sources["annotations"], dataset, loaded)
    }
    assert len(found) == 1


def test_labels_follow_category_ids_and_validation_follows_names(build, tmp_path):
    train = build(coco_of({"bbox": BOX, "category_id": 5}, categories=[{"id": 5, "name": "b"}, {"id": 0, "name": "z"}]))
    assert (train.class_names[1:], train.category_ids, train.label_of) == (["z", "b"], [None, 0, 5], {0: 1, 5: 2})
    val = build(coco_of(BOX, categories=[{"id": 1, "name": "b"}]), classes=train.class_names, out=tmp_path / "val")
    assert (val.class_names, val[0].gt_labels.tolist(), val.category_ids[2]) == (train.class_names, [2], 1)


def test_a_subset_of_classes(sources, tmp_path):
    roidb = fd.build_roidb(**sources, classes=["blue", "red"], out=tmp_path)
    assert (roidb.category_ids, roidb[0].gt_labels.tolist()) == ([None, 3, 1], [2, 1])
    with pytest.raises(ValueError, match="Did you mean 'green'"):
        fd.build_roidb(**sources, classes=["red", "gren"], out=tmp_path)


def test_lvis(build, tmp_path):
    blank(tmp_path / "images/val2017/1.jpg")
    images = [{"id": 1, "coco_url": "http://example.org/val2017/1.jpg", "width": 100, "height": 100}]
    categories = [{"id": id, "name": f"c{id}"} for id in range(1, 1204)]
    roidb = build(coco_of({"bbox": BOX, "category_id": 1203}, images=images, categories=categories))
    assert batches(fd.RoiSampler(roidb, images_per_batch=1))[0].labels.tolist() == [1203]


def test_roboflow_loses_only_its_unused_parent(tmp_path):
    categories = [(0, "cells", "none"), (1, "cells", "cells"), (2, "person", "person"), (3, "unused", "cells")]
    dataset = coco_of(BOX, categories=[dict(zip(("id", "name", "supercategory"), row)) for row in categories])
    blank(tmp_path / "train/a.png")
    (path := tmp_path / "train/_annotations.coco.json").write_text(json.dumps(dataset))
    assert fd.build_roidb(path, out=tmp_path / "out").class_names[1:] == ["cells", "person", "unused"]


def test_boxes_come_from_shapes_when_there_are_none(build):
    bitmap = np.zeros((100, 100), np.uint8, order="F")
    bitmap[20:60, 10:40] = 1
    shapes = [[10, 20, 40, 20, 40, 60, 10, 60]], [[40, 60, 10, 20]], mask.encode(bitmap)
    roidb = build(coco_of(*({"bbox": [], "segmentation": shape} for shape in shapes)), masks=True)
    assert roidb[0].gt_boxes.tolist() == [[10, 20, 40, 60]] * 3
    assert all((mask.decode(a["segmentation"]) == bitmap).all() for a in roidb.to_coco().anns.values())


@pytest.mark.parametrize(
    "shape", [[[1, 2, 3]], [[0, 0, 1e12, 0, 5, 5]], {"size": [100, 100], "counts": [5]}, {"size": [9, 9]}, 7]
)
def test_a_bad_segmentation_is_an_error(build, shape):
    with pytest.raises(fd.DataError, match=r"image 1\): a segmentation"):
        build(coco_of({"bbox": BOX, "segmentation": shape}), masks=True)


@pytest.mark.parametrize(
    "name", ["sub\\b.png", "..\\..\\media\\upload\\4\\b.png", "C:\\Users\\me\\b.png", "/data/b.png"]
)
def test_images_are_found_by_path_or_by_a_unique_name(build, tmp_path, name):
    path = blank(tmp_path / "images/sub/b.png")
    assert build(coco_of(images=[{"id": 1, "file_name": name}]))[0].path == str(path)


def test_a_missing_image_is_never_taken_for_another(build, tmp_path):
    for name in ("x/b.png", "y/b.png"):
        blank(tmp_path / "images" / name)
    with pytest.raises(fd.DataError, match="2 files share its name"):
        build(coco_of(images=[{"id": 1, "file_name": "b.png"}]))
    dataset = coco_of(images=[{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "z/a.png"}])
    with pytest.raises(fd.DataError, match=r"image 2\): .*z/a\.png is missing"):
        build(dataset)
    with pytest.raises(fd.DataError, match="is missing"):
        build(dataset, split="[1:]")
    assert len(build(dataset, missing_images="skip")) == 1
    blank(tmp_path / "images/z/a.png")
    assert len(build(dataset, missing_images="skip")) == 2


def test_sources_concatenate_and_slice(sources, tmp_path):
    twice = sources | {"annotations": [sources["annotations"]] * 2, "out": tmp_path}
    roidb = fd.build_roidb(**twice, split=["[:2]", slice(5, None)])
    assert [record.image_id for record in roidb] == [1, 2, 6, 7]
    assert all(len(record.proposals) > 100 for record in roidb)
    with pytest.raises(fd.DataError, match="id_prefix"):
        fd.build_roidb(**twice)
    both = fd.build_roidb(**twice | {"proposals": [sources["proposals"]] * 2}, id_prefix=["", "b-"])
    assert (both[7].image_id, both[7].proposals.tolist()) == ("b-1", roidb[0].proposals.tolist())
    assert both[0].proposals.tolist() == roidb[0].proposals.tolist()


def test_views_and_seeded_splits(roidb):
    train, val = roidb.split(0.75, seed=3)
    assert (len(train), len(val)) == (5, 2)
    assert sorted(record.image_id for part in (train, val) for record in part) == list(range(1, 8))
    assert len({roidb.split(0.75, seed)[1].fingerprint for seed in (3, 3, 4)}) == 2
    assert (roidb[2:][::-2][1].image_id, roidb[[4, 0]][-1].image_id) == (5, 1)
    assert roidb[2:].scoredb[1].tolist() == roidb[3].scores.tolist()


def test_a_perfect_detector_scores_one_with_mixed_ids_and_difficult_objects(build):
    images = [{"id": id, "file_name": "a.png"} for id in (1, "b")]
    roidb = build(coco_of(BOX, {"bbox": [60, 60, 20, 20], "ignore": 1}, {"image_id": "b", "bbox": BOX}, images=images))
    results = []
    for batch in batches(fd.ProposalSampler(roidb, flip=1)):
        results += batch.coco_results(batch.gt_boxes, [[1.0] * len(b) for b in batch.gt_boxes], batch.gt_labels)
    scorer = COCOeval(truth := roidb.to_coco(), truth.loadRes(results), "bbox")
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    assert scorer.stats[0] == pytest.approx(1)


def test_datasets_without_boxes(build, tmp_path):
    blank(tmp_path / "images/sub/b.JPG", (30, 20))
    (tmp_path / "images/._a.png").write_text("resource fork")
    assert [(r.image_id, r.width) for r in build(None)] == [("a", 100), ("sub/b", 30)]
    tagged = build({"a.png": ["dog", "cat"], "sub/b.JPG": ["dog"]})
    assert batches(fd.ProposalSampler(tagged))[0].image_labels.tolist() == [[1, 1], [0, 1]]


def test_real_coco_agrees_with_pycocotools(coco, coco_sources):
    truth = COCO(coco_sources["annotations"])
    assert (len(coco), coco.object_counts.sum(), len(coco.class_names)) == (50, 465, 81)
    for record in coco:
        objects = [a for a in truth.imgToAnns[record.image_id] if not a["iscrowd"]]
        sized = np.hstack([record.gt_boxes[:, :2], record.gt_boxes[:, 2:] - record.gt_boxes[:, :2]])
        np.testing.assert_allclose(sized, np.reshape([a["bbox"] for a in objects], (-1, 4)), atol=0.02)
        assert [coco.category_ids[label] for label in record.gt_labels] == [a["category_id"] for a in objects]


def test_class_names_are_trimmed_and_near_twins_are_reported(build, tmp_path):
    blank(tmp_path / "images/b.png")
    roidb = build({"b.png": [" dog ", "caf\u00e9"], "a.png": ["dog", "cafe\u0301", "Dog"]})
    assert (roidb.class_names[1:], roidb[0].image_id) == (["Dog", "café", "dog"], "a")
    assert list(counted(roidb).values()) == [1]
    twins = build(coco_of(BOX, categories=[{"id": 1, "name": "crane"}, {"id": 2, "name": "crane "}]))
    assert twins.class_names[1:] == ["crane (1)", "crane (2)"]
