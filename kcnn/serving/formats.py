"""The formats that a model exports to: how each is written, and how it is run."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcnn.serving import litert
from kcnn.serving.folding import fold
from kcnn.serving.tracing import FOURIER, INPUT, OUTPUT, ExportError, save_graph, trace

Runner = Callable[[np.ndarray], np.ndarray]

_OPSET = 17


@dataclass(frozen=True)
class Format:
    title: str
    suffix: str  # none for a folder
    write: Callable[[keras.Model, Path], object]
    open: Callable[[Path], Runner]
    modules: tuple[str, ...] = ()  # from the export extra


def _write_saved_model(model: keras.Model, path: Path) -> None:
    save_graph(trace(fold(model)), path)


def _open_saved_model(path: Path) -> Runner:
    loaded = tf.saved_model.load(str(path))
    return lambda x: loaded.signatures["serving_default"](**{INPUT: x})[OUTPUT].numpy()


def _open_keras(path: Path) -> Runner:
    model = keras.saving.load_model(path, compile=False)
    return lambda x: np.asarray(model(x, training=False))


def _write_onnx(model: keras.Model, path: Path) -> None:
    import tf2onnx

    function = trace(fold(model), FOURIER)
    handlers: dict[str, Any] = {"Erfc": (_convert_erfc, [])}
    converted, _ = tf2onnx.convert.from_function(
        function, function.input_signature, _OPSET, custom_op_handlers=handlers
    )
    _refuse_unconverted(converted.graph)
    for end in *converted.graph.input, *converted.graph.output:
        end.type.tensor_type.shape.dim[0].dim_param = "batch"
    path.write_bytes(converted.SerializeToString())


def _convert_erfc(graph: Any, node: Any, name: str, arguments: Any) -> None:
    """GELU uses erfc, and ONNX has only erf."""
    one = graph.make_const(f"{name}/one", np.float32(1))
    erf = graph.make_node("Erf", node.input, op_name_scope=name)
    node.type = "Sub"
    graph.replace_inputs(node, [*one.output, *erf.output])


def _refuse_unconverted(graph: Any) -> None:
    """tf2onnx copies an operation that it does not know, and reports success."""
    import onnx

    for node in graph.node:
        if not onnx.defs.has(node.op_type, node.domain):
            raise ExportError(f"ONNX has no {node.op_type}, which {node.name} needs")


def _open_onnx(path: Path) -> Runner:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it is on by default
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return lambda x: session.run([OUTPUT], {INPUT: x})[0]


FORMATS: Mapping[str, Format] = {
    # Left unfolded: this is the format to go on training from.
    "keras": Format("Keras", ".keras", keras.saving.save_model, _open_keras),
    "savedmodel": Format("SavedModel", "", _write_saved_model, _open_saved_model),
    "onnx": Format("ONNX", ".onnx", _write_onnx, _open_onnx, ("tf2onnx", "onnxruntime")),
    "litert": Format("LiteRT", ".tflite", litert.write, litert.open_runner, ("ai_edge_litert",)),
}
