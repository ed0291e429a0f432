import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kcnn import layers
from kcnn.layers import spectral
from tests.layers.references import resampled
from tests.layers.running import assert_close, noise, run, run_both_ways, to_numpy


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 5)), min_size=1, max_size=3))
def test_equals_scipy_and_keeps_the_mean(axes):
    sizes = [size for size, _ in axes]
    x = 3 + noise(2, *map(sum, axes), 2)
    y = run(layers.SpectralPooling(output_size=sizes), x)
    assert_close(y, resampled(x, sizes))
    assert y.mean() == pytest.approx(x.mean(), abs=1e-4)


@pytest.mark.parametrize("shapes", [((8, 9), (4, 6)), ((8, 7), (8, 3)), ((4, 6, 5), (1, 3, 5))])
def test_the_fft_form_equals_the_matrix_form(shapes, monkeypatch):
    x = noise(2, *shapes[0], 2)
    layer = layers.SpectralPooling(output_size=shapes[1], frequency_dropout=0.5, seed=1)
    by_matrix = run_both_ways(layer, x)
    monkeypatch.setattr(spectral, "LONGEST_BY_MATRIX", 0)
    assert_close(run(layer, x), resampled(x, shapes[1]))
    for found, wanted in zip(run_both_ways(layer, x), by_matrix, strict=True):
        assert_close(found, wanted)


def test_a_long_signal():
    x = noise(1, 160_001, 1)
    assert_close(run(layers.SpectralPooling(), x), resampled(x, [80_000]))


@pytest.mark.parametrize(
    ("size", "factor", "valid", "same"), [(7, 2, 3, 4), (33, 1.1, 30, 30), (10, 2**0.5, 7, 8)]
)
def test_output_sizes(size, factor, valid, same):
    for padding, wanted in (("valid", valid), ("same", same)):
        layer = layers.SpectralPooling(factor, padding)
        assert layer.compute_output_shape((None, size, 1)) == (None, wanted, 1)


def test_frequency_dropout_zeroes_all_above_a_cut_off():
    x, layer = noise(1, 30, 1), layers.SpectralPooling(frequency_dropout=0.5, seed=0)
    whole, kept = np.fft.rfft(run(layer, x).ravel()), set()
    for _ in range(30):
        spectrum = np.fft.rfft(to_numpy(layer(x, training=True)).ravel())
        count = np.count_nonzero(abs(spectrum) > 1e-2)
        np.testing.assert_allclose(spectrum, whole * (np.arange(8) < count), atol=1e-2)
        kept.add(count)
    assert kept == {5, 6, 7, 8}


def test_ringing_does_not_overflow_float16():
    x = np.zeros((1, 8, 8, 1), "float32")
    x[:, 3, :4] = 65_000
    layer = layers.SpectralPooling(dtype="mixed_float16")
    assert_close(run(layer, x), resampled(x, (4, 4)), 0.01)
