"""The usual ways to write kcnn's layers on TensorFlow and on JAX, and Keras's nearest built-ins."""

import math

import keras
import numpy as np
from keras import ops

ON_JAX = keras.backend.backend() == "jax"
if ON_JAX:
    import jax.numpy as jnp
else:
    import tensorflow as tf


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
    """Extracts patches, draws from a categorical distribution, and gathers."""

    def __init__(self, size, stride):
        super().__init__()
        self.size, self.stride = size, stride
        self.seed_generator = keras.random.SeedGenerator()

    def call(self, x, training=False):
        cells = self.patches(x)
        if not training:
            return ops.divide_no_nan(ops.sum(cells * cells, -2), ops.sum(cells, -2))
        shape = (-1, *cells.shape[1:-2], x.shape[-1])
        cells = ops.reshape(ops.swapaxes(cells, -1, -2), (-1, cells.shape[-2]))
        logits = ops.log(ops.cast(cells, "float32") + 1e-12)
        if ON_JAX:
            drawn = keras.random.categorical(logits, 1, seed=self.seed_generator)
            return ops.reshape(ops.take_along_axis(cells, drawn, 1), shape)
        return tf.reshape(tf.gather(cells, tf.random.categorical(logits, 1), batch_dims=1), shape)

    def patches(self, x):
        """Shaped (batch, *outputs, cells, channels)."""
        rank = len(x.shape) - 2
        if ON_JAX:  # Its own patch extraction is a convolution, and slower than slices.
            ends = [n - self.size + 1 for n in x.shape[1:-1]]
            views = (
                [slice(i, i + end, self.stride) for i, end in zip(cell, ends, strict=True)]
                for cell in np.ndindex(*[self.size] * rank)
            )
            return ops.stack([x[:, *view] for view in views], -2)
        size, stride = (
            [1] * (1 + (rank == 1)) + [n] * rank + [1] for n in (self.size, self.stride)
        )
        if rank == 3:
            patches = tf.extract_volume_patches(x, size, stride, "VALID")
        else:
            images = x[:, None] if rank == 1 else x
            patches = tf.image.extract_patches(images, size, stride, [1] * 4, "VALID")
        outputs = patches.shape[-1 - rank : -1]
        return tf.reshape(patches, (-1, *outputs, self.size**rank, x.shape[-1]))


class FourierCrop(keras.Layer):
    """A real FFT, a crop and the inverse."""

    def call(self, x):
        rank, sizes = len(x.shape) - 2, [size // 2 for size in x.shape[1:-1]]
        planes = ops.moveaxis(ops.cast(x, "float32"), -1, 1)
        forward, inverse = self.transforms(sizes)
        spectrum = forward(planes)
        for axis, size in enumerate(sizes[:-1], 2):
            before = [slice(None)] * axis
            halves = spectrum[*before, : size - size // 2], spectrum[*before, -(size // 2) :]
            spectrum = jnp.concatenate(halves, axis) if ON_JAX else tf.concat(halves, axis)
        return ops.cast(ops.moveaxis(inverse(spectrum) / 2**rank, 1, -1), x.dtype)

    def transforms(self, sizes):
        """The transform, cropped along the last axis, and its inverse."""
        rank, kept = len(sizes), sizes[-1] // 2 + 1
        if ON_JAX:
            axes = tuple(range(-rank, 0))
            return (
                lambda planes: jnp.fft.rfftn(planes, axes=axes)[..., :kept],
                lambda spectrum: jnp.fft.irfftn(spectrum, sizes, axes),
            )
        if rank == 3:  # rfft3d has no gradient.
            return (
                lambda planes: tf.signal.fft3d(tf.cast(planes, "complex64"))[..., : sizes[-1]],
                lambda spectrum: tf.math.real(tf.signal.ifft3d(spectrum)),
            )
        return (
            lambda planes: (tf.signal.rfft, tf.signal.rfft2d)[rank - 1](planes)[..., :kept],
            lambda spectrum: (tf.signal.irfft, tf.signal.irfft2d)[rank - 1](spectrum, sizes),
        )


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
            masked.append(convolution(x) * ops.array(mask, x.dtype))
        return sum(masked) if ON_JAX else tf.add_n(masked)
