"""A 1-D convolution whose kernel's gradient stays quick however wide the kernel is."""

import keras
import tensorflow as tf

from kcnn.layers.geometry import pad_amounts, span

# With 15 taps or more, oneDNN's kernel gradient takes a hundred times as long.
_MOST_TAPS = 12


def convolve_in_pieces(layer: keras.layers.Conv1D, x: tf.Tensor, training: bool) -> tf.Tensor:
    """The sum of the convolutions with each piece of the kernel."""
    (size,), (stride,), (dilation,) = layer.kernel_size, layer.strides, layer.dilation_rate
    plain = layer.groups == 1 and layer.data_format == "channels_last"
    if not (training and plain and size > _MOST_TAPS) or layer.activity_regularizer:
        return layer(x)
    x, kernel = (tf.cast(values, layer.compute_dtype) for values in (x, layer.kernel.value))
    x = tf.pad(x, [(0, 0), pad_amounts(x.shape[1], size, stride, dilation, layer.padding), (0, 0)])
    starts = x.shape[1] - span(size, dilation)
    terms = []
    for first in range(0, size, _MOST_TAPS):
        piece, offset = kernel[first : first + _MOST_TAPS], first * dilation
        seen = x[:, offset : offset + starts + span(piece.shape[0], dilation)]
        terms.append(tf.nn.convolution(seen, piece, stride, "VALID", dilations=dilation))
    y = tf.add_n(terms)
    return layer.activation(y + tf.cast(layer.bias.value, y.dtype) if layer.use_bias else y)
