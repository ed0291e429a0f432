"""Stochastic pooling: each window gives one of its cells, drawn in proportion to its size."""

from typing import Any

import keras
import numpy as np
from keras import ops

from kcnn.layers import noise, windows
from kcnn.layers.arguments import PerAxis
from kcnn.layers.base import register
from kcnn.layers.geometry import Tensor
from kcnn.layers.pooling import WindowPooling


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
        window, wide = self.window, windows.widen(x)
        total = windows.total(window, ops.abs(wide))
        if not training:
            weighted = windows.total(window, wide * ops.abs(wide))
            return ops.cast(weighted / ops.where(total > 0, total, 1), x.dtype)
        left = total * noise.uniform(ops.shape(total), noise.draw_key(self.seed_generator))
        padded, sizes = windows.pad(window, wide), windows.spatial_sizes(total)
        drawn = ops.zeros_like(total)
        for offset in np.ndindex(window.size):
            steps = zip(offset, sizes, window.strides, strict=True)
            cell = padded[(slice(None), *(slice(o, o + n * s - s + 1, s) for o, n, s in steps))]
            drawn = ops.where(ops.logical_and(left >= 0, ops.abs(cell) > 0), cell, drawn)
            left = left - ops.abs(cell)
        return ops.cast(drawn, x.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
