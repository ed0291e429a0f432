"""A search's trials as plain records, and how much each option mattered to them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata

from kcnn import runs
from kcnn.errors import StoreError
from kcnn.inspection.probe import NotApplicableError
from kcnn.runs import Run, Store
from kcnn.runs.filters import is_number
from kcnn.runs.names import direction_of
from kcnn.tuning.journal import SPENT_TAG
from kcnn.tuning.search_result import SUMMARY_FILE

_FEWEST_TO_EXPLAIN = 6


@dataclass(frozen=True)
class Trial:
    id: str
    params: dict[str, Any]  # the searched options that apply to it
    outcome: str  # as a run's
    reason: str
    seconds: float  # into the search
    curve: list[float]  # the objective by epoch
    metrics: dict[str, float]  # the last of each, where it is finite


@dataclass(frozen=True)
class Trials:
    objective: str
    searched: list[str]
    trials: list[Trial]
    winner: str | None = None  # a trial's id
    tags: Mapping[str, str] = field(default_factory=dict)  # of the search's run

    @property
    def sign(self) -> int:
        return direction_of(self.objective, self.tags)

    @cached_property
    def finished(self) -> list[Trial]:
        """Best first."""
        found = [t for t in self.trials if t.outcome == "finished" and self.objective in t.metrics]
        return sorted(found, key=lambda trial: -self.sign * trial.metrics[self.objective])

    @cached_property
    def common_epoch(self) -> int | None:
        """The last epoch that four in five trials reached; None if as many finished."""
        ends = sorted(len(t.curve) for t in self.trials if t.outcome == "stopped" and t.curve)
        fifth = (len(ends) + len(self.finished)) // 5
        return ends[fifth] if fifth < len(ends) else None

    @cached_property
    def comparable(self) -> list[tuple[Trial, float]]:
        """Scores after equal training: a trial stopped early would otherwise look worse."""
        if (epoch := self.common_epoch) is None:
            return [(trial, trial.metrics[self.objective]) for trial in self.finished]
        stopped = [t for t in self.trials if t.outcome == "stopped" and len(t.curve) >= epoch]
        scored = [(t, t.curve[:epoch][-1]) for t in (*self.finished, *stopped) if t.curve]
        return [(trial, value) for trial, value in scored if math.isfinite(value)]


def read_trials(search: Any) -> Trials:
    """`search` is what `kcnn.search` returned, or a search's id or name. It may be unfinished."""
    if isinstance(search, Trials):
        return search
    store = Store.open()
    parent = store.find(search)
    if parent.tags.get(runs.ROLE_TAG) != "search":
        raise StoreError(f"Run {parent.name} is not a search.")
    objective = parent.tags[runs.OBJECTIVE_TAG]
    children = [run for run in store.children(parent.id) if run.tags.get(runs.ROLE_TAG) == "trial"]
    space = {
        k.removeprefix("space."): v for k, v in parent.params.items() if k.startswith("space.")
    }
    searched = sorted(space or {key for run in children for key in run.params})
    return Trials(
        objective,
        searched,
        [_read_trial(run, parent, objective, searched, space) for run in children],
        parent.json(SUMMARY_FILE)["best_trial"] if parent.has_file(SUMMARY_FILE) else None,
        parent.tags,
    )


def _read_trial(
    run: Run, parent: Run, objective: str, searched: list[str], space: dict[str, Any]
) -> Trial:
    def applies(path: str) -> bool:
        conditions = space[path].get("when", {}) if isinstance(space.get(path), dict) else {}
        return all(_find_value(run, key) in wanted for key, wanted in conditions.items())

    logged = sorted(each for each in run.backend.read_history(run) if each[2] == objective)
    curve = list({step: value for step, _, _, value in logged}.values())
    # The tag says when the trial was closed, which for a stopped one is long after its last
    # epoch. The wall clock is exact, unless the search has paused in between.
    scored = (logged[-1][1] if logged else run.started) - parent.started
    seconds = min(scored / 1000, float(run.tags.get(SPENT_TAG, math.inf)))
    epochs = int(run.tags.get(runs.EPOCHS_TAG, len(curve) - (run.outcome == "finished")))
    return Trial(
        run.id,
        {p: _find_value(run, p) for p in searched if applies(p) and (space or p in run.params)},
        run.outcome,
        run.tags.get(runs.REASON_TAG, ""),
        seconds,
        curve[:epochs],
        {name: value for name, value in run.metrics.items() if math.isfinite(value)},
    )


def _find_value(run: Run, path: str) -> Any:
    """A searched path may be an option, a group of options, or a key inside one."""
    if path in run.params:
        return run.params[path]
    group = {
        k.removeprefix(f"{path}."): v for k, v in run.params.items() if k.startswith(f"{path}.")
    }
    owner, _, key = path.rpartition(".")
    inside = run.params.get(owner)
    return group or (inside.get(key) if isinstance(inside, dict) else None)


def is_continuous(values: list[Any]) -> bool:
    return all(map(is_number, values)) and len(set(values)) > 6


@dataclass(frozen=True)
class Importance:
    shares: dict[str, float]  # add up to 1, largest first
    explained: float  # the R² of the forest on trials that it was not fitted to


def measure_importance(search: Any) -> Importance:
    """Fits a random forest to the trials' ranks, then shuffles each option and sees it move.

    Ranks, because one trial that hardly learned would otherwise decide everything.
    """
    from sklearn.ensemble import RandomForestRegressor  # takes a second to import

    found = read_trials(search)
    trials, scores = [t for t, _ in found.comparable], [value for _, value in found.comparable]
    columns = {path: _encode(trials, path) for path in found.searched}
    columns = {path: each for path, each in columns.items() if len(np.unique(each, axis=0)) > 1}
    if len(trials) < _FEWEST_TO_EXPLAIN or len(columns) < 2 or len(set(scores)) < 2:
        raise NotApplicableError("Importance needs six scored trials that differ in two options.")
    forest = RandomForestRegressor(64, oob_score=True, random_state=0)
    forest.fit(np.hstack(list(columns.values())), rankdata(scores))
    rng = np.random.default_rng(0)
    rows, others = np.resize(np.arange(len(trials)), 2000), rng.integers(len(trials), size=2000)

    def predict(shuffled: str | None) -> np.ndarray:
        parts = [each[others if path == shuffled else rows] for path, each in columns.items()]
        return forest.predict(np.hstack(parts))

    usual = predict(None)
    effects = {path: float(np.mean((predict(path) - usual) ** 2)) for path in columns}
    total = sum(effects.values()) or 1
    ranked = sorted(effects, key=effects.__getitem__, reverse=True)
    return Importance({path: effects[path] / total for path in ranked}, float(forest.oob_score_))


def _encode(trials: list[Trial], path: str) -> np.ndarray:
    """Numbers stay in order; anything else gets a column for each value."""
    values = [trial.params.get(path) for trial in trials]
    if (numbers := [v for v in values if v is not None]) and all(map(is_number, numbers)):
        ranks = rankdata([-math.inf if value is None else value for value in values])
        return ranks[:, None]
    names, codes = np.unique(list(map(repr, values)), return_inverse=True)
    return np.eye(len(names))[codes]
