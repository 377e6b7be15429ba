"""Combining and scheduling steps, and the two recipes."""

import json
import pickle
from collections import Counter

import numpy as np
import pytest
import torch
from support import NOISE, batches, contents, write, write_flat_images
from torchvision.transforms import v2

import frcnn_data as fd


@pytest.fixture(scope="module")
def flat(tmp_path_factory):
    return write_flat_images(tmp_path_factory.mktemp("flat"), 16)


def widths(step, roidb, epoch=0, count=2000):
    return Counter(step(roidb.scene(0), fd.Context(seed, epoch)).width for seed in range(count))


def test_maybe_runs_all_its_steps_or_none(flat):
    found = widths(fd.Maybe(0.3, [fd.Pad(1), fd.Pad(2)]), flat)
    assert set(found) == {40, 46}
    assert found[46] == pytest.approx(600, abs=60)


def test_one_of_follows_its_weights(flat):
    assert widths(fd.OneOf([fd.Pad(1), fd.Pad(2)]), flat) == pytest.approx({42: 1000, 44: 1000}, abs=70)
    step = fd.OneOf([fd.Pad(1), [fd.Pad(1), fd.Pad(2)], [], fd.Pad(9)], weights=[1, 2, 5, 0])
    assert widths(step, flat) == pytest.approx({42: 250, 46: 500, 40: 1250}, abs=70)


def test_during_counts_epochs_from_start_up_to_stop(flat):
    assert [*map(max, (widths(fd.During(fd.Pad(1), 1, 3), flat, epoch, 1) for epoch in range(4)))] == [40, 42, 42, 40]


def test_nested_steps_draw_apart(flat):
    step = fd.Maybe(1, [fd.Maybe(0.5, fd.Pad(1)), fd.Maybe(0.5, fd.Pad(2))])
    assert widths(step, flat) == pytest.approx({40: 500, 42: 500, 44: 500, 46: 500}, abs=70)


def test_a_function_is_told_the_epoch_also_when_nested_and_on_labelled_images(flat):
    def stamp(sample, rng):
        sample.image[:] = sample.epoch

    sampler = fd.ImageSampler(flat[:2], train=True, scales=8, normalize=None, augment=fd.Maybe(1, stamp))
    assert [int(batch.images.max()) for batch in batches(sampler, 3, workers=2)] == [0, 1, 2]
    sampler = fd.ShuffledSampler(fd.TensorData(NOISE[None], np.zeros(1)).transform(fd.During(stamp)), 1)
    assert [int(batch.inputs.max()) for batch in batches(sampler, 3)] == [0, 1, 2]


def test_what_a_nested_step_needs_is_seen(build, flat):
    with pytest.raises(ValueError, match="global generator"):
        fd.Loader(fd.ImageSampler(flat, augment=fd.OneOf([fd.During(v2.ColorJitter())])))
    with pytest.raises(ValueError, match=r"masks=True, not CopyPaste\(\)"):
        fd.ImageSampler(flat, train=True, augment=fd.YoloRecipe(copy_paste=0.1))
    with pytest.raises(ValueError, match="train=True"):
        fd.ImageSampler(flat, augment=fd.Maybe(0.5, fd.MixUp()))
    with pytest.raises(ValueError, match="Only a detection sampler.*Mosaic"):
        fd.TensorData(NOISE[None], np.zeros(1)).transform(fd.YoloRecipe())
    with pytest.raises(ValueError, match="no partner"):
        fd.MixUp()(flat.scene(0), fd.Context(0))


@pytest.mark.parametrize(
    ("make", "key"),
    [
        (lambda: fd.Maybe(2, fd.Flip()), "probability"),
        (lambda: fd.Maybe(0.5, []), "steps"),
        (lambda: fd.Maybe(0.5, fd.Flip), "steps"),
        (lambda: fd.During(fd.Flip(), 5, 2), "stop"),
        (lambda: fd.OneOf(fd.Flip()), "steps"),
        (lambda: fd.OneOf([fd.Flip()], [1, 2]), "weights"),
        (lambda: fd.Letterbox([]), "size"),
        (lambda: fd.Stretch(0), "size"),
        (lambda: fd.ZoomOut((0.5, 2)), "scale"),
        (lambda: fd.IouCrop(thresholds=[2]), "thresholds"),
        (lambda: fd.YoloRecipe(epochs=0), "epochs"),
        (lambda: fd.YoloRecipe(degrees=400), "degrees"),
        (lambda: fd.RtDetrRecipe(sizes=[0]), "sizes"),
    ],
)
def test_a_bad_setting_is_named(make, key):
    with pytest.raises(ValueError, match=f"^{key} must be"):
        make()


def test_a_size_is_drawn_for_each_batch_the_same_on_every_rank(flat):
    augment = fd.OneOf([fd.Letterbox([16, 24, 32]), [fd.Stretch([16, 24, 32]), fd.MixUp()]])
    sampler = fd.ImageSampler(flat, train=True, images_per_batch=4, augment=augment)
    first, second = ([set(b.image_sizes) for b in batches(sampler, 6, rank=rank, world_size=2)] for rank in range(2))
    assert first == second
    assert {len(sizes) for sizes in first} == {1}
    assert set.union(*first) == {(16, 16), (24, 24), (32, 32)}


def test_labelled_images_draw_a_size_for_each_batch_too():
    data = fd.TensorData(np.stack([NOISE] * 40), np.zeros(40)).transform(fd.Stretch([8, 12]), fd.Photometric())
    sampler = fd.ShuffledSampler(data, 4)
    first, second = ([b.inputs.shape[3] for b in batches(sampler, rank=rank, world_size=2)] for rank in range(2))
    assert first == second
    assert set(first) == {8, 12}


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 3, "prefetch": 9}, {"workers": 2, "processes": "fork"}]
)
def test_yolos_heavy_steps_stop_at_their_epoch_whatever_was_prefetched(flat, settings):
    recipe = fd.YoloRecipe(64, epochs=12, mixup=1, scale=(0.5, 0.5))
    drawn = batches(fd.ImageSampler(flat, train=True, images_per_batch=8, augment=recipe), 4, **settings)
    alone = [[labels.tolist() for labels in batch.gt_labels] == [[row + 1] for row in batch.indices] for batch in drawn]
    assert alone == [False] * 4 + [True] * 4


def test_rt_detrs_last_epoch_only_stretches_to_its_own_size(flat):
    recipe = fd.RtDetrRecipe(40, epochs=3, sizes=range(16, 33, 8))
    drawn = batches(fd.ImageSampler(flat, train=True, images_per_batch=8, augment=recipe, normalize=None), 3, workers=2)
    assert {batch.images.shape[3] for batch in drawn[:4]} <= {16, 24, 32}
    assert not any(batch.images.min() for batch in drawn[:4])  # something was zoomed out
    for batch in drawn[4:]:
        assert torch.equal(
            batch.images, (10 + 4 * torch.tensor(batch.indices)).byte().view(8, 1, 1, 1).expand(8, 3, 40, 40)
        )


def test_a_share_of_mosaics(flat):
    sampler = fd.ImageSampler(
        flat, train=True, images_per_batch=16, augment=fd.YoloRecipe(32, mosaic=0.25, scale=(0.5, 0.5))
    )
    counts = [len(labels) for batch in batches(sampler, 30) for labels in batch.gt_labels]
    assert np.mean(np.greater(counts, 1)) == pytest.approx(0.25, abs=0.06)


@pytest.mark.parametrize(
    ("augment", "square"),
    [
        (fd.YoloRecipe(96, epochs=50, degrees=9, mixup=0.5), fd.Letterbox(96)),
        (fd.RtDetrRecipe(96, epochs=9, sizes=[64, 128]), fd.Stretch(96)),
        ([fd.Mosaic(48), fd.Stretch([64, 96])], fd.Stretch(96)),
        (fd.Letterbox(96, (1, 2, 3), center=False), fd.Letterbox(96, (1, 2, 3), center=False)),
    ],
)
def test_validation_has_the_recipes_geometry_and_predictions_go_back_through_it(shapes, augment, square):
    train = fd.RoiSampler(shapes, augment=augment, normalize="unit")
    expected = batches(fd.ProposalSampler(shapes, augment=square, normalize="unit"))
    again = fd.ProposalSampler(shapes, like=train)
    for like in (train, json.loads(json.dumps(train.describe())), again):
        assert list(map(contents, batches(fd.ProposalSampler(shapes, like=like)))) == list(map(contents, expected))
    batch = batches(fd.ImageSampler(shapes, like=train, targets=fd.InstanceMasks()))[0]
    assert batch.images.shape == (2, 3, 96, 96)
    found = [
        {"boxes": b, "labels": n, "scores": n, "masks": m}
        for b, n, m in zip(batch.gt_boxes, batch.gt_labels, batch.gt_masks)
    ]
    coco = shapes.to_coco()
    for result, truth in zip(batch.coco_results(found), coco.loadAnns(range(1, 7)), strict=True):
        np.testing.assert_allclose(result["bbox"], truth["bbox"], atol=1e-3)
        back, mask = coco.annToMask(result | {"segmentation": result["segmentation"]}), coco.annToMask(truth)
        assert (back & mask).sum() / (back | mask).sum() > 0.85


@pytest.mark.parametrize(
    ("augment", "settings", "size"),
    [
        (fd.YoloRecipe(96), {"scales": 192}, (192, 192)),
        (fd.RtDetrRecipe(96, sizes=np.arange(8, 33, 8)), {"scales": 128}, (128, 128)),
        (fd.Mosaic(96, fill=np.array([1, 2, 3])), {"max_size": 50}, (25, 50)),
        (fd.YoloRecipe(96), {"scales": None}, (20, 40)),
        (fd.During(fd.Mosaic(96), stop=1), {}, (30, 60)),
        ([fd.During(fd.Stretch(64), start=1), fd.During(fd.Stretch(32), stop=1)], {}, (64, 64)),
        (fd.Maybe(0.1, fd.Stretch(96)), {}, (30, 60)),
        (fd.OneOf([fd.Stretch(8), fd.Stretch(16), []], [1, 3, 2]), {}, (16, 16)),
        ([fd.Stretch(8), fd.Scale(50)], {}, (50, 50)),
    ],
)
def test_validation_follows_what_the_last_epochs_mostly_see_at_any_size(tmp_path, augment, settings, size):
    wide = write_flat_images(tmp_path, 2, (40, 20))
    train = fd.ImageSampler(wide, train=True, scales=30, augment=augment)
    batches(train)
    val = fd.ImageSampler(wide, like=train, **settings)
    assert batches(val)[0].images.shape[2:] == batches(fd.ImageSampler(wide, like=val))[0].images.shape[2:] == size


def test_a_state_knows_a_recipes_settings_and_the_recipe_pickles(flat):
    def sampler(**settings):
        return fd.ImageSampler(flat, train=True, augment=fd.Maybe(0.5, fd.YoloRecipe(32, **settings)))

    state = fd.Loader(sampler(epochs=20)).state_dict()
    fd.Loader(pickle.loads(pickle.dumps(sampler(epochs=20)))).load_state_dict(state)
    with pytest.raises(ValueError, match="augment was .*'epochs': 20.* is now .*'epochs': 30"):
        fd.Loader(sampler(epochs=30)).load_state_dict(state)


def test_a_config_nests_steps_and_builds_the_masks_that_they_need(sources, tmp_path):
    text = f"""
train: {{annotations: {sources["annotations"]}}}
sampler:
  type: ImageSampler
  augment:
    - {{type: During, stop: 3, steps: {{type: Maybe, probability: 0.5, steps: [CopyPaste, QuarterTurn]}}}}
    - {{type: OneOf, steps: [HsvJitter, [Photometric, ZoomOut], []], weights: [1, 2, 3]}}
    - {{type: Letterbox, size: [64, 96]}}
"""
    train, _ = fd.create_loaders(write(tmp_path / "run.yaml", text))
    steps = [fd.During(fd.Maybe(0.5, [fd.CopyPaste(), fd.QuarterTurn()]), stop=3)]
    steps += [fd.OneOf([fd.HsvJitter(), [fd.Photometric(), fd.ZoomOut()], []], [1, 2, 3]), fd.Letterbox([64, 96])]
    same = fd.ImageSampler(train.sampler.roidb, train=True, augment=steps)
    assert train.sampler.fingerprint == same.fingerprint
    assert list(map(contents, train)) == list(map(contents, batches(same)))
