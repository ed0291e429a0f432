"""Watches a Keras model run. This needs no graph, so nested and subclassed models work too."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcnn.errors import DataError, KcnnError, suggest
from kcnn.layers import plain_ops
from kcnn.models.anatomy import has_window

_SQUASHES = (keras.activations.softmax, keras.activations.sigmoid)
_PREPARING = (keras.layers.Rescaling, keras.layers.Normalization)


class NotApplicableError(KcnnError):
    """The model has nothing of the kind that this figure shows."""


@dataclass(frozen=True)
class Call:
    layer: keras.Layer
    inputs: list[tf.Tensor]
    output: tf.Tensor


@dataclass(frozen=True)
class Stage:
    """A convolution or pooling, and its output after the normalisation and activation."""

    layer: keras.Layer
    output: tf.Tensor

    @property
    def name(self) -> str:
        return self.layer.name

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.output.shape[1:-1])


def list_leaves(model: keras.Model) -> Iterator[keras.Layer]:
    """Its layers, with those of nested models in their place. Any other layer counts as one."""
    for layer in model.layers:
        if isinstance(layer, keras.Model):
            yield from list_leaves(layer)
        elif not isinstance(layer, keras.layers.InputLayer):
            yield layer


def read_samples(model: keras.Model, x: Any) -> np.ndarray:
    """`x` as a batch that the model takes. A missing axis of one channel is added."""
    x = np.asarray(x)
    if any(getattr(layer, "data_format", "") == "channels_first" for layer in list_leaves(model)):
        raise NotApplicableError("Inspection needs a channels-last model.")
    expected = getattr(model, "input_shape", None) or (None,) * x.ndim
    if not isinstance(expected, tuple):
        raise NotApplicableError("Inspection needs a model with one input.")
    x = x[..., None] if x.ndim == len(expected) - 1 and expected[-1] == 1 else x
    fits = x.ndim == len(expected) and all(
        size in (None, given) for size, given in zip(expected[1:], x.shape[1:], strict=True)
    )
    if not (fits and x.size and x.dtype.kind in "biuf"):
        raise DataError(
            f"The model takes a batch of numbers of shape {expected}; got {x.dtype} of {x.shape}."
        )
    return x


@contextmanager
def replacing(layer: keras.Layer, name: str, value: object) -> Iterator[None]:
    """Goes past Keras's tracking of attributes, so that the layer is left exactly as it was."""
    own = vars(layer)
    before = {name: own[name]} if name in own else {}
    own[name] = value
    try:
        yield
    finally:
        del own[name]
        own.update(before)


@contextmanager
def _quietly() -> Iterator[None]:
    """Keras traces each grouped convolution apart, and TensorFlow warns of it."""
    logger = tf.get_logger()

    def keep(record: logging.LogRecord) -> bool:
        return "retracing" not in record.getMessage()

    logger.addFilter(keep)
    try:
        yield
    finally:
        logger.removeFilter(keep)


class Probe:
    """One pass at inference, on a tape. `scores` is the output before its softmax or sigmoid."""

    def __init__(self, model: keras.Model, x: Any) -> None:
        self.samples = read_samples(model, x)
        self.input = tf.constant(self.samples.astype("float32"))
        self.calls: list[Call] = []
        self.tape = tf.GradientTape(persistent=True)
        with ExitStack() as stack, plain_ops(), _quietly(), self.tape:
            for layer in dict.fromkeys(list_leaves(model)):
                stack.enter_context(replacing(layer, "call", self._watch(layer)))
            self.tape.watch(self.input)
            self.output = model(self.input, training=False)
            if not tf.is_tensor(self.output):
                raise NotApplicableError("Inspection needs a model with one output.")
            stack.close()
            self.scores = tf.cast(self._unsquash(), tf.float32)
        self.stages = self._find_stages()

    def _watch(self, layer: keras.Layer) -> Callable[..., Any]:
        call = layer.call

        @wraps(call)
        def watched(*arguments: Any, **options: Any) -> Any:
            output = call(*arguments, **options)
            inputs = list(filter(tf.is_tensor, keras.tree.flatten((arguments, options))))
            if inputs and tf.is_tensor(output):
                self.calls.append(Call(layer, inputs, output))
            return output

        return watched

    def _unsquash(self) -> tf.Tensor:
        last = next((call for call in self.calls if call.output is self.output), None)
        if last and isinstance(last.layer, keras.layers.Softmax):
            return last.inputs[0]
        if last and getattr(last.layer, "activation", None) in _SQUASHES:
            with replacing(last.layer, "activation", keras.activations.linear):
                return last.layer(last.inputs[0])
        sums = tf.reduce_sum(tf.cast(self.output, tf.float32), axis=-1)
        if self.output.shape[-1] > 1 and np.allclose(sums, 1, atol=1e-3):  # such as an ensemble's
            logarithms = tf.math.log(tf.maximum(self.output, 1e-30))
            return logarithms - tf.reduce_mean(logarithms, axis=-1, keepdims=True)
        return self.output

    def _find_stages(self) -> list[Stage]:
        """A layer that is called again, as for a mirrored view, counts once."""
        stages: dict[int, Stage] = {}
        for call in self.calls:
            if len(call.output.shape) != self.samples.ndim or self.samples.ndim < 3:
                continue
            if has_window(call.layer):
                stages.setdefault(id(call.layer), Stage(call.layer, call.output))
                continue
            for key, stage in reversed(stages.items()):
                fed = any(tensor is stage.output for tensor in call.inputs)
                if fed and call.output.shape == stage.output.shape:
                    stages[key] = Stage(stage.layer, call.output)
                    break
        return list(stages.values())

    @property
    def prepared(self) -> tf.Tensor:
        """The input after its normalisation, whose statistics may span the whole sample."""
        calls = (call for call in self.calls if not isinstance(call.layer, _PREPARING))
        first = next((call.inputs[0] for call in calls), self.input)
        return first if first.shape == self.input.shape else self.input

    def require_stages(self) -> list[Stage]:
        if not self.stages:
            raise NotApplicableError("The model has no convolution or pooling over all axes.")
        return self.stages

    def find_stage(self, name: str) -> Stage:
        stages = {stage.name: stage for stage in self.require_stages()}
        if name not in stages:
            raise KcnnError(f"There is no convolution or pooling {name!r}. {suggest(name, stages)}")
        return stages[name]

    def pull_back(self, output: tf.Tensor, weights: np.ndarray, source: tf.Tensor) -> np.ndarray:
        """The gradient of the sum of `weights * output` with respect to `source`."""
        gradient = None
        with suppress(LookupError):  # an operation that defines no gradient
            gradient = self.tape.gradient(output, source, tf.cast(weights, output.dtype))
        if gradient is None:
            raise NotApplicableError("The model's output has no gradient.")
        return as_array(gradient)


def as_array(tensor: Any) -> np.ndarray:
    return tf.cast(tf.convert_to_tensor(tensor), tf.float32).numpy()


def thin(items: list[Any], most: int) -> list[Any]:
    """Evenly spaced, with the first and the last."""
    return [
        items[i] for i in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    ]
