import json
import os
import pickle
import struct
import sys
import tracemalloc
import types
from contextlib import suppress

import h5py
import numpy as np
import pytest
from pycocotools import mask
from scipy.io import loadmat, savemat
from support import blank, coco_of, counted, peak_megabytes, t7

import frcnn_data as fd
from frcnn_data.core.files import stem
from frcnn_data.proposals import pickles, results, torch7, unpickle
from frcnn_data.sources.sources import Sources
from frcnn_data.sources.watch import SourceWatch

ONE = coco_of([10, 10, 30, 30])


def unpickled(path):
    with path.open("rb") as file:
        return unpickle.load(file, str(path))


def cells(arrays):
    return np.fromiter(arrays, object, len(arrays))


def write_every_format(records, folder):
    """Yields each file and the settings that it needs. Rows are reversed wherever the format names its images."""

    def pickled(name, value, protocol=4):
        (folder / name).write_bytes(pickle.dumps(value, protocol))
        return folder / name, {}

    back = records[::-1]
    ids, names = [r.image_id for r in back], [os.path.basename(r.path) for r in back]
    boxes, scores = [r.proposals for r in back], [r.scores for r in back]
    sized = [np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]) for b in boxes]
    matlab = [(b + [1, 1, 0, 0])[:, [1, 0, 3, 2]] for b in boxes]
    yield pickled("d2.pkl", {"ids": list(map(str, ids)), "boxes": boxes, "objectness_logits": scores}, 5)
    yield pickled(
        "xywh.pkl", {"ids": np.array(ids), "boxes": cells(sized), "objectness_logits": scores, "bbox_mode": 1}
    )
    yield pickled(
        "d1.pkl", {"indexes": list(np.array(ids)), "boxes": [b - [0, 0, 1, 1] for b in boxes], "scores": scores}, 2
    )
    yield pickled("mm2.pkl", [np.column_stack([r.proposals, r.scores]) for r in records])
    yield pickled("mm3.pkl", {f"folder/{n}": {"bboxes": b, "scores": s} for n, b, s in zip(names, boxes, scores)})
    rows = [
        {"image_id": i, "bbox": b, "score": s}
        for i, *own in zip(ids, sized, scores)
        for b, s in zip(*(o.tolist() for o in own))
    ]
    (folder / "parts").mkdir()
    for name, part in (("all.json", rows), ("parts/1.json", rows[:50]), ("parts/2.json", rows[50:])):
        (folder / name).write_text(json.dumps(part))
    yield from ((folder / "all.json", {}), (folder / "parts", {}))
    savemat(
        folder / "named.mat", {"boxes": cells(matlab), "images": list(map(stem, names)), "boxScores": cells(scores)}
    )
    savemat(folder / "plain.mat", {"all_boxes": cells(matlab[::-1])})
    with h5py.File(folder / "v73.mat", "w", userblock_size=512) as file:
        stored = [file.create_dataset(f"#refs#/b{row}", data=b.T).ref for row, b in enumerate(matlab)]
        texts = [
            file.create_dataset(f"#refs#/n{row}", data=[[ord(c)] for c in stem(n)], dtype="u2")
            for row, n in enumerate(names)
        ]
        for text in texts:
            text.attrs["MATLAB_class"] = np.bytes_("char")
        file.create_dataset("boxes", data=[stored], dtype=h5py.ref_dtype)
        file.create_dataset("images", data=[[text.ref for text in texts]], dtype=h5py.ref_dtype)
    (folder / "mpn.t7").write_bytes(t7({"images": names, "boxes": matlab, "scores": scores}, []))
    yield from ((folder / name, {}) for name in ("named.mat", "plain.mat", "v73.mat", "mpn.t7"))
    dialects = {
        "mcg": matlab,
        "hosang": [b + [1, 1, 0, 0] for b in boxes],
        "fast_rcnn_demo": [b - [0, 0, 1, 1] for b in boxes],
    }
    for dialect, arrays in dialects.items():
        (folder / dialect).mkdir()
        for name, own, own_scores in zip(names, arrays, scores):
            savemat(folder / dialect / f"{stem(name)}.mat", {"boxes": own, "scores": own_scores})
        yield folder / dialect, {"mat_dialect": dialect}


@pytest.mark.parametrize(("data", "given"), [("roidb", "sources"), ("coco", "coco_sources")])
def test_each_format_gives_the_same_proposals(request, data, given, tmp_path):
    records, sources = list(request.getfixturevalue(data)), request.getfixturevalue(given)
    for path, settings in write_every_format(records, tmp_path):
        roidb = fd.build_roidb(**sources | {"proposals": path}, out=tmp_path / "out", **settings)
        for got, expected in zip(roidb, records, strict=True):
            np.testing.assert_allclose(got.proposals, expected.proposals, atol=1e-3, err_msg=path.name)
            assert path.name in ("plain.mat", "v73.mat") or got.scores.tolist() == expected.scores.tolist()


def test_cleaning_comes_before_the_top_n_and_ties_keep_their_order(build):
    boxes = [
        [np.nan, 0, 5, 5],
        [5, 5, 5, 9],
        [200, 0, 300, 9],
        [0, 0, 2, 2],
        [-5, 0, 9, 109],
        [1, 1, 9, 9],
        [2, 2, 9, 9],
        [3, 3, 9, 9],
    ]
    roidb = build(ONE, {1: (boxes, [9, 9, 9, 9, -0.0, -1, 0, 2])}, top_n=3, min_proposal_area=5)
    assert roidb[0].proposals.tolist() == [[3, 3, 9, 9], [0, 0, 9, 100], [2, 2, 9, 9]]
    assert roidb.scoredb[0].tolist() == [2, 0, 0]
    assert list(counted(roidb).values()) == [1, 1, 2, 1]
    assert build(ONE, {1: boxes[5:]})[0].proposals.tolist() == boxes[5:]


def test_every_float_ranks_as_a_stable_sort_has_it(build):
    edges = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1e-45, -1e-45, 3.4e38, -3.4e38]
    bits = np.random.default_rng(0).integers(0, 2**32, 500, np.uint32)
    scores = np.concatenate([np.float32(edges * 2), bits.view(np.float32)])
    boxes = [[row / 100, 1, 50, 50] for row in range(len(scores))]
    kept = sorted(np.flatnonzero(~np.isnan(scores)), key=lambda row: -scores[row])
    assert (100 * build(ONE, {1: (boxes, scores)})[0].proposals[:, 0]).round().tolist() == kept


def test_several_sources_merge_by_score(build):
    roidb = build(ONE, [{1: ([[1, 1, 9, 9], [2, 2, 9, 9]], [0.1, 0.9])}, {"1": ([[3, 3, 9, 9]], np.float32(0.5))}])
    assert roidb[0].proposals[:, 0].tolist() == [2, 3, 1]


def test_missing_images_and_wrong_counts_are_errors(sources, tmp_path):
    partial = sources | {"proposals": {1: [[1, 1, 9, 9]]}, "out": tmp_path / "out"}
    with pytest.raises(fd.DataError, match=r"image 2\) has no proposals.*6 of 7"):
        fd.build_roidb(**partial)
    assert fd.build_roidb(**partial, missing_proposals="allow").proposal_counts.tolist() == [1] + [0] * 6
    with pytest.raises(fd.DataError, match="another split"):
        fd.build_roidb(**partial | {"proposals": {99: []}}, missing_proposals="allow")
    (path := tmp_path / "list.pkl").write_bytes(pickle.dumps([np.array([[row, 1, 9, 9]]) for row in range(7)]))
    assert fd.build_roidb(**partial | {"proposals": path}, split="[5:]")[0].proposals[0, 0] == 5
    path.write_bytes(pickle.dumps([np.ones((1, 4))] * 6))
    with pytest.raises(fd.DataError, match="6 entries and the annotations list 7"):
        fd.build_roidb(**partial | {"proposals": path})


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda b: b[:, [1, 0, 3, 2]], "x and y swapped"),
        (lambda b: np.hstack([b[:, :2], b[:, 2:] - b[:, :2]]), r"a width and a height \(xywh\), not"),
        (lambda b: np.hstack([b[:, :2], b[:, 2:] + b[:, :2]]), r"a corner \(xyxy\), not"),
        (lambda b: b / 640, "fractions"),
        (lambda b: b * 4, "resized"),
    ],
)
@pytest.mark.parametrize(("data", "given"), [("roidb", "sources"), ("coco", "coco_sources")])
def test_boxes_that_do_not_fit_their_frames_stop_the_build(request, data, given, tmp_path, mistake, cause):
    proposals = {record.image_id: mistake(record.proposals) for record in request.getfixturevalue(data)}
    with pytest.raises(fd.DataError, match=cause):
        fd.build_roidb(**request.getfixturevalue(given) | {"proposals": proposals}, out=tmp_path)


def test_names_that_repeat_are_told_apart_by_folder(build, tmp_path):
    for folder in "xy":
        blank(tmp_path / f"images/{folder}/a.png")
    entries = {f"{folder}/a.png": {"bboxes": np.array([[n, 0, 9, 9]])} for n, folder in enumerate(["images", "x", "y"])}
    assert [record.proposals[0, 0] for record in build(None, entries)] == [0, 1, 2]
    with pytest.raises(fd.DataError, match="could be either"):
        build(None, {"a.png": entries["x/a.png"]})


def test_a_pickle_cannot_run_code_or_forge_pointers(build, tmp_path):
    class Call:
        def __init__(self, *call):
            self.call = call

        def __reduce__(self):
            return self.call

    path, forged = tmp_path / "bad.pkl", Call(np.ndarray, ((1,), np.dtype("O"), b"\1" * 8))
    for value in (
        Call(os.system, (f"touch {tmp_path}/ran",)),
        forged,
        Call(bytes, (1 << 40,)),
        {"boxes": 5, "ids": [1]},
        7,
    ):
        path.write_bytes(pickle.dumps(value))
        with pytest.raises(fd.DataError, match=r"bad\.pkl"):
            build(ONE, path)
    assert not (tmp_path / "ran").exists()


def test_python_2_pickles_and_mmengine_objects(tmp_path, monkeypatch):
    data = np.array([200.5], "<f4").tobytes()
    dtype = b"cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    array = b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x01\x85"
    (path := tmp_path / "a.pkl").write_bytes(array + dtype + b"\x89U\x04" + data + b"tb.")
    assert unpickled(path).tolist() == [200.5]
    module = "mmengine.structures.instance_data"
    instance = type("InstanceData", (), {"__module__": module})()
    vars(instance).update(bboxes=np.ones((1, 4)), _data_fields={"bboxes"})
    for name in ("mmengine", "mmengine.structures", module):
        monkeypatch.setitem(sys.modules, name, types.SimpleNamespace(InstanceData=type(instance)))
    for protocol in (2, 4):
        path.write_bytes(pickle.dumps({"a": instance}, protocol))
        assert unpickled(path)["a"]["bboxes"].tolist() == [[1] * 4]


def test_deepmask_results_and_matlab_oddities(build, tmp_path):
    bitmap = np.zeros((100, 100), np.uint8, order="F")
    bitmap[20:60, 10:40] = 1
    shape = {"size": [100, 100], "counts": mask.encode(bitmap)["counts"].decode()}
    (tmp_path / "a.json").write_text(json.dumps([{"image_id": 1, "segmentation": shape, "score": 1}]))
    assert build(ONE, tmp_path / "a.json")[0].proposals.tolist() == [[10, 20, 40, 60]]
    savemat(tmp_path / "a.mat", {"boxes": [np.array([[0, 11, 60, 40]], np.uint16)]})  # one 3-D array
    assert build(ONE, tmp_path / "a.mat")[0].proposals.tolist() == [[10, 0, 40, 60]]
    savemat(tmp_path / "a.mat", {"boxes": cells([np.empty((0, 0))])})
    assert build(ONE, tmp_path / "a.mat")[0].proposals.shape == (0, 4)
    with pytest.raises(ValueError, match="mcg.*hosang.*fast_rcnn_demo"):
        build(ONE, tmp_path)
    (tmp_path / "a.mat").write_bytes(b"junk")
    with pytest.raises(fd.DataError, match=r"a\.mat"):
        build(ONE, tmp_path / "a.mat")


def test_damaged_torch7_files_give_only_data_errors():
    rng, refused = np.random.default_rng(0), 0
    clean = t7({"images": ["a.jpg"], "boxes": [np.ones((3, 4))], "scores": [np.ones(3)]}, [])
    for trial in range(6000):
        data = bytearray(clean[: rng.integers(len(clean))] if trial % 10 == 0 else clean)
        for at in rng.integers(0, len(data), 2) if data else ():
            data[at] = rng.choice([0, 1, 2, 3, 4, 6, 127, 128, 255])
        refused += 1
        with suppress(fd.DataError):
            torch7.read(bytes(data), "a.t7")
            refused -= 1
    assert 3000 < refused < 6000
    nested = b"".join(struct.pack("<iiiid", 3, level, 1, 1, 1) for level in range(5000))
    for data, message in ((nested, "nested"), (struct.pack("<i", 6), "function")):
        with pytest.raises(fd.DataError, match=message):
            torch7.load(data, "a.t7")


def test_real_torch7_and_matlab(real, tmp_path):
    found = {path.stem: torch7.load(path.read_bytes(), path.name) for path in (real / "torch7").glob("*.t7")}
    assert found["doubletensor"].tolist() == [[1, 2, 3], [4, 5, 6.9]]
    assert (found["floattensor"].shape, found["list_table"]) == ((2, 3, 4), ["hello", "world", "third item", 123])
    assert (found["tds_hash"], found["tds_vec"], found["map_table1"][0]) == ({1: 2, 2: 3, 10: 11}, [123, 456], "zero")
    roidb = fd.build_roidb(
        images=real / "matlab", proposals=real / "matlab", mat_dialect="fast_rcnn_demo", top_n=None, out=tmp_path
    )
    assert roidb[0].proposals.tolist() == (loadmat(real / "matlab/000004_boxes.mat")["boxes"] + [0, 0, 1, 1]).tolist()
    assert not roidb.findings


def test_leading_zeros_never_give_one_images_proposals_to_another(build):
    dataset = coco_of(images=[{"id": id, "file_name": "a.png"} for id in ("01", 1)])
    assert build(dataset, {1: [[1, 1, 9, 9]]}, missing_proposals="allow").proposal_counts.tolist() == [0, 1]


def test_damaged_pickles_give_only_data_errors_in_little_memory(tmp_path):
    rng, path, refused = np.random.default_rng(0), tmp_path / "a.pkl", 0
    value = {"ids": [1], "boxes": [np.ones((2, 4), np.float32)], "objectness_logits": [np.ones(2)]}
    for trial in range(1500):
        data = bytearray(pickle.dumps(value, (2, 4, 5)[trial % 3]))
        data[rng.integers(len(data))] = rng.integers(256)
        path.write_bytes(data)
        try:
            with path.open("rb") as file:
                pickles.read(file, str(path))
        except fd.DataError:
            refused += 1
    assert refused > 700
    path.write_bytes(b"\x80\x02]r\xff\xff\xff\x0f.")  # a memo index that costs the C unpickler 4 GB
    tracemalloc.start()
    assert unpickled(path) == []
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


@pytest.mark.parametrize(
    ("scores", "order"), [([1, 2, 3], [0, 1, 2]), ([3, 2, 1], [0, 1, 2]), ([], [0, 1, 2]), ([1, 3, 2], [1, 2, 0])]
)
def test_hosangs_scores_may_ascend_or_be_absent(build, tmp_path, scores, order):
    from scipy.io import savemat

    boxes = np.array([[1, 1, 10, 10], [1, 1, 20, 20], [1, 1, 30, 30]])
    (tmp_path / "method").mkdir()
    savemat(tmp_path / "method/a.mat", {"boxes": boxes, "scores": np.array(scores, float).reshape(-1, 1)})
    roidb = build(coco_of([1, 1, 9, 9]), tmp_path / "method", mat_dialect="hosang")
    assert roidb[0].proposals[:, 2].tolist() == boxes[order, 2].tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("indent", [None, 1])
def test_results_read_in_pieces_are_those_of_the_whole_file(build, tmp_path, monkeypatch, encoding, indent):
    monkeypatch.setattr("frcnn_data.proposals.results._PIECE", 200)
    traps = [{}, {"note": "}, {"}, {"parts": [{"a": 1}, {"b": 2}]}, {"area": float("nan")}]
    rows = [{"image_id": 1 + n % 2, "bbox": [n, 0, 9, 9], "score": 1} | traps[n % 4] for n in range(90)]
    text = json.dumps(rows, indent=indent)
    (path := tmp_path / "a.json").write_text(text, encoding)
    assert build(ONE, path)[0].proposals[:, 0].tolist() == list(range(0, 90, 2))
    for damaged, message in ((text[:-9], "not valid JSON"), (text.replace("89,", "[],"), "Expected `float")):
        path.write_text(damaged, encoding)
        with pytest.raises(fd.DataError, match=f"a.json.*{message}"):
            build(ONE, path)


def test_a_results_file_takes_little_memory_a_box(tmp_path):
    def peak(count):
        rows = (f'{{"image_id":{n % 999},"bbox":[1.5,2.5,30.5,40.5],"score":0.5}}' for n in range(count))
        (path := tmp_path / f"{count}.json").write_text(f"[{','.join(rows)}]")
        return peak_megabytes(lambda: results.read("", [str(path)], SourceWatch(Sources()))) * 2**20

    assert (peak(300_000) - peak(100_000)) / 200_000 < 60


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_many_arrays_unpickle_as_python_reads_them(tmp_path, protocol):
    rng = np.random.default_rng(0)
    shapes = [(0, 4), (3, 4), (99, 4), (300,), (20_000, 4), (70_000,), (5, 6, 7)]
    arrays = list(map(str, range(300)))  # which push the memo past one byte
    arrays += [rng.random(shape).astype(dtype) for dtype in ("<f4", ">f8", "u2") for shape in shapes * 3]
    arrays += [np.asfortranarray(arrays[302]), arrays[309], "text", arrays[-3], "text"]
    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(arrays, protocol))
    with path.open("rb") as file:
        for found, expected in zip(unpickle.load(file, str(path)), arrays, strict=True):
            np.testing.assert_array_equal(found, expected)
