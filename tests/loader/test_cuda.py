import time
from contextlib import contextmanager

import lightning
import pytest
import torch
from support import batches, contents
from torch.testing import assert_close

import frcnn_data as fd
from frcnn_data.core.nested import arrays_in, map_arrays

pytestmark = pytest.mark.cuda


def on_cpu(value):
    assert all(tensor.is_cuda for tensor in arrays_in(value))
    return map_arrays(torch.Tensor.cpu, value)


@contextmanager
def no_synchronising():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("mode", [{"workers": 0}, {"workers": 3}, {"workers": 2, "processes": "spawn"}])
def test_batches_have_the_cpus_bytes(roidb, faces, class_folders, mode):
    images = fd.ImageFolder(class_folders).transform("imagenet", fd.RandomCrop(24, 4))
    everything = [fd.InstanceMasks(), fd.Keypoints(), fd.RotatedBoxes(), fd.MaskTargets(), fd.KeypointTargets()]
    samplers = [
        fd.RoiSampler(roidb, normalize="caffe"),
        fd.RoiSampler(faces, pick=fd.JitteredBoxes(), augment=fd.YoloRecipe(96, degrees=20), targets=everything),
        fd.PatchSampler(roidb, 4, 12),
        fd.ShuffledSampler(images, 4),
        fd.ImageSampler(roidb, train=True, augment=fd.RtDetrRecipe(96), normalize="unit"),
        fd.ProposalSampler(roidb, augment=fd.Letterbox(96), normalize=None),
    ]
    for sampler in samplers[: 2 if "processes" in mode else None]:  # each start of them takes seconds
        delivered = batches(sampler, 3, device="cuda", **mode)
        assert [contents(on_cpu(batch)) for batch in delivered] == list(map(contents, batches(sampler, 3)))


@pytest.mark.parametrize("normalize", [None, "unit", "caffe"])
def test_adapters_give_the_cpus_numbers_without_synchronising(faces, normalize):
    targets = [fd.InstanceMasks(), fd.Keypoints(), fd.RotatedBoxes()]
    sampler = fd.RoiSampler(faces, pick=fd.JitteredBoxes(), scales=64, normalize=normalize, targets=targets)
    batch, expected = batches(sampler, device="cuda")[0], batches(sampler)[0]
    for adapter in (
        fd.to_torchvision,
        fd.to_ultralytics,
        fd.to_roi_lists,
        lambda own: fd.to_transformers(own, [None, 7]),
        fd.RoiBatch.class_box_targets,
        lambda own: sampler.box_stats.decode(own.class_box_targets()[0], own.rois),
    ):
        with no_synchronising():
            found = adapter(batch)
        assert_close(arrays_in(on_cpu(found)), arrays_in(adapter(expected)))


def test_predictions_go_back_from_the_device(roidb):
    sampler = fd.ProposalSampler(roidb, scales=128, flip=0.5, targets=fd.InstanceMasks())
    batch, expected = batches(sampler, device="cuda")[0], batches(sampler)[0]
    assert_close(on_cpu(batch.to_original(batch.rois)), expected.to_original(expected.rois))
    results = [
        own.coco_results([found | {"scores": found["labels"].bfloat16()} for found in fd.to_torchvision(own)[1]])
        for own in (batch, expected)
    ]
    assert results[0] == results[1] != []


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_lightning_gets_exact_boxes_in_half_precision(roidb, device):
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer, self.rois = torch.nn.Conv2d(3, 1, 1), []

        def training_step(self, batch, _index):
            self.rois.append(on_cpu(batch.rois).tolist())
            return self.layer(batch.images).mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    sampler = fd.RoiSampler(roidb, scales=40)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
    trainer = lightning.Trainer(max_epochs=2, accelerator="cuda", devices=1, precision="bf16-true", **quiet)
    trainer.fit(model := Model(), fd.Loader(sampler, device=device))
    assert model.rois == [batch.rois.tolist() for batch in batches(sampler, 2)]


def test_half_and_channels_last(roidb):
    batch = batches(fd.RoiSampler(roidb), device="cuda", dtype=torch.bfloat16, channels_last=True)[0]
    assert batch.images.is_contiguous(memory_format=torch.channels_last)
    assert (batch.images.dtype, batch.rois.dtype) == (torch.bfloat16, torch.float32)
    assert batches(fd.RoiSampler(roidb))[0].pin_memory().images.is_pinned()


def test_delivery_never_synchronises_and_nothing_is_reused_early(roidb):
    sampler, copies = fd.RoiSampler(roidb, steps_per_epoch=40), []
    with no_synchronising():
        for batch in fd.Loader(sampler, device="cuda", workers=3):
            torch.cuda._sleep(20_000_000)  # the device falls behind, so batches are freed before they are read
            copies.append(map_arrays(torch.clone, batch))
    assert [contents(on_cpu(copy)) for copy in copies] == list(map(contents, batches(sampler)))


def test_loops_that_are_left_early_keep_no_memory(roidb):
    with fd.Loader(fd.RoiSampler(roidb, augment=fd.LargeScaleJitter(256)), device="cuda") as loader:
        reserved = []
        for _ in range(24):
            next(iter(loader))
            torch.cuda.synchronize()
            reserved.append(torch.cuda.memory_reserved())
    assert reserved[-1] == reserved[7]


def test_kept_boxes_do_not_keep_their_pixels(roidb):
    before = torch.cuda.memory_allocated()
    with fd.Loader(fd.RoiSampler(roidb, steps_per_epoch=50), device="cuda") as loader:
        kept = [batch.gt_boxes for batch in loader]
    assert torch.cuda.memory_allocated() - before < len(kept) * 50_000  # a batch's levels alone are 3 MB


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
