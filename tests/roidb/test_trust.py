"""A store is never stale, never trusted blindly, and never costs the user a file."""

import errno
import fcntl
import json
import os

import pytest
from support import batches, blank, coco_of, contents, run_python, write

import frcnn_data as fd
from frcnn_data.cli.main import main
from frcnn_data.roidb import build as building
from frcnn_data.roidb import columns


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 16
    path.write_bytes(data)


def test_a_mended_reader_rebuilds_and_the_same_data_keeps_its_fingerprint(sources, tmp_path, monkeypatch):
    before = fd.build_roidb(**sources, out=tmp_path)
    monkeypatch.setattr(building, "READERS_REVISION", building.READERS_REVISION + 1)
    after = fd.build_roidb(**sources, out=tmp_path)
    assert after.columns.version != before.columns.version
    assert after.fingerprint == before.fingerprint


def test_the_least_areas_are_part_of_the_key(build):
    dataset, proposals = coco_of([1, 1, 5, 5], [1, 1, 50, 50]), {1: [[0, 0, 4, 4], [0, 0, 40, 40]]}
    for settings, counts in (
        ({}, (2, 2)),
        ({"min_object_area": 30}, (1, 2)),
        ({}, (2, 2)),
        ({"min_proposal_area": 30}, (2, 1)),
    ):
        roidb = build(dataset, proposals, **settings)
        assert (roidb.object_counts.sum(), roidb.proposal_counts.sum()) == counts


def test_a_file_that_lands_during_the_listing_is_seen_at_the_next_start(build, tmp_path, monkeypatch):
    scandir = os.scandir

    def late(path):
        entries = scandir(path)
        if "images" not in str(path):
            return entries
        seen = Listing(entries)
        monkeypatch.undo()
        blank(tmp_path / "images/b.png")
        return seen

    class Listing(list):
        def __enter__(self):
            return self

        def __exit__(self, *_):
            return None

    monkeypatch.setattr(os, "scandir", late)
    assert len(build(None)) == 1
    assert len(build(None)) == 2


def test_a_link_that_gains_its_target_is_seen(build, tmp_path):
    write(tmp_path / "classes.txt", "cat")
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels/a.txt").symlink_to(tmp_path / "annex/a")
    (tmp_path / "annex").mkdir()
    assert build(tmp_path).object_counts.tolist() == [0]
    write(tmp_path / "annex/a", "0 .5 .5 .2 .2")
    assert build(tmp_path).object_counts.tolist() == [1]


def test_a_changed_byte_anywhere_is_refused_and_then_rebuilt(sources, tmp_path):
    def built():
        return fd.build_roidb(**sources, masks=True, out=tmp_path)

    expected = built().fingerprint
    names = ["meta.json", *(path.name for path in built().columns.version.glob("*.bin") if path.stat().st_size)]
    assert len(names) > 20
    for name in names:
        flip_a_bit(built().columns.version / name)
        with pytest.raises(fd.DataError, match="damaged"):
            fd.open_roidb(tmp_path)
        assert built().fingerprint == expected


def test_check_verifies_what_opening_skips(sources, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(columns, "_SMALL", 0)
    flip_a_bit(fd.build_roidb(**sources, out=tmp_path).columns.version / "scores.bin")
    assert main(["check", *(f"--{key}={path}" for key, path in sources.items()), f"--out={tmp_path}"]) == 1
    assert "scores.bin" in capsys.readouterr().out


def test_damaged_statistics_are_gathered_again(sources, tmp_path):
    expected = fd.build_roidb(**sources, out=tmp_path).box_stats()
    (path,) = tmp_path.glob("v-*/moments-*.json")
    path.write_text(path.read_text().replace("1", "2", 9))
    assert fd.open_roidb(tmp_path).box_stats() == expected


def test_a_column_that_this_release_does_not_know_is_left_alone(sources, tmp_path, monkeypatch):
    layout = columns.LAYOUT | {"depths": columns.LAYOUT["scores"]}
    with monkeypatch.context() as later_release:
        later_release.setattr(columns, "LAYOUT", layout)
        expected = batches(fd.RoiSampler(fd.build_roidb(**sources, out=tmp_path)))[0]
    assert list(tmp_path.glob("v-*/depths.bin"))
    assert contents(batches(fd.RoiSampler(fd.open_roidb(tmp_path)))[0]) == contents(expected)


def test_without_flock_stores_are_built_and_do_not_pile_up(sources, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", refuse)
    held = fd.build_roidb(**sources, top_n=3, out=tmp_path)
    for top_n in (4, 5, 6, 7):
        assert fd.build_roidb(**sources, top_n=top_n, out=tmp_path).proposal_counts.max() == top_n
    assert held.columns.version.exists()
    assert len(list(tmp_path.glob("v-*"))) <= 3


def test_kernels_work_when_their_cache_is_full(tmp_path):
    script = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
from frcnn_data.core import seeds
print(0 <= seeds.uniform(1, 2) < 1)
"""
    assert run_python("-c", script, env={"NUMBA_CACHE_DIR": str(tmp_path)}) == "True\n"


@pytest.mark.parametrize("target", ["coco.json", "proposals.pkl", "images/1.png", "run.yaml", "link"])
@pytest.mark.parametrize("command", [("precompute", "--save-proposals"), ("recall", "--plot")])
def test_no_output_replaces_an_input(own_sources, target, command, capsys):
    folder = own_sources["annotations"].parent
    write(folder / "run.yaml", json.dumps({"train": {key: str(path) for key, path in own_sources.items()}}))
    (folder / "link").symlink_to("coco.json")
    before = (folder / target).read_bytes()
    assert main([command[0], str(folder / "run.yaml"), command[1], str(folder / target)]) != 0
    assert "input" in capsys.readouterr().err
    assert (folder / target).read_bytes() == before


def test_propose_asks_for_a_functions_name(sources, tmp_path, capsys):
    assert main(["propose", f"--images={sources['images']}", f"--out={tmp_path}", "--method=support:brightest"]) != 0
    assert "--name" in capsys.readouterr().err
