import gzip
import pickle
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from support import DIGITS, batches, blank, idx
from torchvision.transforms import v2

import frcnn_data as fd

FIVE = fd.TensorData(np.arange(5), np.arange(5) * 10)


def test_index_sub_and_sample_keep_the_nesting_and_fill_buffers():
    data = fd.TensorData({"a": torch.arange(12.0).view(6, 2), "b": (np.arange(6),)}, [5, 4, 3, 2, 1, 0])
    inputs, targets = data.index([4, -1])
    assert (inputs["a"].tolist(), inputs["b"][0].tolist(), targets.tolist()) == ([[8, 9], [10, 11]], [4, 5], [1, 0])
    assert (data.input_shape, data.target_shape, data.sub(2, 2)[0]["a"].shape) == ({"a": (2,), "b": ((),)}, (), (0, 2))
    buffers = {"b": (np.zeros(4, int),), "a": torch.zeros(4, 2)}
    inputs, _ = data.sub(1, 3, buffers)
    assert buffers["b"][0].tolist() == [1, 2, 0, 0] and inputs["a"].data_ptr() == buffers["a"].data_ptr()
    assert data.sample(50, seed=1)[1].tolist() == data.sample(50, seed=1)[1].tolist() != data.sample(50)[1].tolist()
    with pytest.raises(IndexError):
        data.index([6])
    with pytest.raises(ValueError, match="able to hold"):
        data.sub(0, 5, buffers)
    with pytest.raises(ValueError, match="same number of rows"):
        fd.TensorData(np.zeros(3), np.zeros(4))


def test_shuffle_and_split_are_views():
    data = fd.TensorData(np.arange(100), np.arange(100))
    first, second = pickle.loads(pickle.dumps(data.shuffle(1))).split(0.29)
    order = [*first.sub(0, 29)[0], *second.sub(0, 71)[1]]
    assert (len(first), len(second)) == (29, 71)
    assert order != sorted(order) == data.sub(0, 100)[0].tolist()


def test_sequential_epochs_wrap():
    drawn = batches(fd.SequentialSampler(FIVE, 2, 6), epochs=2)
    assert [batch.inputs.tolist() for batch in drawn] == [[0, 1], [2, 3], [4], [0], [1, 2], [3, 4], [0, 1]]
    assert [batch.delivered for batch in drawn] == [2, 4, 5, 6, 2, 4, 6]
    loader = fd.Loader(fd.SequentialSampler(FIVE, 2, 6))
    list(loader), loader.set_epoch(0)
    assert next(targets for _, targets in loader).tolist() == [0, 10]


@pytest.mark.parametrize("drop_last", [False, True])
def test_sequential_agrees_with_a_plain_loop(drop_last):
    for size, epoch_size in ((size, epoch_size) for size in range(1, 5) for epoch_size in range(4, 18)):
        sampler, position = fd.SequentialSampler(FIVE, size, epoch_size, drop_last=drop_last), 0
        for epoch in range(6):
            expected, end = [], position + epoch_size
            while position < end:
                count = min(size, end - position, 5 - position % 5)
                expected += [list(range(position % 5, position % 5 + count))] if count == size or not drop_last else []
                position += count
            assert [sampler.plan(0, epoch, step).rows.tolist() for step in range(sampler.steps(epoch))] == expected


def test_random_and_shuffled_iteration():
    drawn = batches(fd.RandomSampler(FIVE, 300, 1000))
    assert [batch.delivered for batch in drawn] == [300, 600, 900, 1000]
    assert 160 < torch.cat([batch.inputs for batch in drawn]).bincount().min() < 200
    passes = torch.cat([batch.inputs for batch in batches(fd.ShuffledSampler(FIVE, 3, 4), epochs=5)]).view(4, 5)
    assert (passes.sort().values == torch.arange(5)).all() and len(passes.unique(dim=0)) > 2
    assert [len(batch.inputs) for batch in batches(fd.ShuffledSampler(FIVE, 2, drop_last=True))] == [2, 2]


@pytest.mark.parametrize(("gray", "size", "crop"), [(False, 40, 32), (False, 20, 17), (True, 24, 20), (False, 20, 45)])
def test_transforms_agree_with_torchvision_within_a_level(class_folders, gray, size, crop):
    data = fd.ImageFolder(class_folders, gray=gray)
    inputs, targets = data.transform(fd.Scale(size), fd.CenterCrop(crop), fd.Flip(1), fd.Normalize([0.4], [0.5])).sub(
        0, 9
    )
    steps = (
        v2.Resize(size),
        v2.CenterCrop(crop),
        v2.RandomHorizontalFlip(1),
        v2.ToImage(),
        v2.ToDtype(torch.float32, True),
    )
    expected = [
        v2.Compose([*steps, v2.Normalize([0.4], [0.5])])(Image.open(p).convert("L" if gray else "RGB"))
        for p in data.paths
    ]
    assert np.abs(inputs - np.stack(expected)).max() <= (1.01 + gray) / 255 / 0.5
    assert (data.class_names, targets.tolist()) == (["cat", "dog"], [0] * 5 + [1] * 4)


def test_mnist_pads_black_then_zero(tmp_path):
    (tmp_path / "images.gz").write_bytes(gzip.compress(idx(DIGITS)))
    (tmp_path / "labels").write_bytes(idx(np.arange(12, dtype=np.uint8)))
    data = fd.IdxData(tmp_path / "images.gz", tmp_path / "labels")
    data = data.transform(fd.Pad(2), fd.Normalize([0.5], [0.25]), fd.RandomCrop(32, padding=4))
    assert len(pickle.dumps(data)) < 1500
    padded = np.pad((np.pad(DIGITS, ((0, 0), (2, 2), (2, 2))) / 255 - 0.5) * 4, ((0, 0), (4, 4), (4, 4)))
    windows, offsets = np.lib.stride_tricks.sliding_window_view(padded, (32, 32), (1, 2)), set()
    for inputs, targets in batches(fd.ShuffledSampler(pickle.loads(pickle.dumps(data)), 12), epochs=60):
        for image, label in zip(inputs.numpy(), targets):
            (offset,) = np.argwhere(np.abs(windows[label] - image).max(axis=(2, 3)) < 1e-5)
            offsets.add(tuple(offset))
    assert len(offsets) == 81 and targets.dtype == torch.int64


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"junk" * 9,
        idx(DIGITS)[:-1],
        idx(DIGITS) + b"0",
        gzip.compress(idx(DIGITS))[:-9],
        b"\0\0\x08\x02" + b"\xff" * 8,
    ],
    ids=range(6),
)
def test_a_bad_idx_file_is_named(tmp_path, data):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(fd.DataError, match="bad is not a readable IDX file"):
        fd.IdxData(tmp_path / "bad", tmp_path / "bad")


def test_lists(class_folders):
    folder, crop = fd.ImageFolder(class_folders), fd.CenterCrop(20)
    listed = fd.ImageList(folder.paths[::-1], ["dog"] * 4 + ["cat"] * 5).select(range(8, -1, -1))
    loaded = fd.ListData(folder.paths, lambda path: (Image.open(path), int("dog" in path)))
    for data in (listed, loaded):
        assert all(map(np.array_equal, data.transform(crop).sub(0, 9), folder.transform(crop).sub(0, 9)))
    assert fd.ListData("abc", lambda letter: ({"code": ord(letter)}, 0.5)).index([2])[0]["code"].tolist() == [99]
    with pytest.raises(fd.DataError, match=r"\.png comes out as"):
        folder.sub(0, 9)
    with pytest.raises(fd.DataError, match=r"gone\.png is missing"):
        fd.ImageList([class_folders / "gone.png"], [0])


def test_pixel_statistics_agree_with_numpy_and_are_never_stale(class_folders, tmp_path, monkeypatch):
    root = shutil.copytree(class_folders, tmp_path / "images")
    train = fd.ImageFolder(root).split(0.7)[0]
    pixels = np.concatenate([np.reshape(Image.open(path), (-1, 3)) for path in train.paths]) / 255
    stats = train.pixel_stats(out=tmp_path / "cache")
    np.testing.assert_allclose([stats.mean, stats.std], [pixels.mean(0), pixels.std(0)], atol=1e-12)
    assert train.pixel_stats(3, seed=1) == train.pixel_stats(3, seed=1) != train.pixel_stats(3, seed=2)
    with monkeypatch.context() as patch:
        patch.setattr("frcnn_data.indexed.stats.measure", None)
        assert train.pixel_stats(out=tmp_path / "cache") == stats
    blank(root / "cat/0.png")
    assert train.pixel_stats(out=tmp_path / "cache") == train.pixel_stats() != stats
    assert fd.TensorData(DIGITS).pixel_stats().std[0] == pytest.approx(DIGITS.std() / 255)
