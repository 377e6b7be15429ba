"""`make_batch`, against the loader."""

import json
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import NOISE, batches, brightest, coco_listing, contents, encoded, turned, write

import frcnn_data as fd


def saved(sampler):
    return json.loads(json.dumps(sampler.describe()))


def seen(batch):
    """All but the labels, which only a roidb has."""
    keys = "images", "image_sizes", "original_sizes", "tiles", "rois", "scores", "proposal_index", "roi_counts"
    fields = [getattr(batch, key, None) for key in keys]
    return type(batch), batch.provenance.warps, [contents(own) if torch.is_tensor(own) else own for own in fields]


@pytest.fixture
def photos(tmp_path):
    """A JPEG that is decoded at a quarter of its size, one that EXIF turns, and a gray PNG."""
    large = np.array(Image.fromarray(NOISE).resize((515, 390)))
    write(tmp_path / "images/0.jpg", encoded(large))
    write(tmp_path / "images/1.jpg", encoded(large, exif=turned(6)))
    write(tmp_path / "images/2.png", encoded(NOISE[..., 0], "PNG"))
    return lambda **settings: fd.build_roidb(
        coco_listing(["0.jpg", "1.jpg", "2.png"], (0, 0)), tmp_path / "images", out=tmp_path / "store", **settings
    )


@pytest.mark.parametrize("exif", ["upright", "stored"])
@pytest.mark.parametrize(
    "settings",
    [
        {"scales": (64, 90), "pad_multiple": 32, "normalize": "caffe"},
        {"augment": fd.YoloRecipe(96), "normalize": None},
        {"augment": fd.RtDetrRecipe(64), "normalize": "unit"},
        {"tiles": fd.Tiles(200, whole=True)},
    ],
)
def test_a_file_gives_the_loaders_bytes(photos, settings, exif):
    roidb = photos(exif=exif)
    like = saved(fd.ImageSampler(roidb, train=True, **settings))
    (expected,) = batches(fd.ImageSampler(roidb, like=like, images_per_batch=99))
    assert seen(fd.make_batch(roidb.paths, like)) == seen(expected)
    assert seen(fd.make_batch((Path(path).read_bytes() for path in roidb.paths), like)) == seen(expected)
    in_fours = batches(fd.ImageSampler(roidb, like=like, images_per_batch=4), dtype="float16")
    for found, own in zip(
        fd.make_batches(roidb.paths, like, images_per_batch=4, dtype="float16"), in_fours, strict=True
    ):
        assert seen(found) == seen(own) and found.indices == own.indices


def test_arrays_tensors_and_pillow_images_give_their_files_batch(photos):
    roidb = photos()
    like = fd.ImageSampler(roidb, scales=400)
    for index, path in enumerate(roidb.paths):
        pixels, expected = roidb.image(index), seen(fd.make_batch(path, like))
        kinds = (
            pixels,
            pixels[:, ::-1][:, ::-1],
            torch.tensor(pixels).permute(2, 0, 1),
            Image.open(path),
            [pixels],
            pixels[None],
        )
        assert [seen(fd.make_batch(image, like)) for image in kinds] == [expected] * len(kinds)


def test_bands_may_come_first_and_a_folder_must_have_the_models_exif(photos, tmp_path):
    like = saved(fd.ImageSampler(photos(exif="stored", bands=(2, 1, 0))))
    five = np.dstack([NOISE, NOISE])[..., :5]
    assert seen(fd.make_batch(five.transpose(2, 0, 1), like)) == seen(fd.make_batch(five, like))
    with pytest.raises(ValueError, match="exif='stored'"):
        fd.ImageSampler(fd.build_roidb(images=tmp_path / "images", out=tmp_path / "bare"), like=like)


def test_deep_pictures_get_the_training_sets_levels(tmp_path):
    values = NOISE[..., 0].astype(np.uint16) * 2
    write(tmp_path / "a.png", encoded(values, "PNG"))
    roidb = fd.build_roidb(coco_listing(["a.png"], (0, 0)), tmp_path, out=tmp_path / "store", levels=(0, 4095))
    sampler = fd.ImageSampler(roidb)
    for image in (tmp_path / "a.png", values, Image.open(tmp_path / "a.png")):
        assert seen(fd.make_batch(image, saved(sampler))) == seen(batches(sampler)[0])


@pytest.mark.parametrize("tiles", [None, fd.Tiles(200)])
def test_proposals_by_name_by_function_or_given(photos, tiles):
    roidb = photos(proposals="selective_search", top_n=30, min_proposal_area=200)
    like = saved(fd.RoiSampler(roidb, scales=64, tiles=tiles))
    expected = seen(batches(fd.ProposalSampler(roidb, like=like, images_per_batch=99))[0])
    given = [(record.proposals, record.scores) for record in roidb]
    with_scores = [np.column_stack(pair) for pair in given]
    for proposals in ("selective_search", fd.selective_search, given, with_scores):
        assert seen(fd.make_batch(roidb.paths, like, proposals)) == expected


def test_given_proposals_are_cleaned_and_results_go_back(roidb):
    like = saved(fd.RoiSampler(roidb, scales=192))
    boxes = np.array([[-5, 0, 10, 10], [3, 3, 3, 9], [20, 20, 40, 500]], np.float32)
    batch = fd.make_batch(NOISE, like, (boxes, [1, 9, 2]), image_ids="x")
    assert batch.rois.tolist() == [[0, 40, 40, 80, 192], [0, 0, 0, 20, 20]] and boxes[0, 0] == -5
    (first, _) = batch.coco_results(batch.rois[:, 1:], batch.scores, [3, 3])
    assert first == {"image_id": "x", "category_id": 3, "bbox": [20, 20, 20, 76], "score": 2}
    assert len(fd.make_batch(NOISE, like, [[0, 0, 9, 9], [1, 1, 9, 9]]).rois) == 2
    assert fd.make_batch([NOISE, roidb.paths[4]], like, brightest).image_ids == [0, "5"]
    assert fd.make_batch([NOISE, NOISE], like, [[], boxes]).roi_counts == [0, 2]


def test_frames_are_taken_as_they_are_needed(roidb):
    def frames(frame):
        for level in count():
            frame[:] = level
            yield frame

    made = fd.make_batches(frames(NOISE.copy()), fd.ImageSampler(roidb, normalize=None))
    assert [next(made).images[:, 0, 0, 0].tolist() for _ in range(2)] == [[0, 1], [2, 3]]


def test_ids_are_plain_and_distinct_and_a_lone_images_may_be_in_a_list(roidb, tmp_path):
    like, paths = fd.ImageSampler(roidb), [write(tmp_path / name / "a.jpg", encoded(NOISE)) for name in "xy"]
    assert fd.make_batch([*paths, paths[0]], like).image_ids == ["a", str(paths[1]), "a"]
    named = write(tmp_path / "1.jpg", encoded(NOISE))
    assert fd.make_batch([named, NOISE], like).image_ids == ["1", "images[1]"]
    assert fd.make_batch([NOISE, NOISE, named], like).image_ids == [0, 1, str(named)]
    assert len(fd.make_batch(np.array([str(named)] * 3), like).images) == 3
    for ids in (5, [5], (5,), np.array([5]), torch.tensor(5)):
        assert json.dumps(fd.make_batch(paths[0], like, image_ids=ids).image_ids) == "[5]"
    box = [0, 0, 9, 9]
    for proposals in ([box], [[box]], [np.array([box])], ([box], [1]), [([box], [1])]):
        assert fd.make_batch(paths[0], like, proposals).roi_counts == [1]
    with paths[0].open("rb") as file:
        assert seen(fd.make_batch(file, like)) == seen(fd.make_batch(paths[0], like))


def test_a_batch_that_is_kept_is_not_painted_over(roidb):
    like = fd.ImageSampler(roidb)
    kept = [fd.make_batch(np.full_like(NOISE, level), like).images for level in range(6)]
    assert len({float(images.mean()) for images in kept}) == 6


def test_it_needs_no_store_and_starts_no_threads(roidb, tmp_path):
    program = f"""
import threading, frcnn_data as fd
threading.Thread.start = None
assert len(fd.make_batch({roidb.paths!r}, {saved(fd.RoiSampler(roidb))!r}, "selective_search").images) == 7
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        ("absent.jpg", {}, "absent.jpg cannot be read"),
        ("absent.tif", {}, "absent.tif cannot be read"),
        ([NOISE, b"junk"], {}, r"images\[1\] is not a readable image"),
        (NOISE / 255, {}, r"images\[0\] must be a Pillow image, or uint8"),
        (None, {}, r"images\[0\] must be .* not None"),
        (iter([NOISE] * 2), {"image_ids": [1]}, "only 1 entries"),
        ([], {}, "at least one image"),
        ([NOISE] * 2, {"proposals": [[]]}, "an entry for each of the 2 images"),
        (NOISE, {"proposals": [[1, 2, 3]]}, r"proposals for images\[0\] are unusable"),
        (NOISE, {"proposals": "selective"}, "Did you mean"),
        (NOISE, {"like": {"model": 1}}, "like must be a detection sampler"),
    ],
)
def test_bad_input_is_named(roidb, images, options, message):
    with pytest.raises((ValueError, fd.DataError), match=message):
        fd.make_batch(images, **{"like": fd.ImageSampler(roidb)} | options)


def test_results_are_drawn_on_the_picture_as_the_model_saw_it(photos, faces):
    roidb = photos(exif="stored")
    assert np.array_equal(fd.draw_results(roidb.paths[1], [], fd.ImageSampler(roidb)), roidb.image(1))
    sampler = fd.ImageSampler(faces[:1], scales=None, targets=[fd.InstanceMasks(), fd.Keypoints()])
    (batch,), record = batches(sampler), faces[0]
    results = batch.coco_results([fd.to_torchvision(batch)[1][0] | {"scores": [0.5, 0.25]}])
    extras = {"class_names": faces.class_names, "masks": faces.masks(0), "keypoints": record.gt_keypoints}
    expected = fd.draw(faces.image(0), record.gt_boxes, record.gt_labels, [0.5, 0.25], **extras)
    assert np.array_equal(fd.draw_results(record.path, results, saved(sampler)), expected)
    with pytest.raises(fd.DataError, match="has a category that `like` lacks"):
        fd.draw_results(record.path, [results[0] | {"category_id": 9}], sampler)
    with pytest.raises(fd.DataError, match="row 1: .* is of another image"):
        fd.draw_results(record.path, [results[0], results[1] | {"image_id": 9}], sampler)
    for key in ("segmentation", "keypoints"):
        bare = [{name: row[name] for name in ("image_id", "category_id", "score", key)} for row in results]
        assert (np.array(fd.draw_results(record.path, bare, sampler)) != faces.image(0)).any(axis=2).sum() > 500
