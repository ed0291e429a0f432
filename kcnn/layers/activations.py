"""The activation that Keras lacks."""

from typing import Any

import keras
from keras import ops

from kcnn.layers import fusion, noise
from kcnn.layers.arguments import check_fraction, require
from kcnn.layers.base import register
from kcnn.layers.geometry import Shape, Tensor


@register
class RandomizedReLU(keras.layers.Layer):
    """A leaky ReLU whose negative slope is drawn for each value in training (Xu et al. 2015).

    Args:
        lower, upper: The slope is uniform between these in training, and their mean at inference.
        seed: Seeds the draws.
    """

    def __init__(
        self, lower: float = 1 / 8, upper: float = 1 / 3, seed: int | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.lower = check_fraction("lower", lower)
        self.upper = check_fraction("upper", upper)
        require(lower <= upper, "upper", f"at least `lower`, {lower}", upper)
        self.seed = seed
        self.seed_generator = keras.random.SeedGenerator(seed)
        self.supports_masking = True

    def call(self, inputs: Tensor, training: bool | None = False) -> Tensor:
        x = ops.cast(inputs, self.compute_dtype)
        if not training:
            return ops.leaky_relu(x, (self.lower + self.upper) / 2)
        slopes, key = (self.lower, self.upper), noise.draw_key(self.seed_generator)
        if not fusion.worth_fusing(x, noise.WORK):
            return _leak(slopes, x, x, key)
        # The layer multiplies by a slope, so its gradient is the same product with the upstream.
        return fusion.with_gradient(
            lambda x, key: (fusion.fuse(_leak, slopes, x, x, key), x, key),
            lambda up, x, key: (fusion.fuse(_leak, slopes, up, x, key), ops.zeros_like(key)),
            x,
            key,
        )

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "lower": self.lower, "upper": self.upper, "seed": self.seed}


def _leak(slopes: tuple[float, float], values: Tensor, x: Tensor, key: Tensor) -> Tensor:
    """`values`, times a random slope wherever x is not positive."""
    lower, upper = slopes
    slope = lower + (upper - lower) * noise.uniform(ops.shape(x), key)
    return values * ops.cast(ops.where(x > 0, 1.0, slope), values.dtype)
