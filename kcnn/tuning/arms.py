"""A study's work: each option is tuned, then trained on the same seeds and scored."""

from collections.abc import Mapping, Sequence
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from kcnn.config import Choice, LogRange
from kcnn.console import note
from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.experiment import Recipe
from kcnn.runs import on_test
from kcnn.training.metrics import Baselines
from kcnn.tuning.budget import Design, Limits, Strategy
from kcnn.tuning.coordinator import Coordinator
from kcnn.tuning.journal import Journal
from kcnn.tuning.plans import Batch, Search
from kcnn.tuning.space import Dimension, SearchSpace
from kcnn.tuning.statistics import Scores
from kcnn.tuning.study_result import STUDY_FILE, Option, StudyResult
from kcnn.tuning.trial import Trial, choose_seeds, digest
from kcnn.tuning.workers import Workers

MOST_OPTIONS = 100
_RATE = "training.learning_rate"
_COSTS = ("parameters", "flops", "latency_ms")


def choose_options(dimensions: Mapping[str, Dimension], *, asked: bool) -> dict[str, Dimension]:
    """All that was asked for; or a recipe's choices, with the learning rate only if alone."""
    listed = {path: each for path, each in dimensions.items() if isinstance(each, Choice)}
    if not listed or (asked and len(listed) < len(dimensions)):
        raise RecipeError("A study compares listed values, as in --vary model.pooling=max,mixed.")
    return {
        path: each for path, each in listed.items() if asked or path != _RATE or len(listed) == 1
    }


def plan_study(
    recipe: Recipe,
    dataset: Dataset,
    vary: Mapping[str, Dimension],
    overrides: Mapping[str, Any] | None,
    design: Design,
) -> tuple[Recipe, Dataset]:
    """The recipe whose space is `vary`, followed by what is tuned for each option.

    Only training options are tuned: were the network tuned too, the options would come to differ
    in more than what the study is about.
    """
    tuned = {k: d for k, d in recipe.space.items() if k.startswith("training.") and k not in vary}
    if _RATE not in {*tuned, *vary, *(overrides or {})}:
        rate = recipe.training.learning_rate
        tuned[_RATE] = LogRange(rate / 5, rate * 5)
    recipe = recipe.override({"space": {**vary, **(tuned if design.tune else {})}})
    if dataset.test is None and not design.folds:
        note("The data has no test split, so a fifth of its training samples is held out as one.")
        recipe = recipe.override({"data.test": 0.2})
        dataset = recipe.data.load()
    return recipe, dataset


class Arms:
    """An arm is one option on one fold."""

    def __init__(
        self, journal: Journal, workers: Workers, recipe: Recipe, vary: list[str], design: Design
    ) -> None:
        self._journal, self._recipe, self._design = journal, recipe, design
        self._metric = on_test(journal.objective)
        self._coordinator = Coordinator(workers, journal, Limits(), time_latency=True)
        self._tuned = {path: each for path, each in recipe.space.items() if path not in vary}
        self._folds = [recipe]
        if design.folds:
            nested = {"data.folds": design.folds, "data.nested": True}
            self._folds = [recipe.override(nested | {"data.fold": n}) for n in range(design.folds)]
        SearchSpace(recipe, recipe.space).check()
        self._space = SearchSpace(recipe, {path: recipe.space[path] for path in vary})
        points = list(islice(self._space.grid(), MOST_OPTIONS + 1))
        if len(points) > MOST_OPTIONS:
            raise RecipeError(f"A study takes {MOST_OPTIONS} options at most. Search the rest.")
        distinct = {digest(self._space.apply(point).flatten()): point for point in points}
        self._points = list(distinct.values())
        if len(self._points) < 2:
            raise RecipeError("A study needs at least two different options to compare.")
        self._arms: dict[tuple[int, int], Recipe] = {}
        for option, point in enumerate(self._points):
            for number, fold in enumerate(self._folds):
                arm = self._arms[option, number] = fold.override(self._space.values(point))
                journal.check_comparable("test", arm, fold)
        self._samples = sum(self._count_scorable(journal.load_data(fold)) for fold in self._folds)

    def _count_scorable(self, dataset: Dataset) -> int:
        assert dataset.test
        if f"baseline_{self._metric}" not in Baselines.of(dataset).score(dataset.test, "test"):
            raise RecipeError(
                f"A held-out split has only one class, and so no {self._metric}. "
                "Choose another objective, or fewer folds."
            )
        return dataset.test.independent

    def run(self) -> StudyResult:
        reasons = self._tune() if self._tuned else {}
        # Each fold has seeds of its own. A lucky start that all shared would pass for merit.
        folds = len(self._folds)
        seeds = choose_seeds(self._recipe, self._design.seeds * folds)
        repeats = {
            (option, fold): [
                self._journal.make_trial("repeat", arm.override({"seed": seed}))
                for seed in seeds[fold::folds]
            ]
            for (option, fold), arm in self._arms.items()
            if option not in reasons
        }
        batch = Batch(trial for trials in repeats.values() for trial in trials)
        note(f"Scoring {len(self._points)} options: {len(batch.trials)} trainings.")
        self._coordinator.run("Scoring", [batch], len(batch.trials))
        options = [
            self._gather(
                option,
                params,
                [trials for (owner, _), trials in repeats.items() if owner == option],
                reasons.get(option, ""),
            )
            for option, params in enumerate(self._name_options())
        ]
        if all(option.scores is None for option in options):
            self._journal.disown()
            raise RecipeError(f"No option could be trained. {options[0].reason}")
        parent = self._journal.parent
        result = StudyResult(
            parent.id, parent.name, self._metric, self._design, options, self._samples
        )
        parent.log_json(STUDY_FILE, result.as_dict())
        return result

    def _tune(self) -> dict[int, str]:
        """Every arm tries the same points. Returns why an option could not be trained at all."""
        searches = {
            name: Search(
                self._journal,
                SearchSpace(arm, self._tuned),
                Strategy(tuner="random"),
                self._design.tune,
                group=str(name),
            )
            for name, arm in self._arms.items()
        }
        note(f"Tuning {', '.join(self._tuned)}: {self._design.tune} trials for each option.")
        self._coordinator.run("Tuning", list(searches.values()), len(searches) * self._design.tune)
        reasons = {}
        for name, search in searches.items():
            if best := search.leaders(1):
                self._arms[name] = best[0].recipe
            else:
                reasons[name[0]] = " ".join(str(search.explain_failure()).splitlines()[:2])
        return reasons

    def _name_options(self) -> list[dict[str, Any]]:
        """Each option's values as its runs have them; architectures that share a name in full."""
        names = []
        varied = {path for path in self._space.dimensions if len(self._space.axis(path)) > 1}
        for point in self._points:
            flat = self._space.apply(point).flatten()
            spelled = self._space.spell(point).items()
            names.append({key: flat.get(key, value) for key, value in spelled if key in varied})
        if len(set(map(digest, names))) < len(names):
            for name, point in zip(names, self._points, strict=True):
                name["model"] = str(self._space.values(point).get("model"))
        return names

    def _gather(
        self, number: int, params: dict[str, Any], folds: Sequence[list[Trial]], reason: str
    ) -> Option:
        trials = [trial for fold in folds for trial in fold]
        if broken := [trial for trial in trials if trial.outcome != "finished"]:
            reason = f"{len(broken)} of {len(trials)} runs {broken[0].outcome}: {broken[0].reason}"
        arms = [self._arms[number, fold].flatten() for fold in range(len(self._folds))]
        option = Option(
            params=params,
            tuned=[{path: arm.get(path) for path in self._tuned} for arm in arms],
            run_ids=[self._journal.run_ids[trial.key] for trial in trials],
            reason=reason,
        )
        if not reason:  # a mean over the seeds that happened not to diverge would flatter it
            sizes = [len(f[0].dataset.test or ()) / len(f[0].dataset.train) for f in folds]
            option.scores = Scores(
                whole=np.array([[trial.metrics[self._metric] for trial in fold] for fold in folds]),
                blocks=np.array([trial.blocks if len(folds) == 1 else [] for trial in folds[0]]),
                overlap=fmean(sizes),
            )
            option.costs = {
                name: float(np.median([t.metrics[name] for t in trials])) for name in _COSTS
            }
            # The first training of a network also pays for tracing it.
            option.costs["train_seconds"] = min(trial.seconds for trial in trials)
        return option
