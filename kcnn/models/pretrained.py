"""Transfer learning: a trained backbone under a new output layer."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import keras
import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from kcnn.data import Dataset
from kcnn.errors import RecipeError
from kcnn.internals import list_layers
from kcnn.models.architecture import Extractor, Stage, Tensor
from kcnn.models.backbones import Backbone, load_backbone
from kcnn.models.baselines import Linear
from kcnn.models.blocks import naming, rank_of
from kcnn.models.graphs import copy_layers
from kcnn.models.scales import survey

FEATURE_SCALE = "feature_scale"  # the frozen layer that standardises the backbone's features

_LEAST_SIDE = 128  # ImageNet's features are poor on less
_OWN_LAYERS = ("colours", "resize", "head", "dropout", FEATURE_SCALE)
_LEVELS = 3  # the last maps are the most particular to ImageNet, so earlier ones add much
_RATE_FACTOR = 0.1
_LUMA = np.array([[0.299], [0.587], [0.114]])


def _name_run(value: Any) -> Any:
    return getattr(value, "run_id", None) or getattr(value, "id", value)


class Pretrained(Extractor):
    """`backbone` is a keras.applications name, a timm model on Hugging Face, or an earlier run."""

    usual_training: ClassVar[Mapping[str, Any]] = {
        "epochs": 20,
        "batch_size": 32,
        "learning_rate": 1e-3,
    }

    kind: Literal["pretrained"] = "pretrained"
    backbone: Annotated[str, BeforeValidator(_name_run)] = Field(
        "timm/resnet18.a1_in1k", min_length=1, kw_only=False
    )
    # In place of a download: a Keras weights file, or a folder with a timm model's files.
    weights: Annotated[Path, AfterValidator(lambda it: it.expanduser().resolve())] | None = None
    size: int | None = Field(default=None, ge=8, le=4096)  # the side that images are resized to
    # How many of the backbone's last resolutions the output layer reads; None is 3.
    levels: int | None = Field(default=None, ge=1, le=10)
    # The share of its layers to fine-tune, from the top.
    unfreeze: float = Field(default=0.0, ge=0, le=1)
    rate_factor: float = Field(default=_RATE_FACTOR, gt=0, le=1)  # lowers the rate for fine-tuning

    @model_validator(mode="after")
    def _check_rate(self) -> Self:
        if self.rate_factor != _RATE_FACTOR and not self.unfreeze:
            raise ValueError("rate_factor has no effect without unfreeze.")
        return self

    def stages(self) -> list[str | Stage]:
        return ["head"]

    def head(self) -> Linear:
        """What sits on the backbone's features."""
        return Linear(dropout=self.dropout, l1=self.l1, l2=self.l2)

    def load(self) -> Backbone:
        return load_backbone(self.backbone, self.weights)

    def structure(self) -> dict[str, Any]:
        modified = self.weights.stat().st_mtime_ns if self.weights and self.weights.exists() else 0
        return super().structure() | {"rate_factor": None, "modified": modified}

    def predict(self, x: Tensor, units: int, dataset: Dataset) -> Tensor:
        if dataset.task == "forecast":
            raise RecipeError("model=pretrained classifies or regresses; it does not forecast.")
        return self.read_out(self.extract(self._adapt(x, dataset), np.empty(0)), units)

    def extract(self, x: Tensor, examples: np.ndarray) -> Tensor:
        """From input in the backbone's own form."""
        with naming(self.backbone, x):
            x, copies = copy_layers(self.load().model, x, _OWN_LAYERS, leave_out=_drops)
        self._freeze(copies)
        if rank_of(x):
            x = _average_levels(x, copies, self.levels or _LEVELS)
        elif self.levels:
            raise RecipeError("model.levels has no effect: a run gives the features that it used.")
        return keras.layers.BatchNormalization(
            center=False, scale=False, trainable=False, name=FEATURE_SCALE
        )(x)

    def _freeze(self, copies: list[keras.Layer]) -> None:
        parts = [part for copy in copies for part in list_layers(copy)]
        learning = [
            copy for copy in copies if copy.weights and not isinstance(copy, _NORMALISATIONS)
        ]
        thawed = learning[len(learning) - math.ceil(self.unfreeze * len(learning)) :]
        for copy in copies:
            copy.trainable = copy in thawed
        # A few new samples would spoil the statistics that the backbone's weights rely on.
        for part in parts:
            if isinstance(part, _NORMALISATIONS):
                part.trainable = False
        for weight in (weight for layer in thawed for weight in layer.trainable_weights):
            weight.regularizer = self.regularizer() if "kernel" in weight.name else None

    def _adapt(self, x: Tensor, dataset: Dataset) -> Tensor:
        """From this data's normalised values to the backbone's colours and size."""
        backbone, scale = self.load(), survey(dataset.train).inputs
        *fixed, channels = backbone.model.input_shape[1:]
        if self.size and None not in fixed:
            raise RecipeError(f"model.size has no effect: {self.backbone} has its own input size.")
        if backbone.matrix is None:
            if x.shape[1:] != (*fixed, channels):
                raise RecipeError(
                    f"The backbone {self.backbone} takes samples of shape {(*fixed, channels)}; "
                    f"these are {x.shape[1:]}."
                )
            raw = keras.layers.Rescaling(
                scale.deviation.tolist(), scale.mean.tolist(), name="colours"
            )
            return raw(x)
        if rank_of(x) != 2 or x.shape[-1] not in (1, 3, channels):
            raise RecipeError(
                f"The backbone {self.backbone} takes grey or colour images; these samples are "
                f"{x.shape[1:]}." + (" Set data.channels=3." if rank_of(x) == 2 else "")
            )
        x = _recolour(x, backbone, dataset)
        side = math.sqrt(x.shape[1] * x.shape[2])
        zoom = (self.size or max(side, _LEAST_SIDE)) / side
        sizes = [own or round(size * zoom) for own, size in zip(fixed, x.shape[1:3], strict=True)]
        return x if sizes == [*x.shape[1:3]] else keras.layers.Resizing(*sizes, name="resize")(x)


_NORMALISATIONS = (keras.layers.BatchNormalization, keras.layers.Normalization)


def _drops(layer: Any) -> bool:
    return isinstance(layer, keras.layers.Dropout)


def _average_levels(last: Tensor, copies: list[keras.Layer], count: int) -> Tensor:
    """Each channel's mean in the last map, and in each quarter of the last at finer resolutions,
    whose features are too local to tell the class without their place."""
    maps = {}
    for layer in copies:
        shape = layer.output.shape
        if len(shape) == 4 and not isinstance(layer, keras.layers.ZeroPadding2D):
            level = round(math.log2(shape[1] / last.shape[1]))
            maps[level] = layer.output
    means = [keras.layers.GlobalAveragePooling2D(name="head_level1")(last)]
    for level in (level for level in range(1, count) if level in maps):
        name, halves = f"head_level{level + 1}", [-(-size // 2) for size in maps[level].shape[1:3]]
        quarters = keras.layers.AveragePooling2D(halves, padding="same", name=f"{name}_pool")
        means.append(keras.layers.Flatten(name=name)(quarters(maps[level])))
    return keras.layers.Concatenate(name="head")(means) if len(means) > 1 else means[0]


def _recolour(x: Tensor, backbone: Backbone, dataset: Dataset) -> Tensor:
    """Undoing our normalisation, mixing channels and applying the backbone's are one affine map."""
    assert backbone.matrix is not None
    found, own, wanted = survey(dataset.train), x.shape[-1], len(backbone.matrix)
    mean, deviation = found.inputs.mean, found.inputs.deviation
    black, white = 0, dataset.reading.get("white")
    if not white:  # a spectrogram, say: its range becomes black to white
        black, white = np.percentile(found.examples * deviation + mean, (0.1, 99.9))
    mixing = np.eye(own) if own == wanted else np.ones((1, wanted)) if own == 1 else _LUMA
    to_backbone = 255 / ((white - black) or 1) * mixing @ backbone.matrix
    layer = keras.layers.Conv2D(wanted, 1, trainable=False, name="colours")
    y = layer(x)
    kernel, bias = deviation[:, None] * to_backbone, (mean - black) @ to_backbone + backbone.offset
    layer.set_weights([kernel[None, None], bias])
    return y
