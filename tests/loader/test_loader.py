"""Determinism, ranks and resuming, over every sampler."""

import json
import random
from itertools import islice

import numpy as np
import pytest
import torch
from support import Squares, batches, by_image, contents

import frcnn_data as fd
from frcnn_data.loader import cuda, device

KINDS = ["rois", "augmented", "evaluation", "weak", "patches", "val patches", "sequential", "random", "shuffled", "own"]


@pytest.fixture(params=KINDS)
def sampler(request, roidb, class_folders):
    images = fd.ImageFolder(class_folders).transform(fd.Scale(24), "imagenet", fd.RandomCrop(20, 3), fd.Flip())
    extras = {
        "pick": [fd.IntegralHeads(), fd.JitteredBoxes(4)],
        "targets": fd.MaskTargets(7),
        "order": fd.WithReplacement(),
    }
    return {
        "rois": lambda: fd.RoiSampler(roidb, images_per_batch=4, scales=(40, 300)),
        "augmented": lambda: fd.RoiSampler(roidb, scales=40, augment=[fd.ColorJitter(), fd.RelativeCrop()], **extras),
        "evaluation": lambda: fd.ProposalSampler(roidb, scales=40, images_per_batch=3),
        "weak": lambda: fd.ProposalSampler(roidb, scales=(40, 50), train=True),
        "patches": lambda: fd.PatchSampler(roidb, 4, 11, input_size=16),
        "val patches": lambda: fd.PatchSampler(roidb, 4, 11, input_size=16, train=False),
        "sequential": lambda: fd.SequentialSampler(images, 4, 11),
        "random": lambda: fd.RandomSampler(images, 4, 9),
        "shuffled": lambda: fd.ShuffledSampler(images, 4),
        "own": Squares,
    }[request.param]()


def test_the_bytes_do_not_depend_on_the_workers(sampler):
    expected = list(map(contents, batches(sampler, 2, seed=5)))
    for settings in ({"workers": 1}, {"workers": 3, "prefetch": 1}, {"workers": 2, "processes": "fork"}):
        assert list(map(contents, batches(sampler, 2, seed=5, **settings))) == expected


@pytest.mark.parametrize("method", ["forkserver", "spawn"])
def test_processes_that_start_afresh_give_the_same_bytes(roidb, method):
    sampler = fd.RoiSampler(roidb[1:], scales=300)
    assert list(map(contents, batches(sampler, 2, workers=1, processes=method))) == list(
        map(contents, batches(sampler, 2))
    )


def test_ranks_share_training_batches_and_take_turns_in_evaluation(sampler):
    whole = [by_image(batch) for batch in batches(sampler)]
    first, second = ([by_image(batch) for batch in batches(sampler, rank=rank, world_size=2)] for rank in range(2))
    assert len(fd.Loader(sampler, rank=1, world_size=2)) == len(second)
    if getattr(sampler, "train", True):
        assert [a + b for a, b in zip(first, second, strict=True)] == [rows + rows[: len(rows) % 2] for rows in whole]
    else:
        assert (first, second) == (whole[0::2], whole[1::2])


def test_resuming_from_every_step_of_two_epochs(sampler):
    loader, states, stream = fd.Loader(sampler, seed=7), [], []
    for _ in range(3):
        for batch in loader:
            stream.append(contents(batch))
            states.append(json.dumps(loader.state_dict()))
    assert len(states[0]) < 1500
    for done, state in enumerate(states[: sampler.steps(0) + sampler.steps(1)], 1):
        resumed = fd.Loader(sampler, seed=7, workers=done % 3)
        resumed.load_state_dict(json.loads(state))
        resumed.set_epoch(resumed.epoch)
        assert [contents(batch) for _ in range(resumed.epoch, 3) for batch in resumed] == stream[done:]


def test_a_state_is_equal_on_all_ranks_and_moves_to_another_number_of_them(sampler):
    ranks = [fd.Loader(sampler, rank=rank, world_size=2) for rank in range(2)]
    for loader in ranks:
        next(iter(loader))
    assert (state := ranks[0].state_dict()) == ranks[1].state_dict()
    alone = fd.Loader(sampler)
    alone.load_state_dict(state)
    assert (
        list(map(contents, alone))
        == list(map(contents, batches(sampler)))[1 if getattr(sampler, "train", True) else 2 :]
    )


def test_a_batch_size_that_the_ranks_do_not_divide(roidb):
    for sampler in (fd.RoiSampler(roidb), Squares()):
        with pytest.raises(ValueError, match="world_size=3 does not divide"):
            fd.Loader(sampler, rank=0, world_size=3)
    assert batches(fd.ProposalSampler(roidb[:1]), rank=2, world_size=3, workers=2) == []


def test_a_state_from_other_data_or_settings_is_refused(roidb):
    state = fd.Loader(fd.RoiSampler(roidb)).state_dict()
    for loader, message in (
        (fd.Loader(fd.RoiSampler(roidb, fg_fraction=0.5)), "fg_fraction was 0.25 and is now 0.5"),
        (fd.Loader(fd.RoiSampler(roidb[::-1])), "data was"),
        (fd.Loader(fd.RoiSampler(roidb, augment=fd.ColorJitter())), "augment was"),
        (fd.Loader(fd.RoiSampler(roidb), seed=1), "seed was 0 and is now 1"),
    ):
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)
    for bad in ({}, state | {"step": 4}, state | {"epoch": -1}, state | {"format": 3}):
        with pytest.raises(ValueError, match="state"):
            fd.Loader(fd.RoiSampler(roidb)).load_state_dict(bad)


def test_resuming_far_in_makes_only_the_batches_wanted():
    sampler = Squares()
    sampler.steps = lambda epoch: 200_000
    loader = fd.Loader(sampler, workers=0)
    loader.load_state_dict(loader.state_dict() | {"step": 100_000})
    assert (next(iter(loader))["names"][0], sampler.made) == ("400000", 1)


def test_each_loop_is_the_next_epoch_and_starts_at_its_first_next():
    loader = fd.Loader(Squares())
    assert [[batch["names"][0] for batch in islice(loader, 2)] for _ in range(3)] == [
        ["0", "4"],
        ["100", "104"],
        ["200", "204"],
    ]
    iterator = iter(loader)
    loader.set_epoch(7)
    assert [batch["names"][0] for batch in islice(iterator, 3)] == ["700", "704", "708"]
    assert (loader.epoch, loader.state_dict()["step"]) == (8, 0)
    loader.set_epoch(7)
    assert next(iterator := iter(loader))["names"][0] == "700"
    loader.set_epoch(2)
    with pytest.raises(RuntimeError, match="moved"):
        next(iterator)


@pytest.mark.parametrize("processes", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, "float16", torch.bfloat16])
def test_other_layouts_apply_to_pixels_only(roidb, dtype, processes):
    sampler = fd.RoiSampler(roidb, scales=200)
    plain, batch = (
        batches(sampler)[0],
        batches(sampler, dtype=dtype, channels_last=True, workers=1, processes=processes)[0],
    )
    assert str(dtype) in str(batch.images.dtype) and batch.images.is_contiguous(memory_format=torch.channels_last)
    assert torch.equal(batch.images, plain.images.to(batch.images.dtype))
    assert batch.rois.dtype == batch.box_targets.dtype == torch.float32
    assert batch.to("meta").gt_boxes[0].device.type == "meta"


def test_process_wide_settings_are_left_alone(roidb):
    import logging

    import cv2

    def settings():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        return generators, torch.get_num_threads(), cv2.getNumThreads(), logging.root.level, len(logging.root.handlers)

    before = settings()
    for processes in (False, True):
        batches(fd.RoiSampler(roidb, augment=fd.ColorJitter()), workers=2, processes=processes)
    assert settings() == before


def test_timings_account_for_each_stage(roidb):
    loader = fd.Loader(fd.RoiSampler(roidb), workers=0)
    list(loader)
    assert (loader.timings.batches, set(loader.timings.stages)) == (
        4,
        {"plan", "sample", "decode", "resize", "deliver"},
    )
    assert 0 < sum(loader.timings.stages.values()) <= loader.timings.waited
    assert (fd.Timings(12, 0, {"a": 0.9}) - fd.Timings(2, 0, {"a": 0.4})).workers_needed(0.02) == 3


def test_a_missing_gpu_is_a_clear_error(roidb):
    with pytest.raises(ValueError, match="cuda:64.*CUDA devices"):
        fd.Loader(fd.RoiSampler(roidb), device="cuda:64")


def test_the_gpus_normalisation_gives_the_cpus_bytes(sampler, monkeypatch):
    """Worker processes deliver raw pixels as the GPU path does, so its arithmetic can run here."""
    expected = list(map(contents, batches(sampler)))
    monkeypatch.setattr(device.Delivery, "_normalised", cuda.CudaDelivery._normalised)
    assert list(map(contents, batches(sampler, workers=1, processes=True))) == expected
