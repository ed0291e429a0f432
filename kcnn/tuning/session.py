"""What a search and a study both need: workers, the recipe, and a journal that is theirs alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from kcnn.config import Choice, LogRange, Range, parse_dimension
from kcnn.config.code import import_named
from kcnn.console import note
from kcnn.errors import RecipeError
from kcnn.runs import Store
from kcnn.runtime import prepare
from kcnn.tuning.budget import Clock
from kcnn.tuning.space import Dimension

if TYPE_CHECKING:
    from kcnn.data.dataset import Dataset
    from kcnn.experiment import Recipe
    from kcnn.tuning.journal import Journal


def _read_dimensions(vary: Mapping[str, Any] | None) -> dict[str, Dimension]:
    """Each entry is a dimension, a list of values, or text as typed after `--vary key=`."""
    dimensions = {}
    for path, given in (vary or {}).items():
        if isinstance(given, Choice | Range | LogRange):
            dimensions[path] = given
        elif isinstance(given, str):
            dimensions[path] = parse_dimension(given)
        elif isinstance(given, list | tuple | range):
            dimensions[path] = Choice(*given)
        else:
            raise RecipeError(f"To vary {path}, give a list of values or a range; got {given!r}.")
    return dimensions


def resolve_space(
    target: Any, overrides: Mapping[str, Any] | None, data: Any, vary: Mapping[str, Any] | None
) -> tuple["Recipe", "Dataset", dict[str, Dimension]]:
    """The recipe, its data, and what is to vary: `vary`, or else the recipe's own space."""
    prepare()
    from kcnn.experiment import resolve

    dimensions = _read_dimensions(vary)
    given = overrides if isinstance(overrides, Mapping) else {}  # `resolve` refuses anything else
    if both := sorted(dimensions.keys() & given.keys()):
        raise RecipeError(f"{both[0]} is both set and varied. Leave out one of the two.")
    # Choosing an architecture resets its options, so those that were set go with each choice.
    fixed = {path: value for path, value in given.items() if path.startswith("model.")}
    if fixed and "model" in dimensions:
        overrides = {path: value for path, value in given.items() if path not in fixed}
    recipe, dataset = resolve(target, overrides, data)
    for sentence in dataset.notes:
        note(sentence)
    dimensions = dimensions or dict(recipe.space)
    if "model" in dimensions:
        dimensions |= {path: Choice(import_named(value)) for path, value in fixed.items()}
    return recipe, dataset, dimensions


def choose_objective(given: str | None, dataset: "Dataset") -> str:
    from kcnn.experiment import objective_of
    from kcnn.training.metrics import Baselines

    if given is None:
        return objective_of(dataset)
    scores = Baselines.of(dataset).score(dataset.validation or dataset.train, "val")
    known = {name.partition("_")[2] for name in scores}
    if (objective := f"val_{given.removeprefix('val_')}") not in known:
        raise RecipeError(
            f"The objective is a validation score: {', '.join(sorted(known))}; got {given!r}."
        )
    return objective


@contextmanager
def open_journal(
    role: str,
    recipe: "Recipe",
    dataset: "Dataset",
    settings: Mapping[str, Any],
    clock: Clock,
    name: str | None,
    *,
    fresh: bool,
) -> Iterator["Journal"]:
    from kcnn.tuning.journal import Journal, identify

    store, identity = Store.open(), identify(recipe, dataset, settings)
    refusal = f"The same {role} is running in another process. Wait for it, or stop it first."
    with (
        store.exclusively(f"{store.backend} {identity}", refusal),
        Journal(
            store, role, recipe, dataset, settings, identity, clock, name, fresh=fresh
        ) as journal,
    ):
        if journal.previous:
            note(
                f"Going on from the {role} {journal.previous.name}, which has "
                f"{len(journal.run_ids)} runs. --fresh starts a new one."
            )
        try:
            yield journal
        except KeyboardInterrupt:
            note("Stopped. The same command goes on from here.")
            raise
