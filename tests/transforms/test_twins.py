"""The recipes' steps beside slow twins, and beside Pillow, OpenCV and torchvision."""

from itertools import permutations, product

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from support import NOISE, Scripted, batches, coco_of, slow_iou
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

import frcnn_data as fd
from frcnn_data.geometry import run_lengths
from frcnn_data.images.image import Decoded
from frcnn_data.images.masks import whole_masks

BOX = [20, 10, 50, 30]


def scene_of(pixels, boxes=(BOX,), masks=None, labels=1):
    scene = fd.Scene.of(Decoded(np.ascontiguousarray(pixels)))
    codes = masks and run_lengths.Masks.of([run_lengths.encode(mask) if mask.any() else b"" for mask in masks])
    objects = fd.Objects.of(boxes, labels, scene.width, scene.height, masks=codes)
    return scene.replace(objects=objects, proposals=fd.Proposals.of(boxes, scene.width, scene.height))


def resized(pixels, width, height):
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def assert_alike(found, expected, levels=1):
    assert found.shape == expected.shape
    assert np.abs(found.astype(float) - expected).max() <= levels


def rectangle(left, top, right, bottom):
    mask = np.zeros(NOISE.shape[:2], bool)
    mask[top:bottom, left:right] = True
    return mask


@pytest.mark.parametrize(("center", "top"), [(True, 10), (False, 0)])
def test_letterbox(center, top):
    scene = fd.Letterbox(80, fill=(1, 2, 3), center=center)(scene_of(NOISE), fd.Context(0))
    expected = cv2.copyMakeBorder(resized(NOISE, 80, 60), top, 20 - top, 0, 0, cv2.BORDER_CONSTANT, value=(1, 2, 3))
    assert_alike(scene.render(), expected)
    assert scene.objects.boxes.tolist() == [[12.5, 6.25 + top, 31.25, 18.75 + top]]


@pytest.mark.parametrize("side", [40, 110, 200])
def test_stretch(side):
    scene = fd.Stretch(side)(scene_of(NOISE), fd.Context(0))
    boxes = tv_tensors.BoundingBoxes([BOX], format="XYXY", canvas_size=(96, 128), dtype=torch.float32)
    image, boxes = v2.Resize((side, side))(torch.from_numpy(NOISE).permute(2, 0, 1).float(), boxes)
    assert_alike(scene.render(), image.permute(1, 2, 0).numpy(), 0.51)
    np.testing.assert_allclose(scene.objects.boxes, boxes, atol=1e-4)


@pytest.mark.parametrize("step", [fd.Letterbox(64), fd.Stretch(64)])
def test_a_square_uses_up_an_earlier_zoom(step):
    plain = step(scene_of(NOISE), fd.Context(0))
    halved = step(fd.ScaleJitter((0.5, 0.5))(scene_of(NOISE), fd.Context(0)), fd.Context(0))
    assert (halved.width, halved.height, halved.zoom) == (64, 64, 1)
    np.testing.assert_allclose(halved.objects.boxes - 32, (plain.objects.boxes - 32) / 2)


@pytest.mark.parametrize("turns", range(4))
def test_quarter_turns_are_exact(turns):
    mask = rectangle(25, 12, 30, 20)  # smaller than its box, which must stay the annotated one
    scene = fd.QuarterTurn()(scene_of(NOISE, masks=[mask]), Scripted(turns / 4))
    assert np.array_equal(scene.render(), np.rot90(NOISE, turns))
    assert np.array_equal(whole_masks(scene.objects)[0], np.rot90(mask, turns))
    rows, columns = np.rot90(rectangle(*BOX), turns).nonzero()
    assert scene.objects.boxes.tolist() == [[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]]
    padded = scene.crop(5, -3, 70, 60, fill=7).resize(70, 60).render()
    assert np.array_equal(padded[3:], np.rot90(NOISE, turns)[:57, 5:75])
    assert (padded[:3] == 7).all()


def test_mosaic():
    tiles = [NOISE, NOISE[:60, :40], NOISE[::-1, :96], NOISE[:32]]
    scenes = [scene_of(tile, [[4, 4, 20, 12]], labels=label) for label, tile in enumerate(tiles, 1)]
    scene = fd.Mosaic(64)(scenes[0], Scripted(0.25, 0.75, partners=scenes[1:]))
    expected = Image.new("RGB", (128, 128), (114, 114, 114))
    places = [(-16, 32, 64, 48), (48, 16, 43, 64), (-16, 80, 64, 64), (48, 80, 64, 16)]  # they meet at (48, 80)
    boxes = []
    for tile, (left, top, width, height) in zip(tiles, places):
        expected.paste(Image.fromarray(resized(tile, width, height)), (left, top))
        boxes.append(np.multiply([4, 4, 20, 12], [width / tile.shape[1], height / tile.shape[0]] * 2) + [left, top] * 2)
    assert_alike(scene.render(), np.asarray(expected))
    np.testing.assert_allclose(scene.objects.boxes, np.clip(boxes, 0, 128), atol=1e-4)
    np.testing.assert_allclose(scene.proposals.boxes, np.clip(boxes, 0, 128), atol=1e-4)
    assert scene.objects.labels.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(12))
def test_a_mosaic_has_no_seams_when_its_edges_fall_on_pixel_centres(seed):
    white = [scene_of(np.full((70 + seed, 70 + seed, 3), 255, np.uint8))] * 4
    scene = fd.Mosaic(66, fill=0)(white[0], fd.Context(seed, partners=iter(white))).resize(66, 66).flip()
    rows, columns = scene.render()[..., 0].nonzero()
    assert len(rows) == (np.ptp(rows) + 1) * (np.ptp(columns) + 1)


def test_mixup_blends_by_a_beta_weight_and_joins_labels():
    black, white = (scene_of(np.full((8, 8, 3), level, np.uint8), labels=label) for level, label in [(0, 1), (255, 2)])
    for concentration in (1, 32):
        mixed = [fd.MixUp(concentration)(black, fd.Context(seed, partners=iter([white]))) for seed in range(1500)]
        weights = [scene.render()[0, 0, 0] / 255 for scene in mixed]
        assert stats.kstest(weights, stats.beta(concentration, concentration).cdf).statistic < 0.05
    assert mixed[0].objects.labels.tolist() == [1, 2]


def test_a_blend_is_opencvs_and_later_steps_see_the_blend():
    other = NOISE[::-1, ::-1].copy()
    scene = scene_of(NOISE).blend(scene_of(other), 0.4)
    expected = cv2.addWeighted(NOISE, 0.6, other, 0.4, 0)
    assert_alike(scene.render(), expected)
    jitter = fd.HsvJitter(0.1)
    assert np.array_equal(
        jitter(scene, fd.Context(1)).render(), jitter(scene_of(scene.render()), fd.Context(1)).render()
    )
    assert_alike(scene.recolour(lambda pixels: 255 - pixels).flip().render(), 255 - expected[:, ::-1])


def test_mixup_fits_a_partner_of_another_size_inside():
    tall = scene_of(np.full((48, 16, 3), 200, np.uint8), [[0, 0, 16, 48]])
    scene = fd.MixUp()(scene_of(np.zeros_like(NOISE)), Scripted(0.5, 0.25, partners=[tall]))
    assert_alike(scene.render()[..., 0], 100 * rectangle(48, 0, 80, 96))
    assert scene.objects.boxes.tolist() == [BOX, [48, 0, 80, 96]]


def test_copy_paste():
    shapes = {1: (0, 0, 30, 30), 2: (42, 42, 50, 50), 3: (100, 70, 120, 90), 4: (60, 20, 90, 40)}
    masks = [rectangle(*box) & (label != 4) for label, box in shapes.items()]  # the last has only a box
    base = scene_of(NOISE, list(shapes.values()), masks, list(shapes))
    pasted = rectangle(20, 0, 70, 60)
    partner = scene_of(255 - NOISE, [[20, 0, 70, 60]], [pasted], 5)
    partner = partner.replace(proposals=fd.Proposals.of([[22, 2, 70, 60], [100, 0, 120, 9]], 128, 96))
    scene = fd.CopyPaste()(base, fd.Context(0, partners=iter([partner])))
    assert np.array_equal(scene.render(), np.where(pasted[..., None], 255 - NOISE, NOISE))
    boxes = dict(zip(scene.objects.labels.tolist(), scene.objects.boxes.tolist()))
    assert boxes == {1: [0, 0, 20, 30], 3: [100, 70, 120, 90], 4: [70, 20, 90, 40], 5: [20, 0, 70, 60]}
    expected = {1: masks[0] & ~pasted, 3: masks[2], 4: masks[3], 5: pasted}
    for label, mask in zip(scene.objects.labels, whole_masks(scene.flip().objects)):
        assert np.array_equal(mask[:, ::-1], expected[label])
    assert scene.proposals.boxes.tolist() == [*map(list, shapes.values()), [22, 2, 70, 60]]


def test_an_object_inside_a_pasted_mask_is_labelled_or_ignored():
    boxes = [(0, 0, 60, 60), (10, 10, 20, 20), (50, 0, 90, 10), (100, 0, 110, 10)]
    partner = scene_of(NOISE, boxes, [rectangle(*box) for box in boxes], [1, 2, 3, 4])
    context = fd.Context(0, partners=iter([partner]))
    only_the_first = type("First", (), {"partner": context.partner, "uniforms": np.zeros})
    objects = fd.CopyPaste()(scene_of(NOISE, []), only_the_first).objects
    assert objects.boxes.tolist() == [[0, 0, 60, 60], [10, 10, 20, 20], [50, 0, 60, 10]]
    assert (objects.labels.tolist(), objects.kinds.tolist()) == ([1, 2, 3], [0, 0, 2])


def test_copy_paste_takes_as_many_objects_as_draws_with_replacement_do():
    boxes = [(6 * number, 0, 6 * number + 5, 9) for number in range(20)]
    partner = scene_of(NOISE, boxes, [rectangle(*box) for box in boxes])
    pasted = [fd.CopyPaste()(scene_of(NOISE, []), fd.Context(seed, partners=iter([partner]))) for seed in range(100)]
    assert np.mean([len(scene.objects) for scene in pasted]) / 20 == pytest.approx(1 - 0.95**20, abs=0.02)


def test_zoom_out():
    scene = fd.ZoomOut(fill=9)(scene_of(NOISE), Scripted(0.5, 0.25, 0.999))
    expected = functional.pad(torch.from_numpy(NOISE).permute(2, 0, 1), [48, 144, 144, 0], fill=9)
    assert np.array_equal(scene.render(), expected.permute(1, 2, 0))
    assert scene.objects.boxes.tolist() == [[68, 154, 98, 174]]


@pytest.mark.parametrize(
    ("ours", "theirs"), [(fd.ZoomOut(), v2.RandomZoomOut(p=1)), (fd.IouCrop(), v2.RandomIoUCrop())]
)
def test_zooms_are_spread_as_torchvisions(ours, theirs):
    corners = [[100, 50, 400, 300], [420, 300, 600, 470], [10, 400, 60, 440]]
    scene = scene_of(np.zeros((480, 640, 3), np.uint8), corners)
    image = torch.zeros(1, 480, 640, dtype=torch.uint8)
    own, other = [], []
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for seed in range(700):
            found = ours(scene, fd.Context(seed)).tidied()
            own.append([found.width, found.height, found.objects.truth_count, *found.objects.boxes[0, :2]])
            boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(480, 640))
            _, boxes = theirs(image, boxes)
            kept = boxes[boxes[:, 2] > boxes[:, 0]]
            other.append([*boxes.canvas_size[::-1], len(kept), *kept[0, :2]])
    assert stats.ks_2samp(own, other).statistic.max() < 0.09


def test_an_iou_crop_reaches_its_threshold_and_ignores_what_it_cuts_by_the_centre():
    corners = [[10, 10, 70, 60], [60, 50, 126, 94]]
    scenes = [fd.IouCrop(thresholds=[0.6])(scene_of(NOISE, corners), fd.Context(seed)) for seed in range(100)]
    cropped = [scene for scene in scenes if scene.is_cut]
    assert 15 < len(cropped) < 55
    for scene in cropped:
        crop = np.add([0, 0, scene.width, scene.height], scene.layers[0].view.warp.source_point(0, 0) * 2)
        is_held = [
            all(crop[axis] < (box[axis] + box[axis + 2]) / 2 < crop[axis + 2] for axis in (0, 1)) for box in corners
        ]
        assert scene.objects.kinds.tolist() == [0 if held else 2 for held in is_held]
        assert max(slow_iou(crop, box) for box in corners) >= 0.6 - 1e-6


@pytest.mark.parametrize("draws", [*product([0, 0.45, 0.99], repeat=3)])
def test_hsv_jitter_is_opencvs_and_changes_the_fill(draws):
    grays = np.repeat(np.arange(0, 256, 2, dtype=np.uint8), 3).reshape(1, 128, 3)
    scene = scene_of(np.vstack([NOISE, grays, NOISE // 128 * 255])).crop(0, 0, 130, 193, fill=(114, 90, 20))
    hue, saturation, value = cv2.split(cv2.cvtColor(scene.render() / np.float32(255), cv2.COLOR_RGB2HSV))
    shift, saturation_gain, value_gain = (2 * np.array(draws) - 1) * (0.5, 0.7, 0.4) + (0, 1, 1)
    hsv = [(hue + 360 * shift) % 360, (saturation * saturation_gain).clip(0, 1), (value * value_gain).clip(0, 1)]
    expected = 255 * cv2.cvtColor(np.dstack(hsv).astype(np.float32), cv2.COLOR_HSV2RGB)
    assert_alike(fd.HsvJitter(hue=0.5)(scene, Scripted(*draws)).render(), expected, 0.51)


@pytest.mark.parametrize("seed", range(40))
def test_photometric_is_torchvisions_and_leaves_later_padding_black(seed):
    draws = np.random.default_rng(seed).random(11)
    pixels = (NOISE * np.float32([1, 0.7, 0.4])).astype(np.uint8)
    contrast = functional.adjust_contrast, 0.5 + draws[1]
    parts = [(functional.adjust_saturation, 0.5 + draws[2]), (functional.adjust_hue, 0.1 * draws[3] - 0.05)]
    parts = [contrast, *parts] if draws[4] < 0.5 else [*parts, contrast]
    parts = [(functional.adjust_brightness, 0.875 + draws[0] / 4), *parts]
    parts.append((functional.permute_channels, list(list(permutations(range(3)))[int(6 * draws[5])])))
    expected = torch.from_numpy(pixels).permute(2, 0, 1) / 255
    for (function, amount), draw in zip(parts, draws[6:], strict=True):
        expected = function(expected, amount) if draw < 0.5 else expected
    found = fd.Photometric()(scene_of(pixels), Scripted(*draws)).crop(0, 0, 130, 96).render()
    assert_alike(found[:, :128], 255 * expected.permute(1, 2, 0).numpy(), 1.5)  # the mean is of a sample
    assert not found[:, 128:].any()


def test_contrast_finds_the_mean_of_a_regular_pattern():
    checks = np.repeat((np.indices((512, 512)).sum(axis=0) % 2 * 200).astype(np.uint8)[..., None], 3, axis=2)
    flat = fd.Photometric((1, 1), (0, 0), (1, 1), (0, 0), probability=1)(scene_of(checks), fd.Context(0)).render()
    assert np.abs(flat - 100.0).max() <= 4


@pytest.mark.parametrize(
    "steps", list(permutations([fd.HsvJitter(), fd.ColorJitter(0.5), fd.Photometric(probability=1)]))
)
def test_colour_steps_run_in_the_order_written(steps):
    together = apart = scene_of(NOISE)
    for step in steps:
        together, apart = step(together, fd.Context(3)), scene_of(step(apart, fd.Context(3)).render())
    assert np.abs(together.render().astype(int) - apart.render()).mean() < 0.5


@pytest.mark.parametrize("normalize", ["imagenet", "caffe", "unit"])
@pytest.mark.parametrize("processes", [False, "fork"])
def test_layered_scenes_are_normalised_as_plain_ones_are(shapes, normalize, processes):
    settings = {"train": True, "augment": [fd.MixUp(), fd.HsvJitter()], "scales": 60, "steps_per_epoch": 1}
    (raw,) = batches(fd.ImageSampler(shapes, normalize=None, **settings))
    (batch,) = batches(fd.ImageSampler(shapes, normalize=normalize, **settings), workers=1, processes=processes)
    how = batch.normalize
    expected = (raw.images.flip(1) if how.bgr else raw.images) / 255 * how.max_value
    expected = (expected - torch.tensor(how.mean)[:, None, None]) / torch.tensor(how.std)[:, None, None]
    for image, (height, width) in zip(expected, raw.image_sizes):
        image[:, height:] = image[:, :, width:] = 0
    torch.testing.assert_close(batch.images, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("box", "stays"),
    [
        ([0, 0, 10, 2], False),
        ([0, 0, 10, 2.1], True),
        ([0, 0, 300, 3], False),
        ([0, 0, 299, 3], True),
        ([391, 0, 491, 50], False),
        ([389, 0, 489, 50], True),
    ],
)
def test_slivers_are_those_of_yolos_filter(box, stays):
    scene = scene_of(np.zeros((200, 1000, 3), np.uint8), [np.multiply(box, 2)]).resize(500, 100).crop(0, 0, 400, 100)
    assert fd.IgnoreSlivers()(scene, fd.Context(0)).objects.kinds.tolist() == [0 if stays else 2]


def test_a_thin_object_that_is_turned_upright_is_no_sliver(build):
    rod = {"bbox": [10, 10, 80, 80], "segmentation": [[10, 12, 12, 10, 90, 88, 88, 90]]}
    steps = [fd.Pad(30), fd.Affine((45, 45)), fd.IgnoreSlivers()]
    (batch,) = batches(fd.ImageSampler(build(coco_of(rod), masks=True), scales=None, augment=steps))
    ((x1, y1, x2, y2),) = batch.gt_boxes[0].tolist()
    assert (x2 - x1) * (y2 - y1) < 0.1 * 80 * 80


def slow_warp(pixels, backwards, width, height):
    """A triangle along each of the source's axes, as wide as an output pixel is there."""
    reaches = np.maximum(np.hypot(*backwards[:, :2].T), 1)
    result = np.empty((height, width, pixels.shape[2]))
    for v, u in np.ndindex(height, width):
        centres = np.clip(backwards @ (u + 0.5, v + 0.5, 1) - 0.5, -0.49, np.subtract(pixels.shape[1::-1], 0.51))
        across, down = (
            np.maximum(1 - np.abs(np.arange(n) - c) / r, 0) for n, c, r in zip(pixels.shape[1::-1], centres, reaches)
        )
        result[v, u] = np.einsum("y,x,yxc", down / down.sum(), across / across.sum(), pixels)
    return result


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (5, 1), (60, 45)])
@pytest.mark.parametrize("zoom", [(3, 3), (1, 1), (0.8, 0.8), (0.55, 0.55), (0.55, 2), (2, 0.7), (0.15, 0.3)])
def test_a_turn_is_its_slow_twin(size, zoom):
    pixels = NOISE[: size[1], : size[0]]
    linear = np.array([[0.8, 0.6], [-0.6, 0.8]]) * zoom
    matrix = np.vstack([np.column_stack([linear, (20, 18) - linear @ np.divide(size, 2)]), (0, 0, 1)])
    found = scene_of(pixels).warp(matrix, 40, 36).render()
    shows = scene_of(np.full_like(pixels, 255)).warp(matrix, 40, 36).render() > 0
    assert np.abs(found - slow_warp(pixels, np.linalg.inv(matrix)[:2], 40, 36))[shows].max(initial=0) <= 0.51
    assert shows.mean() == pytest.approx(min(np.prod(size) * np.prod(zoom) / 1440, 1), abs=0.45)
