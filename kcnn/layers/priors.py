"""Initializers that start a convolution from known kernels; freeze the layer to keep them.

Each makes a kernel of shape (*window, channels, filters), for 1 to 3 spatial axes.
"""

import itertools
import math
from typing import Any

import keras
import numpy as np
from keras import ops
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from kcnn.layers.arguments import LayerError, is_number, require
from kcnn.layers.base import register
from kcnn.layers.geometry import Tensor


class Prior(keras.initializers.Initializer):
    """A kernel computed in NumPy."""

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        raise NotImplementedError

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> Tensor:
        rule = f"(*window, channels, filters) with 1 to 3 window axes for {type(self).__name__}"
        require(3 <= len(shape) <= 5, "shape", rule, shape)
        kernel = np.ascontiguousarray(self.kernel(tuple(shape[:-2]), *shape[-2:]), "float32")
        return ops.convert_to_tensor(kernel, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {}


def _deal(patterns: ArrayLike, channels: int, filters: int) -> np.ndarray:
    """Filter f applies pattern f // channels to channel f % channels; patterns start over."""
    bank, index = np.asarray(patterns), np.arange(filters)
    kernel = np.zeros((*bank.shape[1:], channels, filters))
    kernel[..., index % channels, index] = np.moveaxis(bank[index // channels % len(bank)], 0, -1)
    return kernel


def _offsets(window: tuple[int, ...]) -> np.ndarray:
    """Each cell's offset from the middle of the window, shaped (*window, rank)."""
    return np.moveaxis(np.indices(window), 0, -1) - (np.array(window) - 1) / 2


def _directions(window: tuple[int, ...]) -> np.ndarray:
    """Unit vectors along the axes and then the diagonals, one of each opposite pair."""
    steps = itertools.product(*[(0, 1, -1) if size > 1 else (0,) for size in window])
    forward = sorted((s for s in steps if s > (0,) * len(s)), key=np.count_nonzero)
    require(bool(forward), "kernel_size", "2 or more along some axis to have a direction", window)
    return np.array(forward) / np.linalg.norm(forward, axis=1, keepdims=True)


def _impulses(window: tuple[int, ...]) -> np.ndarray:
    """One kernel for each cell, nearest first to the cell that "same" padding aligns."""
    cells = np.indices(window).reshape(len(window), -1).T
    distance = np.square(cells - (np.array(window) - 1) // 2).sum(axis=1)
    return np.eye(len(cells))[np.argsort(distance, kind="stable")].reshape(-1, *window)


@register
class GivenKernel(Prior):
    """Your own kernel.

    Args:
        values: The whole kernel, or one window, which filter f applies to channel f % channels.
        flip: Reverse the spatial axes, which turns Keras's cross-correlation into a convolution.
    """

    def __init__(self, values: ArrayLike, flip: bool = False) -> None:
        self.values = np.asarray(values, "float32")
        require(bool(np.isfinite(self.values).all()), "values", "finite", values)
        self.flip = flip

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        whole, shape = (*window, channels, filters), self.values.shape
        require(shape in (window, whole), "values.shape", f"{window} or {whole}", shape)
        kernel = self.values if shape == whole else _deal([self.values], channels, filters)
        return np.flip(kernel, tuple(range(len(window)))) if self.flip else kernel

    def get_config(self) -> dict[str, Any]:
        return {"values": self.values.tolist(), "flip": self.flip}


@register
class Identity(Prior):
    """Filter f copies channel f % channels, under "same" padding."""

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        return _deal(_impulses(window)[:1], channels, filters)


@register
class Shifts(Prior):
    """Each filter copies one channel from one cell of the window: the middle, then outwards."""

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        return _deal(_impulses(window), channels, filters)


@register
class Edges(Prior):
    """Smoothed derivatives of unit norm, Sobel's at 3×3: the axes, the diagonals, their negatives.

    Filter f applies detector f // channels to channel f % channels.
    """

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        smooth = math.prod(
            np.ix_(*[[float(math.comb(k - 1, i)) for i in range(k)] for k in window])
        )
        slopes = [smooth * (_offsets(window) @ direction) for direction in _directions(window)]
        edges = np.array([slope / np.linalg.norm(slope) for slope in slopes])
        return _deal(np.concatenate([edges, -edges]), channels, filters)


@register
class Gabor(Prior):
    """Waves under a Gaussian, of zero mean and unit norm, in pairs of even and odd phase.

    Filter f applies wave f // channels to channel f % channels. The waves run through the axes and
    diagonals at each of as many wavelengths as the filters allow, from the window's width down.
    """

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        fits = all(size == 1 or size >= 3 for size in window)
        require(fits, "kernel_size", "1, or at least 3, along each axis to hold a wave", window)
        offsets, directions = _offsets(window), _directions(window)
        envelope = np.exp(-0.5 * np.square(offsets / (np.array(window) / 4)).sum(axis=-1))
        scales = math.ceil(filters / (2 * channels * len(directions)))
        # Two cells, the limit, would leave no odd phase.
        wavelengths = np.geomspace(max(window), 2, scales, endpoint=False)
        waves = []
        for length, direction, phase in itertools.product(
            wavelengths, directions, (np.cos, np.sin)
        ):
            wave = phase(2 * np.pi * (offsets @ direction) / length)
            wave = envelope * (wave - np.average(wave, weights=envelope))
            waves.append(wave / np.linalg.norm(wave))
        return _deal(waves, channels, filters)


@register
class Whitening(Prior):
    """Filters that make the patches of your data uncorrelated and of unit size (Jordan 2024).

    They are the eigenvectors of the patches' second moments, strongest first, each divided by the
    root of its eigenvalue. Their negatives follow, so that a ReLU loses nothing: that takes
    2 × window cells × channels filters, and fewer filters drop the weakest directions.

    Args:
        samples: What the layer will see, channels last: centred data. A config holds the kernel
            that they gave, and not the samples.
        epsilon: Added to each eigenvalue, to limit the gain of directions that hold only noise.
    """

    _PATCHES = 100_000

    def __init__(self, samples: ArrayLike, epsilon: float = 5e-4) -> None:
        require(is_number(epsilon) and epsilon > 0, "epsilon", "a positive number", epsilon)
        self.samples = np.asarray(samples)
        self.epsilon = epsilon
        self._fitted: np.ndarray | None = None

    def kernel(self, window: tuple[int, ...], channels: int, filters: int) -> np.ndarray:
        directions = math.prod(window) * channels
        rule = f"at most {2 * directions}, twice the window's cells times the channels"
        require(filters <= 2 * directions, "filters", rule, filters)
        patches = self._patches(self.samples, window, channels)
        values, vectors = np.linalg.eigh(patches.T @ patches / len(patches))
        scaled = (vectors / np.sqrt(values.clip(0) + self.epsilon))[:, ::-1]
        kept = scaled[:, : math.ceil(filters / 2)]
        self._fitted = np.hstack([kept, -kept])[:, :filters].reshape(*window, channels, filters)
        return self._fitted

    def _patches(self, samples: np.ndarray, window: tuple[int, ...], channels: int) -> np.ndarray:
        """Every patch as a row, or a fixed random choice of them where there are many."""
        shape, least = samples.shape, (1, *window, channels)
        fits = (
            len(shape) == len(least)
            and shape[-1] == channels
            and min(np.subtract(shape, least)) >= 0
        )
        require(fits, "samples.shape", f"at least {least}, with {channels} channels", shape)
        views = sliding_window_view(samples, least)
        places = views.shape[: len(least)]
        count = math.prod(places)
        chosen = np.random.default_rng(0).choice(count, min(count, self._PATCHES), replace=False)
        patches = views[np.unravel_index(np.sort(chosen), places)].reshape(len(chosen), -1)
        require(bool(np.isfinite(patches).all()), "samples", "finite", "NaN or infinity")
        return patches.astype("float64")

    def get_config(self) -> dict[str, Any]:
        return {"values": None if self._fitted is None else self._fitted.tolist()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> GivenKernel:
        if config["values"] is None:
            raise LayerError(
                "A layer that starts from Whitening must be built before it is saved or copied, "
                "since its config leaves the samples out. Received: the config of an unbuilt one"
            )
        return GivenKernel(config["values"])
