"""Opens the fit of any architecture, with the stages that come before its first epoch."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np

from kcnn.data import Dataset
from kcnn.models import Architecture, Pretrained
from kcnn.models.architecture import OUTPUT_LAYER
from kcnn.models.scales import survey
from kcnn.training import boltzmann, topographic
from kcnn.training.augmentation import Augmentation
from kcnn.training.features import HeadFit
from kcnn.training.fit import Fit
from kcnn.training.metrics import Scores
from kcnn.training.options import Training

_MOST_VALUES = 2**24  # of input, in memory for pretraining


def open_fit(architecture: Architecture, training: Training, dataset: Dataset, seed: int) -> Fit:
    stages = [
        partial(_STAGES[stage], architecture, training) if isinstance(stage, str) else stage
        for stage in architecture.stages()
    ]
    if isinstance(architecture, Pretrained):
        if architecture.unfreeze:
            rate = training.learning_rate * architecture.rate_factor
            training = training.override({"learning_rate": rate})
        elif not _needs_whole_model(training):
            return HeadFit(architecture, training, dataset, seed)
    return Fit(architecture, training, dataset, seed, stages)


def _needs_whole_model(training: Training) -> bool:
    """These change the inputs, or see the model, so stored features will not do."""
    changes_inputs = training.augmentation != Augmentation() or training.tangent_propagation
    return bool(changes_inputs or training.callbacks)


def _train_head(
    architecture: Pretrained, training: Training, model: keras.Model, dataset: Dataset, seed: int
) -> Scores:
    """A random output layer would send the backbone gradients that undo what it knows."""
    shared = {
        name: getattr(training, name) for name in ("loss", "label_smoothing", "class_weights")
    }
    alone = Training(**architecture.usual_training, **shared)
    fit = HeadFit(architecture, alone, replace(dataset, validation=None), seed)
    fit.run()
    fit.finish()
    fit.copy_head(model)
    return {OUTPUT_LAYER: fit.history[-1]["loss"]}


def _pretrain(
    method: Callable[..., Scores],
    usual_epochs: int,
    architecture: Any,
    training: Training,
    model: keras.Model,
    dataset: Dataset,
    seed: int,
) -> Scores:
    rng, train = np.random.default_rng(seed), dataset.train
    chosen = rng.permutation(len(train))[: max(64, _MOST_VALUES // math.prod(dataset.shape))]
    samples = survey(train).inputs.standardise(train.take(chosen))
    return method(model, samples, architecture.pretraining_epochs or usual_epochs, rng)


_STAGES: Mapping[str, Callable[..., Scores]] = {
    "head": _train_head,
    "rbm": partial(_pretrain, boltzmann.stack_machines, boltzmann.EPOCHS),
    "tica": partial(_pretrain, topographic.separate_components, topographic.EPOCHS),
}
