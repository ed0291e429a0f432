import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcnn import layers
from kcnn.layers import resampling
from tests.layers.cases import examples
from tests.layers.references import resampled
from tests.layers.running import assert_close, noise, run, run_both_ways, tensorflow_only, to_numpy


@examples(15)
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
    monkeypatch.setattr(resampling, "LONGEST_BY_MATRIX", 0)
    assert_close(run(layer, x), resampled(x, shapes[1]))
    for found, wanted in zip(run_both_ways(layer, x), by_matrix, strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize(("length", "size"), [(1024, 512), (225, 75), (1000, 750)])
def test_the_block_form_equals_scipy_and_the_matrix_form(length, size, monkeypatch):
    x = noise(2, length, 2)
    layer = layers.SpectralPooling(output_size=size, frequency_dropout=0.5, seed=1)
    assert resampling._count_blocks(length, size)
    assert_close(run(layer, x), resampled(x, [size]))
    by_blocks = run_both_ways(layer, x)
    monkeypatch.setattr(resampling, "SHORTEST_BY_BLOCKS", 10**6)
    for found, wanted in zip(by_blocks, run_both_ways(layer, x), strict=True):
        assert_close(found, wanted)


def test_long_rows_take_a_compiled_product_with_the_same_gradient(fast_forms):
    x, layer = noise(2, 7, 512), layers.SpectralPooling()
    y, gradient = run_both_ways(layer, x)
    assert_close(y, resampled(x, [3]))
    with layers.plain_ops():
        assert_close(gradient, run_both_ways(layer, x)[1])


@tensorflow_only
@pytest.mark.parametrize("length", [1999, 16_000])
def test_signals_of_middling_length_export_without_an_fft(length):
    import tensorflow as tf

    x, function = noise(1, length, 1), tf.function(layers.SpectralPooling(), autograph=False)
    with layers.plain_ops():
        assert_close(function(x).numpy(), resampled(x, [length // 2]))
    assert "FFT" not in {op.type[-3:] for op in function.get_concrete_function(x).graph.operations}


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
