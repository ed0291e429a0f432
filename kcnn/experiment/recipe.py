"""A recipe is a value: data, a model, its training, a seed and what a search may vary."""

from collections.abc import Hashable
from typing import Any, Self

from pydantic import Field, model_validator

from kcnn.config import Options, Space
from kcnn.data import Builtin, Dataset, Source
from kcnn.errors import suggest
from kcnn.models import ConvNet
from kcnn.training import Fit, Training


class Recipe(Options):
    data: Source = Field(default_factory=Builtin)
    model: ConvNet = Field(default_factory=ConvNet)
    training: Training = Field(default_factory=Training)
    seed: int = Field(0, ge=0, lt=2**32)
    space: Space = Field(default_factory=dict)
    name: str | None = Field(None, min_length=1, max_length=200)  # the MLflow experiment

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

    def flatten(self) -> dict[str, Any]:
        """The options that decide the result, by dotted path: a run's parameters."""
        flat = super().flatten().items()
        return {path: value for path, value in flat if path.split(".")[0] not in ("space", "name")}


def start_fit(recipe: Recipe, dataset: Dataset) -> Fit:
    return Fit(recipe.model, recipe.training, dataset, recipe.seed)


def structure_of(recipe: Recipe) -> Hashable:
    """Recipes with the same structure can, as a rule, share one traced step."""
    return repr((recipe.model.structure(), recipe.training.optimizer, recipe.training.batch_size))
