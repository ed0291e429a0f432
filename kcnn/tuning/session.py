"""What a search and a study both need: workers, the recipe, and a journal that is theirs alone."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from kcnn.config import Choice, LogRange, Range, parse_dimension
from kcnn.console import note
from kcnn.errors import RecipeError
from kcnn.runs import Store
from kcnn.tuning.budget import Clock
from kcnn.tuning.space import Dimension

if TYPE_CHECKING:
    from kcnn.data.dataset import Dataset
    from kcnn.experiment import Recipe
    from kcnn.tuning.journal import Journal


def read_dimensions(vary: Mapping[str, Any] | None) -> dict[str, Dimension]:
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


def refuse_overlap(dimensions: Mapping[str, Any], overrides: Mapping[str, Any] | None) -> None:
    if both := sorted(dimensions.keys() & (overrides or {}).keys()):
        raise RecipeError(f"{both[0]} is both set and varied. Leave out one of the two.")


@contextmanager
def open_journal(
    role: str,
    recipe: "Recipe",
    dataset: "Dataset",
    settings: Mapping[str, Any],
    clock: Clock,
    *,
    fresh: bool,
) -> Iterator["Journal"]:
    from kcnn.tuning.journal import Journal, identify

    store, identity = Store.open(), identify(recipe, dataset, settings)
    refusal = f"The same {role} is running in another process. Wait for it, or stop it first."
    with (
        store.exclusively(f"{store.backend} {identity}", refusal),
        Journal(store, role, recipe, dataset, settings, identity, clock, fresh=fresh) as journal,
    ):
        if journal.previous:
            note(
                f"Going on from the {role} {journal.previous.name}, which has "
                f"{len(journal.run_ids)} runs. --fresh starts a new one."
            )
        yield journal
