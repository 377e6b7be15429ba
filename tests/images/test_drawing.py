import numpy as np
import pytest
import torch
from PIL import Image

import frcnn_data as fd

BLACK = np.zeros((200, 300, 3), np.uint8)


def drawn(*arguments, **options):
    return np.asarray(fd.draw(BLACK, *arguments, **options))


def test_a_box_is_drawn_on_its_own_edge_pixels_of_a_copy():
    expected = np.zeros((200, 300), bool)
    expected[20:60, 10:50] = True
    expected[21:59, 11:49] = False
    assert np.array_equal(drawn([[10, 20, 50, 60]]).any(axis=2), expected)
    assert not BLACK.any()


def test_any_kind_of_image_and_tensors():
    boxes, labels = torch.tensor([[10.0, 20, 50, 60]], requires_grad=True), torch.tensor([2])
    for image in (Image.new("L", (300, 200)), torch.zeros(3, 200, 300, dtype=torch.uint8), BLACK[..., 0]):
        assert np.array_equal(fd.draw(image, boxes, labels), drawn([[10, 20, 50, 60]], [2]))
    assert not drawn([], [], [], masks=[]).any()


def test_each_class_has_a_colour_of_its_own():
    colours = [drawn([[10, 20, 50, 60]], [label], captions=False)[20, 10].astype(int) for label in range(1, 81)]
    assert len(np.unique(colours, axis=0)) == 80
    assert np.abs(np.diff(colours, axis=0)).max(axis=1).min() > 100


def test_touching_masks_of_one_class_can_be_told_apart():
    masks = np.zeros((2, 200, 300), bool)
    masks[0, 50:100, 50:100] = masks[1, 50:100, 100:150] = True
    row = drawn([[0, 0, 300, 200]] * 2, [1, 1], masks=masks, captions=False)[75].astype(int)
    assert np.abs(row[75] - row[125]).max() > 30
    assert row[99].sum() > row[75].sum() + 200
    assert not row[160].any()


def test_captions_hide_neither_small_objects_nor_each_other():
    boxes = np.array(
        [[100 + 14 * (n % 4), 80 + 14 * (n // 4), 110 + 14 * (n % 4), 90 + 14 * (n // 4)] for n in range(12)]
    )
    labels, names = np.arange(1, 13), ["", *["bird"] * 12]
    bare, captioned = drawn(boxes, labels, captions=False), drawn(boxes, labels, class_names=names)
    for left, top, right, bottom in boxes + (1, 1, -1, -1):
        assert not captioned[top:bottom, left:right].any()
    one = drawn(boxes[:1], [1], class_names=names) != drawn(boxes[:1], [1], captions=False)
    rows, columns = np.nonzero(one.any(axis=2))
    area = (np.ptp(rows) + 1) * (np.ptp(columns) + 1)
    covered = [(captioned == bare[top, left]).all(axis=2).sum() - 36 for left, top, _, _ in boxes]
    shown = [count for count in covered if count > 0]
    assert len(shown) >= 4
    assert min(shown) > 0.95 * max(shown) > area / 3


def test_keypoints_are_joined_and_rotated_boxes_are_turned():
    points = [[[50, 50, 2], [150, 50, 2], [250, 150, 0]]]
    skeletons = [None, fd.Skeleton(["a", "b", "c"], None, [(0, 1), (1, 2)])]
    picture = drawn([[0, 0, 300, 200]], [1], keypoints=points, skeletons=skeletons, captions=False)
    assert (picture[50, 50].tolist(), picture[50, 100].any()) == ([255] * 3, True)
    assert not picture[60:190, 10:290].any()
    rows, columns = np.nonzero(drawn([[0, 0, 1, 1]], rotated_boxes=[[150, 100, 100, 2, 45]]).any(axis=2))
    assert (columns[rows.argmin()], rows.min()) == pytest.approx((185, 64), abs=2)


@pytest.mark.parametrize(
    "settings",
    [{"boxes": [[1, 2, 3]]}, {"labels": [1, 2]}, {"masks": np.zeros((1, 9, 9))}, {"image": BLACK.astype(float)}],
)
def test_a_wrong_shape_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        fd.draw(**{"image": BLACK, "boxes": [[1, 2, 3, 4]]} | settings)
