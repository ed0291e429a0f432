"""Scores for each task, the trivial baselines beside them, and the one that ranks runs."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.stats import binomtest, rankdata

from kcnn.data import Dataset, Split

Scores = dict[str, float]

# Past this many times an even share for one class, accuracy flatters a model that always names it.
_UNEVEN = 1.3


def is_imbalanced(dataset: Dataset) -> bool:
    if not dataset.class_names:
        return False
    counts = np.bincount(dataset.train.y)
    return bool(counts.max() > _UNEVEN * counts[counts > 0].mean())


def objective_of(dataset: Dataset) -> str:
    if not dataset.class_names:
        return "val_mae"
    return "val_balanced_accuracy" if is_imbalanced(dataset) else "val_accuracy"


def score(predicted: np.ndarray, y: np.ndarray) -> Scores:
    """`y` holds class indices or values; `predicted` holds probabilities or values."""
    if y.ndim > 1:
        errors = predicted.astype("float64") - y
        return {"mae": float(np.abs(errors).mean()), "rmse": float(np.sqrt(np.mean(errors**2)))}
    guesses, classes = predicted.argmax(axis=1), predicted.shape[1]
    actual, named, right = (
        np.bincount(labels, minlength=classes) for labels in (y, guesses, y[guesses == y])
    )
    present, involved = actual > 0, actual + named > 0
    scores = {
        "loss": -np.log(predicted[np.arange(len(y)), y].clip(1e-7)).mean(),
        "accuracy": right.sum() / len(y),
        "balanced_accuracy": (right[present] / actual[present]).mean(),
        "macro_f1": (2 * right[involved] / (actual + named)[involved]).mean(),
    }
    if present.sum() > 1:
        # Each class against the rest, by the rank sum. Of two classes, the second is the positive.
        judged = np.array([1]) if classes == 2 else np.flatnonzero(present)
        ranks = rankdata(predicted[:, judged], axis=0)
        count = actual[judged]
        wins = (ranks * (y[:, None] == judged)).sum(axis=0) - count * (count + 1) / 2
        scores["auc"] = (wins / (count * (len(y) - count))).mean()
    return {name: float(value) for name, value in scores.items()}


@dataclass(frozen=True)
class Baselines:
    """The majority class, the mean, or a forecast's last value and last season."""

    usual: list[float]  # the training split's class shares or mean targets
    target_channels: list[int]
    season: int | None

    @classmethod
    def of(cls, dataset: Dataset) -> Self:
        y, classes = dataset.train.y, len(dataset.class_names)
        usual = np.bincount(y, minlength=classes) / len(y) if classes else y.mean(axis=0)
        return cls(usual.tolist(), list(dataset.target_channels), dataset.season)

    def guess(self, split: Split) -> dict[str, np.ndarray]:
        if not self.target_channels:
            return {"baseline": np.tile(self.usual, (len(split), 1))}
        periods = {"baseline": 1, "seasonal": self.season}
        return {rule: self._repeat(split, period) for rule, period in periods.items() if period}

    def score(self, split: Split, part: str) -> Scores:
        """Scores named like `baseline_test_mae` and `seasonal_test_mae`."""
        return {
            f"{rule}_{part}_{name}": value
            for rule, guess in self.guess(split).items()
            for name, value in score(guess, split.y).items()
        }

    def _repeat(self, split: Split, period: int) -> np.ndarray:
        steps = np.arange(split.y.shape[1]) % period - period
        return split.samples[np.ix_(split.rows, steps, np.array(self.target_channels))]


def accuracy_interval(accuracy: float, samples: int) -> tuple[float, float]:
    """Wilson's 95% interval, for the luck of which samples were drawn."""
    interval = binomtest(round(accuracy * samples), samples).proportion_ci(method="wilson")
    return float(interval.low), float(interval.high)
