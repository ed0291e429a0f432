"""The figures of a search. Each takes what `kcnn.search` returned, or the search's id or name."""

from collections import Counter
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from kcnn.inspection import charts
from kcnn.inspection.charts import BLUE, GREY, INK, ORANGE, PALE, RED, Chart, spell_metric, styled
from kcnn.inspection.probe import NotApplicableError
from kcnn.inspection.trials import Trial, Trials, is_continuous, measure_importance, read_trials
from kcnn.runs.filters import is_number
from kcnn.tuning.search_result import find_front

_MOST_VALUES = 12
_COSTS = {
    "latency_ms": "latency (ms)",
    "parameters": "parameters",
    "flops": "FLOPs a sample",
    "train_seconds": "training time (s)",
}


def _dots(count: int) -> dict[str, Any]:
    crowded = count > 80
    return {
        "ls": "",
        "marker": "o",
        "mew": 0,
        "ms": 2.8 if crowded else 4.2,
        "alpha": 0.5 if crowded else 0.75,
    }


def _mark_winner(axes: Axes, found: Trials, points: dict[str, tuple[float, float]]) -> None:
    if found.winner in points:
        axes.plot(*points[found.winner], "*", c=ORANGE, mec=INK, mew=0.5, ms=10, label="winner")


def _frame_scores(axes: Axes, which: Literal["x", "y"], found: Trials, scores: list[float]) -> str:
    """A few hopeless trials must not squeeze the others into a line. Returns what to say of it."""
    merits = np.sort(found.sign * np.array(scores))
    low, best = np.quantile(merits, 0.2), merits[-1]
    kept = merits[merits >= low - 1.5 * (best - low)] if best > low else merits
    charts.label_scores(getattr(axes, f"{which}axis"), found.objective)
    getattr(axes, f"set_{which}label")(spell_metric(found.objective))
    axes.locator_params(axis=which, nbins=5)
    if len(kept) == len(merits) or len(merits) < 8 or kept[0] == best:
        return ""
    margin = 0.07 * (best - kept[0])
    getattr(axes, f"set_{which}lim")(
        sorted(found.sign * np.array([kept[0] - margin, best + margin]))
    )
    return f" Off the scale: the worst {charts.count(len(merits) - len(kept), 'trial')}."


def _require_finished(found: Trials) -> list[Trial]:
    if not found.finished:
        raise NotApplicableError("No trial has finished.")
    return found.finished


@styled()
def plot_progress(search: Any) -> Chart:
    """Each trial's score when it ended, and the best so far."""
    found = read_trials(search)
    _require_finished(found)
    end = max(trial.seconds for trial in found.trials)
    unit, size = (
        ("seconds", 1) if end < 180 else ("minutes", 60) if end < 10_800 else ("hours", 3600)
    )
    points = {
        trial.id: (trial.seconds / size, trial.metrics[found.objective])
        for trial in found.trials
        if trial.outcome in ("finished", "stopped") and found.objective in trial.metrics
    }
    chart = Chart("Best score against time", 2.6)
    axes = chart.subplots()
    for outcome, colour in ("stopped", GREY), ("finished", BLUE):
        if own := [points[t.id] for t in found.trials if t.outcome == outcome and t.id in points]:
            axes.plot(*np.transpose(own), color=colour, label=outcome, **_dots(len(points)))
    times, scores = np.transpose(sorted(points.values()))
    best = found.sign * np.maximum.accumulate(found.sign * scores)
    axes.step([*times, end / size], [*best, best[-1]], where="post", color=RED, label="best so far")
    _mark_winner(axes, found, points)
    hidden = _frame_scores(axes, "y", found, [score for _, score in points.values()])
    axes.set(xlabel=unit, xlim=(0, None))
    axes.grid(axis="y")
    chart.add_key(axes)
    reached = times[np.argmax(best == best[-1])]
    chart.caption = (
        f"The best score, {charts.spell_score(found.objective, best[-1])}, came after "
        f"{reached:.3g} of {end / size:.3g} {unit}. Stopped trials had fewer epochs.{hidden}"
    )
    return chart


@styled()
def plot_front(search: Any, cost: str | None = None) -> Chart:
    """Score against `parameters`, `flops`, `latency_ms` or `train_seconds`.

    By default it is the latency if that was measured, or else the first of these that varies.
    """
    found = read_trials(search)
    finished = _require_finished(found)
    varying = (name for name in _COSTS if len({t.metrics.get(name) for t in finished}) > 1)
    cost = cost or next(varying, "parameters")
    points = {
        trial.id: (trial.metrics[cost], trial.metrics[found.objective])
        for trial in finished
        if trial.metrics.get(cost, 0) > 0
    }
    if not points:
        raise NotApplicableError(f"No finished trial records its {cost}.")
    both = np.array(list(points.values()))
    front = both[find_front([(price, -found.sign * score) for price, score in both])]
    chart = Chart("Score against cost", 2.6)
    axes = chart.subplots()
    axes.plot(*both.T, color=BLUE, label="finished", **_dots(len(both)))
    axes.step(*front.T, "o-", where="post", color=RED, label="front")
    _mark_winner(axes, found, points)
    ends = both[:, 0].min() / 1.25, both[:, 0].max() * 1.25
    charts.show_logarithm(axes, "x", ends)
    hidden = _frame_scores(axes, "y", found, both[:, 1].tolist())
    axes.set(xlabel=_COSTS.get(cost, cost), xlim=ends)
    axes.grid(axis="y")
    chart.add_key(axes)
    chart.caption = f"The front joins the trials that none beats at the same cost or less.{hidden}"
    return chart


def _explain_scores(found: Trials) -> str:
    if found.common_epoch is None:
        return "finished trials"
    epochs = charts.count(found.common_epoch, "epoch")
    return f"trials after {epochs}, so that stopped ones count alike"


@styled()
def plot_importance(search: Any) -> Chart:
    """The bars are `measure_importance`'s shares."""
    found = read_trials(search)
    importance = measure_importance(found)
    shares = dict(list(importance.shares.items())[:20])
    chart = Chart("Importance", 0.6 + 0.22 * len(shares))
    axes = chart.subplots()
    bars = axes.barh(range(len(shares)), list(shares.values()), 0.65, color=BLUE)
    axes.bar_label(bars, fmt="{:.0%}", padding=3, size=7.5)
    charts.name_rows(axes, list(shares), 28)
    axes.set(xlabel="share of the effect on the ranking", xlim=(0, 1.2 * max(shares.values()) or 1))
    charts.show_percent(axes.xaxis)
    chart.caption = (
        f"From a random forest fitted to the ranks of {_explain_scores(found)}. It explains "
        f"{max(0, importance.explained):.0%} of the variation among trials that it did not see"
        + (", so these shares may be noise." if importance.explained < 0.25 else ".")
    )
    return chart


@styled()
def plot_effect(search: Any, path: str) -> Chart:
    """The trials' scores against one option, such as `training.learning_rate`."""
    found = read_trials(search)
    pairs = [(t.params[path], score) for t, score in found.comparable if path in t.params]
    if len({repr(value) for value, _ in pairs}) < 2:
        raise NotApplicableError(f"The scored trials do not differ in {path}.")
    values, scores = [value for value, _ in pairs], np.array([score for _, score in pairs])
    plot = _plot_range if is_continuous(values) else _plot_choices
    chart = plot(found, f"Effect of {path}", values, scores)
    chart.caption = f"Scores of {_explain_scores(found)}. {chart.caption}"
    return chart


def _plot_range(found: Trials, heading: str, values: list[Any], scores: np.ndarray) -> Chart:
    chart = Chart(heading, 2.1)
    axes = chart.subplots()
    axes.plot(values, scores, color=BLUE, **_dots(len(values)))
    if min(values) > 0 and max(values) / min(values) >= 8:
        charts.show_logarithm(axes, "x", values)
    groups = np.array_split(np.argsort(values), int(np.clip(len(values) // 5, 2, 10)))
    middles = ([np.median(np.array(each)[group]) for group in groups] for each in (values, scores))
    axes.plot(*middles, color=RED)
    axes.set_xlabel(charts.shorten(heading.rpartition(" ")[2], 50))
    axes.grid(axis="y")
    hidden = _frame_scores(axes, "y", found, scores.tolist())
    chart.caption = f"The line joins the medians of neighbours.{hidden}"
    return chart


def _plot_choices(found: Trials, heading: str, values: list[Any], scores: np.ndarray) -> Chart:
    keys = np.array(list(map(repr, values)))
    named = dict(zip(keys, values, strict=True))
    medians = {key: np.median(scores[keys == key]) for key in named}
    shown = sorted(named, key=lambda key: -found.sign * medians[key])[:_MOST_VALUES]
    if all(map(is_number, values)):
        shown.sort(key=named.__getitem__)
    chart = Chart(heading, 0.6 + min(0.35, 2.8 / len(shown)) * len(shown))
    axes, rng = chart.subplots(), np.random.default_rng(0)
    for row, key in enumerate(shown):
        own = scores[keys == key]
        axes.plot(own, row + rng.uniform(-0.2, 0.2, len(own)), color=BLUE, **_dots(len(scores)))
        axes.plot([medians[key]] * 2, [row - 0.35, row + 0.35], color=RED, linewidth=1.8)
    charts.name_rows(axes, [named[key] for key in shown], 24)
    hidden = _frame_scores(axes, "x", found, scores.tolist())
    rest = f" These are the best {len(shown)} of {len(named)} values." * (len(shown) < len(named))
    chart.caption = f"The marks are medians.{rest}{hidden}"
    return chart


@styled()
def plot_outcomes(search: Any) -> Chart:
    """How many trials finished, were stopped after each epoch, diverged or failed."""
    found = read_trials(search)
    if not found.trials:
        raise NotApplicableError("The search has no trials.")
    epochs = {len(trial.curve) for trial in found.trials if trial.outcome == "stopped"}
    tally = Counter(
        (trial.outcome, len(trial.curve) if trial.outcome == "stopped" and len(epochs) < 7 else 0)
        for trial in found.trials
    )
    colours = {"finished": BLUE, "stopped": PALE, "running": GREY}
    order = sorted(tally, key=lambda key: ([*colours, key[0]].index(key[0]), -key[1]))
    chart = Chart("Why trials ended", 0.6 + 0.22 * len(order))
    axes = chart.subplots()
    painted = [colours.get(outcome, RED) for outcome, _ in order]
    bars = axes.barh(range(len(order)), [tally[key] for key in order], 0.65, color=painted)
    axes.bar_label(bars, padding=3, size=7.5)
    names = [outcome + f" after epoch {epoch}" * bool(epoch) for outcome, epoch in order]
    charts.name_rows(axes, names, 28)
    axes.set(xlabel="trials", xlim=(0, 1.15 * max(tally.values())))
    charts.show_whole(axes.xaxis)
    chart.caption = f"{len(found.finished)} of {charts.count(len(found.trials), 'trial')} finished."
    if epochs:
        chart.caption += " A stopped trial fell behind the others, or the time ran out."
    return chart
