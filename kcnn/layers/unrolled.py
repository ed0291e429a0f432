"""Small windows as one strided slice a cell, which a compiler fuses into a single loop.

Gradients are gathered rather than scattered: each input cell looks up the few windows that hold
it, so the backward pass is a single loop too.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from keras import ops

from kcnn.layers import fusion, windows
from kcnn.layers.geometry import Tensor, Window, positive_part

MOST_CELLS = 27  # Compile time grows with each cell.


def suits(window: Window, x: Tensor) -> bool:
    return window.cells <= MOST_CELLS and fusion.worth_fusing(x)


@dataclass(frozen=True)
class Grid:
    """Undilated windows over an input of known sizes."""

    window: Window
    sizes: tuple[int, ...]

    @classmethod
    def over(cls, window: Window, x: Tensor) -> "Grid":
        return cls(window, tuple(x.shape[1:-1]))

    @property
    def real_cells(self) -> Tensor:
        return windows.real_cells(self.window, self.sizes)

    def cells(self, x: Tensor, fill: float = 0) -> list[Tensor]:
        """For each cell of the window, its value in every window, or `fill` where it is padding."""
        window, cells = self.window, []
        outputs, pads = window.output_sizes(self.sizes), window.pads(self.sizes)
        for offsets in np.ndindex(window.size):
            slices, gaps = [], []
            for offset, size, output, stride, (before, _) in zip(
                offsets, self.sizes, outputs, window.strides, pads, strict=True
            ):
                lead = min(positive_part(-((offset - before) // stride)), output)
                real = range(offset - before + lead * stride, size, stride)[: output - lead]
                slices.append(slice(real[0], real[-1] + 1, stride) if real else slice(0))
                gaps.append((lead, output - lead - len(real)))
            cells.append(windows.pad_sides(windows.widen(x[(slice(None), *slices)]), gaps, fill))
        return cells

    def spread(self, share: Callable[..., Tensor], *values: Tensor) -> Tensor:
        """For each input cell, the sum of `share(cell, *values)` over the windows that hold it.

        `values` have the output's shape, and `cell` is a NumPy array of places in the window.
        """
        window, rank = self.window, self.window.rank
        size, strides = np.array(window.size), np.array(window.strides)
        reach = -(-size // strides)  # How many windows hold a cell, along each axis.
        beside = (1, *(n for stride in window.strides for n in (1, stride)), 1)
        total = None
        for lags in np.ndindex(*reach):
            offsets = np.moveaxis(np.indices(window.strides), 0, -1) + lags * strides
            cell = np.ravel_multi_index(tuple(np.moveaxis(offsets, -1, 0)), size, mode="clip")
            gaps = [(lag, int(most) - 1 - lag) for lag, most in zip(lags, reach, strict=True)]
            lagged = [
                windows.pad_sides(value, gaps)[(slice(None), *(slice(None), None) * rank)]
                for value in values
            ]
            term = share(cell.reshape(beside), *lagged)
            inside = (offsets < size).all(axis=-1).reshape(beside)
            term = ops.where(inside, term, 0)
            total = term if total is None else total + term
        assert total is not None
        lengths = [math.prod(total.shape[axis : axis + 2]) for axis in range(1, 2 * rank, 2)]
        return self._trim(ops.reshape(total, (-1, *lengths, total.shape[-1])), lengths)

    def _trim(self, padded: Tensor, lengths: Sequence[int]) -> Tensor:
        """Drop the padding, and add zeros for the last cells that no window reached."""
        starts = [before for before, _ in self.window.pads(self.sizes)]
        ends = [start + size for start, size in zip(starts, self.sizes, strict=True)]
        gaps = [(0, positive_part(end - n)) for end, n in zip(ends, lengths, strict=True)]
        return windows.pad_sides(padded, gaps)[(slice(None), *map(slice, starts, ends))]


def first_maximum(cells: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The largest value, and the first cell that holds it."""
    largest, winner = cells[0], ops.zeros_like(cells[0], "int8")
    for index, cell in enumerate(cells[1:], 1):
        winner = ops.where(cell > largest, ops.array(index, "int8"), winner)
        largest = ops.maximum(largest, cell)
    return largest, winner


def if_won(cell: np.ndarray, winner: Tensor, value: Tensor) -> Tensor:
    return ops.where(ops.equal(winner, cell.astype("int8")), value, 0)


def pool(
    forward: Callable[..., tuple[Tensor, ...]],
    backward: Callable[..., tuple[Tensor, ...]],
    options: object,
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


def _output_only(call: tuple[Callable[..., Tensor], object], *tensors: Tensor) -> Tensor:
    forward, options = call
    return forward(options, *tensors)[0]
