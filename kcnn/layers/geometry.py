"""Padding and window arithmetic. A size may be an integer or, where it is unknown, a tensor."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

Tensor: TypeAlias = Any
Size: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]

PADDINGS = ("valid", "same", "causal")


def span(kernel: int, dilation: int) -> int:
    """The cells from a window's first to its last."""
    return (kernel - 1) * dilation + 1


def output_size(size: Size, kernel: int, stride: int, dilation: int, padding: str) -> Size:
    """The windows along one axis; zero or less where none fits."""
    if padding == "valid":
        return (size - span(kernel, dilation)) // stride + 1
    return (size + stride - 1) // stride


def pad_amounts(
    size: Size, kernel: int, stride: int, dilation: int, padding: str
) -> tuple[Size, Size]:
    """The cells added before and after one axis."""
    if padding == "valid":
        return 0, 0
    if padding == "causal":
        return span(kernel, dilation) - 1, 0
    windows = output_size(size, kernel, stride, dilation, padding)
    total = positive_part((windows - 1) * stride + span(kernel, dilation) - size)
    return total // 2, total - total // 2


def positive_part(size: Size) -> Size:
    """max(size, 0), in a form that a tensor accepts too."""
    return (size + abs(size)) // 2


@dataclass(frozen=True)
class Window:
    """A window sliding over every spatial axis. Causal padding applies to the first, time."""

    size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: str

    @property
    def rank(self) -> int:
        return len(self.size)

    @property
    def cells(self) -> int:
        return math.prod(self.size)

    @property
    def spans(self) -> tuple[int, ...]:
        return tuple(map(span, self.size, self.dilation))

    @property
    def axes(self) -> list[tuple[int, int, int, str]]:
        """Each axis's kernel, stride, dilation and padding."""
        others = "same" if self.padding == "causal" else self.padding
        paddings = [self.padding] + [others] * (self.rank - 1)
        return list(zip(self.size, self.strides, self.dilation, paddings, strict=True))

    def pads(self, sizes: Sequence[Size]) -> list[tuple[Size, Size]]:
        return [pad_amounts(size, *axis) for size, axis in zip(sizes, self.axes, strict=True)]

    def output_sizes(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        return tuple(
            None if size is None else output_size(size, *axis)
            for size, axis in zip(sizes, self.axes, strict=True)
        )
