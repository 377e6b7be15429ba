import json
from collections import Counter

import numpy as np
import pytest
import torch
from support import batches, coco_of, contents
from torchvision.models.detection._utils import BoxCoder
from torchvision.ops import box_iou

import frcnn_data as fd


def planned(sampler, epoch=0, seed=0):
    return [[item.row for item in sampler.plan(seed, epoch, step)] for step in range(sampler.steps(epoch))]


@pytest.mark.parametrize("data", ["roidb", "coco"])
def test_batches_agree_with_torchvision(request, data):
    roidb = request.getfixturevalue(data)
    sampler = fd.RoiSampler(roidb, scales=(150, 211), max_size=260)
    mean, std = torch.tensor(sampler.box_stats.mean).float(), torch.tensor(sampler.box_stats.std).float()
    for batch in batches(sampler):
        for slot, index in enumerate(batch.indices):
            record, own, (height, width) = roidb[index], batch.rois[:, 0] == slot, batch.image_sizes[slot]
            rois, labels, matched, stored = (
                batch.rois[own, 1:],
                batch.labels[own],
                batch.matched_gt[own],
                batch.proposal_index[own],
            )
            assert min(height, width) in (150, 211) or max(height, width) == 260
            scaled = torch.from_numpy(record.proposals) * torch.tensor(
                [width / record.width, height / record.height] * 2
            )
            if batch.flipped[slot]:
                scaled[:, [0, 2]] = width - scaled[:, [2, 0]]
            torch.testing.assert_close(rois[stored >= 0], scaled[stored[stored >= 0]], atol=1e-3, rtol=0)
            assert len(set(zip(stored.tolist(), matched.tolist()))) == len(rois) == batch.roi_counts[slot] <= 64

            overlaps, front = box_iou(rois, batch.gt_boxes[slot]).amax(1), labels > 0
            torch.testing.assert_close(batch.max_iou[own], overlaps)
            assert (overlaps[front] >= 0.5).all() and (overlaps[~front] >= 0.1).all() and (overlaps[~front] < 0.5).all()
            if not len(record.crowd_boxes):
                every = box_iou(scaled, batch.gt_boxes[slot]).amax(1)
                assert front.sum() == min(16, (every >= 0.5).sum() + len(record.gt_boxes))
                assert len(rois) == min(64, front.sum() + ((every >= 0.1) & (every < 0.5)).sum())
            assert labels[front].tolist() == record.gt_labels[matched[front].numpy()].tolist()
            raw = BoxCoder((1, 1, 1, 1)).encode_single(batch.gt_boxes[slot][matched[front]], rois[front])
            torch.testing.assert_close(batch.box_targets[own][front], (raw - mean) / std, atol=1e-3, rtol=0)
            assert not batch.box_targets[own][~front].any() and (matched[~front] == -1).all()


def mirror(sample, rng):
    sample.image = sample.image[:, ::-1]
    for boxes in (sample.gt_boxes, sample.proposals):
        boxes[:, [0, 2]] = sample.image.shape[1] - boxes[:, [2, 0]]
    if sample.gt_masks is not None:
        sample.gt_masks = sample.gt_masks[:, :, ::-1]


@pytest.mark.parametrize(
    "settings",
    [
        *({"scales": scale} for scale in (31, 77, 600, None)),
        {"scales": 90, "augment": fd.ScaleJitter((0.5, 2), (0.5, 2))},
        {"scales": 90, "augment": [fd.RelativeCrop((0.4, 0.9)), fd.ColorJitter(0, 0, 0)]},
        {"augment": fd.LargeScaleJitter(128, (0.5, 2))},
        {"scales": 90, "augment": [fd.RelativeCrop(), mirror, fd.RelativeCrop()]},
    ],
)
def test_boxes_and_masks_lie_on_their_rectangles(roidb, settings):
    for batch in batches(fd.RoiSampler(roidb, normalize=None, targets=fd.InstanceMasks(), **settings), epochs=3):
        for image, boxes, labels, masks in zip(batch.images, batch.gt_boxes, batch.gt_labels, batch.gt_masks):
            for box, label, mask in zip(boxes, labels, masks, strict=True):
                for shown in (image[label - 1] >= 128, mask):
                    ys, xs = shown.nonzero().T
                    assert (torch.stack([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]) - box).abs().max() <= 1


def test_crowds_and_ignored_objects(build):
    dataset = coco_of([0, 0, 40, 40], {"bbox": [15, 0, 40, 40], "iscrowd": 1}, {"bbox": [0, 25, 40, 40], "ignore": 1})
    in_crowd, on_ignored, background, foreground = [14, 0, 44, 40], [0, 26, 40, 66], [0, 0, 10, 20], [0, 0, 36, 40]
    roidb = build(dataset, {1: [in_crowd, on_ignored, background, foreground, [15, 0, 55, 40]]})
    for quota in (64, None):
        batch = batches(fd.RoiSampler(roidb, images_per_batch=1, rois_per_image=quota))[0]
        assert dict(zip(batch.proposal_index.tolist(), batch.labels.tolist())) == {-1: 1, 3: 1, 2: 0}


def test_a_flip_changes_the_sign_of_dx_before_it_is_normalised(build):
    roidb, stats = build(coco_of([20, 20, 40, 40]), {1: [[16, 20, 56, 60]]}), fd.BoxStats([0.05, 0, 0, 0], [0.5] * 4)
    for flip, expected in ((0, 0.1), (1, -0.3)):
        batch = batches(fd.RoiSampler(roidb, images_per_batch=1, flip=flip, box_stats=stats))[0]
        assert batch.box_targets[batch.proposal_index == 0, 0].item() == pytest.approx(expected, abs=1e-5)


def test_images_without_objects(build):
    images = [{"id": id, "file_name": "a.png"} for id in (1, 2)]
    roidb = build(coco_of([0, 0, 40, 40], images=images), {id: [[60, 60, 90, 90]] for id in (1, 2)})
    assert planned(fd.RoiSampler(roidb, images_per_batch=1)) == [[0]]
    assert planned(fd.ProposalSampler(roidb)) == [[0, 1]]
    full, empty = sorted(batches(fd.RoiSampler(roidb, images_per_batch=1, keep_empty=True)), key=lambda b: b.indices)
    assert (full.labels.tolist(), empty.labels.tolist(), empty.gt_boxes[0].shape) == ([1], [0], (0, 4))
    assert [(dtype, len(shape)) for dtype, shape, _ in contents(full)[0]] == [
        (d, len(s)) for d, s, _ in contents(empty)[0]
    ]
    with pytest.raises(fd.DataError, match="all crowds"):
        fd.RoiSampler(build(coco_of({"bbox": [0, 0, 9, 9], "iscrowd": 1})))


@pytest.mark.parametrize("size", [1, 2, 3, 4, 7, 10])
def test_an_epoch_sees_every_image_in_full_batches_of_one_orientation(roidb, size):
    sampler = fd.RoiSampler(roidb, images_per_batch=size)
    for epoch in range(5):
        plan = planned(sampler, epoch)
        assert [len(batch) for batch in plan] == [size] * -(-7 // size)
        assert {index for batch in plan for index in batch} == set(range(7))
        assert sum(len({index % 3 == 2 for index in batch}) == 2 for batch in plan) <= (size >= 4)


def test_orders_differ_and_set_epochs_continue_the_sequence(roidb):
    sampler, short = fd.RoiSampler(roidb), fd.RoiSampler(roidb, steps_per_epoch=3)
    assert len({str(planned(sampler, epoch, seed)) for epoch in range(2) for seed in range(2)}) == 4
    assert [b for e in range(4) for b in planned(short, e)] == [b for e in range(3) for b in planned(sampler, e)]


def test_draws_are_uniform(roidb):
    sampler = fd.RoiSampler(roidb[:1], images_per_batch=1, rois_per_image=8, scales=20, steps_per_epoch=3000)
    drawn = batches(sampler)
    counts = Counter(row for batch in drawn for row in batch.proposal_index[batch.labels == 0].tolist())
    assert (
        0.75
        < min(counts.values()) / np.mean(list(counts.values()))
        < 1
        < max(counts.values()) / min(counts.values())
        < 1.5
    )
    assert 1400 < sum(batch.flipped[0] for batch in drawn) < 1600


def test_repeat_factors_and_replacement(build):
    images, categories = [{"id": id, "file_name": "a.png"} for id in range(10)], [{"id": 1}, {"id": 2}]
    objects = [{"image_id": id, "bbox": [0, 0, 9, 9], "category_id": 1 + (id < 2)} for id in range(10)]
    roidb = build(coco_of(*objects, images=images, categories=categories))
    sampler = fd.RoiSampler(roidb, images_per_batch=1, order=fd.RepeatFactor(0.45))  # sqrt(0.45 / 0.2) is 1.5
    counts = np.array([np.bincount(np.ravel(planned(sampler, epoch))) for epoch in range(200)])
    assert (counts[:, 2:] == 1).all() and (counts[:, :2].sum(axis=1) == 3).all()
    assert counts[:, 0].mean() == pytest.approx(1.5, abs=0.1)
    drawn = [np.ravel(planned(fd.RoiSampler(roidb, order=fd.WithReplacement()), epoch)) for epoch in range(20)]
    assert 5.5 < np.mean([len(set(epoch)) for epoch in drawn]) < 7.5


def test_integral_heads(roidb):
    sampler = fd.RoiSampler(roidb, scales=40, pick=fd.IntegralHeads(6), steps_per_epoch=60)
    assert sampler.box_stats == roidb.box_stats(0.5)
    drawn = batches(sampler)
    assert {batch.head for batch in drawn} == set(range(6))
    for batch in drawn:
        assert ((batch.max_iou >= 0.5 + 0.05 * batch.head) == (batch.labels > 0)).all()
        assert batch.head == 0 or batch.max_iou[batch.labels == 0].max() > 0.5


def test_jittered_boxes_stand_in_for_proposals(sources, tmp_path):
    roidb = fd.build_roidb(**sources | {"proposals": None}, out=tmp_path)
    batch = batches(fd.RoiSampler(roidb, pick=fd.JitteredBoxes(64)))[0]
    assert (batch.roi_counts, (batch.labels > 0).sum(), set(batch.proposal_index.tolist())) == ([64, 64], 32, {-1})
    assert batch.box_targets.isfinite().all()


def test_libra_balances_ious_and_objects(build):
    crowded = [[0, 0, 40, 40 - row / 10] for row in range(60)] + [[0, 0, 40, 5 + row / 100] for row in range(200)]
    sparse = [[60, 60, 100, 90 + row] for row in range(5)] + [
        [0, 0, 40, h + row / 10] for h in (11, 17) for row in range(9)
    ]
    roidb = build(coco_of([0, 0, 40, 40], [60, 60, 40, 40]), {1: crowded + sparse})
    sampler = fd.RoiSampler(
        roidb, images_per_batch=1, rois_per_image=32, pick=[fd.IouBalanced(), fd.InstanceBalanced()]
    )
    batch = batches(sampler)[0]
    assert Counter(batch.matched_gt.tolist()) == {0: 4, 1: 4, -1: 24}
    assert torch.histc(batch.max_iou[batch.labels == 0], 3, 0.1, 0.5).tolist() == [8, 8, 8]


def test_every_candidate_and_classic_targets(roidb):
    batch = batches(fd.RoiSampler(roidb, rois_per_image=None))[0]
    assert batch.roi_counts == [3 + len(roidb[index].proposals) for index in batch.indices]
    targets, weights = batch.class_box_targets()
    for row, label in enumerate(batch.labels.tolist()):
        assert weights[row].nonzero().ravel().tolist() == (list(range(4 * label, 4 * label + 4)) if label else [])
        assert targets[row, 4 * label : 4 * label + 4].tolist() == batch.box_targets[row].tolist()
    assert not (targets * (1 - weights)).any()


@pytest.mark.parametrize("train", [False, True])
def test_proposal_rows_are_the_stored_ones_at_every_scale_and_flip(roidb, train):
    drawn = batches(fd.ProposalSampler(roidb, train=train, scales=(50, 333), flip=0.5))
    assert ([index for batch in drawn for index in batch.indices] == list(range(7))) != train
    for batch in drawn:
        expected = np.concatenate([roidb[index].proposals for index in batch.indices])
        for boxes in (batch.rois, batch.rois[:, 1:], batch.rois[:, 1:].numpy()):
            np.testing.assert_allclose(batch.to_original(boxes), expected, atol=1e-3)
        np.testing.assert_allclose(batch.to_original(batch.rois[:, 1:].repeat(1, 3)), np.tile(expected, 3), atol=1e-3)
        assert batch.scores.tolist() == [score for index in batch.indices for score in roidb.scoredb[index]]


def test_like_repeats_training(roidb, sources, tmp_path):
    train = fd.RoiSampler(roidb, scales=(40, 70), max_size=500, normalize="caffe", pad_multiple=16)
    explicit = fd.ProposalSampler(roidb, scales=70, normalize="caffe", pad_multiple=16)
    for like in (train, json.loads(json.dumps(train.describe()))):
        sampler = fd.ProposalSampler(roidb, like=like)
        assert contents(batches(sampler)[0]) == contents(batches(explicit)[0])
        assert sampler.box_stats == train.box_stats
    with pytest.raises(ValueError, match="other classes"):
        fd.ProposalSampler(fd.build_roidb(**sources, classes=["blue"], out=tmp_path), like=train)


@pytest.mark.parametrize(
    "setting",
    [
        {"images_per_batch": 0},
        {"rois_per_image": 2.5},
        {"fg_fraction": 2},
        {"bg_iou": (0.1, 0.7)},
        {"scales": ()},
        {"flip": float("nan")},
        {"normalize": "imagnet"},
        {"box_stats": "all"},
        {"pick": fd.IntegralHeads(20)},
        {"order": "random"},
        {"augment": fd.RandomCrop},
        {"augment": fd.Normalize()},
    ],
)
def test_bad_settings_name_their_key(roidb, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        fd.RoiSampler(roidb, **setting)
