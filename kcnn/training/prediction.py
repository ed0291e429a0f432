"""A model's float32 outputs, through the fast operations and with few traces."""

import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcnn.data import Split
from kcnn.models.assembly import average_views
from kcnn.training.kernels import forward

_BATCH_VALUES = 2**16  # so few inputs that their feature maps stay in the processor's cache
_SMALL_BATCH = 8
_LARGEST_BATCH = 256


class Predictor:
    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._traces: dict[Any, Callable[[np.ndarray], tf.Tensor]] = {}

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._in_batches(x.__getitem__, len(x), ())

    def predict_split(self, split: Split, views: tuple[str, ...] = ()) -> np.ndarray:
        return self._in_batches(split.take, len(split), views)

    def _in_batches(
        self, take: Callable[[np.ndarray], np.ndarray], count: int, views: tuple[str, ...]
    ) -> np.ndarray:
        """Batches come in two sizes, and a short one is topped up."""
        size = min(_BATCH_VALUES // math.prod(self._model.input_shape[1:]), _LARGEST_BATCH)
        size = max(size, _SMALL_BATCH) if count > 4 * _SMALL_BATCH else _SMALL_BATCH
        batches = np.resize(np.arange(count), (-(-count // size), size))
        return np.concatenate([self._run(take(batch), views) for batch in batches])[:count]

    def _run(self, x: np.ndarray, views: tuple[str, ...]) -> tf.Tensor:
        def predict(x: tf.Tensor) -> tf.Tensor:
            x = tf.cast(x, tf.float32)
            return average_views(lambda view: forward(self._model, view, training=False), x, views)

        if (key := (len(x), x.dtype, views)) not in self._traces:
            self._traces[key] = tf.function(predict, autograph=False).get_concrete_function(x)
        return self._traces[key](tf.constant(x))
