"""What a release stored opens in every later one."""

import json
import shutil

import pytest
from released import cases
from support import ROOT

import frcnn_data as fd

PROPOSALS = [[12, 21, 44, 58], [0, 0, 30, 40], [8, 22, 39, 63]]


@pytest.fixture
def released(tmp_path):
    return shutil.copytree(ROOT / "tests/released/1", tmp_path, dirs_exist_ok=True)


def test_format_1_store_statistics_and_state(released):
    roidb, saved = (
        fd.open_roidb(released / "store", released / "images"),
        json.loads((released / "checkpoint.json").read_text()),
    )
    (record,) = roidb
    assert (record.gt_boxes.tolist(), record.crowd_boxes.tolist()) == ([[10, 20, 40, 60]], [[60, 60, 90, 90]])
    assert (record.proposals.tolist(), record.scores.tolist()) == (PROPOSALS, [3, 2, 1])
    assert roidb.to_coco().annToMask(roidb.to_coco().anns[1]).sum() == 1200
    assert roidb.box_stats() == fd.BoxStats.from_dict(saved["description"]["box_stats"])
    loader = fd.Loader(fd.RoiSampler(roidb, scales=50, steps_per_epoch=4), seed=555)
    loader.load_state_dict(saved["loader"])
    assert [(batch.flipped, batch.proposal_index.tolist()) for batch in loader] == [
        ([False, False], [0, -1, 2, 1, 2, -1, 0, 1]),
        ([True, True], [0, 2, -1, 1, 2, 0, -1, 1]),
        ([False, False], [0, 2, -1, 1, -1, 2, 0, 1]),
    ]


def test_format_1_generated_proposals(released):
    roidb = fd.build_roidb(images=released / "images", proposals=released / "generated", out=released / "new")
    assert roidb[0].proposals.tolist() == PROPOSALS
    assert fd.generate_proposals(roidb, lambda rgb: ([], []), name="fixed", out=released / "generated") == 0


def test_a_seed_gives_the_batches_that_it_gave_in_the_first_release(roidb):
    expected = json.loads((ROOT / "tests/released/1/batches.json").read_text())
    for name, sampler in cases.samplers(roidb).items():
        assert cases.summary(sampler) == pytest.approx(expected[name], rel=1e-4, abs=1e-4), name
