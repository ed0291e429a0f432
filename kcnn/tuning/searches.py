"""`search`: trials, then the best few again on fresh seeds, then the winner trained and tested."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kcnn.tuning.budget import Budget, Clock, Limits, Machines, Strategy, Tuner
from kcnn.tuning.search_result import SearchResult
from kcnn.tuning.session import choose_objective, open_journal, resolve_space
from kcnn.tuning.workers import open_workers


def search(
    target: Any,
    overrides: Mapping[str, Any] | None = None,
    *,
    data: Any = None,
    vary: Mapping[str, Any] | None = None,
    tuner: Tuner = "hyperband",
    objective: str | None = None,
    trials: int | None = None,
    minutes: float | None = None,
    stop_early: bool = False,
    confirm: int = 3,
    max_parameters: int | None = None,
    max_latency_ms: float | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    fresh: bool = False,
    name: str | None = None,
) -> SearchResult:
    """Searches the recipe's space, or `vary` in its place, and trains and tests the winner.

    The same call again goes on where the last one stopped. `trials` and `minutes` are totals,
    so raising either extends a finished search. `name` names its run.
    """
    budget = Budget(trials=trials, minutes=minutes, confirm=confirm)
    clock = Clock(budget.minutes)
    strategy = Strategy(tuner=tuner, stop_early=stop_early or tuner == "hyperband")
    limits = Limits(max_parameters=max_parameters, max_latency_ms=max_latency_ms)
    machines = Machines(workers=workers, scheduler=scheduler)
    with open_workers(machines.workers, machines.scheduler) as pool:
        recipe, dataset, dimensions = resolve_space(target, overrides, data, vary)
        from kcnn.tuning.stages import Stages

        recipe = recipe.override({"space": dimensions})
        settings = strategy.flatten() | limits.flatten()
        settings["objective"] = choose_objective(objective, dataset)
        with open_journal("search", recipe, dataset, settings, clock, name, fresh=fresh) as journal:
            run_id = Stages(journal, pool, recipe, strategy, budget, limits).run()
    result = SearchResult(journal.store, run_id)
    result.save_recipe(Path("mlruns", "recipes", f"{Path(result.run.name).name}.py"))
    return result
