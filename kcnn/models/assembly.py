"""A whole model: raw values in, probabilities or values in their own units out."""

import math
from collections.abc import Callable, Collection
from typing import Any

import keras
from keras import ops

from kcnn.data import Dataset
from kcnn.models.architecture import OUTPUT_LAYER, Architecture, Tensor
from kcnn.models.scales import Scale, survey

__all__ = ["OUTPUT_LAYER", "average_views", "build_model"]

# A window that hardly moves is not magnified past this share of the channel's usual spread.
_LEAST_WINDOW_SPREAD = 0.05


def build_model(architecture: Architecture, dataset: Dataset) -> keras.Model:
    found = survey(dataset.train)
    inputs = keras.Input(dataset.shape, name="input")
    x = _rescale(1 / found.inputs.deviation, -found.inputs.mean / found.inputs.deviation)(inputs)

    def predict(x: Tensor, units: int) -> Tensor:
        return architecture.predict(x, units, dataset)

    if found.targets is None:
        outputs = keras.layers.Softmax(name="probabilities")(predict(x, len(dataset.class_names)))
    elif dataset.task == "forecast":
        channels = list(dataset.target_channels)
        scale = Scale(found.inputs.mean[channels], found.inputs.deviation[channels])
        outputs = _in_own_units(_forecast(x, predict, dataset), scale)
    else:
        outputs = _in_own_units(predict(x, dataset.train.y.shape[1]), found.targets)
    return keras.Model(inputs, outputs, name="network")


def _rescale(factor: Any, offset: Any, name: str = "normalise") -> keras.Layer:
    return keras.layers.Rescaling(factor.tolist(), offset.tolist(), name=name)


def _in_own_units(x: Tensor, scale: Scale) -> Tensor:
    return _rescale(scale.deviation, scale.mean, "values")(x)


def _forecast(x: Tensor, predict: Callable[[Tensor, int], Tensor], dataset: Dataset) -> Tensor:
    """Each window is read against its own level and spread, so that a trend may leave the range
    seen in training."""
    level = ops.mean(x, axis=1, keepdims=True)
    variance = ops.mean(ops.square(x - level), axis=1, keepdims=True)
    spread = ops.sqrt(variance + _LEAST_WINDOW_SPREAD**2)
    shape = dataset.train.y.shape[1:]
    relative = predict((x - level) / spread, math.prod(shape))
    relative = keras.layers.Reshape(shape, name="steps")(relative)
    channels = list(dataset.target_channels)
    return relative * ops.take(spread, channels, axis=2) + ops.take(level, channels, axis=2)


def average_views(predict: Callable[[Any], Any], x: Any, views: Collection[str]) -> Any:
    """The mean prediction over the input, its mirror image and its shifts by one cell."""
    rank = len(x.shape) - 2
    inputs = [x]
    if "shift" in views:
        padded = ops.pad(x, [(0, 0), *[(1, 1)] * rank, (0, 0)], mode="symmetric")
        for start in 0, 2:
            inputs.append(padded[:, *(slice(start, start + size) for size in x.shape[1:-1])])
    if "flip" in views:
        inputs += [ops.flip(view, axis=rank) for view in inputs]
    first, *others = map(predict, inputs)
    return sum(others, first) / len(inputs) if others else first
