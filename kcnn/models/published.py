"""How a published network adapts to inputs of another size."""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
from pydantic import Field

from kcnn.models.architecture import Tensor
from kcnn.models.blocks import Convolutional, align_last_step
from kcnn.models.slots import OVERLAPPING_POOLINGS

_SMALLEST_TO_HALVE = 4


class Published(Convolutional):
    """The network of a paper on the paper's input. On a smaller one it is narrower, its first
    stride is shorter, and it stops downsampling before nothing is left."""

    # Scales the filters; None follows the input.
    width: float | None = Field(default=None, gt=0, le=16)

    @abstractmethod
    def stack(self, x: Tensor) -> Tensor:
        """As `extract`, with `width` settled."""

    def original_side(self) -> int:
        return 224

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        sizes = x.shape[1:-1]
        side = min(math.sqrt(math.prod(sizes)), max(sizes))  # a series counts as a square
        halvings = np.clip(round(math.log2(self.original_side() / side)), 0, 2)
        return self.model_copy(update={"width": self.width or 0.5 ** int(halvings)}).stack(x)

    def scale(self, filters: int, power: int = 1) -> int:
        return max(1, round(filters * (self.width or 1) ** power))

    def filter(
        self, x: Tensor, name: str, filters: int, size: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        """Convolves and normalises. `filters` is the number in the paper."""
        x, filters = self.align(x, name, stride), self.scale(filters)
        if size == 1:
            x = self.project(x, f"{name}_conv", filters, stride)
        else:
            if self.padding == "valid":  # a kernel may use up half of what is left
                size = min(size, (side_of(x) + 1) // 2)
            x = self.convolve(x, f"{name}_conv", filters, size, stride, dilation)
        return self.normalise(x, f"{name}_norm")

    def unit(
        self, x: Tensor, name: str, filters: int, size: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        """Convolves, normalises and activates."""
        x = self.filter(x, name, filters, size, stride, dilation)
        return self.activate(x, f"{name}_activation")

    def halve(self, x: Tensor, name: str, window: int = 2, padding: str = "valid") -> Tensor:
        """Pools with a stride of 2. Spectral, blur and users' layers keep their own windows."""
        if self.pooling is None or not can_halve(x):
            return x
        options: dict[str, Any] = {}
        if window > 2 and self.pooling in OVERLAPPING_POOLINGS:
            options = {"strides": 2, "padding": padding}
        stride = self.pooling_options.get("strides") or (
            2 if options else self.pooling_options.get("pool_size", 2)
        )
        x = self.align(x, name, int(np.ravel(stride)[0]))
        return self.pool(x, name, window if options else 2, **options)

    def align(self, x: Tensor, name: str, stride: int) -> Tensor:
        return align_last_step(x, stride, f"{name}_align") if self.padding == "causal" else x


def side_of(x: Tensor) -> int:
    return min(x.shape[1:-1])


def can_halve(x: Tensor) -> bool:
    return side_of(x) >= _SMALLEST_TO_HALVE


def choose_reduction(x: Tensor) -> int:
    """How much a stem shrinks its input: by 4 on ImageNet, and not at all on CIFAR-10."""
    return 4 if side_of(x) >= 112 else 2 if side_of(x) >= 56 else 1
