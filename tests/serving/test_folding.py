import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import layers as stock

from kcnn import layers
from kcnn.internals import list_layers
from kcnn.serving.folding import fold
from tests.serving.projects import scramble

KERNELS = {
    "stock": lambda **options: stock.Conv1D(4, 2, **options),
    "dense": lambda **options: stock.Dense(4, **options),
    "depthwise": lambda **options: stock.DepthwiseConv1D(2, depth_multiplier=2, **options),
    "stock separable": lambda **options: stock.SeparableConv1D(4, 2, **options),
    "tiled": lambda **options: layers.TiledConv(4, 2, **options),
    "local": lambda **options: layers.LocallyConnected(4, 2, **options),
    "spectral": lambda **options: layers.SpectralConv(4, 2, **options),
    "mlp": lambda **options: layers.MLPConv(4, 2, **options),
    "separable": lambda **options: layers.SeparableConv(4, 2, **options),
}
X = np.random.default_rng(0).normal(size=(5, 9, 3)).astype("float32")


def fold_and_count(model):
    """Checks the answers, and counts the normalisations that are left in any form."""
    wanted = model(X)
    folded = fold(model)
    np.testing.assert_allclose(folded(X), wanted, atol=1e-5)
    np.testing.assert_array_equal(model(X), wanted)
    kinds = stock.BatchNormalization | stock.Rescaling
    return sum(isinstance(layer, kinds) for layer in list_layers(folded))


def chain(*steps):
    return scramble(keras.Sequential([keras.Input(X.shape[1:]), *steps]))


@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("make", KERNELS.values(), ids=KERNELS)
def test_every_kernel_absorbs_a_normalisation(make, use_bias):
    assert fold_and_count(chain(make(use_bias=use_bias), stock.BatchNormalization())) == 0


STEPS = [
    *KERNELS.values(),
    lambda: stock.Conv1D(4, 1, activation="tanh"),
    lambda: stock.MaxPooling1D(2, 1, "same"),
    lambda: layers.BlurPooling(3, 1, "causal"),
    lambda: layers.SumPooling(2, 1, "same"),
    lambda: layers.StochasticPooling(2, 1, "same"),
    lambda: stock.Dropout(0.5),
    *[stock.BatchNormalization] * 6,
    lambda: stock.BatchNormalization(scale=False, center=False),
    lambda: stock.BatchNormalization(axis=1),
]


@settings(max_examples=15)
@given(st.lists(st.sampled_from(STEPS), min_size=2, max_size=4))
def test_any_chain_keeps_its_answers(makers):
    steps = [make() for make in makers]
    given = sum(isinstance(step, stock.BatchNormalization) for step in steps)
    assert fold_and_count(chain(*steps)) <= given


def test_a_normalisation_crosses_max_pooling_unless_it_flips_a_sign():
    model = chain(stock.Conv1D(4, 2), stock.MaxPooling1D(), norm := stock.BatchNormalization())
    norm.gamma.assign([1, 2, -1, 3])
    assert fold_and_count(model) == 1
    norm.gamma.assign([1, 2, 0, 3])
    assert fold_and_count(model) == 0


def test_branches_shared_layers_and_inner_models():
    inputs = keras.Input(X.shape[1:])
    conv, norm = stock.Conv1D(3, 1), stock.BatchNormalization()
    inner = keras.Sequential([keras.Input(X.shape[1:]), stock.Dense(3), stock.BatchNormalization()])
    raw = conv(inputs)
    x = norm(conv(norm(raw) + raw))
    assert fold_and_count(scramble(keras.Model(inputs, inner(x) * inner(raw)))) == 0


def test_a_subclass_is_left_as_it_is():
    class Squared(stock.Conv1D):
        def call(self, x):
            return super().call(x) ** 2

    assert fold_and_count(chain(Squared(4, 2), stock.BatchNormalization())) == 1
