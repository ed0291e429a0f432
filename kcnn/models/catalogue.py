"""From a word, a function or stored options to an architecture."""

from collections.abc import Mapping
from typing import Annotated, Any

import keras
from pydantic import PlainSerializer, PlainValidator

from kcnn.config.code import find_imported
from kcnn.errors import suggest
from kcnn.models.architecture import Architecture
from kcnn.models.baselines import DBN, GRU, LSTM, MLP, Linear
from kcnn.models.classics import VGG, AlexNet, LeNet, NetworkInNetwork, ZFNet
from kcnn.models.convnet import ConvNet
from kcnn.models.custom import Custom, Unimported
from kcnn.models.inception import GoogLeNet, InceptionTime
from kcnn.models.neighbours import NearestNeighbours
from kcnn.models.pretrained import Pretrained
from kcnn.models.resnet import ResNet
from kcnn.models.series import FCN, TCN

ARCHITECTURES: Mapping[str, type[Architecture]] = {
    architecture.model_fields["kind"].default: architecture
    for architecture in (
        *(ConvNet, NearestNeighbours, Linear, MLP, DBN, LSTM, GRU),
        *(LeNet, AlexNet, ZFNet, VGG, NetworkInNetwork, GoogLeNet, ResNet),
        *(TCN, FCN, InceptionTime, Pretrained),
    )
}


def read_architecture(value: Any) -> Architecture:
    """Imports nothing: the path of code that is not imported yet stays text."""
    if isinstance(value, Architecture):
        return value
    if isinstance(value, keras.Model):
        raise ValueError(
            "each seed and trial needs a model of its own. Give a function (shape, outputs) that "
            "returns one."
        )
    if _is_subclass(value):
        return value.model_validate({})
    if isinstance(value, Mapping):
        return _read_fields(dict(value))
    if isinstance(value, str) and (":" not in value or _is_subclass(find_imported(value))):
        return _read_fields({"kind": value})
    if callable(value) or isinstance(value, str):
        return Custom.model_validate({"function": value})
    raise ValueError(f"expected a name, an architecture or a function; got {value!r:.80}.")


def _read_fields(fields: dict[str, Any]) -> Architecture:
    kind = str(fields.pop("kind", "convnet"))
    kinds: dict[str, type[Architecture]] = {**ARCHITECTURES, "custom": Custom}
    if known := kinds.get(kind.lower()):
        return known.model_validate(fields)
    if ":" not in kind:
        raise ValueError(f"unknown model {kind!r}. {suggest(kind, ARCHITECTURES)}")
    if _is_subclass(found := find_imported(kind)):
        return found.model_validate(fields)
    return Unimported(stored={"kind": kind, **fields})


def _is_subclass(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Architecture)


# A field typed as the base class would drop a subclass's options when it is stored.
AnyArchitecture = Annotated[
    Architecture,
    PlainValidator(read_architecture),
    PlainSerializer(lambda architecture, info: architecture.model_dump(mode=info.mode)),
]
