"""Logging for people who drive KerasTuner themselves."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

from kcnn import runs
from kcnn.errors import DivergedError, KcnnError
from kcnn.internals import spare_tensorboard
from kcnn.runs import ActiveRun, Store

AnyTuner = TypeVar("AnyTuner")


def track(tuner: AnyTuner, experiment: str | None = None) -> AnyTuner:
    """Makes `tuner.search(...)` log a parent run, and a child run for each trial.

    The search itself stays KerasTuner's own. `experiment` defaults to the project's name.
    """
    _Tracker(tuner, experiment)
    return tuner


class _Tracker:
    def __init__(self, tuner: Any, experiment: str | None) -> None:
        self._tuner = tuner
        self._experiment = experiment or tuner.project_name
        self._search: Callable[..., Any] = tuner.search
        self._run: ActiveRun | None = None
        tuner.search = self._track_search
        self._follow("on_trial_begin", self._begin)
        self._follow("on_epoch_end", self._log_epoch)
        self._follow("on_trial_end", self._end)
        spare_tensorboard(tuner)

    def _follow(self, hook: str, listener: Callable[..., None]) -> None:
        if original := getattr(self._tuner, hook, None):

            def both(*arguments: Any, **keywords: Any) -> None:
                try:
                    original(*arguments, **keywords)
                finally:
                    listener(*arguments, **keywords)

            setattr(self._tuner, hook, both)

    def _track_search(self, *arguments: Any, **keywords: Any) -> Any:
        self._store = Store.open()
        objective = self._tuner.oracle.objective
        aim = {runs.OBJECTIVE_TAG: objective.name, runs.DIRECTION_TAG: objective.direction}
        self._parent = self._store.start(
            self._experiment,
            params={"tuner": type(self._tuner).__name__},
            tags={runs.ROLE_TAG: "search", **aim},
        )
        # Nothing says which data a search ran on, so its trials are ranked among themselves.
        self._tags = {
            runs.ROLE_TAG: "trial",
            **aim,
            runs.DATA_TAG: self._parent.id,
            runs.DATA_NAME_TAG: self._parent.name,
        }
        with self._parent:
            try:
                return self._search(*arguments, **keywords)
            except BaseException as error:
                if self._run:
                    self._run.__exit__(None, error, None)
                raise

    def _begin(self, trial: Any) -> None:
        self._step, self._diverged = 0, False
        self._run = self._store.start(
            self._experiment,
            name=f"{self._parent.name}-trial-{trial.trial_id}",
            tags=self._tags,
            parent=self._parent,
        )

    def _log_epoch(self, trial: Any, model: Any, epoch: int, logs: Any = None) -> None:
        self._step = max(self._step, epoch + 1)
        self._diverged |= not math.isfinite((logs or {}).get("loss", 0))
        if self._run and logs:
            self._run.log_metrics(logs, epoch + 1)

    def _end(self, trial: Any) -> None:
        run, self._run = self._run, None
        if run is None:
            return
        run.log_params(trial.hyperparameters.values)  # only now: `fit` may declare more of them
        if self._diverged:
            run.end(DivergedError("The loss stopped being finite."))
        elif trial.status != "COMPLETED":
            run.end(KcnnError((trial.message or "No score.").strip()[-2000:]))
        else:
            run.log_metrics({self._tags[runs.OBJECTIVE_TAG]: trial.score}, self._step + 1)
            # Hyperband's short trials must not be ranked beside its full ones.
            epochs = trial.hyperparameters.values.get("tuner/epochs", math.inf)
            if epochs < getattr(self._tuner.oracle, "max_epochs", 0):
                run.set_tags({runs.OUTCOME_TAG: "stopped", runs.EPOCHS_TAG: epochs})
            run.end()
