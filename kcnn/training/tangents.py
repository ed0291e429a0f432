"""Tangent propagation (Simard et al. 1991): the directions in which an output should not change."""

import numpy as np
import tensorflow as tf

# In cells. The derivative is taken over this step, which 16-bit arithmetic can still resolve.
STEP = 0.5


def draw_motion(rng: np.random.Generator, batch: int, rank: int) -> np.ndarray:
    """A random mixture of shifts, rotations and scaling for each sample: (batch, rank + 1, rank).

    The first rows multiply a cell's position, from -1 to 1, and the last row is added.
    """
    turns = np.triu(rng.standard_normal((batch, rank, rank)), 1)
    linear = turns - turns.transpose(0, 2, 1) + rng.standard_normal((batch, 1, 1)) * np.eye(rank)
    return np.concatenate([linear, rng.standard_normal((batch, 1, rank))], 1, dtype="float32")


def tangent(x: tf.Tensor, motion: tf.Tensor) -> tf.Tensor:
    """How fast each value of x changes as the motion sets in."""
    sizes = np.array(x.shape[1:-1])
    cells = np.moveaxis(np.indices(tuple(sizes)), 0, -1) - (sizes - 1) / 2
    places = np.concatenate([cells / (sizes.max() / 2), np.ones((*sizes, 1))], -1, dtype="float32")
    speeds = tf.einsum("pi,bij->jbp", places.reshape(-1, len(sizes) + 1), motion)
    change = 0.0
    for axis, size in enumerate(sizes, start=1):
        ahead, behind = (
            tf.gather(x, (np.arange(size) + step).clip(0, size - 1), axis=axis) for step in (1, -1)
        )
        change += (ahead - behind) / 2 * tf.reshape(speeds[axis - 1], (*x.shape[:-1], 1))
    return change
