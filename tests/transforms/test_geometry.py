"""Each step moves pixels, boxes, masks and proposals together, and by the amount that it says."""

import io
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image
from support import NOISE, batches, blank, coco_of, encoded, pixels_of, unresized, write
from torchvision.ops import masks_to_boxes
from torchvision.transforms import v2

import frcnn_data as fd
from frcnn_data.cli.main import main
from frcnn_data.images.image import Decoded

BOX = [20, 10, 50, 30]


@pytest.fixture
def noise(build, tmp_path):
    """128 x 96, with one object and one proposal on `BOX`."""
    write(tmp_path / "images/a.png", encoded(NOISE, "PNG"))
    return build(coco_of([20, 10, 30, 20], size=(128, 96)), {1: [BOX]})


def scenes(step, roidb, count=200):
    return [step(roidb.scene(0), fd.Context(seed)) for seed in range(count)]


def sizes(roidb, **settings):
    drawn = batches(fd.ImageSampler(roidb, train=True, images_per_batch=50, normalize=None, **settings), epochs=4)
    return np.array([size for batch in drawn for size in batch.image_sizes])


def mirrored(sample, rng):
    sample.image = sample.image[:, ::-1]
    sample.gt_masks = None if sample.gt_masks is None else sample.gt_masks[:, :, ::-1]
    for boxes in (sample.gt_boxes, sample.proposals):
        boxes[:, [0, 2]] = sample.image.shape[1] - boxes[:, [2, 0]]


@dataclass(frozen=True)
class Border(fd.Transform):
    margin: int = 4

    def __call__(self, scene, context):
        return scene.crop(-self.margin, 0, scene.width + self.margin, scene.height, fill=(1, 2, 3))


STEPS = [
    fd.Scale(50),
    fd.ScaleJitter((0.5, 0.6), (1.5, 2)),
    fd.LargeScaleJitter(64, (1.5, 2)),
    fd.RandomCrop(70, padding=9),
    fd.CenterCrop(40),
    fd.RelativeCrop(),
    fd.Pad(5),
    fd.Flip(1),
    fd.Flip(1, vertical=True),
    fd.Affine(180, 0.2, (0.7, 1.5), 15, fill=0),
    fd.ColorJitter(0.1, 0, 0),
    fd.Letterbox(70, fill=0),
    fd.Stretch(70),
    fd.ZoomOut((1.2, 1.5)),
    fd.HsvJitter(0, 0, 0.2),
    Border(),
    mirrored,
    v2.RandomRotation((90, 90), expand=True),
]


@pytest.mark.parametrize("seed", range(40))
def test_masks_and_boxes_lie_on_their_pixels_after_any_chain(roidb, seed):
    chain = [STEPS[number] for number in np.random.default_rng(seed).integers(len(STEPS), size=3)]
    sampler = fd.ImageSampler(roidb, train=True, scales=120, normalize=None, augment=chain, targets=fd.InstanceMasks())
    batch = batches(sampler, seed=seed)[0]
    for slot, (height, width) in enumerate(batch.image_sizes):
        for box, label, mask in zip(batch.gt_boxes[slot], batch.gt_labels[slot], batch.gt_masks[slot], strict=True):
            colour = batch.images[slot, label - 1, :height, :width] > 127
            rim = 2 * (box[2:] - box[:2]).sum()
            assert (colour != mask).sum() <= rim
            assert mask.sum() <= (box[2:] - box[:2] + 2).prod()
            if mask.sum() > 150 and not any(isinstance(step, fd.Affine) for step in chain):
                torch.testing.assert_close(
                    masks_to_boxes(mask[None])[0] + torch.tensor([0, 0, 1, 1]), box, atol=2, rtol=0
                )


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_a_proposal_on_an_object_stays_on_it(noise, step):
    drawn = batches(fd.ProposalSampler(noise, train=True, images_per_batch=1, augment=step), epochs=6)
    assert any(len(batch.rois) for batch in drawn)
    for batch in drawn:
        torch.testing.assert_close(batch.rois[:, 1:], batch.gt_boxes[0])


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
def test_any_step_works_on_labelled_images(step):
    plain = NOISE.transpose(2, 0, 1)
    (image,), _ = fd.TensorData(NOISE[None], np.zeros(1)).transform(step).index([0])
    assert image.dtype == np.uint8
    assert image.shape != plain.shape or (image != plain).any()


@pytest.mark.parametrize(
    ("step", "expected", "box"),
    [
        (fd.Flip(1), NOISE[:, ::-1], [78, 10, 108, 30]),
        (fd.Flip(1, vertical=True), NOISE[::-1], [20, 66, 50, 86]),
        (fd.Flip(0), NOISE, BOX),
        (fd.Pad(3), np.pad(NOISE, [(3, 3), (3, 3), (0, 0)]), [23, 13, 53, 33]),
        (fd.CenterCrop(60), NOISE[18:78, 34:94], [0, 0, 16, 12]),
        (fd.Affine((180, 180)), NOISE[::-1, ::-1], [78, 66, 108, 86]),
        (fd.Affine((90, 90), size=96), np.rot90(NOISE[:, 16:112]), [10, 62, 30, 92]),
        (Border(), np.hstack([np.tile(np.uint8([1, 2, 3]), (96, 4, 1)), NOISE]), [24, 10, 54, 30]),
    ],
)
def test_exact_results_in_both_places(noise, step, expected, box):
    batch = unresized(noise, augment=step)
    assert np.array_equal(batch.images[0].permute(1, 2, 0), expected)
    np.testing.assert_allclose(batch.gt_boxes[0], [box], atol=1e-4)
    assert batch.flipped == [step == fd.Flip(1)]
    (image,), _ = fd.TensorData(NOISE[None], np.zeros(1)).transform(step).index([0])
    assert np.array_equal(image.transpose(1, 2, 0), expected)


def test_steps_run_in_the_order_written_and_a_crop_is_for_good(noise):
    cropped_first = pixels_of(noise, augment=[fd.CenterCrop(40), fd.Pad(10)])
    assert np.array_equal(cropped_first, np.pad(NOISE[28:68, 44:84], [(10, 10), (10, 10), (0, 0)]))
    assert np.array_equal(pixels_of(noise, augment=[fd.Pad(10), fd.CenterCrop(40)]), NOISE[28:68, 44:84])
    assert unresized(noise, augment=[fd.CenterCrop(60), fd.Pad(50)]).gt_boxes[0].tolist() == [[50, 50, 66, 62]]


def test_scale_jitter_covers_its_ranges_uniformly_in_the_logarithm(noise):
    heights, widths = sizes(noise, scales=100, augment=fd.ScaleJitter((0.25, 4))).T
    assert 25 <= heights.min() < 30
    assert 340 < heights.max() <= 400
    assert 75 < np.median(heights) < 130
    np.testing.assert_allclose(widths / heights, 4 / 3, atol=0.05)
    heights, widths = sizes(noise, scales=100, augment=fd.ScaleJitter((1, 1), (1, 3))).T
    assert set(heights) == {100}
    assert 133 <= widths.min() < 140
    assert 380 < widths.max() <= 400


def test_scale_jitter_applies_to_the_next_step_that_fixes_the_size(noise):
    half = fd.ScaleJitter((0.5, 0.5))
    assert set(map(tuple, sizes(noise, augment=[half, fd.LargeScaleJitter(64, (1, 1))]))) == {(24, 32)}
    assert set(map(tuple, sizes(noise, augment=[fd.LargeScaleJitter(64, (1, 1)), half]))) == {(24, 32)}
    assert set(map(tuple, sizes(noise, augment=[half, fd.Scale(60)]))) == {(30, 40)}
    assert unresized(noise, augment=[half, fd.CenterCrop(64)]).gt_boxes[0].tolist() == [[10, 13, 25, 23]]


def test_large_scale_jitter_crops_from_everywhere(noise):
    starts = np.array(
        [(scene.origin.x, scene.origin.y) for scene in scenes(fd.LargeScaleJitter(64, (2, 2)), noise, 900)]
    )
    assert (starts.min(axis=0).tolist(), starts.max(axis=0).tolist()) == ([0, 0], [64, 32])
    widths = [scene.width for scene in scenes(fd.LargeScaleJitter(100, (0.2, 0.8)), noise, 900)]
    assert (min(widths), max(widths)) == (20, 80)


@pytest.mark.parametrize(
    ("step", "least", "most"), [(fd.RandomCrop(90, 2), [-2, -2], [40, 8]), (fd.RandomCrop(100), [0, -4], [28, 0])]
)
def test_random_crop_reaches_every_start(noise, step, least, most):
    starts = np.array([(scene.origin.x, scene.origin.y) for scene in scenes(step, noise, 600)])
    assert (starts.min(axis=0).tolist(), starts.max(axis=0).tolist()) == (least, most)


def test_relative_crop_covers_its_range_and_holds_the_objects_centre(noise):
    drawn = scenes(fd.RelativeCrop((0.1, 0.25)), noise, 900)
    assert {scene.width for scene in drawn} == set(range(13, 33))
    assert {scene.height for scene in drawn} == set(range(10, 25))
    places = np.array([((35 - s.origin.x, 20 - s.origin.y), (s.width, s.height)) for s in drawn])
    assert places[:, 0].min(axis=0).tolist() == [0, 0]
    assert (places[:, 1] - places[:, 0]).min(axis=0).tolist() == [1, 1]


def test_flip_draws_with_its_probability(noise):
    assert np.mean([scene.is_flipped for scene in scenes(fd.Flip(0.2), noise, 1000)]) == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(
    ("step", "measure", "low", "high"),
    [
        (fd.Affine(20), lambda m: math.degrees(math.atan2(m[0, 1], m[0, 0])), -20, 20),
        (fd.Affine(scale=(0.5, 3)), lambda m: m[1, 1], 0.5, 3),
        (fd.Affine(shear=(5, 30)), lambda m: math.degrees(math.atan(m[0, 1])), 5, 30),
        (fd.Affine(shear=10), lambda m: math.degrees(math.atan(m[1, 0])), -10, 10),
        (fd.Affine(translate=0.25), lambda m: m[0, 2], -32, 32),
        (fd.Affine(translate=0.25), lambda m: m[1, 2], -24, 24),
    ],
)
def test_affine_covers_its_ranges(noise, step, measure, low, high):
    values = [measure(scene.origin.inverse().coefficients()) for scene in scenes(step, noise)]
    np.testing.assert_allclose([min(values), max(values)], [low, high], atol=(high - low) / 25)


def test_a_turn_is_pillows_with_the_fill_around_it(noise):
    turned = pixels_of(noise, augment=fd.Affine((25, 25), fill=(9, 8, 7))).astype(int)
    expected = np.asarray(Image.fromarray(NOISE).rotate(25, Image.Resampling.BILINEAR, fillcolor=(9, 8, 7)))
    assert np.mean(np.abs(turned - expected) > 1) < 0.002


def test_turns_are_resampled_once_and_boxes_grow_once(noise):
    there_and_back = unresized(noise, augment=[fd.Pad(60), fd.Affine((30, 30)), fd.Affine((-30, -30))])
    assert np.array_equal(there_and_back.images[0, :, 60:-60, 60:-60].permute(1, 2, 0), NOISE)
    np.testing.assert_allclose(there_and_back.gt_boxes[0], [np.add(BOX, 60)], atol=1e-3)


def test_a_turn_that_shrinks_does_not_alias():
    checks = (np.indices((400, 400)).sum(axis=0) % 2 * 255).astype(np.uint8)
    scene = fd.Affine((17, 17), scale=(0.23, 0.23), size=50)(fd.Scene.of(Decoded(checks[..., None])), fd.Context(0))
    assert np.abs(scene.render() - 127.5).max() < 3


def test_a_turned_box_bounds_its_mask_if_it_has_one(build):
    diamond = {"bbox": [30, 30, 40, 40], "segmentation": [[50, 30, 70, 50, 50, 70, 30, 50]]}
    for masks, reach in ((False, 20 * 2**0.5), (True, 10 * 2**0.5)):
        batch = unresized(build(coco_of(diamond), masks=masks), augment=fd.Affine((45, 45)))
        np.testing.assert_allclose(batch.gt_boxes[0], [[50 - reach] * 2 + [50 + reach] * 2], atol=1.1)


def test_a_turned_box_bounds_only_what_shows(build):
    batch = unresized(build(coco_of([0, 0, 100, 10])), augment=fd.Affine((45, 45)))
    edge = 100 - 40 * 2**0.5  # where the strip's inner edge meets the frame
    np.testing.assert_allclose(batch.gt_boxes[0], [[0, 0, edge, edge]], atol=1e-3)


def test_mask_targets_follow_a_turn(build, tmp_path):
    pixels = np.zeros((100, 100, 3), np.uint8)
    pixels[20:80, 20:40] = pixels[60:80, 20:80] = 255
    write(tmp_path / "images/a.png", encoded(pixels, "PNG"))
    corner = {"bbox": [20, 20, 60, 60], "segmentation": [[20, 20, 40, 20, 40, 60, 80, 60, 80, 80, 20, 80]]}
    roidb = build(coco_of(corner), masks=True)
    settings = {"augment": fd.Affine(180), "pick": fd.JitteredBoxes(), "targets": fd.MaskTargets(14)}
    for batch in batches(fd.RoiSampler(roidb, scales=150, normalize=None, **settings), epochs=3):
        pooled = torch.ops.torchvision.roi_align(batch.images / 255, batch.rois[batch.labels > 0], 1, 14, 14, -1, True)
        assert ((pooled[:, 0] > 0.5) == batch.mask_targets).float().mean() > 0.98


def test_predictions_go_back_through_a_turn(noise):
    batch = unresized(noise, augment=[fd.Affine((90, 90), size=128), fd.Flip(1, vertical=True)])
    np.testing.assert_allclose(batch.to_original(batch.gt_boxes)[0], [BOX], atol=1e-4)


def test_overlay_and_cover(noise):
    left = noise.scene(0).crop(0, 0, 256, 96, fill=None)
    right = noise.scene(0).flip().crop(-128, 0, 256, 96, fill=None)
    scene = left.overlay(right).cover(0, 0, 5, 3, fill=9).resize(256, 96)
    expected = np.hstack([NOISE, NOISE[:, ::-1]])
    expected[:3, :5] = 9
    assert np.array_equal(scene.render(), expected)
    assert scene.objects.boxes.tolist() == scene.proposals.boxes.tolist() == [BOX, [206, 10, 236, 30]]
    assert scene.origin is None


def test_image_labels_are_what_the_crop_shows(build):
    categories = [{"id": 1, "name": "corner"}, {"id": 2, "name": "middle"}]
    roidb = build(coco_of([0, 0, 9, 9], {"bbox": [45, 45, 9, 9], "category_id": 2}, categories=categories))
    assert unresized(roidb).image_labels.tolist() == [[1, 1]]
    assert unresized(roidb, augment=fd.CenterCrop(30)).image_labels.tolist() == [[0, 1]]


def test_hue_turns_colours_both_ways_by_up_to_its_amount(build, tmp_path):
    blank(tmp_path / "images/a.png", colour=(150, 100, 100))
    drawn = scenes(fd.ColorJitter(0, 0, 0, hue=0.2), build(coco_of([1, 1, 9, 9])), 100)
    hues = np.array([Image.fromarray(scene.render()).convert("HSV").getpixel((0, 0))[0] for scene in drawn]) / 255
    shifts = (hues + 0.5) % 1 - 0.5
    np.testing.assert_allclose([shifts.min(), shifts.max()], [-0.2, 0.2], atol=0.05)


@pytest.mark.parametrize(
    ("augment", "size"),
    [
        (fd.Affine(9), (20, 27)),
        (fd.Scale(48), (48, 64)),
        (fd.RandomCrop(9), (96, 128)),
        (fd.LargeScaleJitter(64), (48, 64)),
    ]
    + [([fd.Scale(48), fd.Affine(size=9)], (48, 64))],
)
def test_evaluation_sees_objects_at_trainings_scale(noise, augment, size):
    train = fd.ImageSampler(noise, train=True, scales=20, augment=augment)
    assert batches(fd.ImageSampler(noise, like=train))[0].image_sizes == [size]


def test_a_step_that_returns_no_scene_is_named(noise):
    class Forgetful(fd.Transform):
        def __call__(self, scene, context):
            scene.flip()

    with pytest.raises(ValueError, match="Forgetful must return a Scene"):
        unresized(noise, augment=Forgetful())


def test_a_config_names_a_users_step_and_image_sampler(sources, tmp_path):
    lines = [f"train: {{annotations: {sources['annotations']}}}", "holdout: {fraction: 0.3}"]
    lines += ["sampler: {type: ImageSampler, augment: [{type: Border, margin: 9}, {type: Affine, degrees: [1, 2]}]}"]
    train, val = fd.create_loaders(write(tmp_path / "run.yaml", "\n".join(lines)))
    same = fd.ImageSampler(train.sampler.roidb, train=True, augment=[Border(9), fd.Affine((1, 2))])
    assert train.sampler.fingerprint == same.fingerprint
    assert type(next(iter(val))) is fd.ImageBatch


def test_a_step_that_fixes_the_size_must_say_how_to_evaluate(noise):
    class Square(fd.Transform):
        def __call__(self, scene, context):
            return scene.resize(9, 9).sized()

    with pytest.raises(ValueError, match="Square.*evaluation_resizing"):
        unresized(noise, augment=Square())


@pytest.mark.parametrize("move", [fd.Flip(1), fd.CenterCrop(50)])
def test_labels_of_an_earlier_scene_are_refused(noise, move):
    scene = noise.scene(0)
    moved = move(scene, fd.Context(0))
    for stale in ({"objects": scene.objects.select([0])}, {"proposals": scene.proposals}):
        with pytest.raises(ValueError, match="another scene"):
            moved.replace(**stale)
    new = fd.Objects.of([[1, 2, 3, 4]], 1, moved.width, moved.height)
    assert moved.replace(objects=new).objects.boxes.tolist() == [[1, 2, 3, 4]]


def test_an_object_that_a_step_ignores_is_not_trained_on(roidb):
    class IgnoreFirst(fd.Transform):
        def __call__(self, scene, context):
            return scene.replace(objects=scene.objects.ignoring([0]))

    assert unresized(roidb, augment=IgnoreFirst()).gt_labels[0].tolist() == [2, 3]


def test_the_command_imports_a_users_step_and_names_it_in_errors(sources, tmp_path, monkeypatch, capsys):
    code = "import dataclasses, frcnn_data as fd\n@dataclasses.dataclass\nclass Tiny(fd.Transform):\n    side: int\n"
    write(tmp_path / "own_steps.py", code + "    def __call__(self, scene, _): return scene.resize(self.side, 9)")
    monkeypatch.chdir(tmp_path)
    words = ["show", "--batches=1", f"--annotations={sources['annotations']}", "sampler.type=ImageSampler"]
    assert main([*words, "sampler.augment={type: Tiny, side: 0}"]) != 0
    assert "--import" in capsys.readouterr().err
    assert main([*words, "sampler.augment={type: Tiny, side: 0}", "--import=own_steps"]) != 0
    assert "Tiny(side=0)" in capsys.readouterr().err
    assert main([*words, "sampler.augment={type: Tiny, side: 5}", "--import=own_steps"]) == 0


def test_relative_crop_holds_an_object_rather_than_a_crowd(build):
    roidb = build(coco_of([80, 5, 10, 10], {"bbox": [5, 80, 10, 10], "iscrowd": 1}))
    assert all(scene.tidied().objects.kinds.tolist() == [0] for scene in scenes(fd.RelativeCrop((0.2, 0.2)), roidb, 30))


def test_a_v2_pipeline_moves_objects_that_have_no_proposals(build):
    batch = unresized(build(coco_of([10, 20, 30, 40])), augment=v2.RandomHorizontalFlip(1))
    assert batch.gt_boxes[0].tolist() == [[60, 20, 90, 60]]


@pytest.mark.parametrize("size", [(128, 12), (16, 96)])
def test_a_jpeg_that_shrinks_one_way_keeps_its_detail_the_other(build, tmp_path, size):
    write(tmp_path / "images/a.png", data := encoded(NOISE))
    scene = build(coco_of([1, 1, 9, 9], size=(128, 96))).scene(0).resize(*size)
    expected = Image.open(io.BytesIO(data)).resize(size, Image.Resampling.BILINEAR)
    assert np.abs(scene.render().astype(int) - expected).mean() < 1
