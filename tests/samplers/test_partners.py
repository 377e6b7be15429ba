"""Partners: which images they are, that they keep a batch a pure function, and that they cost no decoding."""

import threading
import time
from collections import Counter

import numpy as np
import pytest
from support import batches, by_image, contents, peak_megabytes, write_flat_images

import frcnn_data as fd
from frcnn_data.images import image as image_module

EVERYTHING = [fd.Mosaic(40), fd.Stretch(80)]


@pytest.fixture
def flat(tmp_path):
    return write_flat_images(tmp_path, 60)


@pytest.fixture
def decodes(monkeypatch):
    """The file and reduction of each decode."""
    seen, decode = [], image_module.decode

    def counted(data, header, name, *rest):
        time.sleep(0.001)  # so that threads overlap
        seen.append((name, (picture := decode(data, header, name, *rest)).reduction))
        return picture

    monkeypatch.setattr(image_module, "decode", counted)
    return seen


def mosaics(roidb, augment=EVERYTHING, **settings):
    return fd.ImageSampler(
        roidb, **{"train": True, "images_per_batch": 4, "flip": 0, "normalize": None, "augment": augment} | settings
    )


def test_partners_are_what_the_slot_held_in_the_last_seven_steps(flat):
    drawn = batches(mosaics(flat, steps_per_epoch=5), 3)
    ages = Counter()
    for step in range(7, 15):
        for slot, labels in enumerate(drawn[step].gt_labels):
            held = [drawn[step - age].indices[slot] + 1 for age in range(8)]
            own = [held.index(label) for label in labels.tolist()]
            assert own[0] == 0
            assert len(set(own)) == 4
            ages.update(own[1:])
    assert set(ages) == set(range(1, 8))
    assert len({label for labels in drawn[0].gt_labels for label in labels.tolist()}) > 12


def test_a_partner_has_been_through_the_steps_before_and_not_those_after(flat):
    def add(levels):
        def step(sample, rng):
            sample.image += levels

        return step

    augment = [add(1), fd.During([add(2), fd.Maybe(1, [fd.Mosaic(40, fill=0), add(4)])]), fd.Stretch(80)]
    for batch in batches(mosaics(flat[:50], augment))[:3]:
        for image, boxes, labels in zip(batch.images, batch.gt_boxes, batch.gt_labels):
            middles = ((boxes[:, :2] + boxes[:, 2:]) / 2).long()
            assert image[0, middles[:, 1], middles[:, 0]].tolist() == (10 + 4 * (labels - 1) + 7).tolist()


@pytest.fixture(scope="module")
def heavy(shapes):
    recipe = fd.YoloRecipe(64, epochs=11, degrees=10, mixup=0.5, copy_paste=0.5)
    sampler = fd.RoiSampler(shapes, images_per_batch=4, augment=recipe, targets=fd.MaskTargets(), steps_per_epoch=5)
    return sampler, batches(sampler, 2, seed=3)


@pytest.mark.parametrize(
    "settings", [{"workers": 3}, {"workers": 2, "processes": "fork"}, {"workers": 1, "processes": "spawn"}]
)
def test_workers_do_not_show(heavy, settings):
    sampler, expected = heavy
    assert list(map(contents, batches(sampler, 2, seed=3, **settings))) == list(map(contents, expected))


@pytest.mark.parametrize("world_size", [2, 4])
def test_ranks_do_not_show(heavy, world_size):
    sampler, expected = heavy
    ranks = [batches(sampler, 2, seed=3, rank=rank, world_size=world_size) for rank in range(world_size)]
    assert [[row for part in parts for row in by_image(part)] for parts in zip(*ranks)] == list(map(by_image, expected))


def test_a_restart_does_not_show(heavy):
    sampler, expected = heavy
    first, second = fd.Loader(sampler, seed=3), fd.Loader(sampler, seed=3, workers=1)
    for _ in zip(range(3), first):
        state = first.state_dict()
    second.load_state_dict(state)
    assert list(map(contents, [*second, *second])) == list(map(contents, expected[3:]))


@pytest.mark.parametrize(
    "settings", [{"workers": 0}, {"workers": 4, "prefetch": 1}, {"workers": 1, "rank": 1, "world_size": 2}]
)
def test_a_mosaic_with_a_mixup_costs_one_decode(flat, decodes, settings):
    drawn = batches(mosaics(flat, [*EVERYTHING, fd.MixUp()]), 6, **settings)
    slots = len(drawn[0].indices)
    assert 60 < len(decodes) <= slots * (len(drawn) + 7 + 4)  # with those before the first step, and after the last


def test_two_threads_never_decode_one_image_at_once(tmp_path, monkeypatch):
    busy, clashes, decode = set(), [], image_module.decode

    def slow(data, header, name, *rest):
        clashes.append(name in busy)
        busy.add(name)
        time.sleep(0.02)
        busy.discard(name)
        return decode(data, header, name, *rest)

    monkeypatch.setattr(image_module, "decode", slow)
    batches(mosaics(write_flat_images(tmp_path, 5)), 3, workers=6)
    assert clashes == [False] * 5
    assert not [thread for thread in threading.enumerate() if thread.name == "frcnn_data worker"]


@pytest.mark.parametrize(("most", "reduction"), [(1, 8), (1.5, 4), (2.5, 2)])
def test_a_jpeg_is_reduced_by_the_largest_zoom_and_not_by_the_draw(tmp_path, decodes, most, reduction):
    roidb = write_flat_images(tmp_path, 8, (512, 384), "jpg")
    batches(mosaics(roidb, fd.YoloRecipe(64, scale=(0.2, most))), 5)
    assert sorted(decodes) == [(path, reduction) for path in roidb.paths]


def test_a_step_that_zooms_in_without_saying_so_still_gets_its_detail(tmp_path, decodes):
    class Double(fd.Transform):
        def __call__(self, scene, context):
            return scene.resize(2 * scene.width, 2 * scene.height)

    batches(mosaics(write_flat_images(tmp_path, 4, (512, 384), "jpg"), [fd.Mosaic(64), Double()]))
    assert {reduction for _, reduction in decodes} == {4}


@pytest.mark.parametrize(("side", "size", "megabytes"), [(300, 300, 10), (1000, 64, 8)])
def test_the_pictures_kept_are_bounded_by_age_and_by_bytes(tmp_path, side, size, megabytes):
    sampler = mosaics(write_flat_images(tmp_path, 60, (side, side)), fd.YoloRecipe(size), images_per_batch=2)
    batches(mosaics(sampler.roidb[:2], fd.YoloRecipe(size)))  # compiles the kernels
    assert peak_megabytes(lambda: sum(1 for _ in fd.Loader(sampler, workers=0))) < megabytes


def test_a_function_cannot_spoil_a_picture_that_is_kept(flat):
    def darken(sample, rng):
        sample.image //= 2

    sampler = mosaics(flat[:6], [darken, *EVERYTHING], scales=None)
    fresh = [sampler.make(sampler.plan(0, epoch, 1), np.empty).images.array for epoch in range(3)]
    assert all((kept.images.numpy() == own).all() for kept, own in zip(batches(sampler, 3)[1::2], fresh, strict=True))


def test_an_unreadable_partner_is_an_error_that_names_it(flat, tmp_path):
    first = batches(mosaics(flat))[0]
    partner = next(label - 1 for label in first.gt_labels[0].tolist() if label - 1 not in first.indices)
    (tmp_path / f"images/{partner}.png").write_bytes(b"")
    with pytest.raises(fd.ImageError, match=f"/{partner}.png is an empty file"):
        next(iter(fd.Loader(mosaics(flat))))


def test_an_unreadable_partner_is_replaced_alone_and_the_same_way_everywhere(flat, tmp_path, caplog):
    sampler = fd.ProposalSampler(flat, train=True, images_per_batch=4, augment=EVERYTHING)
    whole = batches(sampler)
    bad = set(range(0, 60, 4))
    for row in bad:
        (tmp_path / f"images/{row}.png").write_bytes(b"")
    found = batches(sampler, unreadable="replace")
    assert "Replaced an unreadable image" in caplog.text
    for batch, before in zip(found, whole, strict=True):
        for slot, labels in enumerate(batch.gt_labels):
            assert len(labels) == 4
            assert not bad & set((labels - 1).tolist())
            assert batch.indices[slot] == before.indices[slot] or before.indices[slot] in bad
    ranks = [batches(sampler, workers=3, unreadable="replace", rank=rank, world_size=2) for rank in range(2)]
    assert [by_image(first) + by_image(second) for first, second in zip(*ranks)] == list(map(by_image, found))


def test_a_partners_proposals_have_no_stored_row(shapes):
    (batch,) = batches(fd.ProposalSampler(shapes[:1], train=True, images_per_batch=1, augment=fd.MixUp()))
    assert batch.proposal_index.tolist() == [0, 1, 2, -1, -1, -1]
    with pytest.raises(ValueError, match="cannot be undone"):
        batch.to_original(batch.gt_boxes)
