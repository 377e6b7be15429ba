"""The stream is what the user thinks it is: peeks, states, seeds and batches."""

import dataclasses
import functools
import json
import threading

import numpy as np
import pytest
import torch
from numba.core.compiler_lock import global_compiler_lock
from support import Squares, batches, contents, run_python

import frcnn_data as fd
from frcnn_data.loader.cuda import Block, Blocks


def firsts(loader):
    return [int(batch["names"][0]) for batch in loader]


def peek(loader):
    return int(next(iter(loader))["names"][0])


def state_of(sampler):
    return json.loads(json.dumps(fd.Loader(sampler).state_dict()))


@pytest.mark.parametrize("workers", [0, 2])
def test_three_peeks_cost_nothing_and_the_fourth_moves_on(workers):
    with fd.Loader(Squares(), workers=workers) as loader:
        assert [peek(loader) for _ in range(3)] == [0, 0, 0]
        assert firsts(loader) == [0, 4, 8]
        assert [peek(loader) for _ in range(6)] == [100, 100, 100, 100, 200, 300]


def test_a_later_break_ends_the_epoch():
    loader = fd.Loader(Squares(), workers=0)
    for step, _ in enumerate(loader):
        if step == 1:
            break
    assert firsts(loader) == [100, 104, 108]


def test_a_peek_on_one_rank_keeps_the_ranks_together():
    ranks = [fd.Loader(Squares(), workers=0, rank=rank, world_size=2) for rank in range(2)]
    peek(ranks[0])
    assert sorted(int(name) for loader in ranks for batch in loader for name in batch["names"]) == list(range(12))


def test_a_state_counts_a_peeked_batch_and_a_peek_after_loading_loses_none():
    first, second = fd.Loader(Squares(), workers=0), fd.Loader(Squares(), workers=0)
    peek(first)
    second.load_state_dict(first.state_dict())
    assert peek(second) == 4
    assert firsts(second) == [4, 8]


class Dim:
    def __init__(self, amount):
        self.amount = amount

    def __call__(self, sample, rng):
        sample.image = sample.image // self.amount


def drop(sample, rng, names):
    return None


def test_a_state_knows_the_settings_of_a_users_object(roidb):
    state = state_of(fd.RoiSampler(roidb, augment=Dim(1)))
    fd.Loader(fd.RoiSampler(roidb, augment=Dim(1))).load_state_dict(state)
    with pytest.raises(ValueError, match="augment"):
        fd.Loader(fd.RoiSampler(roidb, augment=Dim(200))).load_state_dict(state)


def wrapping(step):
    return lambda sample, rng: step(sample, rng)


@pytest.mark.parametrize(
    "step_of",
    [
        lambda amount: wrapping(Dim(amount)),
        lambda amount: lambda sample, rng, amount=amount: None,
        lambda amount: (lambda number: lambda sample, rng: number)(np.float32(amount)),
    ],
)
def test_a_state_knows_what_a_function_was_made_with(roidb, step_of):
    one, same, other = (state_of(fd.RoiSampler(roidb, augment=step_of(amount))) for amount in (1, 1, 200))
    assert one == same != other


def test_a_set_in_a_partial_is_the_same_in_any_order(roidb):
    one, other = set(range(0, 24, 8)), set(range(16, -8, -8))
    assert list(one) != list(other)
    states = [
        state_of(fd.RoiSampler(roidb, augment=functools.partial(drop, names=names))) for names in (one, other, {1})
    ]
    assert states[0] == states[1] != states[2]


def test_a_sampler_without_a_fingerprint_is_refused_at_once():
    sampler = Squares()
    del sampler.fingerprint
    with pytest.raises(ValueError, match="fingerprint"):
        fd.Loader(sampler)


def test_large_seeds_reach_plan_whole_and_differ(roidb):
    assert fd.Loader(Squares(), seed=2**63).state_dict()["seed"] == 2**63
    sampler = fd.RoiSampler(roidb, scales=20)
    drawn = [batches(sampler, seed=seed)[0].proposal_index.tolist() for seed in (0, 2**63, 2**64, 2**100)]
    assert len(set(map(tuple, drawn))) == 4

    class Echo(Squares):
        def make(self, items, allocate):
            return str(items[0])

    assert batches(Echo(), seed=2**63)[0] == str(2**63)


def test_batches_are_dataclasses(roidb):
    batch = batches(fd.RoiSampler(roidb, scales=40, targets=fd.MaskTargets()))[0]
    changed = dataclasses.replace(batch, images=batch.images * 0)
    assert changed.mask_targets is batch.mask_targets
    assert torch.equal(changed.to_original(changed.rois), batch.to_original(batch.rois))
    assert f"rois=[{len(batch.rois)}, 5]" in repr(batch)


def test_text_targets_survive_a_move():
    (batch,) = batches(fd.SequentialSampler(fd.TensorData(np.zeros((2, 3)), np.array(["a", "b"])), 2))
    moved = batch.to("meta")
    assert (moved.inputs.device.type, moved.targets.tolist()) == ("meta", ["a", "b"])


def test_assigning_to_a_setting_raises(roidb):
    sampler = fd.RoiSampler(roidb, augment=fd.Flip())
    with pytest.raises(AttributeError, match="augment cannot be changed"):
        sampler.augment = None
    assert "augment=[Flip]" in repr(fd.Loader(sampler))


def test_with_fewer_batches_than_ranks_every_image_comes_once_and_no_rank_is_of_length_zero(roidb):
    sampler = fd.ImageSampler(roidb[:3], scales=20, images_per_batch=4)
    ranks = [fd.Loader(sampler, workers=0, rank=rank, world_size=4) for rank in range(4)]
    assert all(map(len, ranks))
    assert sorted(index for loader in ranks for batch in loader for index in batch.indices) == [0, 1, 2]


def test_other_devices_get_a_plain_copy(roidb):
    batch = batches(fd.RoiSampler(roidb, scales=20), device="meta", dtype="bfloat16")[0]
    assert (batch.images.device.type, batch.images.dtype, batch.rois.device.type) == ("meta", torch.bfloat16, "meta")


def test_processes_ignore_torchs_default_device(roidb):
    script = f"""
import torch, frcnn_data as fd
torch.set_default_device("meta")
batch = next(iter(fd.Loader(fd.RoiSampler(fd.open_roidb({str(roidb.path)!r}), scales=20), processes=True)))
print(batch.images.device, len(batch.images))
"""
    assert run_python("-c", script) == "cpu 2\n"


def test_no_process_is_forked_with_the_compilers_lock_held(roidb):
    class Compiles(Squares):
        def make(self, items, allocate):
            return str(global_compiler_lock._lock.acquire(timeout=20))

    def compiling():
        with global_compiler_lock:
            began.set()
            threading.Event().wait(0.5)

    began = threading.Event()
    threading.Thread(target=compiling).start()
    began.wait()
    assert batches(Compiles(), workers=1, processes="fork")[0] == "True"
    assert contents(batches(Squares(), workers=1, processes="fork")[0]) == contents(batches(Squares())[0])


def test_only_restocking_pins_memory_and_a_block_serves_one_batch():
    pinned = []
    blocks = Blocks(2, lambda size: pinned.append(size) or torch.zeros(size, dtype=torch.uint8))
    first = blocks.take()
    assert first.pinned_view(torch.from_numpy(first((1000,), np.uint8))) is None
    assert pinned == []
    blocks.restock(first.wanted)
    assert pinned == [1024, 1024]
    one, other = blocks.take(), blocks.take()
    assert not np.shares_memory(one((9,), np.uint8), other((9,), np.uint8))


def test_a_block_gives_aligned_views_and_then_ordinary_memory():
    memory = torch.zeros(1024, dtype=torch.uint8)
    block = Block(memory)
    block((3,), np.uint8)
    inside, outside = block((2, 5), np.float32), block((1000,), np.uint8)
    inside[:] = 7
    view = block.pinned_view(torch.from_numpy(inside))
    assert (view.data_ptr() - memory.data_ptr(), view.tolist()) == (256, [[7] * 5] * 2)
    assert block.pinned_view(torch.from_numpy(outside)) is None
