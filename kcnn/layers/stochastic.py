"""Stochastic pooling: each window gives one of its cells, drawn in proportion to its size."""

from typing import Any

import keras
from keras import ops

from kcnn.layers import fusion, noise, unrolled, windows
from kcnn.layers.arguments import PerAxis
from kcnn.layers.base import register
from kcnn.layers.geometry import Tensor, Window
from kcnn.layers.pooling import WindowPooling, gradient_to_winner


@register
class StochasticPooling(WindowPooling):
    """Outputs cell i with probability |xᵢ| / Σ|x| in training (Zeiler and Fergus 2013).

    Each sample, window, channel and step draws on its own, and the gradient goes to the drawn
    cell alone. Inference outputs the expectation, Σ xᵢ|xᵢ| / Σ|x|.

    Args:
        pool_size, strides, padding: As in Keras's pooling; the padding may be "causal" too.
        seed: Seeds the draws.
    """

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: str = "valid",
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, **kwargs)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def transform(self, x: Tensor, training: bool) -> Tensor:
        window, work = self.window, noise.WORK if training else 1
        grid = unrolled.Grid.over(window, x) if unrolled.suits(window, x, work) else None
        if not training:
            return fusion.fuse(_expect_unrolled, grid, x) if grid else _expect(window, x)
        key = noise.draw_key(self.seed_generator)
        if grid:
            return unrolled.pool(_draw_unrolled, _draw_gradients, grid, training, x, key)
        return _draw(window, x, key)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}


def _visit(left: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    """Spend a cell's size out of a uniform share of the window's. The last cell reached wins.

    A zero is never reached, so neither padding nor rounding can make one win.
    """
    size = ops.abs(cell)
    return left - size, ops.logical_and(left >= 0, size > 0)


def _draw_unrolled(grid: unrolled.Grid, x: Tensor, key: Tensor) -> tuple[Tensor, Tensor]:
    cells = grid.cells(x)
    total: Tensor = sum(map(ops.abs, cells))
    left = total * ops.cast(noise.uniform(ops.shape(total), key), total.dtype)
    # Where nothing wins the total is 0, or else NaN, which must not be hidden.
    drawn, winner = total, ops.full_like(total, -1, "int8")
    for index, cell in enumerate(cells):
        left, reached = _visit(left, cell)
        drawn = ops.where(reached, cell, drawn)
        winner = ops.where(reached, ops.array(index, "int8"), winner)
    return ops.cast(drawn, x.dtype), winner


def _draw_gradients(grid: unrolled.Grid, upstream: Tensor, winner: Tensor) -> tuple[Tensor, ...]:
    return *gradient_to_winner(grid, upstream, winner), ops.zeros((2,), "float32")


def _draw(window: Window, x: Tensor, key: Tensor) -> Tensor:
    """Find the drawn cells one offset at a time, in the output's memory, then gather them."""
    padded = windows.pad(window, windows.widen(x))
    values = ops.stop_gradient(padded)
    total = windows.total(window, ops.abs(windows.widen(ops.stop_gradient(x))))
    steps, offsets = windows.window_rows(window, padded)
    corners = windows.row_numbers(ops.shape(total)[:-1], steps)

    def visit(index: Tensor, state: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        left, winner = state
        rows = corners + fusion.after(winner, ops.take(offsets, index, axis=0))
        left, reached = _visit(left, windows.take_rows(values, rows))
        return left, ops.where(reached, rows[..., None], winner)

    left = total * ops.cast(noise.uniform(ops.shape(total), key), total.dtype)
    _, winner = ops.fori_loop(0, window.cells, visit, (left, ops.zeros_like(total, "int32")))
    channels = x.shape[-1]
    drawn = ops.take(padded, winner * channels + ops.arange(channels, dtype="int32"))
    return ops.cast(ops.where(total > 0, drawn, total), x.dtype)


def _expect_unrolled(grid: unrolled.Grid, x: Tensor) -> Tensor:
    cells = grid.cells(x)
    inverse = 1 / _or_one(sum(map(ops.abs, cells)))
    return ops.cast(sum(cell * (ops.abs(cell) * inverse) for cell in cells), x.dtype)


def _expect(window: Window, x: Tensor) -> Tensor:
    wide = windows.widen(x)
    # bfloat16 reaches values whose squares float32 cannot hold; the weights' scale cancels.
    weight = ops.abs(wide)
    if keras.backend.standardize_dtype(x.dtype) == "bfloat16":
        largest = ops.max(weight, tuple(range(1, window.rank + 1)), keepdims=True)
        weight = weight / ops.stop_gradient(ops.maximum(largest, 1))
    y = windows.total(window, wide * weight) / _or_one(windows.total(window, weight))
    return ops.cast(y, x.dtype)


def _or_one(total: Tensor) -> Tensor:
    return ops.where(total > 0, total, 1)
