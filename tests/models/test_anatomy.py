import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kcnn
from kcnn import models
from kcnn.models.anatomy import dissect
from tests.models.samples import build, cells_seen, up_to

# With these, every cell that a position sees has a gradient.
SMOOTH = {"activation": "tanh", "batchnorm": False}


def compare_fields(model, name):
    """The receptive field as described, and as the extent of the middle output's gradient."""
    (described,) = (facts.receptive_field for facts in dissect(model) if facts.name == name)
    seen = cells_seen(up_to(model, name), lambda y: y[:, *(size // 2 for size in y.shape[1:-1])])
    return described, tuple(np.ptp(np.argwhere(seen), axis=0) + 1)


@settings(max_examples=12)
@given(
    sizes=st.tuples(st.integers(1, 4), st.integers(2, 4)),
    strides=st.tuples(st.integers(1, 2), st.integers(1, 2)),
    dilation=st.tuples(st.integers(1, 2), st.integers(1, 3)),
    pooling=st.sampled_from(["average", "blur", "subsample", "sum", None]),
    padding=st.sampled_from(["same", "valid", "causal"]),
)
def test_fields_of_a_chain_are_as_measured(sizes, strides, dilation, pooling, padding):
    options = {"kernel_size": sizes, "strides": strides, "dilation": dilation, "padding": padding}
    model = build(models.ConvNet(filters=(2, 2), pooling=pooling, **options, **SMOOTH), (160, 1))
    described, measured = compare_fields(model, "block2_pool" if pooling else "block2_conv1")
    assert described == measured


@pytest.mark.parametrize(
    ("architecture", "shape", "name"),
    [
        (models.ResNet(layers=8, width=0.2, **SMOOTH), (40, 36, 1), "stage3_block1_add"),
        (models.ResNet(layers=8, width=0.2, **SMOOTH), (50, 1), "stage2_block1_shortcut_conv"),
        (models.ResNet(layers=8, padding="valid", **SMOOTH), (50, 1), "stage2_block1_add"),
        (models.ResNet(layers=8, padding="causal", **SMOOTH), (100, 1), "stage3_block1_add"),
        (models.TCN(channels=3, levels=3, **SMOOTH), (80, 2), "level3_add"),
        (models.InceptionTime(modules=3, kernel_sizes=(8, 3), **SMOOTH), (64, 2), "module3_add"),
        (models.FCN(width=0.05, **SMOOTH), (40, 5, 1), "block3_conv"),
        (models.LSTM(units=3), (6, 2), "recurrent1"),
        (models.ConvNet(filters=2, pooling="spectral", **SMOOTH), (15, 1), "block1_pool"),
    ],
)
def test_fields_of_other_graphs_are_as_measured(architecture, shape, name):
    described, measured = compare_fields(build(architecture, shape), name)
    assert described == measured


def test_branches_that_look_different_ways_add_up():
    x = keras.Input((30, 1))
    back = keras.layers.Conv1D(1, 5, padding="causal")(x)
    around = keras.layers.Conv1D(1, 5, padding="same")(x)
    model = keras.Model(x, keras.layers.Add(name="both")([back, around]))
    assert compare_fields(model, "both") == ((7,), (7,))


def test_nested_and_shared_layers_are_counted_once():
    shared = keras.layers.Conv2D(2, 3, name="shared")
    inner = keras.Sequential([keras.Input((9, 9, 2)), shared, keras.layers.ReLU(name="relu")])
    x = keras.Input((9, 9, 2))
    model = keras.Model(x, shared(inner(x)))
    found = [(facts.name, facts.parameters, facts.receptive_field) for facts in dissect(model)]
    assert found == [("shared", 38, (3, 3)), ("relu", 0, (3, 3)), ("shared", 0, (5, 5))]
    assert [facts.name for facts in dissect(inner)] == ["shared", "relu"]


def test_no_field_is_given_past_a_block_that_hides_its_convolutions():
    block = keras.layers.Pipeline([keras.layers.Conv2D(2, 5)])
    stack = [keras.layers.Conv2D(2, 3), block, keras.layers.ReLU()]
    model = keras.Sequential([keras.Input((12, 12, 1)), *stack])
    assert [facts.receptive_field for facts in dissect(model)] == [(3, 3), None, None]


def test_a_series_folded_into_an_image_counts_as_seen_whole():
    folded = [keras.layers.Reshape((4, 3, 1)), keras.layers.Conv2D(1, 2), keras.layers.Flatten()]
    model = keras.Sequential([keras.Input((12, 1)), *folded])
    assert [facts.receptive_field for facts in dissect(model)] == [(12,)] * 3


def test_a_recurrent_layer_costs_its_kernels_at_every_step():
    facts = {it.name: it for it in dissect(build(models.LSTM(units=5), (7, 2)))}
    assert facts["recurrent1"].flops == 2 * 7 * 4 * 5 * (2 + 5)


def test_describe_suggests_transfer_for_few_photographs_only():
    rng = np.random.default_rng(0)
    photographs = rng.integers(256, size=(40, 32, 32, 3), dtype="uint8"), np.arange(40) % 2
    assert "model=pretrained" in repr(kcnn.describe(photographs))
    description = kcnn.describe("digits", {"model": "lenet", "model.pooling": "max"})
    assert not description.advice
    assert "lenet pooling=max" in repr(description)
