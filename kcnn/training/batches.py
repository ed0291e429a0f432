"""The batches of an epoch, made from compact arrays. They depend on the seed and epoch alone."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kcnn.data import Dataset
from kcnn.models.scales import survey
from kcnn.training.augmentation import Draws, mix
from kcnn.training.options import Training
from kcnn.training.tangents import draw_motion


class Batch(NamedTuple):
    x: np.ndarray  # as stored: uint8 images stay uint8 until they are in the step
    y: np.ndarray  # a probability for each class, or values in their own units
    weights: np.ndarray
    draws: Draws
    motion: np.ndarray | None  # for tangent propagation


class Batches:
    """Every batch is full: the last one is topped up from the start of the epoch.

    One shape means one trace, and no batch of two samples to upset the normalisation.
    """

    def __init__(self, dataset: Dataset, training: Training, seed: int) -> None:
        self._split, self._training, self._seed = dataset.train, training, seed
        self._classes = len(dataset.class_names)
        self._deviation = survey(dataset.train).inputs.deviation
        self._class_weights = _weigh_classes(dataset, training)
        self.size = min(training.batch_size, len(self._split))
        self.steps = -(-len(self._split) // self.size)

    def epoch(self, number: int) -> Iterator[Batch]:
        rng = np.random.default_rng([self._seed, number])
        for positions in np.resize(rng.permutation(len(self._split)), (self.steps, self.size)):
            x = self._split.take(positions)
            y, weights = self.targets(self._split.y[positions], self._training.label_smoothing)
            draws = self._training.augmentation.draw(rng, x.shape, self._deviation)
            if (share := draws.get("share")) is not None:
                y, weights = (
                    mix(values, values[::-1], share.reshape(-1, *[1] * (values.ndim - 1)))
                    for values in (y, weights)
                )
            moves = self._training.tangent_propagation
            motion = draw_motion(rng, len(x), x.ndim - 2) if moves else None
            yield Batch(x, y, weights, draws, motion)

    def targets(self, labels: np.ndarray, smoothing: float) -> tuple[np.ndarray, np.ndarray]:
        if not self._classes:
            return labels.astype("float32", copy=False), np.ones(len(labels), "float32")
        y = np.full((len(labels), self._classes), smoothing / self._classes, "float32")
        y[np.arange(len(labels)), labels] += 1 - smoothing
        return y, self._class_weights[labels]


def _weigh_classes(dataset: Dataset, training: Training) -> np.ndarray:
    classes = len(dataset.class_names)
    if training.class_weights != "balanced":
        return np.array(training.class_weights or np.ones(classes), "float32")
    counts = np.bincount(dataset.train.y, minlength=classes)
    return (counts.sum() / (np.count_nonzero(counts) * np.maximum(counts, 1))).astype("float32")
