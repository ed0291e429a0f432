"""Convolutional networks for series. Other data is read along its first axis."""

import math
from typing import Literal

import keras
import numpy as np
from pydantic import Field

from kcnn.models.architecture import Count, Rate, Tensor, drop
from kcnn.models.blocks import Convolutional, Head, as_series, gather
from kcnn.models.published import Published
from kcnn.models.slots import PoolingSlot


class FCN(Published):
    """The fully convolutional network of Wang, Yan and Oates 2017."""

    kind: Literal["fcn"] = "fcn"
    pooling: PoolingSlot | None = None  # between the blocks; the paper has none

    def original_side(self) -> int:
        return 1  # the paper has the same widths for every length

    def stack(self, x: Tensor) -> Tensor:
        x = self.halve(self.unit(as_series(x), "block1", 128, 8), "block1_pool")
        x = self.halve(self.unit(x, "block2", 256, 5), "block2_pool")
        return gather(self.unit(x, "block3", 128, 3), "average")


class TCN(Convolutional):
    """Residual blocks of two causal convolutions, whose dilation doubles from block to block
    (Bai, Kolter and Koltun 2018)."""

    kind: Literal["tcn"] = "tcn"
    channels: Count = 32
    kernel_size: int = Field(default=3, ge=2, le=1024)
    # None: as many as it takes to see every step.
    levels: int | None = Field(default=None, ge=1, le=24)
    block_dropout: Rate = 0.0  # after each convolution
    head: Head = "last"
    padding: Literal["causal", "same"] = "causal"
    pooling: None = None

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        x = as_series(x)
        # The last step of n levels sees 1 + 2 (kernel_size - 1) (2ⁿ - 1) steps.
        needed = math.ceil(math.log2(1 + (x.shape[1] - 1) / (2 * (self.kernel_size - 1))))
        for level in range(self.levels or max(needed, 1)):
            x = self._block(x, f"level{level + 1}", dilation=2**level)
        return gather(x, self.head)

    def _block(self, x: Tensor, name: str, dilation: int) -> Tensor:
        y = x
        for step in 1, 2:
            y = self.convolve(y, f"{name}_conv{step}", self.channels, self.kernel_size, 1, dilation)
            y = self.activate(self.normalise(y, f"{name}_norm{step}"), f"{name}_activation{step}")
            y = drop(y, f"{name}_dropout{step}", self.block_dropout)
        if x.shape[-1] != self.channels:
            x = self.project(x, f"{name}_shortcut_conv", self.channels)
        return self.activate(keras.layers.Add(name=f"{name}_add")([x, y]), f"{name}_activation")
