import time

import pytest
import torch
from support import batches, contents

import frcnn_data as fd
from frcnn_data.core.nested import arrays_in

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("mode", [{"workers": 0}, {"workers": 3}, {"workers": 2, "processes": "spawn"}])
def test_batches_equal_the_cpus(roidb, class_folders, mode):
    images = fd.ImageFolder(class_folders).transform("imagenet", fd.RandomCrop(24, 4))
    for sampler in (
        fd.RoiSampler(roidb, normalize="caffe"),
        fd.PatchSampler(roidb, 4, 12),
        fd.ShuffledSampler(images, 4),
    ):
        for on_gpu, on_cpu in zip(batches(sampler, device="cuda", **mode), batches(sampler), strict=True):
            for got, expected in zip(arrays_in(on_gpu), arrays_in(on_cpu), strict=True):
                assert got.is_cuda
                torch.testing.assert_close(got.cpu(), expected, atol=1e-6, rtol=0)


def test_half_and_channels_last(roidb):
    batch = batches(fd.RoiSampler(roidb), device="cuda", dtype=torch.bfloat16, channels_last=True)[0]
    assert batch.images.is_contiguous(memory_format=torch.channels_last)
    assert (batch.images.dtype, batch.rois.dtype) == (torch.bfloat16, torch.float32)
    assert batches(fd.RoiSampler(roidb))[0].pin_memory().images.is_pinned()


def test_delivery_never_synchronises_and_nothing_is_reused_early(roidb):
    sampler, copies = fd.RoiSampler(roidb, steps_per_epoch=40), []
    torch.cuda.set_sync_debug_mode("error")
    try:
        for batch in fd.Loader(sampler, device="cuda", workers=3):
            torch.cuda._sleep(20_000_000)  # the device falls behind, so batches are freed before they are read
            copies.append(batch.images.clone())
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert [contents(copy.cpu()) for copy in copies] == [contents(batch.images) for batch in batches(sampler)]


def test_loops_that_are_left_early_keep_no_memory(roidb):
    with fd.Loader(fd.RoiSampler(roidb, augment=fd.LargeScaleJitter(256)), device="cuda") as loader:
        reserved = []
        for _ in range(24):
            next(iter(loader))
            torch.cuda.synchronize()
            reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[7]


def test_a_graph_is_captured_while_the_workers_run_ahead(roidb):
    with fd.Loader(fd.RoiSampler(roidb, steps_per_epoch=999), device="cuda", workers=2, prefetch=50) as loader:
        running = iter(loader)
        images = next(running).images
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            time.sleep(0.2)
            doubled = images * 2
        graph.replay()
        assert torch.equal(doubled, images * 2)
        assert next(running).images.is_cuda


def test_processes_start_safely_once_cuda_has(roidb):
    torch.zeros(1, device="cuda")
    sampler = fd.RoiSampler(roidb, scales=40)
    on_gpu = batches(sampler, device="cuda", workers=2, processes=True)
    assert [batch.rois.tolist() for batch in on_gpu] == [batch.rois.tolist() for batch in batches(sampler)]
