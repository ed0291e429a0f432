"""Where in a sample a model finds the evidence for its answer."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from scipy import ndimage

from kcnn.data.dataset import Kind
from kcnn.errors import DataError
from kcnn.inspection.charts import Chart, abbreviate, styled
from kcnn.inspection.gallery import Gallery, aspect_of, infer_kind
from kcnn.inspection.outputs import as_probabilities, name_all
from kcnn.inspection.probe import NotApplicableError, Probe, Stage, as_array

_FEWEST_CELLS = 4  # along the longest axis; a coarser map says little


def compute_grad_cam(
    model: keras.Model,
    x: Any,
    classes: Any = None,
    *,
    layer: str | None = None,
    pooled: bool = False,
    values: bool = False,
) -> np.ndarray:
    """A map from 0 to 1 for each sample, of the sample's spatial shape.

    A model without convolutions gets the same product at its input.

    Args:
        classes: The class to explain for each sample. By default the predicted one.
        layer: A convolution or pooling. By default the last that leaves at least four cells.
        pooled: Average each channel's gradient over positions, as Selvaraju et al. (2017) do.
            By default each position keeps its own (Draelos and Carin 2020). Both agree on the
            layer before a global average; under other heads the average blurs or misleads.
        values: The outputs are quantities. The map then shows what moves them either way.
    """
    probe = Probe(model, x)
    return _explain(probe, _choose_stage(probe, layer), classes, pooled, values)


def _choose_stage(probe: Probe, layer: str | None) -> Stage | None:
    if layer:
        return probe.find_stage(layer)
    fine = [stage for stage in probe.stages if max(stage.sizes) >= _FEWEST_CELLS]
    return fine[-1] if fine else next(iter(probe.stages), None)


def _explain(
    probe: Probe, stage: Stage | None, classes: Any, pooled: bool, values: bool
) -> np.ndarray:
    if probe.samples.ndim < 3:
        raise NotApplicableError("The samples have no spatial axis.")
    weights = np.ones(probe.scores.shape)
    if not values:
        probabilities = as_probabilities(as_array(probe.output))
        count, known = probabilities.shape
        classes = probabilities.argmax(axis=1) if classes is None else np.ravel(classes)
        if len(classes) not in (1, count) or not np.isin(classes, range(known)).all():
            raise DataError(f"classes needs one index below {known}, or one for each sample.")
        weights = np.eye(known)[np.broadcast_to(classes, count).astype(int)]
        if probe.scores.shape[1] == 1:  # a single logit speaks for one class and against the other
            weights = weights[:, 1:] - weights[:, :1]
    source = stage.output if stage else probe.prepared
    gradient = probe.pull_back(probe.scores, weights, source)
    spatial = tuple(range(1, gradient.ndim - 1))
    if pooled:
        gradient = gradient.mean(axis=spatial, keepdims=True)
    maps = (gradient * as_array(source)).sum(axis=-1)
    maps = np.abs(maps) if values else np.maximum(maps, 0)
    zoom = np.divide(probe.samples.shape[1:-1], maps.shape[1:])
    maps = np.array([ndimage.zoom(m, zoom, order=1, mode="nearest", grid_mode=True) for m in maps])
    return maps / np.maximum(maps.max(axis=spatial, keepdims=True), 1e-30)


@styled()
def plot_grad_cam(
    model: keras.Model,
    x: Any,
    class_names: Sequence[str] | None = None,
    *,
    layer: str | None = None,
    pooled: bool = False,
    values: bool = False,
    kind: Kind | None = None,
) -> Chart:
    """The first eight samples, each with its map. The options are `compute_grad_cam`'s."""
    probe = Probe(model, x[:8])
    stage = _choose_stage(probe, layer)
    maps = _explain(probe, stage, None, pooled, values)
    kind, outputs = infer_kind(probe.samples, kind), as_array(probe.output)
    aspect = aspect_of(maps.shape[1:], kind)
    columns = 2 if kind == "series" else 4
    if values:
        rows = outputs.reshape(len(outputs), -1)
        texts = [(", ".join(f"{v:.4g}" for v in row[:3]), ", …" * (len(row) > 3)) for row in rows]
    else:
        probabilities = as_probabilities(outputs)
        names = abbreviate(name_all(class_names, probabilities.shape[1]), 64 // columns)
        texts = [(names[row.argmax()], f", {row.max():.0%}") for row in probabilities]
    gallery = Gallery("Grad-CAM" if stage else "Gradient × input")
    for start in range(0, len(maps), columns):
        group = range(len(maps))[start : start + columns]
        if kind != "series":
            for box, index in zip(
                gallery.add_tiles(len(group), columns, aspect), group, strict=True
            ):
                gallery.show(box, probe.samples[index], kind)
        boxes = gallery.add_tiles(len(group), columns, 0.36 if kind == "series" else aspect, 1)
        for box, index in zip(boxes, group, strict=True):
            gallery.show(box, probe.samples[index], kind, maps[index])
            gallery.write(box, *texts[index])
    places = "Shaded steps" if kind == "series" else "Bright places"
    effect = "move the answer most" if values else "speak for the answer"
    seen = f", as {stage.name} sees them" if stage else ""
    return gallery.finish(
        f"{places} {effect}{seen}. The answer is written beneath each sample."
        + " Volumes are averaged along their first axis." * (kind == "volume")
    )
