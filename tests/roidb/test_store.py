import gc
import os
import pickle
import shutil
import subprocess
import sys

import pytest
from support import batches, contents, run_python

import frcnn_data as fd
from frcnn_data.core import watch
from frcnn_data.roidb.columns import ColumnWriter

BUILD = "import sys, frcnn_data as fd; print(fd.build_roidb(*sys.argv[1:4], out=sys.argv[4]).columns.version)"


def test_it_is_rebuilt_when_a_source_or_setting_changes_and_never_otherwise(own_sources, tmp_path, monkeypatch):
    def version(**settings):
        return fd.build_roidb(**own_sources, out=tmp_path / "out", **settings).columns.version

    first, path = version(), own_sources["annotations"]
    os.utime(path)
    (own_sources["images"] / "notes.txt").touch()
    assert version() == first
    with monkeypatch.context() as patch:
        patch.setattr(watch, "_observe", None)  # nothing is hashed or listed while stamps agree
        assert version() == first
    status = path.stat()
    path.write_text(path.read_text().replace('"red"', '"rod"'))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert len({first, version(), version(top_n=5), version(top_n=5)}) == 3
    assert fd.open_roidb(tmp_path / "out").class_names[1] == "rod"
    (own_sources["images"] / "3.png").unlink()
    with pytest.raises(fd.DataError, match=r"3\.png is missing"):
        version(top_n=5)


def test_a_proposal_file_that_is_hashed_meanwhile_is_watched_to_its_last_byte(own_sources, tmp_path, monkeypatch):
    def version():
        return fd.build_roidb(**own_sources, out=tmp_path / "out").columns.version

    monkeypatch.setattr(watch, "_CHUNK_BYTES", 100)
    first, path = version(), own_sources["proposals"]
    os.utime(path)
    assert version() == first
    path.write_bytes(path.read_bytes() + b".")
    assert version() != first
    path.unlink()
    with pytest.raises(fd.DataError, match=r"proposals\.pkl cannot be read: No such file"):
        version()


def test_a_file_that_changes_after_it_was_hashed_ahead_is_hashed_again(tmp_path):
    (path := tmp_path / "proposals.pkl").write_bytes(b"first")
    watcher = watch.Watch()
    watcher.expect(str(path))
    watcher._expected[str(path)][0].join()
    path.write_bytes(b"second")
    watcher.add(str(path))
    path.write_bytes(b"first")
    assert watcher.compare(watcher.dependencies) == "changed"


def test_a_child_that_is_forked_during_a_build_collects_its_garbage():
    script = """
import gc, os
from frcnn_data.core.work import uncollected
with uncollected():
    if not os.fork():
        os._exit(gc.isenabled())
    print(gc.isenabled(), os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert run_python("-c", script) == "False 1\n"


@pytest.mark.parametrize("is_on", [True, False])
def test_a_build_leaves_the_garbage_collector_as_it_was(own_sources, tmp_path, is_on):
    own_sources["proposals"].write_bytes(b"\x80\x04]")
    (gc.enable if is_on else gc.disable)()
    try:
        with pytest.raises(fd.DataError, match="ends too soon"):
            fd.build_roidb(**own_sources, out=tmp_path / "out")
        assert gc.isenabled() == is_on
    finally:
        gc.enable()


def test_proposals_in_memory_are_compared_by_content(sources, tmp_path):
    def version(x):
        proposals = {id: [[x, 1, 9, 9]] for id in range(1, 8)}
        return fd.build_roidb(**sources | {"proposals": proposals}, out=tmp_path).columns.version

    assert version(1) == version(1) != version(2)


def test_a_folder_that_is_not_a_store_is_left_alone(sources, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(fd.DataError, match="not empty"):
        fd.build_roidb(**sources, out=tmp_path)
    with pytest.raises(fd.DataError, match="no finished store"):
        fd.open_roidb(tmp_path)
    assert os.listdir(tmp_path) == ["thesis.tex"]


def test_a_failed_or_killed_build_leaves_the_earlier_store_whole(sources, tmp_path, monkeypatch):
    def full(*_arguments):
        raise OSError(28, "No space left on device")

    before = fd.build_roidb(**sources, top_n=5, out=tmp_path).fingerprint
    with monkeypatch.context() as patch, pytest.raises(fd.DataError, match="No space"):
        patch.setattr(ColumnWriter, "finish", full)
        fd.build_roidb(**sources, out=tmp_path)
    assert len(list(tmp_path.glob("v-*"))) == 1
    kill = "import os, frcnn_data.roidb.columns as c; c.ColumnWriter.finish = lambda *_: os._exit(9); "
    assert subprocess.run([sys.executable, "-c", kill + BUILD, *sources.values(), tmp_path]).returncode == 9
    assert fd.open_roidb(tmp_path).fingerprint == before
    assert fd.build_roidb(**sources, out=tmp_path).fingerprint != before
    assert len(list(tmp_path.glob("v-*"))) == 1


def test_of_eight_processes_one_builds(sources, tmp_path):
    command = [sys.executable, "-c", BUILD, *sources.values(), tmp_path / "out"]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    assert {process.communicate()[0].strip() for process in processes} == {
        str(fd.open_roidb(tmp_path / "out").columns.version)
    }


def test_a_reader_and_its_workers_keep_their_version_through_a_rebuild(sources, tmp_path):
    old = fd.build_roidb(**sources, top_n=5, out=tmp_path)
    assert len(fd.build_roidb(**sources, top_n=9, out=tmp_path)[0].proposals) == 9
    assert len(location := pickle.dumps(old)) < 1000
    assert len(old[0].proposals) == len(pickle.loads(location)[0].proposals) == 5


def test_a_damaged_store_is_refused_and_rebuilt_and_a_newer_one_is_kept(sources, tmp_path):
    os.truncate(fd.build_roidb(**sources, out=tmp_path).columns.version / "scores.bin", 8)
    with pytest.raises(fd.DataError, match=r"scores\.bin is damaged"):
        fd.open_roidb(tmp_path)
    assert len(fd.build_roidb(**sources, out=tmp_path)[0].scores) > 100
    (tmp_path / "current.json").write_text('{"format": 3}')
    with pytest.raises(fd.DataError, match="Upgrade"):
        fd.build_roidb(**sources, out=tmp_path)


def test_a_moved_store_resumes_without_its_sources(own_sources, tmp_path):
    sampler = fd.RoiSampler(fd.build_roidb(**own_sources, out=tmp_path / "out"), scales=50)
    loader = fd.Loader(sampler, workers=0)
    next(iter(loader))
    expected = batches(sampler)[1:]
    shutil.move(tmp_path / "out", tmp_path / "moved")
    shutil.move(own_sources["images"], tmp_path / "pictures")
    shutil.rmtree(tmp_path / "own")
    moved = fd.Loader(fd.RoiSampler(fd.open_roidb(tmp_path / "moved", tmp_path / "pictures"), scales=50))
    moved.load_state_dict(loader.state_dict())
    assert list(map(contents, moved)) == list(map(contents, expected))
