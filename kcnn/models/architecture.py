"""What every architecture has in common."""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, ClassVar, TypeAlias

import keras
import numpy as np
from pydantic import Field, NonNegativeFloat, SerializerFunctionWrapHandler, model_serializer

from kcnn.config import Options
from kcnn.config.code import import_path
from kcnn.data import Dataset
from kcnn.models.scales import survey

OUTPUT_LAYER = "output"  # the layer that gives the logits, or standardised values

Tensor: TypeAlias = keras.KerasTensor
Rate = Annotated[float, Field(ge=0, lt=1)]
Count = Annotated[int, Field(ge=1, le=65_536)]

# Sets some of a model's weights before its first epoch, given the data and a seed. Returns scores.
Stage = Callable[[keras.Model, Dataset, int], Mapping[str, float]]


class Architecture(Options):
    """Frozen options that turn normalised inputs into logits or standardised values.

    The normalisation before it, and the softmax or the units after it, come from the data.
    """

    # Replaces these options of the training that data alone gets.
    usual_training: ClassVar[Mapping[str, Any]] = {}

    @abstractmethod
    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        """(batch, *spatial, channels) to (batch, units), from a layer named `OUTPUT_LAYER`."""

    def stages(self) -> list[str | Stage]:
        """What `train` runs, in order, before the first epoch: built-in names or functions."""
        return []

    @property
    def word(self) -> str:
        """What follows `model=`: a built-in's name, or the import path of the user's code."""
        return import_path(self) if self._is_users() else vars(self)["kind"]

    def _is_users(self) -> bool:
        return not type(self).__module__.startswith(f"{__package__}.")

    def runs_users_code(self) -> bool:
        return self._is_users() or any(callable(value) for _, value in self)

    def structure(self) -> dict[str, Any]:
        """Equal for two architectures whose graphs differ in dropout rates and penalties alone."""
        numbers = ("dropout", "block_dropout", "l1", "l2")
        return {
            name: bool(value) if name in numbers else value
            for name, value in self
            if not name.startswith("pretraining")
        }

    @model_serializer(mode="wrap")
    def _name_subclass(self, dump: SerializerFunctionWrapHandler) -> Any:
        return dump(self) | ({"kind": self.word} if self._is_users() else {})

    def __str__(self) -> str:
        return f"{self.word} {spell_changed(self)}".rstrip()


class Extractor(Architecture):
    """An architecture that gives one feature vector a sample to a dense output layer."""

    output_initializer: ClassVar[str] = "glorot_uniform"

    dropout: Rate = 0.0  # before each dense layer
    l1: NonNegativeFloat = 0.0  # penalties on every kernel, added to the loss
    l2: NonNegativeFloat = 0.0

    @abstractmethod
    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        """(batch, *spatial, channels) to (batch, features); `examples` are some values of x."""

    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        return self.read_out(self.extract(x, survey(dataset.train).examples), units)

    def read_out(self, features: Tensor, units: int) -> Tensor:
        x = drop(features, "dropout", self.dropout)
        if len(x.shape) > 2:  # a subclass may leave this to us
            x = keras.layers.Flatten(name="features")(x)
        return keras.layers.Dense(
            units,
            kernel_initializer=self.output_initializer,
            kernel_regularizer=self.regularizer(),
            name=OUTPUT_LAYER,
        )(x)

    def regularizer(self) -> keras.Regularizer | None:
        return keras.regularizers.L1L2(self.l1, self.l2) if self.l1 or self.l2 else None


def drop(x: Tensor, name: str, rate: float) -> Tensor:
    return keras.layers.Dropout(rate, name=name)(x) if rate else x


def spell_changed(options: Options, always: tuple[str, ...] = ()) -> str:
    """The options that differ from their defaults, as they would be typed."""
    fields = type(options).model_fields
    defaults = {
        name: field.get_default(call_default_factory=True)
        for name, field in fields.items()
        if not field.is_required()
    }
    usual = options.model_copy(update=defaults).flatten()
    return " ".join(
        f"{path}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for path, value in options.flatten().items()
        if path in always or (value != usual.get(path) and path not in ("kind", "function"))
    )
