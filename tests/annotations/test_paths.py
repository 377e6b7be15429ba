"""A listed name leads to its own picture or to none, whichever reader lists it."""

import json
import os

import pytest
from support import blank, coco_listing, write

import frcnn_data as fd

XML = (
    "<annotation><filename>{}</filename><size><width>100</width><height>100</height></size><object><name>a</name>"
    "<bndbox><xmin>5</xmin><ymin>5</ymin><xmax>25</xmax><ymax>25</ymax></bndbox></object></annotation>"
)


def by_coco(names, root, out):
    return fd.build_roidb(coco_listing(names), root, out=out)


def by_tags(names, root, out):
    return fd.build_roidb({name: ["a"] for name in names}, root, out=out)


def by_yolo(names, root, out):
    write(root / "list.txt", "\n".join(names))
    return fd.build_roidb(write(root / "data.yaml", "train: list.txt\nnames: [a]"), out=out)


@pytest.fixture(params=[by_coco, by_tags, by_yolo])
def find(request, tmp_path):
    def find(names, files):
        root = tmp_path / "set"
        for file in files:
            blank(root / file)
        return [os.path.relpath(record.path, root) for record in request.param(names, root, tmp_path / "store")]

    return find


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("data/images/a/1.png", "images/a/1.png"),
        ("1.png", "images/a/1.png"),
        ("a\\1.png", "a/1.png"),
        ("./a//1.png", "a/1.png"),
        ("D:\\work\\pets\\a\\1.png", "a/1.png"),
        ("/home/someone/pets/a/1.png", "pictures/a/1.png"),
        ("Night/B.PNG", "night/b.png"),
        ("cafe\u0301.png", "caf\u00e9.png"),
        ("9:30:00.png", "9:30:00.png"),
    ],
)
def test_a_set_that_has_moved_is_found(find, name, file):
    assert find([name], [file, "other/2.png"]) == [file]


@pytest.mark.parametrize(
    ("names", "files"),
    [
        (["val/1.png", "val/2.png"], ["val/1.png", "train/1.png", "train/2.png"]),
        (["val/2.png"], ["train/2.png"]),
        (["day/1.png", "day/2.png"], ["day/1.png", "night/2.png"]),
        (["data/val/1.png", "data/val/2.png"], ["val/1.png", "2.png"]),
        (["/mnt/set/val/2.png"], ["train/2.png"]),
        (["1.png"], ["day/1.png", "night/1.png"]),
        (["/home/someone/set/cam2/1.png"], ["cam1/1.png"]),
        (["../day/1.png"], ["night/1.png"]),
        (["/home/someone/set/day/1.png"], ["night/1.png"]),
        (["/content/val_data/images/1.png"], ["train_data/images/1.png"]),
        (["2.png", "4.png", "1.png"], ["train/1.png", "train/2.png", "train/3.png", "val/4.png", "val/5.png"]),
    ],
)
def test_a_name_never_crosses_into_a_sibling_folder(find, names, files):
    with pytest.raises(fd.DataError, match=r"\.png"):
        find(names, files)


def test_a_file_named_after_a_split_keeps_out_of_another_splits_folder(tmp_path):
    blank(tmp_path / "train_images/1.png")
    for path in ("val.json", "valid/labels.json"):
        with pytest.raises(fd.DataError, match="missing"):
            fd.build_roidb(
                write(tmp_path / path, json.dumps(coco_listing(["1.png"]))), tmp_path, out=tmp_path / "store"
            )
    write(tmp_path / "xml/val/1.xml", XML.format("1.png"))
    with pytest.raises(fd.DataError, match="missing"):
        fd.build_roidb(tmp_path / "xml/val", tmp_path, out=tmp_path / "store")


@pytest.mark.parametrize("entry", ["holdout/images", "night/images", "../other/images"])
def test_a_missing_yolo_folder_never_becomes_trainings(tmp_path, entry):
    blank(tmp_path / "set/images/1.png")
    path = write(tmp_path / "set/data.yaml", f"train: images\nval: {entry}\nnames: [a]")
    assert len(fd.build_roidb(path, split="train", out=tmp_path / "store")) == 1
    with pytest.raises(fd.DataError, match="does not exist"):
        fd.build_roidb(path, split="val", out=tmp_path / "store")


def test_a_voc_list_may_have_spaces_suffixes_and_flags(tmp_path):
    for name in ("img", "img 2", "img 3"):
        write(tmp_path / f"set/Annotations/{name}.xml", XML.format(name))
        blank(tmp_path / f"set/JPEGImages/{name}.png")
    write(tmp_path / "set/ImageSets/Main/val.txt", "img 2.png\nimg 3 -1")
    assert [r.image_id for r in fd.build_roidb(tmp_path / "set", split="val", out=tmp_path / "out")] == [
        "img 2",
        "img 3",
    ]


def test_frames_of_one_name_stay_with_their_own_video(find):
    files = [f"video{number:02}/0.png" for number in range(30)]
    assert find([f"old/{file}" for file in files], files) == files


def test_voc_pairs_by_folder_and_has_one_set_of_ids(tmp_path):
    for video in ("a", "b"):
        write(tmp_path / f"set/Annotations/{video}/0.xml", XML.format("0.png"))
        blank(tmp_path / f"set/JPEGImages/{video}/0.png")
    by_root = fd.build_roidb(tmp_path / "set", out=tmp_path / "one")
    by_folder = fd.build_roidb(tmp_path / "set/Annotations", tmp_path / "set/JPEGImages", out=tmp_path / "two")
    assert [(record.image_id, record.path[-7:]) for record in by_root] == [("a/0", "a/0.png"), ("b/0", "b/0.png")]
    assert [record.image_id for record in by_folder] == ["a/0", "b/0"]
    (tmp_path / "set/JPEGImages/b/0.png").unlink()
    with pytest.raises(fd.DataError, match="b/0"):
        fd.build_roidb(tmp_path / "set", out=tmp_path / "one")


def test_a_stale_file_name_yields_to_coco_url(build):
    dataset = coco_listing(["COCO_val2014_a.png"])
    dataset["images"][0]["coco_url"] = "http://example.org/images/a.png"
    assert build(dataset)[0].path.endswith("images/a.png")
