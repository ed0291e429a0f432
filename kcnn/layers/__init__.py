"""Pooling, convolution and activation layers for any Keras model, in 1-D, 2-D and 3-D."""

from kcnn.layers.activations import RandomizedReLU
from kcnn.layers.convolution import MLPConv, SeparableConv, SpectralConv
from kcnn.layers.fusion import plain_ops
from kcnn.layers.mixed import MixedPooling
from kcnn.layers.pooling import AveragePooling, BlurPooling, MaxPooling, Subsampling, SumPooling
from kcnn.layers.priors import Edges, Gabor, GivenKernel, Identity, Shifts, Whitening
from kcnn.layers.spectral import SpectralPooling
from kcnn.layers.stochastic import StochasticPooling
from kcnn.layers.tiled import LocallyConnected, TiledConv

__all__ = [
    "AveragePooling",
    "BlurPooling",
    "Edges",
    "Gabor",
    "GivenKernel",
    "Identity",
    "LocallyConnected",
    "MLPConv",
    "MaxPooling",
    "MixedPooling",
    "RandomizedReLU",
    "SeparableConv",
    "Shifts",
    "SpectralConv",
    "SpectralPooling",
    "StochasticPooling",
    "Subsampling",
    "SumPooling",
    "TiledConv",
    "Whitening",
    "plain_ops",
]
