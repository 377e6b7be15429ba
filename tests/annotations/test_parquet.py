"""Hugging Face's Parquet shards."""

import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet
from support import NOISE, batches, counted, encoded, pixels_of, write

import frcnn_data as fd

NAMES = {"_type": "ClassLabel", "names": ["zebra", "ant", "moth"]}
PICTURE = {"bytes": encoded(NOISE, "PNG"), "path": None}
CORNERS = [[0, 0, 30, 20], [90, 60, 128, 96], [50, 10, 60, 90]]
LAYOUTS = {
    "xyxy": CORNERS,
    "xywh": [[x, y, right - x, bottom - y] for x, y, right, bottom in CORNERS],
    "cxcywh": [[(x + right) / 2, (y + bottom) / 2, right - x, bottom - y] for x, y, right, bottom in CORNERS],
}


def shard(path, rows, features=None, **options):
    table = pa.Table.from_pylist(rows)
    if features:
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    parquet.write_table(table, path, **options)
    return path


def built(tmp_path, rows, features=None, **settings):
    return fd.build_roidb(shard(tmp_path / "a.parquet", rows, features), out=tmp_path / "store", **settings)


def rows_of(roidb):
    for record in roidb:
        with open(record.path, "rb") as file:
            picture = {"bytes": file.read(), "path": record.path}
        objects = {"bbox": record.gt_boxes.tolist(), "category": (record.gt_labels - 1).tolist()}
        yield {"image_id": record.image_id, "image": picture, "objects": objects}


def test_shards_give_what_the_same_set_gives_as_coco(sources, roidb, tmp_path, web):
    rows, features = list(rows_of(roidb)), {"objects": {"category": {"feature": NAMES}}}
    for number, part in enumerate((rows[:3], rows[3:])):
        shard(tmp_path / f"set/data/train-0000{number}-of-00002.parquet", part, features, row_group_size=2)
    shard(tmp_path / "set/data/validation-00000-of-00001.parquet", rows[:1], features)
    expected = [batch.images.numpy().tobytes() for batch in batches(fd.RoiSampler(roidb, scales=40))]
    for place, split in [(tmp_path / "set/data/train-*.parquet", None), (tmp_path / "set", "train")] + [
        (f"{web.url}/set/data/train-{{00000..00001}}-of-00002.parquet", None)
    ]:
        found = fd.build_roidb(place, proposals=sources["proposals"], split=split, out=tmp_path / "store")
        assert [
            batch.images.numpy().tobytes() for batch in batches(fd.RoiSampler(found, scales=40), workers=2)
        ] == expected
        for own, other in zip(found, roidb, strict=True):
            assert own.image_id == other.image_id
            for name in ("gt_boxes", "gt_labels", "proposals"):
                assert np.array_equal(getattr(own, name), getattr(other, name))
    assert len(fd.build_roidb(tmp_path / "set", split="val", out=tmp_path / "store")) == 1


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"objects": {"bbox": CORNERS, "category": [2, 0, 2]}}, {"objects": {"feature": {"category": NAMES}}}),
        ({"objects": {"bbox": CORNERS, "label": [2, 0, 2]}}, {"objects": {"label": {"feature": NAMES}}}),
        (
            {"things": [{"bbox": box, "category": n} for box, n in zip(CORNERS, [2, 0, 2])]},
            {"things": [{"category": NAMES}]},
        ),
        ({"bboxes": CORNERS, "labels": [2, 0, 2]}, {"labels": {"feature": NAMES}}),
    ],
)
def test_each_way_to_hold_objects_and_names(tmp_path, columns, features):
    roidb = built(tmp_path, [{"image": PICTURE, **columns}, {"image": PICTURE}], features)
    assert roidb.class_names[1:] == NAMES["names"]
    assert (roidb[0].gt_boxes.tolist(), roidb[0].gt_labels.tolist(), len(roidb[1].gt_boxes)) == (CORNERS, [3, 1, 3], 0)
    assert (pixels_of(roidb) == NOISE).all()


@pytest.mark.parametrize(
    ("values", "names", "labels"),
    [([10, 2, 10], ["2", "10"], [2, 1, 2]), (["b", "a", "b"], ["a", "b"], [2, 1, 2]), ([3, -1, None], ["3"], [1])],
)
def test_classes_without_names(tmp_path, values, names, labels):
    roidb = built(tmp_path, [{"image": PICTURE, "objects": {"bbox": CORNERS, "category": values}}], box_format="xyxy")
    assert (roidb.class_names[1:], roidb[0].gt_labels.tolist()) == (names, labels)
    assert counted(roidb).get("objects without a class, dropped", 0) == 3 - len(labels)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_one_reading_that_fits_the_frames_is_taken(tmp_path, layout):
    roidb = built(tmp_path, [{"image": PICTURE, "objects": {"bbox": LAYOUTS[layout], "category": [0] * 3}}])
    assert roidb[0].gt_boxes.tolist() == CORNERS


def test_areas_settle_it_and_otherwise_the_error_asks(tmp_path):
    def boxes(area=None, **settings):
        objects = {"bbox": [[10, 10, 30, 40]], "category": [0], "area": [area]}
        return built(tmp_path, [{"image": PICTURE, "objects": objects}], **settings)[0].gt_boxes.tolist()

    assert boxes(600) == boxes(box_format="xyxy") == [[10, 10, 30, 40]]
    assert boxes(1200) == boxes(900) == [[10, 10, 40, 50]]  # a mask may be smaller than its box, but not larger
    for area in (None, 300):
        with pytest.raises(fd.DataError, match="a.parquet does not say .* xywh and as xyxy. Set box_format"):
            boxes(area)


def test_crowds_and_polygons(tmp_path):
    objects = {
        "bbox": CORNERS[:2],
        "category": [0, 0],
        "iscrowd": [False, True],
        "segmentation": [[[0, 0, 30, 0, 30, 20, 0, 20]], []],
    }
    roidb = built(tmp_path, [{"image": PICTURE, "objects": objects}], masks=True)
    assert roidb[0].crowd_boxes.tolist() == CORNERS[1:2]
    assert batches(fd.ImageSampler(roidb, scales=None, targets=fd.InstanceMasks()))[0].gt_masks[0].sum() == 600


def test_names_that_repeat_or_lead_out_are_only_names(tmp_path):
    rows = [{"image": {"bytes": encoded(NOISE + n, "PNG"), "path": "../../a.jpg"}} for n in np.uint8([0, 1])]
    roidb = built(tmp_path, rows)
    assert [(pixels_of(roidb[row:]) == NOISE + np.uint8(row)).all() for row in range(2)] == [True, True]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "store"]


def test_pictures_that_the_shards_only_name(tmp_path):
    write(tmp_path / "photos/a.png", PICTURE["bytes"])
    rows = [{"image": {"bytes": None, "path": "a.png"}}]
    assert (pixels_of(built(tmp_path, rows, images=tmp_path / "photos")) == NOISE).all()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": PICTURE, "objects": {"where": CORNERS}}, "objects have no `bbox`.*where"),
        ({"text": "a"}, "no column of this table"),
        ({"left": PICTURE, "right": PICTURE}, "several columns of pictures"),
        (
            {"image": PICTURE, "objects": {"bbox": [[1, 2, 3]], "category": [0]}},
            r"row 0\): the box .* not four numbers",
        ),
        ({"image": PICTURE, "objects": {"bbox": CORNERS, "category": [0]}}, "not as many of category"),
        ({"image": PICTURE, "objects": {"bbox": CORNERS}}, "is a `category`"),
        ({"image": PICTURE, "objects": {"bbox": CORNERS, "category": [0, 1, 7]}}, "the class 7, but only 3 names"),
        ({"image": PICTURE, "objects": {"bbox": [[0.1, 0.1, 0.5, 0.5]], "category": [0]}}, "fractions"),
        ({"image": {"bytes": b"no picture", "path": "a.jpg"}}, "a.jpg is not a readable image"),
    ],
)
def test_what_is_wrong_is_named(tmp_path, row, message):
    with pytest.raises(fd.DataError, match=f"a.parquet.*{message}"):
        built(tmp_path, [row], {"objects": {"category": NAMES}})


def test_a_shard_that_is_cut_short_and_a_row_without_a_picture(tmp_path):
    rows = [{"image": PICTURE}, {"image": None}]
    with pytest.raises(fd.DataError, match="holds no picture"):
        built(tmp_path, rows)
    assert len(built(tmp_path, rows, missing_images="skip")) == 1
    cut = write(tmp_path / "b.parquet", (tmp_path / "a.parquet").read_bytes()[:-20])
    with pytest.raises(fd.DataError, match="b.parquet is a damaged or incomplete Parquet file"):
        fd.build_roidb(cut, out=tmp_path / "store")


def test_labelled_images_keep_the_shards_class_order(tmp_path):
    rows = [{"img": {"bytes": encoded(NOISE + np.uint8(n), "PNG")}, "label": n} for n in (2, 0, 2)]
    path = shard(tmp_path / "train-0.parquet", rows, {"label": NAMES})
    data = fd.ImageFolder(tmp_path / "train-*.parquet", out=tmp_path / "kept")
    images, labels = data.index(range(3))
    assert (data.class_names, labels.tolist()) == (NAMES["names"], [2, 0, 2])
    assert np.array_equal(images[0].transpose(1, 2, 0), NOISE + np.uint8(2))
    assert fd.ImageFolder(path, classes=["moth", "zebra"]).index(range(3))[1].tolist() == [0, 1, 0]
    assert [record.image_labels.tolist() for record in fd.build_roidb(path, out=tmp_path / "store")] == [[3], [1], [3]]
    config = write(
        tmp_path / "run.yaml", "train: {root: train-*.parquet}\nsampler: {type: ShuffledSampler, batch_size: 3}"
    )
    assert sorted(next(iter(fd.create_loaders(config)[0])).targets.tolist()) == [0, 2, 2]


def test_shards_that_name_their_classes_differently_are_refused(tmp_path):
    for name, names in (("a", ["cat", "dog"]), ("b", ["dog", "cat"])):
        shard(tmp_path / f"{name}.parquet", [{"image": PICTURE, "label": 0}], {"label": {"names": names}})
    with pytest.raises(fd.DataError, match="a and b name their classes differently"):
        fd.ImageFolder(tmp_path / "*.parquet")


def test_a_split_is_its_own_shards_alone(tmp_path):
    names = [
        "train_0",
        "train_1",
        "train_val_0",
        "full/test-00000-of-00001",
        "tiny/test-00000-of-00001",
        "val/0",
        "val/1",
    ]
    for power, name in enumerate(names):
        shard(tmp_path / f"set/{name}.parquet", [{"image": PICTURE}] * 2**power)
    counts = {"train": 3, "train_val": 4, "full/test": 8, "val": 96}
    assert {
        split: len(fd.build_roidb(tmp_path / "set", split=split, out=tmp_path / "store")) for split in counts
    } == counts
    with pytest.raises(ValueError, match="full/test.*tiny/test"):
        fd.build_roidb(tmp_path / "set", split="test", out=tmp_path / "store")
