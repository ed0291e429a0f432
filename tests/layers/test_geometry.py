import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kcnn import layers
from kcnn.errors import KcnnError
from kcnn.layers.geometry import PADDINGS, output_size, pad_amounts
from tests.layers.references import axis_windows
from tests.layers.running import noise


@settings(max_examples=200)
@given(st.integers(1, 30), *[st.integers(1, 5)] * 3, st.sampled_from(PADDINGS))
def test_sizes_and_pads_match_listing_the_windows(size, kernel, stride, dilation, padding):
    axis = size, kernel, stride, dilation, padding
    windows = axis_windows(*axis)
    assert max(output_size(*axis), 0) == len(windows)
    assume(windows)
    before, after = pad_amounts(*axis)
    assert before == -windows[0][0]
    assert after == max(windows[-1][-1] + 1 - size, 0)


def test_small_cases_with_known_answers():
    assert layers.TiledConv(1, 2).compute_output_shape((1, 3, 4, 1)) == (1, 2, 3, 1)
    assert layers.TiledConv(400, 8).compute_output_shape((1, 96, 96, 1)) == (1, 89, 89, 400)
    assert layers.SpectralPooling().compute_output_shape((1, 14, 1)) == (1, 7, 1)
    lenet = layers.TiledConv(6, 5, tile_size=1)
    lenet.build((None, 32, 32, 1))
    assert lenet.count_params() == 156


def test_built_layers_give_their_geometry_for_each_axis():
    pooling, convolution = layers.StochasticPooling(3), layers.MLPConv(1, 3, dilation_rate=2)
    spectral = layers.SpectralPooling(output_size=(3, 4))
    for layer in (pooling, convolution, spectral):
        layer.build((None, 9, 8, 1))
    assert (pooling.pool_size, pooling.strides, pooling.dilation_rate) == ((3, 3), (3, 3), (1, 1))
    assert (convolution.kernel_size, convolution.dilation_rate) == ((3, 3), (2, 2))
    assert spectral.strides == (3, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: layers.MaxPooling(0), "positive integer.*pool_size=0"),
        (lambda: layers.MaxPooling(2.5), "positive integer.*pool_size=2.5"),
        (lambda: layers.MaxPooling(True), "positive integer.*pool_size=True"),
        (lambda: layers.MaxPooling((2, 2, 2)), r"2 for 2-D input.*pool_size=\(2, 2, 2\)"),
        (lambda: layers.MaxPooling(strides="2"), "positive integer.*strides='2'"),
        (lambda: layers.MaxPooling(padding="full"), "'causal'.*padding='full'"),
        (lambda: layers.MaxPooling(data_format="NCHW"), "'channels_first'.*data_format='NCHW'"),
        (lambda: layers.MaxPooling(7), r"as large as its window, \(7, 7\).*sizes \(6, 6\)"),
        (lambda: layers.MixedPooling(mode="tree"), "'gated'.*mode='tree'"),
        (lambda: layers.MixedPooling(mix=1.5), "from 0 to 1.*mix=1.5"),
        (lambda: layers.MixedPooling(mix=float("nan")), "from 0 to 1.*mix=nan"),
        (lambda: layers.MixedPooling(mode="gated", mix=0.2), "0.5 in the 'gated' mode.*mix=0.2"),
        (lambda: layers.SpectralPooling(3, output_size=2), "left out when.*pool_size=3"),
        (lambda: layers.SpectralPooling(0.5), "at least 1.*pool_size=0.5"),
        (lambda: layers.SpectralPooling(padding="causal"), "whole axis.*padding='causal'"),
        (lambda: layers.SpectralPooling(7), r"from 1 to the input's.*become \(0, 0\)"),
        (lambda: layers.SpectralPooling(output_size=7), r"from 1 to the input's.*become \(7, 7\)"),
        (lambda: layers.SpectralPooling(frequency_dropout=2), "from 0 to 1.*frequency_dropout=2"),
        (lambda: layers.TiledConv(0, 3), "positive integer.*filters=0"),
        (lambda: layers.TiledConv(1, 3, tile_size=-1), "positive integer.*tile_size=-1"),
        (lambda: layers.TiledConv(1, 3, dilation_rate=3), r"its window, \(7, 7\)"),
        (lambda: layers.MLPConv(1, 3, depth=0), "positive integer.*depth=0"),
        (lambda: layers.RandomizedReLU(0.5, 0.2), "at least `lower`, 0.5.*upper=0.2"),
    ],
)
def test_errors_state_the_rule_and_the_value(make, message):
    with pytest.raises(ValueError, match=message) as raised:
        make()(noise(1, 6, 6, 2))
    assert isinstance(raised.value, KcnnError)


@pytest.mark.parametrize("shape", [(2, 3), (1, 2, 2, 2, 2, 2), (1, 4, None)])
def test_refuses_an_input_without_spatial_axes_or_channels(shape):
    with pytest.raises(ValueError, match="1 to 3 spatial axes and a known number of channels"):
        layers.MixedPooling().build(shape)
