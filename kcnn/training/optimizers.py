"""Update rules on TensorFlow's fused kernels: one operation a weight, where Keras has a dozen.

Adam, SGD and RMSprop take the same steps as Keras's classes of those names.
"""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

_EPSILON = 1e-7
_BETA_2 = 0.999

# Under Muon, kernels and offsets learn this many times faster than the rate that Adam is given.
_KERNEL_GAIN = 20.0
_OFFSET_GAIN = 10.0
_ADAM_MOMENTUM = 0.9


def is_kernel(weight: keras.Variable) -> bool:
    return "kernel" in weight.name and len(weight.shape) > 1


class Optimizer:
    def __init__(self, name: str, weights: Sequence[keras.Variable]) -> None:
        self._name, self._weights = name, weights
        self._steps = tf.Variable(0.0)
        self._means = [tf.Variable(tf.zeros(weight.shape)) for weight in weights]
        self._squares = [tf.Variable(tf.zeros(weight.shape)) for weight in weights]
        self._first_norms = tf.Variable(tf.ones(len(weights)))
        self.variables = [self._steps, self._first_norms, *self._means, *self._squares]

    def reset(self) -> None:
        for variable in self.variables:
            variable.assign(tf.zeros_like(variable))
        self._first_norms.assign([tf.norm(weight.value) for weight in self._weights])

    def apply(
        self,
        gradients: Sequence[tf.Tensor],
        rate: tf.Tensor,
        momentum: tf.Tensor,
        decay: tf.Tensor | None,
    ) -> None:
        steps = self._steps.assign_add(1)
        beta_1 = _ADAM_MOMENTUM if self._name == "muon" else momentum
        adam = {
            "beta1": beta_1,
            "beta2": _BETA_2,
            "beta1_power": beta_1**steps,
            "beta2_power": _BETA_2**steps,
            "epsilon": _EPSILON,
        }
        for index, (weight, gradient) in enumerate(zip(self._weights, gradients, strict=True)):
            value, mean, square = weight.value, self._means[index], self._squares[index]
            orthogonal = self._name == "muon" and is_kernel(weight) and len(weight.shape) > 2
            gain = _OFFSET_GAIN if self._name == "muon" and weight.name == "beta" else 1.0
            own_rate = rate * (_KERNEL_GAIN if orthogonal else gain)
            if decay is not None and is_kernel(weight):  # never offsets, scales or mixing weights
                value.assign(value * (1 - own_rate * decay))
            if orthogonal:
                ahead = gradient + momentum * mean.assign(momentum * mean + gradient)
                # Steps are sized against the kernel's first norm, to suit any parametrisation.
                value.assign_sub(own_rate * self._first_norms[index] * _orthogonalise(ahead))
            elif self._name == "sgd":
                tf.raw_ops.ResourceApplyKerasMomentum(
                    var=value.handle, accum=mean.handle, lr=rate, grad=gradient, momentum=momentum
                )
            elif self._name == "rmsprop":
                tf.raw_ops.ResourceApplyRMSProp(
                    var=value.handle,
                    ms=square.handle,
                    mom=mean.handle,
                    lr=rate,
                    rho=momentum,
                    momentum=0.0,
                    epsilon=_EPSILON,
                    grad=gradient,
                )
            else:
                tf.raw_ops.ResourceApplyAdam(
                    var=value.handle,
                    m=mean.handle,
                    v=square.handle,
                    lr=own_rate,
                    grad=gradient,
                    **adam,
                )
            if weight.constraint is not None:
                value.assign(weight.constraint(value))


def _orthogonalise(direction: tf.Tensor) -> tf.Tensor:
    """Muon (Jordan et al. 2024): brings the singular values near one another, with norm near 1."""
    x = tf.reshape(direction, (-1, direction.shape[-1]))
    tall = x.shape[0] >= x.shape[1]
    x /= tf.norm(x) + _EPSILON
    identity = tf.eye(min(x.shape))
    for _ in range(3):  # Newton-Schulz, through the smaller of the two Gram matrices
        gram = tf.matmul(x, x, transpose_a=tall, transpose_b=not tall)
        polynomial = 3.4445 * identity + gram @ (2.0315 * gram - 4.775 * identity)
        x = x @ polynomial if tall else polynomial @ x
    return tf.reshape(x / math.sqrt(min(x.shape)), direction.shape)
