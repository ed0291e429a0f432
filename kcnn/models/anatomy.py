"""What each layer of a model costs, and how much of the input it sees."""

import math
from dataclasses import dataclass

import keras
import numpy as np

from kcnn import layers


@dataclass(frozen=True)
class LayerFacts:
    name: str
    type: str
    output_shape: tuple[int, ...]
    parameters: int
    flops: int  # for one sample, forward; a multiplication and an addition count as two
    receptive_field: tuple[int, ...]  # cells of the input along each axis, padding included


def dissect(model: keras.Model) -> list[LayerFacts]:
    """One entry for each layer of a model whose layers follow one another."""
    whole = np.array(model.input_shape[1:-1])
    field, jump = np.ones(len(whole)), np.ones(len(whole))
    facts = []
    for layer in model.layers[1:]:
        before, after = layer.input.shape[1:], layer.output.shape[1:]
        window = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
        if len(after) != len(before) or isinstance(layer, layers.SpectralPooling):
            # Every position that is left contributes.
            reach = field + (np.array(before[:-1]) - 1) * jump if len(before) > 1 else field
            field = np.maximum(field, np.minimum(reach, whole))
        elif window is not None:
            cells = 1 if isinstance(layer, layers.Subsampling) else np.array(window)
            field = field + (cells - 1) * getattr(layer, "dilation_rate", 1) * jump
            pooling = not hasattr(layer, "kernel_size")
            jump = jump * (getattr(layer, "strides", None) or (window if pooling else 1))
        facts.append(
            LayerFacts(
                layer.name,
                type(layer).__name__,
                tuple(after),
                layer.count_params(),
                _count_flops(layer, before, after),
                tuple(field.astype(int).tolist()),
            )
        )
    return facts


def _count_flops(layer: keras.Layer, before: tuple[int, ...], after: tuple[int, ...]) -> int:
    positions, rank = math.prod(after[:-1]), len(after) - 1
    if isinstance(layer, layers.TiledConv | layers.LocallyConnected | layers.SpectralConv):
        # However the weights are stored, each output uses one window of them.
        return 2 * math.prod(after) * math.prod(layer.kernel_size) * before[-1]
    if kernels := [weight for weight in layer.weights if "kernel" in weight.name]:
        return 2 * positions * sum(math.prod(kernel.shape) for kernel in kernels)
    if isinstance(layer, layers.SpectralPooling):
        stages = [(*after[: axis + 1], *before[axis + 1 :]) for axis in range(rank)]
        return sum(2 * math.prod(shape) * before[axis] for axis, shape in enumerate(stages))
    if window := getattr(layer, "pool_size", None):
        return math.prod(after) * int(np.prod(np.broadcast_to(window, rank)))
    if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Rescaling):
        return 2 * math.prod(after)
    free = ("Cropping", "Dropout", "Flatten", "Reshape", "ZeroPadding")
    return 0 if type(layer).__name__.startswith(free) else math.prod(before)
