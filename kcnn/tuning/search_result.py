"""What a search found, read back from the store."""

import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Group, RenderableType

from kcnn import runs
from kcnn.console import Result, note
from kcnn.runs import Run, Store
from kcnn.runs.sheets import draw_lines, draw_table, show_cell
from kcnn.tuning.trial import NUMBER_TAG

SUMMARY_FILE = "search.json"
RECIPE_FILE = "best_recipe.py"
_SHOWN_TRIALS = 25


class SearchResult(Result):
    def __init__(self, store: Store, run_id: str) -> None:
        self.run_id = run_id
        self.run = store.find(run_id)
        self._summary = self.run.json(SUMMARY_FILE)
        self._children = {run.id: run for run in store.children(run_id)}
        self.objective: str = self._summary["objective"]
        trials = (run for run in self._children.values() if run.tags.get(runs.ROLE_TAG) == "trial")
        # A server that restarts in the middle of a request may have made a trial's run twice.
        by_number = {int(run.tags[NUMBER_TAG]): run for run in trials}
        self.trials = [by_number[number] for number in sorted(by_number)]
        self.best = self._children[self.run.tags[runs.FINAL_TAG]]  # the winner's final training
        self.recipe_file: Path | None = None

    def save_recipe(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self.run.file(RECIPE_FILE).read_bytes())
            self.recipe_file = path
        except OSError as error:
            note(f"The winning recipe is {RECIPE_FILE} in the search's run, but not here: {error}")

    def front(self, cost: str | None = None) -> list[Run]:
        """The finished trials that no cheaper one beats, cheapest first.

        `cost` is `parameters`, `flops` or, where a limit had it measured, `latency_ms`.
        """
        cost = cost or self._cost
        sign = -1 if runs.higher_is_better(self.objective) else 1
        finished = [run for run in self.trials if run.outcome == "finished" and cost in run.metrics]
        finished.sort(key=lambda run: run.metrics.get("val_loss", 0))  # which then settles ties
        points = [(run.metrics[cost], sign * run.metrics[self.objective]) for run in finished]
        return [finished[index] for index in find_front(points)]

    @property
    def _cost(self) -> str:
        return "latency_ms" if self.run.params.get("max_latency_ms") else "parameters"

    def _describe(self, run: Run) -> dict[str, Any]:
        return {
            "run_id": run.id,
            "status": run.status,
            "outcome": run.outcome,
            "params": run.params,
            "metrics": {name: value for name, value in run.metrics.items() if math.isfinite(value)},
        }

    def as_dict(self) -> dict[str, Any]:
        trials = [
            self._describe(run)
            | {"epochs": int(run.tags.get(runs.EPOCHS_TAG, 0))}
            | {"reason": run.tags.get(runs.REASON_TAG) or None}
            for run in self.trials
        ]
        confirmations = [
            self._describe(self._children[run_id]) | {"trial": trial}
            for trial, run_ids in self._summary["confirmations"].items()
            for run_id in run_ids
        ]
        return {
            "run_id": self.run_id,
            "name": self.run.name,
            "objective": self.objective,
            "searched": self._summary["searched"],
            "best": self._describe(self.best) | {"trial": self._summary["best_trial"]},
            "trials": trials,
            "confirmations": confirmations,
            "skipped": self._summary["skipped"],
            "front": [run.id for run in self.front()],
            "recipe_file": self.recipe_file and str(self.recipe_file),
            "seconds": self._summary["seconds"],
        }

    def _draw_trials(self) -> RenderableType:
        rows = [row for part in runs.compare_runs(self.trials).sections for row in part.rows]
        rows.sort(key=lambda row: row.standing(self.objective))
        searched, front = self._summary["searched"], {run.id for run in self.front()}
        columns = [*searched, self.objective, self._cost]
        scores = [row.metrics[self.objective] for row in rows if self.objective in row.metrics]
        if len(set(scores)) < len(scores) and any("val_loss" in row.metrics for row in rows):
            columns.insert(-1, "val_loss")  # it settles the ties
        columns = list(dict.fromkeys(columns))
        confirmed = bool(self._summary["confirmations"])
        cells = [
            [
                row.latest.id[:8] + "*" * (row.latest.id in front),
                *(row.cell(column, exact=False) for column in columns),
                *[self._score_afresh(row.latest)] * confirmed,
                "winner" if row.latest.id == self._summary["best_trial"] else row.state,
            ]
            for row in rows[:_SHOWN_TRIALS]
        ]
        return draw_table(["trial", *columns, *["fresh seeds"] * confirmed, "status"], cells)

    def _score_afresh(self, trial: Run) -> float | str | None:
        repeats = [
            self._children[each] for each in self._summary["confirmations"].get(trial.id, ())
        ]
        if any(run.outcome != "finished" for run in repeats):
            return "failed"
        return fmean(run.metrics[self.objective] for run in repeats) if repeats else None

    def __rich__(self) -> RenderableType:
        from kcnn.experiment.scores import render_scores  # loads Keras

        outcomes = Counter(run.outcome for run in self.trials)
        tally = ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common())
        values = (
            f"{key}={show_cell(self.best.params.get(key))}" for key in self._summary["searched"]
        )
        seconds = (f"{stage} {time:.0f} s" for stage, time in self._summary["seconds"].items())
        above = [
            f"* on the front: no finished trial is as good for less ({self._cost})",
            "",
            f"Winner: {' '.join(values)}",
            f"Final model: run {self.best.id[:8]}",
        ]
        scores = render_scores(self.best.metrics, self._summary["task"], self._summary["test_size"])
        below = ["", f"Search {self.run.name} ({self.run_id[:8]}): {tally}; {', '.join(seconds)}"]
        if skipped := self._summary["skipped"]:
            below.append(f"Skipped {len(skipped)}, at no cost. The first: {skipped[0]['reason']}")
        if self.recipe_file:
            below.append(f"Recipe: {self.recipe_file}")
        below.append(
            f"Next: kcnn report {self.run_id[:8]}, or kcnn predict {self.run_id[:8]} INPUT"
        )
        return Group(self._draw_trials(), *draw_lines(above), scores, *draw_lines(below))


def find_front(points: Sequence[tuple[float, float]]) -> list[int]:
    """The positions of the (cost, error) points that no other beats in both, cheapest first."""
    front: list[int] = []
    for index in sorted(range(len(points)), key=points.__getitem__):
        if not front or points[index][1] < points[front[-1]][1]:
            front.append(index)
    return front
