"""The traced training step, and the traced prediction, of one network."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from kcnn.data import Dataset
from kcnn.layers.geometry import span
from kcnn.layers.windows import overruns_in_bfloat16
from kcnn.models.assembly import OUTPUT_LAYER
from kcnn.models.scales import survey
from kcnn.runtime import has_fast_bfloat16
from kcnn.training import tangents
from kcnn.training.augmentation import augment
from kcnn.training.batches import Batch
from kcnn.training.kernels import forward, is_plain_dropout
from kcnn.training.optimizers import Optimizer
from kcnn.training.options import Training
from kcnn.training.prediction import Predictor

_STOCK_CONVOLUTIONS = (keras.layers.Conv1D, keras.layers.Conv2D, keras.layers.Conv3D)
_CLIPPING = ("clipnorm", "global_clipnorm", "clipvalue")


@dataclass(frozen=True)
class Form:
    """The options that shape the traced graph. All the others are numbers that it reads."""

    optimizer: str
    loss: str
    clipping: str | None
    decays: bool
    averages: bool
    bfloat16: bool

    @classmethod
    def of(cls, training: Training, dataset: Dataset) -> Self:
        usual_loss = "cross_entropy" if dataset.class_names else "squared_error"
        automatic = has_fast_bfloat16() and not tf.config.list_physical_devices("GPU")
        return cls(
            optimizer=training.optimizer,
            loss=training.loss or usual_loss,
            clipping=next((name for name in _CLIPPING if getattr(training, name)), None),
            decays=bool(training.decay),
            averages=bool(training.weight_averaging),
            bfloat16=automatic if training.precision == "auto" else training.precision != "float32",
        )


class Step:
    """Trains `model` in place. `load` readies it for another fit without tracing again."""

    def __init__(self, model: keras.Model, form: Form, dataset: Dataset) -> None:
        self.model, self._form = model, form
        self._scales = survey(dataset.train)
        self._classifies = bool(dataset.class_names)
        self._trained = model
        if self._classifies:  # the loss wants logits
            self._trained = keras.Model(model.input, model.get_layer(OUTPUT_LAYER).output)
        self._weights = model.trainable_weights
        self._optimizer = Optimizer(form.optimizer, self._weights)
        self._numbers: dict[str, tf.Variable] = {}
        self._averages = [tf.Variable(weight.value) for weight in model.weights if form.averages]
        self._averaged_share = tf.Variable(0.0)
        self.layer_names = [layer.name for layer in model.layers if layer.trainable_weights]
        # Sums over the steps: loss, accuracy, then each layer's gradient norm.
        self._totals = tf.Variable(tf.zeros(2 + len(self.layer_names)))
        self._state = [*self._optimizer.variables, self._averaged_share, *self._averages]
        self.variables = [*(variable.value for variable in model.variables), *self._state]
        self._traces: dict[Any, Any] = {}
        self.predictor = Predictor(model)

    def load(self, start: keras.Model, training: Training) -> None:
        """Takes the weights, seeds, dropout rates and penalties of a model like this one."""
        for variable, value in zip(self.model.variables, start.variables, strict=True):
            variable.assign(value)
        for variable in self._totals, self._averaged_share, *self._averages:
            variable.assign(tf.zeros_like(variable))
        self._optimizer.reset()
        numbers = {
            "momentum": training.momentum,
            "decay": training.decay,
            "tangents": training.tangent_propagation,
            "averaging": training.weight_averaging or 0.0,
            "clip": getattr(training, self._form.clipping) if self._form.clipping else 0.0,
        }
        for layer in start.layers:
            if is_plain_dropout(layer):
                numbers[layer.name] = layer.rate
        for index, weight in _penalised(start):
            numbers[f"penalty{index}"] = (weight.regularizer.l1, weight.regularizer.l2)
        for name, value in numbers.items():
            value = tf.constant(value, tf.float32)
            self._numbers.setdefault(name, tf.Variable(value)).assign(value)

    def train(self, batch: Batch, rate: float) -> tf.Tensor:
        """Takes one step, and returns its loss without waiting for it."""
        arguments = (*batch, np.float32(rate))
        key = (batch.x.shape, *batch.draws, batch.motion is None)
        if key not in self._traces:  # a concrete function is quicker to call
            function = tf.function(self._train_on, autograph=False)
            self._traces[key] = function.get_concrete_function(*arguments)
        return self._traces[key](*arguments)

    def take_totals(self) -> np.ndarray:
        totals = self._totals.numpy()
        self._totals.assign(tf.zeros_like(totals))
        return totals

    def _train_on(
        self, x: Any, y: Any, weights: Any, draws: Any, motion: Any, rate: Any
    ) -> tf.Tensor:
        numbers = {name: variable.read_value() for name, variable in self._numbers.items()}
        x = augment(x, draws, self._scales.inputs.mean) if draws else tf.cast(x, tf.float32)
        with tf.GradientTape() as tape, self._as_trained(numbers):
            nearby = None if motion is None else self._predict_nearby(x, motion, numbers)
            outputs = forward(self._trained, x, training=True, dropout_rates=numbers)
            loss = sum(self.model.losses, tf.reduce_mean(weights * self._measure(outputs, y)))
            if nearby is not None:
                slopes = (self._comparable(nearby) - self._comparable(outputs)) / tangents.STEP
                loss += numbers["tangents"] * tf.reduce_sum(tf.square(slopes)) / x.shape[0]
        gradients = tape.gradient(
            loss, [weight.value for weight in self._weights], unconnected_gradients="zero"
        )
        gradients = [tf.convert_to_tensor(gradient) for gradient in gradients]
        squares = [2 * tf.nn.l2_loss(gradient) for gradient in gradients]
        self._optimizer.apply(
            self._clip(gradients, squares, numbers["clip"]),
            rate,
            numbers["momentum"],
            numbers["decay"] if self._form.decays else None,
        )
        if self._form.averages:
            newest = 1 - numbers["averaging"]
            values = [1.0, *(weight.value for weight in self.model.weights)]
            for average, value in zip([self._averaged_share, *self._averages], values, strict=True):
                average.assign_add(newest * (value - average))
        hits = tf.cast(tf.argmax(outputs, -1) == tf.argmax(y, -1), tf.float32)
        by_weight = dict(zip(map(id, self._weights), squares, strict=True))
        by_layer = [
            tf.add_n([by_weight[id(weight)] for weight in layer.trainable_weights])
            for layer in map(self.model.get_layer, self.layer_names)
        ]
        self._totals.assign_add(tf.concat([[loss, tf.reduce_mean(hits)], tf.sqrt(by_layer)], 0))
        return loss

    def _measure(self, outputs: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        """Each sample's loss."""
        if self._form.loss == "cross_entropy":
            return tf.nn.softmax_cross_entropy_with_logits(y, outputs)
        errors = self._comparable(outputs) - (y if self._classifies else self._comparable(y))
        errors = tf.square(errors) if self._form.loss == "squared_error" else tf.abs(errors)
        return tf.reduce_mean(tf.reshape(errors, (y.shape[0], -1)), axis=1)

    def _comparable(self, outputs: tf.Tensor) -> tf.Tensor:
        """Probabilities, or values in units of their spread, so that one rate suits all data."""
        if (scale := self._scales.targets) is None:
            return tf.nn.softmax(outputs)
        return (outputs - scale.mean) / scale.deviation

    def _predict_nearby(self, x: tf.Tensor, motion: Any, numbers: dict[str, Any]) -> tf.Tensor:
        """Outputs a step along the tangent. Seeds are put back, so both passes draw alike."""
        state = [variable.value for variable in self.model.non_trainable_variables]
        before = [variable.read_value() for variable in state]
        moved = x + tangents.STEP * tangents.tangent(x, motion)
        outputs = forward(self._trained, moved, training=True, dropout_rates=numbers)
        for variable, value in zip(state, before, strict=True):
            variable.assign(value)
        return outputs

    def _clip(self, gradients: list[Any], squares: list[Any], limit: tf.Tensor) -> list[Any]:
        if self._form.clipping is None:
            return gradients
        if self._form.clipping == "clipvalue":
            return [tf.clip_by_value(gradient, -limit, limit) for gradient in gradients]
        if self._form.clipping == "global_clipnorm":
            squares = [tf.add_n(squares)] * len(squares)
        factors = tf.unstack(limit / tf.maximum(tf.sqrt(squares), limit))
        return [gradient * factor for gradient, factor in zip(gradients, factors, strict=True)]

    @contextmanager
    def _as_trained(self, numbers: dict[str, tf.Tensor]) -> Iterator[None]:
        """While the step is traced, penalties are read from `numbers` and layers may be 16-bit."""
        with ExitStack() as stack:

            def swap(owner: object, name: str, value: object) -> None:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            for index, weight in _penalised(self.model):
                swap(
                    weight, "regularizer", _Penalty(weight.regularizer, numbers[f"penalty{index}"])
                )
            hidden = self.model.layers[
                : self.model.layers.index(self.model.get_layer(OUTPUT_LAYER))
            ]
            for layer in hidden if self._form.bfloat16 else ():
                if _suits_bfloat16(layer):
                    swap(layer, "dtype_policy", "mixed_bfloat16")
            yield

    @contextmanager
    def averaged(self) -> Iterator[None]:
        """Within this block the model has its averaged weights, if it keeps any."""
        if not (self._form.averages and self._averaged_share.numpy()):
            yield
            return
        latest = self.model.get_weights()
        self.model.set_weights([average / self._averaged_share for average in self._averages])
        try:
            yield
        finally:
            self.model.set_weights(latest)


def _suits_bfloat16(layer: keras.Layer) -> bool:
    if isinstance(layer, keras.layers.Rescaling | keras.layers.InputLayer):
        return False
    if isinstance(layer, _STOCK_CONVOLUTIONS):
        reach = span(layer.kernel_size[0], layer.dilation_rate[0])
        return not overruns_in_bfloat16(layer.input.shape[1], reach, layer.strides)
    return True


def _penalised(model: keras.Model) -> list[tuple[int, keras.Variable]]:
    weights = enumerate(model.trainable_weights)
    return [(i, w) for i, w in weights if type(w.regularizer) is keras.regularizers.L1L2]


class _Penalty(keras.Regularizer):
    """The terms of an `L1L2`, with strengths that can change after tracing."""

    def __init__(self, terms: keras.regularizers.L1L2, strengths: tf.Tensor) -> None:
        self._terms, self._strengths = terms, strengths

    def __call__(self, weight: Any) -> tf.Tensor:
        weight = tf.convert_to_tensor(weight)
        l1 = tf.reduce_sum(tf.abs(weight)) if self._terms.l1 else 0.0
        l2 = 2 * tf.nn.l2_loss(weight) if self._terms.l2 else 0.0
        return self._strengths[0] * l1 + self._strengths[1] * l2
