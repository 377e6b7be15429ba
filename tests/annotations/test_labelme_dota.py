"""labelme's folders and DOTA's text files."""

import base64
import json

import numpy as np
import pytest
from support import NOISE, blank, counted, encoded, packed, write

import frcnn_data as fd


def shape(label, kind, *points, **others):
    return {"label": label, "points": np.reshape(points, (-1, 2)).tolist(), "shape_type": kind, "flags": {}} | others


def labelme(path, *shapes, **others):
    named = {"imagePath": f"{path.stem}.png", "imageData": None, "imageHeight": 100, "imageWidth": 100}
    return write(path, json.dumps({"version": "5.5.0", "flags": {}, "shapes": shapes} | named | others, indent=2))


def test_each_kind_of_labelme_shape(tmp_path):
    patch = base64.b64encode(encoded(np.tri(4, dtype=np.uint8), "PNG")).decode()
    labelme(
        blank(tmp_path / "set/a.png").with_suffix(".json"),
        shape("box", "rectangle", 30, 40, 10, 20),
        shape("parts", "polygon", 0, 0, 10, 0, 10, 10, 0, 10, group_id=1),
        shape("ball", "circle", 50, 50, 56, 58),
        shape("parts", "polygon", 20, 0, 30, 0, 30, 5, 20, 5, group_id=1),
        shape("blob", "mask", 70, 80, 73, 83, mask=patch),
        shape("__ignore__", "rectangle", 90, 0, 100, 10),
        shape("edge", "line", 1, 1, 9, 9),
        shape("dot", "point", 5, 5),
    )
    write(tmp_path / "set/notes.json", "[1]")
    blank(tmp_path / "set/not_yet.png")
    roidb = fd.build_roidb(tmp_path / "set", masks=True, out=tmp_path / "store")
    (record,) = roidb
    assert [roidb.class_names[label] for label in record.gt_labels] == ["box", "parts", "ball", "blob"]
    assert len(roidb.class_names) == 5
    assert record.gt_boxes.tolist() == [[10, 20, 30, 40], [0, 0, 30, 10], [40, 40, 60, 60], [70, 80, 74, 84]]
    assert record.ignored_boxes.tolist() == [[90, 0, 100, 10]]
    assert roidb.masks(0).sum(axis=(1, 2)).tolist() == pytest.approx([400, 150, 314, 10], rel=0.02)
    assert counted(roidb) == {"lines, and points of no object, dropped": 2, "images without a label file, left out": 1}


def test_points_in_an_objects_group_are_its_keypoints(tmp_path):
    labelme(
        blank(tmp_path / "set/a.png").with_suffix(".json"),
        shape("right_eye", "point", 7, 8, group_id=0),
        shape("face", "rectangle", 0, 0, 20, 20, group_id=0),
        shape("left_eye", "point", 15, 8, group_id=0),
        shape("face", "oriented_rectangle", 50, 60, 50, 20, 60, 20, 60, 60, group_id=2),
        shape("right_eye", "point", 55, 30, group_id=2),
    )
    roidb = fd.build_roidb(tmp_path / "set", out=tmp_path / "store")
    assert (roidb.skeletons[1].names, roidb.skeletons[1].flips) == (["left_eye", "right_eye"], [1, 0])
    assert roidb[0].gt_keypoints.tolist() == [[[15, 8, 2], [7, 8, 2]], [[0, 0, 0], [55, 30, 2]]]
    np.testing.assert_allclose(roidb[0].gt_rotated_boxes[1], [55, 40, 40, 10, 90], atol=1e-4)


def test_a_picture_is_found_by_name_by_its_path_or_within_the_file(tmp_path):
    box = shape("box", "rectangle", 1, 1, 9, 9)
    labelme(blank(tmp_path / "set/renamed.png").with_suffix(".json"), box, imagePath="IMG_1.png")
    blank(tmp_path / "elsewhere/photo.png")
    labelme(tmp_path / "set/far.json", box, imagePath="..\\elsewhere\\photo.png")
    picture = base64.b64encode(encoded(NOISE, "PNG")).decode()
    labelme(tmp_path / "set/inside.json", box, imageData=picture, imageHeight=None, imageWidth=None)
    roidb = fd.build_roidb(tmp_path / "set", out=tmp_path / "store")
    assert roidb.paths == [
        str(tmp_path / name) for name in ("elsewhere/photo.png", "set/inside.json", "set/renamed.png")
    ]
    assert np.array_equal(roidb.image(1), NOISE)


def test_labelme_splits_and_twin_folders(tmp_path):
    for split, x in (("train", 1), ("val", 2)):
        blank(tmp_path / f"set/images/{split}/a.png")
        labelme(tmp_path / f"set/labels/{split}/a.json", shape("box", "rectangle", x, 1, 9, 9))
    (record,) = fd.build_roidb(packed(tmp_path / "set", tmp_path / "set.zip"), split="valid", out=tmp_path / "store")
    assert (record.image_id, record.gt_boxes[0, 0]) == ("a", 2)
    assert record.path.endswith("set.zip/images/val/a.png")
    with pytest.raises(ValueError, match="train, val"):
        fd.build_roidb(tmp_path / "set", out=tmp_path / "store")


@pytest.mark.parametrize(
    "bad, message",
    [
        (shape("a", "circle", 1, 1), "circle cannot have 1 points"),
        ({"label": "a"}, "points"),
        (shape("", None, 1, 1), "no label"),
    ],
)
def test_a_bad_labelme_file_is_named(tmp_path, bad, message):
    path = labelme(blank(tmp_path / "set/a.png").with_suffix(".json"), bad)
    with pytest.raises(fd.DataError, match=f"a.json.*{message}"):
        fd.build_roidb(tmp_path / "set", out=tmp_path / "store")
    with pytest.raises(fd.DataError, match="Give its folder"):
        fd.build_roidb(path, out=tmp_path / "store")


DOTA = "imagesource:GoogleEarth\r\ngsd:0.146\r\n50 60 50 20 60 20 60 60 large-vehicle 0\r\n1 1 9 1 9 5 1 5 ship 1\r\n"


@pytest.mark.parametrize("given, split", [("", "val"), ("val", None), ("val/labelTxt-v1.0", None)])
def test_dota(tmp_path, given, split):
    for name in ("train", "val"):
        blank(tmp_path / f"set/{name}/images/P1.png")
        write(tmp_path / f"set/{name}/labelTxt-v1.0/P1.txt", DOTA if name == "val" else "")
    roidb = fd.build_roidb(tmp_path / "set" / given, split=split, masks=True, out=tmp_path / "store")
    (record,) = roidb
    assert (record.image_id, record.path) == ("P1", str(tmp_path / "set/val/images/P1.png"))
    assert (roidb.class_names[1:], record.ignored_boxes.tolist()) == (["large-vehicle", "ship"], [[1, 1, 9, 5]])
    assert (record.gt_boxes.tolist(), roidb.masks(0).sum()) == ([[50, 20, 60, 60]], 400)
    np.testing.assert_allclose(record.gt_rotated_boxes, [[55, 40, 40, 10, 90]], atol=1e-4)


def test_dota_lines_may_lack_a_header_and_a_flag_and_bad_ones_are_named(tmp_path):
    path = write(blank(tmp_path / "set/a.png").with_suffix(".txt"), "1.5 1 9 1 9 5 1.5 5 storage tank\n")
    assert fd.build_roidb(tmp_path / "set", out=tmp_path / "store").class_names[1:] == ["storage tank"]
    write(path, path.read_text() + "1 1 9 1 9 5 ship 0")
    with pytest.raises(fd.DataError, match="a.txt, line 2"):
        fd.build_roidb(tmp_path / "set", out=tmp_path / "store")
