"""No file crashes a parser: it is read, or refused with a DataError."""

import os
import pickle
import random

import damage
import pytest
from support import coco_of, peak_megabytes, t7, write

import frcnn_data as fd


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("target", damage.TARGETS)
def test_a_damaged_file_is_read_or_refused(target, tmp_path):
    folder, rng, good = damage.prepare(tmp_path), random.Random(0), damage.good_contents(target)
    assert all(damage.is_read(target, data, folder) for data in good)
    outcomes = {damage.is_read(target, damage.damaged(rng.choice(good), rng), folder) for _ in range(150)}
    assert outcomes == {True, False}


def doubled(times):
    value = [0]
    for _ in range(times):
        value = [value, value]
    return value


HOSTILE = {
    "a deep key": ("pickle", b"\x80\x02})" + b"\x85" * 200_000 + b"Ns."),
    "a much-shared id": ("pickle", pickle.dumps({"ids": [doubled(40)], "boxes": [[]]})),
    "much-shared boxes": ("pickle", pickle.dumps({1: doubled(40)})),
    "a vast length": ("pickle", b"\x80\x04\x8e" + b"\xff" * 5 + bytes(3)),
    "boxes that are dicts": ("pickle", pickle.dumps({1: [{"box": 1}, {"box": 2}]})),
    "deep tables": (
        "torch7",
        b"".join(b"\3\0\0\0" + n.to_bytes(4, "little") + b"\1\0\0\0" + t7(1, []) for n in range(9999)),
    ),
    "aliases": (
        "yolo yaml",
        "\n".join([f"a0: &a0 {'x' * 9999}", *(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]" for n in range(30))]),
    ),
    "deep lists": ("config", "train: " + "[" * 50_000),
    "a vast class": ("yolo yaml", f"train: images\nnames: {{{'9' * 400}: a}}"),
    "a long polygon": ("yolo rows", "0" + " 0 0 1 1" * 50_000),
    "a vast shape": ("idx", b"\0\0\x08\3" + b"\x7f\xff\xff\xff" * 3),
}


@pytest.mark.parametrize("name", HOSTILE)
def test_small_files_that_describe_vast_things_are_refused_in_little_memory(name, tmp_path):
    target, data = HOSTILE[name]
    folder, outcomes = damage.prepare(tmp_path), []
    assert peak_megabytes(lambda: outcomes.append(damage.is_read(target, data, folder))) < 100
    assert outcomes == [False]


def test_a_fifo_is_refused_not_waited_for(build, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.json")
    with pytest.raises(fd.DataError, match=r"pipe\.json.*not a regular file"):
        build(pipe)


def test_control_characters_are_spelled_out(build):
    dataset = coco_of([1, 1, 9, 9])
    dataset["images"][0]["file_name"] = "\x1b[2J.png"
    with pytest.raises(fd.DataError, match=r"\\x1b\[2J\.png"):
        build(dataset)


def test_a_missing_images_folder_is_one_message(tmp_path):
    path = write(tmp_path / "a.json", damage.good_contents("coco")[0])
    with pytest.raises(fd.DataError, match="images") as raised:
        fd.build_roidb(path, out=tmp_path / "store")
    assert "\n" not in str(raised.value)
