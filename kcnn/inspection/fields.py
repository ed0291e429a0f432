"""How much of the input each layer could see, and how much it does."""

from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from kcnn.data.dataset import Kind
from kcnn.inspection.charts import BLUE, GREY, PALE, Chart, name_rows, shorten, show_whole, styled
from kcnn.inspection.gallery import as_plane, aspect_of, infer_kind
from kcnn.inspection.probe import Probe, Stage, thin
from kcnn.internals import list_layers
from kcnn.models.anatomy import dissect
from kcnn.models.graphs import copy_layers, graph_of

_SHARE = 0.95
_MOST_LAYERS = 12
_MOST_MAPS = 4


@dataclass(frozen=True)
class ReceptiveField:
    """Of the cell in the middle of a layer; in a causal network, of its newest."""

    layer: str
    theoretical: tuple[int, ...] | None  # cells along each axis, if the layers tell
    measured: tuple[int, ...]  # the fewest neighbouring cells that hold 95% of the influence
    influence: np.ndarray  # the mean absolute gradient at each cell of the input


def measure_receptive_fields(
    model: keras.Model, x: Any, most: int = _MOST_LAYERS
) -> list[ReceptiveField]:
    """For up to `most` convolutions and poolings, averaged over the samples in `x`."""
    probe = Probe(model, x)
    stages = probe.require_stages()
    theory = _derive_fields(model, probe.samples.shape[1:]) if graph_of(model) else {}
    causal = any(getattr(stage.layer, "padding", None) == "causal" for stage in stages)
    fields = []
    for stage in thin(stages, most):
        influence = _measure_influence(probe, stage, causal)
        axes = range(influence.ndim)
        profiles = (
            np.moveaxis(influence, a, 0).reshape(influence.shape[a], -1).sum(1) for a in axes
        )
        measured = tuple(map(_measure_width, profiles))
        fields.append(ReceptiveField(stage.name, theory.get(stage.name), measured, influence))
    return fields


def _derive_fields(model: keras.Model, shape: tuple[int, ...]) -> dict[str, tuple[int, ...] | None]:
    graphs = filter(graph_of, list_layers(model))
    if all(None not in graph.inputs[0].shape[1:] for graph in graphs):
        return {facts.name: facts.receptive_field for facts in dissect(model)}
    # Padding depends on sizes, so a model that takes any size is copied at this one.
    inputs, met = keras.Input(shape), list[Any]()  # every layer is noted, and none left out
    outputs, copies = copy_layers(model, inputs, leave_out=met.append)  # type: ignore[arg-type]
    originals = dict.fromkeys(layer for layer in met if isinstance(layer, keras.Layer))
    fields = _derive_fields(keras.Model(inputs, outputs), shape)
    return {a.name: fields[b.name] for a, b in zip(originals, copies, strict=True)}


def _measure_influence(probe: Probe, stage: Stage, causal: bool) -> np.ndarray:
    cell = [size // 2 for size in stage.sizes]
    cell[0] = -1 if causal else cell[0]
    weights = np.zeros(stage.output.shape, "float32")
    # With one sign for all, filters that mirror each other would cancel.
    signs = np.random.default_rng(0).choice((-1, 1), (len(weights), weights.shape[-1]))
    np.moveaxis(weights, 0, -2)[tuple(cell)] = signs
    return np.abs(probe.pull_back(stage.output, weights, probe.prepared)).mean(axis=(0, -1))


def _measure_width(profile: np.ndarray) -> int:
    sums = np.concatenate([[0], np.cumsum(profile, dtype="float64")])
    ends = np.searchsorted(sums, sums + _SHARE * sums[-1])
    return int((ends - np.arange(len(sums)))[ends < len(sums)].min()) if sums[-1] else 0


@styled()
def plot_receptive_fields(model: keras.Model, x: Any, *, kind: Kind | None = None) -> Chart:
    """Along the first axis, with maps of the influence above."""
    fields = measure_receptive_fields(model, x)
    sizes = fields[0].influence.shape
    kind = infer_kind(np.empty((0, *sizes, 0)), kind)
    bars = 0.65 + 0.22 * len(fields)
    chart = Chart("Receptive fields", 1.15 + bars)
    above, below = chart.subfigures(2, squeeze=False, height_ratios=(1.15, bars)).flat
    mapped = thin(fields, _MOST_MAPS - (kind == "series"))
    panels = above.subplots(1, max(3, len(mapped)))
    for panel in panels:
        panel.set(xticks=[], yticks=[])
        panel.spines[:].set_visible(False)
    for panel, field in zip(panels, mapped, strict=False):
        panel.set_title(shorten(field.layer, 15), size=7.5)
        if kind == "series":
            edges = np.arange(sizes[0] + 1)
            panel.stairs(field.influence, edges, fill=True, color=BLUE)
            panel.set(xticks=[0, sizes[0]], xlim=(0, sizes[0]))
            panel.spines["bottom"].set_visible(True)
        else:
            plane = np.sqrt(as_plane(field.influence, kind))
            panel.imshow(plane, cmap="Blues", vmin=0, interpolation="none", aspect="auto")
            panel.set_box_aspect(aspect_of(sizes, kind))
    axes, rows = below.subplots(), range(len(fields))
    theory = [field.theoretical[0] if field.theoretical else np.nan for field in fields]
    handles = [
        axes.barh(rows, theory, 0.75, color=PALE, label="theoretical"),
        axes.barh(
            rows, [field.measured[0] for field in fields], 0.35, color=BLUE, label="measured"
        ),
        axes.axvline(sizes[0], color=GREY, linestyle="--", linewidth=0.8, label="input"),
    ]
    name_rows(axes, [field.layer for field in fields])
    show_whole(axes.xaxis)
    axes.set_xlabel({"series": "steps", "sound": "frames"}.get(kind, "cells along the first axis"))
    axes.legend(handles=handles, loc="lower right", bbox_to_anchor=(1, 1), ncols=3)
    last = fields[-1]
    could = f"can see {_spell(last.theoretical)} cells" if last.theoretical else "looks at part"
    chart.caption = (
        f"A cell of {last.layer} {could} of an input of {_spell(sizes)}; {_SHARE:.0%} of the "
        f"influence on it, measured by gradients, lies within {_spell(last.measured)}."
    )
    return chart


def _spell(sizes: tuple[int, ...]) -> str:
    return "×".join(map(str, sizes))
