"""Calls a layer on any backend, with NumPy arrays in and out."""

import keras
import numpy as np
import pytest
from keras import ops

from kcnn.layers.fusion import pull_back

BACKEND = keras.backend.backend()
tensorflow_only = pytest.mark.skipif(BACKEND != "tensorflow", reason="about TensorFlow's graphs")


def noise(*shape, seed=0):
    return np.asarray(np.random.default_rng(seed).normal(size=shape), "float32")


def built(layer, x):
    """The layer, with weights in (0, 1) that are all different."""
    layer.build(x.shape)
    random = np.random.default_rng(1)
    layer.set_weights([random.uniform(size=weight.shape) for weight in layer.weights])
    return layer


def to_numpy(tensor):
    return ops.convert_to_numpy(ops.cast(tensor, "float32"))


def _evaluate(function, *arguments):
    if BACKEND == "jax":  # One program compiles sooner than each of its operations.
        import jax

        return jax.jit(lambda *values: function(*values))(*arguments)
    return function(*arguments)


def _pure(layer, x, training):
    if not layer.built:
        layer.build(x.shape)
    state = [(v, ops.array(v.numpy())) for v in layer.non_trainable_variables]

    def function(x, *weights):
        with keras.StatelessScope([*zip(layer.trainable_variables, weights, strict=True), *state]):
            return layer(x, training=training)

    return function, [ops.array(x), *(ops.array(v.numpy()) for v in layer.trainable_variables)]


def run(layer, x, training=False):
    """The output. The layer's random state does not advance."""
    function, values = _pure(layer, x, training)
    return to_numpy(_evaluate(function, *values))


def run_both_ways(layer, x, upstream=None, training=True):
    """The output, then the gradients of the input and of each weight."""
    function, values = _pure(layer, x, training)
    shape = layer.compute_output_shape(x.shape)
    upstream = ops.cast(noise(*shape) if upstream is None else upstream, layer.compute_dtype)
    results = _evaluate(lambda *v: [function(*v), *pull_back(function, v, upstream)], *values)
    return [to_numpy(result) for result in results]


def assert_close(found, wanted, tolerance=1e-4):
    assert found.shape == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, atol=tolerance * max(np.abs(wanted).max(), 1e-2))
