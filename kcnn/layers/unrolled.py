"""Small windows as one strided slice a cell, which a compiler fuses into a single loop.

Gradients are gathered rather than scattered: each input cell looks up the few windows that hold
it, so the backward pass is a single loop too.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from kcnn.layers import fusion, windows
from kcnn.layers.geometry import Tensor, Window, positive_part

MOST_CELLS = 27  # Compile time grows with each cell.


def suits(window: Window, x: Tensor, work: int = 1) -> bool:
    return window.cells <= MOST_CELLS and fusion.worth_fusing(x, work)


@dataclass(frozen=True)
class Grid:
    """Undilated windows over an input of known sizes."""

    window: Window
    sizes: tuple[int, ...]
    dtype: str

    @classmethod
    def over(cls, window: Window, x: Tensor) -> "Grid":
        return cls(window, tuple(x.shape[1:-1]), windows.wide_dtype(x))

    @property
    def real_cells(self) -> Tensor:
        return windows.real_cells(self.window, self.sizes, self.dtype)

    def cells(self, x: Tensor) -> list[Tensor]:
        """For each cell of the window, its value in every window; zero where it is padding."""
        padded = windows.pad(self.window, x)
        return [windows.widen(padded[(slice(None), *view)]) for view in self._views()]

    def first_maximum(self, cells: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """Each window's largest real value, and the first cell that holds it."""
        real = np.pad(np.ones(self.sizes, bool), self.window.pads(self.sizes))[..., None]
        largest, *others = (
            cell if real[view].all() else ops.where(real[view], cell, -math.inf)
            for cell, view in zip(cells, self._views(), strict=True)
        )
        winner = ops.zeros_like(largest, "int32")
        for index, cell in enumerate(others, 1):
            winner = ops.where(cell > largest, index, winner)
            largest = ops.maximum(largest, cell)
        return largest, winner

    def _views(self) -> Iterator[tuple[slice, ...]]:
        outputs, strides = self.window.output_sizes(self.sizes), self.window.strides
        for offsets in np.ndindex(self.window.size):
            yield tuple(
                slice(offset, offset + (output - 1) * stride + 1, stride)
                for offset, output, stride in zip(offsets, outputs, strides, strict=True)
            )

    def spread(self, share: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """For each input cell, the sum of `share(cell, *values)` over the windows that hold it.

        `values` have the output's shape, and `cell` is a NumPy array of places in the window.
        """
        window, rank = self.window, self.window.rank
        size, strides = np.array(window.size), np.array(window.strides)
        reach = (-(-size // strides)).tolist()  # How many windows hold a cell, along each axis.
        beside = (1, *(n for stride in window.strides for n in (1, stride)), 1)
        padded = [windows.pad_sides(v, [(most - 1, most - 1) for most in reach]) for v in values]
        terms = []
        for lags in np.ndindex(*reach):
            offsets = np.moveaxis(np.indices(window.strides), 0, -1) + lags * strides
            cell = np.ravel_multi_index(tuple(np.moveaxis(offsets, -1, 0)), size, mode="clip")
            views = [
                part
                for lag, most in zip(lags, reach, strict=True)
                for part in (slice(most - 1 - lag, -lag or None), None)
            ]
            lagged = [value[(slice(None), *views)] for value in padded]
            term = share(cell.reshape(beside), *lagged)
            inside = (offsets < size).all(axis=-1).reshape(beside)
            terms.append(ops.where(inside, term, 0))
        total = sum(terms[1:], terms[0])
        lengths = [math.prod(total.shape[axis : axis + 2]) for axis in range(1, 2 * rank, 2)]
        return self._trim(ops.reshape(total, (-1, *lengths, total.shape[-1])), lengths)

    def _trim(self, padded: Tensor, lengths: Sequence[int]) -> Tensor:
        """Drop the padding, and add zeros for the last cells that no window reached."""
        starts = [before for before, _ in self.window.pads(self.sizes)]
        ends = [start + size for start, size in zip(starts, self.sizes, strict=True)]
        gaps = [(0, positive_part(end - n)) for end, n in zip(ends, lengths, strict=True)]
        return windows.pad_sides(padded, gaps)[(slice(None), *map(slice, starts, ends))]


def if_won(cell: np.ndarray, winner: Tensor, value: Tensor) -> Tensor:
    return ops.where(ops.equal(winner, ops.array(cell, winner.dtype)), value, 0)


def pool(
    forward: Callable[..., tuple[Tensor, ...]],
    backward: Callable[..., tuple[Tensor, ...]],
    options: Hashable,
    training: bool,
    *tensors: Tensor,
) -> Tensor:
    """Run `forward(options, *tensors)`, which returns the output and what `backward` needs."""
    if not training:
        return fusion.fuse(_output_only, (forward, options), *tensors)
    return fusion.with_gradient(
        lambda *inputs: fusion.fuse(forward, options, *inputs),
        lambda *needed: fusion.fuse(backward, options, *needed),
        *tensors,
    )


def _output_only(call: tuple[Callable[..., Tensor], Hashable], *tensors: Tensor) -> Tensor:
    forward, options = call
    return forward(options, *tensors)[0]
