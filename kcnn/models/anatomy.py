"""What each layer of a model costs, and how much of the input it sees."""

import math
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kcnn import layers
from kcnn.layers.geometry import Window
from kcnn.models.graphs import propagate
from kcnn.models.neighbours import NeighbourVote

Shape = tuple[int, ...]

_RECURRENT = (keras.layers.RNN, keras.layers.Bidirectional)
_SEE_ALL = (layers.SpectralPooling, *_RECURRENT)


@dataclass(frozen=True)
class LayerFacts:
    name: str
    type: str
    output_shape: tuple[int, ...]
    parameters: int
    flops: int  # for one sample, forward; a multiplication and an addition count as two
    # Cells of the input along each axis, padding included; None from a closed block on.
    receptive_field: tuple[int, ...] | None


@dataclass(frozen=True)
class _Sight:
    """On each axis, position p sees the input's cells `first` to `last`, plus p × `jump`."""

    first: np.ndarray
    last: np.ndarray
    jump: np.ndarray

    @property
    def size(self) -> np.ndarray:
        return self.last - self.first + 1

    def widen(self, before: Any, after: Any, strides: Any = 1) -> "_Sight":
        first, last = self.first - before * self.jump, self.last + after * self.jump
        return _Sight(first, last, self.jump * strides)


def dissect(model: keras.Model) -> list[LayerFacts]:
    """One entry for each call of a layer in a functional or sequential model, nested or not."""
    whole = np.array(model.input_shape[1:-1])
    facts: list[LayerFacts] = []
    counted: set[keras.Layer] = set()

    def visit(node: Any, sights: list[_Sight]) -> list[_Sight]:
        layer, after = node.operation, node.outputs[0].shape[1:]
        shapes = [tensor.shape[1:] for tensor in node.input_tensors]
        given = list(zip(sights, shapes, strict=True))
        if not isinstance(layer, keras.Layer):
            # What is broadcast is a statistic, such as a window's level: no view of the input.
            given = [pair for pair in given if pair[1][:-1] == after[:-1]] or given
        sight = _unite([_follow(layer, *pair, after, whole) for pair in given])
        if isinstance(layer, keras.Layer):
            parameters = 0 if layer in counted else layer.count_params()
            flops = _count_flops(layer, shapes[0], after) * max(1, len(shapes) - 1)
            known = not (_is_closed_block(layer) or (facts and not facts[-1].receptive_field))
            field = tuple(np.ceil(sight.size).astype(int).tolist()) if known else None
            facts.append(
                LayerFacts(layer.name, type(layer).__name__, after, parameters, flops, field)
            )
            counted.add(layer)
        return [sight] * len(node.outputs)

    zeros = np.zeros(len(whole))
    propagate(model, [_Sight(zeros, zeros, zeros + 1)], visit)
    return facts


def _tells_window(layer: keras.Layer) -> bool:
    return hasattr(layer, "pool_size") or hasattr(layer, "kernel_size")


def list_kernels(layer: keras.Layer) -> list[keras.Variable]:
    return [weight for weight in layer.weights if "kernel" in weight.name]


def has_window(layer: keras.Layer) -> bool:
    return _tells_window(layer) or any(kernel.ndim > 2 for kernel in list_kernels(layer))


def _is_closed_block(layer: keras.Layer) -> bool:
    """It holds convolutions, but does not say how far it sees."""
    return has_window(layer) and not _tells_window(layer)


def _unite(sights: list[_Sight]) -> _Sight:
    """Where branches meet, a position sees what any of them sees."""
    first, last, jump = zip(*((it.first, it.last, it.jump) for it in sights), strict=True)
    if np.ptp(jump, axis=0).any():  # a branch that has gathered all positions has no place
        return max(sights, key=lambda sight: sight.size.prod())
    return _Sight(np.min(first, axis=0), np.max(last, axis=0), jump[0])


def _follow(layer: Any, sight: _Sight, before: Shape, after: Shape, whole: np.ndarray) -> _Sight:
    sizes, outputs = np.array(before[:-1]), np.array(after[:-1])
    if not len(sizes):
        return sight
    if len(sizes) > len(whole):  # folded into more axes, in an order that we cannot know
        return _Sight(0 * whole, whole - 1, 0 * whole)
    if len(sizes) < len(whole):  # a series along the first axis, the others being its channels
        along = _Sight(sight.first[:1], sight.last[:1], sight.jump[:1])
        along = _follow(layer, along, before, after, whole[:1])
        return _Sight(*(np.r_[vars(along)[name], vars(sight)[name][1:]] for name in vars(sight)))
    window = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    kind = type(layer).__name__
    if len(outputs) == len(sizes) and not isinstance(layer, _SEE_ALL):
        if window is not None and "Transpose" not in kind:
            return _slide(layer, sight, window, sizes)
        if kind.startswith(("ZeroPadding", "Cropping")):
            amounts = layer.padding if kind.startswith("Zero") else -np.array(layer.cropping)
            start = np.reshape(amounts, (-1, 2))[:, 0]
            return sight.widen(start, -start)
        if (outputs == sizes).all():
            return sight
        if (outputs > 1).all():  # resampled: a new cell reads the old ones on either side
            return sight.widen(0, 1, sizes / outputs)
    # Every position that is left contributes, but for those of a first axis that stays.
    reach = np.minimum(sight.size + (sizes - 1) * sight.jump, whole)
    stays = np.zeros(len(sizes), bool)
    stays[0] = len(outputs) == 1 and len(sizes) > 1 and outputs[0] == sizes[0]
    size = np.where(stays, sight.size, np.maximum(sight.size, reach))
    return _Sight(sight.first, sight.first + size - 1, np.where(stays, sight.jump, 0))


def _slide(layer: keras.Layer, sight: _Sight, window: Any, sizes: np.ndarray) -> _Sight:
    pooling = not hasattr(layer, "kernel_size")
    strides = getattr(layer, "strides", None) or (window if pooling else 1)
    if isinstance(layer, layers.Subsampling):
        return sight.widen(0, 0, np.array(strides))
    geometry = (window, strides, getattr(layer, "dilation_rate", 1))
    axes = (tuple(np.broadcast_to(values, len(sizes))) for values in geometry)
    slid = Window(*axes, getattr(layer, "padding", "valid"))  # type: ignore[call-arg, arg-type]
    before: np.ndarray = np.array(slid.pads(sizes.tolist()))[:, 0]
    return sight.widen(before, np.array(slid.spans) - 1 - before, np.array(slid.strides))


def _count_flops(layer: keras.Layer, before: Shape, after: Shape) -> int:
    positions, rank = math.prod(after[:-1]), len(after) - 1
    if isinstance(layer, NeighbourVote):
        return 2 * math.prod(layer.samples.shape)
    if isinstance(layer, _RECURRENT):
        positions = before[0]
    if isinstance(layer, layers.TiledConv | layers.LocallyConnected | layers.SpectralConv):
        # However the weights are stored, each output uses one window of them.
        return 2 * math.prod(after) * int(np.prod(layer.kernel_size)) * before[-1]
    if kernels := list_kernels(layer):
        return 2 * positions * sum(math.prod(kernel.shape) for kernel in kernels)
    if isinstance(layer, layers.SpectralPooling):
        stages = [(*after[: axis + 1], *before[axis + 1 :]) for axis in range(rank)]
        return sum(2 * math.prod(shape) * before[axis] for axis, shape in enumerate(stages))
    if window := getattr(layer, "pool_size", None):
        return math.prod(after) * int(np.prod(np.broadcast_to(window, rank)))
    if isinstance(layer, keras.layers.BatchNormalization | keras.layers.Rescaling):
        return 2 * math.prod(after)
    free = ("Concatenate", "Cropping", "Dropout", "Flatten", "Reshape", "ZeroPadding")
    return 0 if type(layer).__name__.startswith(free) else math.prod(before)
