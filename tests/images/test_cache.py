"""The pixel cache saves decoding, keeps to its budget, and never shows."""

import errno
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from support import (
    NOISE,
    batches,
    coco_listing,
    contents,
    encoded,
    packed,
    run_python,
    stream,
    turned,
    write,
)

import frcnn_data as fd
from frcnn_data.cli.main import main
from frcnn_data.images import image as image_module


@pytest.fixture
def decodes(monkeypatch):
    seen, decode = [], image_module.decode
    monkeypatch.setattr(
        image_module, "decode", lambda data, header, name, *rest: seen.append(name) or decode(data, header, name, *rest)
    )
    return seen


def write_photos(folder, count=12):
    """JPEGs of 131 x 99 in every EXIF orientation, and every fourth a PNG."""
    for number in range(count):
        pixels = np.pad(NOISE, [(0, 3), (0, 3), (0, 0)]) + np.uint8(number % 256)
        data = encoded(pixels, "PNG" if number % 4 == 3 else "JPEG", exif=turned(number % 8 + 1))
        write(folder / f"images/{'ab'[number % 2]}/{number}.jpg", data)
    listed = coco_listing([f"{'ab'[number % 2]}/{number}.jpg" for number in range(count)], (0, 0))
    return fd.build_roidb(listed, folder / "images", out=folder / "store")


@pytest.fixture
def photos(tmp_path):
    return write_photos(tmp_path)


@pytest.fixture
def cache(tmp_path):
    return fd.PixelCache(tmp_path / "pixels", 1)


def entries(cache):
    return sorted(Path(cache.path).glob("*-*"))


def size_of(cache):
    return sum(entry.stat().st_size for entry in os.scandir(cache.path))


def brighten(sample, rng):
    sample.image += 1


def test_batches_are_the_same_off_cold_warm_and_full(photos, roidb, tmp_path, decodes):
    labelled = fd.ImageFolder(tmp_path / "images")
    samplers = [
        fd.ImageSampler(photos, train=True, scales=[10, 20, 40, 150]),
        fd.ImageSampler(photos, train=True, augment=fd.YoloRecipe(32, degrees=9)),
        fd.ImageSampler(photos, train=True, scales=None, augment=brighten),
        fd.PatchSampler(roidb, 4, 16),
        fd.ShuffledSampler(labelled.transform(fd.Scale(20), fd.RandomCrop(16)), 4),
        fd.ShuffledSampler(fd.ImageFolder(tmp_path / "images", gray=True).transform(fd.Stretch(20)), 4),
    ]
    for sampler in samplers:  # they share the folders
        expected = list(map(contents, batches(sampler, 3)))
        for name, gigabytes in [("small", 1e-4), ("small", 1e-4), ("large", 1), ("large", 1)]:
            decodes.clear()
            cache = fd.PixelCache(tmp_path / name, gigabytes)
            assert list(map(contents, batches(sampler, 3, cache=cache))) == expected
        assert not decodes
    assert 0.3e5 < size_of(fd.PixelCache(tmp_path / "small", 1)) <= 1e5


def test_pictures_are_kept_reduced_and_one_that_never_is_only_once(photos, cache):
    for scale in (24, 12):
        batches(fd.ImageSampler(photos, scales=scale), cache=cache)
    pixels = sorted((entry.stat().st_size - 64) // 3 for entry in entries(cache))
    assert pixels == [17 * 13] * 9 + [33 * 25] * 9 + [131 * 99] * 3


def test_processes_and_later_runs_share_it(photos, cache, decodes):
    expected = stream(photos)
    assert stream(photos, workers=2, processes="spawn", cache=cache) == expected
    decodes.clear()
    assert stream(fd.open_roidb(photos.path), cache=cache) == expected
    assert not decodes


@pytest.mark.parametrize("place", ["images", "a.zip", "a.tar", "web", "plain web", "web zip"])
def test_a_changed_image_is_decoded_again(tmp_path, cache, web, place, decodes):
    def put(pixels):
        file = write(tmp_path / "images/a.bmp", encoded(pixels, "BMP"))
        os.utime(file, (1e9, 1e9) if place == "images" else None)  # with the same size and date
        for name in ("a.zip", "a.tar"):
            packed(tmp_path / "images", tmp_path / name, method=0)

    put(NOISE)
    web.has_etags = place != "plain web"
    images = {"web": f"{web.url}/images", "plain web": f"{web.url}/images", "web zip": f"{web.url}/a.zip"}.get(
        place, tmp_path / place
    )
    roidb = fd.build_roidb(coco_listing(["a.bmp"], (128, 96)), images, out=tmp_path / "store")
    time.sleep(0.03)
    for pixels in (NOISE, 255 - NOISE):
        decodes.clear()
        for _ in range(2):
            (batch,) = batches(fd.ImageSampler(roidb, scales=None, normalize=None), cache=cache)
            assert np.array_equal(batch.images[0].permute(1, 2, 0), pixels)
        assert len(decodes) == 1
        put(255 - NOISE)
        time.sleep(0.03)
    assert len(entries(cache)) == 1


def test_a_deleted_image_is_missed(photos, cache):
    stream(photos, cache=cache)
    os.unlink(photos[0].path)
    with pytest.raises(fd.ImageError, match="0.jpg"):
        stream(photos, cache=cache)


def test_other_levels_and_frames_are_other_pictures(tmp_path, cache):
    write(tmp_path / "images/a.png", encoded(np.full((9, 9), 1000, np.uint16), "PNG"))
    write(tmp_path / "images/b.png", encoded(NOISE[:9, :9], "PNG", exif=turned(3)))
    for settings in ({"levels": (0, 1000)}, {"levels": (0, 2000)}, {"exif": "stored"}, {"bands": (0, 0, 0)}):
        roidb = fd.build_roidb(images=tmp_path / "images", out=tmp_path / "store", **settings)
        assert stream(roidb, cache=cache) == stream(roidb)


def test_a_warm_cache_fetches_nothing_and_asks_after_each_image_once_a_run(photos, web, cache, tmp_path):
    remote = fd.open_roidb(photos.path, images=f"{web.url}/images")
    expected = stream(photos, 6)
    assert stream(remote, 6, workers=2, cache=cache) == expected
    assert web.taken("HEAD") == []
    web.taken("GET")
    assert stream(remote, 6, workers=2, cache=cache) == expected
    assert (len(web.taken("HEAD")), web.taken("GET")) == (12, [])


DAMAGE = {
    "empty": lambda data, other: b"",
    "cut short": lambda data, other: data[:-1],
    "zeros": lambda data, other: data[:64] + bytes(len(data) - 64),
    "a flipped bit": lambda data, other: data[:99] + bytes([data[99] ^ 1]) + data[100:],
    "another shape": lambda data, other: data[:24] + data[28:32] + data[24:28] + data[32:],
    "another's pixels": lambda data, other: data[:16] + other[16:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_files_are_misses_and_are_mended(photos, cache, decodes, damage):
    expected = stream(photos, cache=cache)
    files = [entry.read_bytes() for entry in entries(cache)]
    for row, entry in enumerate(entries(cache)):
        entry.write_bytes(DAMAGE[damage](files[row], files[row - 1]))
    assert stream(photos, cache=cache) == expected
    assert [entry.read_bytes() for entry in entries(cache)] == files


FILL = """
import os, sys, frcnn_data as fd
from support import stream
if sys.argv[4:]:
    os.replace = lambda *paths: os.kill(os.getpid(), 9)
roidb = fd.open_roidb(sys.argv[1])
assert stream(roidb, 3, workers=2, cache=fd.PixelCache(sys.argv[2], float(sys.argv[3]))) == stream(roidb, 3)
"""


def test_a_kill_in_mid_write_leaves_no_picture(photos, cache):
    with pytest.raises(AssertionError):
        run_python("-c", FILL, photos.path, cache.path, 1, "kill")
    assert (entries(cache), bool(size_of(cache))) == ([], True)
    assert stream(photos, cache=cache) == stream(photos)


def test_racing_processes_keep_to_one_budget(tmp_path):
    roidb = write_photos(tmp_path, 100)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: run_python("-c", FILL, roidb.path, tmp_path / "pixels", 1e-3), range(3)))
    assert 0.4e6 < size_of(fd.PixelCache(tmp_path / "pixels", 1)) <= 1e6


@pytest.mark.parametrize("failing", ["os.replace", "shutil.disk_usage"])
def test_a_full_disk_only_ends_the_filling(photos, cache, monkeypatch, caplog, failing):
    def full(*paths):
        if failing == "os.replace":
            raise OSError(errno.ENOSPC, "No space left on device")
        return SimpleNamespace(total=10**12, free=10**8)

    expected = stream(photos, 2)
    monkeypatch.setattr(failing, full)
    assert stream(photos, 2, cache=cache) == expected
    assert caplog.text.count("takes no more pictures") == 1
    assert size_of(cache) < 100


def test_what_a_run_does_not_use_makes_way_and_a_smaller_budget_is_kept(tmp_path, decodes):
    old, new = (write_photos(tmp_path / name, 20) for name in ("old", "new"))
    samplers = [fd.ImageSampler(roidb, scales=None) for roidb in (old, new)]
    cache = fd.PixelCache(tmp_path / "pixels", 21 * 41e-6)
    batches(samplers[0], cache=cache)
    time.sleep(0.05)
    batches(samplers[1], 3, cache=cache)
    decodes.clear()
    batches(samplers[1], 3, cache=cache)
    assert not decodes
    batches(samplers[1], 3, cache=fd.PixelCache(cache.path, 5 * 41e-6))
    assert len(entries(cache)) == 5
    assert len(decodes) == 3 * 15


def test_a_folder_of_other_files_is_left_alone(photos, tmp_path):
    with pytest.raises(fd.DataError, match="not a pixel cache"):
        fd.Loader(fd.ImageSampler(photos), cache=fd.PixelCache(tmp_path / "images", 1))
    for arguments, key in [((tmp_path, 0), "gigabytes"), (("s3://data/a", 1), "path")]:
        with pytest.raises(ValueError, match=f"^{key} must"):
            fd.PixelCache(*arguments)


def test_bench_says_how_large_a_cache_would_be_and_a_config_gives_one(tmp_path, capsys):
    for number in range(6):
        write(tmp_path / f"images/{number}.jpg", encoded(np.tile(NOISE, (8, 8, 1))))
    config = write(tmp_path / "run.yaml", "train: {images: images}\nsampler: {type: ImageSampler, scales: 192}")
    assert main(["bench", str(config), "--seconds=0.2", "--json"]) == 0
    advice = json.loads(capsys.readouterr().out)["cache"]
    assert advice["gigabytes"] == pytest.approx(6 * 256 * 192 * 3 / 1e9, rel=0.05)
    assert main(["bench", str(config), "--seconds=0.2"]) == 0
    assert "PixelCache" in capsys.readouterr().out
    assert main(["bench", str(config), "--seconds=0.2", f"loader.cache={{path: {tmp_path}/pixels, gigabytes: 1}}"]) == 0
    assert "PixelCache" not in capsys.readouterr().out
    assert size_of(fd.PixelCache(tmp_path / "pixels", 1)) == pytest.approx(advice["gigabytes"] * 1e9, rel=0.05)


@pytest.mark.parametrize("room", [30, 28])
def test_validation_does_not_take_trainings_pictures_for_unused(tmp_path, decodes, room):
    cache = fd.PixelCache(tmp_path / "pixels", (room + 0.5) * 41e-6)
    sets = write_photos(tmp_path / "train", 20), write_photos(tmp_path / "val", 10)
    train, val = (fd.Loader(fd.ImageSampler(roidb, scales=None), workers=0, cache=cache) for roidb in sets)
    for _ in range(4):
        list(train)
        time.sleep(0.05)
        list(val)
    assert sum("train/images" in name for name in decodes) == 20


def test_a_large_batch_of_mosaics_holds_few_descriptors(tmp_path, cache):
    sampler = fd.ImageSampler(write_photos(tmp_path, 500), train=True, images_per_batch=64, augment=fd.Mosaic(8))
    expected = list(map(contents, batches(sampler, cache=cache)))
    before, loader = psutil.Process().num_fds(), fd.Loader(sampler, workers=0, cache=cache)
    assert list(map(contents, loader)) == expected
    assert psutil.Process().num_fds() - before <= 200
