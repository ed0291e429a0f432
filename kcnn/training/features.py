"""Trains the output layer of a frozen backbone on features that are computed once."""

import hashlib
import time
from dataclasses import replace

import keras
import numpy as np

from kcnn.data import Dataset, Split
from kcnn.models import Pretrained, build_model
from kcnn.models.architecture import OUTPUT_LAYER
from kcnn.models.pretrained import FEATURE_SCALE
from kcnn.models.scales import Scale, survey
from kcnn.training.fit import Fit
from kcnn.training.metrics import Scores
from kcnn.training.options import Training
from kcnn.training.prediction import Predictor

_CHUNK = 1024  # samples in memory at once
_KEPT_BACKBONES = 3


class Features:
    """A backbone's features by each sample's content, for every seed, trial and split to share."""

    def __init__(self, architecture: Pretrained, dataset: Dataset) -> None:
        model = build_model(architecture, dataset)
        self._predictor = Predictor(keras.Model(model.input, model.get_layer(FEATURE_SCALE).input))
        self._known: dict[bytes, np.ndarray] = {}

    def compute(self, split: Split) -> np.ndarray:
        rows = []
        for start in range(0, len(split), _CHUNK):
            x = split.take(slice(start, start + _CHUNK))
            keys = [hashlib.sha256(sample.tobytes()).digest() for sample in x]
            if new := [at for at, key in enumerate(keys) if key not in self._known]:
                computed = self._predictor.predict(x[new])
                self._known |= zip((keys[at] for at in new), computed, strict=True)
            rows += [self._known[key] for key in keys]
        return np.stack(rows)


_features: dict[object, Features] = {}


def _find_features(architecture: Pretrained, dataset: Dataset) -> Features:
    key = architecture.load(), architecture.size, architecture.levels, dataset.fingerprint
    _features[key] = _features.pop(key) if key in _features else Features(architecture, dataset)
    if len(_features) > _KEPT_BACKBONES:
        del _features[next(iter(_features))]
    return _features[key]


class HeadFit(Fit):
    """An ordinary fit of a linear model, whose data is the backbone's features."""

    def __init__(
        self, architecture: Pretrained, training: Training, dataset: Dataset, seed: int
    ) -> None:
        started = time.perf_counter()
        training.check(dataset)
        self._whole, self._original = architecture, dataset
        self._features = _find_features(architecture, dataset)
        found = self._features.compute(dataset.train)
        variance = found.var(axis=0)
        # A feature that is almost never active in training must not be magnified without bound.
        self._scale = Scale(found.mean(axis=0), np.sqrt(variance + variance.mean() / 10 + 1e-12))
        train = self._encode(dataset.train)
        encoded = replace(
            dataset,
            train=train,
            validation=dataset.validation and self._encode(dataset.validation),
            test=None,
            fingerprint=hashlib.sha256(dataset.fingerprint.encode() + found.tobytes()).hexdigest(),
        )
        spent = time.perf_counter() - started
        super().__init__(architecture.head(), training, encoded, seed)
        self.seconds += spent

    def _encode(self, split: Split) -> Split:
        samples = self._scale.standardise(self._features.compute(split))[..., None]
        return Split(samples, np.arange(len(split)), split.y, split.groups)

    def score(self, split: Split) -> Scores:
        return super().score(self._encode(split))

    @property
    def model(self) -> keras.Model:
        model = build_model(self._whole, self._original)
        self.copy_head(model)
        return model

    def copy_head(self, model: keras.Model) -> None:
        own, second = self._scale, survey(self._dataset.train).inputs
        scaling = model.get_layer(FEATURE_SCALE)
        variance = np.square(own.deviation * second.deviation) - scaling.epsilon
        scaling.set_weights([own.mean + own.deviation * second.mean, variance])
        head = self._step.model.get_layer(OUTPUT_LAYER)
        model.get_layer(OUTPUT_LAYER).set_weights(head.get_weights())
