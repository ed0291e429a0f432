import keras
import numpy as np
import pytest

from kcnn import layers
from kcnn.errors import RecipeError
from kcnn.models import ConvNet
from kcnn.models.anatomy import dissect
from kcnn.models.slots import ACTIVATIONS, CONVOLUTIONS, POOLINGS
from tests.models.samples import SHAPES, build, cells_seen, up_to, without_gradient

SLOTS = [
    [list(names)[at % len(names)] for names in (CONVOLUTIONS, POOLINGS, ACTIVATIONS)]
    for at in range(max(map(len, (CONVOLUTIONS, POOLINGS, ACTIVATIONS))))
]


@pytest.mark.parametrize("rank", SHAPES)
@pytest.mark.parametrize(("conv", "pooling", "activation"), SLOTS)
def test_every_slot_builds_and_every_weight_gets_a_gradient(rank, conv, pooling, activation):
    network = ConvNet(filters=6, conv=conv, pooling=pooling, activation=activation, dense=8)
    model = build(network, SHAPES[rank])
    assert model.get_layer("block1_pool").output.shape[1] == SHAPES[rank][0] // 2
    assert without_gradient(model) == []


@pytest.mark.parametrize("head", ["flatten", "average", "max", "last"])
@pytest.mark.parametrize("stem", ["whitening", "edges", "gabor"])
def test_a_stem_is_frozen_under_any_head(stem, head):
    model = build(ConvNet(filters=4, stem=stem, head=head), SHAPES[2])
    assert model.get_layer("stem").kernel.numpy().any()
    assert not model.get_layer("stem").trainable_weights
    assert model.output_shape == (None, 3)


@pytest.mark.parametrize(
    ("rank", "options"),
    [
        (1, {"pooling": "max", "dilation": (1, 3)}),
        (1, {"pooling": "blur", "conv": "tiled", "stem": "edges"}),
        (1, {"pooling": "stochastic", "conv": "separable", "kernel_size": 4}),
        (2, {"pooling": "mixed", "conv": "mlp"}),
        (3, {"pooling": "average", "conv": "spectral"}),
    ],
)
def test_causal_padding_lets_no_future_input_through(rank, options):
    shape = (17, *SHAPES[rank][1:])  # strides of 2 and 2 land on step 16, so none is added
    model = build(ConvNet(filters=(4, 4), padding="causal", activation="tanh", **options), shape)
    features, x = up_to(model, "block2_pool"), np.random.default_rng(0).normal(size=(2, *shape))
    before = features(x).numpy()
    x[:, 9:] += 5
    after = features(x).numpy()
    np.testing.assert_allclose(after[:, :3], before[:, :3], atol=1e-6)  # steps 0, 4 and 8
    assert np.abs(after[:, 3] - before[:, 3]).max() > 1e-3


@pytest.mark.parametrize("length", [12, 13, 14, 15])
@pytest.mark.parametrize(
    "options", [{"pooling": "average"}, {"strides": (3, 2), "pooling": None}, {"pool_size": (2, 3)}]
)
def test_the_last_step_reaches_the_head(length, options):
    network = ConvNet(filters=(4, 4), padding="causal", head="last", activation="tanh", **options)
    assert cells_seen(up_to(build(network, (length, 1)), "head"), lambda y: y)[-1]


def test_shrinking_to_nothing_is_refused_with_the_block_and_sizes():
    with pytest.raises(RecipeError, match=r"block2_conv1: it receives 4×3 and needs at least 5"):
        build(ConvNet(filters=(4, 4), kernel_size=5, padding="valid"), (12, 10, 1))
    with pytest.raises(RecipeError, match=r"block4_pool: it receives 1×1 and needs at least 2"):
        build(ConvNet(filters=(4, 4, 4, 4)), (12, 10, 1))


def first_convolution(shape, **options):
    model = build(ConvNet(padding="valid", pooling=None, head="average", **options), shape)
    return {facts.name: facts for facts in dissect(model)}


def test_known_answers():
    small = first_convolution((3, 4, 1), filters=1, kernel_size=2)["block1_conv1"]
    assert small.output_shape == (2, 3, 1)
    assert small.flops == 2 * 6 * 4
    large = first_convolution((96, 96, 1), filters=400, kernel_size=8)["block1_conv1"]
    assert large.output_shape == (89, 89, 400)
    assert np.prod(large.output_shape) == 3_168_400
    assert first_convolution((9, 1), filters=1, depth=2)["block1_conv2"].receptive_field == (5,)
    lenet = first_convolution((32, 32, 1), filters=6, kernel_size=5, batchnorm=False)
    assert lenet["block1_conv1"].parameters == 156


class Halving(keras.layers.Layer):
    def __init__(self, pool_size, gain=1.0, **kwargs):
        super().__init__(**kwargs)
        self.pool_size, self.gain = pool_size, gain

    def call(self, x):
        return self.gain * x[:, :: self.pool_size]


def test_a_users_class_fills_a_slot():
    network = ConvNet(
        filters=4,
        conv=layers.SeparableConv,
        pooling=Halving,
        pooling_options={"gain": 3.0},
        activation=keras.layers.ELU,
    )
    model, x = build(network, SHAPES[1]), np.ones((1, *SHAPES[1]))
    activated = up_to(model, "block1_activation1")(x)
    np.testing.assert_allclose(up_to(model, "block1_pool")(x), 3 * activated[:, ::2])
    assert without_gradient(model) == []
    assert ConvNet.model_validate_json(network.model_dump_json()).pooling is Halving


class Bare(keras.Layer):
    """A convolution that keeps none of Keras's attributes."""

    def __init__(self, filters, kernel_size, padding, use_bias, **options):
        super().__init__(**options)
        self.inner = keras.layers.Conv2D(filters, kernel_size, padding=padding, use_bias=use_bias)

    def call(self, x):
        return self.inner(x)


def test_a_users_convolution_starts_as_the_identity_too():
    model = build(ConvNet(filters=2, conv=Bare, initializer="identity"), SHAPES[2])
    x = np.random.default_rng(0).random((1, *SHAPES[2]))
    before, after = (up_to(model, name)(x) for name in ("normalise", "block1_conv1"))
    np.testing.assert_allclose(after, before, atol=1e-6)


def test_a_class_that_refuses_its_arguments_is_a_mistake_in_the_recipe():
    with pytest.raises(RecipeError, match=r"Cannot build block1_pool.*gian"):
        build(ConvNet(pooling=Halving, pooling_options={"gian": 3}), SHAPES[1])


def test_penalties_reach_every_kernel():
    model = build(ConvNet(filters=(3, 4), conv="mlp", dense=5, l1=0.1, l2=0.2), SHAPES[2])
    kernels = [weight.numpy() for weight in model.weights if "kernel" in weight.name]
    expected = sum(0.1 * np.abs(kernel).sum() + 0.2 * np.square(kernel).sum() for kernel in kernels)
    assert float(sum(model.losses)) == pytest.approx(expected, rel=1e-5)
