"""Topographic ICA, which starts tiled convolutions without labels (Le, Ngiam et al. 2010).

A layer's filters are kept orthonormal on whitened patches, and turned so that the energy pooled
over neighbouring outputs is sparse. Neighbours come to respond together, so a tile's kernels
become variants of one feature.
"""

import math
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from numpy.lib.stride_tricks import sliding_window_view

from kcnn.layers.geometry import span
from kcnn.training.kernels import forward

EPOCHS = 2
_BATCH_SIZE = 32
_MOST_SAMPLES = 1024
_PATCHES = 20_000
_NEIGHBOURHOOD = 3
_FIRST_STEP = 0.3  # against the filters' own norm; it falls to zero


def pool_energy(responses: tf.Tensor) -> tf.Tensor:
    """The objective: the mean over pooling units of the root of their neighbourhood's energy."""
    window = [min(_NEIGHBOURHOOD, size) for size in responses.shape[1:-1]]
    energy = tf.nn.avg_pool(tf.square(responses), window, 1, "VALID")
    return tf.reduce_mean(tf.sqrt(energy + 1e-8))


def separate_components(
    model: keras.Model, samples: np.ndarray, epochs: int, rng: np.random.Generator
) -> dict[str, float]:
    """Trains each convolution in turn on what the ones below give. Returns their objectives."""
    samples = samples[:_MOST_SAMPLES]
    batches = np.array_split(samples, max(1, len(samples) // _BATCH_SIZE))
    start, objectives = model.get_layer("normalise").output, {}
    for layer in model.layers:
        if hasattr(layer, "kernel_size") and layer.trainable:
            inputs = samples
            if layer.input is not start:
                # As in training, since the normalisation layers have no statistics yet.
                below = keras.Model(start, layer.input)
                inputs = np.concatenate([forward(below, tf.constant(x), True) for x in batches])
            centred = inputs - inputs.mean(axis=tuple(range(inputs.ndim - 1)))
            objectives[layer.name] = _train(layer, centred, epochs, rng)
    return objectives


def _train(layer: keras.Layer, inputs: np.ndarray, epochs: int, rng: np.random.Generator) -> float:
    first = layer.kernel.numpy()
    whitening = whiten_patches(layer, inputs, rng)
    # One matrix for each place in the tile, from the whitened patch to the filters.
    directions = whitening / np.linalg.norm(whitening, axis=0)
    filters = _orthonormalise(directions.T @ first.reshape(-1, len(whitening), first.shape[-1]))

    @tf.function(autograph=False)
    def measure(x: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        layer.kernel.assign(tf.reshape(kernel, first.shape))
        with tf.GradientTape() as tape:
            objective = pool_energy(layer(x))
        return objective, tf.reshape(tape.gradient(objective, layer.kernel.value), kernel.shape)

    size = min(_BATCH_SIZE, len(inputs))
    steps = epochs * max(len(inputs) // size, 16)
    objectives = []
    for step in range(steps):
        objective, gradient = measure(inputs[rng.choice(len(inputs), size)], whitening @ filters)
        objectives.append(float(objective))
        descent = _along_constraint(whitening.T @ gradient.numpy(), filters)
        length = _FIRST_STEP * (1 - step / steps) * np.linalg.norm(filters)
        filters = _orthonormalise(filters - length * descent / (np.linalg.norm(descent) + 1e-12))
    kernel = (whitening @ filters).reshape(first.shape)
    # At the size of the initializer's weights, which the learning rate is chosen for.
    layer.kernel.assign(kernel * np.linalg.norm(first) / np.linalg.norm(kernel))
    return float(np.mean(objectives[-8:]))


def whiten_patches(layer: keras.Layer, inputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """(cells × channels, directions): the patches' strongest directions, at unit variance.

    There are no more of them than filters, or the sparsest filters would be those that see noise.
    """
    spans = list(map(span, layer.kernel_size, layer.dilation_rate))
    short = [(0, max(0, it - size)) for it, size in zip(spans, inputs.shape[1:-1], strict=True)]
    views = sliding_window_view(
        np.pad(inputs, [(0, 0), *short, (0, 0)]), (1, *spans, inputs.shape[-1])
    )
    places = views.shape[: inputs.ndim]
    chosen = np.unravel_index(rng.integers(math.prod(places), size=_PATCHES), places)
    taps: tuple[Any, ...] = (..., *(slice(None, None, rate) for rate in (*layer.dilation_rate, 1)))
    patches = views[taps][chosen].reshape(_PATCHES, -1)
    variances, directions = np.linalg.eigh(patches.T @ patches / _PATCHES)
    count = np.clip(np.sum(variances > 1e-4 * variances[-1]), 1, layer.filters)
    return directions[:, -count:] / np.sqrt(variances[-count:].clip(1e-12))


def _along_constraint(gradient: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """The part of the gradient that orthonormalising would not take back."""
    overlap = gradient @ filters.mT
    return gradient - (overlap + overlap.mT) / 2 @ filters


def _orthonormalise(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return left @ right
