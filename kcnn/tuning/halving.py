"""Successive halving without waiting: which paused trials go on, and which never will.

All trials of a search are ranked on the same rungs. Hyperband's brackets differ only in how many
rungs a trial may pass unranked, as a hedge against slow starters.
"""

import math
from collections.abc import Sequence

from kcnn.tuning.trial import Trial

FACTOR = 3
_FEWEST_PROMOTED = 2


def count_rungs(epochs: int) -> int:
    return 1 + (epochs > 1) + (epochs >= FACTOR**2)


def place_rungs(epochs: int, count: int) -> list[int]:
    return [math.ceil(epochs / FACTOR**below) for below in reversed(range(count))]


def choose_bracket(number: int, rungs: int) -> int:
    """The first rung at which this trial is ranked. The recipe's own values, 0, train in full."""
    cycle = [
        level
        for level in range(rungs)
        for _ in range(math.ceil(rungs / (rungs - level) * FACTOR ** (rungs - 1 - level)))
    ]
    return cycle[(number - 1) % len(cycle)] if number else rungs - 1


def _rank(trials: Sequence[Trial], rung: int) -> list[Trial]:
    """A trial that broke down later gives up its place, so a failure costs no promotion."""
    sound = (t for t in trials if len(t.marks) > rung and t.outcome not in ("diverged", "failed"))
    return sorted(sound, key=lambda trial: trial.marks[rung])


def _quota(total: int, rung: int) -> int:
    return max(_FEWEST_PROMOTED, math.ceil(total / FACTOR ** (rung + 1)))


def find_promotable(
    trials: Sequence[Trial], rungs: int, *, more_coming: bool, seconds: float = math.inf
) -> list[Trial]:
    """While trials keep coming, the best third of a rung so far; then, of the whole search.

    A rung that still waits for its last scores promotes those who lead it, so that no worker
    idles. Lower rungs go first, which shows the higher ones all their rivals, unless it is more
    urgent to finish some. A trial that could not finish in the `seconds` left stays paused.
    """
    order = range(rungs - 1)
    for rung in reversed(order) if more_coming or seconds < math.inf else order:
        ranked = _rank(trials, rung)
        quota = len(ranked) // FACTOR if more_coming else _quota(len(trials), rung)
        paused = (t for t in ranked[:quota] if t.is_paused and t.level == rung)
        if best := [trial for trial in paused if trial.seconds_to_go <= seconds]:
            return best
    return []


def find_hopeless(trials: Sequence[Trial], rungs: int, total: int) -> list[Trial]:
    """Those out of the quota even if every trial above them that could still fail did fail."""
    hopeless = []
    for rung in range(rungs - 1):
        ranked, quota = _rank(trials, rung), _quota(total, rung)
        reserves = sum(not trial.outcome for trial in ranked[:quota])
        hopeless += [t for t in ranked[quota + reserves :] if t.is_paused and t.level == rung]
    return hopeless
