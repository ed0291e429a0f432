"""The typical sizes of inputs and targets, measured on the training split alone."""

import math
from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np

from kcnn.data import Split

_MOST_VALUES = 2**20  # plenty for a mean, and quick on data of any size
_FEWEST_SAMPLES = 32


@dataclass(frozen=True)
class Scale:
    """The mean and standard deviation of each entry of the last axis."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scale":
        columns = np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T, dtype="float64")
        mean, deviation = columns.mean(axis=1), columns.std(axis=1)
        constant = deviation <= 1e-7 * np.abs(mean)
        return cls(mean.astype("float32"), np.where(constant, 1, deviation).astype("float32"))

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values.astype("float32", copy=False) - self.mean) / self.deviation


@dataclass(frozen=True)
class Survey:
    examples: np.ndarray  # normalised inputs, drawn from the whole split
    inputs: Scale
    targets: Scale | None  # None for classes


_surveys: WeakKeyDictionary[Split, Survey] = WeakKeyDictionary()


def survey(train: Split) -> Survey:
    if train not in _surveys:
        count = max(_FEWEST_SAMPLES, _MOST_VALUES // math.prod(train.samples.shape[1:]))
        chosen = np.random.default_rng(0).choice(len(train), min(count, len(train)), replace=False)
        examples = train.take(np.sort(chosen))
        inputs = Scale.of(examples)
        targets = Scale.of(train.y) if train.y.ndim > 1 else None
        _surveys[train] = Survey(inputs.standardise(examples), inputs, targets)
    return _surveys[train]
