"""Nearest neighbours, as a Keras model that holds its training samples."""

import math
from typing import Any, Literal

import keras
import numpy as np
from keras import ops
from pydantic import PositiveInt

from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.layers.base import register
from kcnn.models.architecture import OUTPUT_LAYER, Architecture, Tensor
from kcnn.models.scales import survey

_MOST_VALUES = 2**28  # 1 GiB


class NearestNeighbours(Architecture):
    """The vote, or the mean target, of the nearest training samples by Euclidean distance."""

    kind: Literal["knn"] = "knn"
    neighbours: PositiveInt = 1

    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        train, found = dataset.train, survey(dataset.train)
        if dataset.task == "forecast":
            raise RecipeError("model=knn does not forecast. Try model=linear.")
        if self.neighbours > len(train):
            raise RecipeError(
                f"model.neighbours is {self.neighbours}, of {len(train)} training samples."
            )
        if len(train) > (most := _MOST_VALUES // math.prod(dataset.shape)):
            raise RecipeError(
                f"model=knn keeps every training sample, and has room for {most:,} of this size. "
                f"Set data.train_size={most}."
            )
        layer = NeighbourVote(
            len(train), units, self.neighbours, not found.targets, name=OUTPUT_LAYER
        )
        y = layer(keras.layers.Flatten(name="flatten")(x))
        samples = found.inputs.standardise(train.x).reshape(len(train), -1)
        layer.samples.assign(samples)
        layer.half_squares.assign(np.einsum("ij,ij->i", samples, samples) / 2)
        layer.answers.assign(
            found.targets.standardise(train.y) if found.targets else ops.one_hot(train.y, units)
        )
        return y


@register
class NeighbourVote(keras.Layer):
    """The mean answer of the nearest of `count` stored samples, or its logarithm as a logit."""

    def __init__(
        self, count: int, units: int, neighbours: int, logits: bool, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.count, self.units, self.neighbours, self.logits = count, units, neighbours, logits

    def build(self, input_shape: tuple[int, ...]) -> None:
        def store(name: str, *shape: int) -> keras.Variable:
            return self.add_weight((self.count, *shape), "zeros", trainable=False, name=name)

        self.samples = store("samples", input_shape[-1])
        self.half_squares = store("half_squares")
        self.answers = store("answers", self.units)

    def call(self, inputs: Any) -> Any:
        # |x - s|² less |x|², which is the same for every s, halved and negated.
        nearness = ops.matmul(inputs, ops.transpose(self.samples)) - self.half_squares
        _, nearest = ops.top_k(nearness, self.neighbours)
        mean = ops.mean(ops.take(self.answers, nearest, axis=0), axis=1)
        return ops.log(mean + 1e-7) if self.logits else mean

    def compute_output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return input_shape[0], self.units

    def get_config(self) -> dict[str, Any]:
        names = ("count", "units", "neighbours", "logits")
        return super().get_config() | {name: getattr(self, name) for name in names}
