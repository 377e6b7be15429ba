"""Through any chain of steps, every label lies on its pixels, and whatever shows is labelled."""

import albumentations
import cv2
import numpy as np
import pytest
import torch
from support import batches
from torchvision.ops import box_iou

import frcnn_data as fd
from frcnn_data.images import composite, resample

STEPS = [
    fd.Mosaic(90, fill=0),
    fd.MixUp(),
    fd.CopyPaste(),
    fd.ZoomOut((1, 1.8)),
    fd.IouCrop(),
    fd.Letterbox([120, 150], fill=0),
    fd.Stretch([110, 170]),
    fd.QuarterTurn(),
    fd.HsvJitter(0, 0, 0.2),
    fd.Photometric(contrast=(1, 1), saturation=(1, 1), hue=(0, 0), shuffle=False),
    fd.ColorJitter(0.1, 0, 0),
    fd.Affine(180, 0.2, (0.7, 1.5), 10, fill=0),
    fd.Affine(translate=0.3, scale=(0.6, 1.5), size=140, fill=0),
    fd.IgnoreSlivers(share=0.5),
    fd.Flip(vertical=True),
    fd.RelativeCrop(),
    fd.ScaleJitter(aspect=(0.7, 1.4)),
    fd.Maybe(0.5, [fd.Mosaic(70, fill=0), fd.QuarterTurn()]),
    fd.OneOf([fd.CopyPaste(), fd.MixUp(), []]),
    albumentations.Compose([albumentations.RandomRotate90(p=1), albumentations.RandomCropFromBorders(p=1)]),
]


class Watch(fd.Transform):
    """Keeps the scenes that it sees, for the ignored objects that a batch does not hold."""

    def __init__(self):
        self.scenes = []

    def __call__(self, scene, context):
        self.scenes.append(scene.tidied())
        return scene


def core(mask):
    return cv2.erode(mask.astype(np.uint8), np.ones((5, 5)), borderValue=0) > 0


def filled(boxes, shape):
    mask = np.zeros(shape, bool)
    for x1, y1, x2, y2 in np.asarray(boxes).tolist():
        mask[int(y1) : int(np.ceil(y2)), int(x1) : int(np.ceil(x2))] = True
    return mask


@pytest.mark.parametrize("seed", range(120))
def test_labels_and_pixels_agree(shapes, seed):
    chain = [STEPS[number] for number in np.random.default_rng(seed).choice(len(STEPS), 4, replace=False)]
    augment = [*chain, fd.Stretch(128), watch := Watch()]
    settings = {"flip": 0, "normalize": None, "targets": fd.InstanceMasks(), "steps_per_epoch": 1}
    (batch,) = batches(fd.ImageSampler(shapes, train=True, images_per_batch=4, augment=augment, **settings), seed=seed)
    assert sum(map(len, batch.gt_boxes)), chain
    for slot, scene in enumerate(watch.scenes):
        shows = batch.images[slot].numpy() > 15
        labelled = np.zeros_like(shows)
        for box, label, mask in zip(batch.gt_boxes[slot], batch.gt_labels[slot], batch.gt_masks[slot].numpy()):
            assert not (core(mask) & ~shows[label - 1]).any(), chain
            assert not core(mask & ~filled([box], mask.shape)).any(), chain
            labelled[label - 1] |= mask
        ignored = filled(scene.objects.boxes[scene.objects.kinds == 2], shows.shape[1:])
        assert not any(core(missed).any() for missed in shows & ~labelled & ~ignored), chain


@pytest.mark.parametrize("seed", range(40))
def test_each_object_keeps_its_proposal_and_that_its_score(shapes, seed):
    upright = [step for number, step in enumerate(STEPS) if number not in (2, 11, 18)]  # these go by masks
    chain = [upright[number] for number in np.random.default_rng(seed).choice(len(upright), 4, replace=False)]
    sampler = fd.ProposalSampler(shapes, train=True, images_per_batch=3, steps_per_epoch=1, scales=99, augment=chain)
    (batch,) = batches(sampler, seed=seed)
    assert sum(map(len, batch.gt_boxes))
    for slot, (boxes, labels) in enumerate(zip(batch.gt_boxes, batch.gt_labels)):
        own = batch.rois[:, 0] == slot
        fits = (box_iou(boxes, batch.rois[own, 1:]) > 0.99) & (batch.scores[own] == 4 - labels[:, None])
        assert fits.any(dim=1).all(), chain


@pytest.mark.parametrize("recipe", [fd.YoloRecipe(96, degrees=30, mixup=0.5, copy_paste=0.5), fd.RtDetrRecipe(96)])
def test_rois_and_mask_targets_come_from_a_recipe(shapes, recipe):
    sampler = fd.RoiSampler(
        shapes, augment=recipe, pick=fd.JitteredBoxes(), targets=[fd.MaskTargets(), fd.InstanceMasks()]
    )
    for batch in batches(sampler):
        is_foreground = batch.labels > 0
        rois, matched = batch.rois[is_foreground], batch.matched_gt[is_foreground]
        truths = torch.stack([batch.gt_boxes[int(slot)][row] for slot, row in zip(rois[:, 0], matched)])
        assert box_iou(rois[:, 1:], truths).diagonal().min() >= 0.5 - 1e-5
        masks = torch.stack([batch.gt_masks[int(slot)][row] for slot, row in zip(rois[:, 0], matched)])
        rois = torch.column_stack([torch.arange(len(rois)), rois[:, 1:]])
        pooled = torch.ops.torchvision.roi_align(masks[:, None].float(), rois, 1, 28, 28, 2, True)[:, 0]
        assert ((pooled > 0.5) == batch.mask_targets).float().mean() > 0.93


def test_a_long_chain_resamples_each_source_once(shapes, monkeypatch):
    sources = []

    def counted(paint):
        return lambda pixels, *rest: sources.append(pixels.shape[-3:]) or paint(pixels, *rest)

    monkeypatch.setattr(composite, "paint", counted(resample.paint))
    monkeypatch.setattr(composite, "paint_slanted", counted(composite.paint_slanted))
    chain = [fd.Photometric(), fd.ZoomOut(), fd.QuarterTurn(), fd.Mosaic(64), fd.HsvJitter(), fd.Stretch(99)]
    chain += [fd.Affine(20, scale=(0.6, 0.6)), fd.Letterbox(80)]
    batches(fd.ImageSampler(shapes, train=True, images_per_batch=1, steps_per_epoch=1, augment=chain))
    assert len(sources) == 4
    assert set(sources) <= {(height, width, 3) for width, height in shapes.sizes.tolist()}
