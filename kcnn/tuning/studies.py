"""`study`: a fair comparison of a few options, with an honest verdict."""

from collections.abc import Mapping
from typing import Any

from kcnn.tuning.budget import Clock, Design, Machines
from kcnn.tuning.session import choose_objective, open_journal, resolve_space
from kcnn.tuning.study_result import StudyResult
from kcnn.tuning.workers import open_workers


def study(
    target: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    vary: Mapping[str, Any] | None = None,
    data: Any = None,
    objective: str | None = None,
    seeds: int | None = None,
    tune: int = 4,
    folds: int | None = None,
    alpha: float = 0.05,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    name: str | None = None,
) -> StudyResult:
    """Tunes each combination of the values in `vary` alike, then scores it on held-out data.

    Without `vary`, the options are the choices in the recipe's own space.
    Each option gets `tune` trials, then `seeds` trainings (5, or 1 on each of the `folds`).
    `alpha` bounds the chance that any two equal options are called different.
    `name` names its run.
    """
    default_seeds = 1 if folds else 5
    design = Design(
        seeds=default_seeds if seeds is None else seeds, tune=tune, folds=folds, alpha=alpha
    )
    machines = Machines(workers=workers, scheduler=scheduler)
    with open_workers(machines.workers, machines.scheduler) as pool:
        recipe, dataset, dimensions = resolve_space(target, overrides, data, vary)
        from kcnn.tuning.arms import Arms, choose_options, plan_study

        dimensions = choose_options(dimensions, asked=bool(vary))
        recipe, dataset = plan_study(recipe, dataset, dimensions, overrides, design)
        settings: dict[str, Any] = {
            "vary": list(dimensions),
            "tune": design.tune,
            "folds": design.folds,
        }
        settings["objective"] = choose_objective(objective, dataset)
        with open_journal(
            "study", recipe, dataset, settings, Clock(), name, fresh=fresh
        ) as journal:
            result = Arms(journal, pool, recipe, list(dimensions), design).run()
    return result
