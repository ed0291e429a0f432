"""Small made-up data sets, and a finished fit on one."""

import numpy as np

from kcnn import Training, data, models
from kcnn.training import Fit


def blobs(shape=(8, 8, 1), count=48, classes=3, **options):
    """Noise around one pattern for each class."""
    rng = np.random.default_rng(0)
    y = np.arange(count) % classes
    x = rng.standard_normal((classes, *shape))[y] + rng.standard_normal((count, *shape))
    kind = ["series", "image", "volume"][len(shape) - 2]
    options = {"validation": 0.25, "test": 0, "modality": kind} | options
    return data.Arrays(3 * x.astype("float32") + 5, y, **options).load()


def start(dataset, model=None, seed=0, **training):
    options = {"epochs": 3, "batch_size": 12, "precision": "float32"} | training
    return Fit(model or models.ConvNet(filters=(4,)), Training(**options), dataset, seed)


def fitted(dataset, model=None, seed=0, **training):
    fit = start(dataset, model, seed, **training)
    fit.run()
    fit.finish()
    return fit


def flat_weights(fit):
    return np.concatenate([weight.ravel() for weight in fit.model.get_weights()])
