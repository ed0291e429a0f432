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


def borrow_step(
    owner: object, architecture: Architecture, training: Training, dataset: Dataset, seed: int
) -> Step:
    """A step with freshly seeded weights, which is the owner's until the owner is collected."""
    form = Form.of(training, dataset)
    # The user's own layers and callbacks may hold state that a new seed would not reset.
    if training.callbacks or any(isinstance(value, type) for _, value in architecture):
        keras.utils.set_random_seed(seed)
        start = build_model(architecture, dataset)
        step = Step(start, form, dataset)
    else:
        with _seeded(seed):
            start = build_model(architecture, dataset)
        key = (type(architecture), architecture.structure(), form, dataset.fingerprint)
        step = _take(key) or Step(start, form, dataset)
        weakref.finalize(owner, _idle.append, (key, step))
    step.load(start, training)
    return step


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
