"""LiteRT files, of its built-in operations alone, in float32 or with int8 inside."""

import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcnn import layers
from kcnn.serving.folding import fold
from kcnn.serving.tracing import FOURIER, INPUT, OUTPUT, ExportError, save_graph, trace

# LiteRT has no 3-D pooling. kcnn's own pools one axis after another.
_BY_AXES = {
    keras.layers.MaxPooling3D: layers.MaxPooling,
    keras.layers.AveragePooling3D: layers.AveragePooling,
}
_DILATED = (keras.layers.Conv3D, layers.TiledConv, layers.MLPConv, layers.SpectralConv)
_MOST_UNROLLED = 512
_WEIGHTED = ("CONV_2D", "CONV_3D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")


def write(model: keras.Model, path: Path) -> None:
    with _open_converter(model) as converter:
        path.write_bytes(converter.convert())


def quantise(model: keras.Model, path: Path, samples: np.ndarray) -> None:
    """Replaces the float32 file at `path`. `samples` show what range each value takes."""

    def feed() -> Iterator[list[np.ndarray]]:
        return ([sample[None]] for sample in samples)

    options = tf.lite.experimental.QuantizationDebugOptions(denylisted_nodes=_list_ends(path))
    with _open_converter(model) as converter:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = feed
        # The only public way to leave some operations out.
        debugger = tf.lite.experimental.QuantizationDebugger(
            converter=converter, debug_dataset=feed, debug_options=options
        )
        path.write_bytes(debugger.get_nondebug_quantized_model())


def _list_ends(path: Path) -> list[str]:
    """The results of what comes before the first weights, or after the last. They stay float32:
    256 levels would lose a small channel beside a large one, and every small probability."""
    from ai_edge_litert.tools import flatbuffer_utils

    model: Any = flatbuffer_utils.read_model(str(path))
    graph = model.subgraphs[0]
    weighted = [
        step
        for step in graph.operators
        if flatbuffer_utils.opcode_to_name(model, step.opcodeIndex) in _WEIGHTED
    ]
    after = {tensor for step in weighted for tensor in step.outputs}
    before = set(after)
    for step in graph.operators:
        if not after.isdisjoint(step.inputs):
            after.update(step.outputs)
    for step in reversed(graph.operators):
        if not before.isdisjoint(step.outputs):
            before.update(step.inputs)
    results = {tensor for step in graph.operators for tensor in step.outputs}
    return [graph.tensors[tensor].name.decode() for tensor in results - (after & before)]


@contextmanager
def _open_converter(model: keras.Model) -> Iterator[Any]:
    with tempfile.TemporaryDirectory(prefix="kcnn-") as folder:
        save_graph(trace(fold(model, _substitute), FOURIER), Path(folder))
        try:
            yield tf.lite.TFLiteConverter.from_saved_model(folder)
        except Exception as error:  # its message holds the whole graph
            if missing := re.search(r"(?:TF Select|Custom) ops: (.+)", str(error)):
                raise ExportError(f"LiteRT has no built-in {missing[1].strip()}") from error
            raise


def _substitute(layer: Any) -> Any:
    if stand_in := _BY_AXES.get(type(layer)):
        return stand_in.from_config(layer.get_config())
    if type(layer) in _DILATED and len(layer.kernel_size) == 3 and max(layer.dilation_rate) > 1:
        return _spread_kernel(layer)
    if isinstance(layer, keras.layers.RNN | keras.layers.Bidirectional):
        return _unroll(layer)
    return layer


def _unroll(layer: Any) -> keras.Layer:
    """LiteRT's loops need a fixed batch size."""
    shape = layer.input.shape
    if shape[1] > _MOST_UNROLLED:
        raise ExportError(
            f"layer {layer.name} ({type(layer).__name__}) would be unrolled over {shape[1]:,} "
            f"steps, and the limit is {_MOST_UNROLLED}; ONNX has none"
        )
    config = layer.get_config()
    directions = [config[key]["config"] for key in ("layer", "backward_layer") if key in config]
    for each in directions or [config]:
        each["unroll"] = True
    twin = type(layer).from_config(config)
    twin.build(shape)
    twin.set_weights(layer.get_weights())
    return twin


def _spread_kernel(layer: Any) -> keras.Layer:
    """Zeros between a 3-D kernel's cells, in place of a dilation that the converter cannot do."""
    kernel, rates = np.asarray(layer.kernel), layer.dilation_rate
    spans = [(size - 1) * rate + 1 for size, rate in zip(layer.kernel_size, rates, strict=True)]
    spread = np.zeros((*kernel.shape[:-5], *spans, *kernel.shape[-2:]), kernel.dtype)
    spread[..., :: rates[0], :: rates[1], :: rates[2], :, :] = kernel
    changes = {"kernel_size": spans, "dilation_rate": 1, "kernel_initializer": "zeros"}
    config = layer.get_config() | changes
    if type(layer) is layers.SpectralConv:  # whose weight is not the kernel
        twin, spread = layers.TiledConv(tile_size=1, **config), spread[None, None, None]
    else:
        twin = type(layer).from_config(config)
    twin.build(layer.input.shape)
    twin.set_weights([spread, *layer.get_weights()[1:]])
    return twin


def open_runner(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    from ai_edge_litert.interpreter import Interpreter

    run = Interpreter(model_content=path.read_bytes()).get_signature_runner()
    return lambda x: run(**{INPUT: x})[OUTPUT]
