"""A recipe is a value: data, a model, its training, a seed and what a search may vary."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from typing import Any, Self

from pydantic import Field, model_validator

from kcnn.config import Choice, Options, Space, explaining
from kcnn.data import Builtin, Dataset, Source
from kcnn.errors import RecipeError, suggest
from kcnn.models import Architecture, ConvNet
from kcnn.models.catalogue import AnyArchitecture, read_architecture
from kcnn.training import Fit, Training
from kcnn.training.stages import open_fit


class Recipe(Options):
    data: Source = Field(default_factory=Builtin)
    model: AnyArchitecture = Field(default_factory=ConvNet)
    training: Training = Field(default_factory=Training)
    seed: int = Field(default=0, ge=0, lt=2**32)
    space: Space = Field(default_factory=dict)
    name: str | None = Field(default=None, min_length=1, max_length=200)  # the MLflow experiment

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        for key, dimension in self.space.items():
            for path in key, *dimension.when:
                try:
                    self.value_at(path)
                except AttributeError:
                    hint = suggest(path, self.flatten())
                    raise ValueError(f"the space has an unknown option {path!r}. {hint}") from None
        return self

    def override(self, changes: Mapping[str, Any]) -> Self:
        """As for any options. A new `model` comes first, so that `model.*` may be its options.

        A name stands for the recipe's own model of that kind, else for the kind's defaults. The
        space loses what the new model does not have.
        """
        rest, swapped = dict(changes), self
        if "model" in rest:
            given = rest.pop("model")
            own = (model for model in self._list_models() if model.word == given)
            model = next(own, None) or _read_model(given)
            space = self.space if type(model) is type(self.model) else _narrow(self.space, model)
            swapped = super().override({"model": model, "space": space})
        return Options.override(swapped, rest)

    def _list_models(self) -> list[Architecture]:
        searched = getattr(self.space.get("model"), "values", ())
        return [self.model, *map(_read_model, searched)]

    def value_at(self, path: str) -> Any:
        """An option that the recipe's model lacks is that of the first searched model with it."""
        for model in self._list_models() if path.startswith("model.") else ():
            with suppress(AttributeError):
                return model.value_at(path.removeprefix("model."))
        return super().value_at(path)

    def flatten(self) -> dict[str, Any]:
        """The options that decide the result, by dotted path: a run's parameters."""
        flat = {}
        for path, value in super().flatten().items():
            if path == "model.kind":
                flat["model"] = self.model.word
            elif path != "model.function" and path.split(".")[0] not in ("space", "name"):
                flat[path] = value
        return flat


def _read_model(value: Any) -> Architecture:
    try:
        with explaining("model."):
            return read_architecture(value)
    except ValueError as error:
        raise RecipeError(f"model: {error}") from None


def _narrow(space: Space, model: Architecture) -> Space:
    """The dimensions, and of a choice the values, that this model can take."""
    narrowed: Space = {}
    for path, dimension in space.items():
        named = [each.split(".") for each in (path, *dimension.when) if each.startswith("model.")]
        if not all(parts[1] in type(model).model_fields for parts in named):
            continue
        if not (isinstance(dimension, Choice) and path.startswith("model.")):
            narrowed[path] = dimension
        elif values := tuple(value for value in dimension.values if _takes(model, path, value)):
            narrowed[path] = dimension.model_copy(update={"values": values})
    return narrowed


def _takes(model: Architecture, path: str, value: Any) -> bool:
    try:
        model.override({path.removeprefix("model."): value})
    except RecipeError:
        return False
    return True


def with_usual_training(changes: Mapping[str, Any]) -> dict[str, Any]:
    """The overrides for a default recipe, after the training that their model would rather have."""
    usual = _read_model(changes["model"]).usual_training if "model" in changes else {}
    return {"training": Training(**usual), **changes} if usual else dict(changes)


def start_fit(recipe: Recipe, dataset: Dataset) -> Fit:
    return open_fit(recipe.model, recipe.training, dataset, recipe.seed)


def structure_of(recipe: Recipe) -> Hashable:
    """Recipes with the same structure can, as a rule, share one traced step."""
    return repr((recipe.model.structure(), recipe.training.optimizer, recipe.training.batch_size))
