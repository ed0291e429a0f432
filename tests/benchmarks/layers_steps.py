"""One layer's share of a training or inference step, as a function that waits for its result."""

import keras
from keras import ops

from kcnn import layers

if keras.backend.backend() == "jax":
    import jax
else:
    import tensorflow as tf

    tf.get_logger().setLevel("ERROR")


class Stem(keras.Layer):
    """Stands for the layers before: it asks for the input's gradient, and costs nothing."""

    def build(self, shape):
        self.weight = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        @tf.custom_gradient
        def attach(weight):
            return x, lambda upstream: tf.reshape(upstream, [-1])[0]

        return attach(tf.convert_to_tensor(self.weight))


class Probe(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        """Stands for the layers after: a loss whose gradient is the target, and costs nothing."""

        @tf.custom_gradient
        def loss(output):
            with tf.control_dependencies([output]):  # As in a network, the backward pass waits.
                gradient = tf.identity(y)
            return tf.reshape(output, [-1])[0], lambda _: gradient

        return loss(y_pred)


def upstream_for(layer, x):
    y = layer(keras.Input(batch_shape=x.shape, dtype=x.dtype))
    return keras.random.normal(y.shape, dtype=y.dtype)


def tensorflow_step(layer, x, training):
    """Keras's own `train_step`, or `predict_step`, on a model that is little but this layer."""
    model = Probe([Stem(), layer])
    with layers.plain_ops():  # Leaves all the compiling to the first timed call.
        batch = x, upstream_for(layer, x)
        model.build(x.shape)
    if not training:
        predict = tf.function(model.predict_step)
        return lambda: (predict(x), tf.test.experimental.sync_devices())
    model.compile(keras.optimizers.SGD(1e-9), jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    step = tf.function(model.train_step)
    return lambda: (step(batch), tf.test.experimental.sync_devices())


def jax_step(layer, x, training):
    """One compiled program, as Keras's step is. It returns all, or XLA would drop the work."""
    with layers.plain_ops():
        upstream = upstream_for(layer, x)
    weights = [ops.convert_to_tensor(v) for v in layer.trainable_variables]
    state = [ops.convert_to_tensor(v) for v in layer.non_trainable_variables]

    @jax.jit
    def step(weights, state, x, upstream):
        def call(weights, x):
            return layer.stateless_call(weights, state, x, training=training)[0]

        if not training:
            return call(weights, x)
        y, pull_back = jax.vjp(call, weights, x)
        y, upstream = jax.lax.optimization_barrier((y, upstream))  # The backward pass waits.
        return y, pull_back(upstream)

    return lambda: jax.block_until_ready(step(weights, state, x, upstream))


make_step = jax_step if keras.backend.backend() == "jax" else tensorflow_step
