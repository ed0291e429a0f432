"""Every private name of Keras, TensorFlow and KerasTuner that kcnn uses.

Each stands in for a public call that does not exist, and `tests/test_internals.py` says which one
a new release has changed. MLflow's are in `runs/internals.py`.
"""

import importlib.util
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    import keras


class Node(NamedTuple):
    """One call of an operation in a graph. A layer that is used twice has two."""

    operation: Any
    input_tensors: Sequence[Any]
    outputs: Sequence[Any]
    # From values by the `id` of each input tensor, to the call's arguments and keywords.
    fill_in: Callable[[dict[int, Any]], tuple[Any, dict[str, Any]]]


def list_nodes(graph: "keras.Function") -> Iterator[Node]:
    """Each after those that feed it."""
    for _, nodes in sorted(graph._nodes_by_depth.items(), reverse=True):
        for node in nodes:
            if not node.is_input:
                yield Node(node.operation, node.input_tensors, node.outputs, node.arguments.fill_in)


def run_graph(graph: "keras.Function", x: Any, substitute: Callable[[Any], Any]) -> Any:
    """The graph's outputs, with `substitute(operation)` called in place of each operation."""
    return graph._run_through_graph(x, operation_fn=substitute)


def unwrap_sequential(operation: Any) -> Any:
    """The functional model inside a built sequential one; anything else as it is."""
    return getattr(operation, "_functional", operation)


def list_layers(layer: "keras.Layer") -> list["keras.Layer"]:
    """A layer or model, and each layer in it. Keras's `layers` stops at a model's first level."""
    return list(layer._flatten_layers())


def is_taped(tensors: Sequence[Any]) -> bool:
    """Whether one of TensorFlow's gradient tapes is watching any of these."""
    from tensorflow.python.eager import record

    return record.should_record_backprop(list(tensors))


def name_public_module(code: Any) -> str:
    """Where to import a class or function from. Keras defines its callbacks under `keras.src`."""
    module: str = code.__module__
    return "keras.callbacks" if module.startswith("keras.src.callbacks") else module


def spare_tensorboard(tuner: Any) -> None:
    """KerasTuner imports it for each trial, wanted or not, and nothing installs it."""
    if not importlib.util.find_spec("tensorboard"):
        tuner._configure_tensorboard_dir = lambda *arguments: None
