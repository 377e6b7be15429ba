import gzip
import json
import os

import numpy as np
import pytest
from support import DIGITS, ROOT, batches, contents, idx

import frcnn_data as fd
from frcnn_data.config.settings import read_settings

CONFIG = """\
train: &data
  annotations: own/coco.json
  images: own/images
  proposals: own/proposals.pkl
val:
  <<: *data
  split: "[5:]"
sampler:
  scales: [50]
"""


@pytest.fixture
def config(own_sources, tmp_path):
    (tmp_path / "run.yaml").write_text(CONFIG)
    return tmp_path / "run.yaml"


def test_a_config_gives_what_python_does(config, roidb):
    overrides = (
        "sampler.pick={type: IntegralHeads}",
        "sampler.pick.count=3",
        "sampler.augment=[ColorJitter]",
        "sampler.flip=1e-1",
    )
    train, val = fd.create_loaders(
        config, *overrides, "loader.seed=010", "sampler.scales.0=60", "sampler.box_stats=[10,10,5,5]"
    )
    sampler = fd.RoiSampler(
        roidb, scales=60, flip=0.1, pick=fd.IntegralHeads(3), augment=fd.ColorJitter(), box_stats=(10, 10, 5, 5)
    )
    assert list(map(contents, train)) == list(map(contents, batches(sampler, seed=10)))
    assert (len(val.sampler.roidb), val.sampler.box_stats, min(next(iter(val)).image_sizes[0])) == (
        2,
        sampler.box_stats,
        60,
    )
    assert train.sampler.roidb.path == config.parent / "cache/run/train"


def test_validation_takes_trainings_classes_or_a_holdout(config):
    assert fd.create_loaders(config, "train.classes=[blue]")[1].sampler.roidb.class_names[1:] == ["blue"]
    assert fd.create_loaders(config, "val=null")[1] is None
    train, val = fd.create_loaders(config, "val=null", "holdout.fraction=0.3")
    assert sorted(record.image_id for loader in (train, val) for record in loader.sampler.roidb) == list(range(1, 8))


def test_paths_in_overrides_are_relative_to_the_working_folder(config, monkeypatch):
    monkeypatch.chdir(config.parent / "own")
    arguments = read_settings(config, ["train.out=my store #1", "train.split=2007_01"]).data["train"].arguments
    assert (arguments["out"], arguments["split"]) == (os.path.abspath("my store #1"), "2007_01")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("loader.wokers=4", "loader.wokers is not a setting. Did you mean 'workers'"),
        ("samplr.flip=1", "Did you mean 'sampler'"),
        ("sampler.flip=0,5", "sampler.flip must be a number, not '0,5'"),
        ("sampler.max_size=1.5", "sampler.max_size must be a whole number"),
        ("sampler.pick={type: IntegralHead}", "Did you mean 'IntegralHeads'"),
        ("sampler.pick={type: IntegralHeads, count: 0}", "sampler.pick: count must be"),
        ("sampler.augment=os.system", "sampler.augment must be"),
        ("sampler.flip=2", "flip must be a number from 0 to 1"),
        ("sampler.scales.5=1", "cannot be set"),
        ('train.images="C:\\new"', "control character"),
        ("holdout.fraction=0.2", "holdout must be left out"),
        ("workers", "key=value"),
        ("loader.type=x", "loader.type is not a setting"),
        ("val.classes=[red]", "val.classes must be left out"),
        ("sampler={normalize: }", "sampler.normalize is empty"),
    ],
)
def test_mistakes_name_the_key(config, override, message):
    with pytest.raises(ValueError, match=message):
        fd.create_loaders(config, override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CONFIG + "  scales: [9]\n", "line 10: the key 'scales' appears twice"),
        (CONFIG.replace("  images", "\timages"), "line 3"),
        ("", "not a config"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &a [*a]", "nested"),
        ("a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40)), "expands"),
    ],
    ids=range(6),
)
def test_bad_yaml_names_the_file(config, text, message):
    config.write_text(text)
    with pytest.raises(fd.DataError, match=rf"run\.yaml.*{message}"):
        fd.create_loaders(config)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows(config, encoding):
    clean = read_settings(config, [])
    config.write_text(CONFIG.replace("own/", "own\\").replace("[50]", "['50.0']"), encoding, newline="\r\n")
    assert read_settings(config, []) == clean


@pytest.mark.parametrize("name", ["voc2007", "coco", "multipathnet", "bccd", "deepmask", "yolo", "rtdetr"])
def test_shipped_detection_configs_run(name, sources, tmp_path):
    data = {key: str(path) for key, path in sources.items()}
    places = [f"{split}={json.dumps(data | {'out': str(tmp_path / split)})}" for split in ("train", "val")]
    assert (
        read_settings(ROOT / f"configs/{name}.yaml", []).data["train"].arguments["out"].startswith(str(ROOT / "cache"))
    )
    train, val = (next(iter(loader)) for loader in fd.create_loaders(ROOT / f"configs/{name}.yaml", *places))
    assert (
        len(train.indices) == {"coco": 16, "yolo": 16, "rtdetr": 16, "multipathnet": 4, "deepmask": 32}.get(name, 2)
        and val.indices
    )


def test_shipped_imagenet_config_shares_trainings_statistics(class_folders, tmp_path):
    places = f"train.root={class_folders}", "val.root=null", f"pixel_stats.out={tmp_path}", "sampler.batch_size=4"
    train, val = fd.create_loaders(ROOT / "configs/imagenet.yaml", *places, "holdout.fraction=0.3")
    assert val.sampler.data.normalize == train.sampler.data.pixel_stats() != fd.ImageFolder(class_folders).pixel_stats()
    assert [batch.inputs.shape for loader in (train, val) for batch in loader] == [(4, 3, 224, 224), (3, 3, 224, 224)]


def test_shipped_mnist_config(tmp_path):
    (tmp_path / "images").write_bytes(gzip.compress(idx(DIGITS)))
    (tmp_path / "labels").write_bytes(idx(np.arange(12, dtype=np.uint8)))
    places = [f"{split}.{key}={tmp_path / key}" for split in ("train", "val") for key in ("images", "labels")]
    train, val = (
        next(iter(loader))
        for loader in fd.create_loaders(ROOT / "configs/mnist.yaml", *places, f"pixel_stats.out={tmp_path}")
    )
    assert train.inputs.shape == val.inputs.shape == (12, 1, 32, 32) and (train.inputs == 0).any()
    assert val.inputs[0, 0, 0, 0] == pytest.approx(-DIGITS.mean() / DIGITS.std())


def test_results_for_an_unlabelled_split_use_trainings_category_ids(config):
    val = fd.create_loaders(
        config, "train.classes=[blue, red]", "val={images: " + str(config.parent / "own/images") + "}"
    )[1]
    batch = next(iter(val))
    results = batch.coco_results([[[0, 0, 9, 9]]] * 2, [[1]] * 2, [[1], [2]])
    assert [result["category_id"] for result in results] == [3, 1]


def test_validation_cannot_have_levels_of_its_own(tmp_path):
    (tmp_path / "run.yaml").write_text("train: {images: a}\nval: {images: b, levels: [0, 900]}")
    with pytest.raises(ValueError, match=r"val\.levels must be left out"):
        fd.create_loaders(tmp_path / "run.yaml")
