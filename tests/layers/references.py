"""What each layer computes, in NumPy, one window at a time and without any of kcnn."""

import itertools

import numpy as np
from scipy import signal, special


def each(value, rank):
    return (value,) * rank if np.isscalar(value) else tuple(value)


def axis_windows(size, kernel, stride, dilation, padding):
    """The input positions of each window; those outside 0..size−1 are padding."""
    reach = (kernel - 1) * dilation
    if padding == "valid":
        starts = range(0, size - reach, stride)
    else:
        starts = range(0, size, stride)
        before = reach if padding == "causal" else max(starts[-1] + reach + 1 - size, 0) // 2
        starts = [start - before for start in starts]
    return [range(start, start + reach + 1, dilation) for start in starts]


def slide(x, size, strides, padding, function, dilation=1):
    """Call function(position, real cells, their values as (cell, batch, channel))."""
    rank, sizes = x.ndim - 2, x.shape[1:-1]
    paddings = [padding] + ["same" if padding == "causal" else padding] * (rank - 1)
    options = each(size, rank), each(strides, rank), each(dilation, rank), paddings
    axes = list(map(axis_windows, sizes, *options))
    results = []
    for position in np.ndindex(*map(len, axes)):
        real = [
            [(cell, i) for cell, i in enumerate(axis[p]) if 0 <= i < n]
            for axis, p, n in zip(axes, position, sizes, strict=True)
        ]
        pairs = [tuple(zip(*pair, strict=True)) for pair in itertools.product(*real)]
        values = np.array([x[:, *place].astype("float64") for _, place in pairs])
        results.append(function(position, [cell for cell, _ in pairs], values))
    return np.stack(results, 1).reshape(len(x), *map(len, axes), -1)


def pooled(layer, x):
    """A window pooling's output at inference."""
    kind, size = type(layer).__name__, each(layer.pool_size, x.ndim - 2)
    weights = layer.get_weights()

    def reduce(position, cells, values):
        if kind == "MaxPooling":
            return values.max(0)
        if kind == "AveragePooling":
            return values.mean(0)
        if kind == "SumPooling":
            return values.sum(0)
        if kind == "Subsampling":
            return x[:, *np.multiply(position, layer.strides)]
        if kind == "BlurPooling":
            taps = [special.comb(np.subtract(size, 1), cell).prod() for cell in cells]
            return np.average(values, 0, taps)
        if kind == "StochasticPooling":
            return (values * abs(values)).sum(0) / abs(values).sum(0).clip(1e-300)
        share = weights[0] if layer.mode == "learned" else layer.mix
        if layer.mode == "gated":
            share = special.expit(np.tensordot([weights[0][cell] for cell in cells], values, 1))
        return share * values.max(0) + (1 - share) * values.mean(0)

    return slide(x, size, layer.strides, layer.padding, reduce)


def correlated(layer, x, kernel_at):
    """Cross-correlation in the layer's geometry, with `kernel_at(position)` at each output."""

    def multiply(position, cells, values):
        kernel = kernel_at(position)
        terms = (value @ kernel[cell] for cell, value in zip(cells, values, strict=True))
        return sum(terms, np.zeros((len(x), kernel.shape[-1])))

    return slide(x, layer.kernel_size, layer.strides, layer.padding, multiply, layer.dilation_rate)


def convolved(layer, x):
    """A convolution layer's output, given no activation but MLPConv's hidden ReLU."""
    kind, rank = type(layer).__name__, x.ndim - 2
    weights = {weight.name: weight.numpy().astype("float64") for weight in layer.weights}
    kernel = weights.get("kernel")
    if kind == "SpectralConv":
        kernel = weights["spectral_kernel"]
        for axis in range(rank):
            spectrum = np.fft.fft(kernel, axis=axis, norm="ortho")
            kernel = spectrum.real - spectrum.imag
    if kind == "SeparableConv":
        depthwise = weights["depthwise_kernel"]
        pointwise = weights["pointwise_kernel"].reshape(*depthwise.shape[-2:], -1)
        kernel = np.einsum("...cm,cmf->...cf", depthwise, pointwise)
    if kind in ("TiledConv", "LocallyConnected"):
        y = correlated(layer, x, lambda position: kernel[*np.mod(position, kernel.shape[:rank])])
    else:
        y = correlated(layer, x, lambda position: kernel)
    for step in range(1, getattr(layer, "depth", 0) + 1):
        pointwise = weights[f"pointwise_kernel_{step}"].reshape(layer.filters, -1)
        y = np.maximum(y + weights[f"hidden_bias_{step}"], 0) @ pointwise
    return y + weights["bias"]


def resampled(x, sizes):
    for axis, size in enumerate(sizes, 1):
        x = signal.resample(x.astype("float64"), size, axis=axis)
    return x
