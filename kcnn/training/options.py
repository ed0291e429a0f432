"""How a network is trained."""

import math
from typing import Annotated, Any, Literal, Self

import keras
from pydantic import (
    Field,
    NonNegativeFloat,
    PlainSerializer,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from kcnn.config import Many, Options
from kcnn.config.code import import_path
from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.models.architecture import Rate
from kcnn.training.augmentation import Augmentation


def _read_callback(value: Any) -> Any:
    if not isinstance(value, keras.callbacks.Callback | str):
        raise ValueError(f"expected an instance of keras.callbacks.Callback; got {value!r:.80}.")
    return value


# Stored as its class's name: a callback is the user's code, and cannot be restored from a run.
Callback = Annotated[
    Any,
    PlainValidator(_read_callback),
    PlainSerializer(lambda it: it if isinstance(it, str) else import_path(it), when_used="json"),
]


class Training(Options):
    epochs: int = Field(default=10, ge=1, le=1_000_000)
    batch_size: PositiveInt = 64
    optimizer: Literal["adam", "adamw", "muon", "rmsprop", "sgd"] = "adam"
    learning_rate: PositiveFloat = 3e-3  # at its peak
    schedule: Literal["cosine", "linear", "constant"] = "cosine"  # the first two end at zero
    warmup: Rate = 0.1  # the share of the steps over which the rate rises from zero
    momentum: Rate = 0.9  # Adam's beta_1, and RMSprop's rho
    # Shrinks kernels directly, apart from the gradient. None is 0, or Keras's 0.004 for adamw.
    weight_decay: NonNegativeFloat | None = None

    clipnorm: PositiveFloat | None = None  # of each gradient tensor
    global_clipnorm: PositiveFloat | None = None  # of all of them together
    clipvalue: PositiveFloat | None = None

    # None is cross-entropy for classes, and squared error for values.
    loss: Literal["cross_entropy", "squared_error", "absolute_error"] | None = None
    label_smoothing: Rate = 0.0
    class_weights: Literal["balanced"] | Many[NonNegativeFloat] | None = None
    augmentation: Augmentation = Field(default_factory=Augmentation)
    # Penalises how fast the output changes under small shifts, rotations and scalings.
    tangent_propagation: NonNegativeFloat = 0.0
    weight_averaging: Annotated[float, Field(gt=0, lt=1)] | None = None  # decay for each step
    test_time_augmentation: Many[Literal["flip", "shift"]] = ()

    early_stopping: PositiveInt | None = None  # epochs without a better validation score
    time_limit: PositiveFloat | None = None  # seconds; the schedule is shortened to fit
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    callbacks: Many[Callback] = ()

    @field_validator("augmentation", "test_time_augmentation", mode="wrap")
    @classmethod
    def _read_none(cls, value: Any, validate: ValidatorFunctionWrapHandler, info: Any) -> Any:
        nothing = cls.model_fields[info.field_name].get_default(call_default_factory=True)
        return validate(nothing if value is None else value)

    @model_validator(mode="after")
    def _check_clipping(self) -> Self:
        names = ("clipnorm", "global_clipnorm", "clipvalue")
        if len(chosen := [name for name in names if getattr(self, name)]) > 1:
            raise ValueError(f"as in Keras, clip in one way only; got {' and '.join(chosen)}.")
        return self

    @model_validator(mode="after")
    def _check_views(self) -> Self:
        """Averaging over views that training never showed makes a model worse."""
        taught = {
            "flip": self.augmentation.flip in ("horizontal", "all"),
            "shift": self.augmentation.translation or self.augmentation.time_shift,
        }
        if untaught := [view for view in self.test_time_augmentation if not taught[view]]:
            option = "flip=horizontal" if untaught[0] == "flip" else "translation"
            raise ValueError(f"test_time_augmentation={untaught[0]} needs augmentation.{option}.")
        return self

    @property
    def decay(self) -> float:
        if self.weight_decay is None:
            return 0.004 if self.optimizer == "adamw" else 0.0
        return self.weight_decay

    def rate_factor(self, start: float, end: float) -> float:
        """The share of the peak rate for the step that takes training from `start` to `end`.

        Both run from 0 to 1. No step has a rate of zero, which would waste it.
        """
        if end < self.warmup:
            return end / self.warmup
        decayed = max(0.0, start - self.warmup) / (1 - self.warmup)
        if self.schedule == "cosine":
            return (1 + math.cos(math.pi * decayed)) / 2
        return 1 - decayed if self.schedule == "linear" else 1.0

    def check(self, dataset: Dataset) -> None:
        """Refuses the options that could not have their effect on this data."""
        self.augmentation.check(dataset)
        weights, classes = self.class_weights, len(dataset.class_names)
        if dataset.task != "classification":
            for name in "label_smoothing", "class_weights":
                if getattr(self, name):
                    raise RecipeError(f"training.{name} needs classes; this is a {dataset.task}.")
            if self.loss == "cross_entropy":
                raise RecipeError(f"Cross-entropy needs classes; this is a {dataset.task}.")
        elif isinstance(weights, tuple) and (len(weights) != classes or not any(weights)):
            raise RecipeError(
                f"training.class_weights needs {classes} weights, not all zero, in the order of "
                f"the classes; got {weights}."
            )
        for name in "test_time_augmentation", "tangent_propagation":
            if dataset.task == "forecast" and getattr(self, name):
                raise RecipeError(f"training.{name} would move a forecast in time.")
        if self.early_stopping and dataset.validation is None:
            raise RecipeError("training.early_stopping needs a validation split.")
        if stored := [callback for callback in self.callbacks if isinstance(callback, str)]:
            raise RecipeError(
                f"A run stores only the names of its callbacks ({', '.join(stored)}). "
                "Give the recipe that has them, or set training.callbacks=[]."
            )
