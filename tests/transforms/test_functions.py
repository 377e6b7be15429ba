"""Users' functions and torchvision's pipelines: what they change arrives, and what they forget is an error."""

import numpy as np
import pytest
from support import NOISE, batches, blank, coco_of, contents, encoded, peak_megabytes, unresized, write
from torchvision.transforms import v2

import frcnn_data as fd

PROPOSALS = [[20, 10, 50, 30], [5, 5, 20, 25], [70, 50, 99, 60]]
OBJECT = {"bbox": [20, 10, 30, 20], "segmentation": [[20, 10, 50, 10, 50, 30]]}
FIELDS = ("gt_boxes", "proposals", "crowd_boxes", "ignored_boxes", "gt_masks")


@pytest.fixture
def labelled(build, tmp_path):
    write(tmp_path / "images/a.png", encoded(NOISE, "PNG"))
    others = {"bbox": [1, 2, 9, 9], "iscrowd": 1}, {"bbox": [100, 2, 9, 9], "ignore": 1}
    return build(coco_of(OBJECT, *others, size=(128, 96)), {1: (PROPOSALS, [3, 2, 1])}, masks=True)


def mirror_but(forgotten):
    def mirror(sample, rng):
        sample.image = sample.image[:, ::-1]
        for name in set(FIELDS) - {forgotten}:
            values = getattr(sample, name)
            moved = (
                values[:, :, ::-1]
                if name == "gt_masks"
                else (128, 0, 128, 0) + values[:, [2, 1, 0, 3]] * (-1, 1, -1, 1)
            )
            setattr(sample, name, moved)

    return mirror


@pytest.mark.parametrize("forgotten", FIELDS)
def test_what_a_move_leaves_behind_is_named(labelled, forgotten):
    with pytest.raises(ValueError, match=f"must move sample.{forgotten} too"):
        unresized(labelled, augment=mirror_but(forgotten), targets=fd.InstanceMasks())


def test_a_whole_move_equals_the_built_in_one(labelled):
    own, built_in = (
        unresized(labelled, augment=step, targets=fd.InstanceMasks()) for step in (mirror_but(""), fd.Flip(1))
    )
    assert own.images.equal(built_in.images)
    assert own.rois.equal(built_in.rois)
    assert own.gt_masks[0].equal(built_in.gt_masks[0])
    assert own.scores.tolist() == [3, 2, 1]


def test_noise_on_boxes_and_colours_is_no_move(labelled):
    def noisy(sample, rng):
        sample.image = 255 - sample.image
        sample.gt_boxes += 1

    assert unresized(labelled, augment=noisy, targets=fd.InstanceMasks()).gt_boxes[0].tolist() == [[21, 11, 51, 31]]


@pytest.mark.parametrize(("rows", "message"), [([0, 2], "filter it with them"), ([2, 1, 0], "reorder proposal_index")])
def test_proposals_need_their_index(labelled, rows, message):
    def alone(sample, rng):
        sample.proposals = sample.proposals[rows]

    def together(sample, rng):
        sample.proposals = np.vstack([sample.proposals[rows], [0, 0, 9, 9]])
        sample.proposal_index = [*sample.proposal_index[rows], -1]

    with pytest.raises(ValueError, match=message):
        unresized(labelled, augment=alone)
    batch = unresized(labelled, augment=together)
    assert batch.scores.tolist() == [*(3 - row for row in rows), 0]
    assert batch.proposal_index.tolist() == [*rows, -1]


def test_a_function_may_use_one_buffer_for_every_image(roidb):
    buffer = np.zeros((9, 9, 3), np.uint8)

    def stamp(sample, rng):
        buffer[:] = sample.image.shape[1]
        sample.image = buffer

    batch = batches(fd.ImageSampler(roidb, scales=None, normalize=None, augment=stamp))[0]
    assert batch.images[:, 0, 0, 0].tolist() == [roidb[0].width, roidb[1].width]


def test_masks_that_a_function_never_reads_cost_no_memory(build, tmp_path):
    blank(tmp_path / "images/a.png", (2000, 1500))
    objects = [OBJECT | {"bbox": [20, 10, 30 + number, 20]} for number in range(40)]
    roidb = build(coco_of(*objects, size=(2000, 1500)), masks=True)
    sampler = fd.RoiSampler(roidb, images_per_batch=1, augment=lambda sample, rng: None, targets=fd.MaskTargets())
    assert batches(sampler)[0].mask_targets.any()
    assert peak_megabytes(lambda: batches(sampler)) < 60  # they would take 120


@pytest.mark.parametrize("last", [v2.Identity(), v2.ToPureTensor()])
def test_a_v2_pipeline_moves_proposals_and_may_change_the_box_format(labelled, last):
    pipeline = v2.Compose([v2.RandomVerticalFlip(1), v2.ConvertBoundingBoxFormat("CXCYWH"), last])
    batch = unresized(labelled, augment=pipeline)
    assert batch.gt_boxes[0].tolist() == [[20, 66, 50, 86]]
    assert batch.rois[:, 1:].tolist() == [[20, 66, 50, 86], [5, 71, 20, 91], [70, 36, 99, 46]]


def test_has_mask_is_false_for_an_object_without_one(build):
    roidb = build(coco_of(OBJECT, [60, 60, 30, 30]), masks=True)
    batch = batches(fd.RoiSampler(roidb, pick=fd.JitteredBoxes(), targets=fd.MaskTargets()))[0]
    is_first = batch.matched_gt[batch.labels > 0] == 0
    assert 0 < is_first.sum() < len(is_first)
    assert batch.has_mask.equal(is_first)
    assert batch.mask_targets.flatten(1).any(1).equal(is_first)


def test_proposals_that_are_filtered_but_not_moved_are_named(labelled):
    def function(sample, rng):
        mirror_but("proposals")(sample, rng)
        sample.proposals, sample.proposal_index = sample.proposals[1:], sample.proposal_index[1:]

    with pytest.raises(ValueError, match=r"must move sample\.proposals"):
        unresized(labelled, augment=function, targets=fd.InstanceMasks())


def test_objects_that_are_reordered_need_their_masks_to_be(roidb):
    def alone(sample, rng):
        sample.gt_boxes, sample.gt_labels = sample.gt_boxes[::-1], sample.gt_labels[::-1]

    def together(sample, rng):
        alone(sample, rng)
        sample.gt_masks = sample.gt_masks[::-1]

    with pytest.raises(ValueError, match="reorder gt_masks"):
        unresized(roidb, augment=alone, targets=fd.InstanceMasks())
    assert unresized(roidb, augment=together, targets=fd.InstanceMasks()).gt_labels[0].tolist() == [3, 2, 1]


def test_a_function_that_does_nothing_changes_nothing(labelled):
    before = [fd.Affine(30), fd.CenterCrop(90)]
    plain, through = (
        unresized(labelled, augment=steps, targets=fd.InstanceMasks())
        for steps in (before, [*before, lambda sample, rng: None])
    )
    assert plain.gt_masks[0].any()
    assert contents(plain)[0] == contents(through)[0]


@pytest.mark.parametrize(("field", "values"), [("gt_labels", [2]), ("gt_labels", [0]), ("proposal_index", [0, 1, 3])])
def test_labels_and_rows_that_do_not_exist_are_refused(labelled, field, values):
    with pytest.raises(ValueError, match=field):
        unresized(labelled, augment=lambda sample, rng: setattr(sample, field, values))


def test_gray_images_take_functions_and_colour_steps():
    def flatten(sample, rng):
        sample.image = sample.image[..., 0] // 2

    gray = fd.TensorData(np.full((1, 4, 5), 200, np.uint8), np.zeros(1))
    levels = [gray.transform(flatten, fd.ColorJitter(0.5)).index([0], seed=seed)[0] for seed in range(200)]
    assert levels[0].shape == (1, 1, 4, 5)
    np.testing.assert_allclose([np.min(levels), np.max(levels)], [50, 150], atol=6)
