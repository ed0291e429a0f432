"""What every architecture has in common."""

from abc import abstractmethod
from typing import Annotated, Any

import keras
import numpy as np
from pydantic import Field, NonNegativeFloat

from kcnn.config import Options

Rate = Annotated[float, Field(ge=0, lt=1)]


class Architecture(Options):
    """Frozen options that turn normalised inputs into one feature vector a sample.

    The normalisation before it and the output layer after it come from the data.
    """

    dropout: Rate = 0.0  # before each dense layer
    l1: NonNegativeFloat = 0.0  # penalties on every kernel, added to the loss
    l2: NonNegativeFloat = 0.0

    @abstractmethod
    def extract(self, x: keras.KerasTensor, examples: np.ndarray) -> keras.KerasTensor:
        """(batch, *spatial, channels) to (batch, features); `examples` are some values of x."""

    def regularizer(self) -> keras.Regularizer | None:
        return keras.regularizers.L1L2(self.l1, self.l2) if self.l1 or self.l2 else None

    def structure(self) -> dict[str, Any]:
        """Equal for two architectures whose graphs differ in dropout rates and penalties alone."""
        numbers = ("dropout", "block_dropout", "l1", "l2")
        return {name: bool(value) if name in numbers else value for name, value in self}
