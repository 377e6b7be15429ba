import json
import shutil

import numpy as np
import pytest
from PIL import Image
from support import ROOT, blank, run_python, write, write_flat_images

import frcnn_data as fd
from frcnn_data.images.drawing import colour_of_label


def test_the_demo(cli, tmp_path):
    assert "Nothing would stop training" in cli("demo", out=tmp_path)
    colours = {colour for _, colour in Image.open(tmp_path / "batch_0.png").getcolors(1 << 24)}
    assert {(255, 255, 255), (110, 140, 190), (255, 0, 200)} <= colours and colours & set(
        map(colour_of_label, (1, 2, 3))
    )
    again = fd.build_roidb(
        tmp_path / "train.json", tmp_path / "train", tmp_path / "train_proposals.pkl", out=tmp_path / "again"
    )
    assert again.proposal_counts.min() > 100


def test_precompute_builds_what_python_opens(sources, tmp_path):
    flags = [f"--{key}={path}" for key, path in sources.items()]
    assert "7 images, 21 objects" in run_python(
        ROOT / "tools/precompute_roidb.py", *flags, "--out", tmp_path, "train.top_n=9"
    )
    version = fd.open_roidb(tmp_path).columns.version
    assert fd.build_roidb(**sources, top_n=9, out=tmp_path).columns.version == version and list(
        version.glob("moments*.json")
    )


def test_errors_have_no_traceback_and_no_control_characters(cli):
    assert cli("check", "a\x1b[2J.yaml", status=1).endswith(
        "a\\x1b[2J.yaml cannot be read: No such file or directory.\n"
    )
    assert "Give a config" in cli("bench", status=1)


def test_check_lists_every_problem(cli, own_sources, tmp_path):
    dataset, images = json.loads(own_sources["annotations"].read_text()), own_sources["images"]
    dataset["annotations"][0]["category_id"], dataset["annotations"][1]["bbox"][2] = 99, 0
    dataset["categories"][0]["name"] = "r\x1b[2Jd"
    own_sources["annotations"].write_text(json.dumps(dataset))
    (images / "2.png").unlink(), (images / "3.png").write_bytes(b"junk"), blank(images / "4.png", (5, 5))
    audit = json.loads(cli("check", "--json", **own_sources, status=1))["train"]
    expected = "category_id 99", "2.png is missing", "3.png is not a readable", "4.png is 5x5"
    assert all(part in error for part, error in zip(expected, audit["errors"], strict=True))
    assert (audit["findings"]["objects with an empty box, dropped"]["count"], audit["objects_by_class"]["blue"]) == (
        1,
        6,
    )
    assert "\x1b" not in cli("check", **own_sources, status=1)


def test_check_measures_quotas_coverage_and_shared_images(cli, own_sources, roidb, tmp_path):
    few = {record.image_id: record.gt_boxes[:1] for record in roidb}
    fd.build_roidb(**own_sources | {"proposals": few}, out=tmp_path / "few").save_proposals(own_sources["proposals"])
    blank(tmp_path / "val/new.png"), shutil.copy(roidb[2].path, tmp_path / "val/copy.png")
    audits = json.loads(cli("check", "--json", f"val.images={tmp_path / 'val'}", **own_sources))
    assert audits["ok"] and audits["train"]["quota_filled"] == {"foreground": 0.25, "background": 0}
    assert audits["train"]["findings"]["objects that no proposal covers at IoU 0.5"]["count"] == 14
    assert audits["val"]["findings"]["images that are also in train"]["count"] == 1


def test_recall_compares_sources(cli, sources, roidb, tmp_path):
    results = json.loads(
        cli("recall", "--json", "--proposals=selective_search", **sources, plot=tmp_path / "recall.png")
    )
    assert results[str(sources["proposals"])]["recall"] == fd.measure_recall(roidb).recall
    assert len(results) == 2 and np.std(Image.open(tmp_path / "recall.png")) > 0


def test_bench_reports_stages_and_workers(cli, sources):
    result = json.loads(cli("bench", "--json", "--seconds=0.1", "--step-ms=0.5", **sources))
    assert result["images_per_second"] > 0 and result["workers_needed"] == np.ceil(
        sum(result["stages_ms"].values()) / 0.5
    )


@pytest.mark.parametrize("kind", ["ProposalSampler", "PatchSampler", "ShuffledSampler"])
def test_show_draws_any_sampler(cli, sources, class_folders, tmp_path, kind):
    labelled = (
        f"train.root={class_folders}",
        "train.transform=[{type: CenterCrop, size: 20}, imagenet]",
        "sampler.batch_size=4",
    )
    words, flags = (labelled, {}) if kind == "ShuffledSampler" else ((), sources)
    cli("show", f"sampler.type={kind}", *words, **flags, to=tmp_path, batches=2)
    first, second = (np.asarray(Image.open(tmp_path / f"batch_{number}.png")) for number in range(2))
    assert first.std() > 20 and not np.array_equal(first, second)


@pytest.mark.parametrize("choice", [("--ids", "2"), ("--classes", "2"), ("--ids", "2", "--val")])
def test_show_picks_images_and_leaves_rois_out(cli, tmp_path, choice):
    write_flat_images(tmp_path, 4)
    dataset = fd.open_roidb(tmp_path / "store").to_coco().dataset
    data = {"annotations": str(write(tmp_path / "a.json", json.dumps(dataset))), "images": "images"}
    sampler = {"pick": "JitteredBoxes", "scales": 200}
    config = write(tmp_path / "a.yaml", json.dumps({"train": data, "val": data, "sampler": sampler}))

    def colours(*words):
        cli("show", config, *choice, *words, to=tmp_path / "shown", batches=1)
        counted = Image.open(tmp_path / "shown/batch_0.png").getcolors(1 << 24)
        return {colour for count, colour in counted if count > 300}

    plain = colours("--no-rois")
    assert {(10 + 4 * id,) * 3 for id in range(4)} & plain == {(18, 18, 18)} and colour_of_label(3) in plain
    assert (110, 140, 190) not in plain and ((110, 140, 190) in colours() or "--val" in choice)
    assert "which no image" in cli("show", config, "--ids", "9", to=tmp_path / "shown", status=1)


def test_show_picks_the_tiles_that_hold_a_class(cli, sources, tmp_path):
    words = "sampler.tiles={size: 24}", "val_sampler.images_per_batch=1", "holdout.fraction=0.3", "--val", "--no-rois"
    cli("show", *words, **sources, classes="blue", to=tmp_path, batches=3)
    assert len(paths := list(tmp_path.glob("batch_*.png"))) == 3
    for path in paths:
        assert (np.asarray(Image.open(path)) == colour_of_label(3)).all(axis=2).any()


def test_commands_see_a_config_as_training_does(cli, sources, tmp_path):
    config, data = tmp_path / "a.yaml", {key: str(path) for key, path in sources.items()}
    config.write_text(json.dumps({"train": data | {"classes": ["red"]}, "val": data}))
    (result,) = json.loads(
        cli("recall", config, "val.split=[2:]", "--val", "--json", proposals=data["proposals"])
    ).values()
    assert result["objects"] == 5
    for override in ("val_sampler.scales=0", "loader.workers=-1"):
        assert "must be a whole number" in cli("check", config, override, status=1)
    assert "another file" in cli("precompute", config, "--save-proposals", data["proposals"], status=1)
    cli("precompute", config, "val=null", "holdout.fraction=0.5", "--save-proposals", tmp_path / "all.pkl")
    assert fd.build_roidb(**sources | {"proposals": tmp_path / "all.pkl"}, out=tmp_path / "out").proposal_counts.all()


def test_check_makes_no_proposals_for_a_method_in_a_list(cli, sources, monkeypatch):
    monkeypatch.setattr("frcnn_data.proposals.generate.generate", None)
    audit = json.loads(cli("check", "--json", "--proposals=selective_search", **sources))
    assert audit["train"]["quota_filled"]["foreground"] == 1
