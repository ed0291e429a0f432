"""Traced steps that no fit is using, kept for the next recipe that differs only in numbers."""

import random
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras

from kcnn.data import Dataset
from kcnn.models import Architecture, build_model
from kcnn.training.options import Training
from kcnn.training.step import Form, Step

_idle: deque[tuple[Any, Step]] = deque(maxlen=8)


def build_seeded(
    architecture: Architecture, training: Training, dataset: Dataset, seed: int
) -> keras.Model:
    """The model that a fit starts from."""
    with _seeded(seed):
        if _runs_users_code(architecture, training):
            keras.utils.set_random_seed(seed)
        return build_model(architecture, dataset)


def borrow_step(
    owner: object,
    start: keras.Model,
    architecture: Architecture,
    training: Training,
    dataset: Dataset,
) -> Step:
    """A step with the weights of `start`, which is the owner's until the owner is collected."""
    form = Form.of(training, dataset)
    if _runs_users_code(architecture, training):
        step = Step(start, form, dataset)
    else:
        key = (type(architecture), architecture.structure(), form, dataset.fingerprint)
        step = _take(key) or Step(start, form, dataset)
        weakref.finalize(owner, _idle.append, (key, step))
    step.load(start, training)
    return step


def _runs_users_code(architecture: Architecture, training: Training) -> bool:
    """The user's own layers and callbacks may hold state that a new seed would not reset."""
    return bool(training.callbacks) or architecture.runs_users_code()


def _take(key: Any) -> Step | None:
    for entry in list(_idle):
        if entry[0] == key:
            _idle.remove(entry)
            return entry[1]
    return None


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Keras's layers take their seeds from `random`. Seeding TensorFlow too would make it forget
    everything that it has compiled."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
