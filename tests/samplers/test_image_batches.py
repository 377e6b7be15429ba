import numpy as np
import pytest
import torch
from pycocotools import mask
from support import batches, blank, coco_listing, coco_of

import frcnn_data as fd


def test_image_sampler_gives_every_image_once_as_proposal_sampler_does_without_rois(roidb):
    drawn = batches(fd.ImageSampler(roidb, scales=40, images_per_batch=3))
    assert [batch.indices for batch in drawn] == [[0, 1, 2], [3, 4, 5], [6]]
    for batch, other in zip(drawn, batches(fd.ProposalSampler(roidb, scales=40, images_per_batch=3)), strict=True):
        assert not hasattr(batch, "rois")
        assert batch.images.equal(other.images)
        for index, boxes in zip(batch.indices, batch.to_original(batch.gt_boxes), strict=True):
            torch.testing.assert_close(boxes, torch.from_numpy(roidb[index].gt_boxes))


def test_training_leaves_out_empty_images_unless_asked(build):
    dataset = coco_listing(["a.png"] * 4)
    del dataset["annotations"][2]
    for keep_empty, expected in ((False, [0, 1, 3]), (True, [0, 1, 2, 3])):
        sampler = fd.ImageSampler(build(dataset), train=True, images_per_batch=1, scales=9, keep_empty=keep_empty)
        assert sorted(batch.indices[0] for batch in batches(sampler)) == expected


@pytest.mark.parametrize("order", [fd.Shuffled, fd.WithReplacement, fd.RepeatFactor])
@pytest.mark.parametrize("is_grouped", [True, False])
def test_group_by_orientation_decides_whether_batches_mix(build, tmp_path, order, is_grouped):
    for number in range(40):
        blank(tmp_path / f"mixed/{number:02}.png", (9, 5) if number % 2 else (5, 9))
    roidb = build(
        coco_listing([f"{number:02}.png" for number in range(40)], (0, 0)) | {"annotations": []},
        images=tmp_path / "mixed",
    )
    sampler = fd.ImageSampler(roidb, train=True, keep_empty=True, order=order(group_by_orientation=is_grouped))
    mixed = sum(len({item.row % 2 for item in sampler.plan(0, 0, step)}) == 2 for step in range(20))
    assert mixed <= 1 if is_grouped else mixed > 5


def test_images_with_only_tags_are_trained_on_and_labelled(build, tmp_path):
    blank(tmp_path / "images/b.png")
    sampler = fd.ImageSampler(build({"a.png": ["dog"], "b.png": ["cat", "dog"]}), train=True, scales=9)
    (batch,) = batches(sampler)
    assert dict(zip(batch.image_ids, batch.image_labels.tolist())) == {"a": [0, 1], "b": [1, 1]}


def test_patches_come_from_objects_with_both_sides_of_five_and_scores_say_which(build):
    def rectangle(x, y, width, height):
        return {"bbox": [x, y, width, height], "segmentation": [[x, y, x + width, y + height]]}

    roidb = build(coco_of(rectangle(0, 0, 90, 4), rectangle(40, 40, 20, 20)), masks=True)
    (batch,) = batches(fd.PatchSampler(roidb, 40, 40, score_frequency=1))
    assert sorted(zip(batch.objects, batch.labels[:, 0].tolist())) == [(-1, -1)] * 20 + [(1, 1)] * 20


def test_repeat_factors_are_met_on_average(build):
    dataset = coco_listing(["a.png"] * 8)
    dataset["categories"] += [{"id": 2, "name": "rarer"}, {"id": 3, "name": "rarest"}]
    for row, category in ((0, 3), (1, 2), (2, 2)):
        dataset["annotations"][row]["category_id"] = category
    sampler = fd.ImageSampler(build(dataset), train=True, images_per_batch=1, order=fd.RepeatFactor(0.7))
    rows = [sampler.plan(0, epoch, step)[0].row for epoch in range(400) for step in range(sampler.steps(0))]
    factors = np.sqrt(0.7 * 8 / np.array([1, 2, 2, 5, 5, 5, 5, 5]))
    np.testing.assert_allclose(np.bincount(rows) / 400, factors, atol=0.12)


def test_a_predicted_mask_goes_back_to_the_original_pixels(build):
    (batch,) = batches(fd.ImageSampler(build(coco_of([1, 1, 9, 9])), scales=50, flip=1))
    chances = np.full((1, 1, 50, 50), 0.1)
    chances[..., 5:15, 10:30] = 0.9
    (result,) = batch.coco_results([{"boxes": [[10, 5, 30, 15]], "scores": [1], "labels": [1], "masks": chances}])
    assert mask.toBbox(result["segmentation"]).tolist() == result["bbox"] == [40, 10, 40, 20]


def test_predictions_under_a_slant_become_the_bounds_of_their_corners(build):
    (batch,) = batches(fd.ImageSampler(build(coco_of([1, 1, 9, 9])), scales=None, augment=fd.Affine((30, 30))))
    reach = 10 * np.cos(np.pi / 6) + 5 * 0.5, 10 * 0.5 + 5 * np.cos(np.pi / 6)
    expected = [50 - reach[0], 50 - reach[1], 50 + reach[0], 50 + reach[1]]
    np.testing.assert_allclose(batch.to_original([[40, 45, 60, 55]], 0), [expected], atol=1e-4)


def test_delivered_counts_whole_batches_with_drop_last():
    sampler = fd.ShuffledSampler(fd.TensorData(np.arange(7), np.arange(7)), 3, drop_last=True)
    assert [batch.delivered for batch in batches(sampler)] == [3, 6]
