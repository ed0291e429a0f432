import json

import keras
import numpy as np
import pytest
from scipy import signal

from kcnn import layers
from tests.layers.running import assert_close, noise, run, to_numpy

WINDOWS = [(5,), (3, 3), (3, 1, 5)]


def convolve(initializer, x, filters, size, padding="same"):
    options = {"padding": padding, "kernel_initializer": initializer}
    return run(layers.TiledConv(filters, size, tile_size=1, **options), x)


@pytest.mark.parametrize(
    ("flip", "reference"), [(False, signal.correlate), (True, signal.convolve)]
)
def test_a_given_kernel(flip, reference):
    x, kernel = noise(1, 5, 6, 1), noise(2, 3)
    y = convolve(layers.GivenKernel(kernel, flip), x, 1, (2, 3), "valid")
    assert_close(y[0, ..., 0], reference(x[0, ..., 0], kernel, "valid"))


@pytest.mark.parametrize("size", [(3,), (2, 4), (3, 1, 2)])
def test_identity_copies_the_channels(size):
    x = noise(1, *[4] * len(size), 2)
    assert_close(convolve(layers.Identity(), x, 3, size), x[..., [0, 1, 0]])


def test_shifts_go_from_the_middle_outwards():
    y = convolve(layers.Shifts(), np.float32([[[1], [2], [3]]]), 3, 3)
    assert y[0].T.tolist() == [[1, 2, 3], [0, 1, 2], [2, 3, 0]]


def test_edges_start_with_sobel():
    sobel = np.outer([1, 2, 1], [-1, 0, 1]) / np.sqrt(12)
    kernel = to_numpy(layers.Edges()((3, 3, 1, 8)))[:, :, 0]
    assert_close(kernel[..., :2], np.dstack([sobel, sobel.T]))
    assert_close(kernel[..., 4:], -kernel[..., :4])


@pytest.mark.parametrize("prior", [layers.Edges, layers.Gabor])
@pytest.mark.parametrize("window", WINDOWS)
def test_detectors_have_zero_mean_and_unit_norm(prior, window):
    filters = to_numpy(prior()((*window, 2, 40))).reshape(-1, 40)
    np.testing.assert_allclose(filters.sum(0), 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(filters, axis=0), 1, atol=1e-5)


def test_gabor_filters_are_tuned_to_their_directions():
    kernel = to_numpy(layers.Gabor()((9, 9, 1, 16)))[:, :, 0]
    power = abs(np.fft.fft2(kernel, axes=(0, 1))).reshape(81, 16)
    peaks = [np.unravel_index(power[:45, index].argmax(), (9, 9)) for index in (0, 2, 8, 10)]
    assert peaks == [(0, 1), (1, 0), (0, 2), (2, 0)]


@pytest.mark.parametrize("size", [(3,), (2, 2), (2, 1, 2)])
def test_whitening_decorrelates_patches(size):
    x = noise(50, *[6] * len(size), 2).cumsum(1)
    directions = 2 * int(np.prod(size))
    y = convolve(layers.Whitening(x), x, 2 * directions, size, "valid").reshape(-1, 2 * directions)
    wanted = np.kron([[1, -1], [-1, 1]], np.eye(directions))
    np.testing.assert_allclose(y.T @ y / len(y), wanted, atol=0.01)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.GivenKernel(noise(3, 3), flip=True),
        lambda: layers.Whitening(noise(500, 20, 20, 1)),
        layers.Edges,
        layers.Gabor,
        layers.Identity,
        layers.Shifts,
    ],
)
def test_a_config_is_small_and_gives_the_same_kernel(make):
    prior = make()
    kernel = to_numpy(prior((3, 3, 1, 4)))
    text = json.dumps(keras.initializers.serialize(prior))
    assert len(text) < 2000
    restored = keras.initializers.deserialize(json.loads(text))
    assert_close(to_numpy(restored((3, 3, 1, 4))), kernel)


def test_a_prior_reaches_the_output_of_a_layer_of_several_kernels():
    x, options = noise(1, 5, 5, 1), {"padding": "same", "kernel_initializer": layers.Edges()}
    y = run(layers.SeparableConv(4, 3, depth_multiplier=4, **options), x)
    assert_close(y, convolve(layers.Edges(), x, 4, 3))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: layers.Edges()((4, 4)), r"1 to 3 window axes.*shape=\(4, 4\)"),
        (lambda: layers.Edges()((1, 1, 1, 1)), r"2 or more.*kernel_size=\(1, 1\)"),
        (lambda: layers.Gabor()((2, 1, 1)), r"at least 3.*kernel_size=\(2,\)"),
        (lambda: layers.GivenKernel([1, 2])((3, 1, 1)), r"\(3,\) or \(3, 1, 1\).*\(2,\)"),
        (lambda: layers.Whitening(noise(9, 4, 1))((2, 1, 5)), "at most 4.*filters=5"),
        (lambda: layers.Whitening(noise(9, 4, 2))((2, 1, 4)), r"1 channels.*\(9, 4, 2\)"),
        (lambda: layers.Whitening(np.full((1, 2, 1), np.nan))((2, 1, 4)), "finite"),
        (lambda: layers.Whitening(noise(9, 4, 1)).clone(), "must be built before"),
    ],
)
def test_errors(act, message):
    with pytest.raises(ValueError, match=message):
        act()
