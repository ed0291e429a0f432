"""The general convolutional network: blocks of convolutions, each followed by pooling."""

import math
from collections.abc import Mapping, Sized
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, PositiveInt, model_validator

from kcnn.config import Many
from kcnn.config.options import as_sequence
from kcnn.models import blocks
from kcnn.models.architecture import Count, Rate, Stage, Tensor, drop
from kcnn.models.blocks import Convolutional, Head


def _whole_if_possible(size: float) -> int | float:
    return int(size) if size == int(size) else size


PoolSize = Annotated[int | float, Field(ge=1), AfterValidator(_whole_if_possible)]

_PER_BLOCK = ("depth", "kernel_size", "strides", "dilation", "pool_size")


class ConvNet(Convolutional):
    """One block for each width in `filters`: convolve, normalise and activate, then pool.

    `depth`, `kernel_size`, `strides`, `dilation` and `pool_size` take one value, or one a block.
    """

    kind: Literal["convnet"] = "convnet"
    filters: Many[Count] = Field(default=(32, 64), min_length=1, max_length=200)
    depth: Many[Annotated[int, Field(ge=1, le=100)]] = (1,)
    kernel_size: Many[Count] = (3,)
    strides: Many[Count] = (1,)
    dilation: Many[Count] = (1,)
    pool_size: Many[PoolSize] = (2,)
    # Pooling straight after a block's first convolution leaves less for the rest of it to do.
    pool_first: bool = False
    block_dropout: Rate = 0.0  # after each block
    stem: Literal["whitening", "edges", "gabor"] | None = None  # a frozen first convolution
    stem_size: PositiveInt = 3
    head: Head = "flatten"
    dense: Many[Count] = ()  # widths of hidden layers after the head
    pretraining: Literal["tica"] | None = None  # of each convolution in turn, without labels
    pretraining_epochs: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_blocks(self) -> Self:
        for name in _PER_BLOCK:
            if len(values := getattr(self, name)) not in (1, len(self.filters)):
                raise ValueError(
                    f"{name} takes one value, or one for each of the {len(self.filters)} blocks "
                    f"in filters; got {values}."
                )
        if max(self.pool_size) == 1 and (self.pooling not in ("max", None) or self.pooling_options):
            raise ValueError("pooling has no effect: with a pool_size of 1, no block pools.")
        if self.pretraining and self.conv not in ("standard", "tiled", "locally_connected"):
            raise ValueError("pretraining=tica needs conv=standard, tiled or locally_connected.")
        if self.pretraining_epochs and not self.pretraining:
            raise ValueError("pretraining_epochs has no effect without pretraining.")
        return self

    def follow(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        """With more blocks the last block's options repeat; with fewer, the first ones stay."""
        widths = as_sequence(changes.get("filters", self.filters))
        count = len(widths) if isinstance(widths, Sized) else 1
        inherited = {name: getattr(self, name) for name in _PER_BLOCK if name not in changes}
        return {
            name: (values + values[-1:] * count)[:count]
            for name, values in inherited.items()
            if len(values) > 1
        }

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        if self.padding == "causal":
            x = blocks.align_last_step(x, self._total_stride())
        if self.stem:
            x = blocks.filter_with_prior(x, self.stem, self.stem_size, self.padding, examples)
            x = self.activate(x, "stem_activation")
        for index in range(len(self.filters)):
            x = self._block(x, index)
        return self.connect(blocks.gather(x, self.head), self.dense)

    def stages(self) -> list[str | Stage]:
        return [self.pretraining] if self.pretraining else []

    def _in_block(self, option: str, index: int) -> Any:
        values = getattr(self, option)
        return values[index % len(values)]

    def _block(self, x: Tensor, index: int) -> Tensor:
        block = f"block{index + 1}"
        depth, size, stride, dilation, pool = (self._in_block(name, index) for name in _PER_BLOCK)
        for step in range(1, depth + 1):
            first = step == 1
            x = self.convolve(
                x,
                f"{block}_conv{step}",
                self.filters[index],
                size,
                stride if first else 1,
                dilation,
            )
            if first and self.pool_first:
                x = self.pool(x, f"{block}_pool", pool)
            x = self.normalise(x, f"{block}_norm{step}")
            x = self.activate(x, f"{block}_activation{step}")
        if not self.pool_first:
            x = self.pool(x, f"{block}_pool", pool)
        return drop(x, f"{block}_dropout", self.block_dropout)

    def _total_stride(self) -> int:
        steps = []
        for index in range(len(self.filters)):
            steps.append(self._in_block("strides", index))
            if self.pooling and (size := self._in_block("pool_size", index)) != 1:
                steps.append(np.ravel(self.pooling_options.get("strides") or size)[0])
        return int(math.prod(steps))
