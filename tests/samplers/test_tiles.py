"""Tiles, from the windows that are drawn to the results that are merged."""

import json
from collections import Counter
from itertools import groupby, pairwise

import numpy as np
import pytest
import simplejpeg
import torch
from pycocotools import mask
from support import COLOURS, batches, blank, by_image, coco_of, contents, shared_area, slow_iou, write_flat_images

import frcnn_data as fd
from frcnn_data.geometry import grid, run_lengths
from frcnn_data.images.decode import Picture
from frcnn_data.images.supply import Supply

TILES = fd.Tiles(64, 0.25)


def each_tile(sampler, **settings):
    return [(batch, slot) for batch in batches(sampler, **settings) for slot in range(len(batch.indices))]


def test_the_grid_by_hand_and_that_it_covers_any_image():
    assert grid.tile_boxes(1000, 300, 512, 0.2) == [(0, 0, 512, 300), (410, 0, 922, 300), (488, 0, 1000, 300)]
    for width, height in np.random.default_rng(0).integers(1, 300, (50, 2)).tolist() + [[64, 112]]:
        boxes, covered = grid.tile_boxes(width, height, 64, 0.25), np.zeros((height, width), bool)
        for left, top, right, bottom in boxes:
            assert (right - left, bottom - top) == (min(width, 64), min(height, 64))
            covered[top:bottom, left:right] = True
        lefts = sorted({box[0] for box in boxes})
        assert covered.all() and len(set(boxes)) == len(boxes) and all(b - a <= 48 for a, b in pairwise(lefts))


def test_moved_run_lengths_are_those_of_the_moved_bitmap():
    rng = np.random.default_rng(0)
    for share in [0, 0.1, 0.5, 0.97, 1] * 40:
        bitmap = rng.random(rng.integers(1, 9, 2)) < share
        (dx, dy), (width, height) = rng.integers(-5, 6, 2).tolist(), rng.integers(1, 12, 2).tolist()
        expected = np.pad(bitmap, 20)[20 - dy :, 20 - dx :][:height, :width]
        code = np.frombuffer(run_lengths.encode(bitmap), np.uint8)
        assert run_lengths.moved(code, len(bitmap), dx, dy, (width, height)) == run_lengths.encode(expected)


@pytest.mark.parametrize("train", [False, True])
def test_pixels_masks_boxes_and_proposals_are_those_of_the_window(shapes, train):
    sampler = fd.ProposalSampler(shapes, train=train, flip=0, tiles=TILES, normalize=None, targets=fd.InstanceMasks())
    seen = Counter()
    for batch, slot in each_tile(sampler):
        index, (left, top, right, bottom) = batch.indices[slot], batch.tiles[slot]
        seen[index] += 1
        pixels = shapes.image(index)[top:bottom, left:right]
        np.testing.assert_array_equal(batch.images[slot].permute(1, 2, 0), pixels)
        shown = [label for label in COLOURS if pixels[..., label - 1].any()]
        assert batch.gt_labels[slot].tolist() == shown  # however little shows, it is never background
        for label, box, bitmap in zip(shown, batch.gt_boxes[slot], batch.gt_masks[slot]):
            np.testing.assert_array_equal(bitmap, pixels[..., label - 1] > 0)
            ys, xs = np.nonzero(pixels[..., label - 1])
            np.testing.assert_allclose(box, [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1], atol=1.01)
        own = batch.rois[:, 0] == slot
        inside = shapes[index].proposals.clip([left, top] * 2, [right, bottom] * 2)
        rows = np.flatnonzero((inside[:, 2:] > inside[:, :2]).all(axis=1))
        assert batch.proposal_index[own].tolist() == rows.tolist()
        np.testing.assert_array_equal(batch.to_original(batch.rois[own, 1:], slot), inside[rows])
    counts = [len(grid.tile_boxes(*size, 64, 0.25)) for size in shapes.sizes.tolist()]
    np.testing.assert_allclose([seen[index] for index in range(len(shapes))], counts, atol=2 * train)


def test_keypoints_and_rotated_boxes_follow(faces):
    targets = [fd.Keypoints(), fd.RotatedBoxes()]
    sampler = fd.ImageSampler(faces, train=True, flip=0.5, tiles=fd.Tiles(110), normalize=None, targets=targets)
    labelled = 0
    for batch, slot in each_tile(sampler, epochs=3):
        assert len(batch.gt_keypoints[slot]) == len(batch.gt_rotated_boxes[slot]) == len(batch.gt_boxes[slot])
        order = [0, 2, 1] if batch.flipped[slot] else [0, 1, 2]
        for points, turned in zip(batch.gt_keypoints[slot], batch.gt_rotated_boxes[slot]):
            for channel, (x, y, visibility) in zip(order, points.tolist()):
                assert not visibility or batch.images[slot, channel, min(int(y), 109), min(int(x), 109)] == 255
                labelled += bool(visibility)
            if turned[2:4].prod() > 900 and 0 < turned[:2].min() <= turned[:2].max() < 109:
                assert batch.images[slot, :, int(turned[1]), int(turned[0])].any()
    assert labelled > 200


def test_a_window_beside_a_rotated_box_does_not_get_its_upright_bounds(build, tmp_path):
    blank(tmp_path / "images/a.png", (200, 200))
    roidb = build(coco_of({"bbox": [0, 0, 200, 200], "rotated_box": [100, 100, 260, 10, -45]}, size=(200, 200)))
    tiles = each_tile(fd.ImageSampler(roidb, tiles=fd.Tiles(50, 0)))
    counts = {batch.tiles[slot][:2]: len(batch.gt_boxes[slot]) for batch, slot in tiles}
    assert [counts[corner] for corner in ((0, 0), (150, 0), (0, 150), (150, 150))] == [1, 0, 0, 1]


@pytest.fixture
def sparse(build, tmp_path):
    """Two small objects in a large picture, with proposals all over."""
    blank(tmp_path / "images/a.png", (900, 700))
    proposals = [[x, y, x + 20, y + 20] for x in range(0, 880, 4) for y in range(0, 680, 10)]
    return build(
        coco_of([100, 100, 20, 20], [150, 110, 20, 20], size=(900, 700)),
        {1: (proposals, [0] * len(proposals))},
        top_n=None,
    )


@pytest.mark.parametrize("background", [0, 0.2, 1])
def test_training_favours_windows_with_objects(sparse, background):
    sampler = fd.ImageSampler(sparse, train=True, tiles=fd.Tiles(64, background=background), images_per_batch=16)
    tiles = each_tile(sampler, epochs=2)
    whole = [any(box[2] - box[0] == 20 == box[3] - box[1] for box in batch.gt_boxes[slot]) for batch, slot in tiles]
    assert np.mean(whole) == pytest.approx(1 - background, abs=0.05)
    assert len({batch.tiles[slot] for batch, slot in tiles}) > 0.8 * len(tiles)


def test_a_badly_cut_object_is_neither_foreground_nor_background(sparse):
    sampler = fd.RoiSampler(sparse, tiles=TILES, rois_per_image=None, flip=0, images_per_batch=8)
    badly_cut = 0
    for batch, slot in each_tile(sampler):
        window = batch.tiles[slot]
        shares = [shared_area(box, window) / 400 for box in sparse[0].gt_boxes.tolist()]
        assert len(batch.gt_boxes[slot]) == sum(share >= 0.5 for share in shares)
        rois = batch.to_original(batch.rois[(batch.rois[:, 0] == slot) & (batch.labels == 0), 1:], slot).tolist()
        for box, share in zip(sparse[0].gt_boxes.clip(window[:2] * 2, window[2:] * 2).tolist(), shares):
            if 0 < share < 0.5:
                badly_cut += 1
                assert max(slow_iou(roi, box) for roi in rois) < 0.5
    assert badly_cut > 10


def test_no_tile_lacks_rois_and_an_object_larger_than_one_is_learnt(build, tmp_path):
    blank(tmp_path / "images/a.png", (900, 700))
    roidb = build(coco_of([100, 100, 200, 200], size=(900, 700)))
    for batch in batches(fd.RoiSampler(roidb, tiles=TILES, pick=fd.JitteredBoxes(), steps_per_epoch=30)):
        assert all(batch.roi_counts) and [len(boxes) for boxes in batch.gt_boxes] == [1, 1]


def test_a_small_image_is_padded_and_the_whole_view_is_opt_in(shapes):
    (batch,) = batches(fd.ImageSampler(shapes[:1], tiles=fd.Tiles(256, whole=True)))
    width, height = shapes.size(0)
    assert (batch.images.shape[2:], batch.image_sizes) == ((256, 256), [(height, width)])
    *parts, (batch, slot) = each_tile(fd.ImageSampler(shapes[:1], tiles=fd.Tiles(64, 0.25, whole=True)))
    assert [own.tiles[at] for own, at in parts] == grid.tile_boxes(width, height, 64, 0.25)
    assert batch.tiles[slot] == (0, 0, width, height) and max(batch.image_sizes[slot]) == 64
    np.testing.assert_allclose(batch.to_original(batch.gt_boxes[slot], slot), shapes[0].gt_boxes, atol=1e-3)


@pytest.mark.parametrize("augment", [None, fd.YoloRecipe(48, mixup=0.5), lambda sample, rng: sample])
def test_the_same_stream_with_any_workers_ranks_cache_and_restart(shapes, augment, tmp_path):
    sampler = fd.RoiSampler(shapes, tiles=TILES, images_per_batch=4, augment=augment, steps_per_epoch=20)
    expected = batches(sampler, 2)
    for settings in ({"workers": 3}, {"workers": 2, "cache": fd.PixelCache(tmp_path, 1)}):
        assert list(map(contents, batches(sampler, 2, **settings))) == list(map(contents, expected))
    halves = (batches(sampler, 2, rank=rank, world_size=2) for rank in range(2))
    assert [by_image(first) + by_image(second) for first, second in zip(*halves)] == list(map(by_image, expected))
    loader = fd.Loader(sampler)
    loader.set_epoch(1, 5)
    assert list(map(contents, loader)) == list(map(contents, expected[25:]))
    with pytest.raises(ValueError, match="tiles"):
        fd.Loader(fd.RoiSampler(shapes, tiles=fd.Tiles(64, 0.5), images_per_batch=4)).load_state_dict(
            loader.state_dict()
        )


@pytest.mark.parametrize("workers", [0, 3])
def test_an_image_is_decoded_once_for_all_its_tiles_or_for_a_visit(tmp_path, monkeypatch, workers):
    roidb, decodes, decode = write_flat_images(tmp_path, 12, (256, 208), "jpg"), [], simplejpeg.decode_jpeg
    monkeypatch.setattr(
        simplejpeg, "decode_jpeg", lambda *words, **more: decodes.append(words[0]) or decode(*words, **more)
    )
    monkeypatch.setattr("frcnn_data.loader.job.count", lambda first: [first])  # or workers run on into the next epoch
    assert len(each_tile(fd.ImageSampler(roidb, tiles=TILES, images_per_batch=3), workers=workers)) == 12 * 20
    assert len(decodes) == len(set(decodes)) == 12
    decodes.clear()
    rows = [batch.indices for batch in batches(fd.ImageSampler(roidb, train=True, tiles=TILES), workers=workers)]
    assert len(decodes) <= 1.1 * sum(len(list(groupby(slot))) for slot in zip(*rows)) < len(rows) / 2


def test_a_picture_is_kept_for_a_step_that_begins_late():
    supply, picture = Supply(None, 1), Picture(np.zeros((1, 1, 3), np.uint8))
    supply.recent.picture("a", 1, 99, lambda: picture)
    supply.expect(1)
    for number, is_kept in ((2, True), (1, True), (3, False)):
        supply.begin_step(number, 1, print)
        assert (supply.recent.picture("a", 1, 99, picture._replace) is picture) == is_kept
        supply.end_step(number)


def test_like_repeats_tiles_unless_a_size_is_given(shapes):
    saved = json.loads(json.dumps(fd.RoiSampler(shapes, tiles=TILES, normalize="unit").describe()))
    assert contents(batches(fd.ImageSampler(shapes, like=saved))[0]) == contents(
        batches(fd.ImageSampler(shapes, tiles=TILES, normalize="unit"))[0]
    )
    assert batches(fd.ImageSampler(shapes, like=saved, scales=50))[0].tiles is None
    assert batches(fd.ImageSampler(shapes, like=fd.RoiSampler(shapes), tiles=TILES))[0].image_sizes == [(64, 64)] * 2
    enlarged = batches(fd.ImageSampler(shapes, like=fd.RoiSampler(shapes, tiles=TILES, augment=fd.YoloRecipe(96))))[0]
    assert (enlarged.tiles[0], enlarged.image_sizes[0]) == ((0, 0, 64, 64), (96, 96))


def test_an_unreadable_image_is_left_out_or_replaced(tmp_path):
    roidb = write_flat_images(tmp_path, 4, (100, 100))
    (tmp_path / "images/1.png").write_bytes(b"damaged")
    with pytest.raises(fd.ImageError, match="1.png"):
        batches(fd.ImageSampler(roidb, tiles=TILES), workers=2)
    for train, count in ((False, 12), (True, 16)):
        tiles = each_tile(fd.ImageSampler(roidb, train=train, tiles=TILES), unreadable="replace", workers=2)
        assert len(tiles) == count and 1 not in {batch.indices[slot] for batch, slot in tiles}


def crowded(build, folder, longest, count=300, is_round=False):
    """Objects of one class, of which half come in overlapping pairs."""
    rng, (width, height) = np.random.default_rng(0), (700, 500)
    blank(folder / "images/a.png", (width, height))
    sides = rng.uniform(longest / 3, longest, (count, 2))
    starts = rng.uniform(0, 1, (count, 2)) * ((width, height) - 1.4 * sides)
    starts[1::4], sides[1::4] = starts[::4] + sides[::4] * rng.uniform(0.1, 0.4, (count // 4, 2)), sides[::4]
    turns = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    circle = (1 + np.column_stack([np.cos(turns), np.sin(turns)])) / 2
    rows = [
        {"bbox": [*start, *side], "segmentation": [(start + circle * side).ravel().tolist()]}
        for start, side in zip(starts, sides)
    ]
    return build(coco_of(*rows, size=(width, height)), masks=is_round)


def perfect_results(roidb, tiles, kind="bbox", fragments=True, noise=0.0):
    rng, results = np.random.default_rng(0), []
    for batch in batches(fd.ImageSampler(roidb, tiles=tiles, targets=fd.InstanceMasks() if roidb.has_masks else None)):
        detections = fd.to_torchvision(batch)[1]
        for found in detections:
            is_inner = ((found["boxes"] > 0) & (found["boxes"] < tiles.size)).all(dim=1)
            found |= {key: value[is_inner | fragments] for key, value in found.items()}
            sides = (found["boxes"][:, 2:] - found["boxes"][:, :2]).repeat(1, 2)
            found["boxes"] = found["boxes"] + sides * torch.tensor(rng.uniform(-noise, noise, sides.shape))
            found["scores"] = rng.uniform(0.5, 1, len(sides))
        results += batch.coco_results(detections, kind=kind)
    return results


@pytest.mark.parametrize("fragments", [True, False])
@pytest.mark.parametrize("is_round", [False, True])
def test_a_perfect_detector_scores_one_after_merging(build, tmp_path, fragments, is_round):
    roidb = crowded(build, tmp_path, 30, is_round=is_round)
    for kind in ("bbox", "segm")[: 1 + is_round]:
        results = perfect_results(roidb, fd.Tiles(160), kind, fragments)
        unmerged = [{key: value for key, value in row.items() if key != "tile"} for row in results]
        assert fd.evaluate(roidb, unmerged, kind, max_detections=9999).ap < 0.85
        merged = fd.merge_tiles(results)
        assert len(merged) == 300 and fd.evaluate(roidb, merged, kind).ap >= 0.98
        assert fd.evaluate(roidb, results, kind) == fd.evaluate(roidb, json.loads(json.dumps(merged)), kind)


def test_a_noisy_detector_is_merged_too(build, tmp_path):
    roidb = crowded(build, tmp_path, 30)
    assert fd.evaluate(roidb, perfect_results(roidb, fd.Tiles(160), noise=0.05)).ap50 >= 0.98


@pytest.mark.parametrize("tiles", [fd.Tiles(100), fd.Tiles(100, 0), fd.Tiles(100, whole=True)])
def test_objects_larger_than_a_tile_are_joined_from_their_parts(build, tmp_path, tiles):
    kind = (
        "segm" if tiles.overlap else "bbox"
    )  # without an overlap, round objects that overlap each other are ambiguous
    roidb = crowded(build, tmp_path, 220, count=8, is_round=kind == "segm")
    results = perfect_results(roidb, tiles, kind)
    assert len(results) > 30 and len(fd.merge_tiles(results)) == 8 and fd.evaluate(roidb, results, kind).ap75 > 0.99


def seen(tile, box, score=0.5, **extra):
    return {"image_id": 1, "category_id": 1, "bbox": box, "score": score, "tile": tile} | extra


def test_merging_by_hand():
    left, right = [0, 0, 100, 100], [80, 0, 180, 100]
    whole, fragment = seen(left, [70, 10, 20, 20]), seen(right, [80, 10, 10, 20], 0.9)
    assert fd.merge_tiles([fragment, whole]) == [
        {"image_id": 1, "category_id": 1, "bbox": [70, 10, 20, 20], "score": 0.9, "tiles": [left, right]}
    ]
    assert whole == seen(left, [70, 10, 20, 20])
    parts = (
        seen(left, [50, 10, 50, 20], keypoints=[55, 15, 0.9, 99, 15, 0.1]),
        seen(right, [80, 10, 50, 20], keypoints=[81, 15, 0.2, 125, 15, 0.8]),
    )
    (joined,) = fd.merge_tiles(parts)
    assert (joined["bbox"], joined["keypoints"]) == ([50, 10, 80, 20], [55, 15, 0.9, 125, 15, 0.8])
    for other in (whole, fragment | {"category_id": 2}, fragment | {"image_id": 2}, {"bbox": whole["bbox"]}):
        assert len(fd.merge_tiles([whole, other])) == 2
    assert fd.merge_tiles([]) == []
    shrunken = seen([0, 0, 900, 900], [71, 11, 20, 20], 1)
    assert [(row["bbox"], row["score"]) for row in fd.merge_tiles([shrunken, whole])] == [(whole["bbox"], 1)]
    outlines = [[50, 10, 100, 10, 100, 30]], [[80, 10, 130, 10, 130, 30]]
    (joined,) = fd.merge_tiles([part | {"segmentation": own} for part, own in zip(parts, outlines)])
    assert sorted(joined["segmentation"]) == [*outlines[0], *outlines[1]]
    with pytest.raises(fd.DataError, match="`tile` that is not 4 finite, plain numbers"):
        fd.merge_tiles([seen([0, 0], [1, 1, 1, 1])])


def test_a_tiles_mask_comes_back_in_the_whole_images_frame(shapes):
    batch = batches(fd.ImageSampler(shapes[:1], tiles=TILES, flip=1, images_per_batch=99, targets=fd.InstanceMasks()))[
        0
    ]
    for row in batch.coco_results([found | {"scores": found["labels"]} for found in fd.to_torchvision(batch)[1]]):
        left, top, right, bottom = row["tile"]
        expected = np.zeros_like(whole := shapes.masks(0)[row["category_id"] - 1])
        expected[top:bottom, left:right] = whole[top:bottom, left:right]
        np.testing.assert_array_equal(mask.decode(row["segmentation"]), expected)


def test_tiled_selective_search_finds_small_objects_in_a_large_picture(build, tmp_path):
    from PIL import Image

    pixels, boxes = (
        np.full((1000, 1400, 3), 90, np.uint8),
        [[x, y, 14, 14] for x in range(50, 1400, 300) for y in (99, 880)],
    )
    for x, y, _, _ in boxes:
        pixels[y : y + 14, x : x + 14] = 250, 30, 30
    Image.fromarray(pixels).save(tmp_path / "images/a.png")
    roidb = build(coco_of(*boxes, size=(1400, 1000)), "selective_search_tiled", top_n=None)
    assert fd.measure_recall(roidb, [9999]).recall[0][4] == 1
