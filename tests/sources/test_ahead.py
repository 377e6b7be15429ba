"""Reading ahead: for slow places alone, each file once, and within its bound."""

import errno
import os
import shutil
import threading
import time
from collections import Counter

import pytest
from support import batches, coco_listing, contents, stream, write_flat_images

import frcnn_data as fd
from frcnn_data.sources import ahead, local


class Disk:
    """Stands between the package and its files, to slow them, fail them and count."""

    def __init__(self, read):
        self.read, self.delay, self.fault, self.padding = read, 0, lambda path: None, 0
        self.reads, self.by_readers = [], []

    def __call__(self, path, **options):
        self.reads.append(path)
        self.by_readers.append(threading.current_thread().name == "frcnn_data reader")
        time.sleep(self.delay)
        if number := self.fault(path):
            raise OSError(number, "Failed")
        data, status = self.read(path, **options)
        return data + bytes(self.padding), status


@pytest.fixture
def flat(tmp_path):
    return write_flat_images(tmp_path, 60)


@pytest.fixture
def disk(flat, monkeypatch):
    monkeypatch.setattr(local, "read_with_status", disk := Disk(local.read_with_status))
    return disk


def samplers(flat, roidb, class_folders):
    labelled = fd.ImageFolder(class_folders).transform(fd.Stretch(8))
    yield fd.RoiSampler(roidb, scales=40, steps_per_epoch=40)
    yield fd.ImageSampler(flat, train=True, augment=fd.YoloRecipe(32), steps_per_epoch=40)
    yield fd.ImageSampler(flat[[*range(60)] * 2], scales=40)
    yield fd.PatchSampler(roidb, 4, 120)
    yield fd.ShuffledSampler(labelled, 4, 120)


@pytest.mark.parametrize("settings", [{"workers": 0}, {"workers": 2}, {"rank": 1, "world_size": 2}])
def test_a_slow_disk_is_read_ahead_for_every_sampler(flat, roidb, class_folders, disk, settings):
    for sampler in samplers(flat, roidb, class_folders):
        disk.delay = 0
        expected = list(map(contents, batches(sampler, **settings)))
        disk.delay, disk.by_readers = 0.02, []
        assert list(map(contents, batches(sampler, **settings))) == expected
        assert disk.by_readers.count(False) <= 20, sampler  # of 40 or more, if none were read ahead
    time.sleep(0.05)
    assert not [thread for thread in threading.enumerate() if thread.name == "frcnn_data reader"]


def test_a_quick_disk_is_read_by_the_workers(flat, disk, monkeypatch):
    monkeypatch.setattr(ahead, "perf_counter", lambda: 0.0)
    stream(flat, 2, workers=2)
    assert len(disk.reads) >= 120
    assert not any(disk.by_readers)


@pytest.mark.parametrize("settings", [{"workers": 2}, {"workers": 2, "processes": True}, {"rank": 0, "world_size": 2}])
def test_the_first_epoch_fetches_each_object_once_and_many_at_a_time(web, flat, settings):
    web.delay = 0.03
    remote = fd.open_roidb(flat.path, images=f"{web.url}/images")
    with fd.Loader(fd.ImageSampler(remote, scales=8), **settings) as loader:
        shown = {f"images/{row}.png" for batch in loader for row in batch.indices}
        asked = Counter(web.taken("GET"))
    assert set(asked) == shown
    assert max(asked.values()) <= 4  # later epochs are read ahead too
    assert web.most_busy >= 8


def test_a_mosaics_partners_are_not_fetched_again(web, tmp_path):
    local = write_flat_images(tmp_path, 60)
    remote = fd.open_roidb(local.path, images=f"{web.url}/images")
    batches(fd.ImageSampler(remote, train=True, images_per_batch=4, augment=fd.YoloRecipe(32)), 20, workers=2)
    assert len(web.taken("GET")) <= 20 * 60 + 120


def test_it_holds_no_more_than_its_bound(flat, disk, monkeypatch):
    monkeypatch.setattr(ahead, "MOST_BYTES", 1_000_000)
    disk.delay, disk.padding = 0.02, 100_000
    with fd.Loader(fd.ImageSampler(flat, scales=8), workers=0) as loader:
        for step, _ in zip(range(1, 21), loader):
            time.sleep(0.03)
            waiting = len(disk.reads) - 2 * step
    assert 4 <= waiting <= 11


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.ETIMEDOUT])
def test_a_network_disks_errors_are_retried_and_never_replaced(flat, disk, number):
    expected, tries = stream(flat), Counter()
    disk.fault = lambda path: tries.update([path]) or (number if path.endswith("3.png") and tries[path] < 3 else None)
    assert stream(flat, unreadable="replace") == expected
    disk.fault = lambda path: number if path.endswith("/3.png") else None
    with pytest.raises(fd.SourceError, match="/3.png cannot be read: Failed, and still so after 1 seconds"):
        stream(flat, unreadable="replace")


@pytest.mark.parametrize("place", ["removed", "emptied", "on the web"])
def test_a_folder_that_has_gone_is_no_unreadable_image(flat, tmp_path, web, place):
    roidb = fd.open_roidb(flat.path, images=f"{web.url}/images") if place == "on the web" else flat
    shutil.rmtree(tmp_path / "images")
    if place == "emptied":  # as a mount point is
        (tmp_path / "images").mkdir()
    with pytest.raises(fd.SourceError, match="the folder .*images/ is gone"):
        batches(fd.ImageSampler(roidb), unreadable="replace")


@pytest.mark.parametrize("call", ["scandir", "read"])
def test_a_disk_that_fails_during_a_build_loses_no_image(flat, tmp_path, monkeypatch, call):
    failures, works = iter(range(3)), getattr(os, call)

    def failing(*arguments):
        if next(failures, None) is not None:
            raise OSError(errno.EIO, "Failed")
        return works(*arguments)

    monkeypatch.setattr(os, call, failing)
    listed = coco_listing([f"{id}.png" for id in range(60)], (0, 0))
    assert len(fd.build_roidb(listed, tmp_path / "images", missing_images="skip", out=tmp_path / "other")) == 60
    assert next(failures, None) is None


def test_the_time_that_a_large_file_takes_to_copy_is_not_waiting():
    reads = ahead.ReadAhead(2)
    for _ in range(500):
        reads.note(0.004, 5_000_000)
    assert not reads.is_slow
    for _ in range(500):
        reads.note(0.004, 100_000)
    assert reads.is_slow
