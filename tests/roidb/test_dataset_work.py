"""Selecting, splitting and summing up."""

import dataclasses
import json
import pickle
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from lxml import html
from support import COLOURS, batches, blank, coco_of, write

import frcnn_data as fd

CLASS_COUNTS = {"common": 100, "some": 30, "few": 10, "pair": 2}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    """20 videos of 6 frames. Each class is in as many frames as `CLASS_COUNTS` says."""
    folder, rng = tmp_path_factory.mktemp("videos"), np.random.default_rng(0)
    files = [f"video{number // 6}_{number % 6}.png" for number in range(120)]
    for number, file in enumerate(files):
        blank(folder / "images" / file, (20, 20), (number, 0, 0))
    box = {"xmin": 2, "ymin": 2, "xmax": 12, "ymax": 12}
    rows = [{"filename": file} for file in files]
    for name, count in CLASS_COUNTS.items():
        rows += [{"filename": file, "class": name} | box for file in rng.choice(files, count, replace=False).tolist()]

    return fd.build_roidb(rows, folder / "images", out=folder / "store")


def ids(roidb):
    return [record.image_id for record in roidb]


def shown(roidb):
    return Counter(roidb.class_names[label] for record in roidb for label in record.gt_labels)


def video_of(record):
    return Path(record.path).name.split("_")[0]


def test_select_by_id_keeps_the_order_given_and_the_proposals(roidb):
    chosen = roidb.select(ids=[5, "2", 5])
    assert ids(chosen) == [5, 2]
    assert np.array_equal(chosen[0].proposals, roidb[4].proposals)
    assert ids(roidb.select(np.array([3]))) == ids(roidb.select(3)) == [3]
    assert ids(pickle.loads(pickle.dumps(chosen))) == [5, 2]
    assert {id for batch in batches(fd.RoiSampler(chosen, scales=40)) for id in batch.image_ids} == {2, 5}


def test_select_by_class_keeps_the_images_that_show_any(videos):
    wanted = {videos.class_names.index(name) for name in ("few", "pair")}
    expected = [record.image_id for record in videos if wanted & set(record.gt_labels)]
    assert ids(videos.select(classes=["few", "pair"])) == ids(videos.select(classes=wanted)) == expected


def test_select_names_what_it_cannot_find(roidb):
    with pytest.raises(ValueError, match="99"):
        roidb.select(ids=[1, 99])
    with pytest.raises(ValueError, match="gren.*green"):
        roidb.select(classes="gren")


@pytest.mark.parametrize("seed", range(8))
def test_a_stratified_split_divides_each_class(videos, seed):
    train, val = videos.split(0.8, seed, stratify=True)
    assert (len(train), sorted(ids(train) + ids(val))) == (96, sorted(ids(videos)))
    assert shown(val)["pair"] == 1
    assert [shown(val)[name] for name in ("common", "some", "few")] == pytest.approx([20, 6, 2], abs=1)


@pytest.mark.parametrize("stratify", [False, True])
@pytest.mark.parametrize("group", [video_of, r"(video\d+)_"])
def test_a_group_stays_on_one_side(videos, group, stratify):
    vals = set()
    for seed in range(5):
        train, val = videos.split(0.75, seed, group, stratify)
        assert not set(map(video_of, train)) & set(map(video_of, val))
        assert (len(train), len(val)) == (90, 30)
        vals.add(tuple(ids(val)))
    assert len(vals) > 1


@pytest.mark.parametrize("settings", [{}, {"stratify": True}, {"group": video_of}])
def test_folds_validate_on_each_image_once(videos, settings):
    folds = videos.folds(5, seed=1, **settings)
    assert sorted(id for _, val in folds for id in ids(val)) == sorted(ids(videos))
    for train, val in folds:
        assert (len(val), sorted(ids(train) + ids(val))) == (24, sorted(ids(videos)))
        assert "group" not in settings or not set(map(video_of, train)) & set(map(video_of, val))
        assert "stratify" not in settings or shown(val)["few"] == 2
    assert ids(videos.folds(5, seed=1, **settings)[3][1]) == ids(folds[3][1])


def test_copies_of_a_file_stay_in_one_fold(videos, tmp_path):
    for index in range(24):
        shutil.copy(videos[index // 3].path, tmp_path / f"{index}.png")
    roidb = fd.build_roidb(images=tmp_path, out=tmp_path / "store")
    for train, val in roidb.folds(4) + [roidb.split(0.5, stratify=True)]:
        assert not {int(id) // 3 for id in ids(train)} & {int(id) // 3 for id in ids(val)}


def test_groups_that_cannot_be_divided_are_refused(videos):
    with pytest.raises(ValueError, match="matches nothing in 'video0_0.png'"):
        videos.split(0.5, group="clip")
    for divide in (lambda: videos.split(0.5, group="video"), lambda: videos.folds(21, group=video_of)):
        with pytest.raises((ValueError, fd.DataError), match="group"):
            divide()


def test_images_and_masks_agree(shapes):
    image, masks = shapes.image(3), shapes.masks(3)
    assert masks.dtype == bool
    for mask, label in zip(masks, shapes[3].gt_labels, strict=True):
        assert np.array_equal(mask, (image == COLOURS[label]).all(axis=2))
    image[:] = 0
    assert shapes.image(3).any()


def test_masks_must_have_been_asked_for(videos):
    with pytest.raises(ValueError, match="masks=True"):
        videos.masks(0)


def test_a_summary_counts_its_own_view(videos):
    summary = videos.summary()
    assert (summary.images, summary.objects, summary.objects_by_class) == (120, 142, CLASS_COUNTS)
    assert summary.empty_images == sum(not len(record.gt_boxes) for record in videos)
    assert summary.objects_by_size == {"small": 142, "medium": 0, "large": 0}
    assert json.loads(json.dumps(dataclasses.asdict(summary)))["widths"] == {"least": 20, "median": 20, "most": 20}
    assert str(summary).startswith("120 images, 142 objects of 4 classes")
    assert Counter(videos[:30].summary().objects_by_class) == shown(videos[:30])
    assert str(videos[:0].summary()).startswith("0 images")


def test_a_notebook_shows_pictures_and_names_as_text(build):
    name = "<script>alert(1)</script>\x1b"
    roidb = build(coco_of([1, 1, 9, 9], categories=[{"id": 1, "name": name}]))
    page = html.fromstring(roidb._repr_html_())
    assert [image.get("src")[:15] for image in page.iter("img")] == ["data:image/webp"]
    assert not list(page.iter("script"))
    assert "<script>alert(1)</script>\\x1b" in page.text_content()
    assert "\x1b" not in str(roidb.summary())


@pytest.fixture
def config(videos, tmp_path):
    videos.export(tmp_path / "boxes.csv", "csv")
    train = {"annotations": "boxes.csv", "images": str(Path(videos[0].path).parent)}
    return write(tmp_path / "a.yaml", json.dumps({"train": train, "sampler": {"type": "ImageSampler"}}))


def test_configs_select_and_divide_as_python_does(videos, config):
    def parts(*overrides):
        return [ids(loader.sampler.roidb) for loader in fd.create_loaders(config, *overrides) if loader]

    assert parts("train.select.classes=[few,pair]") == [ids(videos.select(classes=["few", "pair"]))]
    assert parts("train.select.ids=[video3_1,video0_0]") == [["video3_1", "video0_0"]]
    assert parts("holdout={fraction: 0.25, seed: 3, stratify: true}") == list(
        map(ids, videos.split(0.75, 3, None, True))
    )
    assert parts("holdout={folds: 4, fold: 2, group: 'video[0-9]+'}") == list(map(ids, videos.folds(4, 0, video_of)[2]))


@pytest.mark.parametrize(
    ("override", "words"),
    [
        ("holdout={folds: 4, fold: 4}", "from 0 to 3"),
        ("holdout={folds: 4, fraction: 0.1}", "without fraction"),
        ("holdout={fraction: 0.1, fold: 1}", "with holdout.folds"),
        ("train.select.clases=few", "classes"),
    ],
)
def test_bad_divisions_in_a_config(config, override, words):
    with pytest.raises(ValueError, match=words):
        fd.create_loaders(config, override)
