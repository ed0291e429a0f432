"""Options side by side: each score with its interval, and the paired differences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kcnn.inspection import charts
from kcnn.inspection.charts import BLUE, GREY, INK, RED, Chart, spell_metric, styled
from kcnn.inspection.probe import NotApplicableError
from kcnn.tuning.study_result import label_option

MOST_ROWS = 20


@dataclass(frozen=True)
class Finding:
    """An option's mean score, or the mean difference between two options."""

    label: str
    mean: float
    interval: Sequence[float] | None = None
    scores: Sequence[float] = ()  # of single runs
    is_real: bool = False  # of a difference


def read_study(study: Any) -> tuple[str, list[Finding], list[Finding]]:
    """The metric, the options and their differences, from a study's result or its JSON."""
    found = study if isinstance(study, Mapping) else study.as_dict()
    options = [
        Finding(label_option(row["params"]), row["mean"], row["interval"], row["scores"])
        for row in found["rows"]
        if "mean" in row
    ]
    short = shorten_options([option.label for option in options])
    differences = [
        Finding(
            " − ".join(short[label_option(each[side])] for side in ("first", "second")),
            each["difference"],
            each["interval"],
            is_real=each["is_real"],
        )
        for each in found["differences"]
    ]
    return found["metric"], options, differences


def shorten_options(labels: list[str]) -> dict[str, str]:
    """So that two fit on a row."""
    return dict(zip(labels, charts.abbreviate(labels, 16), strict=True))


def plot_options(study: Any) -> Chart:
    """Each option of a study, best first, with its interval and its single runs."""
    metric, options, _ = read_study(study)
    return draw_options(options, metric)


def plot_differences(study: Any) -> Chart:
    """The paired differences of a study, those from the best option first."""
    metric, _, differences = read_study(study)
    return draw_differences(differences, metric)


def _start(
    heading: str, findings: Sequence[Finding], longest: int
) -> tuple[Chart, Any, Sequence[Finding]]:
    shown = findings[:MOST_ROWS]
    if not shown:
        raise NotApplicableError("There is nothing to compare.")
    chart = Chart(heading, 0.75 + min(0.3, 3.4 / len(shown)) * len(shown))
    axes = chart.subplots()
    charts.name_rows(axes, [each.label for each in shown], longest)
    axes.locator_params(axis="x", nbins=4)
    if len(shown) < len(findings):
        chart.caption = f" These are the first {len(shown)} of {len(findings):,}."
    return chart, axes, shown


@styled()
def draw_options(options: Sequence[Finding], metric: str) -> Chart:
    chart, axes, shown = _start("Scores", options, 26)
    for row, option in enumerate(shown):
        if option.interval:
            ends = np.clip(option.interval, 0, 1 if "accuracy" in metric else None)
            axes.hlines(row, *ends, color=BLUE, alpha=0.3, linewidth=5)
            axes.plot(option.scores, [row] * len(option.scores), "|", color=INK, mew=0.6, ms=8)
        axes.plot(option.mean, row, "o", color=BLUE, markersize=5, mec="white", mew=0.6)
    axes.set_xlabel(spell_metric(metric))
    charts.label_scores(axes.xaxis, metric)
    banded = any(option.interval for option in shown)
    key = "Dots are means, bands their intervals, and ticks single runs."
    chart.caption = (key if banded else "Each dot is one run.") + chart.caption
    return chart


@styled()
def draw_differences(differences: Sequence[Finding], metric: str) -> Chart:
    chart, axes, shown = _start("Paired differences", differences, 35)
    factor = 100 if "accuracy" in metric else 1
    axes.axvline(0, color=INK, linewidth=0.7)
    for row, each in enumerate(shown):
        colour = RED if each.is_real else GREY
        ends = np.multiply(each.interval or [each.mean] * 2, factor)
        axes.hlines(row, *ends, color=colour, alpha=0.3, linewidth=5)
        face = colour if each.is_real else "white"
        axes.plot(each.mean * factor, row, "o", color=colour, markersize=4.5, mfc=face)
    axes.set_xlabel("difference in points" if factor > 1 else "difference")
    chart.caption = (
        f"Differences in {spell_metric(metric)} between runs with the same seed. Filled red dots "
        "are beyond chance after correcting for the number of pairs, and the intervals hold all "
        f"at once.{chart.caption}"
    )
    return chart
