"""Regression and forecasts: predicted against actual, in the targets' own units."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kcnn.inspection.charts import BLUE, GREY, INK, RED, Chart, shorten, show_whole, styled
from kcnn.inspection.outputs import name_all, read_values

_MOST_TARGETS = 4
_MOST_POINTS = 1500
_MOST_STEPS = 300


def _mention_rest(count: int) -> str:
    return f" The first {_MOST_TARGETS} of {count} targets are shown." * (count > _MOST_TARGETS)


@styled()
def plot_predictions(y: Any, predicted: Any, target_names: Sequence[str] | None = None) -> Chart:
    """One panel for each target. A forecast's steps are pooled."""
    y, predicted = (each.reshape(-1, each.shape[-1]) for each in read_values(y, predicted))
    names = name_all(target_names, y.shape[1], "target")
    shown = names[:_MOST_TARGETS]
    columns = min(2, len(shown))
    rows = -(-len(shown) // columns)
    chart = Chart("Predicted against actual", 3.1 if columns == 1 else 1.9 * rows)
    panels = chart.subplots(rows, columns, squeeze=False).ravel()
    points = np.random.default_rng(0).permutation(len(y))[:_MOST_POINTS]
    findings = []
    for index, (axes, name) in enumerate(zip(panels, shown, strict=False)):
        actual, guessed = y[:, index], predicted[:, index]
        ends = [min(actual.min(), guessed.min()), max(actual.max(), guessed.max())]
        axes.plot(ends, ends, "--", color=GREY, linewidth=0.8)
        style = {"alpha": 0.7 if len(points) < 300 else 0.3, "markeredgewidth": 0}
        axes.plot(actual[points], guessed[points], "o", color=BLUE, **style)
        axes.set(title=shorten(name, 50 // columns), xlabel="actual", ylabel="predicted")
        axes.locator_params(nbins=6 - columns)
        errors = guessed - actual
        explained = f", R² {1 - np.mean(errors**2) / actual.var():.3f}" if actual.var() else ""
        findings.append(f"“{name}”: MAE {np.abs(errors).mean():.4g}{explained}.")
    for axes in panels[len(shown) :]:
        axes.remove()
    chart.caption = "Perfect answers would lie on the dashed line. " + " ".join(findings)
    chart.caption += _mention_rest(len(names))
    return chart


@styled()
def plot_forecast(y: Any, predicted: Any, target_names: Sequence[str] | None = None) -> Chart:
    """`y` is (windows, horizon, targets), with the windows in the order of time."""
    y, predicted = (each[-_MOST_STEPS:] for each in read_values(y, predicted))
    count, horizon, targets = y.shape
    names = name_all(target_names, targets, "target")
    shown = names[:_MOST_TARGETS]
    # Only windows that follow each other by one step share a time axis with their later steps.
    overlap = horizon > 1 and np.array_equal(y[1:, :-1], y[:-1, 1:])
    chart = Chart("Forecasts", max(2.5, 0.6 + len(shown)))
    panels = chart.subplots(len(shown), sharex=True, squeeze=False).ravel()
    style = {"linewidth": 1.1 if count < 100 else 0.7, "marker": "o" * (count < 30), "ms": 2.5}
    for index, (axes, name) in enumerate(zip(panels, shown, strict=True)):
        actual = np.concatenate([y[:, 0, index], y[-1, 1:, index] if overlap else []])
        axes.plot(actual, color=INK, label="actual", **style)
        axes.plot(predicted[:, 0, index], color=BLUE, label="1 step ahead", **style)
        if overlap:
            later, label = np.arange(count) + horizon - 1, f"{horizon} steps ahead"
            axes.plot(later, predicted[:, -1, index], color=RED, label=label, **style)
        axes.set_ylabel(shorten(name, 16 if len(shown) > 1 else 36))
        axes.grid(axis="y")
    panels[-1].set_xlabel("step" if overlap else "window")
    show_whole(panels[-1].xaxis)
    chart.align_ylabels()
    chart.add_key(panels[0])
    chart.caption = (
        f"The last {count:,} windows. Each forecast is drawn at the time that it is for."
        + _mention_rest(targets)
    )
    return chart


@styled()
def plot_horizon(y: Any, predicted: Any, baselines: Mapping[str, Any] | None = None) -> Chart:
    """The error at each step ahead, beside that of other forecasts, given by name."""
    chart = Chart("Error by steps ahead", 2.5)
    axes, errors = chart.subplots(), {}
    for name, guesses in {"model": predicted, **(baselines or {})}.items():
        actual, guesses = read_values(y, guesses)
        errors[name] = np.abs(guesses - actual).mean(axis=(0, 2))
        steps = np.arange(1, actual.shape[1] + 1)
        style = ("o" if len(steps) < 30 else "") + ("-" if name == "model" else "--")
        axes.plot(steps, errors[name], style, label=shorten(name))
    axes.set(xlabel="steps ahead", ylabel="MAE", ylim=(0, 1.08 * np.max([*errors.values()]) or 1))
    axes.grid(axis="y")
    show_whole(axes.xaxis)
    chart.add_key(axes)
    own = errors.pop("model")
    chart.caption = f"The MAE is {own[0]:.4g} at the first step and {own[-1]:.4g} at the last."
    if errors:
        wins = np.sum(own < np.min([*errors.values()], axis=0))
        chart.caption += f" The model beats every baseline at {wins} of {len(own)} steps."
    return chart
