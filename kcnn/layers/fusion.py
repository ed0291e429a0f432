"""The one place that knows about backends: compiling a layer on its own, and custom gradients.

XLA over a whole training step loses oneDNN's convolutions on the CPU, while XLA over one layer's
element-wise work turns dozens of passes through memory into one.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import keras
from keras import ops

from kcnn.internals import is_taped
from kcnn.layers.geometry import Tensor

_BACKEND = keras.backend.backend()
if _BACKEND == "tensorflow":
    import tensorflow as tf
elif _BACKEND == "jax":
    import jax
elif _BACKEND == "torch":
    import torch

# Below this many values in a batch, compiling costs more than a short training wins back.
SMALLEST_FUSED = 2**18
_USUAL_BATCH = 64

_plain = ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_ops() -> Iterator[None]:
    """Layers called or traced in this block use neither XLA nor hand-written gradients."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def is_plain() -> bool:
    return _plain.get()


def holds_many(x: Tensor, work: int = 1) -> bool:
    """Whether a fast form is worth its set-up. An unknown size counts as large.

    `work` is the plain form's cost for each value, as a multiple of max pooling's.
    """
    batch, *sample = x.shape
    return None in sample or (batch or _USUAL_BATCH) * math.prod(sample) * work >= SMALLEST_FUSED


def is_large(x: Tensor, work: int = 1) -> bool:
    """Whether a fast form is both allowed and worth its set-up."""
    return not is_plain() and holds_many(x, work)


def worth_fusing(x: Tensor, work: int = 1) -> bool:
    """Unknown spatial sizes are not: every new size would be compiled again."""
    known = None not in tuple(x.shape)[1:]
    return _BACKEND in ("tensorflow", "jax") and known and is_large(x, work)


def fuse(function: Callable[..., Any], options: Hashable, *tensors: Tensor) -> Any:
    """`function(options, *tensors)`, compiled once for all layers with these options and shapes."""
    signature = tuple((tuple(tensor.shape), tensor.dtype) for tensor in tensors)
    return _compile(function, options, signature)(*tensors)


@functools.lru_cache(maxsize=1024)
def _compile(function: Callable[..., Any], options: Hashable, signature: tuple[Any, ...]) -> Any:
    def fused(*tensors: Tensor) -> Any:
        return function(options, *tensors)

    if _BACKEND == "jax":
        return jax.jit(fused)
    specs = [tf.TensorSpec(*spec) for spec in signature]
    return tf.function(fused, input_signature=specs, jit_compile=True, autograph=False)


def with_gradient(
    forward: Callable[..., tuple[Tensor, ...]],
    backward: Callable[..., tuple[Tensor, ...]],
    *tensors: Tensor,
) -> Tensor:
    """The first result of `forward(*tensors)`; `backward(upstream, *others)` is its gradient."""

    @ops.custom_gradient
    def apply(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        # Unless it is cut off, TensorFlow's tape prepares a backward pass of its own.
        cut_off = _BACKEND == "tensorflow"
        output, *kept = forward(*(map(ops.stop_gradient, inputs) if cut_off else inputs))

        def gradients(*arguments: Tensor, upstream: Tensor = None) -> Any:
            # PyTorch passes the upstream gradient by name, and the others by position.
            upstream = arguments[0] if upstream is None else upstream
            # The gradient of this gradient has to flow through what was kept, too.
            needed = forward(*inputs)[1:] if _is_recorded(inputs) else kept
            return backward(ops.convert_to_tensor(upstream), *needed)

        return output, gradients

    return apply(*map(ops.convert_to_tensor, tensors))


def _is_recorded(tensors: Sequence[Tensor]) -> bool:
    """Whether what is now computed from these goes on a tape. JAX keeps none."""
    if _BACKEND == "torch":
        return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    return _BACKEND == "tensorflow" and is_taped(tensors)


def pull_back(
    function: Callable[..., Tensor], inputs: Sequence[Tensor], upstream: Tensor
) -> list[Tensor]:
    """The gradient of the sum of `upstream * function(*inputs)` with respect to each input."""
    if _BACKEND == "jax":
        return list(jax.vjp(function, *inputs)[1](upstream))
    if _BACKEND == "torch":
        again = _is_recorded([*inputs, upstream])
        with torch.enable_grad():
            leaves = [
                t if again and t.requires_grad else t.detach().requires_grad_() for t in inputs
            ]
            return list(
                torch.autograd.grad(function(*leaves), leaves, upstream, create_graph=again)
            )
    with tf.GradientTape() as tape:
        tape.watch(list(inputs))
        output = function(*inputs)
    return list(map(tf.convert_to_tensor, tape.gradient(output, list(inputs), upstream)))


def as_program(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a pure function that runs only a few times: JAX would compile each operation apart."""
    return jax.jit(function) if _BACKEND == "jax" else function


def after(earlier: Tensor | None, x: Tensor) -> Tensor:
    """x, once `earlier` is computed. A graph otherwise starts all steps at once, memory and all."""
    if earlier is None or _BACKEND != "tensorflow" or is_plain():
        return x
    with tf.control_dependencies([earlier]):
        return tf.identity(x)


def sum_in_turn(
    term: Callable[[int, Tensor, Tensor], Tensor], x: Tensor, parts: Sequence[Tensor]
) -> Tensor:
    """The sum of `term(i, x, parts[i])`, holding one term's intermediate values at a time."""

    def forward(x: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        total = term(0, x, parts[0])
        for index, part in enumerate(parts[1:], 1):
            total = total + term(index, after(total, x), part)
        return total, x, *parts

    def backward(upstream: Tensor, x: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        to_x, to_parts, done = None, [], upstream
        for index, part in enumerate(parts):
            inputs = after(done, x), after(to_x, part)
            share, done = pull_back(functools.partial(term, index), inputs, upstream)
            to_x = share if to_x is None else to_x + share
            to_parts.append(done)
        return to_x, *to_parts

    if len(parts) == 1 or not is_large(x):
        return forward(x, *parts)[0]
    return with_gradient(forward, backward, x, *parts)
