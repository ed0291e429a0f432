"""A model as a TensorFlow graph of plain operations, which every converter starts from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from kcnn.errors import KcnnError
from kcnn.internals import list_layers
from kcnn.layers import plain_ops

INPUT, OUTPUT = "input", "output"

_PYTHON = {"PyFunc": "calls back into Python, which only this process could do"}
# The converters report success on these, and write files that cannot run.
FOURIER = {"FFT": "needs a Fourier transform at this length, which only SavedModel and Keras have"}


class ExportError(KcnnError):
    """A model cannot be written in a format, or what was written does not give its answers."""


def trace(model: keras.Model, lacking: Mapping[str, str] | None = None) -> Any:
    """A function from a batch of any size to `{"output": ...}`.

    `lacking` gives the cause for refusing each operation whose type holds one of its keys.
    """
    specification = tf.TensorSpec((None, *model.input_shape[1:]), tf.float32, INPUT)
    function = tf.function(
        lambda x: {OUTPUT: model(x, training=False)}, [specification], autograph=False
    )
    with plain_ops():
        graph = function.get_concrete_function().graph.as_graph_def()
    for node in [*graph.node, *(n for inner in graph.library.function for n in inner.node_def)]:
        for word, cause in {**_PYTHON, **(lacking or {})}.items():
            if word in node.op:
                raise ExportError(f"{_find_layer(model, node.name)} {cause}")
    return function


def _find_layer(model: keras.Model, operation: str) -> str:
    scopes = {name for scope in operation.split("/") for name in (scope, scope.rpartition("_")[0])}
    found = [layer for layer in list_layers(model) if layer.name in scopes]
    return f"layer {found[-1].name} ({type(found[-1]).__name__})" if found else "a layer"


def save_graph(function: Any, folder: Path) -> None:
    """Writes a SavedModel, with `function` as its one signature."""
    module = tf.Module()
    module.weights = list(function.get_concrete_function().variables)
    with plain_ops():
        tf.saved_model.save(module, str(folder), function.get_concrete_function())
