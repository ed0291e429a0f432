from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops, optimizers

from kcnn import layers
from kcnn.layers import fusion
from kcnn.layers.geometry import PADDINGS
from tests.layers import references
from tests.layers.cases import each_rank, examples
from tests.layers.running import assert_close, built, noise, run, run_both_ways, to_numpy

POOLINGS = {
    "max": layers.MaxPooling,
    "average": layers.AveragePooling,
    "sum": layers.SumPooling,
    "subsampling": layers.Subsampling,
    "blur": layers.BlurPooling,
    "stochastic": layers.StochasticPooling,
    "learned": layers.MixedPooling,
    "gated": partial(layers.MixedPooling, mode="gated"),
    "fixed": partial(layers.MixedPooling, mode="fixed", mix=0.3),
    "random": partial(layers.MixedPooling, mode="random", mix=0.3),
}
WINDOWS = {  # sizes, pool_size, strides
    "1-D": ((11,), 4, 3),
    "2-D": ((7, 5), (3, 2), (2, 3)),
    "3-D": ((5, 4, 3), (2, 1, 2), (1, 2, 2)),
}


def poolings(*names):
    return pytest.mark.parametrize("make", [POOLINGS[n] for n in names], ids=names)


@each_rank(POOLINGS)
def test_both_forms_match_the_reference_and_each_other(name, rank, fast_forms):
    # Each layer meets each rank and each padding, though not each pair of them.
    padding = PADDINGS[(rank + list(POOLINGS).index(name)) % 3]
    sizes, *window = list(WINDOWS.values())[rank]
    x = noise(2, *sizes, 3) - 1  # Mostly negative, so that a padded zero would win.
    layer = built(POOLINGS[name](*window, padding), x)
    is_random = name in ("stochastic", "random")
    fast = run_both_ways(layer, x)
    assert_close(run(layer, x) if is_random else fast[0], references.pooled(layer, x))
    with layers.plain_ops():
        for found, wanted in zip(run_both_ways(layer, x), fast, strict=True):
            assert_close(found, wanted)


@st.composite
def geometries(draw):
    rank = draw(st.integers(1, 3))
    size, strides = (draw(st.tuples(*[st.integers(1, 4)] * rank)) for _ in range(2))
    padding = draw(st.sampled_from(PADDINGS))
    sizes = [draw(st.integers(k if padding == "valid" else 1, 7)) for k in size]
    return sizes, (size, strides, padding)


@examples(20)
@given(st.sampled_from(list(POOLINGS)), geometries())
def test_any_window_matches_the_reference(name, geometry):
    sizes, window = geometry
    x = noise(2, *sizes, 2)
    layer = built(POOLINGS[name](*window), x)
    assert_close(run(layer, x), references.pooled(layer, x))


@poolings("learned", "stochastic")
def test_a_window_too_large_to_unroll(make, fast_forms):
    x = noise(2, 9, 8, 2)
    layer = built(make(7, 2, "same"), x)
    assert_close(run(layer, x), references.pooled(layer, x))


@poolings("max", "learned", "stochastic")
@pytest.mark.parametrize("shape", [(2, 5, 4, 2), (2, 4, 2, 3, 2)])
def test_gradients_are_conserved_on_ties(make, shape, form):
    x = np.ones(shape, "float32")
    layer = built(make(2, 1, "causal"), x)
    upstream = noise(*shape)
    gradient = run_both_ways(layer, x, upstream)[1]
    spatial = tuple(range(1, len(shape) - 1))
    assert_close(gradient.sum(spatial), upstream.sum(spatial))


@poolings("average", "gated", "stochastic")
@pytest.mark.parametrize(("dtype", "large"), [("float16", 6e4), ("bfloat16", 1e30)])
def test_no_nan_on_large_values_or_zeros(make, dtype, large, form):
    x = np.float32([0, 0, 0, 0, 1, 1, 1, -1, 0, 0, 1, 0]).reshape(1, 12, 1) * large
    layer = make(4, dtype=f"mixed_{dtype}")
    y, gradient, *_ = run_both_ways(layer, x, np.ones((1, 3, 1)))
    assert np.isfinite([*y.flat, *gradient.flat]).all()
    assert_close(run(layer, x), references.pooled(layer, x), 0.01)


@poolings("stochastic")
def test_a_nan_is_not_hidden(make, form):
    y = run(make(), np.float32([[[1], [np.nan], [1], [2]]]), training=True)
    assert np.isnan(y).ravel().tolist() == [True, False]


@poolings(*POOLINGS)
def test_no_future_input_reaches_a_causal_output(make):
    x, layer = noise(1, 9, 4, 2), make(3, 2, "causal")
    later = np.concatenate([x[:, :5], 9 + x[:, 5:]], 1)
    both = run(built(layer, x), np.concatenate([x, later]))
    np.testing.assert_array_equal(both[0, :3], both[1, :3])
    assert (both[0, 3] != both[1, 3]).all()


def test_a_learned_mix_stays_between_average_and_maximum():
    x = np.float32([[[0, 0], [4, 4]]])
    layer = layers.MixedPooling(mix=0.25)
    assert_close(run(layer, x), np.float32([[[2.5, 2.5]]]))
    optimizers.SGD(1.0).apply([ops.array([5.0, -5.0])], layer.trainable_weights)
    assert layer.get_weights()[0].tolist() == [0, 1]
    layer.set_weights([np.float32([-3, 7])])
    assert_close(run(layer, x), np.float32([[[2, 4]]]))


def test_a_random_mix_is_drawn_for_each_sample_and_channel(form):
    x = np.tile(np.float32([0, 2, 0, 2]).reshape(1, 4, 1), (100, 1, 50))
    took_maximum = run(layers.MixedPooling(mode="random", mix=0.3, seed=0), x, training=True) - 1
    assert set(took_maximum.flat) == {0, 1}
    assert (took_maximum[:, 0] == took_maximum[:, 1]).all()
    assert took_maximum.mean() == pytest.approx(0.3, abs=0.025)
    assert took_maximum.std(0).min() > 0 and took_maximum.std(2).min() > 0


def test_stochastic_draws_are_proportional_and_independent(form):
    values = np.float32([1, -2, 0, 5])
    x = np.tile(values.reshape(1, 2, 2, 1), (16, 16, 16, 16))
    layer = layers.StochasticPooling(seed=0)
    steps = np.array([to_numpy(layer(x, training=True)) for _ in range(2)])
    for value in values:
        assert (steps == value).mean() == pytest.approx(abs(value) / 8, abs=0.005)
    chance = np.sum((values / 8) ** 2)
    for axis in range(steps.ndim):  # Step, sample, row, column, channel.
        assert (np.diff(steps, axis=axis) == 0).mean() == pytest.approx(chance, abs=0.008)


def test_overlapping_windows_draw_independently_and_their_gradients_add(form):
    x = np.tile(np.float32([1, 2, 3]).reshape(1, 3, 1), (200, 1, 100))
    layer = layers.StochasticPooling(2, 1, seed=0)
    y, gradient = run_both_ways(layer, x, np.ones((200, 2, 100)))
    np.testing.assert_array_equal(gradient, (x[:, :, None] == y[:, None]).sum(2))
    assert (gradient == 2).mean() * 3 == pytest.approx(2 / 3 * 2 / 5, abs=0.012)


def test_layers_of_equal_options_share_their_compiled_functions(fast_forms):
    x = noise(2, 6, 2)
    run_both_ways(layers.StochasticPooling(), x)
    before = fusion._compile.cache_info().misses
    run_both_ways(layers.StochasticPooling(), x)
    assert fusion._compile.cache_info().misses == before


def test_randomized_relu(form):
    x = np.tile(np.float32([-1, 3]), (20_000, 1))
    layer = layers.RandomizedReLU(seed=0)
    y, gradient = run_both_ways(layer, x, np.ones(x.shape))
    assert (y[:, 1] == 3).all()
    assert_close(gradient, y / x)
    wanted = np.linspace(1 / 8, 1 / 3, 5)
    np.testing.assert_allclose(np.quantile(-y[:, 0], np.linspace(0, 1, 5)), wanted, atol=0.003)
    assert_close(run(layer, x[:1]), np.float32([[-(1 / 8 + 1 / 3) / 2, 3]]))
