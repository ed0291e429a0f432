"""The usual poolings, with causal padding, and blur pooling. A padded cell is absent."""

import math
from typing import Any, ClassVar, TypeAlias

import numpy as np
from keras import ops

from kcnn.layers import unrolled, windows
from kcnn.layers.arguments import PerAxis, check_choice, check_counts, per_axis
from kcnn.layers.base import SpatialLayer, register
from kcnn.layers.geometry import PADDINGS, Shape, Tensor, Window


class WindowPooling(SpatialLayer):
    """Reduces each window of each channel to one value.

    Args:
        pool_size: The window: an integer, or one an axis.
        strides: The step between windows; `None` means `pool_size`.
        padding: "valid", "same" or "causal".
        data_format: "channels_last" or "channels_first".
    """

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: str = "valid",
        data_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, **kwargs)
        self.pool_size = check_counts("pool_size", pool_size)
        self.strides = self.pool_size if strides is None else check_counts("strides", strides)
        self.padding = check_choice("padding", padding, PADDINGS)

    def window_for(self, rank: int) -> Window:
        size = per_axis("pool_size", self.pool_size, rank)
        return Window(size, per_axis("strides", self.strides, rank), (1,) * rank, self.padding)

    def prepare(self, sizes: Shape, channels: int) -> None:
        self.window = self.window_for(len(sizes))
        self.pool_size, self.strides = self.window.size, self.window.strides
        self.dilation_rate = self.window.dilation

    def output_sizes(self, sizes: Shape) -> Shape:
        return self.fit_window(self.window_for(len(sizes)), sizes)

    def get_config(self) -> dict[str, Any]:
        options = {"pool_size": self.pool_size, "strides": self.strides, "padding": self.padding}
        return {**super().get_config(), **options}


@register
class MaxPooling(WindowPooling):
    """Each window's largest value. On a tie, one cell gets the gradient."""

    def transform(self, x: Tensor, training: bool) -> Tensor:
        if unrolled.suits(self.window, x):
            grid = unrolled.Grid.over(self.window, x)
            return unrolled.pool(_maximum, gradient_to_winner, grid, training, x)
        return ops.cast(windows.maximum(self.window, windows.widen(x)), x.dtype)


def _maximum(grid: unrolled.Grid, x: Tensor) -> tuple[Tensor, Tensor]:
    largest, winner = grid.first_maximum(grid.cells(x))
    return ops.cast(largest, x.dtype), ops.cast(winner, "int8")


def gradient_to_winner(grid: unrolled.Grid, upstream: Tensor, winner: Tensor) -> tuple[Tensor]:
    return (
        ops.cast(grid.spread(unrolled.if_won, winner, windows.widen(upstream)), upstream.dtype),
    )


Taps: TypeAlias = tuple[tuple[float, ...], ...]


class LinearPooling(WindowPooling):
    """A weighted sum of each window; a cell's weight is the product of its taps on each axis."""

    normalised: ClassVar[bool]

    def taps(self, size: int) -> tuple[float, ...]:
        return (1.0,) * size

    def transform(self, x: Tensor, training: bool) -> Tensor:
        window, taps = self.window, tuple(map(self.taps, self.window.size))
        if unrolled.suits(window, x):
            options = (unrolled.Grid.over(window, x), taps, self.normalised)
            return unrolled.pool(_weighted, _weighted_gradient, options, training, x)
        weights = _outer(taps)
        if (weights == 1).all():
            y = windows.total(window, windows.widen(x))
        else:
            y = windows.weighted_total(window, windows.widen(x), ops.array(weights))
        if self.normalised:
            y = y / windows.coverage(window, windows.spatial_sizes(x), taps, windows.wide_dtype(x))
        return ops.cast(y, x.dtype)


def _outer(taps: Taps) -> np.ndarray:
    return np.asarray(math.prod(np.ix_(*taps)), "float32")


def _weighted(options: tuple[unrolled.Grid, Taps, bool], x: Tensor) -> tuple[Tensor]:
    grid, taps, normalised = options
    y = sum(float(w) * cell for w, cell in zip(_outer(taps).flat, grid.cells(x), strict=True))
    covered = windows.coverage(grid.window, grid.sizes, taps, grid.dtype) if normalised else 1
    return (ops.cast(y / covered, x.dtype),)


def _weighted_gradient(
    options: tuple[unrolled.Grid, Taps, bool], upstream: Tensor
) -> tuple[Tensor]:
    grid, taps, normalised = options
    covered = windows.coverage(grid.window, grid.sizes, taps, grid.dtype) if normalised else 1
    weights = _outer(taps).ravel()
    spread = grid.spread(
        lambda cell, part: part * ops.array(weights[cell], part.dtype),
        windows.widen(upstream) / covered,
    )
    return (ops.cast(spread, upstream.dtype),)


@register
class SumPooling(LinearPooling):
    """Each window's sum."""

    normalised = False


@register
class AveragePooling(LinearPooling):
    """The mean of each window's real cells."""

    normalised = True


@register
class BlurPooling(LinearPooling):
    """A binomial low-pass filter as wide as the window, then the stride (Zhang 2019).

    A window of 2 is the average; the paper's filters are `pool_size` 3 and 5 with `strides=2`.
    """

    normalised = True

    def taps(self, size: int) -> tuple[float, ...]:
        return tuple(math.comb(size - 1, i) / math.comb(size - 1, size // 2) for i in range(size))


@register
class Subsampling(WindowPooling):
    """Cells 0, s, 2s and so on for stride s, as many as a pooling of this window would give."""

    def transform(self, x: Tensor, training: bool) -> Tensor:
        outputs = self.window.output_sizes(windows.spatial_sizes(x))
        kept = (slice(0, n * s, s) for n, s in zip(outputs, self.window.strides, strict=True))
        return x[(slice(None), *kept)]
