"""The steps that convolutional architectures are made of, and the options that they share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import keras
import numpy as np
from pydantic import Field, model_validator

from kcnn import layers
from kcnn.errors import RecipeError
from kcnn.layers.geometry import output_size
from kcnn.models.architecture import Architecture, Rate
from kcnn.models.slots import (
    ACTIVATIONS,
    CONVOLUTIONS,
    POOLINGS,
    ActivationSlot,
    ConvSlot,
    PoolingSlot,
    make_layer,
    stock,
)

Tensor = keras.KerasTensor


class Convolutional(Architecture):
    """An architecture whose convolutions, pooling and activations can be swapped."""

    conv: ConvSlot = "standard"
    conv_options: dict[str, Any] = Field(default_factory=dict)  # such as {"tile_size": 4}
    pooling: PoolingSlot | None = "max"
    pooling_options: dict[str, Any] = Field(default_factory=dict)  # such as {"strides": 2}
    activation: ActivationSlot = "relu"
    padding: Literal["same", "valid", "causal"] = "same"
    batchnorm: bool = True
    # Keras's 0.99 leaves the statistics stale after a short training.
    batchnorm_momentum: Rate = 0.9
    batchnorm_scale: bool = True
    initializer: Literal["glorot_uniform", "he_normal", "orthogonal", "identity"] = "glorot_uniform"

    @model_validator(mode="after")
    def _check_pooling(self) -> Self:
        if self.padding == "causal" and self.pooling == "spectral":
            raise ValueError(
                "spectral pooling cannot be causal: every output sees the whole axis. "
                "Choose another pooling or padding."
            )
        if self.pooling is None and self.pooling_options:
            raise ValueError("pooling_options have no effect without pooling.")
        return self

    def convolve(
        self, x: Tensor, name: str, filters: int, size: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        require_fit(x, name, size, dilation, self.padding)
        options: dict[str, Any] = {
            "filters": filters,
            "kernel_size": size,
            "padding": self.padding,
            "use_bias": not self.batchnorm,  # the normalisation's offset takes its place
        }
        # Defaults are left out, so that a user's class need not accept what it is not asked for.
        if stride != 1:
            options["strides"] = stride
        if dilation != 1:
            options["dilation_rate"] = dilation
        if self.initializer not in ("glorot_uniform", "identity"):
            options["kernel_initializer"] = self.initializer
        if regularizer := self.regularizer():
            options["kernel_regularizer"] = regularizer
        with naming(name, x):
            layer = make_layer(
                self.conv, CONVOLUTIONS, rank_of(x), name=name, **options | self.conv_options
            )
            y = layer(x)
        if self.initializer == "identity":
            _pass_channels_through(layer, x.shape[-1], self.padding == "causal")
        return y

    def pool(self, x: Tensor, name: str, size: float) -> Tensor:
        if self.pooling is None or size == 1:
            return x
        options: dict[str, Any] = {"pool_size": size}
        if self.padding == "causal":
            options["padding"] = "causal"
        options |= self.pooling_options
        require_fit(x, name, size, 1, options.get("padding", "valid"))
        with naming(name, x):
            return make_layer(self.pooling, POOLINGS, rank_of(x), name=name, **options)(x)

    def normalise(self, x: Tensor, name: str) -> Tensor:
        if not self.batchnorm:
            return x
        return keras.layers.BatchNormalization(
            momentum=self.batchnorm_momentum, scale=self.batchnorm_scale, name=name
        )(x)

    def activate(self, x: Tensor, name: str) -> Tensor:
        with naming(name, x):
            return make_layer(self.activation, ACTIVATIONS, rank_of(x), name=name)(x)


def drop(x: Tensor, name: str, rate: float) -> Tensor:
    return keras.layers.Dropout(rate, name=name)(x) if rate else x


def align_last_step(x: Tensor, stride: int) -> Tensor:
    """Pads the start until strides that multiply to `stride` land on the newest step."""
    missing = -(x.shape[1] - 1) % stride
    if not missing:
        return x
    rank = rank_of(x)
    amounts = (missing, 0) if rank == 1 else ((missing, 0), *[(0, 0)] * (rank - 1))
    return stock("ZeroPadding", rank, amounts, name="align")(x)


def filter_with_prior(
    x: Tensor, prior: str, size: int, padding: str, examples: np.ndarray
) -> Tensor:
    """A frozen convolution of known filters. They are assigned, so that the layer stays stock."""
    require_fit(x, "stem", size, 1, padding)
    rank, channels = rank_of(x), x.shape[-1]
    directions = (3**rank - 1) // 2
    initializer, filters = {
        "whitening": (layers.Whitening(examples), 2 * size**rank * channels),
        "edges": (layers.Edges(), 2 * directions * channels),
        "gabor": (layers.Gabor(), 4 * directions * channels),
    }[prior]
    options = {"filters": filters, "kernel_size": size, "padding": padding, "use_bias": False}
    with naming("stem", x):
        layer = CONVOLUTIONS["standard"](rank, name="stem", trainable=False, **options)
        y = layer(x)
        kernel = initializer((*[size] * rank, channels, filters))
        layer.kernel.assign(keras.ops.broadcast_to(kernel, layer.kernel.shape))
    return y


def _pass_channels_through(layer: keras.Layer, channels: int, causal: bool) -> None:
    """The first filters each copy one input channel; the others keep their random start."""
    for weight in layer.trainable_weights:
        window = tuple(layer.kernel_size)
        if weight.name == "kernel" and weight.shape[-2 - len(window) : -1] == (*window, channels):
            kernel, count = weight.numpy(), min(channels, weight.shape[-1])
            cell = [(size - 1) // 2 for size in window]
            cell[0] = window[0] - 1 if causal else cell[0]
            kernel[..., :count] = 0
            kernel[..., *cell, range(count), range(count)] = 1
            weight.assign(kernel)


def rank_of(x: Tensor) -> int:
    return len(x.shape) - 2


def sizes_of(x: Tensor) -> str:
    return "×".join(map(str, x.shape[1:-1]))


def require_fit(x: Tensor, name: str, size: float, dilation: int, padding: str) -> None:
    if output_size(min(x.shape[1:-1]), size, 1, dilation, padding) < 1:  # type: ignore[arg-type]
        raise RecipeError(
            f"The network shrinks its input to nothing at {name}: it receives {sizes_of(x)} and "
            f"needs at least {(size - 1) * dilation + 1} along each axis. Use fewer blocks, less "
            "pooling (a pool_size of 1 skips it), smaller kernels or padding=same."
        )


@contextmanager
def naming(name: str, x: Tensor) -> Iterator[None]:
    """A layer that refuses its arguments or its input is a mistake in the recipe."""
    try:
        yield
    except (TypeError, ValueError) as error:
        reason = str(error).strip()
        raise RecipeError(f"Cannot build {name} on input {x.shape[1:]}: {reason}") from error
