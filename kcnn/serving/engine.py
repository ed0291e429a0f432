"""Runs a trained model on batches of any size, and compiles it once there is work enough."""

import math
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from kcnn.layers import plain_ops
from kcnn.serving.blocks import fuse_blocks
from kcnn.serving.folding import fold
from kcnn.training.kernels import forward

_BATCH_VALUES = 2**18
_LARGEST_BATCH = 256
_VALUES_WORTH_COMPILING = 2**24  # by then, compiling would have paid for itself
_IN_FLIGHT = 3  # while one batch is between operations, the others keep the cores busy

Function = Callable[[tf.Tensor], tf.Tensor]


class Engine:
    def __init__(self, model: keras.Model) -> None:
        self._model, self._shape = fold(model), model.input_shape[1:]
        self.batch_size = min(max(_BATCH_VALUES // math.prod(self._shape), 1), _LARGEST_BATCH)
        self._seen = 0
        self._turn = threading.Lock()
        self._threads = ThreadPoolExecutor(_IN_FLIGHT)  # oneDNN prepares itself in each thread

    def run(self, x: np.ndarray) -> np.ndarray:
        size = self.batch_size
        batches = [x[start : start + size] for start in range(0, len(x), size)]
        with self._turn:
            self._seen += x.size
            worthwhile = self._seen >= _VALUES_WORTH_COMPILING
            functions = [
                self._compiled if worthwhile and len(batch) == size else self._plain
                for batch in batches
            ]
        if len(batches) == 1:
            return _call(functions[0], x)
        return np.concatenate(list(self._threads.map(_call, functions, batches)))

    @cached_property
    def _plain(self) -> Function:
        with plain_ops():
            return self._trace(lambda x: self._model(x, training=False), None)

    @cached_property
    def _compiled(self) -> Function:
        model = self._model if tf.config.get_visible_devices("GPU") else fuse_blocks(self._model)
        return self._trace(lambda x: forward(model, x, training=False), self.batch_size)

    def _trace(self, function: Function, batch: int | None) -> Function:
        specification = tf.TensorSpec((batch, *self._shape))
        return tf.function(function, autograph=False).get_concrete_function(specification)


def _call(function: Function, x: np.ndarray) -> np.ndarray:
    return function(tf.constant(x.astype("float32", copy=False))).numpy()
