import numpy as np
import pytest
from scipy import ndimage

from kcnn import Augmentation, Training
from kcnn.training.augmentation import augment
from kcnn.training.batches import Batches
from tests.training.samples import blobs

SHAPES = [(16, 20, 2), (16, 9, 11, 2), (16, 5, 6, 7, 1)]


def changed(x, **options):
    draws = Augmentation(**options).draw(np.random.default_rng(0), x.shape, np.float32(1))
    return augment(x, draws, np.float32(-9)).numpy(), draws


def noise(shape):
    return np.random.default_rng(1).random(shape, "float32")


@pytest.mark.parametrize("shape", SHAPES)
def test_flips_and_shifts_equal_scipys(shape):
    x = noise(shape)
    y, draws = changed(x, flip="horizontal", translation=0.2)
    assert set(draws["move"][:, 0, -1]) == {-1, 1} and draws["move"][:, 1].any()
    for before, after, (signs, shifts) in zip(x, y, draws["move"], strict=True):
        moved = ndimage.shift(before, (*-shifts, 0), order=0, mode="nearest")
        np.testing.assert_array_equal(after, np.flip(moved, tuple(np.flatnonzero(signs < 0))))


@pytest.mark.parametrize("shape", SHAPES)
def test_scaling_and_rotation_equal_scipys(shape):
    x, rank = noise(shape), len(shape) - 2
    y, draws = changed(x, scale=0.3, rotation=40 if rank > 1 else 0)
    for before, after, control in zip(x, y, draws["warp"], strict=True):
        origin = control[(0,) * rank]
        corners = np.array([control[tuple(axis)] for axis in 3 * np.eye(rank, dtype=int)])
        matrix = (corners - origin).T / (np.array(shape[1:-1]) - 1)
        zoom = np.linalg.svd(matrix, compute_uv=False)
        assert zoom == pytest.approx(zoom[0], rel=1e-4) and 1 / 1.3 <= zoom[0] <= 1 / 0.7
        expected = ndimage.affine_transform(before[..., 0], matrix, origin, order=1, mode="nearest")
        np.testing.assert_allclose(after[..., 0], expected, atol=1e-4)


def test_time_warp_moves_along_time_alone_and_elastic_along_every_axis():
    grid = np.tile(np.moveaxis(np.indices((20, 20), "float32"), 0, -1), (16, 1, 1, 1))
    for option, moves in ("time_warp", [True, False]), ("elastic", [True, True]):
        farthest = np.abs(changed(grid, **{option: 0.1})[0] - grid).max(axis=(0, 1, 2))
        assert list(farthest > 1) == moves and farthest.max() < 5


def test_lighting_noise_and_cutout_have_their_stated_strengths():
    x = noise((64, 10, 10, 1))
    offsets = changed(x, brightness=0.5)[0] - x
    assert 0.4 < np.abs(offsets).max() <= 0.5 and offsets.std(axis=(1, 2)).max() < 1e-6
    contrasted = changed(x, contrast=0.5)[0]
    np.testing.assert_allclose(contrasted.mean(axis=(1, 2)), x.mean(axis=(1, 2)), atol=1e-5)
    assert 0.4 < np.abs(contrasted.std(axis=(1, 2)) / x.std(axis=(1, 2)) - 1).max() <= 0.5
    assert (changed(x, noise=0.3)[0] - x).std() == pytest.approx(0.3, rel=0.05)
    blanked = (changed(x, cutout=0.4)[0] == -9).sum(axis=(1, 2, 3))
    assert (blanked.min() >= 4, blanked.max()) == (True, 16)


def test_mixup_mixes_labels_as_it_mixes_inputs():
    dataset = blobs((3, 1), count=24, validation=0)
    dataset.train.samples[dataset.train.rows, :, 0] = np.eye(3)[dataset.train.y]
    batch = next(Batches(dataset, Training(augmentation=Augmentation(mixup=1)), 0).epoch(0))
    assert batch.y.max(axis=1).min() < 0.9
    np.testing.assert_allclose(augment(batch.x, batch.draws, 0.0)[..., 0], batch.y, atol=1e-6)
