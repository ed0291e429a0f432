"""A model's float32 outputs, through the fast operations and with a single trace."""

import math
from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf

from kcnn.data import Split
from kcnn.models.assembly import average_views
from kcnn.training.kernels import forward

_BATCH_VALUES = 2**16  # so few inputs that their feature maps stay in the processor's cache


class Predictor:
    def __init__(self, model: keras.Model) -> None:
        self._model = model
        self._traced = tf.function(self._run, autograph=False)
        self._size = 0

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self._in_batches(x.__getitem__, len(x), ())

    def predict_split(self, split: Split, views: tuple[str, ...] = ()) -> np.ndarray:
        return self._in_batches(split.take, len(split), views)

    def _in_batches(
        self, take: Callable[[np.ndarray], np.ndarray], count: int, views: tuple[str, ...]
    ) -> np.ndarray:
        if not self._size:  # the first call settles the size; a short batch is topped up to it
            roomy = max(8, _BATCH_VALUES // math.prod(self._model.input_shape[1:]))
            self._size = min(roomy, 256, max(count, 8))
        batches = np.resize(np.arange(count), (-(-count // self._size), self._size))
        return np.concatenate([self._traced(take(batch), views) for batch in batches])[:count]

    def _run(self, x: tf.Tensor, views: tuple[str, ...]) -> tf.Tensor:
        x = tf.cast(x, tf.float32)
        return average_views(lambda view: forward(self._model, view, training=False), x, views)
