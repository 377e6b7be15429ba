"""Keypoints and rotated boxes lie on their pixels after any steps, and a mirror swaps left and right."""

import albumentations
import cv2
import numpy as np
import pytest
import torch
from support import batches, coco_of, contents, unresized, write_faces
from torchvision.models.detection.roi_heads import keypoints_to_heatmap
from torchvision.ops import box_convert
from torchvision.transforms import v2

import frcnn_data as fd
from frcnn_data.geometry import projection, rotated

BOTH = [fd.Keypoints(), fd.RotatedBoxes()]
STEPS = [
    fd.Mosaic(200, fill=0),
    fd.CopyPaste(),
    fd.ZoomOut((1, 1.4)),
    fd.IouCrop(),
    fd.Letterbox([200, 260], fill=0),
    fd.Stretch([200, 260]),
    fd.QuarterTurn(),
    fd.Affine(180, 0.2, (0.9, 1.4), 10, fill=0),
    fd.Flip(vertical=True),
    fd.Flip(),
    fd.RelativeCrop(),
    fd.Pad(20),
    lambda sample, rng: None,
    albumentations.Compose([albumentations.D4(p=1), albumentations.RandomCropFromBorders(p=1)]),
    albumentations.Affine(rotate=(-40, 40), p=1),
    v2.Compose(
        [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip(), v2.RandomCrop(120, pad_if_needed=True), v2.Pad(40)]
    ),
]


def corners(boxes):
    return box_convert(boxes, "cxcywhr", "xyxyxyxy").reshape(-1, 4, 2).numpy()


def painted(quads, shape):
    mask = np.zeros(shape, np.uint8)
    for quad in quads:
        cv2.fillConvexPoly(mask, np.rint((quad - 0.5) * 16).astype(np.int32), 1, shift=4)
    return mask > 0


@pytest.mark.parametrize("seed", range(100))
def test_each_keypoint_lies_on_its_dot_and_the_left_eye_stays_on_the_faces_left(faces, seed):
    chain = [STEPS[number] for number in np.random.default_rng(seed).choice(len(STEPS), 3, replace=False)]
    settings = {"scales": 320, "normalize": None, "targets": BOTH, "steps_per_epoch": 1, "images_per_batch": 4}
    (batch,) = batches(fd.ImageSampler(faces, train=True, augment=chain, **settings), seed=seed)
    seen = 0
    for image, points, (height, width) in zip(batch.images, batch.gt_keypoints, batch.image_sizes):
        for face in points.numpy():
            assert not face[face[:, 2] == 0].any()
            assert (face[:, :2] <= (width + 0.01, height + 0.01)).all()
            for point, (x, y, visibility) in enumerate(face):
                if visibility == 2:  # it may be at the very edge of a crop
                    near = image[:, max(int(y) - 3, 0) : int(y) + 4, max(int(x) - 3, 0) : int(x) + 4].int()
                    is_dot = near[0] - near[1] if point == 0 else (near[1:] - near[:1]).amax(dim=0)
                    assert is_dot.max() > 150, chain
                    seen += 1
            if face[:, 2].all():
                (x, y), (other_x, other_y) = face[1:, :2] - face[0, :2]
                assert x * other_y - y * other_x < 0, chain  # as it is in every source
    assert seen


@pytest.mark.parametrize("seed", range(60))
def test_rotated_boxes_cover_their_objects_and_little_else(faces, seed):
    rigid = [STEPS[number] for number in (0, 2, 4, 6, 8, 9, 10, 11, 12, 13, 14)] + [fd.Affine(180, 0.1, fill=0)]
    chain = [rigid[number] for number in np.random.default_rng(seed).choice(len(rigid), 3, replace=False)]
    settings = {"scales": 320, "normalize": None, "targets": BOTH, "steps_per_epoch": 1}
    (batch,) = batches(fd.ImageSampler(faces, train=True, augment=chain, **settings), seed=seed)
    for image, boxes, (height, width) in zip(batch.images, batch.gt_rotated_boxes, batch.image_sizes):
        shows = image.amax(dim=0).numpy()[:height, :width] > 50
        covered = painted(corners(boxes), shows.shape)
        assert (shows & ~covered).sum() <= 0.05 * shows.sum() + 50, chain
        assert (shows & covered).sum() >= 0.7 * covered.sum(), chain


def test_a_flip_swaps_left_and_right_and_negates_the_angle(faces):
    record, batch = faces[0], unresized(faces, flip=1, targets=BOTH)
    mirrored = record.gt_keypoints[:, [0, 2, 1]] * (-1, 1, 1) + (240, 0, 0)
    np.testing.assert_allclose(batch.gt_keypoints[0], mirrored, atol=1e-4)
    np.testing.assert_allclose(
        batch.gt_rotated_boxes[0], record.gt_rotated_boxes * (-1, 1, 1, 1, -1) + (240, 0, 0, 0, 0), atol=1e-3
    )


def test_a_turn_adds_to_the_angle_and_the_upright_box_stays_tight(tmp_path):
    roidb = write_faces(tmp_path, 1)
    scene = roidb.scene(0).warp(cv2.getRotationMatrix2D((120, 80), 30, 1) + [[0, 0, 80], [0, 0, 120]], 400, 400)
    before, after = roidb[0].gt_rotated_boxes, scene.objects.rotated_boxes
    np.testing.assert_allclose(after[:, 2:4], [[90, 50]] * 2, atol=1e-3)
    np.testing.assert_allclose((after[:, 4] - before[:, 4]) % 360, 30, atol=1e-3)
    quads = corners(torch.from_numpy(after))
    np.testing.assert_allclose(scene.objects.boxes, np.hstack([quads.min(1), quads.max(1)]), atol=0.02)


def test_what_a_crop_took_does_not_come_back_with_padding(build):
    roidb = build(
        coco_of({"bbox": [10, 10, 80, 20], "keypoints": [15, 20, 2, 85, 20, 1], "rotated_box": [50, 20, 80, 20, 0]})
    )
    objects = roidb.scene(0).crop(0, 0, 50, 100).crop(0, 0, 100, 100).objects
    assert objects.keypoints.tolist() == [[[15, 20, 2], [0, 0, 0]]]
    assert objects.rotated_boxes.tolist() == [[30, 20, 40, 20, 0]]


@pytest.mark.parametrize(
    "pipeline",
    [
        v2.Compose([v2.CenterCrop((100, 50)), v2.Pad((25, 0))]),
        albumentations.Compose([albumentations.CenterCrop(100, 50), albumentations.PadIfNeeded(100, 100)]),
    ],
)
def test_nor_does_it_in_another_librarys_pipeline(build, pipeline):
    roidb = build(coco_of({"bbox": [40, 10, 20, 20], "keypoints": [15, 20, 2, 50, 20, 1]}))
    (points,) = unresized(roidb, augment=pipeline, targets=fd.Keypoints()).gt_keypoints
    assert points.tolist() == [[[0, 0, 0], [50, 20, 1]]]


def test_a_keypoint_under_a_pasted_object_becomes_hidden(faces):
    scene, partner = faces.scene(0), faces.scene(0).crop(-20, 0, 240, faces[0].height)
    pasted = fd.CopyPaste()(scene, fd.Context(3, partners=[partner])).objects
    assert (pasted.keypoints[..., 2] == 1).any()
    assert (pasted.keypoints[-1, :, 2] == 2).all()


def test_unknown_pairs_stop_only_those_who_mirror_keypoints(build):
    dataset = coco_of({"bbox": [10, 10, 80, 20], "keypoints": [15, 20, 2, 85, 20, 1]})
    roidb = build(dataset)
    with pytest.raises(ValueError, match="flip_pairs"):
        fd.ImageSampler(roidb, train=True, targets=fd.Keypoints())
    with pytest.raises(ValueError, match="flip_pairs"):
        unresized(roidb, augment=fd.Flip(1, vertical=True), targets=fd.Keypoints())
    assert unresized(roidb, flip=1).gt_keypoints is None
    batch = unresized(build(dataset, flip_pairs=[(0, 1)]), flip=1, targets=fd.Keypoints())
    assert batch.gt_keypoints[0].tolist() == [[[15, 20, 1], [85, 20, 2]]]
    batch = unresized(build(dataset, flip_pairs=[]), flip=1, targets=fd.Keypoints())
    assert batch.gt_keypoints[0].tolist() == [[[85, 20, 2], [15, 20, 1]]]


@pytest.mark.parametrize("field", ["gt_keypoints", "gt_rotated_boxes"])
def test_a_function_that_leaves_them_behind_is_an_error(tmp_path, field):
    def shifted(sample, rng):
        sample.image = np.roll(sample.image, (9, 9), (0, 1))
        for name in {"gt_boxes", "gt_keypoints", "gt_rotated_boxes"} - {field}:
            getattr(sample, name)[..., : 4 if name == "gt_boxes" else 2] += 9

    def dropped(sample, rng):
        for name in {"gt_boxes", "gt_labels", "gt_keypoints", "gt_rotated_boxes"} - {field}:
            setattr(sample, name, getattr(sample, name)[:1])

    roidb = write_faces(tmp_path, 1)
    for function in (shifted, dropped):
        with pytest.raises(ValueError, match=field):
            unresized(roidb, augment=function, targets=BOTH)


def test_keypoint_targets_are_torchvisions(people):
    sampler = fd.RoiSampler(people, augment=fd.RelativeCrop(), targets=[fd.KeypointTargets(56), fd.Keypoints()])
    valid = 0
    for batch in batches(sampler):
        rois, matched = batch.rois[batch.labels > 0], batch.matched_gt[batch.labels > 0]
        points = torch.stack([batch.gt_keypoints[int(slot)][row] for slot, row in zip(rois[:, 0], matched)])
        cells, is_valid = keypoints_to_heatmap(points, rois[:, 1:], 56)
        assert torch.equal(batch.keypoint_targets, cells)
        assert torch.equal(batch.has_keypoint, is_valid.bool())
        valid += is_valid.sum()
    assert valid > 1000


def test_those_who_do_not_ask_get_the_same_batches_without_the_work(tmp_path, monkeypatch):
    without = write_faces(tmp_path / "without", keypoints=False)
    expected = batches(fd.ImageSampler(without, train=True))
    for kernel in ("moved_points", "moved_rotated"):
        monkeypatch.delattr(projection, kernel)
    found = batches(fd.ImageSampler(write_faces(tmp_path / "with"), train=True))
    assert [contents(batch.images) for batch in found] == [contents(batch.images) for batch in expected]
    assert found[0].gt_keypoints is None and found[0].gt_rotated_boxes is None


def test_a_state_is_refused_once_the_keypoints_differ(build):
    def loader(x):
        roidb = build(coco_of({"bbox": [10, 10, 80, 20], "keypoints": [x, 20, 2]}))
        return fd.Loader(fd.ImageSampler(roidb, train=True, targets=fd.Keypoints()))

    state = loader(15).state_dict()
    with pytest.raises(ValueError, match="keypoints"):
        loader(16).load_state_dict(state)


@pytest.mark.parametrize("target", [fd.Keypoints(), fd.KeypointTargets(), fd.RotatedBoxes()])
def test_asking_for_what_the_roidb_lacks_is_an_error(roidb, target):
    with pytest.raises(ValueError, match="has no (keypoints|rotated boxes)"):
        fd.RoiSampler(roidb, targets=target)


def test_the_box_around_a_quadrilateral_is_as_small_as_opencvs():
    quads = np.random.default_rng(0).uniform(0, 100, (300, 4, 2))
    boxes = rotated.around(quads)
    expected = [np.prod(cv2.minAreaRect(quad.astype(np.float32))[1]) for quad in quads]
    np.testing.assert_allclose(boxes[:, 2] * boxes[:, 3], expected, rtol=1e-3)
    for quad, outline in zip(quads, corners(torch.from_numpy(boxes)).astype(np.float32)):
        assert min(cv2.pointPolygonTest(outline, tuple(point), True) for point in quad) > -1e-3


def test_a_rectangles_corners_give_torchvisions_box():
    boxes = torch.rand(200, 5, dtype=torch.float64, generator=torch.manual_seed(0)) * torch.tensor(
        [99, 99, 50, 50, 358]
    )
    boxes += torch.tensor([0, 0, 1, 1, -179])
    np.testing.assert_allclose(rotated.corners_of(boxes.numpy()), corners(boxes), atol=1e-9)
    np.testing.assert_allclose(rotated.around(corners(boxes)), boxes, atol=1e-6)
