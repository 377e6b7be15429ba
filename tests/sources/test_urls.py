"""Web servers and buckets: the same data, few requests, no secrets, and outages that are told from bad images."""

import json
import logging
import os
import pickle
import shutil
import threading
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import servers
import torch
from support import (
    batches,
    blank,
    by_image,
    coco_listing,
    contents,
    packed,
    pixels_of,
    run_python,
    stream,
    write,
    write_flat_images,
)

import frcnn_data as fd
from frcnn_data.cli.main import main
from frcnn_data.sources.client import Client


def places(url):
    return {"annotations": f"{url}/coco.json", "images": f"{url}/images", "proposals": f"{url}/proposals.pkl"}


@pytest.fixture(params=["http", "s3"])
def publish(request, tmp_path):
    """Gives the URL of a folder under `tmp_path`, as it is now."""
    if request.param == "http":
        web = request.getfixturevalue("web")
        return lambda folder: f"{web.url}/{folder.relative_to(tmp_path)}"
    minio = request.getfixturevalue("minio")
    return lambda folder: minio.upload(folder, f"{tmp_path.name}/{folder.relative_to(tmp_path)}")


def test_everything_may_be_a_url(publish, own_sources, roidb, tmp_path):
    found = fd.build_roidb(**places(url := publish(tmp_path / "own")), masks=True, out=tmp_path / "store")
    assert found[0].path == f"{url}/images/1.png"
    assert found.fingerprint == roidb.fingerprint
    assert stream(found, 2, workers=2) == stream(roidb, 2)
    assert stream(fd.open_roidb(roidb.path, images=f"{url}/images/"), workers=2, processes=True) == stream(roidb)
    assert [len(side) for side in found.split(0.5)] == [3, 4]
    with pytest.raises(fd.SourceError, match="forked process"):
        stream(found, workers=1, processes="fork")


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tar.gz"])
def test_archives_at_a_url(publish, sources, roidb, tmp_path, name):
    files = sorted(sources["images"].iterdir())
    for number in range(2):
        packed(sources["images"], tmp_path / f"shards/{number}{name}", files=files[number::2])
    url = publish(tmp_path / "shards")
    images = f"{url}/{'*' if url.startswith('s3') else '{0..1}'}{name}"
    assert stream(fd.build_roidb(**sources | {"images": images}, out=tmp_path / "store"), workers=2) == stream(roidb)


def test_names_that_a_url_must_escape(publish, tmp_path):
    names = ["a b.png", "50%.png", "a%20b.png", "#1+2.png", "wh?t.png", "café [x].png"]
    for level, name in enumerate(names):
        blank(tmp_path / "odd" / name, colour=(level,) * 3)
    roidb = fd.build_roidb(coco_listing(names), publish(tmp_path / "odd"), out=tmp_path / "store")
    assert [pixels_of(roidb[row:])[0, 0, 0] for row in range(6)] == list(range(6))


def test_a_changed_object_makes_the_store_stale(publish, tmp_path):
    def built():
        url = publish(tmp_path / "set")
        return fd.build_roidb(f"{url}/tags.json", url, out=tmp_path / "store")

    blank(tmp_path / "set/a.png", (30, 20))
    write(tmp_path / "set/tags.json", '{"a.png": ["cat"]}')
    first = built()
    assert built().columns.version == first.columns.version
    write(tmp_path / "set/tags.json", '{"a.png": ["dog"]}')
    assert built().class_names[1:] == ["dog"]
    blank(tmp_path / "set/a.png", (20, 30))
    assert built().size(0) == (20, 30)


def test_a_plain_server_without_ranges_or_etags(web, own_sources, roidb, tmp_path):
    web.has_ranges = web.has_etags = False
    assert stream(fd.build_roidb(**places(f"{web.url}/own"), out=tmp_path / "store")) == stream(roidb)
    archive = packed(own_sources["images"], tmp_path / "a.zip")
    os.utime(archive, (1e9, 1e9))
    found = fd.build_roidb(**own_sources | {"images": f"{web.url}/a.zip"}, out=tmp_path / "store")
    web.taken("GET")
    assert stream(found) == stream(roidb)
    assert web.taken("GET") == []
    for name in ("cat", "dog"):  # within one second, and at one size
        write(tmp_path / "own/images/tags.json", json.dumps({"1.png": [name]}))
        assert fd.build_roidb(f"{web.url}/own/images/tags.json", out=tmp_path / "store").class_names[1:] == [name]


def test_a_web_server_is_asked_after_many_images_at_once(web, tmp_path):
    local = write_flat_images(tmp_path, 60)
    (tmp_path / "images/7.png").unlink()
    web.delay = 0.05
    listed = coco_listing([f"{id}.png" for id in range(60)], (0, 0))
    roidb = fd.build_roidb(listed, f"{web.url}/images", missing_images="skip", out=tmp_path / "remote")
    assert (len(roidb), roidb.size(0)) == (59, local.size(0))
    assert web.most_busy >= 16
    with pytest.raises(fd.DataError, match="HTTP has no listing"):
        fd.build_roidb(images=f"{web.url}/images", out=tmp_path / "remote")


@pytest.fixture
def calls(monkeypatch):
    counts = Counter()
    for name in ("get", "head", "list"):
        method = getattr(Client, name)
        monkeypatch.setattr(
            Client, name, lambda *words, name=name, method=method: counts.update([name]) or method(*words)
        )
    return counts


def test_a_bucket_is_listed_rather_than_asked_after_each_image(minio, calls, tmp_path):
    write_flat_images(tmp_path / "set", 60, suffix="jpg")
    write(tmp_path / "set/coco.json", json.dumps(coco_listing([f"{id}.jpg" for id in range(60)], (40, 40))))
    url = minio.upload(tmp_path / "set", "listed")
    for _ in range(2):
        calls.clear()
        assert len(fd.build_roidb(f"{url}/coco.json", f"{url}/images", out=tmp_path / "store")) == 60
        assert calls["list"] == 1
        assert calls["head"] + calls["get"] < 10
    minio.bucket().delete("listed/images/7.jpg")
    with pytest.raises(fd.DataError, match="s3://data/listed/images/7.jpg is missing"):
        fd.build_roidb(f"{url}/coco.json", f"{url}/images", out=tmp_path / "store")


def test_folders_of_labels_in_a_bucket(minio, real, class_folders, tmp_path):
    for name, split in (("bccd", "test"), ("yolo16", "train")):
        expected = fd.build_roidb(real / name, split=split, out=tmp_path / "local")
        url = minio.upload(real / name, name)
        found = fd.build_roidb(url, split=split, out=tmp_path / name)
        assert found.fingerprint == expected.fingerprint
        assert (pixels_of(found) == pixels_of(expected)).all()
        assert fd.build_roidb(url, split=split, out=tmp_path / name).columns.version == found.columns.version


def test_labelled_images_and_patches_in_a_bucket(minio, class_folders, sources, roidb):
    own, other = (
        fd.ShuffledSampler(fd.ImageFolder(root).transform(fd.Stretch(9)), 3)
        for root in (minio.upload(class_folders, "pets"), class_folders)
    )
    assert list(map(contents, batches(own, workers=2))) == list(map(contents, batches(other)))
    remote = fd.open_roidb(roidb.path, images=minio.upload(sources["images"], "patches"))
    own, other = (fd.PatchSampler(data, 4, 16) for data in (remote, roidb))
    assert list(map(contents, batches(own, workers=2))) == list(map(contents, batches(other)))


@pytest.fixture
def served(web, tmp_path):
    local = write_flat_images(tmp_path, 60)
    return fd.open_roidb(local.path, images=f"{web.url}/images"), local


@pytest.mark.parametrize("fault", [503, 429, "hang up", "cut"])
def test_passing_failures_are_retried(web, served, fault):
    tries = Counter()
    web.fault = lambda name: tries.update([name]) or (fault if tries[name] <= 2 else None)
    assert stream(served[0], workers=2) == stream(served[1])


def test_a_request_that_hangs_is_made_again(web, served, monkeypatch):
    monkeypatch.setattr("frcnn_data.sources.client._READ_SECONDS", 0.3)
    tries = Counter()
    web.fault = lambda name: tries.update([name]) or time.sleep(2 * (name == "images/3.png" and tries[name] == 1))
    assert stream(served[0], workers=2) == stream(served[1])
    assert tries["images/3.png"] >= 2


@pytest.mark.parametrize("fault", [503, 403, "hang up", "cut"])
@pytest.mark.parametrize("train", [True, False])
def test_a_lasting_failure_is_an_error_at_its_own_step_and_is_never_replaced(web, served, fault, train):
    sampler, local = (fd.ImageSampler(roidb, train=train, scales=8) for roidb in served)
    expected = batches(local)
    bad = expected[20].indices[1]
    web.fault = lambda name: fault if name == f"images/{bad}.png" else None
    loader, seen = fd.Loader(sampler, unreadable="replace"), []
    with pytest.raises(fd.SourceError, match=f"{web.url}/images/{bad}.png cannot be read"):
        seen.extend(loader)
    assert len(seen) == 20
    web.fault = lambda name: None
    loader.load_state_dict(loader.state_dict())
    assert list(map(contents, [*seen, *loader])) == list(map(contents, expected))


@pytest.mark.parametrize(
    "name", ["404 Not Found.png", "NoSuchBucket.png", "Content-Length.png", "status code: 404.png"]
)
def test_a_name_cannot_make_an_outage_look_like_something_else(web, tmp_path, name):
    blank(tmp_path / "odd" / name)
    roidb = fd.build_roidb(coco_listing([name]), f"{web.url}/odd", out=tmp_path / "store")
    web.fault = lambda name: "hang up"
    with pytest.raises(fd.SourceError, match="the connection fails"):
        pixels_of(roidb)


def test_a_missing_object_is_an_unreadable_image(served, tmp_path):
    (tmp_path / "images/7.png").unlink()
    with pytest.raises(fd.ImageError, match="http.*/7.png cannot be read: No such object"):
        stream(served[0])
    assert stream(served[0], unreadable="replace") == stream(served[1], unreadable="replace")


def test_an_outage_during_a_build_skips_no_image(web, served, tmp_path):
    web.fault = lambda name: 500 if name == "images/7.png" else None
    for size in ((40, 40), (0, 0)):
        with pytest.raises(fd.SourceError, match="7.png"):
            listed = coco_listing([f"{id}.png" for id in range(9)], size)
            fd.build_roidb(listed, f"{web.url}/images", missing_images="skip", out=tmp_path / "remote")


@pytest.mark.parametrize(
    "url",
    [
        "https://me:SECRET@127.0.0.1/a",
        "http://me:a/SECRET@127.0.0.1/a",
        "http://127.0.0.1/a.json?sig=SECRET",
        "s3://SECRET@data/a",
    ],
)
def test_a_url_that_holds_a_secret_is_refused_without_repeating_it(url, tmp_path, capsys):
    with pytest.raises(ValueError, match="password or a query") as caught:
        fd.build_roidb(images=url, out=tmp_path / "store")
    assert main(["check", f"--images={url}"]) == 1
    assert "SECRET" not in str(caught.value) + capsys.readouterr().err


def test_credentials_reach_no_store_state_log_or_error(minio, own_sources, tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    url = minio.upload(tmp_path / "own", "secrets")
    roidb = fd.build_roidb(**places(url), out=tmp_path / "store")
    loader = fd.Loader(fd.RoiSampler(roidb), cache=fd.PixelCache(tmp_path / "store/pixels", 1))
    text = repr([list(loader), loader, loader.state_dict(), pickle.dumps(loader)])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testpassword-wrong")
    with pytest.raises(fd.SourceError, match="access was denied") as caught:
        stream(fd.open_roidb(roidb.path), unreadable="replace")
    assert caught.value.__context__ is None
    text += "".join(traceback.format_exception(caught.value)) + caplog.text
    text += "".join(file.read_text("latin-1") for file in (tmp_path / "store").rglob("*") if file.is_file())
    assert servers.USER not in text
    assert servers.PASSWORD not in text


def test_a_missing_bucket_and_an_unknown_scheme_are_named(minio, roidb, tmp_path):
    with pytest.raises(fd.SourceError, match="no such bucket"):
        stream(fd.open_roidb(roidb.path, images="s3://nothing/images"), unreadable="replace")
    with pytest.raises(fd.DataError, match="s3://data/nothing.* does not exist"):
        fd.build_roidb(images="s3://data/nothing", out=tmp_path / "store")
    with pytest.raises(ValueError, match="cannot start with ftp://"):
        fd.build_roidb(images="ftp://127.0.0.1/a", out=tmp_path / "store")
    with pytest.raises(ValueError, match="out must be a local path"):
        fd.build_roidb(images=tmp_path, out="s3://data/store")


def test_configs_and_commands_take_urls(publish, own_sources, tmp_path, capsys):
    config = write(
        tmp_path / "run.yaml", json.dumps({"train": places(publish(tmp_path / "own")), "sampler": {"scales": 40}})
    )
    assert main(["check", str(config)]) == 0
    assert main(["propose", str(config), f"--out={tmp_path / 'made'}", "--method=support:brightest", "--name=x"]) == 0
    train, _ = fd.create_loaders(config, f"train.proposals={publish(tmp_path / 'made')}")
    assert train.sampler.roidb.proposal_counts.tolist() == [1] * 7


def test_the_stream_outlasts_a_server_that_is_killed_and_started_again(no_cloud, tmp_path, monkeypatch):
    if not shutil.which("minio"):
        pytest.skip("needs MinIO's server, `minio`, on the PATH")
    local = write_flat_images(tmp_path / "set", 60)
    (tmp_path / "server").mkdir()
    with servers.Minio(tmp_path / "server") as server:
        for name, value in (servers.keys_for(server.url) | {"FRCNN_RETRY_SECONDS": "60"}).items():
            monkeypatch.setenv(name, value)
        remote = fd.open_roidb(local.path, images=server.upload(tmp_path / "set/images", "images"))
        loader = fd.Loader(fd.ProposalSampler(remote, train=True, scales=40), unreadable="replace")
        found = list(map(contents, loader))
        server.__exit__()
        (restart := threading.Timer(1, server.__enter__)).start()
        found += [contents(batch) for _ in range(11) for batch in loader]  # further than it reads ahead
        restart.join()
    assert found == stream(local, 12)


NODE = """
import os, sys, torch, torch.distributed as dist, frcnn_data as fd
from support import batches, by_image
dist.init_process_group("gloo")
url, own = sys.argv[1], f"{sys.argv[2]}/node{os.environ['GROUP_RANK']}"
roidb = fd.build_roidb(f"{url}/coco.json", f"{url}/images", f"{url}/proposals.pkl", out=f"{own}/store")
sampler = fd.RoiSampler(roidb, images_per_batch=4, augment=fd.YoloRecipe(64))
found = batches(sampler, 3, workers=2, cache=fd.PixelCache(f"{own}/pixels", 1))
torch.save(list(map(by_image, found)), f"{sys.argv[2]}/{dist.get_rank()}.pt")
dist.barrier()
"""


def test_two_nodes_with_their_own_stores_and_caches_give_the_single_stream(minio, own_sources, roidb, tmp_path):
    script, port = write(tmp_path / "node.py", NODE), servers.free_port()
    launch = (
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        "--local-addr=127.0.0.1",
        f"--master-port={port}",
    )
    url = minio.upload(tmp_path / "own", "nodes")
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda node: run_python(*launch, f"--node-rank={node}", script, url, tmp_path), range(2)))
    ranks = [torch.load(tmp_path / f"{rank}.pt", weights_only=False) for rank in range(2)]
    expected = batches(fd.RoiSampler(roidb, images_per_batch=4, augment=fd.YoloRecipe(64)), 3)
    assert [first + second for first, second in zip(*ranks)] == list(map(by_image, expected))
    assert [len(list(tmp_path.glob(f"node{node}/pixels/*-*"))) for node in range(2)] == [7, 7]
