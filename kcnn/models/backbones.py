"""Trained networks without their output layer, each with the form of input that it expects."""

import io
import random
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import keras
import numpy as np

from kcnn.errors import RecipeError, StoreError, suggest
from kcnn.models.graphs import graph_of
from kcnn.models.saved import read_model
from kcnn.runs import Run, Store

_APPLICATIONS = {name.lower(): name for name in dir(keras.applications) if name[0].isupper()}


@dataclass(frozen=True, eq=False)
class Backbone:
    model: keras.Model
    # For a network of images, colours from 0 to 255 become its input by `@ matrix + offset`.
    matrix: np.ndarray | None = None
    offset: np.ndarray | None = None


def load_backbone(name: str, weights: Path | None) -> Backbone:
    """Loaded once a process, and never changed: models get copies of its layers."""
    if weights and not weights.exists():
        raise RecipeError(f"model.weights: there is no file or folder {str(weights)!r}.")
    state = random.getstate()  # layers draw their seeds here: the first fit must equal the next
    try:
        if name.lower() in _APPLICATIONS or name.startswith("timm/"):
            return _load_named(name, weights, weights and weights.stat().st_mtime_ns)
        if weights:
            raise RecipeError(
                f"model.weights needs a keras.applications or timm/ backbone; got {name!r}."
            )
        run = _find_run(name)
        if run.id not in _runs:
            _runs.clear()
            _runs[run.id] = _load_run(run)
        return _runs[run.id]
    finally:
        random.setstate(state)


_runs: dict[str, Backbone] = {}


@lru_cache(maxsize=3)
def _load_named(name: str, weights: Path | None, modified: int | None) -> Backbone:
    if name.startswith("timm/"):
        return _load_timm(name, weights)
    return _load_application(_APPLICATIONS[name.lower()], weights)


def _load_application(name: str, weights: Path | None) -> Backbone:
    build = getattr(keras.applications, name)
    try:
        with redirect_stdout(sys.stderr):  # the download's progress bar
            model = build(include_top=False, weights=None if weights else "imagenet")
        if weights:
            model.load_weights(weights)
    except Exception as error:  # Keras raises a bare Exception for a failed download
        advice = "It must hold" if weights else "Set model.weights to a file with"
        raise RecipeError(
            f"The weights of {name} cannot be loaded. {advice} the weights of "
            f"keras.applications.{name}(include_top=False). Keras says: {error}"[:600]
        ) from error
    # Each family's preprocessing is affine, so black and the three primaries tell all of it.
    probes = np.vstack([np.zeros(3), 255 * np.eye(3)])[None, None]
    black, *primaries = sys.modules[build.__module__].preprocess_input(probes)[0, 0]
    return Backbone(model, (primaries - black) / 255, black)


def _load_timm(name: str, folder: Path | None) -> Backbone:
    try:
        import keras_hub
    except ImportError as error:
        raise RecipeError(
            f"The backbone {name} needs an extra: pip install 'kcnn[pretrained]'. ({error})"
        ) from error
    preset = str(folder) if folder else f"hf://{name}"
    try:
        with redirect_stdout(io.StringIO()):  # some converters print every weight's name
            model = keras_hub.models.Backbone.from_preset(preset)
            converter = keras_hub.layers.ImageConverter.from_preset(preset)
    except Exception as error:  # the hub's client has its own, for each way to be out of reach
        raise RecipeError(
            f"{name} cannot be loaded from {folder or 'Hugging Face'}. model.weights may name a "
            f"folder with its config.json and model.safetensors. keras-hub says: {error}"[:600]
        ) from error
    return Backbone(model, np.diag(converter.scale), np.array(converter.offset))


def _find_run(name: str) -> Run:
    try:
        return Store.open().find_model(name)
    except StoreError as error:
        hint = suggest(name.upper(), map(str.upper, _APPLICATIONS)).partition("Did you mean ")[2]
        example = _APPLICATIONS.get(hint.strip("'?").lower(), "VGG16")
        raise RecipeError(
            f"model.backbone is a keras.applications name such as {example}, a name such as "
            f"timm/resnet18.a1_in1k, or a run. {error}"
        ) from None


def _load_run(run: Run) -> Backbone:
    model = read_model(run)
    model = next(filter(graph_of, model.layers), model)  # inside test-time augmentation
    dense = [layer for layer in model.layers if isinstance(layer, keras.layers.Dense)]
    if not dense or not any(
        layer.weights for layer in model.layers[: model.layers.index(dense[-1])]
    ):
        raise RecipeError(f"Run {run.name} has no layers below an output layer to transfer.")
    model = keras.Model(model.input, dense[-1].input)
    reading, channels = run.json("data.json")["reading"], model.input_shape[-1]
    if not reading.get("white") or reading["kind"] != "image":
        return Backbone(model)
    return Backbone(model, np.eye(channels) * reading["white"] / 255, np.zeros(channels))
