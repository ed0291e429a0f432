"""What a recipe would train, and on what, without training it."""

from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.config import Choice, Options
from kcnn.console import Result, format_value, make_table
from kcnn.data import Dataset, summarize
from kcnn.experiment.recipe import Recipe
from kcnn.experiment.targets import Overrides, resolve
from kcnn.models import build_model
from kcnn.models.anatomy import LayerFacts, dissect


@dataclass(frozen=True)
class Cost:
    parameters: int
    flops: int  # for one sample, forward

    @classmethod
    def of(cls, layers: list[LayerFacts]) -> "Cost":
        return cls(sum(layer.parameters for layer in layers), sum(layer.flops for layer in layers))


@dataclass(frozen=True, repr=False)
class Description(Result):
    recipe: Recipe
    data: Result
    layers: list[LayerFacts]

    def as_dict(self) -> dict[str, Any]:
        return {
            "data": self.data.as_dict(),
            "recipe": self.recipe.model_dump(mode="json"),
            "layers": [asdict(layer) for layer in self.layers],
            **asdict(Cost.of(self.layers)),
        }

    def __rich__(self) -> RenderableType:
        cost = Cost.of(self.layers)
        rows = [
            (
                layer.name,
                layer.type,
                "×".join(map(str, layer.output_shape)),
                f"{layer.parameters:,}",
                f"{layer.flops:,}",
                "×".join(map(str, layer.receptive_field)),
            )
            for layer in self.layers
        ]
        rows.append(("total", "", "", f"{cost.parameters:,}", f"{cost.flops:,}", ""))
        header = ("layer", "type", "output", "parameters", "FLOPs", "receptive field")
        searched = [f"{path}: {_spell(values)}" for path, values in self.recipe.space.items()]
        return Group(
            self.data,
            Text(),
            make_table(header, rows),
            Text(),
            Text(f"model     {_spell_changed(self.recipe.model)}"),
            Text(f"training  {_spell_changed(self.recipe.training)}"),
            Text(f"search    {'; '.join(searched) or 'nothing'}"),
        )


def _spell(dimension: Any) -> str:
    if isinstance(dimension, Choice):
        return ", ".join(map(str, dimension.model_dump(mode="json")["values"]))
    return f"{format_value(dimension.low)} to {format_value(dimension.high)}"


def _spell_changed(options: Options) -> str:
    """The options that the recipe sets, as they would be typed. `--json` has all of them."""
    usual = type(options)().flatten()
    always = ("filters", "epochs", "batch_size", "optimizer", "learning_rate")
    return " ".join(
        f"{path}={','.join(map(str, value)) if isinstance(value, list) else value}"
        for path, value in options.flatten().items()
        if path in always or value != usual.get(path)
    )


def _dissect(recipe: Recipe, dataset: Dataset) -> list[LayerFacts]:
    recipe.training.check(dataset)
    return dissect(build_model(recipe.model, dataset))


def measure(recipe: Recipe, dataset: Dataset) -> Cost:
    """Raises `RecipeError` if the recipe cannot be trained on this data."""
    return Cost.of(_dissect(recipe, dataset))


def describe(target: Any = None, overrides: Overrides = None, *, data: Any = None) -> Description:
    """The data, and each layer's output shape, parameters, FLOPs and receptive field."""
    recipe, dataset = resolve(target, overrides, data)
    return Description(recipe, summarize(dataset), _dissect(recipe, dataset))
