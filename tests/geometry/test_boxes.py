import json

import numpy as np
import pytest
import torch
from pycocotools import mask
from support import area, coco_of, random_boxes, shared_area, slow_foreground, slow_iou
from torchvision.models.detection._utils import BoxCoder

import frcnn_data as fd
from frcnn_data.geometry import boxes


@pytest.mark.parametrize("seed", range(10))
def test_matching_agrees_with_a_plain_loop(seed):
    rng = np.random.default_rng(seed)
    kinds = np.sort(rng.integers(0, 3, rng.integers(0, 8))).astype(np.uint8)
    annotated, proposals, truths = random_boxes(rng, len(kinds)), random_boxes(rng, 200), int((kinds == 0).sum())
    best, matched, status = boxes.match(annotated, kinds, truths, proposals)
    assert matched[:truths].tolist() == list(range(truths))
    for row, box in enumerate(proposals.tolist(), truths):
        overlaps = [0] + [slow_iou(box, truth) for truth in annotated[:truths].tolist()]
        in_crowd = any(shared_area(box, crowd) > 0.7 * area(box) for crowd in annotated[kinds == 1])
        on_ignored = any(slow_iou(box, other) >= 0.5 for other in annotated[kinds == 2])
        assert best[row] == pytest.approx(max(overlaps), abs=1e-5)
        assert matched[row] == np.argmax(overlaps) - 1
        assert status[row] == (boxes.NEVER if in_crowd else boxes.NOT_BACKGROUND if on_ignored else boxes.FREE)


def test_iou_agrees_with_pycocotools():
    first, second = (random_boxes(np.random.default_rng(seed), 50) for seed in range(2))
    sized = [np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]).astype(float) for b in (first, second)]
    np.testing.assert_allclose(boxes.iou(first, second), mask.iou(*sized, [0] * 50), atol=1e-5)


def test_encode_agrees_with_torchvision_and_decode_inverts_it():
    rois, truths = (torch.from_numpy(random_boxes(np.random.default_rng(seed), 50)) for seed in range(2))
    stats = fd.BoxStats.from_weights(10, 10, 5, 5)
    torch.testing.assert_close(
        stats.encode(rois, truths), BoxCoder((10, 10, 5, 5)).encode_single(truths, rois), atol=1e-3, rtol=1e-4
    )
    labels = torch.arange(50) % 3
    per_class = fd.BoxStats(np.arange(12).reshape(3, 4) / 50, 0.1 + np.arange(12).reshape(3, 4) / 20)
    torch.testing.assert_close(
        per_class.decode(per_class.encode(rois, truths, labels), rois, labels), truths, atol=1e-3, rtol=0
    )
    back = stats.decode(stats.encode(rois.numpy(), truths.numpy()), rois.numpy())
    assert back.dtype == np.float32
    np.testing.assert_allclose(back, truths, atol=1e-3)
    assert fd.BoxStats.from_dict(json.loads(json.dumps(per_class.to_dict()))) == per_class


def test_decode_is_float32_clamped_and_takes_no_rows():
    stats = fd.BoxStats.from_weights(1, 1, 1, 1)
    decoded = stats.decode(
        torch.tensor([[0, 0, 1000, 0]], dtype=torch.bfloat16), torch.tensor([[0, 517.7, 0, 533.7, 16]])
    )
    assert decoded[0].tolist() == pytest.approx([25.7, 0, 1025.7, 16], abs=1e-3)
    assert stats.decode(torch.zeros(0, 8), torch.zeros(0, 5)).shape == (0, 8)


@pytest.mark.parametrize(("per_class", "bias"), [(False, True), (True, True), (True, False)])
def test_a_folded_layer_decodes_rightly_through_torchvision(roidb, per_class, bias):
    stats, layer = roidb.box_stats(flip=0, per_class=per_class), torch.nn.Linear(8, 16, bias=bias)
    features, rois = torch.randn(20, 8), torch.from_numpy(random_boxes(np.random.default_rng(0), 20))
    folded = stats.fold_into(layer, (10, 10, 5, 5))
    plain = BoxCoder((10.0, 10.0, 5.0, 5.0)).decode_single(folded(features), rois)
    torch.testing.assert_close(plain, stats.decode(layer(features), rois), atol=1e-3, rtol=0)


@pytest.mark.parametrize("data", ["roidb", "coco"])
def test_statistics_agree_with_a_plain_loop(request, data):
    roidb = request.getfixturevalue(data)[:12]
    labels, targets = map(np.array, zip(*(found for record in roidb for found in slow_foreground(record))))
    mirrored = targets * [-1, 1, 1, 1]
    for flip, rows in (
        (0, targets),
        (0.5, np.vstack([targets, mirrored])),
        (0.25, np.vstack([targets] * 3 + [mirrored])),
    ):
        stats = roidb.box_stats(flip=flip)
        np.testing.assert_allclose([stats.mean, stats.std], [rows.mean(0), rows.std(0)], atol=1e-9)
    np.testing.assert_allclose(roidb.box_stats(flip=0, per_class=True).std[1], targets[labels == 1].std(0), atol=1e-9)


def test_statistics_without_spread_fall_back(build, caplog):
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    dataset = coco_of([10, 10, 30, 30], {"bbox": [60, 60, 30, 30], "category_id": 2}, categories=categories)
    roidb = build(dataset, {1: [[11, 12, 42, 44]]})
    assert roidb.box_stats(per_class=True).std[2].tolist() == roidb.box_stats().std.tolist() != [0.1, 0.1, 0.2, 0.2]
    assert "no spread" not in caplog.text
    assert build(dataset).box_stats(per_class=True).std.tolist() == [[0.1, 0.1, 0.2, 0.2]] * 3
    assert "no spread" in caplog.text


def test_statistics_are_gathered_once_for_each_set_of_images_and_threshold(sources, tmp_path, monkeypatch):
    calls, gather = [], boxes.add_target_moments
    monkeypatch.setattr(boxes, "add_target_moments", lambda *arguments: calls.append(gather(*arguments)))
    first = fd.build_roidb(**sources, out=tmp_path).box_stats()
    assert fd.RoiSampler(fd.open_roidb(tmp_path)).box_stats == first
    assert len(calls) == 1
    assert fd.open_roidb(tmp_path)[:3].box_stats() != first != fd.open_roidb(tmp_path).box_stats(0.7)


def test_a_read_only_store_computes_statistics_in_memory(roidb, sources, tmp_path, monkeypatch):
    def refuse(*_arguments):
        raise PermissionError

    own = fd.build_roidb(**sources, out=tmp_path)
    monkeypatch.setattr("frcnn_data.core.locks.FileLock", refuse)
    stats = own.box_stats()
    assert not list(tmp_path.glob("*/moments*"))
    monkeypatch.undo()
    assert stats == roidb.box_stats()
