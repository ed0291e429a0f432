"""Networks of modules that filter at several sizes side by side."""

from typing import Literal

import keras
import numpy as np
from pydantic import Field, field_validator

from kcnn.config import Many
from kcnn.models.architecture import Count, Rate, Tensor
from kcnn.models.blocks import Convolutional, as_series, crop_alike, gather
from kcnn.models.published import Published, choose_reduction, side_of
from kcnn.models.slots import OVERLAPPING_POOLINGS, PoolingSlot

# The filters of a module's 1×1; 1×1 then 3×3; 1×1 then 5×5; and of the 1×1 after its pooling.
_MODULES = {
    "3a": (64, 96, 128, 16, 32, 32),
    "3b": (128, 128, 192, 32, 96, 64),
    "4a": (192, 96, 208, 16, 48, 64),
    "4b": (160, 112, 224, 24, 64, 64),
    "4c": (128, 128, 256, 24, 64, 64),
    "4d": (112, 144, 288, 32, 64, 64),
    "4e": (256, 160, 320, 32, 128, 128),
    "5a": (256, 160, 320, 32, 128, 128),
    "5b": (384, 192, 384, 48, 128, 128),
}


def _pool_in_place(blocks: Convolutional, x: Tensor, name: str) -> Tensor:
    return blocks.pool(x, f"{name}_pool", 3, strides=1, padding="same")


def _join(name: str, *branches: Tensor) -> Tensor:
    return keras.layers.Concatenate(name=f"{name}_join")(crop_alike(name, *branches))


class GoogLeNet(Published):
    """Szegedy et al. 2015, without the auxiliary classifiers. A module pools by maximum."""

    kind: Literal["googlenet"] = "googlenet"
    dropout: Rate = 0.4

    def stack(self, x: Tensor) -> Tensor:
        reduction = choose_reduction(x)
        x = self.unit(x, "stem1", 64, 7 if reduction > 1 else 3, min(reduction, 2))
        if reduction == 4:
            x = self.halve(x, "stem1_pool", window=3, padding="same")
        x = self.unit(self.unit(x, "stem2", 64, 1), "stem3", 192, 3)
        for module, widths in _MODULES.items():
            name = f"inception{module}"
            if module.endswith("a"):
                x = self.halve(x, f"{name}_reduce", window=3, padding="same")
            x = self._module(x, name, *widths)
        return gather(x, "average")

    def _module(self, x: Tensor, name: str, *widths: int) -> Tensor:
        ones, before_threes, threes, before_fives, fives, after_pool = widths
        maximum = self.model_copy(update={"pooling": "max", "pooling_options": {}})
        return _join(
            name,
            self.unit(x, f"{name}_1", ones, 1),
            self.unit(self.unit(x, f"{name}_3_mix", before_threes, 1), f"{name}_3", threes, 3),
            self.unit(self.unit(x, f"{name}_5_mix", before_fives, 1), f"{name}_5", fives, 5),
            self.unit(_pool_in_place(maximum, x, name), f"{name}_pool_mix", after_pool, 1),
        )


class InceptionTime(Convolutional):
    """One network of the ensemble of Ismail Fawaz et al. 2020, along the first axis."""

    kind: Literal["inception_time"] = "inception_time"
    modules: int = Field(default=6, ge=1, le=100)  # a shortcut spans each three
    branch_filters: Count = 32
    kernel_sizes: Many[Count] = Field(default=(40, 20, 10), min_length=1, max_length=20)

    @field_validator("pooling")
    @classmethod
    def _check_overlap(cls, pooling: PoolingSlot | None) -> PoolingSlot | None:
        if pooling in ("spectral", "blur"):
            names = ", ".join(OVERLAPPING_POOLINGS)
            raise ValueError(f"InceptionTime pools without shrinking. Choose from: {names}.")
        return pooling

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        x = earlier = as_series(x)
        for number in range(1, self.modules + 1):
            name = f"module{number}"
            x = self._module(x, name)
            if number % 3 == 0:
                earlier = self.project(earlier, f"{name}_shortcut_conv", x.shape[-1])
                earlier = self.normalise(earlier, f"{name}_shortcut_norm")
                x = keras.layers.Add(name=f"{name}_add")(crop_alike(f"{name}_add", earlier, x))
                x = earlier = self.activate(x, f"{name}_add_activation")
        return gather(x, "average")

    def _module(self, x: Tensor, name: str) -> Tensor:
        filters = self.branch_filters
        narrow = self.project(x, f"{name}_bottleneck_conv", filters) if x.shape[-1] > 1 else x
        longest = (side_of(x) + 1) // 2 if self.padding == "valid" else side_of(x)
        branches = [
            self.convolve(narrow, f"{name}_conv{number}", filters, min(size, longest))
            for number, size in enumerate(self.kernel_sizes, start=1)
        ]
        pooled = self.project(_pool_in_place(self, x, name), f"{name}_pool_conv", filters)
        x = self.normalise(_join(name, *branches, pooled), f"{name}_norm")
        return self.activate(x, f"{name}_activation")
