"""Reductions over sliding windows of channels-last tensors, on the backends' own operations.

They serve any window in little memory, differentiate automatically and export.
"""

import math
from collections.abc import Callable, Sequence

import keras
from keras import ops

from kcnn.layers.geometry import Size, Tensor, Window


def widen(x: Tensor) -> Tensor:
    """Half precision as float32, in which a window's sum neither overflows nor loses digits."""
    half = keras.backend.standardize_dtype(x.dtype) in ("float16", "bfloat16")
    return ops.cast(x, "float32") if half else x


def spatial_sizes(x: Tensor) -> tuple[Size, ...]:
    return tuple(ops.shape(x)[1:-1])


def pad_sides(x: Tensor, pads: Sequence[tuple[Size, Size]], fill: float = 0) -> Tensor:
    if all(isinstance(amount, int) and amount == 0 for pair in pads for amount in pair):
        return x
    return ops.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill or None)


def pad(window: Window, x: Tensor, fill: float = 0) -> Tensor:
    return pad_sides(x, window.pads(spatial_sizes(x)), fill)


def along_axis(function: Callable[[Tensor], Tensor], x: Tensor, axis: int, size: Size) -> Tensor:
    """Apply a function from (before, length, after) to (before, size, after) along one axis."""
    shape = tuple(ops.shape(x))
    y = function(ops.reshape(x, (-1, shape[axis], math.prod(shape[axis + 1 :]))))
    return ops.reshape(y, (-1, *shape[1:axis], size, *shape[axis + 1 :]))


def maximum(window: Window, x: Tensor) -> Tensor:
    return _pool(ops.max_pool, window, x, -math.inf)


def total(window: Window, x: Tensor) -> Tensor:
    return _pool(ops.average_pool, window, x, 0) * window.cells


def _pool(pool: Callable[..., Tensor], window: Window, x: Tensor, fill: float) -> Tensor:
    outputs = window.output_sizes(spatial_sizes(x))
    x = pad(window, x, fill)
    if window.rank < 3:
        return pool(x, window.size, window.strides, "valid", "channels_last")
    # TensorFlow's 3-D max pooling hands the whole gradient to every cell of a tie.
    for axis, (size, stride, output) in enumerate(
        zip(window.size, window.strides, outputs, strict=True), 1
    ):
        x = along_axis(
            lambda rows, k=size, s=stride: pool(rows, (k,), (s,), "valid", "channels_last"),  # type: ignore[misc]
            x,
            axis,
            output,
        )
    return x


def coverage(window: Window, sizes: Sequence[Size], taps: Sequence[Sequence[float]]) -> Tensor:
    """The weight of each window's real cells, shaped (*outputs, 1), given each axis's weights."""
    if window.padding == "valid":
        return float(math.prod(map(sum, taps)))
    covered = ops.ones(())
    for size, weights, stride, (before, _), output in zip(
        sizes, taps, window.strides, window.pads(sizes), window.output_sizes(sizes), strict=True
    ):
        cell = ops.arange(output)[:, None] * stride - before + ops.arange(len(weights))
        real = ops.cast(ops.logical_and(cell >= 0, cell < size), "float32")
        covered = covered[..., None] * ops.sum(real * ops.array(weights, "float32"), axis=1)
    return covered[..., None]


def real_cells(window: Window, sizes: Sequence[Size]) -> Tensor:
    """How many cells of each window are not padding."""
    return coverage(window, sizes, [[1.0] * size for size in window.size])


def depthwise(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """Correlate each channel with its own kernels, shaped (*window, channels, multiplier)."""
    outputs = window.output_sizes(spatial_sizes(x))
    x = pad(window, x)
    if window.rank < 3:
        return _depthwise_planes(x, kernel, window.strides, window.dilation)
    # No backend has a 3-D one: add up 2-D ones, with the first axis folded into the batch.
    planes = []
    for depth in range(window.size[0]):
        slab = x[:, depth * window.dilation[0] :: window.strides[0]][:, : outputs[0]]
        slab = ops.reshape(slab, (-1, *ops.shape(x)[2:]))
        planes.append(
            _depthwise_planes(slab, kernel[depth], window.strides[1:], window.dilation[1:])
        )
    return ops.reshape(sum(planes[1:], planes[0]), (-1, *outputs, math.prod(kernel.shape[-2:])))


def _depthwise_planes(
    x: Tensor, kernel: Tensor, strides: tuple[int, ...], dilation: tuple[int, ...]
) -> Tensor:
    if len(set(strides)) == 1:
        return ops.depthwise_conv(x, kernel, strides, "valid", "channels_last", dilation)
    # TensorFlow insists on equal strides.
    common = math.gcd(*strides)
    y = ops.depthwise_conv(x, kernel, common, "valid", "channels_last", dilation)
    return y[:, :: strides[0] // common, :: strides[1] // common]
