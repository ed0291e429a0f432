"""`study`: a fair comparison of a few options, with an honest verdict."""

from collections.abc import Mapping
from typing import Any

from kcnn.config import Choice
from kcnn.errors import RecipeError
from kcnn.runtime import prepare
from kcnn.tuning.budget import Clock, Design, Machines
from kcnn.tuning.session import open_journal, read_dimensions, refuse_overlap
from kcnn.tuning.study_result import StudyResult
from kcnn.tuning.workers import open_workers


def study(
    target: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Any],
    data: Any = None,
    seeds: int | None = None,
    tune: int = 4,
    folds: int | None = None,
    alpha: float = 0.05,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
) -> StudyResult:
    """Tunes each combination of the values in `vary` alike, then scores it on held-out data.

    Each option gets `tune` trials, then `seeds` trainings (5, or 1 on each of the `folds`).
    `alpha` bounds the chance that any two equal options are called different.
    """
    default_seeds = 1 if folds else 5
    design = Design(
        seeds=default_seeds if seeds is None else seeds, tune=tune, folds=folds, alpha=alpha
    )
    machines = Machines(workers=workers, scheduler=scheduler)
    with open_workers(machines.workers, machines.scheduler) as pool:
        prepare()
        from kcnn.experiment import resolve
        from kcnn.tuning.arms import Arms, plan_study

        dimensions = read_dimensions(vary)
        refuse_overlap(dimensions, overrides)
        if not dimensions or not all(isinstance(each, Choice) for each in dimensions.values()):
            raise RecipeError(
                "A study compares listed values, as in --vary model.pooling=max,mixed."
            )
        recipe, dataset = plan_study(
            *resolve(target, overrides, data), dimensions, overrides, design
        )
        settings = {"vary": list(dimensions), "tune": design.tune, "folds": design.folds}
        with open_journal("study", recipe, dataset, settings, Clock(), fresh=fresh) as journal:
            result = Arms(journal, pool, recipe, list(dimensions), design).run()
    return result
