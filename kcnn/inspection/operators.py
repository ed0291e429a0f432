"""A convolution as the linear map that it is: a sparse matrix, and a gain for each frequency."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
from scipy import sparse

from kcnn import layers
from kcnn.errors import KcnnError
from kcnn.inspection.charts import BLUE, Chart, show_whole, styled
from kcnn.inspection.filters import read_kernel
from kcnn.inspection.gallery import Gallery
from kcnn.inspection.probe import NotApplicableError, as_array, replacing
from kcnn.internals import list_layers

_MOST_CELLS = 4096
_BATCH_VALUES = 2**22
_MOST_FILTERS = 32
_LINEARITY = 0.03  # room for half precision


def _spans(layer: keras.Layer) -> np.ndarray:
    window = np.array(read_kernel(layer).shape[:-2])
    return (window - 1) * getattr(layer, "dilation_rate", 1) + 1


def _choose_sizes(layer: keras.Layer) -> tuple[int, ...]:
    """Small enough for each entry to be seen."""
    if isinstance(layer, layers.LocallyConnected):  # it takes one size only
        return tuple(layer.input.shape[1:-1])
    spans = _spans(layer)
    return tuple((spans + {1: 16, 2: 3, 3: 1}[len(spans)]).tolist())


def compute_matrix(
    layer: keras.Layer, sizes: Sequence[int] | None = None, *, channel: int = 0, output: int = 0
) -> sparse.csr_array:
    """The matrix from one flattened input channel of these sizes to one flattened output channel.

    It is read off the layer's answers to impulses, so padding, strides, dilation and tiling are
    all in it; the bias and the activation are not.
    """
    kernel = read_kernel(layer)
    sizes = tuple(sizes or _choose_sizes(layer))
    cells, channels = math.prod(sizes), kernel.shape[-2] * getattr(layer, "groups", 1)
    if isinstance(layer, layers.MLPConv):
        raise NotApplicableError(f"{layer.name} has activations inside, so it is no matrix.")
    if len(sizes) != kernel.ndim - 2 or not 0 < cells <= _MOST_CELLS or min(sizes) < 1:
        raise KcnnError(
            f"The matrix of {layer.name} needs {kernel.ndim - 2} sizes of at most "
            f"{_MOST_CELLS:,} cells in all; got {sizes}."
        )
    try:
        *_, outputs = layer.compute_output_spec(keras.KerasTensor((1, *sizes, channels))).shape
    except ValueError as error:
        raise KcnnError(f"{layer.name} cannot take an input of {sizes}: {error}") from None
    if not (0 <= channel < channels and 0 <= output < outputs):
        raise KcnnError(f"{layer.name} has {channels} input and {outputs} output channels.")

    def respond(x: np.ndarray) -> np.ndarray:
        return as_array(layer(x.reshape(-1, *sizes, channels)))[..., output].reshape(len(x), -1)

    size, columns = max(1, _BATCH_VALUES // (cells * max(channels, outputs))), []
    with ExitStack() as stack, layers.plain_ops():
        for part in list_layers(layer):
            stack.enter_context(replacing(part, "activation", keras.activations.linear))
            stack.enter_context(replacing(part, "use_bias", False))
        for start in range(0, cells, size):
            impulses = np.zeros((min(size, cells - start), cells, channels), "float32")
            impulses[..., channel] = np.eye(len(impulses), cells, start)
            columns.append(sparse.csr_array(respond(impulses).T))
        matrix = sparse.hstack(columns, format="csr")
        noise = np.zeros((1, cells, channels), "float32")
        noise[0, :, channel] = np.random.default_rng(0).normal(size=cells)
        expected = matrix @ noise[0, :, channel]
        if np.abs(respond(noise)[0] - expected).max() > _LINEARITY * np.abs(expected).max():
            raise NotApplicableError(f"{layer.name} is not linear, so it is no matrix.")
    return matrix


def compute_frequency_response(layer: keras.Layer, points: int = 64) -> np.ndarray:
    """Each filter's gain, as (filters, points, ...), from -0.5 cycles a cell up to 0.5.

    Over several input channels it is the root of the sum of their squared gains.
    """
    kernel = read_kernel(layer)
    rank, frequencies = kernel.ndim - 2, np.fft.fftshift(np.fft.fftfreq(points))
    waves = [
        np.exp(-2j * np.pi * np.outer(np.arange(size) * step, frequencies))
        for size, step in zip(
            kernel.shape, np.broadcast_to(getattr(layer, "dilation_rate", 1), rank), strict=False
        )
    ]
    gains = []
    for spectrum in np.moveaxis(kernel, -1, 0):
        for wave in waves:
            spectrum = np.tensordot(spectrum, wave, axes=(0, 0))
        gains.append(np.linalg.norm(spectrum, axis=0))
    return np.array(gains)


@styled()
def plot_matrix(
    layer: keras.Layer, sizes: Sequence[int] | None = None, *, channel: int = 0, output: int = 0
) -> Chart:
    """The arguments are `compute_matrix`'s."""
    sizes = tuple(sizes or _choose_sizes(layer))
    matrix = compute_matrix(layer, sizes, channel=channel, output=output)
    values = np.ma.masked_equal(matrix.toarray(), 0)
    chart = Chart(
        "The convolution as a matrix",
        float(np.clip(0.5 + 2.7 * np.divide(*matrix.shape), 1.6, 3.2)),
    )
    axes, strongest = chart.subplots(), np.abs(matrix.data).max(initial=1e-30)
    style: dict[str, Any] = {"cmap": "coolwarm", "interpolation": "none", "aspect": "auto"}
    picture = axes.imshow(values, vmin=-strongest, vmax=strongest, **style)
    chart.colorbar(picture, aspect=30, pad=0.02).outline.set_visible(False)
    axes.set(xlabel="input cell", ylabel="output cell")
    axes.spines[:].set_visible(True)
    show_whole(axes.xaxis)
    show_whole(axes.yaxis)
    chart.caption = (
        f"{layer.name} from channel {channel} to channel {output}, on an input of "
        f"{'×'.join(map(str, sizes))}. Of {values.size:,} entries {matrix.nnz:,} are not zero, "
        f"and they take {len(np.unique(matrix.data)):,} different values."
    )
    return chart


@styled()
def plot_frequency_response(layer: keras.Layer) -> Chart:
    """The gain of up to 32 filters, sorted from low-pass to high-pass."""
    rank = len(_spans(layer))
    points = {1: 256, 2: 48, 3: 16}[rank]
    gains = compute_frequency_response(layer, points)
    distances = np.linalg.norm(np.indices(gains.shape[1:]) - points // 2, axis=0)
    shown = sorted(
        gains[:_MOST_FILTERS], key=lambda gain: np.average(distances, weights=gain + 1e-30)
    )
    gallery = Gallery("Frequency response")
    columns = 4 if rank == 1 or len(shown) <= 12 else 8
    boxes = gallery.add_tiles(len(shown), columns, 0.5 if rank == 1 else 1)
    for box, gain in zip(boxes, shown, strict=True):
        gain = gain / (gain.max() or 1)
        if rank == 1:
            gallery.trace(box, gain[points // 2 :: -1, None], [BLUE])
        else:
            gallery.paint(box, gain.max(axis=0) if rank == 3 else gain, cmap="viridis")
    some = f"the first {len(shown)} of the " if len(shown) < len(gains) else "the "
    return gallery.finish(
        f"The gain of {some}{len(gains)} filters of {layer.name}, from low-pass to high-pass, "
        "each on its own scale. Frequency runs from 0 "
        + (
            "at the left to 0.5 cycles a step."
            if rank == 1
            else "in the middle to 0.5 cycles a cell at the edges."
        )
    )
