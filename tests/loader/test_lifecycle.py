"""Faults, memory and stopping."""

import gc
import multiprocessing
import os
import threading

import numpy as np
import psutil
import pytest
import torch
from support import Squares, batches, by_image, contents, run_python

import frcnn_data as fd
from frcnn_data.loader.memory import Recycler

MODES = [{"workers": 0}, {"workers": 2}, {"workers": 2, "processes": True}]


def workers_alive():
    return sum(thread.name == "frcnn_data worker" for thread in threading.enumerate()) + len(
        multiprocessing.active_children()
    )


@pytest.fixture
def damaged(own_sources, tmp_path):
    roidb = fd.build_roidb(**own_sources, masks=True, out=tmp_path / "out")
    (own_sources["images"] / "5.png").write_bytes(b"")
    return roidb


@pytest.mark.parametrize("mode", MODES)
def test_an_error_surfaces_at_its_own_step(damaged, mode):
    seen, loader = [], fd.Loader(fd.ProposalSampler(damaged, images_per_batch=1, scales=30), **mode)
    with pytest.raises(fd.DataError, match=r"5\.png is an empty file"):
        seen.extend(batch.image_ids[0] for batch in loader)
    assert (seen, loader.state_dict()["step"]) == ([1, 2, 3, 4], 4)


@pytest.mark.parametrize("kind", ["rois", "patches", "images"])
def test_an_unreadable_image_is_replaced_the_same_way_everywhere(damaged, caplog, kind):
    sampler = {
        "rois": fd.RoiSampler(damaged, scales=30, pick=fd.IntegralHeads()),
        "patches": fd.PatchSampler(damaged, 4, 24, input_size=16),
        "images": fd.ShuffledSampler(
            fd.ImageList([r.path for r in damaged][1:], range(6)).transform(fd.RandomCrop(9)), 2
        ),
    }[kind]
    first, *others = (batches(sampler, unreadable="replace", **mode) for mode in MODES)
    assert all(list(map(contents, other)) == list(map(contents, first)) for other in others)
    ranks = [batches(sampler, unreadable="replace", rank=rank, world_size=2) for rank in range(2)]
    assert [by_image(a) + by_image(b) for a, b in zip(*ranks)] == list(map(by_image, first))
    assert "Replaced an unreadable image" in caplog.text and "5.png" in caplog.text


def test_evaluation_leaves_an_unreadable_image_out_and_hopeless_training_stops(damaged):
    drawn = batches(fd.ProposalSampler(damaged, images_per_batch=1, scales=30), unreadable="replace")
    assert [batch.image_ids[0] for batch in drawn] == [1, 2, 3, 4, 6, 7]
    with pytest.raises(fd.DataError, match=r"in a row were unreadable.*5\.png"):
        batches(fd.RoiSampler(damaged[4:5]), unreadable="replace")


def test_a_users_sampler_gets_replacements_too():
    class Flawed(Squares):
        def make(self, items, allocate):
            if 5 in items:
                raise fd.ImageError("5 is damaged")
            return super().make(items, allocate)

    first, fifth, *rest = batches(Flawed(), unreadable="replace")[1]["names"]
    assert (first, rest) == ("4", ["6", "7"]) and fifth != "5"


def test_a_worker_that_dies_is_an_error():
    class Fatal(Squares):
        def make(self, items, allocate):
            os._exit(3)

    with pytest.raises(RuntimeError, match="exited unexpectedly"):
        batches(Fatal(), workers=1, processes="fork")


@pytest.mark.parametrize("mode", MODES)
def test_a_kept_batch_or_view_never_changes(mode):
    with fd.Loader(Squares(), seed=3, **mode) as loader:
        iterator = iter(loader)
        kept = [
            next(iterator)["values"][1, 5:9],
            next(iterator)["values"].numpy()[0, :4],
            torch.from_dlpack(next(iterator)["values"])[0, :4],
        ]
        for batch in (batch for _ in range(34) for batch in loader):
            batch["values"].fill_(-1)
    assert [view.tolist() for view in kept] == [[16] * 4, [49] * 4, [121] * 4]


def test_memory_is_reused_once_nothing_refers_to_it():
    allocate = Recycler(2)
    view = allocate((1000, 100), np.float32)[0]
    address = view.ctypes.data
    assert allocate((1000, 100), np.float32).ctypes.data != address
    del view
    assert allocate((900, 100), np.float32).ctypes.data == address


def test_one_large_batch_does_not_cost_the_usual_ones_their_memory():
    allocate = Recycler(4)
    usual = allocate((1000, 100), np.float32)
    usual[:] = 7
    del usual
    large = allocate((1900, 100), np.float32)
    large[:] = 0
    assert (allocate((1000, 100), np.float32) == 7).all()


def test_a_thousand_abandoned_iterators_leave_nothing_behind(roidb):
    def usage():
        return workers_alive(), psutil.Process().num_fds(), psutil.Process().memory_info().rss

    loader = fd.Loader(fd.RoiSampler(roidb, scales=100))
    gc.collect()
    for turn in range(1100):
        next(iter(loader))
        if turn == 100:
            before = usage()
    after = usage()
    assert after[:2] == before[:2] and after[2] - before[2] < 30e6


@pytest.mark.parametrize("processes", [False, True])
def test_break_interrupt_close_and_collection_stop_the_workers(processes):
    gc.collect()
    before, loader = workers_alive(), fd.Loader(Squares(), processes=processes)
    for _ in loader:
        assert workers_alive() == before + 2
        break
    assert workers_alive() == before
    with pytest.raises(KeyboardInterrupt):
        for _ in loader:
            raise KeyboardInterrupt
    assert workers_alive() == before
    list(loader), loader.close()
    assert workers_alive() == before
    list(loader)
    del loader
    assert workers_alive() == before


def test_prefetch_is_bounded_and_crosses_epochs():
    made = threading.Semaphore(0)

    class Counted(Squares):
        def make(self, items, allocate):
            batch = super().make(items, allocate)
            made.release()
            return batch

    with fd.Loader(sampler := Counted(), workers=1, prefetch=2) as loader:
        list(loader)
        assert all(made.acquire(timeout=60) for _ in range(5))
    assert sampler.made == 5


def test_exit_fork_and_shared_memory(roidb):
    script = f"""
import os, cv2, numpy, frcnn_data as fd
cv2.resize(numpy.zeros((3000, 3000, 3), "u1"), (2000, 2000))
sampler = fd.RoiSampler(fd.open_roidb({str(roidb.path)!r}), augment=fd.ColorJitter())
loader = fd.Loader(sampler)
kept = list(loader)
print(any("/dev/shm" in line for line in open("/proc/self/maps")) if os.path.exists("/proc") else False)
if (child := os.fork()) == 0:  # with the parent's workers waiting between epochs
    os._exit(len(list(loader)))
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), len(list(fd.Loader(sampler, processes="fork"))))
iterator = iter(loader)
next(iterator)  # and exit with workers under way
"""
    assert run_python("-c", script).split() == ["False", "4", "4"]
