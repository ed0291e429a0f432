"""Walks the graph of any Keras model, and copies it into another."""

import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

import keras

from kcnn.internals import Node, list_nodes, unwrap_sequential
from kcnn.models.architecture import OUTPUT_LAYER, Tensor

Value = TypeVar("Value")

_RESERVED = ("input", "normalise", "probabilities", "steps", "values", OUTPUT_LAYER)


def graph_of(operation: Any) -> Any:
    """The graph inside a functional or sequential model; None for any other layer."""
    inner = unwrap_sequential(operation)
    return inner if isinstance(inner, keras.Function) else None


def propagate(
    model: keras.Model, inputs: list[Value], visit: Callable[[Node, list[Value]], list[Value]]
) -> list[Value]:
    """Carries values from the inputs to the outputs, through nested models too.

    `visit` gets each node, which is one call of an operation, and a value for each of its inputs.
    """
    graph = graph_of(model)
    values = dict(zip(map(id, graph.inputs), inputs, strict=True))
    for node in list_nodes(graph):
        given = [values[id(tensor)] for tensor in node.input_tensors]
        nested = graph_of(node.operation)
        results = propagate(nested, given, visit) if nested else visit(node, given)
        values |= zip(map(id, node.outputs), results, strict=True)
    return [values[id(tensor)] for tensor in graph.outputs]


def copy_layers(
    model: keras.Model,
    x: Tensor,
    taken: Collection[str] = (),
    leave_out: Callable[[Any], bool] = lambda layer: False,
) -> tuple[Tensor, list[keras.Layer]]:
    """Applies copies of the model's layers, with their weights, to x. Returns them in order.

    Copies, unlike a nested model, are each described, logged and run on the fast operations.
    """
    copies: dict[keras.Layer, keras.Layer] = {}
    names = {*_RESERVED, *taken}

    def visit(node: Node, given: list[Tensor]) -> list[Tensor]:
        operation = node.operation
        if leave_out(operation):
            return given
        if not isinstance(operation, keras.Layer):
            copy = type(operation).from_config(operation.get_config() | {"name": None})
        elif (copy := copies.get(operation)) is None:
            config = operation.get_config() | {"name": _rename(operation, names)}
            copy = copies[operation] = type(operation).from_config(config)
        tensors = dict(zip(map(id, node.input_tensors), given, strict=True))
        arguments, options = node.fill_in(tensors)
        return keras.tree.flatten(copy(*arguments, **options))

    (y,) = propagate(model, [x], visit)
    for original, copy in copies.items():
        for weight, value in zip(copy.weights, original.weights, strict=True):
            weight.assign(value)
        if isinstance(copy, keras.layers.Normalization):
            copy.finalize_state()  # it computes with a snapshot of its weights
    return y, list(copies.values())


def _rename(layer: keras.Layer, names: set[str]) -> str:
    """Keras numbers unnamed layers through the whole process; here each model counts afresh."""
    stem = re.sub(r"_\d+$", "", layer.name)
    unnamed = stem.replace("_", "") == type(layer).__name__.lower()
    name = stem = stem if unnamed else layer.name
    number = 1
    while name in names:
        number += 1
        name = f"{stem}_{number}"
    names.add(name)
    return name
