"""A 2-D convolution whose kernel's gradient is quick on small maps in bfloat16."""

import keras
import tensorflow as tf

from kcnn.layers.fusion import with_gradient

# oneDNN's own kernel gradient works along rows, and on short ones takes two to four times as
# long as the forward pass. Past these sizes it is the faster of the two.
_MOST_CELLS = 64
_FEWEST_CHANNELS = 32


def convolve(layer: keras.layers.Conv2D, x: tf.Tensor, training: bool) -> tf.Tensor:
    if not (training and layer.trainable and _suits(layer, x)):
        return layer(x)
    x, kernel = (tf.cast(values, tf.bfloat16) for values in (x, layer.kernel.value))
    y = with_gradient(_forward, _backward, x, kernel)
    if layer.use_bias:
        y = tf.nn.bias_add(y, tf.cast(layer.bias.value, y.dtype))
    return layer.activation(y)


def _suits(layer: keras.layers.Conv2D, x: tf.Tensor) -> bool:
    _, rows, columns, channels = x.shape
    plain = {*layer.strides, *layer.dilation_rate, layer.groups} == {1}
    return (
        plain
        and (layer.compute_dtype, layer.padding) == ("bfloat16", "same")
        and layer.data_format == "channels_last"
        and layer.activity_regularizer is None
        and rows * columns <= _MOST_CELLS
        and channels >= _FEWEST_CHANNELS
    )


def _forward(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, ...]:
    return tf.nn.conv2d(x, kernel, 1, "SAME"), x, kernel


def _backward(upstream: tf.Tensor, x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, ...]:
    to_x = tf.nn.conv2d_transpose(upstream, kernel, x.shape, 1, "SAME")
    # With the batch and the channels exchanged, the kernel's gradient is a forward convolution.
    padding = [[0, 0], *([(size - 1) // 2, size // 2] for size in kernel.shape[:2]), [0, 0]]
    exchanged = tf.transpose(x, (3, 1, 2, 0)), tf.transpose(upstream, (1, 2, 0, 3))
    return to_x, tf.transpose(tf.nn.conv2d(*exchanged, 1, padding), (1, 2, 0, 3))
