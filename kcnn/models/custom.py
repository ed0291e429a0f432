"""The user's own architecture: a function that returns a Keras model, or a subclass."""

import sysconfig
from pathlib import Path
from types import FunctionType
from typing import Annotated, Any, Literal

import keras
import numpy as np
from keras import ops
from pydantic import Field, PlainSerializer, PlainValidator, model_serializer

from kcnn.config.code import find_imported, import_path
from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.models.architecture import OUTPUT_LAYER, Architecture, Tensor
from kcnn.models.graphs import copy_layers, graph_of
from kcnn.models.scales import survey


def _read_function(value: Any) -> Any:
    if isinstance(value, str) and ":" in value:
        # A stored path is anyone's text. It may name the user's code, but no library's.
        found = find_imported(value)
        return found if isinstance(found, FunctionType) and not _is_installed(found) else value
    if not isinstance(value, FunctionType):
        raise ValueError(
            f"expected a function (shape, outputs) that returns a Keras model; got {value!r:.80}."
        )
    return value


def _is_installed(function: FunctionType) -> bool:
    file = Path(function.__code__.co_filename)
    folders: list[str | Path] = [
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        Path(__file__).parents[1],
    ]
    return file.name.startswith("<frozen") or any(file.is_relative_to(each) for each in folders)


def _spell(function: Any) -> str:
    return function if isinstance(function, str) else import_path(function)


def _refuse_unimported(path: str) -> RecipeError:
    return RecipeError(
        f"This needs the model {path}, and kcnn runs no code that you did not name. "
        "Give the recipe that has it, or pass its file with --code."
    )


class Custom(Architecture):
    """`function(shape, outputs, **options)` returns a Keras model.

    The model gets normalised inputs of that shape, and gives that many logits, probabilities or
    standardised values.
    """

    kind: Literal["custom"] = "custom"
    function: Annotated[
        Any, PlainValidator(_read_function), PlainSerializer(_spell, when_used="json")
    ] = Field(kw_only=False)
    options: dict[str, Any] = Field(default_factory=dict)

    @property
    def word(self) -> str:
        return _spell(self.function)

    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        model = self._call(x.shape[1:], units)
        try:
            y, _ = copy_layers(model, x)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise RecipeError(
                f"The model of {self.word} cannot be made again from its config, so it could not "
                "be loaded after training. Replace Lambda layers and Python functions by keras.ops "
                f"or by a subclass of keras.Layer that has get_config. Keras says: {error}"[:800]
            ) from error
        if dataset.class_names and _gives_probabilities(model, survey(dataset.train).examples):
            y = ops.log(y + 1e-20)  # the softmax that follows undoes this
        return keras.layers.Identity(name=OUTPUT_LAYER)(ops.cast(y, "float32"))

    def _call(self, shape: tuple[int, ...], units: int) -> keras.Model:
        if isinstance(self.function, str):
            raise _refuse_unimported(self.function)
        call = ", ".join([f"{shape}, {units}", *(f"{k}={v!r}" for k, v in self.options.items())])
        try:
            model = self.function(shape, units, **self.options)
            if not isinstance(model, keras.Model):
                raise TypeError(f"it must return a keras.Model; got {model!r:.80}.")
            inputs = keras.Input(shape)
            outputs = model(inputs)
            found = keras.tree.map_structure(lambda tensor: tensor.shape, outputs)
            if found != (None, units):
                raise ValueError(f"its model must give one output of {(None, units)}; got {found}.")
        except (TypeError, ValueError) as error:
            raise RecipeError(f"Cannot use {self.word}({call}): {error}") from error
        last = model.layers[-1] if graph_of(model) else None
        if getattr(last, "activation", None) is keras.activations.sigmoid:
            raise RecipeError(
                f"The model of {self.word} ends in a sigmoid. Leave it out: kcnn adds the softmax "
                "for classes, and the units for values."
            )
        return keras.Model(inputs, outputs)


def _gives_probabilities(model: keras.Model, examples: np.ndarray) -> bool:
    outputs = ops.convert_to_numpy(ops.cast(model(examples[:4], training=False), "float32"))
    return bool(outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-2))


class Unimported(Architecture):
    """A stored subclass whose module is not imported. It can be read and shown, but not built."""

    stored: dict[str, Any]

    @property
    def word(self) -> str:
        return self.stored["kind"]

    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        raise _refuse_unimported(self.word)

    @model_serializer
    def _name_subclass(self) -> Any:  # type: ignore[override]
        return self.stored
