"""The same network for inference alone, with batch normalisation folded into its kernels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, reduce
from typing import Any, Self

import keras
import numpy as np
from keras import layers as stock

from kcnn import layers
from kcnn.models.graphs import graph_of

# Each one's last kernel, and its bias, end in the axis of its outputs. A subclass may differ.
_LINEAR = (
    *(stock.Conv1D, stock.Conv2D, stock.Conv3D, stock.Dense),
    *(stock.DepthwiseConv1D, stock.DepthwiseConv2D, stock.SeparableConv1D, stock.SeparableConv2D),
    *(layers.TiledConv, layers.LocallyConnected, layers.SpectralConv),
    *(layers.MLPConv, layers.SeparableConv),
)
# Pooling a·x + b gives a·pooled + b, provided that a is not negative.
_EVEN_HANDED = (
    *(stock.MaxPooling1D, stock.MaxPooling2D, stock.MaxPooling3D, layers.MaxPooling),
    *(stock.AveragePooling1D, stock.AveragePooling2D, stock.AveragePooling3D),
    *(layers.AveragePooling, layers.BlurPooling, layers.Subsampling),
)


@dataclass(frozen=True)
class Origin:
    """A tensor is `layer(input)`, passed through the layers in `then`."""

    layer: keras.Layer
    input: keras.KerasTensor
    then: tuple[keras.Layer, ...] = ()

    def extend(self, layer: keras.Layer) -> Self:
        return replace(self, then=(*self.then, layer))

    def replay(self, stand_in: keras.Layer) -> keras.KerasTensor:
        return reduce(lambda x, layer: layer(x), (stand_in, *self.then), self.input)


def fold(
    model: keras.Model, substitute: Callable[[Any], Any] = lambda operation: operation
) -> keras.Model:
    """A normalisation that no kernel can absorb becomes one multiplication and one addition.

    `substitute` may exchange any layer for an equal one. The model itself keeps its weights.
    """
    origins: dict[keras.KerasTensor, Origin] = {}
    # A layer that is used twice gets one replacement, since names must differ.
    absorb, rescale, exchange = cache(_absorb), cache(_rescale), cache(substitute)

    def call(operation: Any, *arguments: Any, **options: Any) -> Any:
        operation, x = exchange(operation), arguments[0] if arguments else None
        if type(operation) is stock.Dropout:
            return x
        origin = origins.get(x) if isinstance(x, keras.KerasTensor) else None
        if _normalises_channels(operation, x):
            if not origin or (origin.then and _measure(operation)[0].min() < 0):
                return rescale(operation)(x)
            return origin.replay(absorb(origin.layer, operation, origin.input.shape))
        y = operation(*arguments, **options)
        if getattr(operation, "data_format", "channels_last") == "channels_last":
            if type(operation) in (stock.Flatten, stock.Reshape):
                # Keras measures the batch as it runs; a constant shape lets runtimes plan ahead.
                return keras.ops.reshape(x, (-1, *y.shape[1:]))
            if is_linear(operation):
                origins[y] = Origin(operation, x)
            elif origin and type(operation) in _EVEN_HANDED:
                origins[y] = origin.extend(operation)
        return y

    return rebuild(model, call)


def rebuild(model: keras.Model, call: Callable[..., Any]) -> keras.Model:
    """A model in which `call(operation, *arguments, **options)` takes each operation's place.

    Whatever no longer leads to the output drops out.
    """
    rebuild_inner = cache(lambda inner: rebuild(inner, call))

    def visit(operation: Any, *arguments: Any, **options: Any) -> Any:
        if graph_of(operation):
            return rebuild_inner(operation)(*arguments)
        return call(operation, *arguments, **options)

    return keras.models.clone_model(
        graph_of(model) or model, clone_function=lambda same: same, call_function=visit
    )


def is_linear(operation: Any) -> bool:
    """Whether its last kernel and its bias alone decide its output's scale and offset."""
    return (
        type(operation) in _LINEAR
        and operation.activation is keras.activations.linear
        and not (getattr(operation, "lora_enabled", False) or operation.quantization_mode)
    )


def _normalises_channels(operation: Any, x: Any) -> bool:
    return type(operation) is stock.BatchNormalization and operation.axis in (-1, len(x.shape) - 1)


def _measure(norm: stock.BatchNormalization) -> tuple[np.ndarray, np.ndarray]:
    """Its factor and its offset for each channel."""
    variance = norm.moving_variance.numpy().astype("float64")
    factor = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(variance + norm.epsilon)
    return factor, (norm.beta.numpy() if norm.center else 0) - norm.moving_mean.numpy() * factor


def _rescale(norm: stock.BatchNormalization) -> keras.Layer:
    factor, offset = _measure(norm)
    return stock.Rescaling(factor.tolist(), offset.tolist(), name=norm.name)


def _absorb(layer: keras.Layer, norm: stock.BatchNormalization, shape: Any) -> keras.Layer:
    zeros = {key: "zeros" for key in layer.get_config() if key.endswith("_initializer")}
    changes = {"use_bias": True, "name": f"{layer.name}_{norm.name}"}
    merged = type(layer).from_config(layer.get_config() | zeros | changes)
    merged.build(shape)
    given = {weight.name: weight.numpy() for weight in layer.weights}
    last = [name for name in given if "kernel" in name][-1]
    factor, offset = _measure(norm)
    # A depthwise kernel spreads its outputs over its last two axes.
    axes = given[last].shape[-1 if given[last].shape[-1] == len(factor) else -2 :]
    given[last] = given[last] * factor.reshape(axes)
    given["bias"] = given.get("bias", 0) * factor + offset
    for weight in merged.weights:
        weight.assign(np.broadcast_to(given.get(weight.name, 0), weight.shape).astype(weight.dtype))
    return merged
