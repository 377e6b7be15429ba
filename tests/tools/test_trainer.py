import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, run_python, torchrun

from frcnn_data.images.drawing import colour_of_label


@pytest.fixture
def command(sources, tmp_path):
    data = {key: str(path) for key, path in sources.items()} | {"split": "[:4]"}
    config = {"train": data, "val": data, "sampler": {"scales": [96], "rois_per_image": 32, "bg_iou": [0, 0.5]}}
    (tmp_path / "tiny.yaml").write_text(json.dumps(config))
    return ROOT / "tools/train_fast_rcnn.py", tmp_path / "tiny.yaml", "--weights=none"


def test_it_overfits_a_few_images_and_then_draws_on_one(command, sources, tmp_path):
    run_python(*command, "--epochs=80", "--evaluate-every=40", "--out", tmp_path / "run")
    metrics = json.loads((tmp_path / "run/metrics.json").read_text())
    assert metrics["regressed"]["AP50"] > 0.9 and metrics["regressed"]["AP"] > metrics["unregressed"]["AP"]
    photo = sources["images"] / "1.png"
    said = run_python(command[0], "--out", tmp_path / "run", "--detect", photo)
    drawn = np.asarray(Image.open(tmp_path / "run/detections/0_1.png"))
    assert "0_1.png" in said and drawn.shape == np.asarray(Image.open(photo)).shape
    assert all((drawn == colour_of_label(label)).all(axis=2).sum() > 40 for label in (1, 2, 3))


@pytest.mark.parametrize("launch", [run_python, torchrun])
def test_a_stopped_and_resumed_run_ends_with_the_same_weights(command, tmp_path, launch):
    said = [
        launch(*command, "sampler.pick=IntegralHeads", "--epochs=3", "--out", tmp_path / folder, *extra)
        for folder, *extra in (("whole",), ("parts", "--stop-after=3"), ("parts", "loader.workers=0"))
    ]
    assert [text.count("; unregressed AP") for text in said] == [3, 1, 2]
    assert said[1].count("Stopped at step 3 of 6") == said[2].count("at step 3 of 6") == 1
    whole, parts = (torch.load(tmp_path / folder / "checkpoint.pt") for folder in ("whole", "parts"))
    assert whole["step"] == parts["step"] == 6
    torch.testing.assert_close(parts["model"], whole["model"], atol=0, rtol=0)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_it_trains_in_half_precision(command, tmp_path, dtype):
    words = f"loader.dtype={dtype}", "sampler.scales=32", "--epochs=1", "--out", tmp_path / "run"
    loss = run_python(*command, *words).split("loss ")[1].split(",")[0]
    assert 0 < float(loss) < 99


def test_the_gpu_benchmark_runs_on_the_cpu():
    words = "--device=cpu", "--backbone=resnet18", "--dtype=float32", "--scale=32", "--seconds=0", "--workers=1"
    report = run_python(ROOT / "tools/benchmarks/gpu.py", *words, env={"FRCNN_TEST_DATA": ""})
    assert report.count("ms a step: already there") == 2


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_it_overfits_on_a_gpu_under_torchrun_with_a_restart(command, tmp_path, dtype):
    words = "loader.device=cuda", f"loader.dtype={dtype}", "--epochs=80", "--evaluate-every=80"
    words += "--out", tmp_path / "run"
    torchrun(*command, *words, "--stop-after=51", ranks=1)
    torchrun(*command, *words, ranks=1)
    assert json.loads((tmp_path / "run/metrics.json").read_text())["regressed"]["AP50"] > 0.9
