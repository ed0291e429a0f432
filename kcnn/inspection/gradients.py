"""How much of the loss's gradient reaches each layer."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf

from kcnn.inspection.charts import BLUE, RED, Chart, name_rows, show_logarithm, styled
from kcnn.inspection.curves import read_curves
from kcnn.inspection.outputs import holds_classes, read_classes, read_values
from kcnn.inspection.probe import (
    NotApplicableError,
    Probe,
    as_array,
    list_leaves,
    thin,
)
from kcnn.models.anatomy import list_kernels
from kcnn.training.gradients import NORM_PREFIX, diagnose_gradients

_MOST_LAYERS = 20


def _learns_kernel(layer: keras.Layer) -> bool:
    return layer.trainable and any(kernel.trainable for kernel in list_kernels(layer))


def measure_gradient_norms(model: keras.Model, x: Any, y: Any) -> dict[str, float]:
    """For each layer with a trainable kernel, input first, on one batch at inference.

    The loss is cross-entropy for classes, and the squared error for quantities.
    """
    probe = Probe(model, x)
    outputs = as_array(probe.output)
    if holds_classes(y):
        y, probabilities = read_classes(y, outputs)
        errors = (probabilities - np.eye(probabilities.shape[1])[y])[:, -outputs.shape[1] :]
        errors, source = errors / len(y), probe.scores
    else:
        actual, predicted = read_values(y, outputs)
        errors, source = (
            2 * (predicted - actual).reshape(outputs.shape) / outputs.size,
            probe.output,
        )
    layers = dict.fromkeys(call.layer for call in probe.calls if _learns_kernel(call.layer))
    weights = [[weight.value for weight in layer.trainable_weights] for layer in layers]
    if not weights:
        raise NotApplicableError("The model has no trainable kernel.")
    gradients = probe.tape.gradient(source, weights, tf.cast(errors, source.dtype), "zero")
    norms = (float(tf.linalg.global_norm(each)) for each in gradients)
    return {layer.name: norm for layer, norm in zip(layers, norms, strict=True)}


@styled()
def plot_gradient_norms(
    model: keras.Model, x: Any = None, y: Any = None, *, history: Any = None
) -> Chart:
    """As measured now on `x` and `y`, or as a kcnn run's `history` recorded them in training."""
    if history is None:
        epochs = [measure_gradient_norms(model, x, y)]
        lines = {"now": epochs[0]}
    else:
        curves = read_curves(history)
        names = [layer.name for layer in list_leaves(model) if _learns_kernel(layer)]
        recorded = {
            name: curves[NORM_PREFIX + name] for name in names if NORM_PREFIX + name in curves
        }
        epochs = [
            dict(zip(recorded, row, strict=True)) for row in zip(*recorded.values(), strict=True)
        ]
        lines = {f"epoch {n}": epochs[n - 1] for n in (1, len(epochs)) if epochs}
    positive = [norm for norms in lines.values() for norm in norms.values() if 0 < norm < np.inf]
    if not positive:
        raise NotApplicableError("No gradient reaches a kernel.")
    shown = thin(list(epochs[0]), _MOST_LAYERS)
    chart = Chart("Gradient norms by depth", 1 + min(0.25, 3.2 / len(shown)) * len(shown))
    axes = chart.subplots()
    for (label, norms), colour in zip(lines.items(), (BLUE, RED), strict=False):
        axes.plot([norms[name] for name in shown], range(len(shown)), "o-", c=colour, label=label)
    ends = min(positive) / 3, max(positive) * 3
    show_logarithm(axes, "x", ends)
    name_rows(axes, shown)
    axes.set(xlabel="gradient norm", xlim=ends)
    if history is not None:
        chart.add_key(axes)
    logs = [{NORM_PREFIX + name: norm for name, norm in norms.items()} for norms in epochs]
    first = np.array(list(epochs[0].values())).clip(1e-30)
    spread = f"The layers' gradients lie within a factor of {first.max() / first.min():,.1f}"
    spread += " in the first epoch" * (history is not None) + ". The input is at the top."
    usual = spread if len(first) > 1 else "Only one layer learns a kernel."
    chart.caption = " ".join(diagnose_gradients(logs)) or usual
    return chart
