"""Spectral pooling: a smaller signal with the same low frequencies."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import keras
from keras import ops

from kcnn.layers import windows
from kcnn.layers.arguments import (
    LayerError,
    PerAxis,
    check_choice,
    check_counts,
    check_fraction,
    is_number,
    per_axis,
    require,
)
from kcnn.layers.base import SpatialLayer, register
from kcnn.layers.geometry import Shape, Size, Tensor
from kcnn.layers.resampling import resample


@register
class SpectralPooling(SpatialLayer):
    """Keeps the lowest frequencies of each axis (Rippel, Snoek and Adams 2015).

    It equals `scipy.signal.resample` along each spatial axis, so the mean is kept.

    Args:
        pool_size: The factor by which an axis shrinks: 1 or more, and not necessarily whole.
        padding: "valid" rounds the output size down, and "same" rounds it up.
        output_size: The output size itself, in place of `pool_size`.
        frequency_dropout: From 0 to 1. Each training step zeroes the highest of the kept
            frequencies, a share of them drawn uniformly from 0 to this.
        seed: Seeds frequency dropout.
    """

    def __init__(
        self,
        pool_size: float | Sequence[float] = 2,
        padding: str = "valid",
        output_size: PerAxis | None = None,
        frequency_dropout: float | None = None,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        factors = pool_size if isinstance(pool_size, Sequence) else [pool_size]
        holds = all(is_number(factor) and 1 <= factor < math.inf for factor in factors)
        require(holds, "pool_size", "a number of at least 1, or one an axis", pool_size)
        rule = "'valid' or 'same', since every output sees the whole axis"
        require(padding != "causal", "padding", rule, padding)
        self.pool_size = tuple(pool_size) if isinstance(pool_size, Sequence) else pool_size
        self.padding = check_choice("padding", padding, ("valid", "same"))
        self.output_size = None if output_size is None else check_counts("output_size", output_size)
        unused = output_size is not None and set(factors) != {2}
        require(not unused, "pool_size", "left out when `output_size` is given", pool_size)
        self.frequency_dropout = frequency_dropout
        self.seed = seed
        if frequency_dropout is not None and check_fraction("frequency_dropout", frequency_dropout):
            self.seed_generator = keras.random.SeedGenerator(seed)

    def prepare(self, sizes: Shape, channels: int) -> None:
        self.pool_size = per_axis("pool_size", self.pool_size, len(sizes))
        self.dilation_rate = (1,) * len(sizes)
        self.strides = tuple(
            size / output if size and output else factor
            for size, output, factor in zip(
                sizes, self.output_sizes(sizes), self.pool_size, strict=True
            )
        )

    def output_sizes(self, sizes: Shape) -> Shape:
        outputs = self._shrink(sizes)
        for size, output in zip(sizes, outputs, strict=True):
            if size is not None and not 1 <= output <= size:
                raise LayerError(
                    "Each output size of SpectralPooling must be from 1 to the input's. "
                    f"Received: sizes {sizes}, which would become {outputs}"
                )
        return outputs

    def _shrink(self, sizes: Sequence[Size]) -> tuple[Size, ...]:
        if self.output_size is not None:
            return per_axis("output_size", self.output_size, len(sizes))
        factors = per_axis("pool_size", self.pool_size, len(sizes))
        return tuple(
            None if size is None else _divide(size, factor, round_up=self.padding == "same")
            for size, factor in zip(sizes, factors, strict=True)
        )

    def transform(self, x: Tensor, training: bool) -> Tensor:
        band = None
        if training and self.frequency_dropout:
            dropped = keras.random.uniform((), dtype="float32", seed=self.seed_generator)
            band = 1 - self.frequency_dropout * dropped
        # Ringing can carry float16 past its range between one axis and the next.
        y = windows.widen(x) if self.compute_dtype == "float16" else x
        # The last axis first: its rows lie closest, so it suits the pass over the whole input.
        for axis, size in reversed(list(enumerate(self._shrink(windows.spatial_sizes(x)), 1))):
            y = windows.along_axis(functools.partial(resample, size=size, band=band), y, axis, size)
        return ops.cast(y, x.dtype)

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "pool_size": self.pool_size,
            "padding": self.padding,
            "output_size": self.output_size,
            "frequency_dropout": self.frequency_dropout,
            "seed": self.seed,
        }


def _divide(size: Size, factor: float, round_up: bool) -> Size:
    # In whole numbers, since 33 / 1.1 is 29.999999999999996 in floating point.
    top, bottom = Fraction(float(factor)).limit_denominator(1000).as_integer_ratio()
    whole, rest = size // top, size % top
    return whole * bottom + (rest * bottom + (top - 1 if round_up else 0)) // top
