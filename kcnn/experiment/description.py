"""What a recipe would train, and on what, without training it."""

from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.config import Choice
from kcnn.console import Result, format_value, make_table
from kcnn.data import Dataset, summarize
from kcnn.experiment.recipe import Recipe
from kcnn.experiment.targets import Overrides, resolve
from kcnn.models import Architecture, Pretrained, build_model
from kcnn.models.anatomy import LayerFacts, dissect
from kcnn.models.architecture import spell_changed

_FEW_PHOTOGRAPHS = 10_000
_ALWAYS_SHOWN = ("filters", "backbone", "epochs", "batch_size", "optimizer", "learning_rate")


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
    advice: list[str]

    def as_dict(self) -> dict[str, Any]:
        return {
            "data": self.data.as_dict(),
            "recipe": self.recipe.model_dump(mode="json"),
            "layers": [asdict(layer) for layer in self.layers],
            "advice": self.advice,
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
                "×".join(map(str, layer.receptive_field or "?")),
            )
            for layer in self.layers
        ]
        rows.append(("total", "", "", f"{cost.parameters:,}", f"{cost.flops:,}", ""))
        header = ("layer", "type", "output", "parameters", "FLOPs", "receptive field")
        searched = [f"{path}: {_spell(values)}" for path, values in self.recipe.space.items()]
        model = f"{self.recipe.model.word} {spell_changed(self.recipe.model, _ALWAYS_SHOWN)}"
        return Group(
            self.data,
            Text(),
            make_table(header, rows),
            Text(),
            Text(f"model     {model}"),
            Text(f"training  {spell_changed(self.recipe.training, _ALWAYS_SHOWN)}"),
            Text(f"search    {'; '.join(searched) or 'nothing'}"),
            *(Text(f"\n{sentence}") for sentence in self.advice),
        )


def _spell(dimension: Any) -> str:
    if isinstance(dimension, Choice):
        pairs = zip(dimension.values, dimension.model_dump(mode="json")["values"], strict=True)
        return ", ".join(str(it if isinstance(it, Architecture) else plain) for it, plain in pairs)
    return f"{format_value(dimension.low)} to {format_value(dimension.high)}"


def _advise(recipe: Recipe, dataset: Dataset) -> list[str]:
    """Features learned on a million photographs beat any that a few thousand can teach."""
    photographs = (
        dataset.kind == "image" and dataset.shape[-1] == 3 and min(dataset.shape[:2]) >= 32
    )
    few = len(dataset.train) <= _FEW_PHOTOGRAPHS
    if not (photographs and few) or isinstance(recipe.model, Pretrained):
        return []
    reduced = any("(data.size)" in sentence for sentence in dataset.notes)
    return [
        f"If these {len(dataset.train):,} images are photographs, a pretrained network will "
        f"probably do much better: add model=pretrained{' data.size=224' if reduced else ''}."
    ]


def _dissect(recipe: Recipe, dataset: Dataset) -> list[LayerFacts]:
    recipe.training.check(dataset)
    return dissect(build_model(recipe.model, dataset))


def measure(recipe: Recipe, dataset: Dataset) -> Cost:
    """Raises `RecipeError` if the recipe cannot be trained on this data."""
    return Cost.of(_dissect(recipe, dataset))


def describe(target: Any = None, overrides: Overrides = None, *, data: Any = None) -> Description:
    """The data, and each layer's output shape, parameters, FLOPs and receptive field."""
    recipe, dataset = resolve(target, overrides, data)
    layers = _dissect(recipe, dataset)
    return Description(recipe, summarize(dataset), layers, _advise(recipe, dataset))
