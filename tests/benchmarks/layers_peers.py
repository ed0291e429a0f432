"""The usual ways to write kcnn's layers in TensorFlow, and Keras's nearest built-ins."""

import math

import keras
import numpy as np
import tensorflow as tf
from keras import ops


def built_in(name, rank, *arguments, **options):
    return getattr(keras.layers, f"{name}{rank}D")(*arguments, **options)


class MaxPlusAverage(keras.Layer):
    """Without even the mixing weight."""

    def __init__(self, size, stride):
        super().__init__()
        self.window = size, stride

    def call(self, x):
        return ops.max_pool(x, *self.window) + ops.average_pool(x, *self.window)


class PatchSampling(keras.Layer):
    def __init__(self, size, stride):
        super().__init__()
        self.size, self.stride = size, stride

    def call(self, x, training=False):
        rank, channels = x.shape.rank - 2, x.shape[-1]
        size, stride = (
            [1] * (1 + (rank == 1)) + [n] * rank + [1] for n in (self.size, self.stride)
        )
        if rank == 3:
            patches = tf.extract_volume_patches(x, size, stride, "VALID")
        else:
            images = x[:, None] if rank == 1 else x
            patches = tf.image.extract_patches(images, size, stride, [1] * 4, "VALID")
        shape = (-1, *patches.shape[-1 - rank : -1], channels)
        cells = tf.reshape(patches, (-1, self.size**rank, channels))
        if not training:
            total = tf.reduce_sum(cells, 1)
            return tf.reshape(tf.math.divide_no_nan(tf.reduce_sum(cells * cells, 1), total), shape)
        cells = tf.reshape(tf.transpose(cells, (0, 2, 1)), (-1, self.size**rank))
        drawn = tf.random.categorical(tf.math.log(tf.cast(cells, "float32") + 1e-12), 1)
        return tf.reshape(tf.gather(cells, drawn, batch_dims=1), shape)


class FourierCrop(keras.Layer):
    def call(self, x):
        rank, sizes = x.shape.rank - 2, [size // 2 for size in x.shape[1:-1]]
        planes = tf.transpose(tf.cast(x, "float32"), (0, rank + 1, *range(1, rank + 1)))
        if rank == 3:  # rfft3d has no gradient.
            spectrum = tf.signal.fft3d(tf.cast(planes, "complex64"))
        else:
            spectrum = (tf.signal.rfft, tf.signal.rfft2d)[rank - 1](planes)
            spectrum = spectrum[..., : sizes[-1] // 2 + 1]
        for axis, size in enumerate(sizes if rank == 3 else sizes[:-1], 2):
            low, _, high = tf.split(spectrum, [size - size // 2, -1, size // 2], axis)
            spectrum = tf.concat([low, high], axis)
        if rank == 3:
            planes = tf.math.real(tf.signal.ifft3d(spectrum))
        else:
            planes = (tf.signal.irfft, tf.signal.irfft2d)[rank - 1](spectrum, sizes)
        return tf.cast(tf.transpose(planes / 2**rank, (0, *range(2, rank + 2), 1)), x.dtype)


class MaskedConvolutions(keras.Layer):
    def __init__(self, rank, filters, tile):
        super().__init__()
        self.tile = (tile,) * rank
        self.convolutions = [
            built_in("Conv", rank, filters, 3, padding="same", use_bias=False)
            for _ in range(math.prod(self.tile))
        ]

    def build(self, shape):
        for convolution in self.convolutions:
            convolution.build(shape)

    def call(self, x):
        masked = []
        for phase, convolution in zip(np.ndindex(self.tile), self.convolutions, strict=True):
            mask = np.zeros((*x.shape[1:-1], 1))
            mask[tuple(slice(p, None, t) for p, t in zip(phase, self.tile, strict=True))] = 1
            masked.append(convolution(x) * tf.constant(mask, x.dtype))
        return tf.add_n(masked)
