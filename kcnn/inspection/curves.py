"""Learning curves, and what they say about over- and under-fitting."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kcnn.inspection.charts import (
    BLUE,
    COLOURS,
    RED,
    Chart,
    abbreviate,
    label_scores,
    show_logarithm,
    show_whole,
    spell_metric,
    spell_score,
    styled,
)
from kcnn.inspection.probe import NotApplicableError
from kcnn.runs import Run

Curves = dict[str, np.ndarray]

_RISE = 0.1  # of the validation loss above its lowest, beyond the usual jitter
_GAP = 0.05  # in accuracy
_RATIO = 1.5  # of the validation error to the training error
_STILL_FALLING = 0.03  # of the validation loss, over the last quarter of the epochs


@dataclass(frozen=True)
class Verdict:
    fit: Literal["over", "under", "good", "unknown"]
    reason: str


def read_curves(history: Any) -> Curves:
    """From a `Run`, a Keras `History` or its dictionary, or one dictionary an epoch."""
    if isinstance(history, Run):  # its last step holds the final scores, and is no epoch
        history = [logs for logs in history.history().values() if "loss" in logs]
    history = getattr(history, "history", history)
    if not isinstance(history, Mapping):
        names = dict.fromkeys(name for logs in history for name in logs)
        history = {name: [logs.get(name, math.nan) for logs in history] for name in names}
    curves = {name: np.asarray(values, "float64") for name, values in history.items()}
    # MLflow stores infinity as the largest number.
    return {name: np.where(abs(v) < 1e300, v, np.nan) for name, v in curves.items() if len(v)}


def judge_fit(
    history: Any, final: Mapping[str, float] | None = None, validation_size: int | None = None
) -> Verdict:
    """Args:
    final: The final model's `accuracy` and `val_accuracy`, or `mae` and `val_mae`, and perhaps
        `baseline_val_...`. They beat the last epoch's, which dropout and augmentation blur.
    validation_size: A gap that so few samples could show by chance is then not counted.
    """
    curves = read_curves(history)
    scores = {name: float(values[-1]) for name, values in curves.items()} | dict(final or {})
    watched = next((name for name in ("val_loss", "val_mae") if name in curves), None)
    both = (name for name in ("accuracy", "mae", "loss") if {name, f"val_{name}"} <= set(scores))
    if (metric := next(both, None)) is None and not watched:
        return Verdict("unknown", "Without validation scores, the fit cannot be judged.")
    if watched and not np.isfinite(curves[watched]).all():
        return Verdict("unknown", "Training diverged, so the fit cannot be judged.")
    rise, fall = _measure_trend(curves[watched]) if watched else (0.0, 0.0)
    followed = spell_metric(watched or "")
    train = held = 0.0
    gap, close, wide = "", True, False
    if metric:
        train, held = scores[metric], scores[f"val_{metric}"]
        gap = (
            f"{spell_metric(metric)} is {spell_score(metric, train)} on training samples and "
            f"{spell_score(metric, held)} on validation samples"
        )
        trivial = scores.get(f"baseline_val_{metric}", math.nan)
        least, chance = 0.0, 1 / math.sqrt(validation_size or math.inf)
        if metric == "accuracy":
            train, held, trivial = 1 - train, 1 - held, 1 - trivial
            least = _GAP + chance * math.sqrt(held * (1 - held))
        elif (easier := scores.get(f"baseline_{metric}")) and math.isfinite(trivial):
            train *= trivial / easier  # under a trend, later values are larger and so are errors
        if held > _RATIO * train + chance * held * (metric != "accuracy") and held - train > least:
            return Verdict("over", f"Over-fitting: {gap}. {_AGAINST_OVER}")
        wide = held > _RATIO * train and held - train > _GAP * (metric == "accuracy")
        close = held < 1.25 * train and (metric != "accuracy" or train > 0.02)
        if train > (0.5 if close else 0.8) * trivial:
            reason = f"{gap}, so over half of the trivial baseline's error remains"
            return Verdict("under", f"Under-fitting: {reason}. {_AGAINST_UNDER}")
    if watched and rise > _RISE + 1 / math.sqrt(validation_size or math.inf):
        best = curves[watched].argmin() + 1
        reason = f"{followed} was lowest in epoch {best}, and ended {rise:.0%} higher"
        return Verdict("over", f"Over-fitting: {reason}. {_AGAINST_OVER}")
    if close and fall > _STILL_FALLING:
        reason = f"{gap}, and " * bool(gap) + f"{followed} was still falling at the end"
        return Verdict("under", f"Under-fitting: {reason}. {_AGAINST_UNDER}")
    if wide:
        return Verdict("unknown", f"There are too few validation samples to judge the fit: {gap}.")
    return Verdict("good", f"No marked over- or under-fitting{': ' * bool(gap)}{gap}.")


_AGAINST_OVER = "Try more data, augmentation, dropout, weight decay or early stopping."
_AGAINST_UNDER = "Try more epochs, a larger network or less regularisation."


def _measure_trend(loss: np.ndarray) -> tuple[float, float]:
    """How far it ends above its lowest, and how far it fell in the last quarter, as shares."""
    width = max(1, len(loss) // 10)
    smooth = np.convolve(loss, np.ones(width) / width, "valid").clip(1e-12)
    earlier = smooth[max(0, len(smooth) - 1 - max(1, len(loss) // 4))]
    return smooth[-1] / smooth.min() - 1, 1 - smooth[-1] / earlier


@styled()
def plot_learning_curves(history: Any, verdict: Verdict | None = None) -> Chart:
    """The loss and the score by epoch. The caption is the verdict, by default `judge_fit`'s."""
    curves = read_curves(history)
    bare = {name.removeprefix("val_") for name in curves}
    scores: list[str] = [name for name in ("accuracy", "mae") if name in bare]
    scores += sorted(name for name in bare if name.endswith(("_accuracy", "_error", "auc")))
    if "loss" not in bare:
        raise NotApplicableError("There are no epochs to plot.")
    shown = ["loss", *scores[:1]]
    chart = Chart("Learning curves", 0.5 + 1.25 * len(shown))
    panels = chart.subplots(len(shown), sharex=True, squeeze=False).ravel()
    lines = {}
    for axes, name in zip(panels, shown, strict=True):
        drawn = []
        for key, label, colour in (name, "training", BLUE), (f"val_{name}", "validation", RED):
            if key in curves:
                lines[label] = _draw(axes, curves[key], color=colour, label=label)
                drawn += curves[key][np.isfinite(curves[key])].tolist()
        if "accuracy" not in name and drawn and 0 < 30 * min(drawn) < max(drawn):
            show_logarithm(axes, "y", drawn)
        label_scores(axes.yaxis, name)
        axes.set_ylabel(spell_metric(name))
        axes.grid(axis="y")
    panels[-1].set_xlabel("epoch")
    show_whole(panels[-1].xaxis)
    chart.align_ylabels()
    chart.legend(handles=list(lines.values()), loc="outside upper left", ncols=2)
    chart.caption = (verdict or judge_fit(curves)).reason
    return chart


def _draw(axes: Any, values: np.ndarray, **style: Any) -> Any:
    marker = "o" if len(values) <= 15 else ""
    return axes.plot(np.arange(1, len(values) + 1), values, marker=marker, ms=2.5, **style)[0]


@styled()
def plot_overlaid_curves(histories: Mapping[str, Sequence[Any]], metric: str) -> Chart:
    """For each name, the mean of its histories and their range. The first eight are drawn."""
    groups = {}
    for name, several in list(histories.items())[: len(COLOURS)]:
        if found := [curves[metric] for curves in map(read_curves, several) if metric in curves]:
            groups[name] = np.array([each[: min(map(len, found))] for each in found])
    if not groups:
        raise NotApplicableError(f"No run has {metric} by epoch.")
    labels = abbreviate(list(groups), 44)
    columns = max(1, min(4, 66 // (6 + max(map(len, labels)))))
    title = spell_metric(metric) if metric.startswith("val_") else f"training {metric}"
    chart = Chart(
        f"{title[0].upper()}{title[1:]} by epoch", 2.3 + 0.16 * -(-len(groups) // columns)
    )
    axes, lines = chart.subplots(), []
    for name, values in groups.items():
        colour = COLOURS[list(histories).index(name)]
        lines.append(_draw(axes, values.mean(axis=0), color=colour))
        epochs = np.arange(1, values.shape[1] + 1)
        axes.fill_between(epochs, values.min(0), values.max(0), color=colour, alpha=0.13, lw=0)
    axes.set(xlabel="epoch", ylabel=spell_metric(metric))
    axes.grid(axis="y")
    show_whole(axes.xaxis)
    label_scores(axes.yaxis, metric)
    chart.legend(lines, labels, loc="outside upper left", ncols=columns)
    chart.caption = "Each line is a mean over runs, and its band runs from the worst to the best."
    if len(histories) > len(COLOURS):
        chart.caption += f" The first {len(COLOURS)} of {len(histories)} options are drawn."
    return chart
