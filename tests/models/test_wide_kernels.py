import keras
import numpy as np
import pytest
import tensorflow as tf

from kcnn.training.wide_kernels import convolve_in_pieces


@pytest.mark.parametrize("padding", ["same", "valid", "causal"])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(40, 1, 1), (25, 3, 1), (14, 1, 2)])
def test_values_and_gradients_are_those_of_keras(size, stride, dilation, padding):
    layer = keras.layers.Conv1D(
        3, size, stride, padding, dilation_rate=dilation, activation="tanh", bias_initializer="ones"
    )
    x = tf.constant(np.random.default_rng(0).normal(size=(2, 47, 2)), "float32")
    found = []
    for convolve in layer, lambda x: convolve_in_pieces(layer, x, training=True):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = convolve(x)
        found.append([y, *tape.gradient(y, [x, *layer.weights])])
    for expected, actual in zip(*found, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4)
