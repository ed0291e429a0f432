"""Trains a recipe as an MLflow run, which can be resumed, and scores it once on the test split."""

import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from statistics import fmean, stdev
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result, format_value, note, open_progress
from kcnn.data import Dataset
from kcnn.errors import DivergedError, RecipeError, StoreError
from kcnn.experiment import stored
from kcnn.experiment.description import Cost
from kcnn.experiment.recipe import Recipe, start_fit
from kcnn.experiment.scores import count_samples, render_scores
from kcnn.experiment.targets import Overrides, resolve
from kcnn.models import build_model
from kcnn.models.anatomy import dissect
from kcnn.runs import DATA_NAME_TAG, DATA_TAG, OBJECTIVE_TAG, ROLE_TAG, ActiveRun, Run, Store
from kcnn.runtime import sparing_old_objects
from kcnn.training import Fit
from kcnn.training.gradients import diagnose_gradients
from kcnn.training.metrics import Baselines, Scores, objective_of

# On a tiny set, an epoch is quicker than storing it. Less than this is lost to an interruption.
_SECONDS_BETWEEN_SAVES = 1.0


@dataclass(frozen=True, repr=False)
class TrainResult(Result):
    """One run. With several seeds it holds their means, the first one's id, and each in `runs`."""

    run_id: str
    name: str
    task: str
    metrics: Scores
    test_size: int
    test_separate: int  # fewer, where windows overlap
    train_seconds: float
    train_samples: int  # over all epochs
    notes: tuple[str, ...] = ()
    runs: tuple["TrainResult", ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __rich__(self) -> RenderableType:
        lines = [
            f"Run {run.name} ({run.run_id[:8]}) trained in {run.train_seconds:.1f} s."
            for run in self.runs or [self]
        ]
        notes = list(self.notes)
        for name in "test_accuracy", "test_mae":
            if self.runs and name in self.metrics:
                spread = format_value(stdev(run.metrics[name] for run in self.runs))
                notes.append(f"Means of {len(self.runs)} seeds; {name} deviates by {spread}.")
        scores = render_scores(self.metrics, self.task, self.test_separate)
        return Group(*map(Text, lines), scores, *map(Text, notes))


def train(
    target: Any = None,
    overrides: Overrides = None,
    *,
    data: Any = None,
    seeds: int = 1,
    resume: Any = None,
    name: str | None = None,
) -> TrainResult:
    """Trains a recipe, or the default one for some data.

    Args:
        target: A `Recipe`, its name or file, a built-in data set, a path to data, or `(x, y)`.
        overrides: New values by dotted path, such as `{"model.pooling": "mixed"}`.
        data: Replaces the recipe's data.
        seeds: Train this many times, with consecutive seeds.
        resume: An interrupted run, to go on from its last epoch.
        name: The run's name.
    """
    if seeds < 1 or (resume and seeds > 1):
        raise RecipeError(f"seeds must be 1 or more, and 1 when resuming; got {seeds}.")
    if resume:
        return _resume(stored.find_run(resume), target, overrides, data)
    if target is None and data is None:
        raise RecipeError("Name a recipe or some data to train on, such as `digits`.")
    recipe, dataset = resolve(target, overrides, data)
    for sentence in dataset.notes:
        note(sentence)
    if seeds == 1:
        return train_recipe(recipe, dataset, name=name)
    runs = tuple(
        train_recipe(recipe.override({"seed": seed}), dataset, name=name and f"{name}-{seed}")
        for seed in range(recipe.seed, recipe.seed + seeds)
    )
    return replace(
        runs[0],
        metrics={key: fmean(run.metrics[key] for run in runs) for key in runs[0].metrics},
        train_seconds=fmean(run.train_seconds for run in runs),
        runs=runs,
    )


def train_recipe(
    recipe: Recipe,
    dataset: Dataset,
    *,
    parent: Any = None,
    experiment: str | None = None,
    name: str | None = None,
    tags: Mapping[str, object] | None = None,
    checkpoint: bytes | None = None,
) -> TrainResult:
    """One run. It goes on from `checkpoint`, if a trial has done some of this very training."""
    fit = start_fit(recipe, dataset)  # refuses a bad recipe before there is a run to fail
    if checkpoint:
        fit.restore(checkpoint)
    about = {
        DATA_TAG: dataset.fingerprint,
        DATA_NAME_TAG: dataset.name,
        OBJECTIVE_TAG: objective_of(dataset),
    }
    with Store.open().start(
        experiment or recipe.name or dataset.name,
        name=name,
        params=recipe.flatten(),
        tags={**about, **(tags or {})},
        parent=parent,
    ) as run:
        stored.save_inputs(run, recipe, dataset)
        _log_history(run, fit, after=0)
        return _complete(fit, run, recipe, dataset)


def _resume(past: Run, target: Any, overrides: Overrides, data: Any) -> TrainResult:
    if past.status == "FINISHED":
        raise StoreError(f"Run {past.name} has finished; there is nothing to resume.")
    if ROLE_TAG in past.tags:
        raise StoreError(f"Run {past.name} is part of a search or a study: repeat that command.")
    original = stored.read_recipe(past)
    recipe, dataset = resolve(original if target is None else target, overrides, data)
    if dataset.fingerprint != past.tags.get(DATA_TAG):
        raise RecipeError(f"Run {past.name} cannot resume: its data has changed.")
    before, now = original.flatten(), recipe.flatten()
    changed = [
        f"{path} was {before.get(path)!r}"
        for path in sorted(before | now)
        if before.get(path) != now.get(path) and not path.startswith("data.")
    ]
    if changed:
        raise RecipeError(
            f"Run {past.name} cannot resume with other options: {', '.join(changed)}."
        )
    fit = start_fit(recipe, dataset)
    if past.has_file(stored.CHECKPOINT_FILE):
        fit.restore(past.file(stored.CHECKPOINT_FILE).read_bytes())
    with Store.open().reopen(past) as run:
        return _complete(fit, run, recipe, dataset)


def _complete(fit: Fit, run: ActiveRun, recipe: Recipe, dataset: Dataset) -> TrainResult:
    _run_epochs(fit, run, recipe.training.epochs, objective_of(dataset))
    fit.finish()
    baselines = Baselines.of(dataset)
    metrics: Scores = {}
    for part, split in {"val": dataset.validation, "test": dataset.test}.items():
        if split:
            metrics |= {f"{part}_{name}": value for name, value in fit.score(split).items()}
            metrics |= baselines.score(split, part)
    stored.save_model(run, fit.model)
    effort = {"train_seconds": fit.seconds, "train_samples": fit.samples}
    cost = Cost.of(dissect(build_model(recipe.model, dataset)))
    run.log_metrics(metrics | effort | asdict(cost), step=len(fit.history) + 1)
    notes = diagnose_gradients(fit.history)
    if fit.stopped:
        notes.insert(0, f"Training ended in epoch {len(fit.history)}: {fit.stopped}.")
    if notes:
        run.set_tags({"mlflow.note.content": "\n\n".join(notes)})
    run.set_status("FINISHED")  # before the checkpoint goes, so that a kill here loses nothing
    run.remove_file(stored.CHECKPOINT_FILE)
    sizes = count_samples(dataset.test)
    return TrainResult(
        run.id, run.name, dataset.task, metrics, *sizes, fit.seconds, fit.samples, tuple(notes)
    )


def _log_history(run: ActiveRun, fit: Fit, after: int) -> None:
    run.log_steps(dict(enumerate(fit.history[after:], start=after + 1)))


def _run_epochs(fit: Fit, run: ActiveRun, epochs: int, objective: str) -> None:
    saved_epochs, saved_at = len(fit.history), time.monotonic()

    def log_epochs() -> None:
        nonlocal saved_epochs, saved_at
        _log_history(run, fit, after=saved_epochs)
        saved_epochs, saved_at = len(fit.history), time.monotonic()

    with sparing_old_objects(), open_progress() as progress:
        done = len(fit.history) * fit.steps
        bar = progress.add_task(run.name, total=epochs * fit.steps, completed=done)

        def record(epoch: int, logs: Scores) -> None:
            if time.monotonic() - saved_at > _SECONDS_BETWEEN_SAVES:
                log_epochs()
                run.log_bytes(stored.CHECKPOINT_FILE, fit.checkpoint())
            shown = [f"{name} {logs[name]:.4f}" for name in ("loss", objective) if name in logs]
            status = f"{run.name}  epoch {epoch}/{epochs}  {'  '.join(shown)}"
            progress.update(bar, description=status)
            if progress.disable and epoch % -(-epochs // 10) == 0:  # a log file gets ten lines
                note(status)

        try:
            fit.run(on_epoch=record, on_step=lambda: progress.advance(bar))
        except KeyboardInterrupt:
            note(f"Stopped. To go on from epoch {saved_epochs}: kcnn train --resume {run.id[:8]}")
            raise
        except DivergedError:
            log_epochs()
            raise
    log_epochs()
