"""Residual networks (He et al. 2016)."""

from typing import Literal

import keras
from pydantic import Field, field_validator

from kcnn.models.architecture import Tensor
from kcnn.models.blocks import crop_alike, gather
from kcnn.models.published import Published, can_halve, choose_reduction
from kcnn.models.slots import PoolingSlot

_IMAGENET_BLOCKS = {
    18: (2, 2, 2, 2),
    34: (3, 4, 6, 3),
    50: (3, 4, 6, 3),
    101: (3, 4, 23, 3),
    152: (3, 8, 36, 3),
}
_WITH_BOTTLENECKS = (50, 101, 152)


class Residual(Published):
    def add_shortcut(
        self, x: Tensor, y: Tensor, name: str, filters: int, stride: int = 1
    ) -> Tensor:
        """y plus x, which is projected if its shape differs."""
        if stride > 1 or x.shape[-1] != y.shape[-1]:
            x = self.filter(x, f"{name}_shortcut", filters, 1, stride)
        return keras.layers.Add(name=f"{name}_add")(crop_alike(name, x, y))


class ResNet(Residual):
    """With 18, 34, 50, 101 or 152 layers, the ImageNet form; with any other 6n + 2, CIFAR-10's."""

    kind: Literal["resnet"] = "resnet"
    layers: int = Field(default=18, ge=8, le=1202)
    skip: bool = True  # False gives the paper's plain network
    pooling: PoolingSlot | None = None  # takes the place of the strides, and of the stem's maximum

    @field_validator("layers")
    @classmethod
    def _check_layers(cls, layers: int) -> int:
        if layers not in _IMAGENET_BLOCKS and layers % 6 != 2:
            raise ValueError(
                f"expected 18, 34, 50, 101, 152, or 6n + 2 as in 8 or 20; got {layers}."
            )
        return layers

    def original_side(self) -> int:
        return 224 if self.layers in _IMAGENET_BLOCKS else 1

    def stack(self, x: Tensor) -> Tensor:
        counts = _IMAGENET_BLOCKS.get(self.layers, (self.layers // 6,) * 3)
        filters, reduction = 64 if len(counts) == 4 else 16, choose_reduction(x)
        x = self.unit(x, "stem", filters, 7 if reduction > 1 else 3, min(reduction, 2))
        if reduction == 4:
            stem = self.model_copy(update={"pooling": self.pooling or "max"})
            x = stem.halve(x, "stem_pool", window=3, padding="same")
        for stage, count in enumerate(counts):
            name = f"stage{stage + 1}"
            x = self.halve(x, f"{name}_pool") if stage else x
            for block in range(count):
                strided = stage and not block and not self.pooling and can_halve(x)
                x = self._block(
                    x, f"{name}_block{block + 1}", filters << stage, 2 if strided else 1
                )
        return gather(x, "average")

    def _block(self, x: Tensor, name: str, filters: int, stride: int) -> Tensor:
        x = self.align(x, name, stride)
        if self.layers in _WITH_BOTTLENECKS:
            y = self.unit(self.unit(x, f"{name}a", filters, 1), f"{name}b", filters, 3, stride)
            filters *= 4
            y = self.filter(y, f"{name}c", filters, 1)
        else:
            y = self.filter(self.unit(x, f"{name}a", filters, 3, stride), f"{name}b", filters, 3)
        if self.skip:
            y = self.add_shortcut(x, y, name, filters, stride)
        return self.activate(y, f"{name}_activation")
