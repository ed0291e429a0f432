"""Mixed pooling: a blend of each window's maximum and its average."""

import math
import operator
from typing import Any

import keras
import numpy as np
from keras import ops

from kcnn.layers import fusion, unrolled, windows
from kcnn.layers.arguments import PerAxis, check_choice, check_fraction, require
from kcnn.layers.base import register
from kcnn.layers.geometry import Shape, Tensor
from kcnn.layers.pooling import WindowPooling

MODES = ("fixed", "learned", "gated", "random")
_WINNER_BITS = 2 ** unrolled.MOST_CELLS.bit_length() - 1


@register
class MixedPooling(WindowPooling):
    """a·max + (1 − a)·average of each window (Lee, Gallagher and Tu 2016; Yu et al. 2014).

    Args:
        pool_size, strides, padding: As in Keras's pooling; the padding may be "causal" too.
        mode: Where a comes from. "fixed": `mix`. "learned": one weight a channel, kept in [0, 1],
            starting at `mix`. "gated": the sigmoid of a learned mask's dot product with the
            window. "random": in training, 1 with probability `mix` and otherwise 0, for each
            sample and channel; `mix` at inference.
        mix: The maximum's share, from 0 to 1. A gate always starts at one half.
        seed: Seeds the "random" mode.
    """

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: str = "valid",
        mode: str = "learned",
        mix: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, **kwargs)
        self.mode = check_choice("mode", mode, MODES)
        self.mix = check_fraction("mix", mix)
        rule = "0.5 in the 'gated' mode, where the gate sets the share"
        require(self.mode != "gated" or mix == 0.5, "mix", rule, mix)
        self.seed = seed
        if self.mode == "random":
            self.seed_generator = keras.random.SeedGenerator(seed)

    def prepare(self, sizes: Shape, channels: int) -> None:
        super().prepare(sizes, channels)
        if self.mode == "learned":
            self.share = self.add_weight(
                name="mix",
                shape=(channels,),
                initializer=keras.initializers.Constant(self.mix),
                constraint=_UnitInterval(),
                autocast=False,
            )
        elif self.mode == "gated":
            self.gate = self.add_weight(
                name="gate", shape=self.window.size, initializer="zeros", autocast=False
            )

    def transform(self, x: Tensor, training: bool) -> Tensor:
        window, gated = self.window, self.mode == "gated"
        # XLA stores every cell's view for the gate's gradient, which dense windows cannot afford.
        too_dense = gated and window.cells > 4 * math.prod(window.strides)
        if unrolled.suits(window, x) and not too_dense:
            grid = unrolled.Grid.over(window, x)
            if gated:
                gate = ops.reshape(self.gate, (-1,))
                return unrolled.pool(_gated, _gated_gradients, grid, training, x, gate)
            options, share = (grid, self.mode == "learned"), self._share(x, training)
            return unrolled.pool(_mixed, _mixed_gradients, options, training, x, share)
        wide = windows.widen(x)
        if gated:
            share = ops.sigmoid(windows.weighted_total(window, wide, self.gate))
        else:
            share = self._share(x, training)
        cells = windows.real_cells(window, windows.spatial_sizes(x), windows.wide_dtype(x))
        average = windows.total(window, wide) / cells
        return ops.cast(_blend(share, windows.maximum(window, wide), average), x.dtype)

    def _share(self, x: Tensor, training: bool) -> Tensor:
        """The maximum's share, in the modes where it does not depend on the values."""
        dtype = windows.wide_dtype(x)
        if self.mode == "learned":
            # For optimizers that ignore constraints; the gradient can still bring a stray back.
            share = ops.cast(self.share, dtype)
            return share + ops.stop_gradient(ops.clip(share, 0, 1) - share)
        if self.mode == "random" and training:
            shape = (ops.shape(x)[0], *[1] * self.window.rank, x.shape[-1])
            draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
            return ops.cast(draws < self.mix, dtype)
        return ops.array(self.mix, dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode, "mix": self.mix, "seed": self.seed}


class _UnitInterval(keras.constraints.Constraint):
    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, 0, 1)


def _blend(share: Tensor, largest: Tensor, average: Tensor) -> Tensor:
    return share * largest + (1 - share) * average


def _measure(grid: unrolled.Grid, cells: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    largest, winner = grid.first_maximum(cells)
    return largest, sum(cells) / grid.real_cells, winner


def _pack(gap: Tensor, winner: Tensor) -> Tensor:
    """The gap, with the winner in its last bits. XLA reads the input once for each result.

    Only the mixing weights' gradient uses the gap, and it changes by four parts in a million.
    """

    def forward(gap: Tensor, winner: Tensor) -> tuple[Tensor]:
        bits = _bits(gap)
        packed = ops.bitwise_or(ops.bitwise_and(bits, ~_WINNER_BITS), ops.cast(winner, bits.dtype))
        return (ops.view(packed, gap.dtype),)

    winner = ops.cast(winner, gap.dtype)  # A custom gradient takes floats alone.
    return fusion.with_gradient(forward, lambda up: (up, ops.zeros_like(up)), gap, winner)


def _bits(values: Tensor) -> Tensor:
    return ops.view(values, windows.wide_dtype(values).replace("float", "int"))


def _winner_in(packed: Tensor) -> Tensor:
    return ops.bitwise_and(_bits(ops.stop_gradient(packed)), _WINNER_BITS)


def _mixed(options: tuple[unrolled.Grid, bool], x: Tensor, share: Tensor) -> tuple[Tensor, ...]:
    grid, learned = options
    largest, average, winner = _measure(grid, grid.cells(x))
    y = ops.cast(_blend(share, largest, average), x.dtype)
    return y, _pack(largest - average, winner) if learned else ops.cast(winner, "int8"), share


def _mixed_gradients(
    options: tuple[unrolled.Grid, bool], upstream: Tensor, kept: Tensor, share: Tensor
) -> tuple[Tensor, Tensor]:
    grid, learned = options
    wide = windows.widen(upstream)
    winner = _winner_in(kept) if learned else kept
    to_x = grid.spread(_to_cell, winner, wide * share, wide * (1 - share) / grid.real_cells)
    others = tuple(range(grid.window.rank + 1))
    to_share = ops.sum(wide * kept, others) if learned else ops.zeros_like(share)
    return ops.cast(to_x, upstream.dtype), to_share


def _to_cell(cell: np.ndarray, winner: Tensor, to_winner: Tensor, to_each: Tensor) -> Tensor:
    return unrolled.if_won(cell, winner, to_winner) + to_each


def _gated(grid: unrolled.Grid, x: Tensor, gate: Tensor) -> tuple[Tensor, ...]:
    cells = grid.cells(x)
    largest, average, winner = _measure(grid, cells)
    weights = ops.unstack(ops.cast(gate, largest.dtype))
    share = ops.sigmoid(sum(map(operator.mul, weights, cells)))
    y = ops.cast(_blend(share, largest, average), x.dtype)
    return y, x, gate, share, _pack(largest - average, winner)


def _gated_gradients(
    grid: unrolled.Grid,
    upstream: Tensor,
    x: Tensor,
    gate: Tensor,
    share: Tensor,
    gap: Tensor,
) -> tuple[Tensor, Tensor]:
    wide = windows.widen(upstream)
    to_score = wide * gap * share * (1 - share)

    def to_cell(cell: np.ndarray, to_score: Tensor, *others: Tensor) -> Tensor:
        return _to_cell(cell, *others) + to_score * ops.cast(ops.take(gate, cell), wide.dtype)

    to_each = wide * (1 - share) / grid.real_cells
    to_x = grid.spread(to_cell, to_score, _winner_in(gap), wide * share, to_each)
    to_gate = ops.stack([ops.sum(to_score * cell) for cell in grid.cells(x)])
    return ops.cast(to_x, x.dtype), ops.cast(to_gate, gate.dtype)
