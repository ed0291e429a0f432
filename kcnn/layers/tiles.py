"""Cross-correlation in which output position p uses `kernel[p mod tile]`, in two forms.

Both do the arithmetic of one convolution. A kernel is shaped (*tile, *window, channels, filters).
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
from keras import ops

from kcnn.layers import fusion, windows
from kcnn.layers.geometry import Size, Tensor, Window

MOST_PHASES = 27  # Each is a convolution of its own in the graph.


def correlate_tiled(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    tile, (channels, filters) = tuple(kernel.shape[: window.rank]), kernel.shape[-2:]
    if math.prod(tile) == 1:
        return windows.correlate(window, x, ops.reshape(kernel, kernel.shape[window.rank :]))
    dense = set(window.strides + window.dilation) == {1}
    patches_are_small = window.cells * channels <= 2 * (channels + filters)
    if dense and math.prod(tile) <= MOST_PHASES and not patches_are_small and fusion.is_large(x):
        return _by_phases(window, x, kernel)
    return _by_patches(window, x, kernel)


def _blocks(outputs: Sequence[Size], tile: Sequence[int]) -> list[Size]:
    """How many whole tiles cover the output."""
    return [(size + t - 1) // t for size, t in zip(outputs, tile, strict=True)]


def _interleave(y: Tensor, batch: Size, outputs: Sequence[Size], tile: Sequence[int]) -> Tensor:
    """From the order (*tile, batch, *blocks, filters) to (batch, *outputs, filters)."""
    steps = windows.row_steps([*tile, batch, *_blocks(outputs, tile)])
    rows = windows.row_numbers([batch], [steps[len(tile)]])
    for axis, (size, t) in enumerate(zip(outputs, tile, strict=True)):
        position = ops.arange(size, dtype="int32")
        rows = rows[..., None] + (
            position % t * steps[axis] + position // t * steps[axis - len(tile)]
        )
    return windows.take_rows(y, rows)


def _by_patches(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """Gather the patches that share a kernel, and multiply: any tile, stride and dilation."""
    tile, (channels, filters) = tuple(kernel.shape[: window.rank]), kernel.shape[-2:]
    batch, *sizes, _ = ops.shape(x)
    outputs = window.output_sizes(sizes)
    blocks = _blocks(outputs, tile)
    pads = [
        (before, after + (block * t - output) * stride)
        for (before, after), block, t, output, stride in zip(
            window.pads(sizes), blocks, tile, outputs, window.strides, strict=True
        )
    ]
    padded = windows.pad_sides(x, pads)
    (sample, *steps), offsets = windows.window_rows(window, padded)
    corners = windows.row_numbers(
        [*tile, batch, *blocks], [*steps, sample, *map(operator.mul, steps, tile)]
    )
    corners = ops.reshape(corners, (math.prod(tile), -1, 1))
    # Patches are the output's size times the window's, so take a few of its cells at a time.
    cells = 2 * (math.prod(window.strides) * channels + filters) // channels
    starts = range(0, window.cells, cells if fusion.is_large(x) else window.cells)

    def term(index: int, padded: Tensor, part: Tensor) -> Tensor:
        rows = corners + fusion.after(padded, offsets[starts[index] :][: starts.step])
        patches = windows.take_rows(padded, rows)
        return ops.matmul(ops.reshape(patches, (part.shape[0], -1, part.shape[1])), part)

    matrices = ops.reshape(kernel, (math.prod(tile), -1, filters))
    cuts = [start * channels for start in starts[1:]]
    y = fusion.sum_in_turn(term, padded, ops.split(matrices, cuts, 1) if cuts else [matrices])
    return _interleave(y, batch, outputs, tile)


def _by_phases(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """One convolution of stride `tile` for each place in the tile.

    Left to automatic differentiation, each would write an input-sized gradient. But that gradient
    is itself a tiled convolution, of the upstream gradient.
    """
    tile, sizes = tuple(kernel.shape[: window.rank]), windows.spatial_sizes(x)
    pads = window.pads(window.size)  # Without a stride, they are the same for every input size.
    outputs = window.output_sizes(sizes)

    def forward(x: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        phases = _Phases.of(x, pads, outputs, kernel)
        return phases.correlate(kernel), phases.flat, kernel

    def backward(upstream: Tensor, flat: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        flipped = [(k - 1 - a, k - 1 - b) for k, (a, b) in zip(window.size, pads, strict=True)]
        transposed = _transpose(kernel, [before for before, _ in flipped])
        to_x = _Phases.of(upstream, flipped, sizes, transposed).correlate(transposed)
        phases = _Phases(flat, ops.shape(upstream)[0], tuple(outputs), tile, window.size)
        return to_x, phases.kernel_gradient(fusion.after(to_x, upstream), kernel)

    return fusion.with_gradient(forward, backward, x, kernel)


@dataclasses.dataclass(frozen=True)
class _Phases:
    """A padded input as one long vector, in which a shifted view is a slice that needs no copy."""

    flat: Tensor
    batch: Size
    outputs: tuple[Size, ...]
    tile: tuple[int, ...]
    window: tuple[int, ...]

    @classmethod
    def of(
        cls, x: Tensor, pads: Sequence[tuple[Size, Size]], outputs: Sequence[Size], kernel: Tensor
    ) -> "_Phases":
        rank = len(pads)
        tile, window = tuple(kernel.shape[:rank]), tuple(kernel.shape[rank:-2])
        whole = [(a, b + -n % t) for (a, b), n, t in zip(pads, outputs, tile, strict=True)]
        # A spare sample at the end lets every view keep the full length.
        flat = ops.reshape(ops.pad(x, [(0, 1), *whole, (0, 0)]), (-1, x.shape[-1]))
        return cls(flat, ops.shape(x)[0], tuple(outputs), tile, window)

    def convolve(self, phase: tuple[int, ...], earlier: Tensor | None, kernel: Tensor) -> Tensor:
        blocks = _blocks(self.outputs, self.tile)
        sizes = [n * t + k - 1 for n, t, k in zip(blocks, self.tile, self.window, strict=True)]
        start = sum(map(operator.mul, phase, windows.row_steps(sizes)))
        view = fusion.after(earlier, self.flat)[start : start + self.batch * math.prod(sizes)]
        view = ops.reshape(view, (-1, *sizes, self.flat.shape[-1]))
        return ops.conv(view, kernel, self.tile, "valid", "channels_last")

    def correlate(self, kernel: Tensor) -> Tensor:
        results: list[Tensor] = []
        for phase in np.ndindex(self.tile):
            results.append(self.convolve(phase, results[-1] if results else None, kernel[phase]))
        return _interleave(ops.concatenate(results), self.batch, self.outputs, self.tile)

    def kernel_gradient(self, upstream: Tensor, kernel: Tensor) -> Tensor:
        whole = [(0, -n % t) for n, t in zip(self.outputs, self.tile, strict=True)]
        upstream = windows.pad_sides(upstream, whole)
        results: list[Tensor] = []
        for phase in np.ndindex(self.tile):
            own = (slice(start, None, t) for start, t in zip(phase, self.tile, strict=True))
            part = upstream[(slice(None), *own)]
            convolve = functools.partial(self.convolve, phase, results[-1] if results else upstream)
            results += fusion.pull_back(convolve, [kernel[phase]], part)
        return ops.reshape(ops.stack(results), kernel.shape)


def _transpose(kernel: Tensor, befores: Sequence[int]) -> Tensor:
    """The tiled kernel that carries gradients back, over an upstream padded by `befores`.

    Through its cell j, input q meets output q + j − before, by that output's opposite cell.
    """
    rank = len(befores)
    shape = tuple(kernel.shape[:-2])
    places, cells = np.split(np.indices(shape), 2)
    tile, window, before = (
        np.reshape(values, (rank, *[1] * 2 * rank))
        for values in (shape[:rank], shape[rank:], befores)
    )
    source = np.ravel_multi_index((*(places + cells - before) % tile, *window - 1 - cells), shape)
    matrices = ops.transpose(ops.reshape(kernel, (-1, *kernel.shape[-2:])), (0, 2, 1))
    return ops.take(matrices, source.astype("int32"), axis=0)
