from collections import Counter

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from support import batches, coco_of, contents
from torchvision.ops import roi_align

import frcnn_data as fd


def overlap(first, second):
    return float((first & second).sum() / (first | second).sum().clamp(min=1))


def pooled(bitmap, box, size):
    padding = 2000  # so that what lies outside the image is empty, not its edge repeated
    padded = torch.nn.functional.pad(torch.from_numpy(bitmap.copy()).float(), (padding,) * 4)
    return roi_align(padded[None, None], [box[None] + padding], size, aligned=True)[0, 0] >= 0.5


@pytest.fixture(scope="module")
def bitmap_of(coco_sources):
    truth = COCO(coco_sources["annotations"])
    return lambda image_id, row: truth.annToMask([a for a in truth.imgToAnns[image_id] if not a["iscrowd"]][row])


def test_mask_targets_agree_with_pycocotools(coco, bitmap_of):
    overlaps = []
    for batch in batches(fd.RoiSampler(coco, scales=300, targets=fd.MaskTargets(28), augment=fd.RelativeCrop((1, 1)))):
        front = batch.labels > 0
        rows = zip(
            batch.mask_targets,
            batch.rois[front, 0].int(),
            batch.to_original(batch.rois[front]),
            batch.matched_gt[front],
            strict=True,
        )
        for target, slot, box, matched in rows:
            if len(batch.gt_boxes[slot]) == len(coco[batch.indices[slot]].gt_boxes):
                bitmap = torch.from_numpy(bitmap_of(batch.image_ids[slot], matched)).float()
                expected = roi_align(bitmap[None, None], [box[None]], 28, aligned=True)[0, 0] >= 0.5
                overlaps.append(overlap(target > 0, expected.flip(1) if batch.flipped[slot] else expected))
    print(f"mean IoU {np.mean(overlaps):.4f} of {len(overlaps)}")
    assert len(overlaps) > 500 and np.mean(overlaps) >= 0.98


def test_mask_targets_show_what_the_pixels_do(roidb):
    settings = {"normalize": None, "augment": fd.LargeScaleJitter(200, (0.8, 2))}
    for batch in batches(fd.RoiSampler(roidb, targets=fd.MaskTargets(14), **settings)):
        front = batch.labels > 0
        shown = roi_align(batch.images.float(), batch.rois[front], 14, aligned=True)[
            range(front.sum()), batch.labels[front] - 1
        ]
        assert batch.has_mask.all() and overlap(batch.mask_targets > 0, shown >= 128) > 0.97
    assert batches(fd.RoiSampler(roidb, **settings))[0].mask_targets is None


def test_masks_need_a_store_that_has_them(build):
    roidb = build(coco_of([1, 1, 50, 50]))
    for make in (lambda: fd.RoiSampler(roidb, targets=fd.MaskTargets()), lambda: fd.PatchSampler(roidb)):
        with pytest.raises(ValueError, match="masks=True"):
            make()
    with pytest.raises(fd.DataError, match="no segmentations"):
        build(coco_of([1, 1, 50, 50]), masks=True)


def test_patch_masks_agree_with_pycocotools(coco, bitmap_of):
    overlaps, (batch,) = [], batches(fd.PatchSampler(coco, 48, 48, score_frequency=0))
    for label, index, row, window, flipped in zip(
        batch.labels, batch.indices, batch.objects, batch.windows, batch.flipped
    ):
        inner = window + (window[2] - window[0]) / 12 * torch.tensor([1, 1, -1, -1])
        expected = pooled(bitmap_of(coco[index].image_id, row), inner, 112)
        overlaps.append(overlap(label > 0, expected.flip(1) if flipped else expected))
    assert np.mean(overlaps) > 0.98


def test_patches_are_centred_on_their_object_and_match_their_mask(roidb):
    (batch,) = batches(fd.PatchSampler(roidb, 64, 64, score_frequency=0, normalize=None))
    assert (batch.inputs.shape, batch.labels.shape, batch.labels.unique().tolist()) == (
        (64, 3, 192, 192),
        (64, 112, 112),
        [-1, 1],
    )
    assert (batch.inputs == 128).all(1).any()
    for image, label, index, row, window in zip(
        batch.inputs, batch.labels, batch.indices, batch.objects, batch.windows.numpy()
    ):
        box, zoom = roidb[index].gt_boxes[row], 192 / (window[2] - window[0])
        assert abs(np.log2((box[2:] - box[:2]).max() * zoom / 92)) <= 0.2501
        assert np.abs(box[:2] + box[2:] - window[:2] - window[2:]).max() / 2 * zoom <= 16.001
        inner = torch.nn.functional.interpolate(image[None, :, 16:176, 16:176].float(), 112, mode="bilinear")[0]
        assert overlap(label > 0, inner[row] - inner[row - 1] >= 128) > 0.93


def test_score_batches_are_half_verified_negatives(roidb):
    drawn = batches(fd.PatchSampler(roidb, 8, 404))
    assert 15 < Counter(batch.head for batch in drawn)["score"] < 35 and len(drawn[-1].inputs) == 4
    for batch in (batch for batch in drawn if batch.head == "score"):
        assert batch.labels.shape == (len(batch.inputs), 1) and batch.labels.sum() == 0
        for label, index, window in zip(batch.labels, batch.indices, batch.windows.numpy()):
            zoom, boxes = 192 / (window[2] - window[0]), roidb[index].gt_boxes
            distances = np.hypot(*((boxes[:, :2] + boxes[:, 2:] - window[:2] - window[2:]) / 2).T) * zoom
            gaps = np.abs(np.log2((boxes[:, 2:] - boxes[:, :2]).max(axis=1) * zoom / 92))
            assert ((distances < 47.99) & (gaps < 2.499)).any() == (label > 0)
            assert label > 0 or np.isclose(np.log2(zoom), np.arange(-3, 2.1, 0.25), atol=1e-3).any()


def test_classes_are_drawn_uniformly_and_small_objects_never(build):
    def square(side, category, **extra):
        return {"bbox": [0, 0, side, side], "segmentation": [[0, 0, side, side]], "category_id": category, **extra}

    objects = [square(20 + n, 1) for n in range(9)] + [
        square(20, 2),
        square(9, 2),
        square(20, 2, area=50),
        square(30, 2, iscrowd=1),
    ]
    roidb = build(coco_of(*objects, categories=[{"id": 1}, {"id": 2}]), masks=True)
    counts = Counter(
        row for batch in batches(fd.PatchSampler(roidb, 100, 400, 0, input_size=8)) for row in batch.objects
    )
    assert set(counts) == set(range(10)) and 160 < counts[9] < 240
    with pytest.raises(fd.DataError, match="no object for a patch"):
        fd.PatchSampler(build(coco_of(square(9, 1)), masks=True))


def test_a_search_for_a_negative_ends(roidb, monkeypatch):
    monkeypatch.setattr("frcnn_data.samplers.patches.NEGATIVE_DISTANCE", np.inf)
    monkeypatch.setattr("frcnn_data.samplers.patches.NEGATIVE_SCALE_GAP", np.inf)
    with pytest.raises(fd.DataError, match="no negative patch"):
        batches(fd.PatchSampler(roidb, 2, 2, score_frequency=1))


def test_validation_patches_are_the_same_each_epoch(roidb):
    for train in (False, True):
        first, second = batches(fd.PatchSampler(roidb, 4, 4, train=train), epochs=2)
        assert (contents(first) == contents(second)) != train
