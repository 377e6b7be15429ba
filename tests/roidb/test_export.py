"""What is exported reads back equal, here and in the libraries that it is for."""

import csv
import json
import os

import numpy as np
import pytest
import yaml
from PIL import Image, ImageDraw
from pycocotools.coco import COCO
from support import blank, coco_listing, coco_of, packed, write, write_faces
from torchvision import datasets

import frcnn_data as fd
from frcnn_data.geometry import run_lengths
from frcnn_data.geometry.outlines import outline_of

FORMATS = ["coco", "yolo", "voc", "csv"]


def read_back(roidb, format, folder, **settings):
    losses = roidb.export(folder / format, format)
    settings |= {"classes": roidb.class_names} if format in ("voc", "csv") else {}
    return fd.build_roidb(folder / format, split="train", out=folder / f"{format}-store", **settings), "\n".join(losses)


def paired(first, second):
    by_id = {str(record.image_id): index for index, record in enumerate(second)}
    assert sorted(by_id) == sorted(str(record.image_id) for record in first)
    return [(index, by_id[str(record.image_id)]) for index, record in enumerate(first)]


def assert_same_objects(first, second):
    assert first.class_names == second.class_names
    for here, there in paired(first, second):
        own, other = first[here], second[there]
        assert (own.width, own.height, own.gt_labels.tolist()) == (other.width, other.height, other.gt_labels.tolist())
        np.testing.assert_allclose(other.gt_boxes, own.gt_boxes, atol=1e-3)
        assert np.array_equal(first.image(here), second.image(there))


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_read_back_equal(sources, format, tmp_path):
    roidb = fd.build_roidb(**sources, out=tmp_path / "store")
    again, losses = read_back(roidb, format, tmp_path)
    assert_same_objects(roidb, again)
    assert f"proposals, which save_proposals writes ({sum(len(record.proposals) for record in roidb)})" in losses
    assert "unless the roidb is built with masks=True" in losses


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("name", "settings"),
    [("coco100/annotations/instances_val2017.json", {}), ("bccd", {"split": "test[:20]"}), ("yolo16/data.yaml", {})],
)
def test_real_sets_read_back_equal(real, name, settings, format, tmp_path):
    images = real / "coco100/val2017" if "coco" in name else None
    settings = {"split": "train"} if "yolo" in name else settings
    roidb = fd.build_roidb(real / name, images, out=tmp_path / "store", **settings)
    assert_same_objects(roidb, read_back(roidb, format, tmp_path)[0])


@pytest.mark.parametrize(
    ("format", "crowds", "ignored", "loss"),
    [
        ("coco", 1, 1, "ignored objects for pycocotools"),
        ("csv", 1, 1, ""),
        ("voc", 0, 2, "crowds, which became difficult objects (1)"),
        ("yolo", 0, 0, "crowds and ignored objects (2)"),
    ],
)
def test_crowds_and_ignored_objects_are_kept_or_said_to_be_lost(build, format, crowds, ignored, loss, tmp_path):
    roidb = build(coco_of([1, 2, 9, 9], {"bbox": [20, 20, 9, 9], "iscrowd": 1}, {"bbox": [50, 50, 9, 9], "ignore": 1}))
    (record,), losses = read_back(roidb, format, tmp_path)
    assert record.gt_boxes.round(3).tolist() == [[1, 2, 10, 11]]
    assert (len(record.crowd_boxes), len(record.ignored_boxes)) == (crowds, ignored)
    assert loss in losses if loss else not losses


@pytest.mark.parametrize("format", FORMATS)
def test_an_image_without_objects_stays(build, format, tmp_path):
    blank(tmp_path / "images/b.png")
    dataset = coco_listing(["a.png", "b.png"])
    del dataset["annotations"][0]
    assert read_back(build(dataset), format, tmp_path)[0].object_counts.tolist() == [0, 1]


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_masks_read_back_equal(shapes, format, tmp_path):
    again, _ = read_back(shapes, format, tmp_path, masks=True)
    for here, there in paired(shapes, again):
        assert np.array_equal(shapes.masks(here), again.masks(there))


@pytest.mark.parametrize("format", ["voc", "csv"])
def test_formats_without_masks_say_so(shapes, format, tmp_path):
    assert "masks (36)" in shapes.export(tmp_path / "out", format)


def test_an_outline_covers_exactly_a_masks_parts_and_not_its_holes():
    rng = np.random.default_rng(0)
    for _ in range(40):
        mask = rng.random((9, 12)) < rng.uniform(0.2, 0.9)
        outline = outline_of(np.frombuffer(run_lengths.encode(mask), np.uint8), 12, 9)
        ImageDraw.Draw(large := Image.new("1", (120, 90))).polygon((outline * 10).ravel().tolist(), 1)
        assert np.array_equal(np.asarray(large)[5::10, 5::10], mask)


@pytest.mark.parametrize("format", ["coco", "yolo", "csv"])
def test_keypoints_read_back_equal(faces, format, tmp_path):
    again, _ = read_back(faces, format, tmp_path)
    for here, there in paired(faces, again):
        np.testing.assert_allclose(again[there].gt_keypoints, faces[here].gt_keypoints, atol=1e-3)
    assert again.skeletons[1].flips == (None if format == "csv" else [0, 2, 1])


@pytest.mark.parametrize("format", FORMATS)
def test_rotated_boxes_read_back_equal(format, tmp_path):
    roidb = write_faces(tmp_path / "faces", keypoints=False)
    again, _ = read_back(roidb, format, tmp_path)
    assert_same_objects(roidb, again)
    for here, there in paired(roidb, again):
        np.testing.assert_allclose(again[there].gt_rotated_boxes, roidb[here].gt_rotated_boxes, atol=1e-2)


def test_pycocotools_and_torchvision_read_coco(shapes, tmp_path):
    shapes[:8].export(tmp_path / "out", "coco", val=shapes[8:])
    path = tmp_path / "out/annotations/instances_val.json"
    coco = COCO(path)
    assert np.array_equal([coco.annToMask(own) for own in coco.imgToAnns[8]], shapes.masks(8))
    dataset = datasets.CocoDetection(tmp_path / "out/val", path)
    image, target = datasets.wrap_dataset_for_transforms_v2(dataset)[1]
    assert np.array_equal(image, shapes.image(9))
    assert target["boxes"].tolist() == shapes[9].gt_boxes.tolist()


def test_torchvision_reads_voc(build, tmp_path):
    blank(tmp_path / "images/a.jpg")
    build(coco_listing(["a.jpg"])).export(tmp_path / "out/VOCdevkit/VOC2012", "voc")
    ((image, target),) = datasets.VOCDetection(tmp_path / "out", image_set="train")
    (found,) = target["annotation"]["object"]
    assert image.size == (100, 100)
    assert (found["name"], found["bndbox"]) == ("thing", {"xmin": "6", "ymin": "6", "xmax": "25", "ymax": "25"})


@pytest.mark.parametrize("task", ["detect", "segment", "pose", "obb"])
def test_ultralytics_reads_yolo(sources, shapes, faces, task, tmp_path):
    ultralytics = pytest.importorskip("ultralytics.data")
    from ultralytics.data.utils import check_det_dataset

    roidb = {
        "detect": lambda: fd.build_roidb(**sources, out=tmp_path / "store"),
        "segment": lambda: shapes,
        "pose": lambda: faces,
        "obb": lambda: write_faces(tmp_path / "faces", keypoints=False),
    }[task]()
    roidb[:5].export(tmp_path / "out", "yolo", val=roidb[5:])
    data = check_det_dataset(tmp_path / "out/data.yaml", autodownload=False)
    labels = ultralytics.YOLODataset(img_path=data["train"], data=data, task=task, augment=False).labels
    assert list(data["names"].values()) == roidb.class_names[1:]
    for found, record in zip(labels, roidb[:5], strict=True):
        size = record.width, record.height
        assert (found["cls"].ravel() + 1).tolist() == record.gt_labels.tolist()
        np.testing.assert_allclose(found["bboxes"][:, :2] * size, record.gt_boxes.reshape(-1, 2, 2).mean(1), atol=1)
        if task == "pose":
            np.testing.assert_allclose(found["keypoints"] * (*size, 1), record.gt_keypoints, atol=1e-3)


ODD_NAMES = ["=1+1", "+a", "-b", "@c", "'=d", "a,b", 'say "hi"', "<b>&", "no", "1e3", "猫", "a;=2", "x: y"]


@pytest.mark.parametrize("format", FORMATS)
def test_odd_names_read_back_as_they_were(build, format, tmp_path):
    rows = [{"bbox": [5 * id, 5, 4, 4], "category_id": id} for id in range(len(ODD_NAMES))]
    roidb = build(coco_of(*rows, categories=[{"id": id, "name": name} for id, name in enumerate(ODD_NAMES)]))
    assert_same_objects(roidb, read_back(roidb, format, tmp_path)[0])


def test_no_cell_is_a_formula(build, tmp_path):
    blank(tmp_path / "images/=cmd.png")
    dataset = coco_of([1, 1, 9, 9], categories=[{"id": 1, "name": '=HYPERLINK("x")'}])
    dataset["images"][0] |= {"file_name": "=cmd.png", "id": "@sum"}
    dataset["annotations"][0]["image_id"] = "@sum"
    build(dataset).export(tmp_path / "boxes.csv", "csv")
    (row,) = csv.DictReader((tmp_path / "boxes.csv").read_text().splitlines())
    assert (row["filename"], row["class"], row["image_id"]) == ("'=cmd.png", '\'=HYPERLINK("x")', "'@sum")
    again = fd.build_roidb(tmp_path / "boxes.csv", tmp_path / "images", out=tmp_path / "again")
    assert (again[0].image_id, again.class_names[1]) == ("@sum", '=HYPERLINK("x")')


@pytest.mark.parametrize("format", FORMATS)
def test_ids_and_names_never_lead_outside_or_collide(build, format, tmp_path):
    files, ids = ["a.png", "x/a.png", "y/A.png", "z/a.jpg"], ["../../up", "/abs", "Same", "same"]
    dataset = coco_listing(files)
    for number, (file, id) in enumerate(zip(files, ids)):
        blank(tmp_path / "images" / file, colour=(60 * number,) * 3)
        dataset["images"][number]["id"] = dataset["annotations"][number]["image_id"] = id
    roidb = build(dataset)
    before = set(tmp_path.rglob("*"))
    roidb.export(folder := tmp_path / "deep/er/out", format)
    assert all(folder in path.parents for path in set(tmp_path.rglob("*")) - before if path.is_file())
    again = fd.build_roidb(folder, split="train", out=tmp_path / "again")
    assert sorted(again.image(index).mean() for index in range(4)) == [0, 60, 120, 180]


def test_pictures_come_out_of_an_archive_and_links_lead_to_loose_ones(sources, roidb, tmp_path):
    zipped = packed(sources["images"], tmp_path / "images.zip")
    fd.build_roidb(sources["annotations"], zipped, out=tmp_path / "store").export(tmp_path / "a", "voc", link=True)
    assert (tmp_path / "a/JPEGImages/1.png").read_bytes() == (sources["images"] / "1.png").read_bytes()
    roidb.export(tmp_path / "b", "voc", link=True)
    assert (tmp_path / "b/JPEGImages/1.png").readlink() == sources["images"] / "1.png"


def test_a_source_is_never_replaced(own_sources, tmp_path):
    roidb = fd.build_roidb(**own_sources, out=tmp_path / "store")
    (tmp_path / "alias.json").symlink_to(own_sources["annotations"])
    os.link(own_sources["annotations"], tmp_path / "hard.json")
    write(tmp_path / "notes/mine.txt", "mine")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for name in ("own/coco.json", "alias.json", "hard.json", "own", "own/images", "store", "notes", "notes/mine.txt"):
        with pytest.raises(ValueError, match="left alone"):
            roidb.export(tmp_path / name, "coco")
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_an_export_replaces_only_an_untouched_one_that_it_was_not_read_from(roidb, tmp_path):
    roidb.export(folder := tmp_path / "out", "voc")
    roidb[:2].export(folder, "yolo")
    assert sorted(path.name for path in folder.glob("[!.]*")) == ["data.yaml", "images", "labels"]
    with pytest.raises(ValueError, match="holds an input"):
        fd.build_roidb(folder, split="train", out=tmp_path / "store").export(folder, "coco")
    write(folder / "labels/train/1.txt", "0 .5 .5 .1 .1")
    with pytest.raises(ValueError, match="not empty"):
        roidb.export(folder, "yolo")


def test_a_failed_export_leaves_the_earlier_one(own_sources, tmp_path):
    roidb = fd.build_roidb(**own_sources, out=tmp_path / "store")
    roidb.export(folder := tmp_path / "exports/out", "coco")
    (own_sources["images"] / "5.png").unlink()
    with pytest.raises(fd.DataError, match=r"5\.png"):
        roidb.export(folder, "yolo")
    assert os.listdir(folder.parent) == ["out"]
    assert len(os.listdir(folder / "train")) == 7


def test_the_command_writes_a_configs_splits(cli, sources, tmp_path):
    config = write(tmp_path / "a.yaml", json.dumps({"train": sources, "holdout": {"fraction": 0.3}}, default=str))
    printed = cli("export", config, "--masks", format="yolo", to=tmp_path / "out")
    assert "Wrote 4 train images and 3 val images" in printed
    assert "yolo cannot hold category ids" in printed
    assert yaml.safe_load((tmp_path / "out/data.yaml").read_text())["val"] == "images/val"
    _, val = fd.create_loaders(config)
    assert {path.stem for path in (tmp_path / "out/labels/val").iterdir()} == {
        str(record.image_id) for record in val.sampler.roidb
    }
    assert "left alone" in cli("export", config, only="val", format="coco", to=sources["annotations"], status=1)
