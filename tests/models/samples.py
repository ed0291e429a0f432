"""Small data sets of any shape, and what the tests measure on models of them."""

from functools import cache

import keras
import numpy as np
import tensorflow as tf

from kcnn import Recipe
from kcnn.data import Dataset, Split
from kcnn.experiment import start_fit
from kcnn.models import build_model

SHAPES = {1: (16, 2), 2: (12, 10, 2), 3: (8, 8, 6, 1)}


@cache
def noise(shape, classes=3, count=8):
    x = np.random.default_rng(0).normal(3, 2, (count, *shape)).astype("float32")
    split = Split(x, np.arange(count), np.arange(count) % classes)
    names = tuple(map(str, range(classes)))
    return Dataset("noise", "image", "classification", split, split, None, str(shape), names)


def build(architecture, shape, classes=3):
    keras.utils.set_random_seed(0)
    return build_model(architecture, noise(shape, classes))


def up_to(model, name):
    return keras.Model(model.input, model.get_layer(name).output)


def without_gradient(model):
    """The trainable weights that the loss does not reach."""
    x = noise(model.input_shape[1:]).train.x
    with tf.GradientTape() as tape:
        loss = -tf.reduce_sum(tf.math.log(model(x, training=True)[:4, 0]))
    gradients = tape.gradient(loss, model.trainable_weights)
    return [
        weight.path
        for weight, gradient in zip(model.trainable_weights, gradients, strict=True)
        if gradient is None or not 0 < np.abs(gradient).max() < np.inf
    ]


def cells_seen(model, pick):
    """A mask of the input's cells that have a gradient from `pick(outputs)`."""
    x = tf.constant(noise(model.input_shape[1:]).train.x)
    with tf.GradientTape() as tape:
        tape.watch(x)
        picked = tf.reduce_sum(tf.square(pick(model(x))))
    return np.abs(tape.gradient(picked, x)).sum(axis=(0, -1)) > 0


def fit_on(dataset, model, **training):
    changes = {f"training.{name}": value for name, value in training.items()}
    fit = start_fit(Recipe(model=model).override(changes), dataset)
    fit.run()
    fit.finish()
    return fit
