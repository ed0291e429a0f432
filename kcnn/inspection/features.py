"""What each layer makes of one sample."""

from typing import Any

import keras
import numpy as np

from kcnn.data.dataset import Kind
from kcnn.inspection.charts import Chart, styled
from kcnn.inspection.gallery import Gallery, as_plane, aspect_of, infer_kind, stretch
from kcnn.inspection.probe import Probe, as_array, thin

_MOST_LAYERS = 6


def compute_feature_maps(model: keras.Model, x: Any) -> dict[str, np.ndarray]:
    """Each convolution's and pooling's output, after its normalisation and activation."""
    return {stage.name: as_array(stage.output) for stage in Probe(model, x).require_stages()}


@styled()
def plot_feature_maps(model: keras.Model, x: Any, *, kind: Kind | None = None) -> Chart:
    """Of the first sample in `x`, the channels that vary most in up to six layers."""
    probe = Probe(model, x[:1])
    stages, kind = probe.require_stages(), infer_kind(probe.samples, kind)
    shown = thin(stages, _MOST_LAYERS)
    aspect = aspect_of(probe.samples.shape[1:-1], kind)
    columns = 1 if kind == "series" else 5 if aspect < 0.7 else 8
    gallery = Gallery("Feature maps")
    for name, output in [("input", None), *((stage.name, stage.output) for stage in shown)]:
        maps = probe.samples[0] if output is None else as_array(output)[0]
        gallery.add_line(f"{name}, {'×'.join(map(str, maps.shape))}")
        count = 1 if output is None else min(columns, maps.shape[-1])
        boxes = gallery.add_tiles(count, columns, 0.14 if kind == "series" else aspect)
        if output is None:
            gallery.show(boxes[0], maps, kind)
            continue
        channels = np.moveaxis(maps, -1, 0)
        spread = channels.reshape(len(channels), -1).std(axis=1)
        chosen = channels[np.sort(np.argsort(-spread)[: 16 if kind == "series" else count])]
        if kind == "series":
            planes = [np.array([stretch(channel) for channel in chosen])]
        else:
            planes = [stretch(as_plane(channel, kind)) for channel in chosen]
        for box, plane in zip(boxes, planes, strict=True):
            gallery.paint(box, plane, cmap="viridis")
    return gallery.finish(
        "One sample on its way through the network: the channels that vary most, after any "
        "normalisation and activation that follow, each on its own scale."
        + " Each row of a strip is a channel." * (kind == "series")
        + f" These are {len(shown)} of {len(stages)} layers." * (len(shown) < len(stages))
    )
