"""Cross-correlation in which output position p uses `kernel[p mod tile]`, in three forms.

All do the arithmetic of one convolution. A kernel is shaped (*tile, *window, channels, filters).
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from kcnn.layers import fusion, windows
from kcnn.layers.geometry import Size, Tensor, Window

MOST_PHASES = 9  # With more, each convolution is too small and too sparse to beat patches.


def correlate_tiled(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    tile, (channels, filters) = tuple(kernel.shape[: window.rank]), kernel.shape[-2:]
    if math.prod(tile) == 1:
        return windows.correlate(window, x, ops.reshape(kernel, kernel.shape[window.rank :]))
    batch, *sizes, _ = ops.shape(x)
    ahead = _Tiling(window, tile, batch, window.pads(sizes), window.output_sizes(sizes))
    widens = window.cells * channels <= filters  # As a first layer does: its patches are small.
    if set(window.strides) != {1} or widens or not fusion.is_large(x, window.cells):
        return _by_cells(ahead, x, kernel)

    # Automatic differentiation would scatter. But without a stride, the input's gradient is itself
    # a tiled convolution of the upstream gradient, whose kernel's gradient is this kernel's too.
    phased = math.prod(tile) <= MOST_PHASES and set(window.dilation) == {1} and fusion.is_large(x)
    form = _by_phases if phased else _by_patches
    pads = window.pads(window.spans)  # Without a stride, they are the same for every input size.
    flipped = [(e - 1 - a, e - 1 - b) for e, (a, b) in zip(window.spans, pads, strict=True)]

    def backward(upstream: Tensor, x: Tensor, kernel: Tensor) -> tuple[Tensor, Tensor]:
        back = _Tiling(window, tile, ops.shape(x)[0], flipped, windows.spatial_sizes(x))
        to_x, to_transposed = form(back, upstream, _transpose(window, kernel, flipped), x)
        return to_x, _transpose(window, to_transposed, pads)

    return fusion.with_gradient(
        lambda x, kernel: (form(ahead, x, kernel)[0], x, kernel), backward, x, kernel
    )


@dataclass(frozen=True)
class _Tiling:
    """Where the outputs lie. Grouped by their place in the tile, they are (places, rows, ...)."""

    window: Window
    tile: tuple[int, ...]
    batch: Size
    pads: Sequence[tuple[Size, Size]]
    outputs: Sequence[Size]

    @property
    def blocks(self) -> list[Size]:
        """How many whole tiles cover the output."""
        return [(size + t - 1) // t for size, t in zip(self.outputs, self.tile, strict=True)]

    @property
    def whole_pads(self) -> list[tuple[Size, Size]]:
        """The input's padding, with enough at the end for whole tiles."""
        axes = zip(self.pads, self.outputs, self.tile, self.window.strides, strict=True)
        return [(before, after + -size % t * stride) for (before, after), size, t, stride in axes]

    def grouped_rows(self, sample: Size, steps: Sequence[Size]) -> Tensor:
        """A row number for each output, given the steps between samples and between outputs."""
        counts = [*self.tile, self.batch, *self.blocks]
        rows = windows.row_numbers(counts, [*steps, sample, *map(operator.mul, steps, self.tile)])
        return ops.reshape(rows, (math.prod(self.tile), -1))

    def patch_rows(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The padded input, the row of each output's first cell in it, and each cell's offset."""
        padded = windows.pad_sides(x, self.whole_pads)
        (sample, *steps), offsets = windows.window_rows(self.window, padded)
        return padded, self.grouped_rows(sample, steps)[..., None], offsets

    def group(self, y: Tensor) -> Tensor:
        # TensorFlow gathers rows twenty times as fast as it takes strided slices.
        rest = [(0, -size % t) for size, t in zip(self.outputs, self.tile, strict=True)]
        y = windows.pad_sides(y, rest)
        sample, *steps = windows.row_steps(ops.shape(y)[:-1])
        return windows.take_rows(y, self.grouped_rows(sample, steps))

    def ungroup(self, y: Tensor) -> Tensor:
        rank = len(self.tile)
        steps = windows.row_steps([*self.tile, self.batch, *self.blocks])
        rows = windows.row_numbers([self.batch], [steps[rank]])
        for axis, (size, t) in enumerate(zip(self.outputs, self.tile, strict=True)):
            place = ops.arange(size, dtype="int32")
            rows = rows[..., None] + (place % t * steps[axis] + place // t * steps[axis - rank])
        return windows.take_rows(y, rows)


def _cells_at_once(window: Window, x: Tensor, filters: int) -> int:
    """How many cells' patches take up twice the memory of the input and the output."""
    if not fusion.holds_many(x, window.cells):
        return 2 * window.cells
    return 2 * (math.prod(window.strides) * x.shape[-1] + filters) // x.shape[-1]


def _by_cells(tiling: _Tiling, x: Tensor, kernel: Tensor) -> Tensor:
    """Gather a few cells of every patch at a time, and multiply: any tile, stride and dilation."""
    places, (channels, filters) = math.prod(tiling.tile), kernel.shape[-2:]
    padded, corners, offsets = tiling.patch_rows(x)
    at_once = _cells_at_once(tiling.window, x, filters)

    def term(index: int, padded: Tensor, part: Tensor) -> Tensor:
        rows = corners + fusion.after(padded, offsets[index * at_once : (index + 1) * at_once])
        patches = windows.take_rows(padded, rows)
        return ops.matmul(ops.reshape(patches, (places, -1, part.shape[1])), part)

    matrices = ops.reshape(kernel, (places, -1, filters))
    cuts = list(range(0, matrices.shape[1], at_once * channels))[1:]
    parts = ops.split(matrices, cuts, 1) if cuts else [matrices]
    return tiling.ungroup(fusion.sum_in_turn(term, padded, parts))


def _by_patches(
    tiling: _Tiling, x: Tensor, kernel: Tensor, upstream: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Gather whole patches for a part of the outputs at a time, and multiply.

    Returns the output and, given the upstream gradient, the kernel's from the same patches.
    """
    places, filters = math.prod(tiling.tile), kernel.shape[-1]
    padded, corners, offsets = tiling.patch_rows(x)
    matrices = ops.reshape(kernel, (places, -1, filters))
    grouped = None if upstream is None else tiling.group(upstream)
    parts = math.ceil(2 * tiling.window.cells / _cells_at_once(tiling.window, x, filters))
    together, cuts = max(round(places / parts), 1), math.ceil(parts / places)
    count = ops.shape(corners)[1]
    last, results, gradients = None, [], []
    for first in range(0, places, together):
        own, gradient = slice(first, first + together), 0
        for cut in range(cuts):
            part = own, slice(count * cut // cuts, count * (cut + 1) // cuts)
            rows = corners[part] + fusion.after(last, offsets)
            patches = windows.take_rows(padded, rows)
            patches = ops.reshape(patches, (min(together, places - first), -1, matrices.shape[1]))
            last = ops.matmul(patches, matrices[own])
            results.append(ops.reshape(last, (-1, filters)))
            if grouped is not None:
                wanted = fusion.after(last, grouped)[part]
                gradient = last = gradient + ops.einsum("prc,prf->pcf", patches, wanted)
        gradients.append(gradient)
    y = tiling.ungroup(ops.concatenate(results))
    return y, None if upstream is None else ops.reshape(ops.concatenate(gradients), kernel.shape)


def _by_phases(
    tiling: _Tiling, x: Tensor, kernel: Tensor, upstream: Tensor | None = None
) -> tuple[Tensor, Tensor | None]:
    """Like `_by_patches`, with one convolution of stride `tile` for each place in the tile."""
    tile, channels = tiling.tile, x.shape[-1]
    # As one long list of rows, a shifted view is a slice that needs no copy. A spare sample at
    # the end lets every view keep the full length.
    padded = ops.pad(x, [(0, 1), *tiling.whole_pads, (0, 0)])
    sizes, flat = windows.spatial_sizes(padded), ops.reshape(padded, (-1, channels))

    def convolve(phase: tuple[int, ...], earlier: Tensor | None, kernel: Tensor) -> Tensor:
        start = sum(map(operator.mul, phase, windows.row_steps(sizes)))
        view = fusion.after(earlier, flat)[start : start + tiling.batch * math.prod(sizes)]
        return ops.conv(
            ops.reshape(view, (-1, *sizes, channels)), kernel, tile, "valid", "channels_last"
        )

    phases, last, results = list(np.ndindex(tile)), None, []
    for phase in phases:
        results.append(last := convolve(phase, last, kernel[phase]))
    y = tiling.ungroup(ops.concatenate(results))
    if upstream is None:
        return y, None
    last, results = y, []
    for phase, part in zip(
        phases, ops.unstack(tiling.group(fusion.after(y, upstream))), strict=True
    ):
        part = ops.reshape(part, (-1, *tiling.blocks, kernel.shape[-1]))
        (last,) = fusion.pull_back(functools.partial(convolve, phase, last), [kernel[phase]], part)
        results.append(last)
    return y, ops.reshape(ops.stack(results), kernel.shape)


def _transpose(window: Window, kernel: Tensor, pads: Sequence[tuple[int, int]]) -> Tensor:
    """The tiled kernel that carries gradients back, over an upstream that has these pads.

    Through its cell j, input q meets output q + j·dilation − before, by the opposite cell.
    """
    rank, shape = window.rank, tuple(kernel.shape[:-2])
    places, cells = np.split(np.indices(shape), 2)
    tile, size, dilation, before = (
        np.reshape(values, (rank, *[1] * 2 * rank))
        for values in (shape[:rank], window.size, window.dilation, [pair[0] for pair in pads])
    )
    met = (places + cells * dilation - before) % tile
    source = np.ravel_multi_index((*met, *size - 1 - cells), shape)
    matrices = ops.transpose(ops.reshape(kernel, (-1, *kernel.shape[-2:])), (0, 2, 1))
    return ops.take(matrices, source.astype("int32"), axis=0)
