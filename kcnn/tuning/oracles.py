"""Which point to try next: the recipe's own, then each value of each Choice, then an oracle's.

KerasTuner's oracles only propose here. What has been tried, and how it did, is kept in MLflow
and handed to them, so they have no files to damage, no lock to hold and no failures to count.
"""

import random
import warnings
from collections.abc import Callable, Iterator, Sequence

import keras_tuner
import numpy as np

from kcnn.config import Choice, LogRange
from kcnn.tuning.budget import Tuner
from kcnn.tuning.space import Point, SearchSpace, is_whole, tidy
from kcnn.tuning.trial import Trial

_COVER_ATTEMPTS = 6
_CANDIDATES = 200
_MODELLED = 100  # of the best trials, and as many of the latest
_PATIENCE = 500  # proposals in a row that are repeats or invalid, before sampling gives up


def propose(
    space: SearchSpace, tuner: Tuner, trials: Callable[[], Sequence[Trial]]
) -> Iterator[Point]:
    """Points, perhaps repeated or invalid. `trials()` holds those that were taken up so far."""
    # To KerasTuner, 0 means unseeded, and seed 2 replays seed 1 a step later.
    seed = random.Random(space.recipe.seed).randrange(1, 2**30)
    declared = _declare(space)
    sampler = keras_tuner.oracles.RandomSearchOracle(
        objective=keras_tuner.Objective("rank", "min"), hyperparameters=declared, seed=seed
    )

    def sample() -> Point:
        return _read(space, sampler.populate_space("next")["values"])

    yield space.own
    yield from _cover(space, trials, dict if tuner == "grid" else sample)
    if tuner != "grid":
        modeller = _BayesianOracle(space, declared, seed) if tuner == "bayesian" else None
        misses = 0
        while misses < _PATIENCE + len(trials()):  # a resumed search meets its trials again
            before = len(trials())
            informed = modeller and not misses and modeller.suggest(trials(), sample)
            yield informed or sample()
            misses = 0 if len(trials()) > before else misses + 1
    yield from space.grid()  # also the last points of a small space, which chance may miss


def find_untried(space: SearchSpace, trials: Sequence[Trial]) -> list[tuple[str, int]]:
    tried = {item for trial in trials for item in trial.point.items()}
    return [choice for choice in space.choices() if choice not in tried]


def _cover(
    space: SearchSpace, trials: Callable[[], Sequence[Trial]], sample: Callable[[], Point]
) -> Iterator[Point]:
    for path, at in space.choices():
        for attempt in range(_COVER_ATTEMPTS):
            if (path, at) not in (missing := find_untried(space, trials())):
                break
            # With other untried values; failing that, with the recipe's own; then with any.
            others = sample() if attempt > 1 else {} if attempt else dict(reversed(missing))
            yield space.own_with({**others, path: at})


def _declare(space: SearchSpace) -> keras_tuner.HyperParameters:
    """A Choice is declared by position: KerasTuner's takes only scalars, all of one type."""
    declared = keras_tuner.HyperParameters()
    for path, dimension in space.dimensions.items():
        if isinstance(dimension, Choice):
            declared.Choice(path, list(range(len(dimension.values))))
        elif is_whole(dimension):
            declared.Int(path, dimension.low, dimension.high)
        else:
            sampling = "log" if isinstance(dimension, LogRange) else "linear"
            declared.Float(path, dimension.low, dimension.high, sampling=sampling)
    return declared


def _read(space: SearchSpace, values: Point) -> Point:
    return space.activate(
        {
            path: values[path] if isinstance(dimension, Choice) else tidy(dimension, values[path])
            for path, dimension in space.dimensions.items()
        }
    )


class _BayesianOracle(keras_tuner.oracles.BayesianOptimizationOracle):
    """KerasTuner's Gaussian process, fitted to ranks, which a diverged or stopped trial has too.

    Its own search for the next point takes a second, and often ends between two choices or on a
    point already tried. This one rates many real points at once.
    """

    def __init__(self, space: SearchSpace, declared: keras_tuner.HyperParameters, seed: int):
        super().__init__(
            objective=keras_tuner.Objective("rank", "min"),
            hyperparameters=declared,
            seed=seed,
            alpha=0.05,  # another seed would rank the trials a little differently
            beta=1.0,
        )
        self.gpr.set_params(n_restarts_optimizer=0, kernel__length_scale_bounds=(0.1, 10))
        self._space = space

    def _embed(self, points: Sequence[Point]) -> np.ndarray:
        declared = self.hyperparameters.space
        return np.array(
            [[hp.value_to_prob(p.get(hp.name, hp.default)) for hp in declared] for p in points]
        )

    def suggest(self, trials: Sequence[Trial], sample: Callable[[], Point]) -> Point | None:
        scored = sorted((t for t in trials if t.marks or t.outcome), key=Trial.standing)
        if len(scored) < len(self._space.dimensions) + 2:
            return None
        ranks = {trial: rank / len(scored) for rank, trial in enumerate(scored)}
        tried = [trial.point for trial in trials]
        if not (points := [p for p in (sample() for _ in range(_CANDIDATES)) if p not in tried]):
            return None
        # The cost of a fit is cubic. A trial under way counts as middling, so that workers spread.
        known = list(dict.fromkeys([*scored[:_MODELLED], *trials[-_MODELLED:]]))
        with warnings.catch_warnings(action="ignore"):
            self.gpr.fit(self._embed([t.point for t in known]), [ranks.get(t, 0.5) for t in known])
            mean, deviation = self.gpr.predict(self._embed(points), return_std=True)
        return points[np.argmin(mean - self.beta * deviation)]
