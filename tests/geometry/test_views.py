"""Warps against matrices, and scenes' boxes against points that are followed one step at a time."""

import numpy as np
import pytest
from support import NOISE

import frcnn_data as fd
from frcnn_data.geometry import segmentations
from frcnn_data.geometry.warp import Warp
from frcnn_data.images.image import Decoded


def random_matrix(rng):
    """Any of upright, sheared along one axis, and general."""
    matrix = np.diag([*(rng.uniform(0.7, 1.4, 2) * rng.choice([-1, 1], 2)), 1])
    matrix[[0, 1], [1, 0]] = rng.uniform(-0.5, 0.5, 2) * rng.integers(0, 2, 2)
    matrix[:2, 2] = (50, 40) - matrix[:2, :2] @ (50, 40) + rng.uniform(-15, 15, 2)
    return matrix


def scene_with(boxes):
    scene = fd.Scene.of(Decoded(NOISE))
    return scene.replace(objects=fd.Objects.of(boxes, 1, 128, 96), proposals=fd.Proposals.of(boxes, 128, 96))


def test_warps_compose_and_invert_as_matrices_do():
    rng = np.random.default_rng(0)
    for _ in range(100):
        first, second = random_matrix(rng), random_matrix(rng)
        both = Warp.from_matrix(first).then(Warp.from_matrix(second[:2]))
        np.testing.assert_allclose(both.inverse().coefficients(), (second @ first)[:2], atol=1e-9)


@pytest.mark.parametrize(
    "matrix", [np.eye(2), np.ones((2, 3)), [[1, 0, 0], [0, 1, 0], [0.1, 0, 1]], [[1, 0, np.nan], [0, 1, 0]]]
)
def test_a_matrix_that_is_not_affine_with_an_inverse_is_refused(matrix):
    with pytest.raises(ValueError, match="matrix must"):
        Warp.from_matrix(matrix)


@pytest.mark.parametrize("seed", range(30))
def test_a_box_bounds_the_points_that_every_frame_kept(seed):
    rng = np.random.default_rng(seed)
    scene = scene_with([[2, 3, 120, 90]])
    points = np.stack([*np.meshgrid(np.linspace(2, 120, 600), np.linspace(3, 90, 450)), np.ones((450, 600))]).reshape(
        3, -1
    )
    for _ in range(3):
        width, height = rng.integers(60, 130, 2).tolist()
        if rng.random() < 0.5:
            scene = scene.warp(matrix := random_matrix(rng), width, height)
        else:
            left, top = rng.integers(-12, 12, 2).tolist()
            scene, matrix = scene.crop(left, top, width, height), [[1, 0, -left], [0, 1, -top], [0, 0, 1]]
        points = matrix @ points
        points = points[:, (points[:2] >= 0).all(axis=0) & (points[0] <= width) & (points[1] <= height)]
    expected = [*points[:2].min(axis=1), *points[:2].max(axis=1)]
    np.testing.assert_allclose(scene.objects.boxes, [expected], atol=0.7)
    np.testing.assert_array_equal(scene.proposals.boxes, scene.objects.boxes)


def test_tables_that_were_placed_apart_keep_their_own_views():
    one, other = scene_with([[0, 0, 10, 10]]), scene_with([[0, 0, 20, 20]]).flip()
    three = other.overlay(one).overlay(one.flip(vertical=True)).resize(64, 48)
    assert three.objects.boxes.tolist() == [[54, 0, 64, 10], [0, 0, 5, 5], [0, 43, 5, 48]]
    fresh = other.replace(proposals=fd.Proposals.of([[0, 0, 2, 2]], 128, 96)).resize(64, 48)
    assert (fresh.objects.boxes.tolist(), fresh.proposals.boxes.tolist()) == ([[54, 0, 64, 10]], [[0, 0, 1, 1]])


def test_boxes_under_a_pixel_wide_or_high_are_tidied_away():
    scene = scene_with([[49.5, 9, 70, 20], [9, 49.5, 20, 70], [49, 49, 70, 70]]).crop(0, 0, 50, 50).tidied()
    assert scene.objects.boxes.tolist() == scene.proposals.boxes.tolist() == [[49, 49, 50, 50]]
    assert len(scene_with([[0, 0, 9, 9]]).crop(20, 20, 200, 200).tidied().objects) == 0


@pytest.mark.parametrize(("width", "height"), [(140, 96), (128, 110)])
def test_a_crop_that_overhangs_one_side_pads(width, height):
    expected = np.pad(NOISE, [(0, height - 96), (0, width - 128), (0, 0)], constant_values=7)
    assert np.array_equal(scene_with([]).crop(0, 0, width, height, fill=7).render(), expected)


def test_run_lengths_must_add_up_to_the_image():
    code = segmentations.compress({"size": [2, 3], "counts": [1, 2, 3]}, 3, 2)
    assert segmentations.compress({"size": [2, 3], "counts": code.decode()}, 3, 2) == code == b"123"
    for counts in ([1, 2], [7, -1], [[1, 2, 3]], "124"):
        with pytest.raises(ValueError, match="add up"):
            segmentations.compress({"size": [2, 3], "counts": counts}, 3, 2)


@pytest.mark.parametrize("seed", range(24))
def test_a_slanted_scene_is_a_triangle_filter_of_its_source(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 4 if seed < 8 else 30, 2)
    pixels = rng.integers(0, 256, (height, width, 1 if seed % 3 == 0 else 3), np.uint8)
    angle, zoom = rng.uniform(0.1, 6), rng.uniform(1, 4) if seed % 2 else rng.uniform(0.4, 1)
    linear = zoom * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    shift = 10.5 - linear @ (width / 2, height / 2)
    rendered = fd.Scene.of(Decoded(pixels)).warp(np.column_stack([linear, shift]), 21, 21, fill=7).render()
    for v, u in np.ndindex(21, 21):
        x, y = np.linalg.solve(linear, np.add((u, v), 0.5) - shift)
        expected = 7
        if 0 <= x <= width and 0 <= y <= height:
            across, down = (
                (1 - np.abs(np.arange(side) + 0.5 - at) * min(zoom, 1)).clip(0)
                for at, side in ((x, width), (y, height))
            )
            expected = np.einsum("y,x,yxc", down, across, pixels) / (across.sum() * down.sum())
        assert np.abs(rendered[v, u] - np.float64(expected)).max() < 1
