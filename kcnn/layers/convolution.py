"""Convolutions for any rank and padding: their shared options, and three small variants."""

import math
from typing import Any

import numpy as np
from keras import activations, constraints, initializers, ops, regularizers

from kcnn.layers import windows
from kcnn.layers.arguments import (
    PerAxis,
    check_choice,
    check_count,
    check_counts,
    per_axis,
)
from kcnn.layers.base import SpatialLayer, register
from kcnn.layers.geometry import PADDINGS, Shape, Tensor, Window
from kcnn.layers.priors import Identity, Prior


class Convolution(SpatialLayer):
    """Takes the arguments of Keras's convolutions, except `groups`; padding may be "causal"."""

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: str = "valid",
        data_format: str | None = None,
        dilation_rate: PerAxis = 1,
        activation: Any = None,
        use_bias: bool = True,
        kernel_initializer: Any = "glorot_uniform",
        bias_initializer: Any = "zeros",
        kernel_regularizer: Any = None,
        bias_regularizer: Any = None,
        activity_regularizer: Any = None,
        kernel_constraint: Any = None,
        bias_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(data_format, activity_regularizer=activity_regularizer, **kwargs)
        self.filters = check_count("filters", filters)
        self.kernel_size = check_counts("kernel_size", kernel_size)
        self.strides = check_counts("strides", strides)
        self.padding = check_choice("padding", padding, PADDINGS)
        self.dilation_rate = check_counts("dilation_rate", dilation_rate)
        self.activation = activations.get(activation)
        self.use_bias = use_bias
        self.kernel_initializer = initializers.get(kernel_initializer)
        self.bias_initializer = initializers.get(bias_initializer)
        self.kernel_regularizer = regularizers.get(kernel_regularizer)
        self.bias_regularizer = regularizers.get(bias_regularizer)
        self.kernel_constraint = constraints.get(kernel_constraint)
        self.bias_constraint = constraints.get(bias_constraint)

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        raise NotImplementedError

    def convolve(self, x: Tensor) -> Tensor:
        """Everything before the last bias and activation."""
        raise NotImplementedError

    def window_for(self, rank: int) -> Window:
        return Window(
            per_axis("kernel_size", self.kernel_size, rank),
            per_axis("strides", self.strides, rank),
            per_axis("dilation_rate", self.dilation_rate, rank),
            self.padding,
        )

    def prepare(self, sizes: Shape, channels: int) -> None:
        self.window = self.window_for(len(sizes))
        self.kernel_size, self.strides = self.window.size, self.window.strides
        self.dilation_rate = self.window.dilation
        self.create_kernels(sizes, channels)
        self.bias = self.add_bias("bias", self.bias_shape(sizes))

    def bias_shape(self, sizes: Shape) -> Shape:
        return (self.filters,)

    def add_kernel(self, name: str, shape: Shape, **overrides: Any) -> Any:
        options = {
            "initializer": self.kernel_initializer,
            "regularizer": self.kernel_regularizer,
            "constraint": self.kernel_constraint,
        }
        return self.add_weight(name=name, shape=shape, **options | overrides)

    def pointwise_initializer(self) -> Any:
        """The initializer of a 1×1 kernel after the first."""
        initializer = self.kernel_initializer
        if isinstance(initializer, Prior):
            return Identity()  # A prior describes the spatial kernel, so pass its result on.
        # One instance would repeat its numbers.
        return initializer.clone() if hasattr(initializer, "seed") else initializer

    def add_bias(self, name: str, shape: Shape) -> Any:
        if not self.use_bias:
            return None
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=self.bias_initializer,
            regularizer=self.bias_regularizer,
            constraint=self.bias_constraint,
        )

    def transform(self, x: Tensor, training: bool) -> Tensor:
        y = self.convolve(x)
        return self.activation(ops.add(y, self.bias) if self.use_bias else y)

    def output_sizes(self, sizes: Shape) -> Shape:
        return self.fit_window(self.window_for(len(sizes)), sizes)

    def output_channels(self, channels: int) -> int:
        return self.filters

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "filters": self.filters,
            "kernel_size": self.kernel_size,
            "strides": self.strides,
            "padding": self.padding,
            "dilation_rate": self.dilation_rate,
            "activation": activations.serialize(self.activation),
            "use_bias": self.use_bias,
            "kernel_initializer": initializers.serialize(self.kernel_initializer),
            "bias_initializer": initializers.serialize(self.bias_initializer),
            "kernel_regularizer": regularizers.serialize(self.kernel_regularizer),
            "bias_regularizer": regularizers.serialize(self.bias_regularizer),
            "activity_regularizer": regularizers.serialize(self.activity_regularizer),
            "kernel_constraint": constraints.serialize(self.kernel_constraint),
            "bias_constraint": constraints.serialize(self.bias_constraint),
        }


def _mix_channels(x: Tensor, kernel: Tensor) -> Tensor:
    return ops.conv(x, kernel, data_format="channels_last")


@register
class MLPConv(Convolution):
    """A convolution, then 1×1 convolutions, each with the activation (Lin, Chen and Yan 2014).

    Args:
        depth: How many 1×1 convolutions follow the first.
        hidden_activation: The activation of all but the last convolution. `None` means
            `activation`, or ReLU where that is linear, since linear steps would collapse into one.
        Others: As in Keras's convolutions; the padding may be "causal" too.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: PerAxis,
        *,
        depth: int = 2,
        hidden_activation: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, **kwargs)
        self.depth = check_count("depth", depth)
        inherited = "relu" if self.activation is activations.linear else self.activation
        self.hidden_activation = activations.get(hidden_activation or inherited)

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        self.kernel = self.add_kernel("kernel", (*self.window.size, channels, self.filters))
        self.hidden_biases, self.pointwise_kernels = [], []
        shape = (*[1] * len(sizes), self.filters, self.filters)
        for step in range(1, self.depth + 1):
            if self.use_bias:
                self.hidden_biases.append(self.add_bias(f"hidden_bias_{step}", (self.filters,)))
            self.pointwise_kernels.append(
                self.add_kernel(
                    f"pointwise_kernel_{step}", shape, initializer=self.pointwise_initializer()
                )
            )

    def convolve(self, x: Tensor) -> Tensor:
        y = windows.correlate(self.window, x, self.kernel)
        for step, kernel in enumerate(self.pointwise_kernels):
            if self.use_bias:
                y = ops.add(y, self.hidden_biases[step])
            y = _mix_channels(self.hidden_activation(y), kernel)
        return y

    def get_config(self) -> dict[str, Any]:
        hidden = activations.serialize(self.hidden_activation)
        return {**super().get_config(), "depth": self.depth, "hidden_activation": hidden}


@register
class SeparableConv(Convolution):
    """A spatial kernel for each channel, then a 1×1 convolution across channels.

    Args:
        depth_multiplier: How many spatial kernels each input channel has.
        Others: As in Keras's convolutions; the padding may be "causal" too. The kernel's
            initializer, regularizer and constraint apply to both kernels.
    """

    def __init__(
        self, filters: int, kernel_size: PerAxis, *, depth_multiplier: int = 1, **kwargs: Any
    ) -> None:
        super().__init__(filters, kernel_size, **kwargs)
        self.depth_multiplier = check_count("depth_multiplier", depth_multiplier)

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        self.depthwise_kernel = self.add_kernel(
            "depthwise_kernel", (*self.window.size, channels, self.depth_multiplier)
        )
        self.pointwise_kernel = self.add_kernel(
            "pointwise_kernel",
            (*[1] * len(sizes), channels * self.depth_multiplier, self.filters),
            initializer=self.pointwise_initializer(),
        )

    def convolve(self, x: Tensor) -> Tensor:
        filtered = windows.depthwise(self.window, x, self.depthwise_kernel)
        return _mix_channels(filtered, self.pointwise_kernel)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "depth_multiplier": self.depth_multiplier}


@register
class SpectralConv(Convolution):
    """A convolution that learns its kernel's spectrum (Rippel, Snoek and Adams 2015).

    The weight holds the kernel's orthonormal Hartley transform along each axis: the Fourier
    transform's real part less its imaginary part, so as many numbers as the kernel has. The
    initializer, regularizer and constraint all act on the spatial kernel, which `kernel` gives.

    Args: As in Keras's convolutions; the padding may be "causal" too.
    """

    def create_kernels(self, sizes: Shape, channels: int) -> None:
        def initialize(shape: Shape, dtype: str) -> Tensor:
            return _hartley(self.kernel_initializer(shape, dtype=dtype))

        penalty, constraint = self.kernel_regularizer, self.kernel_constraint
        self.spectral_kernel = self.add_kernel(
            "spectral_kernel",
            (*self.window.size, channels, self.filters),
            initializer=initialize,
            regularizer=penalty and _SpatialPenalty(penalty),
            constraint=constraint and _SpatialConstraint(constraint),
            autocast=False,
        )

    @property
    def kernel(self) -> Tensor:
        return _hartley(self.spectral_kernel)

    def convolve(self, x: Tensor) -> Tensor:
        return windows.correlate(self.window, x, ops.cast(self.kernel, x.dtype))


class _SpatialPenalty(regularizers.Regularizer):
    def __init__(self, penalty: regularizers.Regularizer) -> None:
        self.penalty = penalty

    def __call__(self, spectrum: Tensor) -> Tensor:
        return self.penalty(_hartley(spectrum))


class _SpatialConstraint(constraints.Constraint):
    def __init__(self, constraint: constraints.Constraint) -> None:
        self.constraint = constraint

    def __call__(self, spectrum: Tensor) -> Tensor:
        return _hartley(self.constraint(_hartley(spectrum)))


def _hartley(kernel: Tensor) -> Tensor:
    """The transform along all but the last two axes. It is its own inverse."""
    shape = tuple(kernel.shape)
    for axis, size in enumerate(shape[:-2]):
        fourier = np.fft.fft(np.eye(size), norm="ortho")
        matrix = ops.array(fourier.real - fourier.imag, kernel.dtype)
        kernel = ops.matmul(matrix, ops.reshape(kernel, (math.prod(shape[:axis]), size, -1)))
    return ops.reshape(kernel, shape)
