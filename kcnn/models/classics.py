"""The published networks whose layers simply follow one another."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from kcnn.models.architecture import Rate, Tensor, drop
from kcnn.models.blocks import gather
from kcnn.models.published import Published, choose_reduction
from kcnn.models.slots import ActivationSlot, PoolingSlot


class LeNet(Published):
    """LeNet-5 (LeCun et al. 1998)."""

    kind: Literal["lenet"] = "lenet"
    activation: ActivationSlot = "tanh"
    batchnorm: bool = False
    pooling: PoolingSlot | None = "average"
    padding: Literal["same", "valid", "causal"] = "valid"

    def original_side(self) -> int:
        return 1  # it is small enough for any input

    def stack(self, x: Tensor) -> Tensor:
        for block, filters in ("block1", 6), ("block2", 16):
            x = self.halve(self.unit(x, block, filters, 5), f"{block}_pool")
        return self.connect(gather(x, "flatten"), (self.scale(120), self.scale(84)))


class WideHeaded(Published):
    """The ImageNet networks that end in two dense layers of 4,096."""

    dropout: Rate = 0.5

    def end(self, x: Tensor) -> Tensor:
        # They hold most of the weights, so they shrink faster than the convolutions.
        return self.connect(gather(x, "flatten"), [max(self.scale(4096, power=2), 64)] * 2)

    def stack_five(self, x: Tensor, size: int, first_stride: int, second_stride: int) -> Tensor:
        x = self.halve(self.unit(x, "block1", 96, size, first_stride), "block1_pool", window=3)
        x = self.halve(self.unit(x, "block2", 256, 5, second_stride), "block2_pool", window=3)
        for block, filters in ("block3", 384), ("block4", 384), ("block5", 256):
            x = self.unit(x, block, filters, 3)
        return self.end(self.halve(x, "block5_pool", window=3))


class AlexNet(WideHeaded):
    """Krizhevsky, Sutskever and Hinton 2012, in one tower."""

    kind: Literal["alexnet"] = "alexnet"

    def stack(self, x: Tensor) -> Tensor:
        stride = choose_reduction(x)
        return self.stack_five(x, {4: 11, 2: 7, 1: 5}[stride], stride, 1)


class ZFNet(WideHeaded):
    """Zeiler and Fergus 2014: AlexNet with a smaller first kernel and stride."""

    kind: Literal["zfnet"] = "zfnet"

    def stack(self, x: Tensor) -> Tensor:
        size, *strides = {4: (7, 2, 2), 2: (5, 1, 2), 1: (3, 1, 1)}[choose_reduction(x)]
        return self.stack_five(x, size, *strides)


_VGG_REPEATS = {11: (1, 1, 2, 2, 2), 13: (2,) * 5, 16: (2, 2, 3, 3, 3), 19: (2, 2, 4, 4, 4)}
_FROM_TEXT = BeforeValidator(lambda value: int(value) if str(value).isdecimal() else value)


class VGG(WideHeaded):
    """Simonyan and Zisserman 2015."""

    kind: Literal["vgg"] = "vgg"
    layers: Annotated[Literal[11, 13, 16, 19], _FROM_TEXT] = 16

    def stack(self, x: Tensor) -> Tensor:
        plan = zip((64, 128, 256, 512, 512), _VGG_REPEATS[self.layers], strict=True)
        for block, (filters, repeats) in enumerate(plan, start=1):
            for step in range(1, repeats + 1):
                x = self.unit(x, f"block{block}_{step}", filters, 3)
            x = self.halve(x, f"block{block}_pool")
        return self.end(x)


class NetworkInNetwork(Published):
    """Lin, Chen and Yan 2014, for CIFAR-10. The output layer is its last 1×1 convolution."""

    kind: Literal["nin"] = "nin"
    block_dropout: Rate = 0.5  # after each pooling

    def original_side(self) -> int:
        return 32

    def stack(self, x: Tensor) -> Tensor:
        stride = choose_reduction(x)
        for number, widths in enumerate([(192, 160, 96), (192, 192, 192), (192, 192)], start=1):
            block = f"block{number}"
            x = self.unit(
                x, block, widths[0], 3 if number == 3 else 5, stride if number == 1 else 1
            )
            for step, filters in enumerate(widths[1:], start=1):
                x = self.unit(x, f"{block}_mix{step}", filters, 1)
            if number < 3:
                x = self.halve(x, f"{block}_pool", window=3, padding="same")
                x = drop(x, f"{block}_dropout", self.block_dropout)
        return gather(x, "average")
