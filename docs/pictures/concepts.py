"""Draws the pictures of docs/concepts.md with kcnn's layers: python docs/pictures/concepts.py"""

from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kcnn import data, inspection, layers
from kcnn.inspection.charts import BLUE, GREY, INK, PALE, RED, styled
from kcnn.layers.geometry import pad_amounts

WIDTH = 7.2


def start(height, *shape, **options):
    figure = Figure((WIDTH, height), layout="constrained", facecolor="white")
    return figure, figure.subplots(*shape, **options)


def run(layer, plane):
    return np.asarray(layer(plane[None, ..., None].astype("float32")))[0, ..., 0]


def convolve(kernel, plane, **options):
    prior = layers.GivenKernel(kernel)
    return run(keras.layers.Conv2D(1, kernel.shape, kernel_initializer=prior, **options), plane)


def show(axes, plane, title, signed=False, **options):
    limits = {"cmap": "RdBu_r", "vmin": -abs(plane).max(), "vmax": abs(plane).max()}
    axes.imshow(plane, interpolation="none", **(limits if signed else {"cmap": "gray"}) | options)
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set(visible=True, color=PALE)


def show_numbers(axes, values, title, marked):
    """`marked` is the rows and columns to outline, from the top left."""
    for (row, column), value in np.ndenumerate(values):
        inside = row < marked[0] and column < marked[1]
        face = "#fbe3d3" if inside else "white"
        axes.add_patch(Rectangle((column, row), 1, 1, facecolor=face, edgecolor=PALE))
        text = f"{value + 0:g}".replace("-", "−")
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center_baseline", size=9)
    axes.add_patch(Rectangle((0, 0), *marked[::-1], fill=False, edgecolor=RED, linewidth=1.3))
    axes.set(title=title, xlim=(-0.05, 5.05), ylim=(4.05, -0.05), aspect="equal")
    axes.set_axis_off()


def draw_convolution(image):
    figure, (above, below) = start(3.5, 2, 4, height_ratios=(4, 5))
    x = np.array([[0, 0, 2, 2, 2], [0, 0, 2, 2, 2], [0, 1, 3, 3, 1], [0, 1, 3, 1, 0]])
    edge = np.array([[-1, 0, 1]] * 3)
    show_numbers(above[0], x, "input, 4×5", (3, 3))
    show_numbers(above[1], edge, "kernel, 3×3", (3, 3))
    show_numbers(above[2], convolve(edge, x), "output, 2×3", (1, 1))
    above[3].set_axis_off()
    show(below[0], image, "an image")
    show(below[1], convolve(edge, image), "under that kernel", signed=True)
    show(below[2], convolve(edge.T, image), "under its transpose", signed=True)
    show(below[3], convolve(np.ones((3, 3)) / 9, image), "under a kernel of ninths")
    return figure


def draw_sharing():
    figure, panels = start(1.75, 1, 3)
    kinds = {
        "convolution": keras.layers.Conv1D(1, 3),
        "tiled convolution, tile of 2": layers.TiledConv(1, 3),
        "locally connected": layers.LocallyConnected(1, 3),
    }
    for axes, (title, layer) in zip(panels, kinds.items(), strict=True):
        layer(keras.Input((10, 1)))
        count = np.prod(layer.kernel.shape)
        layer.kernel.assign(np.arange(1, count + 1).reshape(layer.kernel.shape))  # numbers them
        matrix = np.ma.masked_equal(inspection.compute_matrix(layer, (10,)).toarray(), 0)
        show(axes, (matrix - 1) // 3, f"{title}: {count} weights", cmap="Set3", vmin=0, vmax=11)
        for (row, column), number in np.ma.ndenumerate(matrix):
            axes.text(column, row, f"{number:.0f}", ha="center", va="center_baseline", size=6.5)
        axes.set(xlabel="input step", ylabel="output step")
    return figure


def draw_padding():
    cases = [
        ("valid", 1, 1),
        ("same", 1, 1),
        ("causal", 1, 1),
        ("valid", 2, 1),
        ("same", 2, 1),
        ("causal", 1, 2),
    ]
    figure, panels = start(2.1, 2, 3)
    for axes, (padding, stride, dilation) in zip(panels.flat, cases, strict=True):
        size, reach = 6, 2 * dilation
        before, after = pad_amounts(size, 3, stride, dilation, padding)
        options = {"strides": stride, "dilation_rate": dilation, "padding": padding}
        count = len(run(keras.layers.Conv1D(1, 3, **options), np.zeros(size)))
        for output in range(count):
            cells = output * stride - before + np.arange(0, reach + 1, dilation)
            place = cells[2 if padding == "causal" else 1]
            for cell in cells:
                style = {"color": RED, "zorder": 2} if output == 0 else {"color": PALE, "zorder": 1}
                axes.plot([cell, place], [0, 1], linewidth=1, **style)
            axes.plot(place, 1, "o", color=INK if output else RED, markersize=7)
        axes.plot(range(size), [0] * size, "s", color=BLUE, markersize=8)
        added = [*range(-before, 0), *range(size, size + after)]
        axes.plot(added, [0] * len(added), "s", color=GREY, markersize=8, mfc="white")
        title = (
            padding
            + f", stride {stride}" * (stride > 1)
            + f", dilation {dilation}" * (dilation > 1)
        )
        axes.set(title=f"{title}: {size} → {count}", ylim=(-0.45, 1.25))
        axes.set_xlim(-4.5 if padding == "causal" else -1.5, 6.5 if padding == "causal" else 9.5)
        axes.set_axis_off()
    return figure


def draw_fields():
    def convolution(dilation=1):
        return keras.layers.Conv2D(16, 3, padding="same", dilation_rate=dilation, activation="relu")

    pooling = keras.layers.MaxPooling2D
    stacks = {
        "2 convolutions": [convolution() for _ in range(2)],
        "8 convolutions": [convolution() for _ in range(8)],
        "3, with pooling between": [
            convolution(),
            pooling(),
            convolution(),
            pooling(),
            convolution(),
        ],
        "3, dilated by 1, 2 and 4": [convolution(dilation) for dilation in (1, 2, 4)],
    }
    figure, panels = start(2.15, 1, 4)
    x = np.random.default_rng(0).normal(size=(64, 28, 28, 1))
    for axes, (title, stack) in zip(panels, stacks.items(), strict=True):
        model = keras.Sequential([keras.Input(x.shape[1:]), *stack])
        field = inspection.measure_receptive_fields(model, x, most=2)[-1]
        show(axes, field.influence, title, cmap="Blues")
        corner = np.argwhere(field.influence).min(axis=0)[::-1] - 0.5
        axes.add_patch(Rectangle(corner, *field.theoretical, fill=False, edgecolor=RED))
        axes.set_xlabel(f"theoretical {field.theoretical[0]}, measured {field.measured[0]}")
    return figure


def draw_pooling(image):
    poolings = {
        "max": layers.MaxPooling(),
        "average": layers.AveragePooling(),
        "mixed": layers.MixedPooling(),
        "stochastic": layers.StochasticPooling(),
        "blur": layers.BlurPooling(3, strides=2, padding="same"),
        "spectral": layers.SpectralPooling(),
        "subsample": layers.Subsampling(),
    }
    stripes = np.tile(0.5 + 0.5 * np.cos(np.arange(28) * 2 * np.pi * 12 / 28), (28, 1))
    figure, panels = start(2.05, 2, 1 + len(poolings))
    for row, plane in zip(panels, (image, stripes), strict=True):
        pooled = {"input": plane} | {name: run(layer, plane) for name, layer in poolings.items()}
        for axes, (name, result) in zip(row, pooled.items(), strict=True):
            show(axes, result, "" if plane is stripes else name, vmin=0, vmax=1)
    return figure


if __name__ == "__main__":
    keras.utils.set_random_seed(0)
    pullover = data.Builtin("fashion_mnist").load().test.take(slice(1, 2))[0, ..., 0] / 255
    with styled():
        figures = {
            "convolution": draw_convolution(pullover),
            "sharing": draw_sharing(),
            "padding": draw_padding(),
            "fields": draw_fields(),
            "pooling": draw_pooling(pullover),
        }
        for name, figure in figures.items():
            path = Path(__file__).with_name(f"concepts-{name}.svg")
            figure.savefig(path, metadata={"Date": None})
