from functools import partial

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kcnn import layers
from kcnn.layers.geometry import PADDINGS
from tests.layers import references
from tests.layers.cases import each_rank, examples
from tests.layers.running import assert_close, built, noise, run, run_both_ways, to_numpy

CONVOLUTIONS = {
    "tiled": layers.TiledConv,
    "local": layers.LocallyConnected,
    "mlp": layers.MLPConv,
    "separable": partial(layers.SeparableConv, depth_multiplier=2),
    "spectral": layers.SpectralConv,
}
WINDOWS = [  # sizes, kernel_size, strides, dilation_rate
    ((11,), 3, 2, 2),
    ((7, 6), (3, 2), (1, 2), 1),
    ((5, 4, 3), (2, 3, 1), 1, (2, 1, 1)),
]


@each_rank(CONVOLUTIONS)
def test_matches_the_reference(name, rank):
    padding = PADDINGS[(rank + list(CONVOLUTIONS).index(name)) % 3]
    sizes, size, strides, dilation = WINDOWS[rank]
    x = noise(2, *sizes, 3)
    layer = CONVOLUTIONS[name](4, size, strides=strides, padding=padding, dilation_rate=dilation)
    assert_close(run(built(layer, x), x), references.convolved(layer, x))
    kernels = [weight for weight in layer.weights if "bias" not in weight.name]
    assert all("kernel" in weight.name for weight in kernels)
    assert kernels[-1].shape[-1] == 4


@examples(12)
@given(st.data(), st.integers(1, 3), st.sampled_from(PADDINGS))
def test_any_tiling_matches_the_reference(data, rank, padding):
    size, tile, strides, dilation = (
        data.draw(st.tuples(*[st.integers(1, most)] * rank)) for most in (3, 4, 2, 2)
    )
    x = noise(2, *data.draw(st.tuples(*[st.integers(5, 7)] * rank)), 2)
    layer = built(layers.TiledConv(2, size, tile, strides, padding, dilation), x)
    assert_close(run(layer, x), references.convolved(layer, x))


@pytest.mark.parametrize(
    ("sizes", "make"),
    [
        ((11,), lambda: layers.TiledConv(2, 4, 3, padding="causal")),
        ((7, 6), lambda: layers.TiledConv(2, (3, 2), (2, 3), padding="same")),
        ((7, 8), lambda: layers.TiledConv(2, 3, (4, 1))),
        ((4, 3, 4), lambda: layers.TiledConv(2, 2, (2, 1, 2), padding="causal")),
        ((9, 8), lambda: layers.TiledConv(1, 3, dilation_rate=2, padding="same")),
        ((13,), lambda: layers.TiledConv(1, 9, 3, padding="causal", dilation_rate=2)),
        ((7, 8), lambda: layers.TiledConv(1, 3, strides=(1, 2), padding="same")),
        ((5, 4), lambda: layers.LocallyConnected(1, 3)),
        ((5, 4, 3), lambda: layers.SeparableConv(2, 3, strides=(2, 1, 1), padding="same")),
    ],
)
def test_fast_forms_match_the_reference_and_automatic_gradients(sizes, make, fast_forms):
    x = noise(2, *sizes, 4)
    layer = built(make(), x)
    fast = run_both_ways(layer, x)
    assert_close(fast[0], references.convolved(layer, x))
    with layers.plain_ops():
        for found, wanted in zip(fast, run_both_ways(layer, x), strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize(("rank", "padding"), [(1, "causal"), (2, "same"), (3, "valid")])
def test_a_tile_of_one_is_keras_convolution(rank, padding):
    x, options = noise(2, *[5] * rank, 2), {"strides": 2, "padding": padding, "activation": "tanh"}
    tiled = built(layers.TiledConv(3, 3, tile_size=1, **options), x)
    plain = getattr(keras.layers, f"Conv{rank}D")(3, 3, **options)
    plain.build(x.shape)
    kernel, bias = tiled.get_weights()
    plain.set_weights([kernel[(0,) * rank], bias])
    assert_close(run(tiled, x), to_numpy(plain(x)))


@pytest.mark.parametrize(("depth", "size"), [(2, 3), (3, 5)])
def test_a_volume_shallower_than_the_kernel_has_the_right_gradient_in_bfloat16(depth, size):
    x = noise(4, depth, depth, depth, 32)
    half, full = (
        run_both_ways(built(layers.TiledConv(32, size, 1, padding="same", dtype=dtype), x), x)[2]
        for dtype in ("mixed_bfloat16", "float32")
    )
    assert_close(half, full, 0.02)


def test_only_a_shift_by_tile_times_stride_shifts_the_output():
    x, layer = noise(1, 40, 2), layers.TiledConv(2, 3, tile_size=3, strides=2)
    y, by_tile, by_stride = run(layer, np.concatenate([np.roll(x, n, 1) for n in (0, 6, 2)]))
    assert_close(by_tile[3:], y[:-3])
    assert abs(by_stride[1:] - y[:-1]).max() > 0.1


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_no_future_input_reaches_a_causal_output(name):
    x = noise(1, 9, 3, 2)
    layer = built(CONVOLUTIONS[name](2, 3, padding="causal", dilation_rate=(2, 1)), x)
    both = run(layer, np.concatenate([x, np.concatenate([x[:, :5], 9 + x[:, 5:]], 1)]))
    assert_close(both[0, :5], both[1, :5], 1e-6)
    assert (both[0, 5] != both[1, 5]).all()


@pytest.mark.parametrize("make", [layers.TiledConv, layers.LocallyConnected])
def test_tiles_start_alike_but_untied_at_the_scale_of_one_kernel(make):
    layer = make(32, 3, kernel_initializer=keras.initializers.HeNormal(seed=0))
    layer.build((None, 5, 5, 16))
    tiles = layer.kernel.numpy().reshape(-1, 9 * 16 * 32)
    np.testing.assert_allclose(tiles.std(1), np.sqrt(2 / (9 * 16)), rtol=0.05)
    alike = np.corrcoef(tiles)[0, 1:]
    assert ((alike > 0.9) & (alike < 0.97)).all()


def test_locally_connected_refuses_another_size():
    layer = layers.LocallyConnected(1, 2)
    layer.build((None, 4, 1))
    with pytest.raises(ValueError, match=r"must not change. Received: sizes \(5,\)"):
        layer(noise(1, 5, 1))


def test_mlp_steps_are_drawn_apart_and_do_not_collapse_without_an_activation():
    x, layer = noise(2, 5, 3), layers.MLPConv(8, 3, use_bias=False)
    assert abs(run(layer, x) + run(layer, -x)).max() > 0.01
    assert (layer.get_weights()[1] != layer.get_weights()[2]).all()


def test_spectral_options_act_on_the_spatial_kernel():
    kernel = noise(3, 4, 2, 2)
    layer = layers.SpectralConv(
        2,
        (3, 4),
        kernel_initializer=layers.GivenKernel(kernel),
        kernel_regularizer=keras.regularizers.L1(1.0),
        kernel_constraint="non_neg",
        use_bias=False,
    )
    layer.build((None, 5, 5, 2))
    assert_close(to_numpy(layer.kernel), kernel)
    assert to_numpy(layer.losses[0]) == pytest.approx(abs(kernel).sum(), 1e-4)
    keras.optimizers.SGD().apply([keras.ops.zeros(kernel.shape)], layer.trainable_weights)
    assert_close(to_numpy(layer.kernel), kernel.clip(0))
