"""The usual poolings, with causal padding, and blur pooling. A padded cell is absent."""

import math
from typing import Any

import numpy as np
from keras import ops

from kcnn.layers import windows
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
        return ops.cast(windows.maximum(self.window, windows.widen(x)), x.dtype)


@register
class AveragePooling(WindowPooling):
    """The mean of each window's real cells."""

    def transform(self, x: Tensor, training: bool) -> Tensor:
        count = windows.real_cells(self.window, windows.spatial_sizes(x))
        return ops.cast(windows.total(self.window, windows.widen(x)) / count, x.dtype)


@register
class SumPooling(WindowPooling):
    """Each window's sum."""

    def transform(self, x: Tensor, training: bool) -> Tensor:
        return ops.cast(windows.total(self.window, windows.widen(x)), x.dtype)


@register
class Subsampling(WindowPooling):
    """Cells 0, s, 2s and so on for stride s, as many as a pooling of this window would give."""

    def transform(self, x: Tensor, training: bool) -> Tensor:
        outputs = self.window.output_sizes(windows.spatial_sizes(x))
        kept = (slice(0, n * s, s) for n, s in zip(outputs, self.window.strides, strict=True))
        return x[(slice(None), *kept)]


@register
class BlurPooling(WindowPooling):
    """A binomial low-pass filter as wide as the window, then the stride (Zhang 2019).

    A window of 2 is the average; the paper's filters are `pool_size` 3 and 5 with `strides=2`.
    """

    def transform(self, x: Tensor, training: bool) -> Tensor:
        taps = [[math.comb(k - 1, i) / 2 ** (k - 1) for i in range(k)] for k in self.window.size]
        weights = math.prod(np.ix_(*taps))
        kernel = ops.array(np.tile(weights[..., None, None], (x.shape[-1], 1)), "float32")
        blurred = windows.depthwise(self.window, windows.widen(x), kernel)
        covered = windows.coverage(self.window, windows.spatial_sizes(x), taps)
        return ops.cast(blurred / covered, x.dtype)
