"""A search's memory. MLflow holds all of it, so that the same command can always go on."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path
from types import TracebackType
from typing import Any, Self

import numpy as np

from kcnn import runs
from kcnn.data.dataset import Dataset
from kcnn.errors import RecipeError, StoreError
from kcnn.experiment import Recipe
from kcnn.experiment.stored import CHECKPOINT_FILE, RECIPE_FILE
from kcnn.runs import ActiveRun, Run, Store, owner
from kcnn.tuning.budget import Clock
from kcnn.tuning.job import Report
from kcnn.tuning.packing import describe_code, describe_value, find_arguments
from kcnn.tuning.space import Point
from kcnn.tuning.trial import KEY_TAG, NUMBER_TAG, STORED, Trial, describe_recipe, digest

IDENTITY_TAG = "kcnn.identity"  # on a parent: all that decides its results, hashed
STATE_TAG = "kcnn.state"
SPENT_TAG = "kcnn.seconds_spent"

# Rises with a release under which a recipe scores differently: no search may rank both kinds.
REVISION = 1


def identify(recipe: Recipe, dataset: Dataset, settings: Mapping[str, Any]) -> str:
    """Changes with the recipe, space, data, settings, a model's files or the user's code."""
    return digest(
        describe_recipe(recipe),
        list(recipe.model_dump(mode="json", include={"space"})["space"].items()),
        dataset.fingerprint,
        recipe.name,
        settings,
        describe_code((recipe.model, recipe.training, recipe.space)),
        [describe_value(find_arguments(callback)) for callback in recipe.training.callbacks],
        REVISION,
        *(_hash_files(value) for _, value in recipe.model if isinstance(value, Path)),
    )


def _hash_files(path: Path) -> list[str]:
    """Such as a backbone's weights, which may be trained again under the same name."""
    hashes = []
    for file in filter(Path.is_file, [path, *sorted(path.glob("*"))]):
        with file.open("rb") as content:
            hashes.append(hashlib.file_digest(content, "sha256").hexdigest())
    return hashes


class Journal:
    """The parent run and its children. Nothing is written until there is something to say."""

    def __init__(
        self,
        store: Store,
        role: str,
        recipe: Recipe,
        dataset: Dataset,
        settings: Mapping[str, Any],
        identity: str,
        clock: Clock,
        name: str | None,
        *,
        fresh: bool,
    ) -> None:
        self.store, self.clock, self.identity = store, clock, identity
        self._role, self._recipe, self._dataset, self._settings = role, recipe, dataset, settings
        self.objective: str = settings["objective"]
        self._datasets = {recipe.data.model_dump_json(): dataset}
        found = [] if fresh else store.runs(tags={IDENTITY_TAG: identity})
        self.previous = store.find(found[-1]) if found else None  # refuses a newer format
        if self.previous and owner.has_pulse(self.previous):
            raise StoreError(
                f"The same {role} is running on another machine. If that has just died, "
                f"try again in {owner.SILENCE_SECONDS:.0f} s."
            )
        self._name = name
        if self.previous and name and name != self.previous.name:
            store.amend(self.previous).rename(name)
            self.previous = replace(self.previous, name=name)
        children = store.children(self.previous.id) if self.previous else []
        self._recorded = {run.tags[KEY_TAG]: run for run in children if STATE_TAG in run.tags}
        self._stranded = [run for run in children if run.status in ("RUNNING", "KILLED")]
        clock.earlier = max((float(run.tags.get(SPENT_TAG, 0)) for run in children), default=0)
        self._taken = {(r.tags[runs.ROLE_TAG], _number(r)) for r in self._recorded.values()}
        self._numbers: dict[str, Iterator[int]] = defaultdict(lambda: count(1))
        self._stack = ExitStack()
        self._open: dict[str, ActiveRun] = {}
        self._logged: dict[str, int] = {}
        self.run_ids = {key: run.id for key, run in self._recorded.items()}

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._stack.close()
        if "parent" not in vars(self):
            return
        if isinstance(error, StoreError) and not self.store.is_local:
            return  # each write would wait for the server again; the next command tidies up
        with suppress(StoreError):
            for run in self.store.backend.read_unfinished():
                if run.parent == self.parent.id:
                    self._settle(run)
        self.parent.__exit__(kind, error, traceback)

    @cached_property
    def parent(self) -> ActiveRun:
        if self.previous:
            parent = self.store.reopen(self.previous)
        else:
            tags = {IDENTITY_TAG: self.identity, **self._describe(self._role, self._dataset)}
            experiment = self._recipe.name or self._dataset.name
            parent = self.store.start(experiment, name=self._name, tags=tags)
        if not self.store.is_local:
            self._stack.enter_context(owner.pulsing(parent))
        stored = self._recipe.model_dump(mode="json")
        space = {f"space.{path}": dimension for path, dimension in stored["space"].items()}
        parent.log_params({**self._settings, **space})  # again, since a crash may have come first
        parent.log_json(RECIPE_FILE, stored)
        for run in self._stranded:
            self._settle(run)
        return parent

    def _describe(self, role: str, dataset: Dataset) -> dict[str, str]:
        return {
            runs.ROLE_TAG: role,
            runs.DATA_TAG: dataset.fingerprint,
            runs.DATA_NAME_TAG: dataset.name,
            runs.OBJECTIVE_TAG: self.objective,
        }

    def begin(self) -> ActiveRun:
        return self.parent

    def _settle(self, run: Run) -> None:
        """Ends a run that a crash left open, perhaps on another machine or on the last write."""
        active, state = self.store.amend(run), json.loads(run.tags.get(STATE_TAG, "{}"))
        if state.get("outcome"):
            _close(active, state["outcome"], state["kept"])
        else:
            active.set_status("KILLED")

    def load_data(self, recipe: Recipe) -> Dataset:
        if (source := recipe.data.model_dump_json()) not in self._datasets:
            self._datasets[source] = recipe.data.load()
        return self._datasets[source]

    def check_comparable(self, split: str, recipe: Recipe, rival: Recipe) -> None:
        own, other = (getattr(self.load_data(each), split) for each in (recipe, rival))
        if own is None:
            raise RecipeError(f"The data has no {split} split to score on. Set data.{split}=0.2.")
        if own is not other and not (
            other and np.array_equal(own.y, other.y) and np.array_equal(own.rows, other.rows)
        ):
            raise RecipeError(f"It changes the {split} samples, so its score cannot be compared.")

    def make_trial(self, role: str, recipe: Recipe, rungs: list[int] | None = None) -> Trial:
        """A trial as far as it has come."""
        rungs = rungs or [recipe.training.epochs]
        trial = Trial(role, recipe, self.load_data(recipe), self.objective, rungs)
        if run := self._recorded.get(trial.key):
            state = json.loads(run.tags[STATE_TAG])
            # One run that met a full memory, say, must not leave its option unscored for good.
            if (role, state.get("outcome")) != ("repeat", "failed"):
                vars(trial).update(state)
                trial.metrics, trial.reason = dict(run.metrics), run.tags.get(runs.REASON_TAG, "")
            trial.number = _number(run)
            self._logged.setdefault(trial.key, trial.epochs)
        else:
            trial.number = next(n for n in self._numbers[role] if (role, n) not in self._taken)
        return trial

    def find_points(self, group: str) -> list[Point]:
        trials = [run for run in self._recorded.values() if run.tags[runs.ROLE_TAG] == "trial"]
        states = (json.loads(run.tags[STATE_TAG]) for run in sorted(trials, key=_number))
        return [state["point"] for state in states if state["group"] == group]

    def read_checkpoint(self, trial: Trial) -> bytes | None:
        if trial.checkpoint or not trial.epochs:
            return trial.checkpoint
        return self.store.read_file(self.run_ids[trial.key], CHECKPOINT_FILE)

    def discard_checkpoints(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.store.backend.remove_file(self.run_ids[trial.key], CHECKPOINT_FILE)

    def _run_of(self, trial: Trial) -> ActiveRun:
        if trial.key not in self._open:
            parent = self.parent
            if trial.key in self._recorded:
                run = self.store.reopen(self._recorded[trial.key])
            else:
                # Born with the state of a trial not yet begun, so that a crash cannot orphan it.
                unbegun = {name: getattr(trial, name) for name in ("group", "point", "level")}
                run = self.store.start(
                    parent.experiment,
                    name=f"{parent.name}-{trial.role}-{trial.number}",
                    tags={KEY_TAG: trial.key, NUMBER_TAG: trial.number}
                    | {STATE_TAG: json.dumps(unbegun)}
                    | self._describe(trial.role, trial.dataset),
                    parent=parent,
                )
            self._open[trial.key], self.run_ids[trial.key] = run, run.id
            if not self._logged.get(trial.key):
                known = self._recorded[trial.key].params if trial.key in self._recorded else {}
                params = trial.recipe.flatten()
                run.log_params({key: params[key] for key in params.keys() - known.keys()})
                run.log_json(RECIPE_FILE, trial.recipe.model_dump(mode="json"))
        return self._open[trial.key]

    def record(self, trial: Trial, report: Report | None = None) -> None:
        """The state is written last, so it never tells of more than the store holds."""
        run = self._run_of(trial)
        if trial.checkpoint and (trial.kept or not trial.outcome):
            run.log_bytes(CHECKPOINT_FILE, trial.checkpoint)
        trial.checkpoint = None
        steps = {}
        if report:
            steps = dict(list(enumerate(report.history, 1))[self._logged.get(trial.key, 0) :])
            last = trial.epochs + (trial.outcome == "finished")
            steps[last] = steps.get(last, {}) | report.metrics | {"train_seconds": trial.seconds}
        if steps and trial.key in self._recorded:  # a kill may have come between scores and state
            held = self._recorded[trial.key].history()
            steps = {
                at: dict(logs.items() - held.get(at, {}).items()) for at, logs in steps.items()
            }
        tags: dict[str, object] = {
            STATE_TAG: json.dumps({name: getattr(trial, name) for name in STORED}),
            SPENT_TAG: round(self.clock.spent, 2),
            runs.EPOCHS_TAG: trial.epochs,
        }
        if trial.outcome in ("stopped", "diverged"):
            tags[runs.OUTCOME_TAG] = trial.outcome
        if trial.reason:
            tags[runs.REASON_TAG] = trial.reason
        run.log_steps(steps, tags)
        self._logged[trial.key] = trial.epochs
        if trial.outcome:
            _close(run, trial.outcome, trial.kept)
            del self._open[trial.key]

    def shelve(self, trial: Trial) -> None:
        """Ends the run of a trial that time ran out on. A larger budget will take it up again."""
        if trial.key in self.run_ids:
            run = self._run_of(trial)
            run.set_tags({runs.OUTCOME_TAG: "stopped"})
            run.end()
            del self._open[trial.key]

    def disown(self) -> None:
        """Lets the next command start afresh: nothing here is worth going on from."""
        if self.run_ids:
            self.parent.set_tags({IDENTITY_TAG: ""})


def _number(run: Run) -> int:
    return int(run.tags[NUMBER_TAG])


def _close(run: ActiveRun, outcome: str, kept: bool) -> None:
    if not kept:
        run.remove_file(CHECKPOINT_FILE)
    run.set_status("FAILED" if outcome in ("failed", "diverged") else "FINISHED")
