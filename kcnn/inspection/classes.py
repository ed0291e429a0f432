"""A classifier's answers: which classes it confuses, and whether its confidence can be believed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm

from kcnn.inspection.charts import (
    BLUE,
    GREY,
    INK,
    PALE,
    RED,
    Chart,
    abbreviate,
    name_rows,
    show_percent,
    styled,
)
from kcnn.inspection.outputs import name_all, read_classes
from kcnn.training.metrics import accuracy_interval

_MOST_NAMED = 20
_MOST_NUMBERED = 12
_BINS = 10
_FEWEST_JOINED = 10  # a line through fewer samples would draw their noise


@dataclass(frozen=True)
class ClassScores:
    """One entry a class. A score that has no samples to go by is NaN."""

    samples: np.ndarray
    recall: np.ndarray
    precision: np.ndarray
    f1: np.ndarray

    def bound_balanced_accuracy(self, independent: float = 1) -> tuple[float, float]:
        """A 95% interval for the mean recall, from each class's own by Zou and Donner's rule.

        `independent` is the share of the samples that count, where windows overlap.
        """
        recall, samples = self.recall[self.samples > 0], self.samples[self.samples > 0]
        reach = _bound(recall, np.ceil(samples * independent).astype(int)) - recall
        below, above = np.linalg.norm(reach, axis=1) / len(recall)
        return float(recall.mean() - below), float(recall.mean() + above)


def _bound(shares: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """The lower ends of the 95% intervals, and the upper ends."""
    return np.transpose(list(map(accuracy_interval, shares, samples.tolist())))


@dataclass(frozen=True)
class Calibration:
    """One entry for each tenth of confidence that holds any samples."""

    samples: np.ndarray
    confidence: np.ndarray
    accuracy: np.ndarray

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.accuracy - self.confidence), weights=self.samples))


def count_confusions(y: Any, predicted: Any) -> np.ndarray:
    """Actual classes by row, and predicted ones by column."""
    y, probabilities = read_classes(y, predicted)
    classes = probabilities.shape[1]
    pairs = y * classes + probabilities.argmax(axis=1)
    return np.bincount(pairs, minlength=classes**2).reshape(classes, classes)


def score_classes(y: Any, predicted: Any) -> ClassScores:
    counts = count_confusions(y, predicted)
    right, actual, named = counts.diagonal(), counts.sum(axis=1), counts.sum(axis=0)
    with np.errstate(invalid="ignore"):
        return ClassScores(actual, right / actual, right / named, 2 * right / (actual + named))


def measure_calibration(y: Any, predicted: Any) -> Calibration:
    y, probabilities = read_classes(y, predicted)
    confidence, right = probabilities.max(axis=1), probabilities.argmax(axis=1) == y
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    _, bins, samples = np.unique(bins, return_inverse=True, return_counts=True)
    return Calibration(
        samples, *(np.bincount(bins, each) / samples for each in (confidence, right))
    )


@styled()
def plot_confusion(y: Any, predicted: Any, class_names: Sequence[str] | None = None) -> Chart:
    """`predicted` is what `model.predict` gives. Of many classes, the most confused are shown."""
    counts = count_confusions(y, predicted)
    names = name_all(class_names, len(counts))
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    mistakes = counts - np.diag(counts.diagonal())
    order = np.argsort(-mistakes, axis=None, kind="stable")
    pairs = np.column_stack(np.unravel_index(order, counts.shape))
    shown = np.arange(len(counts))
    if len(counts) > _MOST_NAMED:  # classes that are taken for each other stay side by side
        shown = np.array(list(dict.fromkeys(pairs[:10_000].ravel()))[:_MOST_NAMED])
    labels = np.array(abbreviate(names, 14))[shown].tolist()
    chart = Chart("Confusion matrix", 3.4 if len(shown) > 4 else 2.4)
    axes = chart.subplots()
    part = shares[np.ix_(shown, shown)]
    axes.imshow(part, cmap="Blues", norm=PowerNorm(0.5, 0, 1), interpolation="none", aspect="auto")
    size = 7.5 if len(shown) <= _MOST_NUMBERED else 6.5
    slanted: dict[str, Any] = {
        "rotation": 50,
        "ha": "right",
        "rotation_mode": "anchor",
        "va": "center_baseline",
    }
    crowded = max(map(len, labels)) * len(shown) > 42
    axes.set_xticks(range(len(shown)), labels, size=size, **slanted if crowded else {})
    axes.set_yticks(range(len(shown)), labels, size=size)
    axes.set(xlabel="predicted", ylabel="actual")
    axes.tick_params(length=0, pad=4)
    axes.spines[:].set_visible(False)
    for row, column in np.argwhere(part) if len(shown) <= _MOST_NUMBERED else ():
        colour = "white" if part[row, column] > 0.4 else INK
        number = str(counts[shown[row], shown[column]])
        size = 8 if len(shown) < 7 else 6.5
        style: dict[str, Any] = {"ha": "center", "va": "center_baseline", "in_layout": False}
        axes.text(column, row, number, size=size, color=colour, **style)
    actual, named = pairs[0]
    chart.caption = "Darker cells hold more of their row's samples. "
    if mistakes.any():
        chart.caption += (
            f"The commonest mistake is to take “{names[actual]}” for “{names[named]}”: "
            f"{counts[actual, named]:,} of {counts[actual].sum():,}."
        )
    else:
        chart.caption += "There is no mistake."
    if len(shown) < len(counts):
        chart.caption += f" These are the {len(shown)} most confused of {len(counts):,} classes."
    return chart


@styled()
def plot_class_scores(y: Any, predicted: Any, class_names: Sequence[str] | None = None) -> Chart:
    """Recall and precision, worst class first, beside what guessing would get."""
    scores = score_classes(y, predicted)
    names = name_all(class_names, len(scores.samples))
    ranked = [index for index in np.argsort(scores.recall, kind="stable") if scores.samples[index]]
    shown = ranked if len(ranked) <= _MOST_NAMED else [*ranked[:15], *ranked[-4:]]
    labels = np.array(abbreviate(names, 22))[shown].tolist()
    rows = np.arange(len(shown))
    if len(shown) < len(ranked):
        labels.insert(15, f"{len(ranked) - len(shown):,} more")
        rows[15:] += 1
    chart = Chart("Scores by class", 0.9 + min(0.25, 2.5 / min(len(labels), 16)) * len(labels))
    axes = chart.subplots()
    recall, samples = scores.recall[shown], scores.samples[shown]
    axes.hlines(rows, *_bound(recall, samples), color=BLUE, alpha=0.3, linewidth=3.5)
    axes.plot(recall, rows, "o", color=BLUE, label="recall")
    axes.plot(scores.precision[shown], rows, "D", color=RED, mfc="none", mew=0.9, label="precision")
    axes.plot(samples / scores.samples.sum(), rows, "|", color=GREY, ms=7, label="guessing")
    name_rows(axes, labels)
    axes.set_xlim(-0.02, 1.03)
    show_percent(axes.xaxis)
    chart.add_key(axes)
    hardest = f"“{names[shown[0]]}” is the hardest class: {recall[0]:.1%} of its samples are found."
    chart.caption = (
        f"{hardest if recall[0] < 1 else 'Every sample is found.'} "
        "Bands are 95% intervals of the recall. Guessing by the classes' shares would score the "
        "grey marks."
    )
    return chart


@styled()
def plot_calibration(y: Any, predicted: Any) -> Chart:
    """How often the model is right, against how sure it is."""
    found = measure_calibration(y, predicted)
    chart = Chart("Calibration", 3.1)
    axes, below = chart.subplots(2, sharex=True, height_ratios=(4, 1))
    bounds = _bound(found.accuracy, found.samples)
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=0.8, label="perfect calibration")
    axes.vlines(found.confidence, *bounds, color=BLUE, alpha=0.3, linewidth=3.5)
    axes.plot(found.confidence, found.accuracy, "o", color=BLUE, label="model", clip_on=False)
    joined = np.where(found.samples >= _FEWEST_JOINED, found.accuracy, np.nan)
    axes.plot(found.confidence, joined, color=BLUE)
    axes.set(ylabel="accuracy", xlim=(0, 1.01), ylim=(0, 1.01))
    axes.grid(axis="y")
    middles = (np.minimum(found.confidence * _BINS, _BINS - 1).astype(int) + 0.5) / _BINS
    bars = below.bar(middles, found.samples, 0.9 / _BINS, color=PALE)
    below.bar_label(bars, fmt="{:,.0f}", size=6.5, padding=1)
    below.set(xlabel="confidence", ylabel="samples", yticks=[], ylim=(0, 1.4 * found.samples.max()))
    show_percent(axes.yaxis)
    show_percent(below.xaxis)
    chart.align_ylabels()
    chart.add_key(axes)
    sure, right = (np.average(v, weights=found.samples) for v in (found.confidence, found.accuracy))
    low, high = accuracy_interval(right, int(found.samples.sum()))
    leaning = "over" if sure > high + 0.01 else "under" if sure < low - 0.01 else ""
    chart.caption = (
        f"On average the model is {sure:.1%} sure and {right:.1%} right"
        f"{f': it is {leaning}-confident' * bool(leaning)}. "
        f"The expected calibration error is {found.error:.1%}. Bands are 95% intervals."
    )
    return chart
