"""The one place that knows about backends: it compiles a layer's arithmetic on its own.

XLA over a whole training step loses oneDNN's convolutions on the CPU, while XLA over one layer's
element-wise work turns dozens of passes through memory into one.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from kcnn.layers.geometry import Tensor

_ON_TENSORFLOW = keras.backend.backend() == "tensorflow"
if _ON_TENSORFLOW:
    import tensorflow as tf

# Below this many values in a batch, compiling costs more than a short training wins back.
SMALLEST_FUSED = 2**18
_USUAL_BATCH = 64

_enabled = ContextVar("enabled", default=True)


@contextlib.contextmanager
def plain_ops() -> Iterator[None]:
    """Layers called or traced in this block use neither XLA nor hand-written gradients."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)


def worth_fusing(x: Tensor) -> bool:
    """Unknown spatial sizes are not: every new size would be compiled again."""
    batch, *sample = x.shape
    if not _enabled.get() or keras.backend.backend() == "torch" or None in sample:
        return False
    return (batch or _USUAL_BATCH) * math.prod(sample) >= SMALLEST_FUSED


def fuse(function: Callable[..., Any], options: Hashable, *tensors: Tensor) -> Any:
    """`function(options, *tensors)`, compiled once for all layers with these options and shapes."""
    if not _ON_TENSORFLOW:
        return function(options, *tensors)
    specs = tuple(tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors)
    return _compile(function, options, specs)(*tensors)


@functools.lru_cache(maxsize=1024)
def _compile(function: Callable[..., Any], options: Hashable, specs: tuple[Any, ...]) -> Any:
    def fused(*tensors: Tensor) -> Any:
        return function(options, *tensors)

    return tf.function(fused, input_signature=specs, jit_compile=True, autograph=False)


def with_gradient(
    forward: Callable[..., Tensor], backward: Callable[..., Any], *tensors: Tensor
) -> Tensor:
    """`forward(*tensors)`, whose gradients are `backward(upstream, *tensors)`."""

    @ops.custom_gradient
    def apply(*inputs: Tensor) -> tuple[Tensor, Callable[[Tensor], Any]]:
        def gradients(upstream: Tensor) -> Any:
            return backward(ops.convert_to_tensor(upstream), *inputs)

        # Unless it is cut off, a tape prepares a backward pass of its own.
        return forward(*map(ops.stop_gradient, inputs)), gradients

    return apply(*map(ops.convert_to_tensor, tensors))
