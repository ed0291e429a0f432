"""Architectures, and the Keras models that they make of a data set."""

from kcnn.models.architecture import Architecture
from kcnn.models.assembly import build_model
from kcnn.models.convnet import ConvNet

__all__ = ["Architecture", "ConvNet", "build_model"]
