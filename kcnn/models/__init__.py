"""Architectures, and the Keras models that they make of a data set."""

from kcnn.models.architecture import Architecture, Extractor
from kcnn.models.assembly import build_model
from kcnn.models.baselines import DBN, GRU, LSTM, MLP, Linear
from kcnn.models.blocks import Convolutional
from kcnn.models.classics import VGG, AlexNet, LeNet, NetworkInNetwork, ZFNet
from kcnn.models.convnet import ConvNet
from kcnn.models.custom import Custom
from kcnn.models.inception import GoogLeNet, InceptionTime
from kcnn.models.neighbours import NearestNeighbours
from kcnn.models.pretrained import Pretrained
from kcnn.models.resnet import ResNet
from kcnn.models.series import FCN, TCN

__all__ = [
    "DBN",
    "FCN",
    "GRU",
    "LSTM",
    "MLP",
    "TCN",
    "VGG",
    "AlexNet",
    "Architecture",
    "ConvNet",
    "Convolutional",
    "Custom",
    "Extractor",
    "GoogLeNet",
    "InceptionTime",
    "LeNet",
    "Linear",
    "NearestNeighbours",
    "NetworkInNetwork",
    "Pretrained",
    "ResNet",
    "ZFNet",
    "build_model",
]
