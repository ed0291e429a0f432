"""The report of an experiment: its recipes, compared wherever they ran on the same data."""

from functools import partial

import numpy as np

from kcnn.inspection import comparisons
from kcnn.inspection.charts import count, shorten, spell_metric, spell_score
from kcnn.inspection.comparisons import Finding
from kcnn.inspection.curves import plot_overlaid_curves
from kcnn.inspection.page import Page, Section, Table
from kcnn.inspection.run_page import draw
from kcnn.runs import ROLE_TAG, Run, compare_runs, comparison, on_test
from kcnn.runs.comparison import Row
from kcnn.runs.names import PARENT_ROLES
from kcnn.tuning.statistics import Scores, compare_pairs, estimate

_ALPHA = 0.05
_TRYING = ("trial", "confirmation")
_LONGEST_LABEL = 24


def describe_experiment(name: str, runs: list[Run]) -> Page:
    runs = [run for run in runs if run.tags.get(ROLE_TAG) not in PARENT_ROLES]
    # The best of many trials is the luckiest, and would outrank the runs that were not picked so.
    results = [run for run in runs if run.tags.get(ROLE_TAG) not in _TRYING] or runs
    page = Page("experiment", name, [count(len(runs), "run")], "This experiment has no runs.")
    if tried := len(runs) - len(results):
        page.notes.append(
            f"Left out: {count(tried, 'run')} of searching and tuning. A search's own report "
            "has its trials."
        )
    parts = sorted(compare_runs(results).sections, key=lambda part: -len(part.rows))
    for part in parts:
        ranking = _Ranking(part)
        page.sections.append(ranking.show())
        if part is parts[0]:
            page.answer, page.highlights = ranking.answer(), ranking.highlight()
    if len(parts) > 1:
        page.notes.append(
            f"The runs used {len(parts)} different data sets or objectives, and each is ranked "
            "on its own. The answer is for the one with the most recipes."
        )
    return page


def _as_scores(values: list[float]) -> Scores:
    return Scores(np.array([values]), np.empty((len(values), 0)))


class _Ranking:
    """By the validation score: choosing by the test score would spoil it."""

    def __init__(self, part: comparison.Section) -> None:
        self._part, self._metric = part, part.objective
        self._rows = [
            row for row in part.rows if row.state == "finished" and self._metric in row.metrics
        ]
        self._differing = comparison.Section("", "", self._metric, self._rows).differing
        labels = [self._spell(row) for row in self._rows]
        if len(set(labels)) < len(labels) or any(not 0 < len(x) <= _LONGEST_LABEL for x in labels):
            labels = [row.latest.id[:8] for row in self._rows]
        self._labels = labels
        self._seeds = [
            {str(run.params.get("seed")): run.metrics[self._metric] for run in row.counted}
            for row in self._rows
        ]
        self._differences = self._compare()

    def _spell(self, row: Row) -> str:
        values = {path: shorten(row.params.get(path), 60) for path in self._differing}
        return "/".join(values.values())

    def _compare(self) -> list[tuple[int, int, Finding]]:
        """Among the recipes that share two seeds or more with the best and with each other."""
        shared, paired = set(self._seeds[0]) if self._seeds else set(), []
        for index, seeds in enumerate(self._seeds[: comparisons.MOST_ROWS]):
            if len(shared & set(seeds)) > 1:
                shared &= set(seeds)
                paired.append(index)
        scores = [_as_scores([self._seeds[i][seed] for seed in sorted(shared)]) for i in paired]
        found, short = [], comparisons.shorten_options(self._labels)
        for each in compare_pairs(scores, _ALPHA) if len(paired) > 1 else ():
            first, second = paired[each.first], paired[each.second]
            label = f"{short[self._labels[first]]} − {short[self._labels[second]]}"
            found.append(
                (first, second, Finding(label, each.mean, each.interval, (), each.is_real))
            )
        return found

    def show(self) -> Section:
        options = []
        for label, row, seeds in zip(self._labels, self._rows, self._seeds, strict=True):
            scores = list(seeds.values())
            interval = estimate(_as_scores(scores)).interval(_ALPHA) if len(scores) > 1 else None
            options.append(Finding(label, row.metrics[self._metric], interval, scores))
        histories = {
            label: row.counted for label, row in zip(self._labels, self._rows, strict=True)
        }
        differences = [finding for *_, finding in self._differences]
        charts = draw(
            partial(comparisons.draw_options, options, self._metric),
            partial(comparisons.draw_differences, differences, self._metric),
            *(partial(plot_overlaid_curves, histories, name) for name in (self._metric, "loss")),
        )
        caption = (
            "Options that are the same in all are left out. Intervals and tests here cover the "
            "seeds alone; a study also covers the luck of the held-out samples."
        )
        table = Table("The recipes' differences and scores", *self._part.table(), caption)
        return Section(self._part.title, charts, [table])

    def answer(self) -> str:
        if not self._rows:
            return "No run of this experiment has finished with a validation score."
        best, metric = self._rows[0], self._metric
        values = [f"{path}={shorten(best.params.get(path), 40)}" for path in self._differing]
        name = ", ".join(values) if 0 < len(values) <= 3 else f"run {best.latest.id[:8]}"
        score = f"{spell_metric(metric)} {spell_score(metric, best.metrics[metric])}"
        score += f" over {count(len(best.counted), 'seed')}"
        if len(self._rows) == 1:
            return f"There is one finished recipe, with {score}."
        lead = next((found for *pair, found in self._differences if pair == [0, 1]), None)
        if lead is None:
            doubt = "It shares too few seeds with the next to tell that lead from luck."
        elif lead.is_real:
            doubt = "Its lead over the next is more than the seeds explain."
        else:
            doubt = "It cannot be told apart from the next."
        return f"The best of {len(self._rows):,} recipes is {name}, with {score}. {doubt}"

    def highlight(self) -> list[tuple[str, str]]:
        metrics = self._rows[0].metrics if self._rows else {}
        names = dict.fromkeys([self._metric, on_test(self._metric)])
        return [
            (f"{spell_metric(name)} of the best", spell_score(name, metrics[name]))
            for name in names
            if name in metrics
        ]
