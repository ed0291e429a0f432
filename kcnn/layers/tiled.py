"""Tiled and locally connected convolution: neighbouring outputs use different kernels."""

import math
from typing import Any

from keras import ops

from kcnn.layers import windows
from kcnn.layers.arguments import PerAxis, check_counts, per_axis
from kcnn.layers.base import register
from kcnn.layers.convolution import Convolution
from kcnn.layers.geometry import Shape, Tensor


@register
class TiledConv(Convolution):
    """Output position p uses `kernel[p mod tile_size]` (Le, Ngiam et al. 2010)."""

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

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        self.tile_size = per_axis("tile_size", self.tile_size, len(sizes))
        one = (*self.window.size, channels, self.filters)
        self.kernel = self.add_kernel(
            "kernel",
            (*self.tile_size, *one),
            initializer=lambda shape, dtype: ops.broadcast_to(
                self.kernel_initializer(one, dtype=dtype), shape
            ),
        )

    def convolve(self, x: Tensor) -> Tensor:
        import numpy as np

        w, tile, rank = self.window, self.tile_size, self.window.rank
        outputs = w.output_sizes(windows.spatial_sizes(x))
        blocks = [-(-n // t) for n, t in zip(outputs, tile, strict=True)]
        extra = [(0, (m * t - n) * s) for m, t, n, s in zip(blocks, tile, outputs, w.strides)]
        x = windows.pad_sides(windows.pad(w, x), extra)
        cells = [
            x[
                (
                    slice(None),
                    *(
                        slice(o * d, o * d + (m * t - 1) * s + 1, s)
                        for o, d, m, t, s in zip(offset, w.dilation, blocks, tile, w.strides)
                    ),
                )
            ]
            for offset in np.ndindex(w.size)
        ]
        depth = w.cells * x.shape[-1]
        split = [n for pair in zip(blocks, tile) for n in pair]
        order = (*range(2, 2 * rank + 1, 2), 0, *range(1, 2 * rank, 2), 2 * rank + 1)
        patches = ops.transpose(ops.reshape(ops.concatenate(cells, -1), (-1, *split, depth)), order)
        y = ops.matmul(
            ops.reshape(patches, (math.prod(tile), -1, depth)),
            ops.reshape(self.kernel, (-1, depth, self.filters)),
        )
        y = ops.transpose(
            ops.reshape(y, (*tile, -1, *blocks, self.filters)), np.argsort(order).tolist()
        )
        y = ops.reshape(y, (-1, *(m * t for m, t in zip(blocks, tile)), self.filters))
        return y[(slice(None), *(slice(n) for n in outputs))]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "tile_size": self.tile_size}


@register
class LocallyConnected(TiledConv):
    """A convolution without weight sharing."""

    def __init__(self, filters: int, kernel_size: PerAxis, **kwargs: Any) -> None:
        super().__init__(filters, kernel_size, **kwargs)

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        self.tile_size = self.output_sizes(sizes)
        super().create_kernels(sizes, channels)
