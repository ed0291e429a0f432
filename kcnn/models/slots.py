"""The layers that fill an architecture's slots: a built-in name, or the user's own class."""

import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Annotated, Any

import keras
from pydantic import PlainSerializer, PlainValidator

from kcnn import layers
from kcnn.config.code import find_imported, import_path
from kcnn.errors import RecipeError, suggest

Maker = Callable[..., keras.Layer]  # called with the rank, then the layer's arguments


def stock(family: str, rank: int, /, *arguments: Any, **options: Any) -> keras.Layer:
    """Keras's own layer for this rank: `stock("Conv", 2, ...)` is a `Conv2D`."""
    return getattr(keras.layers, f"{family}{rank}D")(*arguments, **options)


def _any_rank(layer: Callable[..., keras.Layer], **defaults: Any) -> Maker:
    return lambda rank, **options: layer(**defaults | options)


def _stock_unless_causal(family: str, causal: type[keras.Layer]) -> Maker:
    def make(rank: int, **options: Any) -> keras.Layer:
        if options.get("padding") == "causal":
            return causal(**options)
        return stock(family, rank, **options)

    return make


def _standard_conv(rank: int, **options: Any) -> keras.Layer:
    # Keras pads causally in 1-D alone, and does not stride and dilate at once.
    causal = options["padding"] == "causal" and rank > 1
    if causal or (options.get("strides", 1) != 1 and options.get("dilation_rate", 1) != 1):
        return layers.TiledConv(tile_size=1, **options)
    return stock("Conv", rank, **options)


def _blur(rank: int, pool_size: int, **options: Any) -> keras.Layer:
    # A filter no wider than its stride would be plain average pooling.
    defaults: dict[str, Any] = {"strides": pool_size, "padding": "same"}
    return layers.BlurPooling(pool_size + 1, **defaults | options)


def _prelu(rank: int, **options: Any) -> keras.Layer:
    slope = keras.initializers.Constant(0.25)
    return keras.layers.PReLU(slope, shared_axes=list(range(1, rank + 1)) or None, **options)


CONVOLUTIONS: Mapping[str, Maker] = {
    "standard": _standard_conv,
    "tiled": _any_rank(layers.TiledConv),
    "locally_connected": _any_rank(layers.LocallyConnected),
    "separable": _any_rank(layers.SeparableConv),
    "mlp": _any_rank(layers.MLPConv),
    "spectral": _any_rank(layers.SpectralConv),
}

POOLINGS: Mapping[str, Maker] = {
    "max": _stock_unless_causal("MaxPooling", layers.MaxPooling),
    "average": _stock_unless_causal("AveragePooling", layers.AveragePooling),
    "sum": _any_rank(layers.SumPooling),
    "subsample": _any_rank(layers.Subsampling),
    "blur": _blur,
    "mixed": _any_rank(layers.MixedPooling),
    "mixed_fixed": _any_rank(layers.MixedPooling, mode="fixed"),
    "mixed_gated": _any_rank(layers.MixedPooling, mode="gated"),
    "mixed_random": _any_rank(layers.MixedPooling, mode="random"),
    "stochastic": _any_rank(layers.StochasticPooling),
    "spectral": _any_rank(layers.SpectralPooling),
}

# Those whose window may be wider than their stride.
OVERLAPPING_POOLINGS = tuple(name for name in POOLINGS if name not in ("blur", "spectral"))

ACTIVATIONS: Mapping[str, Maker] = {
    "relu": _any_rank(keras.layers.ReLU),
    "leaky_relu": _any_rank(keras.layers.LeakyReLU, negative_slope=0.1),
    "prelu": _prelu,
    "randomized_relu": _any_rank(layers.RandomizedReLU),
    **{
        name: _any_rank(partial(keras.layers.Activation, name))
        for name in ("elu", "gelu", "sigmoid", "silu", "tanh", "linear")
    },
}

Slot = str | type[keras.Layer]


def make_layer(slot: Slot, names: Mapping[str, Maker], rank: int, **options: Any) -> keras.Layer:
    if isinstance(slot, str) and slot in names:
        return names[slot](rank, **options)
    return (_imported(slot) if isinstance(slot, str) else slot)(**options)


def user_layers(stored: Iterable[object]) -> list[type[keras.Layer]]:
    """The classes that these stored option values name."""
    paths = (value for value in stored if isinstance(value, str))
    return [_imported(path) for path in paths if re.fullmatch(r"[^:]+:[\w.<>]+", path)]


def _imported(path: str) -> type[keras.Layer]:
    if not _is_layer_class(found := find_imported(path)):
        raise RecipeError(
            f"This needs the layer {path}, and kcnn runs no code that you did not name. "
            "Import its module first, or pass its file with --code."
        )
    return found


def _is_layer_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, keras.Layer)


def _reader(names: Mapping[str, Maker]) -> PlainValidator:
    def read(value: Any) -> Slot:
        if _is_layer_class(value):
            return value
        if not isinstance(value, str):
            raise ValueError(f"expected a name or a subclass of keras.Layer; got {value!r:.80}.")
        if ":" in value:  # a stored import path stays text until the user imports it
            found = find_imported(value)
            return found if _is_layer_class(found) else value
        if value not in names:
            raise ValueError(f"unknown layer {value!r}. {suggest(value, names)}")
        return value

    return PlainValidator(read)


_BY_NAME = PlainSerializer(
    lambda slot: slot if isinstance(slot, str) else import_path(slot), when_used="json"
)
ConvSlot = Annotated[Slot, _reader(CONVOLUTIONS), _BY_NAME]
PoolingSlot = Annotated[Slot, _reader(POOLINGS), _BY_NAME]
ActivationSlot = Annotated[Slot, _reader(ACTIVATIONS), _BY_NAME]
