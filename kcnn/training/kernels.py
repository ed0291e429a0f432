"""Runs a Keras model's own graph and weights through faster operations than Keras would use.

The model stays as it is, made of stock layers, so what is saved runs anywhere.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import keras
import tensorflow as tf

from kcnn.internals import run_graph
from kcnn.layers.fusion import fuse, with_gradient, worth_fusing
from kcnn.layers.noise import draw_key, uniform
from kcnn.training.convolutions import convolve
from kcnn.training.wide_kernels import convolve_in_pieces

_VECTOR = 16
_MAX_POOLING = (keras.layers.MaxPooling1D, keras.layers.MaxPooling2D, keras.layers.MaxPooling3D)


@dataclass
class _Rectified:
    """A ReLU that is put off: after max pooling it gives the same values for a part of the work."""

    before: tf.Tensor

    def value(self) -> tf.Tensor:
        return tf.nn.relu(self.before)


def forward(
    model: keras.Model,
    x: tf.Tensor,
    training: bool,
    dropout_rates: Mapping[str, tf.Tensor] | None = None,
) -> tf.Tensor:
    """`model(x, training=training)`, with these dropout rates by layer name."""

    def run(operation: Any) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            first = arguments[0] if arguments else None
            if isinstance(first, _Rectified) and type(operation) in _MAX_POOLING:
                return replace(first, before=operation(first.before))
            arguments, options = keras.tree.map_structure(_settle, (arguments, options))
            if not isinstance(operation, keras.Layer):
                return operation(*arguments, **options)
            if isinstance(operation, keras.Function):
                return forward(operation, arguments[0], training)
            if training and is_plain_dropout(operation) and dropout_rates:
                return _drop(operation, arguments[0], dropout_rates[operation.name])
            if kernel := _KERNELS.get(type(operation)):
                return kernel(operation, arguments[0], training)
            return operation(*arguments, **options | {"training": training})

        return call

    return keras.tree.map_structure(_settle, run_graph(model, x, run))


def is_plain_dropout(layer: keras.Layer) -> bool:
    return type(layer) is keras.layers.Dropout and layer.rate > 0 and layer.noise_shape is None


def _settle(value: Any) -> Any:
    return value.value() if isinstance(value, _Rectified) else value


def _rectify(layer: keras.layers.ReLU, x: tf.Tensor, training: bool) -> Any:
    plain = layer.max_value is None and not layer.negative_slope and not layer.threshold
    return _Rectified(x) if plain else layer(x)


def _normalise(layer: keras.layers.BatchNormalization, x: tf.Tensor, training: bool) -> tf.Tensor:
    """One fused operation, where Keras has a chain of a dozen."""
    if layer.axis not in (-1, len(x.shape) - 1) or layer.renorm:
        return layer(x, training=training)
    channels = x.shape[-1]
    training = training and layer.trainable
    moving = layer.moving_mean.value, layer.moving_variance.value
    inputs = [
        x if len(x.shape) == 4 else tf.reshape(x, (x.shape[0], -1, 1, channels)),
        layer.gamma.value if layer.scale else tf.ones(channels),
        layer.beta.value if layer.center else tf.zeros(channels),
        *(() if training else moving),
    ]
    # In bfloat16, oneDNN is nine times slower unless the channels fill its vectors.
    extra = -channels % _VECTOR if x.dtype == tf.bfloat16 else 0
    if extra:
        inputs = [tf.concat([t, tf.ones((*t.shape[:-1], extra), t.dtype)], -1) for t in inputs]
    outputs = tf.compat.v1.nn.fused_batch_norm(*inputs, epsilon=layer.epsilon, is_training=training)
    y, *measured = [tf.split(t, [channels, extra], -1)[0] for t in outputs] if extra else outputs
    if training:
        count = x.shape.num_elements() // channels
        measured[1] *= max(count - 1, 1) / count  # Keras tracks the variance without correction
        for average, value in zip(moving, measured, strict=True):
            average.assign_sub((1 - layer.momentum) * (average - tf.stop_gradient(value)))
    return y if len(x.shape) == 4 else tf.reshape(y, x.shape)


def _drop(layer: keras.layers.Dropout, x: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    key = draw_key(layer.seed_generator)
    if not worth_fusing(x):
        return _mask(None, x, key, rate)
    # The mask is computed again for the gradient, which is quicker than storing it.
    return with_gradient(
        lambda x, *rest: (fuse(_mask, None, x, *rest), *rest),
        lambda upstream, *rest: (fuse(_mask, None, upstream, *rest), None, None),
        x,
        key,
        rate,
    )


def _mask(_: None, x: tf.Tensor, key: tf.Tensor, rate: tf.Tensor) -> tf.Tensor:
    gain = tf.where(uniform(x.shape, key) >= rate, 1 / (1 - rate), 0.0)
    return x * tf.cast(gain, x.dtype)


def _activate(layer: keras.layers.Activation, x: tf.Tensor, training: bool) -> tf.Tensor:
    # The others are one operation already.
    if layer.activation in (keras.activations.gelu, keras.activations.silu):
        return _in_one_pass(layer.activation, x)
    return layer(x)


def _leak(layer: keras.layers.PReLU, x: tf.Tensor, training: bool) -> tf.Tensor:
    return _in_one_pass(_parametric_relu, x, tf.cast(layer.alpha.value, x.dtype))


def _parametric_relu(x: tf.Tensor, slope: tf.Tensor) -> tf.Tensor:
    return tf.where(x > 0, x, slope * x)


def _in_one_pass(function: Callable[..., tf.Tensor], *tensors: tf.Tensor) -> tf.Tensor:
    """An element-wise function and its gradient, each compiled into one loop."""
    if not worth_fusing(tensors[0]):
        return function(*tensors)
    return with_gradient(
        lambda *inputs: (fuse(_call, function, *inputs), *inputs),
        lambda *inputs: fuse(_differentiate, function, *inputs),
        *tensors,
    )


def _call(function: Callable[..., tf.Tensor], *tensors: tf.Tensor) -> tf.Tensor:
    return function(*tensors)


def _differentiate(
    function: Callable[..., tf.Tensor], upstream: tf.Tensor, *tensors: tf.Tensor
) -> Any:
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = function(*tensors)
    return tape.gradient(y, tensors, upstream)


_KERNELS: Mapping[type, Callable[[Any, tf.Tensor, bool], Any]] = {
    keras.layers.Activation: _activate,
    keras.layers.BatchNormalization: _normalise,
    keras.layers.Conv1D: convolve_in_pieces,
    keras.layers.Conv2D: convolve,
    keras.layers.PReLU: _leak,
    keras.layers.ReLU: _rectify,
}
