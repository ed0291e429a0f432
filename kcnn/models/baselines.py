"""What a convolutional network has to beat: linear, dense and recurrent models."""

from typing import ClassVar, Literal, Self

import keras
import numpy as np
from pydantic import Field, PositiveInt, model_validator

from kcnn.config import Many
from kcnn.models.architecture import Count, Extractor, Stage, Tensor, drop
from kcnn.models.blocks import Layered, as_series
from kcnn.models.slots import ActivationSlot


class Linear(Extractor):
    """Logistic or linear regression on the input's values."""

    output_initializer = "zeros"  # with no symmetry to break, a random start is only noise

    kind: Literal["linear"] = "linear"

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        return keras.layers.Flatten(name="flatten")(x)


class Perceptron(Layered):
    """Dense layers on the input's values: `depth` of them for each width in `units`."""

    units: Many[Count] = Field(default=(256, 256), min_length=1, max_length=200)
    depth: int = Field(default=1, ge=1, le=200)
    batchnorm: bool = False
    skip: bool = False  # a layer as wide as the one before adds its input to its output
    pretraining: Literal["rbm"] | None = None  # of each layer in turn, without labels
    pretraining_epochs: PositiveInt | None = None

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        if self.pretraining and (self.activation != "sigmoid" or self.batchnorm or self.skip):
            raise ValueError(
                "pretraining=rbm needs activation=sigmoid, without batchnorm or skip: only then "
                "does a layer compute what its Boltzmann machine has learned."
            )
        if self.pretraining_epochs and not self.pretraining:
            raise ValueError("pretraining_epochs has no effect without pretraining.")
        if self.skip and self.depth == 1 and np.diff(self.units).all():
            raise ValueError("skip needs two equally wide layers in a row.")
        return self

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        x = keras.layers.Flatten(name="flatten")(x)
        for number, units in enumerate(np.repeat(self.units, self.depth).tolist(), start=1):
            name = f"dense{number}"
            dense = keras.layers.Dense(
                units, use_bias=not self.batchnorm, kernel_regularizer=self.regularizer(), name=name
            )
            y = dense(drop(x, f"{name}_dropout", self.dropout if number > 1 else 0))
            y = self.activate(self.normalise(y, f"{name}_norm"), f"{name}_activation")
            skips = self.skip and number > 1 and x.shape == y.shape
            x = keras.layers.Add(name=f"{name}_add")([x, y]) if skips else y
        return x

    def stages(self) -> list[str | Stage]:
        return [self.pretraining] if self.pretraining else []


class MLP(Perceptron):
    """A multilayer perceptron."""

    kind: Literal["mlp"] = "mlp"


class DBN(Perceptron):
    """A deep belief network (Hinton, Osindero and Teh 2006), fine-tuned with the labels."""

    kind: Literal["dbn"] = "dbn"
    activation: ActivationSlot = "sigmoid"
    pretraining: Literal["rbm"] | None = "rbm"


class Recurrent(Extractor):
    """One recurrent layer for each width in `units`, along the first axis."""

    layer: ClassVar[type[keras.Layer]]
    units: Many[Count] = Field(default=(64,), min_length=1, max_length=20)
    bidirectional: bool = False

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        x = as_series(x)
        for number, units in enumerate(self.units, start=1):
            name = f"recurrent{number}"
            layer = self.layer(
                units,
                return_sequences=number < len(self.units),
                kernel_regularizer=self.regularizer(),
                recurrent_regularizer=self.regularizer(),
                name=name,
            )
            x = (keras.layers.Bidirectional(layer, name=name) if self.bidirectional else layer)(x)
        return x


class LSTM(Recurrent):
    kind: Literal["lstm"] = "lstm"
    layer = keras.layers.LSTM


class GRU(Recurrent):
    kind: Literal["gru"] = "gru"
    layer = keras.layers.GRU
