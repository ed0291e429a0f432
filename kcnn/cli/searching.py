"""The commands about many runs."""

from collections.abc import Sequence
from typing import Annotated, Literal

from cyclopts import Parameter

import kcnn
from kcnn.cli.arguments import Assignment, Data, Name, Target, read_overrides
from kcnn.console import Result
from kcnn.errors import RecipeError

Workers = Annotated[
    int | None, Parameter(help="Trainings at once. By default one for each GPU, or for each core.")
]
Scheduler = Annotated[str | None, Parameter(help="A Dask scheduler's address, to use its workers.")]
Objective = Annotated[
    str | None,
    Parameter(help="The score that ranks, such as val_auc. By default an accuracy, or val_mae."),
]
Fresh = Annotated[bool, Parameter(help="Start anew, though the same command has run before.")]


def search(
    target: Target,
    /,
    *overrides: Assignment,
    data: Data = None,
    vary: list[str] | None = None,
    tuner: Literal["hyperband", "bayesian", "random", "grid"] = "hyperband",
    objective: Objective = None,
    trials: int | None = None,
    minutes: float | None = None,
    stop_early: bool = False,
    confirm: int = 3,
    max_parameters: int | None = None,
    max_latency_ms: float | None = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    fresh: Fresh = False,
    name: Name = None,
) -> Result:
    """Search for the best recipe, then train it and score it once on the test split.

    The same command again resumes the search, and a larger budget extends it.

    Args:
        vary: Replaces the recipe's space: key=a,b,c or key=1..5 or key=log:1e-4..1e-2. Repeatable.
        trials: Configurations to try in all. By default 10, or the whole grid.
        minutes: Time for the whole search, final training included.
        stop_early: Stop weak trials under any tuner, as hyperband does.
        confirm: How many of the best trials are trained again on fresh seeds; 0 for none.
        max_parameters: Skip larger networks.
        max_latency_ms: Skip networks that take longer for one sample.
    """
    return kcnn.search(
        target,
        read_overrides(overrides),
        data=data,
        vary=_read_vary(vary or []),
        tuner=tuner,
        objective=objective,
        trials=trials,
        minutes=minutes,
        stop_early=stop_early,
        confirm=confirm,
        max_parameters=max_parameters,
        max_latency_ms=max_latency_ms,
        workers=workers,
        scheduler=scheduler,
        fresh=fresh,
        name=name,
    )


def study(
    target: Target,
    /,
    *overrides: Assignment,
    data: Data = None,
    vary: list[str] | None = None,
    objective: Objective = None,
    seeds: int | None = None,
    tune: int = 4,
    folds: int | None = None,
    alpha: float = 0.05,
    workers: Workers = None,
    scheduler: Scheduler = None,
    fresh: Fresh = False,
    name: Name = None,
) -> Result:
    """Compare a few options fairly, and say which differences are real.

    Args:
        vary: The options, such as model.pooling=max,mixed. Several make a grid.
            By default, the choices in the recipe's space.
        seeds: Trainings of each tuned option. By default 5, or 1 on each fold.
        tune: Tuning trials for each option; 0 for none.
        folds: Score on this many folds, tuning anew for each, and not on the test split.
        alpha: The greatest chance that any two equal options are called different.
    """
    return kcnn.study(
        target,
        read_overrides(overrides),
        vary=_read_vary(vary or []),
        data=data,
        objective=objective,
        seeds=seeds,
        tune=tune,
        folds=folds,
        alpha=alpha,
        workers=workers,
        scheduler=scheduler,
        fresh=fresh,
        name=name,
    )


def _read_vary(assignments: Sequence[str]) -> dict[str, str]:
    dimensions = read_overrides(assignments)
    if len(dimensions) < len(assignments):
        raise RecipeError("--vary names a key twice. List its values once, as in key=a,b,c.")
    return dimensions


def compare(
    *runs: str,
    where: list[str] | None = None,
    sort: str | None = None,
    format: Literal["table", "csv", "markdown"] = "table",
) -> Result | str:
    """Put runs side by side: the options that differ, and the scores over seeds.

    Args:
        runs: Experiments, searches or runs. By default, every run.
        where: Keep runs such as model.pooling=max,mixed or 'val_accuracy>0.9'. Repeatable.
        sort: A column, best or smallest first; or column:asc, or column:desc.
    """
    comparison = kcnn.compare(*runs, where=where or (), sort=sort)
    if format == "table":
        return comparison
    return comparison.as_csv() if format == "csv" else comparison.as_markdown()


def ui(*, port: int | None = None, no_browser: bool = False) -> None:
    """Open MLflow's own interface on the runs, for this machine alone.

    Args:
        port: By default 5000, or any free one.
        no_browser: Only print the address.
    """
    kcnn.ui(port=port, browser=not no_browser)
