"""Files as labelling tools write them."""

import json

import numpy as np
import pytest
from support import blank, coco_of, counted, unresized, write

import frcnn_data as fd

ROW, BOX = "0 0.3 0.5 0.2 0.4\n", [20, 30, 40, 70]
NAMES = "names: [cat]\n"
PAIR = {"images/train/a.png": None, "labels/train/a.txt": ROW}
FLAT = {"images/a.png": None, "labels/a.txt": ROW}
SQUARE = {"size": [100, 100], "counts": [1010, *[20, 80] * 19, 20, 7070]}  # 10 to 30, both ways


def laid_out(root, files):
    for name, content in files.items():
        blank(root / name) if content is None else write(root / name, content)
    return root


@pytest.mark.parametrize(
    ("files", "source", "settings"),
    [
        (PAIR | {"data.yaml": NAMES + "path: .\ntrain: train.txt", "train.txt": "data/images/train/a.png"}, "", {}),
        (PAIR | {"data.yaml": NAMES + "Train: Train.txt", "Train.txt": "images/Train/A.png"}, "", {"split": "train"}),
        (PAIR | {"data.yaml": NAMES + "path: /elsewhere/set\ntrain: images/train"}, "data.yaml", {}),
        (PAIR | {"data.yaml": NAMES + "train: l/t.txt", "l/t.txt": "C:\\set\\images\\train\\a.png\r\n"}, "", {}),
        (PAIR | {"data.yaml": NAMES + "train: images/train"}, "data.yaml", {"images": "images/train"}),
        (FLAT | {"data.yaml": NAMES + "nc: 1"}, "data.yaml", {"images": "images"}),
        (FLAT | {"classes.txt": "cat\n", "notes.json": "{}"}, "", {}),
        (FLAT | {"classes.txt": "cat\n", "labels/a.txt": ROW.strip() + " 0.87"}, "", {}),
        (FLAT | {"pets.yaml": NAMES + "train: images", "run.yaml": "lr: 1"}, "", {}),
        (PAIR | {"labels/train/classes.txt": "cat"}, "", {}),
        ({"train/a.png": None, "train/a.txt": ROW, "train/_darknet.labels": "cat"}, "", {}),
        (
            {"images/val2017/a.png": None, "labels/val2017/a.txt": ROW, "images/train2017/0.png": None}
            | {"classes.txt": "cat"},
            "",
            {"split": "val"},
        ),
        (
            {"pictures/a.png": None, "labels/train/a.txt": ROW, "train.txt": "data/images/train/a.png"}
            | {"data.yaml": NAMES + "train: train.txt"},
            "",
            {"images": "pictures"},
        ),
        (
            {"pictures/a.png": None, "obj_train_data/a.txt": ROW, "train.txt": "data/obj_train_data/a.png"}
            | {"obj.names": "cat", "obj.data": "train = data/train.txt\nnames = data/obj.names"},
            "",
            {"images": "pictures"},
        ),
        ({"a.png": None, "a.txt": ROW, "classes.txt": "cat"}, "", {}),
        (
            {"train/images/a.png": None, "train/labels/a.txt": ROW, "data.yaml": NAMES + "train: ../train/images"},
            "data.yaml",
            {},
        ),
        (
            {"obj_train_data/a.png": None, "obj_train_data/a.txt": ROW, "obj.names": "cat"}
            | {"obj.data": "classes = 1\ntrain = data/train.txt\nnames = data/obj.names\nbackup = backup/"}
            | {"train.txt": "data/obj_train_data/a.png"},
            "obj.data",
            {},
        ),
    ],
)
def test_yolo_layouts(tmp_path, files, source, settings):
    root = laid_out(tmp_path / "set", files)
    settings = {key: root / value if key == "images" else value for key, value in settings.items()}
    roidb = fd.build_roidb(root / source, out=tmp_path / "store", **settings)
    assert roidb.class_names[1:] == ["cat"]
    np.testing.assert_allclose(roidb[0].gt_boxes, [BOX], atol=1e-4)


def test_yolo_with_a_count_for_names_and_a_label_without_an_image(tmp_path):
    root = laid_out(tmp_path / "set", FLAT | {"data.yaml": "nc: 2\ntrain: images", "labels/gone.txt": ROW})
    roidb = fd.build_roidb(root, out=tmp_path / "store")
    assert roidb.class_names[1:] == ["0", "1"]
    assert counted(roidb)["label files without an image"] == 1
    laid_out(root, {"labels/lost/0.txt": ROW, "labels/kept/0.txt": ROW, "images/kept/0.png": None})
    assert counted(fd.build_roidb(root, out=tmp_path / "store"))["label files without an image"] == 2


@pytest.mark.parametrize("suffix", ["avif", "jp2", "mpo", "gif", "jfif"])
def test_every_labelled_kind_of_picture_is_read(tmp_path, suffix):
    root = laid_out(tmp_path / "set", {"labels/a.txt": ROW, "classes.txt": "cat"})
    blank(root / f"images/a.{suffix}", colour=(204, 51, 102))
    batch = unresized(fd.build_roidb(root, out=tmp_path / "store"))
    np.testing.assert_allclose(batch.images[0, :, 50, 50], [204, 51, 102], atol=3)
    np.testing.assert_allclose(batch.gt_boxes[0], [BOX], atol=1e-4)


def test_keypoints_are_never_a_polygon(tmp_path):
    root = laid_out(tmp_path / "set", FLAT | {"labels/a.txt": ROW.strip() + " 0.9 0.9 2 0.1 0.1 2"})
    write(root / "data.yaml", NAMES + "train: images")
    np.testing.assert_allclose(fd.build_roidb(root, out=tmp_path / "store")[0].gt_boxes, [BOX], atol=1e-4)
    write(root / "data.yaml", NAMES + "train: images\nkpt_shape: [17, 3]")
    with pytest.raises(fd.DataError, match=r"a\.txt, line 1.*kpt_shape"):
        fd.build_roidb(root, out=tmp_path / "store")


@pytest.mark.parametrize(("degrees", "expected"), [(90, [45, 20, 55, 80]), (30, [21.519, 30.670, 78.481, 69.330])])
def test_a_turned_box_gives_its_bounds(build, degrees, expected):
    roidb = build(coco_of({"bbox": [20, 45, 60, 10], "attributes": {"occluded": False, "rotation": degrees}}))
    np.testing.assert_allclose(roidb[0].gt_boxes, [expected], atol=1e-3)


def test_masks_marked_as_crowds(build):
    marked = {"bbox": [10, 10, 20, 20], "segmentation": SQUARE, "iscrowd": 1}
    by_cvat = coco_of(marked | {"attributes": {"occluded": False}})
    assert build(by_cvat).object_counts.tolist() == [1]
    assert build(by_cvat, crowds="crowds").object_counts.tolist() == [0]
    assert build(coco_of(marked), crowds="objects").object_counts.tolist() == [1]
    with pytest.raises(fd.DataError, match="crowds='objects'"):
        fd.RoiSampler(build(coco_of(marked)))


def test_boxes_that_are_fractions_or_corners_are_named(build):
    with pytest.raises(fd.DataError, match="fractions"):
        build(coco_of(*[[0.02 * n, 0.25, 0.4, 0.5] for n in range(20)]))
    corners = coco_of(*[[50 + n, 60, 80 + n, 90] for n in range(20)])
    with pytest.raises(fd.DataError, match="box_format"):
        build(corners)
    assert build(corners, box_format="xyxy")[0].gt_boxes[0].tolist() == [50, 60, 80, 90]


@pytest.mark.parametrize(
    ("segmentation", "area"),
    [([[50, 40, 80, 60]], 600), ([[50, 40, 30, 20]], 0), ([[50, 40, 60, 40, 60, 50, 50, 50], [1, 1, 30, 30]], 100)],
)
def test_two_points_are_a_rectangle_only_alone_and_on_the_box(build, segmentation, area):
    other = {"bbox": [10, 10, 20, 20], "segmentation": SQUARE}
    roidb = build(coco_of({"bbox": [50, 40, 30, 20], "segmentation": segmentation}, other), masks=True)
    mask = unresized(roidb, targets=fd.InstanceMasks()).gt_masks[0][0]
    assert (mask.sum(), mask[40:60, 50:80].sum()) == (area, area)


def test_repeats_are_dropped_but_not_another_class_on_the_same_box(build):
    categories = [{"id": 0, "name": "_background_"}, {"id": 1, "name": "cat"}, {"id": 2, "name": "pet"}]
    roidb = build(coco_of(BOX, BOX, {"bbox": BOX, "category_id": 2}, categories=categories))
    assert (roidb.class_names[1:], roidb[0].gt_labels.tolist()) == (["cat", "pet"], [1, 2])
    assert counted(roidb)["objects that repeat another, dropped"] == 1


def test_a_map_of_classes_renames_merges_and_drops(sources, tmp_path):
    roidb = fd.build_roidb(**sources, classes={"blue": "cool", "green": "cool"}, out=tmp_path)
    assert (roidb.class_names[1:], roidb[0].gt_labels.tolist()) == (["cool"], [1, 1])


@pytest.mark.parametrize("parent", ["animal", "cat"])
def test_a_parent_used_in_train_alone_keeps_labels_and_ids(build, tmp_path, parent):
    categories = [{"id": 0, "name": parent, "supercategory": "none"}, {"id": 1, "name": "cat", "supercategory": parent}]
    train = build(coco_of(BOX, {"bbox": [1, 1, 9, 9], "category_id": 0}, categories=categories))
    val = build(coco_of(BOX, categories=categories), classes=train.class_names, out=tmp_path / "val")
    assert val.category_ids == train.category_ids == [None, 0, 1]
    assert val[0].gt_labels.tolist() == [2]


def test_voc_with_a_polygon_alone_in_a_declared_encoding(tmp_path):
    points = "<x1>20</x1><y1>30</y1><x2>40</x2><y2>35</y2><x3>30</x3><y3>70</y3>"
    text = f"<annotation><object><name>\u732b</name><polygon>{points}</polygon></object></annotation>"
    xml = ('<?xml version="1.0" encoding="GB2312"?>' + text).encode("gb2312")
    roidb = fd.build_roidb(laid_out(tmp_path / "set", {"a.png": None, "a.xml": xml}), voc_base=0, out=tmp_path / "out")
    assert (roidb.class_names[1:], roidb[0].gt_boxes.tolist()) == (["\u732b"], [BOX])


@pytest.mark.parametrize(
    ("name", "content", "word"),
    [
        ("a.zip", b"PK\3\4" + bytes(30), "zip"),
        ("a.xlsx", b"PK\3\4", "spreadsheet"),
        ("a.parquet", b"PAR1", "Parquet"),
    ],
)
def test_other_kinds_of_file_are_named(build, tmp_path, name, content, word):
    with pytest.raises(fd.DataError, match=f"{name} .*{word}"):
        build(write(tmp_path / name, content))


@pytest.mark.parametrize("kind", ["detection_with_subset_txt", "oriented_boxes", "pose", "segmentation"])
def test_cvats_own_yolo_exports(real, tmp_path, kind):
    root = real / f"exports/cvat_yolo/yolov8_{kind}"
    (record,) = fd.build_roidb(root / "data.yaml", out=tmp_path)
    rows = [line.split() for line in (root / "labels/train/1.txt").read_text().splitlines() if line.strip()]
    assert record.gt_labels.tolist() == [int(row[0]) + 1 for row in rows]
    numbers = np.array(rows[0][1:], float)
    is_box = kind in ("detection_with_subset_txt", "pose")
    left = numbers[0] - numbers[2] / 2 if is_box else numbers[::2].min()
    assert record.gt_boxes[0, 0] == pytest.approx(max(left, 0) * record.width, abs=1e-3)


@pytest.mark.parametrize("split", ["train", "valid", "test"])
def test_roboflows_two_exports_of_one_set_agree(real, tmp_path, split):
    def boxes_by_picture(kind):
        roidb = fd.build_roidb(real / f"exports/roboflow/sharks-tiny-{kind}", split=split, out=tmp_path / kind)
        names = [path.rpartition("/")[2].partition(".rf.")[0] for path in roidb.paths]
        return {name: record.gt_boxes / record.width for name, record in zip(names, roidb)}  # their sizes differ

    coco, yolo = boxes_by_picture("coco"), boxes_by_picture("yolov9")
    assert coco.keys() & yolo.keys()
    for name in coco.keys() & yolo.keys():
        np.testing.assert_allclose(coco[name], yolo[name], atol=0.01)


def test_lvis_with_stand_ins_for_its_pictures(real, tmp_path):
    dataset = json.loads((path := real / "exports/lvis/lvis_val_100.json").read_text())
    for image in dataset["images"]:
        write(tmp_path / "val2017" / image["coco_url"].rpartition("/")[2], b"stand-in")
    roidb = fd.build_roidb(path, tmp_path / "val2017", masks=True, out=tmp_path / "store")
    assert (len(roidb), roidb.object_counts.sum()) == (100, len(dataset["annotations"]))


def test_a_run_length_mask_may_have_its_numbers_as_text(build):
    as_text = {key: list(map(str, numbers)) for key, numbers in SQUARE.items()}
    roidb = build(coco_of({"bbox": [10, 10, 20, 20], "segmentation": as_text}), masks=True)
    assert unresized(roidb, targets=fd.InstanceMasks()).gt_masks[0].sum() == 400
