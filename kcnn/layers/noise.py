"""Uniform numbers as a hash of position and key, which fuses into the loop that uses them.

The backends' own generators write a tensor first, and cost more than the rest of a pooling layer.
"""

from collections.abc import Sequence

import keras
from keras import ops

from kcnn.layers.geometry import Size, Tensor

WORK = 16  # Unfused, a draw is this many passes over a tensor.
_BITS = 24  # As many as a float32 holds.


def draw_key(generator: keras.random.SeedGenerator) -> Tensor:
    """Two whole numbers, held as floats so that they pass through a custom gradient."""
    return ops.floor(keras.random.uniform((2,), 0, 2**_BITS, "float32", seed=generator))


def uniform(shape: Sequence[Size], key: Tensor) -> Tensor:
    """float32 values in [0, 1), the same for the same key."""
    key = ops.cast(key, "int32")
    # Starting from the key keeps compilers from folding the positions into a huge constant.
    position = key[0]
    for size in shape:
        position = ops.expand_dims(position, -1) * size + ops.arange(size, dtype="int32")
    bits = _scramble(position, 16) * 0x21F0AAAD + key[1]
    bits = _scramble(bits, 15) * 0x735A2D97
    return ops.cast(ops.bitwise_and(_scramble(bits, 15), 2**_BITS - 1), "float32") * 2.0**-_BITS


def _scramble(bits: Tensor, shift: int) -> Tensor:
    # The mask makes the shift a logical one: not every backend has unsigned integers.
    high = ops.bitwise_and(ops.right_shift(bits, shift), 2 ** (32 - shift) - 1)
    return ops.bitwise_xor(bits, high)
