import json
import random

import albumentations as A
import numpy as np
import pytest
import torch
from support import NOISE, batches, coco_of, contents, run_python, unresized

import frcnn_data as fd

PIPELINE = "A.Compose([A.Affine(rotate=(-30, 30), p=1), A.OneOf([A.GaussNoise(), A.Blur()], p=1), A.CoarseDropout()])"


@pytest.mark.parametrize(
    "pipeline",
    [
        A.VerticalFlip(p=1),
        A.ReplayCompose([A.VerticalFlip(p=1)]),
        A.Compose([A.VerticalFlip(p=1)]),
        A.Compose([A.VerticalFlip(p=1)], A.BboxParams("coco", label_fields=["category", "area"])),
        A.Compose([A.Compose([A.VerticalFlip(p=1)])], A.BboxParams("yolo"), A.KeypointParams("xy"), seed=1),
    ],
)
def test_everything_follows_whatever_format_was_declared(shapes, pipeline):
    found, expected = (
        unresized(shapes, augment=step, targets=fd.InstanceMasks()) for step in (pipeline, fd.Flip(1, True))
    )
    for name in ("images", "gt_boxes", "gt_labels", "gt_masks", "rois", "scores", "proposal_index"):
        torch.testing.assert_close(getattr(found, name), getattr(expected, name), atol=1e-3, rtol=0)


def test_its_filters_ignore_an_object_and_leave_proposals_alone(build):
    square = {"segmentation": [[10, 60, 30, 60, 30, 80, 10, 80]], "bbox": [10, 60, 20, 20]}
    roidb = build(coco_of([40, 0, 40, 20], square), {1: ([[60, 0, 80, 20], [40, 0, 80, 20]], [2, 1])}, masks=True)
    pipeline = A.Compose([A.Crop(0, 0, 50, 100)], A.BboxParams("coco", min_visibility=0.5))
    ignored = []
    steps = [pipeline, lambda sample, rng: ignored.append(sample.ignored_boxes)]
    batch = unresized(roidb, augment=steps, targets=fd.InstanceMasks())
    np.testing.assert_allclose(ignored[0], [[40, 0, 50, 20]], atol=1e-3)
    np.testing.assert_allclose(batch.gt_boxes[0], [[10, 60, 30, 80]], atol=1e-3)
    assert batch.gt_masks[0].sum(dim=(1, 2)).tolist() == [400]
    assert (batch.proposal_index.tolist(), batch.scores.tolist()) == ([1], [1])


def test_a_crop_that_keeps_boxes_looks_at_objects_alone(build):
    roidb = build(coco_of([40, 40, 20, 20]), {1: [[0, 0, 100, 100]]})
    drawn = batches(
        fd.ProposalSampler(roidb, train=True, images_per_batch=1, scales=None, augment=A.BBoxSafeRandomCrop()), 9
    )
    assert min(batch.images.shape[3] for batch in drawn) < 70
    assert all((batch.gt_boxes[0][0, 2:] - batch.gt_boxes[0][0, :2]).min() >= 19 for batch in drawn)


def test_crowds_follow_and_an_image_may_have_no_objects(build):
    seen = []
    roidb = build(
        coco_of({"bbox": [0, 10, 30, 20], "iscrowd": 1, "segmentation": [[0, 10, 30, 10, 30, 30]]}), masks=True
    )
    steps = [A.HorizontalFlip(p=1), A.Resize(50, 50), lambda sample, rng: seen.append(sample.crowd_boxes)]
    assert unresized(roidb, augment=steps, targets=fd.InstanceMasks()).gt_masks[0].shape == (0, 50, 50)
    np.testing.assert_allclose(seen[0], [[35, 5, 50, 15]], atol=1e-3)


def test_it_is_reproducible_on_threads_and_processes_and_leaves_global_generators_alone(shapes):
    sampler = fd.RoiSampler(shapes, scales=64, augment=eval(PIPELINE), targets=fd.MaskTargets())
    before = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
    expected = list(map(contents, batches(sampler, 2)))
    assert before == (random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2])
    assert list(map(contents, batches(sampler, 2, workers=4))) == expected
    assert list(map(contents, batches(sampler, 2, workers=1, processes="spawn"))) == expected
    same_image = fd.ImageSampler(shapes[[0] * 8], images_per_batch=8, scales=64, augment=eval(PIPELINE))
    assert len(batches(same_image)[0].images.unique(dim=0)) == 8


def test_a_state_resumes_in_another_process_but_not_with_other_settings(shapes):
    script = f"import json, albumentations as A, frcnn_data as fd; roidb = fd.open_roidb({str(shapes.path)!r})\n"
    state = json.loads(
        run_python(
            "-c", f"{script}print(json.dumps(fd.Loader(fd.ImageSampler(roidb, augment={PIPELINE})).state_dict()))"
        )
    )
    pipeline = eval(PIPELINE)
    batches(fd.ImageSampler(shapes, augment=pipeline))
    fd.Loader(fd.ImageSampler(shapes, augment=pipeline)).load_state_dict(state)
    with pytest.raises(ValueError, match="augment"):
        fd.Loader(fd.ImageSampler(shapes, augment=eval(PIPELINE.replace("30", "20")))).load_state_dict(state)


def test_it_works_on_labelled_images_and_must_leave_them_uint8(shapes):
    (image,), _ = fd.TensorData(NOISE[None, ..., 0], np.zeros(1)).transform(A.Compose([A.Transpose(p=1)])).index([0])
    assert np.array_equal(image[0], NOISE[..., 0].T)
    with pytest.raises(ValueError, match="uint8.*normalised later"):
        unresized(shapes, augment=A.Compose([A.Normalize()]))


def test_each_reflection_of_an_object_has_its_own_mask(build):
    roidb = build(coco_of({"segmentation": [[10, 40, 30, 40, 30, 60, 10, 60]], "bbox": [10, 40, 20, 20]}), masks=True)
    batch = unresized(roidb, augment=A.PadIfNeeded(100, 180, border_mode=2), targets=fd.InstanceMasks())
    assert batch.gt_masks[0].sum(dim=(1, 2)).tolist() == [400, 400]


def test_a_transform_that_looks_at_classes_sees_ours(shapes):
    holes = A.ConstrainedCoarseDropout(p=1, bbox_labels=[3], fill=99)
    batch = unresized(shapes, augment=holes)
    rows, columns = (batch.images[0, 0] == 99).nonzero().T
    x1, y1, x2, y2 = batch.gt_boxes[0][2]
    assert x1 <= columns.float().mean() <= x2
    assert y1 <= rows.float().mean() <= y2
