"""Which differences are real: intervals and paired tests, corrected for their number.

A score varies with the seed and with the samples that happened to be held out. Repeating seeds
on one split shows only the first, and so calls any two options different in the end. Here each
run is also scored on each block of the held-out data, which shows the second.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import scipy  # loads its parts on first use

_LEAST_P = 1e-12
_ROUNDING = 1e-12  # of a score: what differs by less is a tie, in whatever unit


@dataclass(frozen=True)
class Scores:
    """One option's scores. Options are paired: the same seeds, and the same blocks or folds."""

    whole: np.ndarray  # (folds, seeds)
    blocks: np.ndarray  # (seeds, blocks) of the one held-out split; no columns with folds
    overlap: float = 0.0  # with folds, held-out samples for each training sample

    def __sub__(self, other: "Scores") -> "Scores":
        return Scores(self.whole - other.whole, self.blocks - other.blocks, self.overlap)


@dataclass(frozen=True)
class Estimate:
    mean: float
    parts: tuple[tuple[float, int], ...]  # of the mean's variance, with their degrees of freedom

    @property
    def error(self) -> float:
        """The standard error."""
        return math.sqrt(sum(variance for variance, _ in self.parts))

    def margin(self, alpha: float) -> float:
        """Each part gets its own t quantile, as Banerjee proposed.

        Pooling them as Welch does gives several times too many false alarms with few seeds.
        """
        return math.sqrt(sum(v * scipy.special.stdtrit(n, alpha / 2) ** 2 for v, n in self.parts))

    def interval(self, alpha: float) -> tuple[float, float]:
        return self.mean - self.margin(alpha), self.mean + self.margin(alpha)

    @property
    def p_value(self) -> float:
        """The least alpha whose interval leaves out zero."""
        if not self.mean:
            return 1.0
        if not self.error:  # no spread to go by, so only the signs count
            return 0.5 ** sum(freedom for _, freedom in self.parts)
        if self.margin(_LEAST_P) < abs(self.mean):
            return _LEAST_P
        return scipy.optimize.brentq(
            lambda p: self.margin(p) - abs(self.mean), _LEAST_P, 1, xtol=_LEAST_P
        )

    def without_rounding(self, score: float) -> "Estimate":
        """Zero for whatever is only the rounding error of scores of this size."""
        least = _ROUNDING * abs(score)
        parts = tuple((v if math.sqrt(v) > least else 0.0, n) for v, n in self.parts)
        return Estimate(self.mean if abs(self.mean) > least else 0.0, parts)


@dataclass(frozen=True)
class Difference:
    first: int
    second: int
    mean: float
    interval: tuple[float, float]  # all the intervals hold at once (Bonferroni)
    p_value: float  # adjusted (Holm)
    is_real: bool


def estimate(scores: Scores, rival: Scores | None = None) -> Estimate:
    """An option's mean score, or its mean lead over a rival."""
    found = _estimate(scores - rival if rival else scores)
    return found.without_rounding(np.abs(scores.whole).max())


def _estimate(scores: Scores) -> Estimate:
    folds, seeds = scores.whole.shape
    mean = float(scores.whole.mean())
    if folds > 1:  # Nadeau and Bengio's correction: the folds share training samples
        variance = scores.whole.mean(axis=1).var(ddof=1) * (1 / folds + scores.overlap)
        return Estimate(mean, ((float(variance), folds - 1),))
    by_seed = float(scores.whole[0].var(ddof=1)) / seeds, seeds - 1
    if (blocks := scores.blocks.shape[1]) < 2:
        return Estimate(mean, (by_seed,))
    # The blocks' variance, less the part of it that is the seeds' doing.
    means = scores.blocks.mean(axis=0)
    rest = scores.blocks - means - scores.blocks.mean(axis=1, keepdims=True) + means.mean()
    noise = (rest**2).sum() / ((seeds - 1) * (blocks - 1))
    by_sample = max(0.0, float(means.var(ddof=1) - noise / seeds)) / blocks, blocks - 1
    return Estimate(mean, (by_seed, by_sample))


def compare_pairs(options: Sequence[Scores], alpha: float) -> list[Difference]:
    """Every pair, so that the error rate also holds for a best chosen after the fact."""
    pairs = list(combinations(range(len(options)), 2))
    estimates = [estimate(options[first], options[second]) for first, second in pairs]
    adjusted = adjust_holm([each.p_value for each in estimates])
    return [
        Difference(*pair, each.mean, each.interval(alpha / len(pairs)), p_value, p_value < alpha)
        for pair, each, p_value in zip(pairs, estimates, adjusted, strict=True)
    ]


def adjust_holm(p_values: Sequence[float]) -> list[float]:
    order = np.argsort(p_values)
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.minimum(np.maximum.accumulate(scaled), 1)[np.argsort(order)].tolist()
