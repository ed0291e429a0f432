"""Tiled and locally connected convolution: neighbouring outputs use different kernels."""

import math
from typing import Any

from keras import ops

from kcnn.layers import windows
from kcnn.layers.arguments import LayerError, PerAxis, check_counts, per_axis
from kcnn.layers.base import register
from kcnn.layers.convolution import Convolution
from kcnn.layers.geometry import Shape, Tensor
from kcnn.layers.tiles import correlate_tiled

# Tiles that start alike learn faster than independent ones. This much of each is its own.
_OWN_PART = 0.25


class UntiedConvolution(Convolution):
    """Has a kernel for each place in a tile, shaped (*tile, *kernel_size, channels, filters)."""

    def tile_for(self, sizes: Shape) -> tuple[int, ...]:
        raise NotImplementedError

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        tile, one = self.tile_for(sizes), (*self.window.size, channels, self.filters)

        def initialize(shape: Shape, dtype: str) -> Tensor:
            drawn = self.kernel_initializer(one, dtype=dtype)
            if hasattr(self.kernel_initializer, "seed") and math.prod(tile) > 1:
                return ops.reshape(_variations(drawn, math.prod(tile)), shape)
            return ops.broadcast_to(drawn, shape)

        self.kernel = self.add_kernel("kernel", (*tile, *one), initializer=initialize)

    def convolve(self, x: Tensor) -> Tensor:
        return correlate_tiled(self.window, x, ops.cast(self.kernel, x.dtype))


def _variations(drawn: Tensor, count: int) -> Tensor:
    """Copies of a random kernel, each blended with another rotation of the same numbers."""
    mean, size = ops.mean(drawn), math.prod(drawn.shape)
    centred = ops.reshape(drawn, (size,)) - mean
    own = ops.take(centred, (windows.row_numbers((count, size), (1, 1)) + 1) % size)
    return mean + math.sqrt(1 - _OWN_PART**2) * centred + _OWN_PART * own


@register
class TiledConv(UntiedConvolution):
    """Output position p uses `kernel[p mod tile_size]` (Le, Ngiam et al. 2010).

    Args:
        tile_size: After how many outputs the kernels repeat: an integer, or one an axis.
            1 is the ordinary convolution. The output need not be a multiple of it.
        Others: As in Keras's convolutions; the padding may be "causal" too.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        tile_size: PerAxis = 2,
        strides: PerAxis = 1,
        padding: str = "valid",
        dilation_rate: PerAxis = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            filters, kernel_size, strides, padding, dilation_rate=dilation_rate, **kwargs
        )
        self.tile_size = check_counts("tile_size", tile_size)

    def tile_for(self, sizes: Shape) -> tuple[int, ...]:
        self.tile_size = per_axis("tile_size", self.tile_size, len(sizes))
        return self.tile_size

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tile_size": self.tile_size}


@register
class LocallyConnected(UntiedConvolution):
    """A convolution without sharing: each output position has its own kernel and bias.

    Args: As in Keras's convolutions; the padding may be "causal" too.
    """

    def output_sizes(self, sizes: Shape) -> Shape:
        outputs = super().output_sizes(sizes)
        if None in sizes or (self.built and outputs != tuple(self.kernel.shape[: len(sizes)])):
            raise LayerError(
                "LocallyConnected has weights for each position, so its input's spatial sizes must "
                f"be known and must not change. Received: sizes {sizes}"
            )
        return outputs

    def tile_for(self, sizes: Shape) -> tuple[int, ...]:
        return self.window.output_sizes(sizes)

    def bias_shape(self, sizes: Shape) -> Shape:
        return (*self.tile_for(sizes), self.filters)
