"""Reductions over sliding windows of channels-last tensors, on the backends' own operations.

They serve any window in little memory, differentiate automatically and export.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import keras
from keras import ops

from kcnn.layers import fusion
from kcnn.layers.geometry import Size, Tensor, Window


def wide_dtype(x: Tensor) -> str:
    """float32 for half precision, so that a window's sum neither overflows nor loses digits."""
    return "float64" if keras.backend.standardize_dtype(x.dtype) == "float64" else "float32"


def widen(x: Tensor) -> Tensor:
    return ops.cast(x, wide_dtype(x))


def spatial_sizes(x: Tensor) -> tuple[Size, ...]:
    return tuple(ops.shape(x)[1:-1])


def pad_sides(x: Tensor, pads: Sequence[tuple[Size, Size]], fill: float = 0) -> Tensor:
    if all(isinstance(amount, int) and amount == 0 for pair in pads for amount in pair):
        return x
    return ops.pad(x, [(0, 0), *pads, (0, 0)], constant_values=fill or None)


def pad(window: Window, x: Tensor, fill: float = 0) -> Tensor:
    return pad_sides(x, window.pads(spatial_sizes(x)), fill)


def row_numbers(counts: Sequence[Size], steps: Sequence[Size]) -> Tensor:
    """An array shaped `counts` that starts at 0 and grows by one step along each axis."""
    rows = ops.zeros((), "int32")
    for count, step in zip(counts, steps, strict=True):
        rows = ops.expand_dims(rows, -1) + ops.arange(count, dtype="int32") * step
    return rows


def row_steps(sizes: Sequence[Size]) -> list[Size]:
    """How many rows apart neighbours along each axis lie, once these axes are flattened."""
    return [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]


def window_rows(window: Window, padded: Tensor) -> tuple[list[Size], Tensor]:
    """In `padded` as (rows, channels): the steps between samples and windows; cells' offsets."""
    sample, *steps = row_steps(ops.shape(padded)[:-1])
    between_windows = [sample, *map(operator.mul, steps, window.strides)]
    offsets = row_numbers(window.size, list(map(operator.mul, steps, window.dilation)))
    return between_windows, ops.reshape(offsets, (-1,))


def take_rows(x: Tensor, rows: Tensor) -> Tensor:
    return ops.take(ops.reshape(x, (-1, x.shape[-1])), rows, axis=0)


def along_axis(function: Callable[[Tensor], Tensor], x: Tensor, axis: int, size: Size) -> Tensor:
    """Apply a function from (before, length, after) to (before, size, after) along one axis."""
    shape = tuple(ops.shape(x))
    y = function(ops.reshape(x, (-1, shape[axis], math.prod(shape[axis + 1 :]))))
    return ops.reshape(y, (-1, *shape[1:axis], size, *shape[axis + 1 :]))


def _repeat_edges(window: Window, x: Tensor) -> Tensor:
    for axis, (before, after) in enumerate(window.pads(x.shape[1:-1]), 1):
        first, last = (x[(*[slice(None)] * axis, end)] for end in (slice(1), slice(-1, None)))
        x = ops.concatenate([first] * before + [x] + [last] * after, axis) if before + after else x
    return x


def maximum(window: Window, x: Tensor) -> Tensor:
    # Infinities ruin a quantised export. A window that holds padding holds the edge's cell too.
    exported = fusion.is_plain() and None not in tuple(x.shape)[1:]
    padded = _repeat_edges(window, x) if exported else pad(window, x, -math.inf)
    return _pool(ops.max_pool, window, padded)


def total(window: Window, x: Tensor) -> Tensor:
    return _pool(ops.average_pool, window, pad(window, x)) * window.cells


def _pool(pool: Callable[..., Tensor], window: Window, x: Tensor) -> Tensor:
    """Pool an input that is already padded."""
    outputs = replace(window, padding="valid").output_sizes(spatial_sizes(x))
    if window.rank < 3:
        return pool(x, window.size, window.strides, "valid", "channels_last")
    # TensorFlow's 3-D max pooling hands the whole gradient to every cell of a tie.
    for axis, (size, stride) in enumerate(zip(window.size, window.strides, strict=True)):
        options = {"padding": "valid", "data_format": "channels_last"}
        pool_rows = functools.partial(pool, pool_size=(size,), strides=(stride,), **options)
        x = along_axis(pool_rows, x, axis + 1, outputs[axis])
    return x


def weighted_total(window: Window, x: Tensor, weights: Tensor) -> Tensor:
    """Each window's dot product with the same weights, shaped like the window."""
    kernel = ops.cast(weights, x.dtype)[..., None, None] * ops.ones((x.shape[-1], 1), x.dtype)
    return depthwise(window, x, kernel)


def coverage(
    window: Window, sizes: Sequence[Size], taps: Sequence[Sequence[float]], dtype: str
) -> Tensor:
    """The weight of each window's real cells, shaped (*outputs, 1), given each axis's weights."""
    if window.padding == "valid":
        return float(math.prod(map(sum, taps)))
    covered = ops.ones((), dtype)
    for size, weights, stride, (before, _), output in zip(
        sizes, taps, window.strides, window.pads(sizes), window.output_sizes(sizes), strict=True
    ):
        cell = ops.arange(output)[:, None] * stride - before + ops.arange(len(weights))
        real = ops.cast(ops.logical_and(cell >= 0, cell < size), dtype)
        covered = covered[..., None] * ops.sum(real * ops.array(weights, dtype), axis=1)
    return covered[..., None]


def real_cells(window: Window, sizes: Sequence[Size], dtype: str) -> Tensor:
    """How many cells of each window are not padding."""
    return coverage(window, sizes, [[1.0] * size for size in window.size], dtype)


def overruns_in_bfloat16(depth: int | None, span: int, strides: tuple[int, ...]) -> bool:
    """oneDNN's kernel gradient runs out of bounds on some maps shallower than the kernel."""
    return (depth or 0) < span and (len(strides) == 3 or max(strides) > 1)


def correlate(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """The ordinary convolution of deep learning, with a kernel of (*window, channels, filters)."""
    padding = window.padding
    overruns = overruns_in_bfloat16(x.shape[1], window.spans[0], window.strides)
    if overruns and keras.backend.standardize_dtype(x.dtype) == "bfloat16":
        return ops.cast(correlate(window, widen(x), ops.cast(kernel, "float32")), x.dtype)
    if max(window.strides) > 1 and max(window.dilation) > 1:  # Keras 3.15 does one or the other
        y = ops.conv(pad(window, x), kernel, 1, "valid", "channels_last", window.dilation)
        return y[:, *(slice(None, None, stride) for stride in window.strides)]
    if padding == "causal":
        x, padding = pad(window, x), "valid"
    return ops.conv(x, kernel, window.strides, padding, "channels_last", window.dilation)


def depthwise(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """Correlate each channel with its own kernels, shaped (*window, channels, multiplier)."""
    outputs = window.output_sizes(spatial_sizes(x))
    x = pad(window, x)
    if window.rank < 3:
        return _depthwise_planes(x, kernel, window.strides, window.dilation)
    # No backend has a 3-D one: add up 2-D ones, with the first axis folded into the batch.

    def plane(depth: int, x: Tensor, kernel: Tensor) -> Tensor:
        start, stride = depth * window.dilation[0], window.strides[0]
        slab = x[:, start : start + (outputs[0] - 1) * stride + 1 : stride]
        slab = ops.reshape(slab, (-1, *ops.shape(x)[2:]))
        return _depthwise_planes(slab, kernel, window.strides[1:], window.dilation[1:])

    y = fusion.sum_in_turn(plane, x, ops.unstack(ops.convert_to_tensor(kernel)))
    return ops.reshape(y, (-1, *outputs, math.prod(kernel.shape[-2:])))


def _depthwise_planes(
    x: Tensor, kernel: Tensor, strides: tuple[int, ...], dilation: tuple[int, ...]
) -> Tensor:
    if len(set(strides)) == 1:
        return ops.depthwise_conv(x, kernel, strides, "valid", "channels_last", dilation)
    # TensorFlow insists on equal strides.
    common = math.gcd(*strides)
    y = ops.depthwise_conv(x, kernel, common, "valid", "channels_last", dilation)
    return y[:, :: strides[0] // common, :: strides[1] // common]
