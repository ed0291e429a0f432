"""Each option changes what is trained. A new option fails here until it has a value to try."""

from functools import cache

import numpy as np
import pytest

from kcnn import Augmentation, Recipe, Training, models
from kcnn.experiment import start_fit
from tests.training.samples import blobs

BASE = Recipe(
    model=models.ConvNet(filters=4),
    training=Training(epochs=2, batch_size=12, optimizer="muon", precision="float32"),
)

MODEL = {
    "filters": 5,
    "depth": 2,
    "kernel_size": 5,
    "strides": 2,
    "dilation": 2,
    "padding": "causal",
    "conv": "tiled",
    "conv_options": {"groups": 2},
    "initializer": "identity",
    "pooling": "average",
    "pooling_options": {"strides": 1},
    "pool_size": 3,
    "pool_first": True,
    "activation": "tanh",
    "batchnorm": False,
    "batchnorm_momentum": 0.5,
    "batchnorm_scale": False,
    "stem": "edges",
    "stem_size": 5,
    "head": "average",
    "dense": 5,
    "dropout": 0.5,
    "block_dropout": 0.5,
    "l1": 0.1,
    "l2": 0.1,
    "pretraining": "tica",
    "pretraining_epochs": 1,
}
TRAINING = {
    "epochs": 3,
    "batch_size": 9,
    "optimizer": "adamw",
    "learning_rate": 0.01,
    "schedule": "linear",
    "warmup": 0.5,
    "momentum": 0.5,
    "weight_decay": 0.1,
    "clipnorm": 1e-3,
    "global_clipnorm": 1e-3,
    "clipvalue": 1e-3,
    "loss": "squared_error",
    "label_smoothing": 0.2,
    "class_weights": (1, 1, 5),
    "tangent_propagation": 1,
    "weight_averaging": 0.9,
    "time_limit": 1e-6,
    "precision": "bfloat16",
}
AUGMENTATION = dict.fromkeys(Augmentation.model_fields, 0.3) | {"flip": "all", "rotation": 30}
CHANGES = {
    prefix + name: value
    for prefix, values in [
        ("model.", MODEL),
        ("training.", TRAINING),
        ("training.augmentation.", AUGMENTATION),
    ]
    for name, value in values.items()
}
# What an option needs before it means anything.
NEEDS = {
    "model.stem_size": (("model.stem", "edges"),),
    "model.pretraining_epochs": (("model.pretraining", "tica"),),
}
# These leave the steps as they are; test_fit.py has a test for each.
ELSEWHERE = {"callbacks", "early_stopping", "test_time_augmentation"}


@cache
def dataset():
    return blobs((8, 8, 2))


def train(changes):
    fit = start_fit(BASE.override(changes), dataset())
    fit.run()
    fit.finish()
    return np.array([fit.history[-1]["loss"], fit.score(dataset().validation)["loss"]])


@cache
def train_usual(needs):
    return train(dict(needs))


def test_every_option_is_tried():
    assert {*MODEL, "kind"} == set(models.ConvNet.model_fields)
    assert {*TRAINING, *ELSEWHERE, "augmentation"} == set(Training.model_fields)


def test_without_a_change_the_losses_repeat():
    np.testing.assert_array_equal(train({}), train_usual(()))


@pytest.mark.parametrize("path", CHANGES)
def test_an_option_changes_the_losses(path):
    needs = NEEDS.get(path, ())
    changed = train(dict(needs) | {path: CHANGES[path]})
    assert np.abs(changed - train_usual(needs)).max() > 1e-4
