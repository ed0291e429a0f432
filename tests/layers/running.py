"""Calls a layer on any backend, with NumPy arrays in and out."""

import keras
import numpy as np
import pytest
from keras import ops

from kcnn.layers.fusion import as_program, pull_back
from kcnn.testing import as_function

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
    return np.asarray(ops.convert_to_numpy(tensor), "float32")


def _pure(layer, x, training):
    if not layer.built:
        layer.build(x.shape)
    return as_function(layer, x, training)


def run(layer, x, training=False):
    """The output. The layer's random state does not advance."""
    function, values = _pure(layer, x, training)
    return to_numpy(as_program(function)(*values))


def run_both_ways(layer, x, upstream=None, training=True):
    """The output, then the gradients of the input and of each weight."""
    function, values = _pure(layer, x, training)
    if upstream is None:
        upstream = noise(*layer.compute_output_shape(x.shape))

    def both_ways(upstream, *values):
        y = function(*values)
        return [y, *pull_back(function, values, ops.cast(upstream, y.dtype))]

    return [to_numpy(result) for result in as_program(both_ways)(upstream, *values)]


def run_twice_backwards(layer, x):
    """The gradients of a penalty on the gradients, as in a Wasserstein GAN."""
    function, values = _pure(layer, x, True)
    upstream = ops.array(noise(*layer.compute_output_shape(x.shape)))

    def penalty(*values):
        gradients = pull_back(lambda *v: ops.tanh(function(*v)), values, upstream)
        return sum(ops.sum(ops.square(gradient)) for gradient in gradients)

    results = as_program(lambda *v: pull_back(penalty, v, ops.ones(())))(*values)
    return [to_numpy(result) for result in results]


def assert_close(found, wanted, tolerance=1e-4):
    assert found.shape == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, atol=tolerance * max(np.abs(wanted).max(), 1e-2))
