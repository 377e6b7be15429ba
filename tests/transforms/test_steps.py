import numpy as np
import pytest
import torch
from support import batches, blank, coco_of, contents
from torchvision.ops import box_iou
from torchvision.transforms import v2

import frcnn_data as fd


def noise(sample, rng):
    sample.image = sample.image // 2 + rng.integers(0, 99, sample.image.shape, np.uint8)
    return sample


def test_a_users_function_is_reproducible(roidb):
    sampler = fd.RoiSampler(roidb, scales=50, augment=noise)
    inline, threaded = (list(map(contents, batches(sampler, workers=workers))) for workers in (0, 3))
    assert inline == threaded != list(map(contents, batches(fd.RoiSampler(roidb, scales=50))))


def test_a_users_mistakes_are_named(roidb):
    def floats(sample, rng):
        sample.image = sample.image / 255

    def loses_a_box(sample, rng):
        sample.gt_boxes = sample.gt_boxes[1:]

    for function, message in (
        (floats, "sample.image"),
        (loses_a_box, "sample.gt_labels"),
        (lambda s, rng: s.image, "Sample"),
    ):
        with pytest.raises(ValueError, match=message):
            batches(fd.RoiSampler(roidb, augment=function))


def test_torchvision_pipelines_are_seeded_per_sample_and_refused_on_threads(roidb):
    steps = [
        v2.RandomZoomOut(side_range=(1, 2)),
        v2.RandomCrop(60),
        v2.RandomVerticalFlip(),
        v2.SanitizeBoundingBoxes(3),
    ]
    sampler = fd.RoiSampler(roidb, scales=None, normalize=None, augment=v2.Compose(steps), targets=fd.InstanceMasks())
    before, drawn = torch.get_rng_state(), batches(sampler, epochs=2)
    assert torch.equal(torch.get_rng_state(), before)
    assert list(map(contents, drawn)) == list(map(contents, batches(sampler, epochs=2, workers=2, processes=True)))
    assert any(len(labels) in (1, 2) for batch in drawn for labels in batch.gt_labels)
    for batch in drawn:
        for image, boxes, labels, masks in zip(batch.images, batch.gt_boxes, batch.gt_labels, batch.gt_masks):
            for (x1, y1, x2, y2), label, mask in zip(boxes.int().tolist(), labels, masks, strict=True):
                assert (image[label - 1, y1:y2, x1:x2] == 255).all()
                assert torch.equal(image[label - 1] == 255, mask)
    with pytest.raises(ValueError, match="global generator.*processes=True"):
        fd.Loader(sampler, workers=2)


def test_matching_comes_after_the_crop(roidb):
    for batch in batches(fd.RoiSampler(roidb, augment=fd.LargeScaleJitter(64, (0.3, 3))), epochs=4):
        assert batch.images.shape[2:] == (64, 64)
        assert batch.box_targets.isfinite().all() and batch.rois.max() <= 64
        for slot, truths in enumerate(batch.gt_boxes):
            own = batch.rois[:, 0] == slot
            overlaps = torch.nn.functional.pad(box_iou(batch.rois[own, 1:], truths), (0, 1))
            torch.testing.assert_close(batch.max_iou[own], overlaps.amax(1))


def test_a_crop_keeps_an_object_and_moves_crowds(build):
    def look(sample, rng):
        seen.append((sample.gt_boxes, sample.crowd_boxes, sample.proposals))

    seen, box = [], [90, 90, 10, 10]
    roidb = build(coco_of(box, {"bbox": box, "iscrowd": 1}), {1: [[0, 0, 9, 9], [90, 90, 100, 100]]})
    batches(fd.RoiSampler(roidb, augment=[fd.RelativeCrop((0.2, 0.3)), look]), epochs=10)
    assert all(
        len(truths) == 1 and truths.tolist() == crowds.tolist() == proposals.tolist()
        for truths, crowds, proposals in seen
    )


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_colour_jitter_is_torchvisions_at_some_factor(build, tmp_path, name):
    blank(tmp_path / "images/a.png", colour=(120, 60, 40))
    roidb, amounts = build(coco_of([1, 1, 9, 9])), {"brightness": 0, "contrast": 0, "saturation": 0, name: 0.5}
    drawn = batches(fd.RoiSampler(roidb, scales=9, normalize=None, augment=fd.ColorJitter(**amounts)), epochs=8)
    pixel, adjust = (
        torch.tensor([120, 60, 40], dtype=torch.uint8)[:, None, None],
        getattr(v2.functional, f"adjust_{name}"),
    )
    possible = torch.stack([adjust(pixel, factor).ravel() for factor in np.linspace(0.5, 1.5, 200)]).int()
    colours = {tuple(batch.images[0, :, 0, 0].tolist()) for batch in drawn}
    assert len(colours) > 4
    assert all((possible - torch.tensor(colour)).abs().amax(1).min() <= 1 for colour in colours)
