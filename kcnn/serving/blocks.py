"""A 3×3 convolution and its 2×2 max pooling as one compiled step, for inference on the CPU.

oneDNN's convolution already runs at the processor's limit, so a gain takes less arithmetic, or
less memory. Neither form here writes the full-sized feature map.
"""

import itertools
from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers as stock

from kcnn.serving.folding import Origin, is_linear, rebuild

# Between these, oneDNN's convolution is as fast.
_MOST_DIRECT_CHANNELS = 1
_FEWEST_WINOGRAD_CHANNELS = 64
_KERNEL_TRANSFORM = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2


def fuse_blocks(model: keras.Model) -> keras.Model:
    """`model` has its normalisation folded. A ReLU between the two moves behind the pooling."""
    origins: dict[keras.KerasTensor, Origin] = {}
    make_block = cache(_Block)

    def call(operation: Any, *arguments: Any, **options: Any) -> Any:
        x = arguments[0] if arguments else None
        origin = origins.get(x) if isinstance(x, keras.KerasTensor) else None
        if origin and _halves(operation):
            return origin.replay(make_block(origin.layer))
        y = operation(*arguments, **options)
        if _suits(operation):
            origins[y] = Origin(operation, x)
        elif origin and type(operation) is stock.ReLU and operation.threshold == 0:
            origins[y] = origin.extend(operation)
        return y

    return rebuild(model, call)


def _suits(conv: Any) -> bool:
    return (
        type(conv) is stock.Conv2D
        and (conv.kernel_size, conv.padding, conv.data_format) == ((3, 3), "same", "channels_last")
        and {*conv.strides, *conv.dilation_rate, conv.groups} == {1}
        and is_linear(conv)
        and not _MOST_DIRECT_CHANNELS < conv.kernel.shape[2] < _FEWEST_WINOGRAD_CHANNELS
    )


def _halves(pool: Any) -> bool:
    return (
        type(pool) is stock.MaxPooling2D
        and (pool.padding, pool.data_format) == ("valid", "channels_last")
        and {*pool.pool_size, *pool.strides} == {2}
    )


class _Block(keras.Layer):
    def __init__(self, conv: stock.Conv2D) -> None:
        super().__init__(name=f"{conv.name}_pooled")
        self.kernel = conv.kernel.numpy()
        self.bias = conv.bias.numpy() if conv.use_bias else 0.0

    def call(self, x: tf.Tensor) -> tf.Tensor:
        return tf.function(self._compute, jit_compile=True, autograph=False)(x)

    def _compute(self, x: tf.Tensor) -> tf.Tensor:
        _, rows, columns, _ = self.compute_output_shape(x.shape)
        x = tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
        # Each pooled cell depends on 4×4 inputs.
        cells = [
            [x[:, i : i + 2 * rows : 2, j : j + 2 * columns : 2] for j in range(4)]
            for i in range(4)
        ]
        form = _directly if x.shape[-1] <= _MOST_DIRECT_CHANNELS else _by_winograd
        largest = reduce(tf.maximum, form(cells, self.kernel)) + self.bias
        return tf.reshape(largest, (-1, rows, columns, self.kernel.shape[-1]))

    def compute_output_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return shape[0], shape[1] // 2, shape[2] // 2, self.kernel.shape[-1]


def _directly(cells: list[list[tf.Tensor]], kernel: np.ndarray) -> list[tf.Tensor]:
    """The four outputs of each window, from one channel."""
    return [
        sum(cells[down + i][across + j] * kernel[i, j, 0] for i, j in np.ndindex(3, 3))
        for down, across in np.ndindex(2, 2)
    ]


def _by_winograd(cells: list[list[tf.Tensor]], kernel: np.ndarray) -> list[tf.Tensor]:
    """The same from 16 matrix products in place of 36: F(2×2, 3×3) of Lavin and Gray 2016."""
    matrices = np.einsum("ai,ijcf,bj->abcf", _KERNEL_TRANSFORM, kernel, _KERNEL_TRANSFORM)
    spread = _along_both_axes(lambda a, b, c, d: (a - c, b + c, c - b, b - d), cells)
    products = [
        [
            tf.reshape(values, (-1, len(matrix))) @ matrix.astype("float32")
            for values, matrix in zip(*pair, strict=True)
        ]
        for pair in zip(spread, matrices, strict=True)
    ]
    return [
        *itertools.chain(*_along_both_axes(lambda a, b, c, d: (a + b + c, b - c - d), products))
    ]


def _along_both_axes(transform: Any, grid: Sequence[Sequence[tf.Tensor]]) -> Any:
    for _ in range(2):
        grid = list(zip(*itertools.starmap(transform, grid), strict=True))
    return grid
