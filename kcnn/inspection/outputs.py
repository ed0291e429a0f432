"""Reads any model's answers and targets: probabilities or logits, indices or one-hot rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import expit, softmax

from kcnn.errors import DataError


def as_probabilities(predicted: Any) -> np.ndarray:
    """A single column is the second class's share. Rows that do not add up to 1 are logits."""
    scores = np.asarray(predicted, "float64")
    scores = scores[:, None] if scores.ndim == 1 else scores
    if scores.ndim != 2 or not scores.size or not np.isfinite(scores).all():
        raise DataError(
            "Expected finite class scores of shape (samples, classes), as model.predict gives; "
            f"got shape {scores.shape}."
        )
    bounded = scores.min() >= 0 and scores.max() <= 1
    if scores.shape[1] == 1:
        second = scores if bounded else expit(scores)
        return np.hstack([1 - second, second])
    return (
        scores if bounded and np.allclose(scores.sum(axis=1), 1, atol=0.02) else softmax(scores, 1)
    )


def read_classes(y: Any, predicted: Any) -> tuple[np.ndarray, np.ndarray]:
    """Class indices, and probabilities."""
    y, probabilities = np.asarray(y), as_probabilities(predicted)
    count, classes = probabilities.shape
    if y.shape == probabilities.shape:
        y = y.argmax(axis=1)
    if y.size != count or y.dtype.kind not in "biuf" or not np.isin(y, range(classes)).all():
        raise DataError(
            f"Expected {count:,} class indices from 0 to {classes - 1}, or one-hot rows; "
            f"got {y.dtype} values of shape {y.shape}."
        )
    return y.ravel().astype(int), probabilities


def read_values(y: Any, predicted: Any) -> tuple[np.ndarray, np.ndarray]:
    """Both as (samples, steps, targets); regression has one step."""
    y, predicted = np.asarray(y, "float64"), np.asarray(predicted, "float64")
    if not y.size or y.size != predicted.size or len(y) != len(predicted):
        raise DataError(f"Predictions of shape {predicted.shape} do not fit targets of {y.shape}.")
    shape = (len(y), -1, y.shape[-1] if y.ndim > 1 else 1)
    return y.reshape(shape), predicted.reshape(shape)


def holds_classes(y: Any) -> bool:
    """Integers and one-hot rows are classes; other numbers are quantities."""
    y = np.asarray(y)
    if y.size == len(y):
        return y.dtype.kind in "biu"
    return y.ndim == 2 and bool(np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all())


def name_all(names: Sequence[str] | None, count: int, stem: str = "") -> list[str]:
    if names is None or not len(names):
        return [f"{stem} {index}".strip() for index in range(count)]
    if len(names) != count:
        raise DataError(f"The model has {count} outputs, and there are {len(names)} names.")
    return list(map(str, names))
