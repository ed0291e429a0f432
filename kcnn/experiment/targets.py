"""From what the user named, a recipe or only data, to a recipe and its loaded data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcnn.config.code import import_file, import_named
from kcnn.data import BUILTIN_NAMES, Dataset, as_source
from kcnn.errors import RecipeError, suggest
from kcnn.experiment.defaults import default_recipe
from kcnn.experiment.recipe import Recipe, with_usual_training
from kcnn.recipes import recipe_files

Overrides = Mapping[str, Any] | None


def resolve(target: Any, overrides: Overrides = None, data: Any = None) -> tuple[Recipe, Dataset]:
    """`target` is a recipe, its name or its file, or data. `data` replaces a recipe's own."""
    if not isinstance(overrides, Mapping | None):
        raise RecipeError(
            "The second argument holds overrides, such as {'training.epochs': 3}. "
            "Pass arrays as one pair: train((x, y))."
        )
    changes = {path: import_named(value) for path, value in (overrides or {}).items()}
    if "data" in changes:
        data = changes.pop("data")
    recipe = _find_recipe(target)
    if recipe is None and target is not None and data is not None:
        raise RecipeError(
            "The target is data already. Give a recipe to go with --data, or drop it."
        )
    base = recipe or Recipe()
    if recipe is None or data is not None:
        base = base.override({"data": as_source(target if data is None else data)})
    if recipe:
        base.override(changes)  # a mistake should not wait for the data to load
    source = base.override({k: v for k, v in changes.items() if k.startswith("data.")}).data
    dataset = source.load()
    if recipe:
        recipe = base.override(changes)
    else:
        recipe = default_recipe(source, dataset).override(with_usual_training(changes))
    # What the user has fixed is no longer searched.
    space = {path: values for path, values in recipe.space.items() if path not in changes}
    return recipe.override({"space": space, "name": recipe.name or dataset.name}), dataset


def _find_recipe(target: Any) -> Recipe | None:
    if isinstance(target, Recipe):
        return target
    if not isinstance(target, str | os.PathLike):
        return None
    shipped = recipe_files()
    file = shipped.get(target, Path(target)) if isinstance(target, str) else Path(target)
    if file.suffix == ".py":
        return _read_recipe(file)
    if target not in BUILTIN_NAMES and not file.expanduser().exists():
        raise RecipeError(
            f"There is no recipe, built-in data set, file or folder {str(target)!r}. "
            + suggest(str(target), [*shipped, *BUILTIN_NAMES])
        )
    return None


def _read_recipe(file: Path) -> Recipe:
    recipe = getattr(import_file(file), "recipe", None)
    if not isinstance(recipe, Recipe):
        raise RecipeError(f"{file} must set `recipe = Recipe(...)`.")
    return recipe.override({"name": recipe.name or file.stem})
