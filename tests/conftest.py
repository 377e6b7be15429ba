import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import servers
import torch
from PIL import Image
from support import blank, write_faces, write_rectangles, write_shapes

import frcnn_data as fd
from frcnn_data.cli.main import main

# No library may look for updates, models or its makers.
os.environ |= {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "YOLO_OFFLINE": "true",
    "HF_HUB_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def real():
    if not os.environ.get("FRCNN_TEST_DATA"):
        pytest.skip("FRCNN_TEST_DATA is not set")
    return Path(os.environ["FRCNN_TEST_DATA"])


@pytest.fixture(scope="session")
def coco_sources(real):
    return {
        "annotations": real / "coco100/annotations/instances_train2017.json",
        "images": real / "coco100/train2017",
        "proposals": real / "coco100/proposals/selective_search_train2017.pkl",
    }


@pytest.fixture(scope="session")
def coco(coco_sources, tmp_path_factory):
    return fd.build_roidb(**coco_sources, masks=True, out=tmp_path_factory.mktemp("coco"))


@pytest.fixture(scope="session")
def sources(tmp_path_factory):
    return write_rectangles(tmp_path_factory.mktemp("rectangles"))


@pytest.fixture(scope="session")
def roidb(sources, tmp_path_factory):
    return fd.build_roidb(**sources, masks=True, out=tmp_path_factory.mktemp("store"))


@pytest.fixture
def own_sources(tmp_path):
    """For tests that change them."""
    return write_rectangles(tmp_path / "own")


@pytest.fixture
def build(tmp_path):
    """`build_roidb` over a folder that holds a 100x100 `a.png`."""
    blank(tmp_path / "images/a.png")
    return lambda annotations, proposals=None, **settings: fd.build_roidb(
        annotations, proposals=proposals, **{"images": tmp_path / "images", "out": tmp_path / "store"} | settings
    )


@pytest.fixture(scope="session")
def class_folders(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("classes"), np.random.default_rng(0)
    for number in range(9):
        (folder := root / ("cat", "dog")[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (*rng.integers(30, 70, 2), 3), np.uint8)).save(folder / f"{number}.png")
    return root


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"))


@pytest.fixture(scope="session")
def faces(tmp_path_factory):
    return write_faces(tmp_path_factory.mktemp("faces"), masks=True)


@pytest.fixture(scope="session")
def people(real, tmp_path_factory):
    folder = real / "coco100"
    sources = "annotations/person_keypoints_val2017.json", "val2017", "proposals/selective_search_val2017.pkl"
    return fd.build_roidb(*(folder / name for name in sources), masks=True, out=tmp_path_factory.mktemp("people"))


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch):
    """Whatever a test does, a bucket's client has keys and an endpoint on this machine, and gives up soon."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    for name, value in (
        servers.keys_for(f"http://127.0.0.1:{servers.free_port()}") | {"FRCNN_RETRY_SECONDS": "1"}
    ).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def web(tmp_path):
    """An HTTP server for `tmp_path`."""
    with servers.Web(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("needs MinIO's server, `minio`, on the PATH")
    with servers.Minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def minio(minio_server, no_cloud, monkeypatch):
    for name, value in servers.keys_for(minio_server.url).items():
        monkeypatch.setenv(name, value)
    return minio_server


@pytest.fixture
def cli(capsys):
    """Runs the command, and returns what it printed."""

    def run(*words, status=0, **flags):
        assert main([*map(str, words), *(f"--{key}={value}" for key, value in flags.items())]) == status
        printed = capsys.readouterr()
        return printed.out or printed.err

    return run
