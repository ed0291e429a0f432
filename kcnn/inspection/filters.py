"""The weights of a model's first layer, as pictures."""

import math
from collections.abc import Sequence, Sized
from typing import Any

import keras
import numpy as np

from kcnn.data.dataset import Kind
from kcnn.inspection.charts import BLUE, PALE, Chart, styled
from kcnn.inspection.gallery import Box, Gallery, as_plane, aspect_of, infer_kind
from kcnn.inspection.outputs import name_all
from kcnn.inspection.probe import NotApplicableError, Probe, as_array
from kcnn.models.anatomy import has_window, list_kernels

_MOST_FILTERS = {"series": 32, "volume": 8}
_MOST_TEMPLATES = 20
_SLICE = 0.9  # of the room that a slice of a 3-D kernel has


def read_kernel(layer: keras.Layer) -> np.ndarray:
    """A convolution's kernel as (*window, channels, filters). Of several tiles, the first."""
    if hasattr(layer, "pointwise_kernel"):
        spatial, mixing = as_array(layer.depthwise_kernel), as_array(layer.pointwise_kernel)
        return np.einsum("...cm,cmf->...cf", spatial, mixing.reshape(*spatial.shape[-2:], -1))
    # A user's class may hold a stock convolution, and give its size as one number.
    kernels = [layer.kernel] if hasattr(layer, "kernel") else list_kernels(layer)
    if not (has_window(layer) and kernels and len(kernels[0].shape) > 2):
        raise NotApplicableError(f"{layer.name} is not a convolution that has been built.")
    kernel, window = as_array(kernels[0]), getattr(layer, "kernel_size", None)
    return kernel[(0,) * (kernel.ndim - len(window) - 2)] if isinstance(window, Sized) else kernel


def _only_adapts(layer: keras.Layer) -> bool:
    """A frozen 1×1 convolution, such as the one that gives a backbone its colours."""
    return not layer.trainable and bool(np.all(np.equal(getattr(layer, "kernel_size", 0), 1)))


def _find_first(probe: Probe) -> tuple[keras.Layer, np.ndarray]:
    shape = probe.samples.shape[1:]
    for call in probe.calls:
        layer = call.layer
        kernels = list_kernels(layer)
        if not kernels or _only_adapts(layer):
            continue
        kernel = as_array(kernels[0])
        if hasattr(layer, "kernel_size") or kernel.ndim == len(shape) + 1 > 2:
            return layer, read_kernel(layer)
        if (
            isinstance(layer, keras.layers.Dense)
            and len(shape) > 1
            and len(kernel) == math.prod(shape)
        ):
            return layer, kernel.reshape(*shape, -1)
        break
    raise NotApplicableError("The model starts with neither a convolution nor a dense layer.")


@styled()
def plot_filters(
    model: keras.Model, x: Any, names: Sequence[str] | None = None, *, kind: Kind | None = None
) -> Chart:
    """The first convolution's filters; of a linear model, the template of each of `names`.

    `x` is a batch, of which only the shape counts.
    """
    probe = Probe(model, x[:1])
    layer, kernel = _find_first(probe)
    filters = np.moveaxis(kernel, -1, 0)
    kind = infer_kind(filters, kind)  # a 1-D network reads a spectrogram's bands as channels
    dense = isinstance(layer, keras.layers.Dense)
    learning = {call.layer for call in probe.calls if list_kernels(call.layer)}
    templates = dense and learning == {layer}
    sizes, sliced = kernel.shape[:-2], kind == "volume" and not dense
    shown = filters[: _MOST_TEMPLATES if dense else _MOST_FILTERS.get(kind, 64)]
    columns = 4 if kind == "series" or len(shown) <= 8 else 5 if dense else 8
    aspect = aspect_of(sizes, kind)
    if sliced:
        columns, aspect = 2, _SLICE * sizes[1] / (sizes[0] * sizes[2])
    gallery = Gallery("Class templates" if templates else "First-layer filters")
    boxes = gallery.add_tiles(len(shown), columns, aspect, lines=int(templates))
    for box, weights in zip(boxes, shown, strict=True):
        _draw(gallery, box, weights / (np.abs(weights).max() or 1), kind, sliced)
    if templates:
        # A forecast has an output for each step, and a sigmoid has one for two classes.
        fitting = names if names is not None and len(names) == len(filters) else None
        for box, name in zip(boxes, name_all(fitting, len(filters)), strict=False):
            gallery.write(box, name)
    some = f"The first {len(shown)} of the" if len(shown) < len(filters) else "The"
    what = "templates" if templates else "units" if dense else "filters"
    return gallery.finish(
        f"{some} {len(filters)} {'frozen ' * (not layer.trainable)}{what} of {layer.name}, of size "
        f"{'×'.join(map(str, sizes))}, each on its own scale{', slice by slice' * sliced}. "
        + _explain_colours(kind, channels=kernel.shape[-2])
    )


def _explain_colours(kind: Kind, channels: int) -> str:
    signs = "Red is positive and blue negative."
    if kind == "series":
        return "The grey line is zero." if channels == 1 else f"Each row is a channel. {signs}"
    if kind == "image" and channels == 3:
        return "Grey is zero."
    return signs + " Of several channels, the strongest is shown." * (channels > 1)


def _draw(gallery: Gallery, box: Box, weights: np.ndarray, kind: Kind, sliced: bool) -> None:
    """`weights` run from -1 to 1."""
    if kind == "series" and weights.shape[1] == 1:
        gallery.trace(box, (np.hstack([0 * weights, weights]) + 1) / 2, (PALE, BLUE))
        return
    if kind == "image" and weights.shape[-1] == 3:
        gallery.paint(box, (weights + 1) / 2)
        return
    channel = weights[..., np.square(weights).reshape(-1, weights.shape[-1]).sum(axis=0).argmax()]
    planes = (
        list(channel) if sliced else [weights.T if kind == "series" else as_plane(channel, kind)]
    )
    width, strongest = box.width / len(planes), np.abs(planes).max() or 1
    for index, plane in enumerate(planes):
        part = box._replace(left=box.left + index * width, width=width * (_SLICE if sliced else 1))
        gallery.paint(part, plane / strongest, cmap="RdBu_r", vmin=-1)
        gallery.frame(part)
