"""Mixed pooling: a blend of each window's maximum and its average."""

from typing import Any

import keras
from keras import ops

from kcnn.layers import windows
from kcnn.layers.arguments import PerAxis, check_choice, check_fraction
from kcnn.layers.base import register
from kcnn.layers.geometry import Shape, Tensor, Window
from kcnn.layers.pooling import WindowPooling

MODES = ("fixed", "learned", "gated", "random")


@register
class MixedPooling(WindowPooling):
    """a·max + (1 − a)·average of each window (Lee, Gallagher and Tu 2016; Yu et al. 2014).

    Args:
        pool_size, strides, padding: As in Keras's pooling; the padding may be "causal" too.
        mode: Where a comes from. "fixed": `mix`. "learned": one weight a channel, kept in [0, 1],
            starting at `mix`. "gated": the sigmoid of a learned mask's dot product with the
            window. "random": in training, 1 with probability `mix` and otherwise 0, for each
            sample and channel; `mix` at inference.
        mix: The maximum's share, from 0 to 1. A gate has no use for it, and starts at one half.
        seed: Seeds the "random" mode.
    """

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: str = "valid",
        mode: str = "learned",
        mix: float = 0.5,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(pool_size, strides, padding, **kwargs)
        self.mode = check_choice("mode", mode, MODES)
        self.mix = check_fraction("mix", mix)
        self.seed = seed
        if self.mode == "random":
            self.seed_generator = keras.random.SeedGenerator(seed)

    def prepare(self, sizes: Shape, channels: int) -> None:
        super().prepare(sizes, channels)
        if self.mode == "learned":
            self.share = self.add_weight(
                name="mix",
                shape=(channels,),
                initializer=keras.initializers.Constant(self.mix),
                constraint=_UnitInterval(),
                autocast=False,
            )
        elif self.mode == "gated":
            self.gate = self.add_weight(
                name="gate", shape=self.window.size, initializer="zeros", autocast=False
            )

    def transform(self, x: Tensor, training: bool) -> Tensor:
        return _blend(self.window, x, self._share_of_maximum(x, training))

    def _share_of_maximum(self, x: Tensor, training: bool) -> Tensor:
        if self.mode == "learned":
            # For optimizers that ignore constraints; the gradient can still bring a stray back.
            share = ops.convert_to_tensor(self.share)
            return share + ops.stop_gradient(ops.clip(share, 0, 1) - share)
        if self.mode == "gated":
            kernel = ops.convert_to_tensor(self.gate)[..., None, None] * ops.ones((x.shape[-1], 1))
            return ops.sigmoid(windows.depthwise(self.window, windows.widen(x), kernel))
        if self.mode == "random" and training:
            shape = (ops.shape(x)[0], *[1] * self.window.rank, x.shape[-1])
            draws = keras.random.uniform(shape, dtype="float32", seed=self.seed_generator)
            return ops.cast(draws < self.mix, self.variable_dtype)
        return ops.array(self.mix, self.variable_dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "mode": self.mode, "mix": self.mix, "seed": self.seed}


class _UnitInterval(keras.constraints.Constraint):
    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, 0, 1)


def _blend(window: Window, x: Tensor, share: Tensor) -> Tensor:
    wide = windows.widen(x)
    average = windows.total(window, wide) / windows.real_cells(window, windows.spatial_sizes(x))
    return ops.cast(share * windows.maximum(window, wide) + (1 - share) * average, x.dtype)
