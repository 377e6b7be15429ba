import pytest
import torch
from support import batches, blank, coco_listing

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
