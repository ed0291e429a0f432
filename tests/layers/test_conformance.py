import os
import subprocess
import sys

import keras
import numpy as np
import pytest
from keras import ops

from kcnn import layers
from kcnn.layers.fusion import with_gradient
from kcnn.testing import check_layer
from tests.layers.running import (
    BACKEND,
    assert_close,
    built,
    noise,
    run,
    run_both_ways,
    run_twice_backwards,
    tensorflow_only,
)

LINE, IMAGE, VOLUME = (2, 9, 3), (2, 7, 6, 3), (2, 4, 5, 4, 3)
OPTIONS = {"activation": "tanh", "kernel_regularizer": "l2", "kernel_constraint": "max_norm"}
EVERY_LAYER = {
    "max": (lambda: layers.MaxPooling(3, 2, "causal"), LINE),
    "average": (lambda: layers.AveragePooling(2, padding="same"), VOLUME),
    "sum": (lambda: layers.SumPooling(3, 1), LINE),
    "subsampling": (lambda: layers.Subsampling((2, 3)), IMAGE),
    "blur": (lambda: layers.BlurPooling(3, 2, "same"), LINE),
    "mixed": (lambda: layers.MixedPooling(mix=0.3), IMAGE),
    "gated": (lambda: layers.MixedPooling(3, 2, "same", mode="gated"), LINE),
    "random": (lambda: layers.MixedPooling(mode="random"), LINE),
    "stochastic": (lambda: layers.StochasticPooling(padding="same"), IMAGE),
    "spectral": (lambda: layers.SpectralPooling(1.5, frequency_dropout=0.9), IMAGE),
    "tiled": (lambda: layers.TiledConv(2, (2, 3), (2, 1), padding="causal", **OPTIONS), IMAGE),
    "local": (lambda: layers.LocallyConnected(2, 3, strides=2), LINE),
    "mlp": (lambda: layers.MLPConv(4, 2, depth=1, dilation_rate=2, activation="tanh"), LINE),
    "separable": (lambda: layers.SeparableConv(2, 2, depth_multiplier=2), VOLUME),
    "spectral-conv": (lambda: layers.SpectralConv(2, 3, padding="causal", **OPTIONS), LINE),
    "randomized-relu": (lambda: layers.RandomizedReLU(), LINE),
}
HEADLINE = ("mixed", "stochastic", "spectral", "tiled")
every_layer = pytest.mark.parametrize(("make", "shape"), EVERY_LAYER.values(), ids=EVERY_LAYER)


def test_no_public_layer_is_left_out():
    public = [getattr(layers, name) for name in layers.__all__]
    classes = {c for c in public if isinstance(c, type) and issubclass(c, keras.Layer)}
    assert {type(make()) for make, _ in EVERY_LAYER.values()} == classes


@pytest.mark.parametrize("name", EVERY_LAYER)
def test_conforms(name, fast_forms):
    # An eager step compiles each operation on JAX, so there only the headline layers take it.
    slow = BACKEND == "jax" and name not in HEADLINE
    make, shape = EVERY_LAYER[name]
    check_layer(make(), shape, skip=["execution"] if slow else [])


@pytest.mark.parametrize("name", HEADLINE if BACKEND == "jax" else EVERY_LAYER)
def test_plain_form_in_half_precision_equals_fast_form(name, fast_forms):
    make, shape = EVERY_LAYER[name]
    x = noise(*shape).round(1)
    layer = built(make(), x)
    wanted = run(layer, x)
    layer = built(type(layer).from_config(layer.get_config() | {"dtype": "mixed_bfloat16"}), x)
    with layers.plain_ops():
        assert_close(run(layer, x), wanted, 0.05)
        assert all(np.isfinite(result).all() for result in run_both_ways(layer, x))


@pytest.mark.parametrize("name", ["mixed", "gated", "tiled"])
def test_fast_forms_have_second_derivatives(name, fast_forms):
    make, shape = EVERY_LAYER[name]
    x = noise(*shape)
    layer = built(make(), x)
    layer.set_weights([weight / 8 for weight in layer.get_weights()])
    fast = run_twice_backwards(layer, x)
    with layers.plain_ops():
        for found, wanted in zip(fast, run_twice_backwards(layer, x), strict=True):
            assert_close(found, wanted, 1e-3)


@pytest.mark.parametrize("name", ["gated", "stochastic"])
def test_fast_forms_have_gradients_at_inference(name, fast_forms):
    make, shape = EVERY_LAYER[name]
    x = noise(*shape)
    layer = built(make(), x)
    fast = run_both_ways(layer, x, training=False)
    with layers.plain_ops():
        for found, wanted in zip(fast, run_both_ways(layer, x, training=False), strict=True):
            assert_close(found, wanted)


@tensorflow_only
@pytest.mark.parametrize("name", ["average", "blur", "gated"])
def test_float64(name, form):
    make, shape = EVERY_LAYER[name]
    x, config = noise(*shape), make().get_config()
    wide, narrow = (type(make()).from_config(config | {"dtype": d}) for d in ("float64", "float32"))
    assert wide(x).dtype == "float64"
    assert_close(run_both_ways(wide, x)[1], run_both_ways(narrow, x)[1])


@tensorflow_only
@pytest.mark.parametrize("sizes_known", [False, True])
@every_layer
def test_unknown_sizes(make, shape, sizes_known, fast_forms):
    import tensorflow as tf

    layer, unknown = make(), (None, *(n if sizes_known else None for n in shape[1:-1]), shape[-1])
    if isinstance(layer, layers.LocallyConnected) and not sizes_known:
        with pytest.raises(ValueError, match="must be known"):
            layer.build(unknown)
        return
    assert layer(keras.Input(unknown[1:])).shape[1] is None or sizes_known

    def both_ways(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=True)
        return y, *tape.gradient(y, [x, *layer.trainable_weights], tf.ones_like(y))

    graph = tf.function(both_ways, input_signature=[tf.TensorSpec(unknown)], autograph=False)
    for grow in (0, 3):
        x = noise(*(known or size + grow for known, size in zip(unknown, shape, strict=True)))
        with layers.plain_ops():
            wanted = run_both_ways(layer, x, np.ones(layer.compute_output_shape(x.shape)))
        for found, value in zip(graph(x), wanted, strict=True):
            assert_close(found.numpy(), value)


def all_in_one_model():
    inputs = [keras.Input(shape[1:]) for _, shape in EVERY_LAYER.values()]
    outputs = [make()(x) for (make, _), x in zip(EVERY_LAYER.values(), inputs, strict=True)]
    return keras.Model(inputs, outputs), [noise(*shape) for _, shape in EVERY_LAYER.values()]


def test_reloads_in_a_fresh_process_without_mlflow(tmp_path):
    model, xs = all_in_one_model()
    model.save(tmp_path / "model.keras")
    np.savez(tmp_path / "x.npz", *xs)
    script = """
import sys, keras, numpy, kcnn.layers
model = keras.saving.load_model("model.keras")
numpy.savez("y.npz", *model.predict_on_batch(list(numpy.load("x.npz").values())))
assert "mlflow" not in sys.modules
"""
    environment = os.environ | {
        "KERAS_BACKEND": keras.backend.backend(),
        "PYTHONPATH": os.pathsep.join(sys.path),
    }
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    with np.load(tmp_path / "y.npz") as saved:
        for found, wanted in zip(saved.values(), model.predict_on_batch(xs), strict=True):
            assert_close(found, wanted, 2e-3)


@tensorflow_only
def test_plain_ops_trace_to_exportable_operations(fast_forms):
    import tensorflow as tf

    model, xs = all_in_one_model()
    with layers.plain_ops():
        graph = tf.function(model, autograph=False).get_concrete_function(xs).graph
    kinds = {operation.type for operation in graph.get_operations()}
    assert "BatchMatMulV2" in kinds
    assert "PadV2" not in kinds  # Padding with -inf cannot be quantised.
    assert not [k for k in kinds if any(w in k for w in ("FFT", "Call", "While", "IdentityN"))]


class Doubling(keras.Layer):
    def call(self, x, training=False):
        return 2 * x


class LosesAnOption(Doubling):
    def __init__(self, factor=1.0, **kwargs):
        super().__init__(**kwargs)
        self.factor = factor

    def get_config(self):
        return {}


class WrongShape(Doubling):
    def compute_output_shape(self, shape):
        return (*shape[:-1], 1)


class AlwaysRandom(Doubling):
    def call(self, x, training=False):
        return x * float(np.random.default_rng().uniform())


class FrozenDraw(Doubling):
    def call(self, x, training=False):
        return x * float(np.random.default_rng().uniform()) if training else x


class WrongGradient(Doubling):
    def call(self, x, training=False):
        return with_gradient(lambda x: (2 * x,), lambda upstream: (2.1 * upstream,), x)


class DividesByZero(Doubling):
    def call(self, x, training=False):
        return x * ops.abs(x) / ops.abs(x)


class UnsavedWeight(Doubling):
    def build(self, shape):
        self.factor = np.random.default_rng().uniform(size=shape[-1]).astype("float32")

    def call(self, x, training=False):
        return ops.multiply(x, self.factor)


class IgnoresFormat(layers.Subsampling):
    def call(self, x, training=False):
        return x[:, :-1:2]


CHECKS = {
    "config",
    "shapes",
    "seeds",
    "saving",
    "gradients",
    "precision",
    "execution",
    "data_format",
}


@pytest.mark.parametrize(
    ("make", "check"),
    [
        (lambda: LosesAnOption(2.0), "config"),
        (WrongShape, "shapes"),
        (AlwaysRandom, "seeds"),
        (UnsavedWeight, "saving"),
        (WrongGradient, "gradients"),
        (DividesByZero, "precision"),
        (IgnoresFormat, "data_format"),
        pytest.param(FrozenDraw, "execution", marks=tensorflow_only),
    ],
)
def test_check_layer_catches(make, check):
    with pytest.raises(AssertionError, match=f"fails the '{check}' check"):
        check_layer(make(), LINE, skip=CHECKS - {check})


def test_check_layer_accepts_a_layer_from_elsewhere():
    check_layer(keras.layers.BatchNormalization(), LINE, skip=["saving"])
    with pytest.raises(ValueError, match="Received: skip='speed'"):
        check_layer(Doubling(), LINE, skip=["speed"])
