"""Selective search, generating proposals, and measuring recall."""

import numpy as np
import pytest
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from support import NOISE, blank, brightest, coco_of, encoded, random_boxes, slow_iou, torchrun, turned, write

import frcnn_data as fd
from frcnn_data.geometry.boxes import consensus, support
from frcnn_data.proposals.selective_search import features, grouping, segmentation

PATCHY = np.kron(np.random.default_rng(0).integers(0, 200, (4, 5, 3)), np.ones((5, 5, 1))) + np.random.default_rng(
    1
).integers(0, 30, (20, 25, 3))


def test_segmentation_agrees_with_a_plain_version():
    edges, distances = segmentation.sorted_edges(PATCHY.astype(np.float32))
    pairs = [(edge // 2, edge // 2 + (25 if edge % 2 else 1)) for edge in edges.tolist()]
    flat = PATCHY.reshape(-1, 3)
    assert len(set(pairs)) == 19 * 25 + 20 * 24 and (np.diff(distances) >= 0).all()
    np.testing.assert_allclose(distances, [np.linalg.norm(flat[a] - flat[b]) for a, b in pairs], atol=0.126)
    labels, inner = np.arange(500), np.zeros(500)
    for absorbing in (False, True):
        for (a, b), distance in zip(pairs, distances):
            a, b = labels[a], labels[b]
            sizes = (labels == a).sum(), (labels == b).sum()
            if a != b and (
                min(sizes) < 6 if absorbing else distance <= min(inner[a] + 64 / sizes[0], inner[b] + 64 / sizes[1])
            ):
                labels[labels == b], inner[a] = a, distance
    found, count = segmentation.segment(edges, distances, 20, 25, 64.0, 6)
    assert len(set(zip(labels, found.ravel()))) == len(set(labels)) == count > 10


def test_grouping_agrees_with_a_plain_version():
    smooth = PATCHY.astype(np.float32)
    labels, count = segmentation.segment(*segmentation.sorted_edges(smooth), 20, 25, 64.0, 6)
    bins = features.pixel_bins(PATCHY.astype(np.uint8), smooth)
    bordering = features.borders(labels, count, np.zeros((20, 25), np.uint8))
    boxes, _, parents = grouping.group(
        features.describe(labels, count, bins), bordering, 500, np.array([0.25] * 4 + [0])
    )

    def box_of(region):
        ys, xs = np.nonzero(region)
        return [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]

    def cost(a, b):
        shares = [np.bincount(bins[region].ravel(), minlength=features.BINS) / (3 * region.sum()) for region in (a, b)]
        x1, y1, x2, y2 = box_of(a | b)
        return (2 - np.minimum(*shares).sum() + (x2 - x1) * (y2 - y1) / 500) / 4  # size and fill add up to the box

    regions = {number: labels == number for number in range(count)}
    for merged in range(count, 2 * count - 1):
        touching = [
            (a, b)
            for a in regions
            for b in regions
            if a < b and (ndimage.binary_dilation(regions[a]) & regions[b]).any()
        ]
        a, b = np.flatnonzero(parents[:merged] == merged)
        assert (a, b) in touching
        assert cost(regions[a], regions[b]) <= min(cost(regions[i], regions[j]) for i, j in touching) + 2e-3
        regions[merged] = regions.pop(a) | regions.pop(b)
        assert boxes[merged].tolist() == box_of(regions[merged])


@pytest.mark.parametrize("preset", ["fast", "quality"])
def test_boxes_are_distinct_ranked_and_seeded(preset):
    image = np.kron(PATCHY, np.ones((4, 4, 1))).astype(np.uint8)
    boxes, scores = fd.selective_search(image, preset)
    assert boxes.dtype == scores.dtype == np.float32 and len(np.unique(boxes, axis=0)) == len(boxes) > 100
    assert (np.diff(scores) <= 0).all() and np.isfinite(scores).all()
    assert (
        fd.selective_search(image, preset)[1].tolist()
        == scores.tolist()
        != fd.selective_search(image, preset, 1)[1].tolist()
    )


@pytest.mark.parametrize(
    ("shape", "noisy"), [((1, 1), 0), ((90, 70), 0), ((1, 9000), 1), ((4000, 6000), 0), ((500, 500), 1)]
)
@pytest.mark.parametrize("preset", ["fast", "quality"])
def test_extreme_images_give_valid_boxes(shape, noisy, preset):
    image = np.random.default_rng(0).integers(0, 1 + 255 * noisy, (*shape, 3), np.uint8)
    boxes, scores = fd.selective_search(image, preset)
    assert np.isfinite(scores).all()
    assert (
        len(boxes)
        and (boxes[:, :2] >= 0).all()
        and (boxes[:, 2:] > boxes[:, :2]).all()
        and (boxes[:, 2:] <= shape[::-1]).all()
    )
    assert noisy or boxes.tolist() == [[0, 0, shape[1], shape[0]]]


def test_recall_on_held_out_photos_beats_opencvs(real, tmp_path):
    folder = real / "coco100"
    sources = folder / "annotations/instances_val2017.json", folder / "val2017"
    ours, theirs = (
        fd.measure_recall(fd.build_roidb(*sources, proposals, out=tmp_path), (100, 1000, 2000))
        for proposals in ("selective_search", folder / "proposals/selective_search_val2017.pkl")
    )
    assert ours.average_recall[0] >= 1.5 * theirs.average_recall[0]
    assert all(
        ours.average_recall[at] >= theirs.average_recall[at] and ours.recall[at][0] >= theirs.recall[at][0]
        for at in (1, 2)
    )


def test_quality_beats_fast_on_held_out_pictures(real, tmp_path):
    photos = {"annotations": real / "coco100/annotations/instances_val2017.json", "images": real / "coco100/val2017"}
    for sources in (photos | {"split": "[:20]"}, {"annotations": real / "bccd", "split": "test[:5]"}):
        fast, quality = (
            fd.measure_recall(fd.build_roidb(**sources, proposals=method, out=tmp_path), (100, 1000)).average_recall
            for method in ("selective_search", "selective_search_quality")
        )
        assert (np.divide(quality, fast) > 1.05).all()


def test_support_and_consensus_agree_with_plain_versions():
    rng = np.random.default_rng(0)
    boxes, counts = random_boxes(rng, 60, 9), rng.integers(1, 5, 60, np.int32)
    overlaps = np.array([[slow_iou(first, second) for second in boxes.tolist()] for first in boxes.tolist()])
    expected = np.column_stack([(overlaps > least) @ counts for least in (0.5, 0.2)])
    np.testing.assert_array_equal(support(boxes, counts, np.float32([0.5, 0.2])), expected)
    weights = (overlaps > 0.3) * overlaps**2 * counts
    means = weights @ boxes / weights.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(consensus(boxes, counts.astype(np.float32), 0.3), means, atol=1e-4)


def test_build_roidb_generates_once_and_again_only_for_a_changed_image(own_sources, tmp_path, monkeypatch):
    def build(**settings):
        return fd.build_roidb(**own_sources | {"proposals": "selective_search"}, out=tmp_path / "out", **settings)

    roidb, calls = build(), []
    assert fd.measure_recall(roidb, [100]).recall[0][4] == 1
    monkeypatch.setattr(
        "frcnn_data.roidb.build.method_named", lambda name: lambda rgb: calls.append(1) or brightest(rgb)
    )
    assert build(top_n=5)[0].proposals.tolist() == roidb[0].proposals[:5].tolist() and not calls
    blank(own_sources["images"] / "1.png", (roidb[0].width, roidb[0].height))
    assert build(top_n=5)[0].proposals.tolist() == [[0, 0, 5, 5]] and len(calls) == 1


def test_an_interrupted_or_sharded_run_ends_with_the_same_result(roidb, sources, tmp_path):
    def interrupted(pixels):
        if next(turns) == 3:
            raise KeyboardInterrupt
        return brightest(pixels)

    def generate(folder, method=brightest, **settings):
        return fd.generate_proposals(roidb, method, out=tmp_path / folder, **{"name": "mine", "threads": 1} | settings)

    turns = iter(range(99))
    with pytest.raises(KeyboardInterrupt):
        generate("resumed", interrupted)
    assert (generate("whole"), 0 < generate("resumed") <= 4, generate("resumed")) == (7, True, 0)
    assert [generate("sharded", shard=shard, shards=2) for shard in range(2)] == [4, 3]
    built = {
        fd.build_roidb(**sources | {"proposals": tmp_path / f}, out=tmp_path / "out").fingerprint
        for f in ("whole", "resumed", "sharded")
    }
    assert len(built) == 1
    with pytest.raises(fd.DataError, match="from 'mine', not 'other'"):
        generate("whole", name="other")
    with pytest.raises(fd.DataError, match=r"1\.png is unusable"):
        generate("bad", lambda pixels: ([[1, 2]], [1]))


def test_ranks_share_a_bare_folder_and_annotations_use_the_result(sources, tmp_path):
    words = (
        "propose",
        "--images",
        sources["images"],
        "--out",
        tmp_path / "found",
        "--method",
        "support:brightest",
        "--name=a",
    )
    printed = torchrun("-m", "frcnn_data", *words)
    assert "for 4 more" in printed and "for 3 more" in printed
    assert (
        fd.build_roidb(**sources | {"proposals": tmp_path / "found"}, out=tmp_path / "out").proposal_counts.tolist()
        == [1] * 7
    )


def test_one_proposal_covers_one_object(build):
    result = fd.measure_recall(
        build(coco_of([0, 0, 40, 40], [0, 0, 40, 50]), {1: [[0, 0, 40, 31], [0, 0, 40, 50]]}), [1, 2]
    )
    assert result.recall == [[0.5] * 6 + [0] * 4, [1] * 6 + [0.5] * 4]
    assert result.mean_best_overlap == pytest.approx([(0.775 + 0.62) / 2, 0.9])
    assert result.average_recall_by_size["small"] is None


@pytest.mark.parametrize("data", ["roidb", "coco"])
def test_average_recall_agrees_with_pycocotools(request, data):
    roidb, counts = request.getfixturevalue(data), [10, 100, 300]
    rows = [
        [r.image_id, *box[:2], *(box[2:] - box[:2]), -rank, 1]
        for r in roidb
        for rank, box in enumerate(r.proposals[:300].astype(float))
    ]
    scorer = COCOeval(truth := roidb.to_coco(), truth.loadRes(np.array(rows)), "bbox")
    scorer.params.useCats, scorer.params.maxDets = 0, counts
    scorer.evaluate(), scorer.accumulate()
    ours, theirs = fd.measure_recall(roidb, counts), scorer.eval["recall"][:, 0]
    np.testing.assert_allclose(ours.recall, theirs[:, 0].T, atol=1e-9)
    np.testing.assert_allclose(ours.average_recall_by_size["small"], theirs[:, 1].mean(0), atol=0.005)


def test_generated_proposals_belong_to_their_picture_and_frame(tmp_path):
    def build(split, annotations=None):
        return fd.build_roidb(annotations, tmp_path / split / "images", tmp_path / "found", out=tmp_path / "out")

    for split, colour in (("train", "black"), ("val", "white")):
        blank(tmp_path / split / "images/a.png", colour=colour)
        fd.generate_proposals(
            fd.build_roidb(images=tmp_path / split, out=tmp_path / "out"),
            brightest,
            name="mine",
            out=tmp_path / "found",
        )
    assert [build(split)[0].proposals[0, 3] for split in ("train", "val")] == [5, 30.5]
    (tmp_path / "val/images/a.png").write_bytes(encoded(NOISE, exif=turned(6)))
    with pytest.raises(fd.DataError, match="has no proposals"):
        build("val")
    fd.generate_proposals(
        fd.build_roidb(images=tmp_path / "val", out=tmp_path / "out"), brightest, name="mine", out=tmp_path / "found"
    )
    assert len(build("val", coco_of(size=(96, 128)))[0].proposals) == 1
    with pytest.raises(fd.DataError, match="has no proposals"):
        build("val", coco_of(size=(128, 96)))


def test_other_bands_of_a_jpeg_get_proposals_of_their_own(tmp_path):
    write(tmp_path / "images/a.jpg", encoded(NOISE))
    roidbs = (
        fd.build_roidb(images=tmp_path / "images", bands=own, out=tmp_path / "store") for own in (None, (2, 1, 0))
    )
    assert [fd.generate_proposals(roidb, brightest, name="b", out=tmp_path / "out") for roidb in roidbs] == [1, 1]
