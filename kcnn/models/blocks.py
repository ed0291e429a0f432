"""The steps that convolutional architectures are made of, and the options that they share."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

import keras
import numpy as np
from pydantic import Field, model_validator

from kcnn import layers
from kcnn.errors import RecipeError
from kcnn.layers.geometry import output_size
from kcnn.models.architecture import Extractor, Rate, Tensor, drop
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

Head = Literal["flatten", "average", "max", "last"]


class Layered(Extractor):
    """An architecture whose hidden layers are normalised and activated."""

    activation: ActivationSlot = "relu"
    batchnorm: bool = True
    # Keras's 0.99 leaves the statistics stale after a short training.
    batchnorm_momentum: Rate = 0.9
    batchnorm_scale: bool = True

    def normalise(self, x: Tensor, name: str) -> Tensor:
        if not self.batchnorm:
            return x
        return keras.layers.BatchNormalization(
            momentum=self.batchnorm_momentum, scale=self.batchnorm_scale, name=name
        )(x)

    def activate(self, x: Tensor, name: str) -> Tensor:
        with naming(name, x):
            return make_layer(self.activation, ACTIVATIONS, rank_of(x), name=name)(x)


class Convolutional(Layered):
    """An architecture whose convolutions, pooling and activations can be swapped."""

    conv: ConvSlot = "standard"
    conv_options: dict[str, Any] = Field(default_factory=dict)  # such as {"tile_size": 4}
    pooling: PoolingSlot | None = "max"
    pooling_options: dict[str, Any] = Field(default_factory=dict)  # such as {"strides": 2}
    padding: Literal["same", "valid", "causal"] = "same"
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
            window = np.broadcast_to(self.conv_options.get("kernel_size", size), rank_of(x))
            _pass_channels_through(layer, window.tolist(), x.shape[-1], self.padding == "causal")
        return y

    def project(self, x: Tensor, name: str, filters: int, stride: int = 1) -> Tensor:
        """A 1×1 convolution. It only mixes channels, so it stays standard whatever `conv` is."""
        plain = {"conv": "standard", "conv_options": {}, "padding": "valid"}
        return self.model_copy(update=plain).convolve(x, name, filters, 1, stride)

    def connect(self, x: Tensor, widths: Iterable[int]) -> Tensor:
        """Hidden dense layers."""
        for number, units in enumerate(widths, start=1):
            name = f"dense{number}"
            x = drop(x, f"{name}_dropout", self.dropout)
            x = keras.layers.Dense(units, kernel_regularizer=self.regularizer(), name=name)(x)
            x = self.activate(x, f"{name}_activation")
        return x

    def pool(self, x: Tensor, name: str, size: float, **options: Any) -> Tensor:
        if self.pooling is None or size == 1:
            return x
        options["pool_size"] = size
        if self.padding == "causal":
            options["padding"] = "causal"
        options |= self.pooling_options
        require_fit(x, name, size, 1, options.get("padding", "valid"))
        with naming(name, x):
            return make_layer(self.pooling, POOLINGS, rank_of(x), name=name, **options)(x)


def align_last_step(x: Tensor, stride: int, name: str = "align") -> Tensor:
    """Pads the start until strides that multiply to `stride` land on the newest step."""
    missing = -(x.shape[1] - 1) % stride
    return _at_edges("ZeroPadding", x, name, [(missing, 0)]) if missing else x


def crop_alike(name: str, *branches: Tensor) -> list[Tensor]:
    """Under valid padding branches shrink unequally; each keeps its middle."""
    least = np.min([branch.shape[1:-1] for branch in branches], axis=0)
    cropped = []
    for number, x in enumerate(branches, start=1):
        extra = (np.array(x.shape[1:-1]) - least).tolist()
        amounts = [(cells // 2, cells - cells // 2) for cells in extra]
        cropped.append(
            _at_edges("Cropping", x, f"{name}_crop{number}", amounts) if any(extra) else x
        )
    return cropped


def gather(x: Tensor, head: Head) -> Tensor:
    """From feature maps to one vector a sample."""
    if head in ("average", "max"):
        return stock(f"Global{head.title()}Pooling", rank_of(x), name="head")(x)
    if head == "last":
        x = _at_edges("Cropping", x, "last_step", [(x.shape[1] - 1, 0)])
    return keras.layers.Flatten(name="head")(x)


def as_series(x: Tensor) -> Tensor:
    """The first axis is time, and all others become channels: a spectrogram's bands, say."""
    if rank_of(x) == 1:
        return x
    return keras.layers.Reshape((x.shape[1], math.prod(x.shape[2:])), name="series")(x)


def _at_edges(family: str, x: Tensor, name: str, amounts: list[tuple[int, int]]) -> Tensor:
    rank = rank_of(x)
    amounts = amounts + [(0, 0)] * (rank - len(amounts))
    return stock(family, rank, amounts[0] if rank == 1 else tuple(amounts), name=name)(x)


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


def _pass_channels_through(
    layer: keras.Layer, window: list[int], channels: int, causal: bool
) -> None:
    """The first filters each copy one input channel; the others keep their random start."""
    for weight in layer.trainable_weights:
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
