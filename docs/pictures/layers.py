"""Draws the pictures of docs/layers.md: python docs/pictures/layers.py

The photograph comes with scikit-learn. It is by danielbuechele, under CC BY 2.0.
"""

import io
from pathlib import Path

import keras
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn.datasets import load_sample_image

from kcnn import layers

SIZE = 128
SAME = {"padding": "same", "use_bias": False}


def photograph():
    crop = Image.fromarray(load_sample_image("china.jpg")).crop((40, 40, 340, 340))
    return np.asarray(crop.convert("L").resize((SIZE, SIZE), Image.LANCZOS), "float32") / 255


def apply(layer, image, *weights, training=False, channel=0):
    x = image[None, ..., None]
    if weights:
        layer.build(x.shape)
        pairs = zip(weights, layer.weights, strict=True)
        layer.set_weights([np.reshape(values, weight.shape) for values, weight in pairs])
    return keras.ops.convert_to_numpy(layer(x, training=training))[0, ..., channel]


def draw(name, panels):
    """A row of panels. Where values are signed, grey is zero."""
    figure = Figure(figsize=(1.6 * len(panels), 1.95), dpi=100)
    for index, (title, values) in enumerate(panels.items()):
        axes = figure.add_axes(((index + 0.03) / len(panels), 0.01, 0.94 / len(panels), 0.78))
        reach = np.quantile(abs(values), 0.99)
        signed = np.quantile(values, 0.1) < 0
        low, high = (-reach, reach) if signed else (0, 1 if 0.7 < reach < 1.3 else reach)
        axes.imshow(values, cmap="gray", vmin=low, vmax=high, interpolation="nearest")
        axes.set_title(title, fontsize=9, pad=3)
        axes.set_axis_off()
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png")
    small = Image.open(buffer).convert("L").quantize(32, dither=Image.Dither.NONE)
    small.save(Path(__file__).with_name(f"layers-{name}.png"), optimize=True)


def mixed(image):
    fixed = {
        f"mix={mix}": apply(layers.MixedPooling(4, mode="fixed", mix=mix), image)
        for mix in (0, 0.5, 1)
    }
    gate = np.repeat([[2, 2, -2, -2]], 4, 0)
    gated = apply(layers.MixedPooling(4, mode="gated"), image, gate)
    return fixed | {"gated: the maximum\nif brighter on the left": gated}


def stochastic(image):
    layer = layers.StochasticPooling(4, seed=0)
    draws = {f"training, step {step}": apply(layer, image, training=True) for step in (1, 2)}
    return draws | {"inference": apply(layer, image)}


def spectral(image):
    dropping = layers.SpectralPooling(2.5, frequency_dropout=1, seed=1)
    return {
        "pool_size=4": apply(layers.SpectralPooling(4), image),
        "pool_size=2.5": apply(layers.SpectralPooling(2.5), image),
        "2.5, with\nfrequency dropout": apply(dropping, image, training=True),
    }


def pooling(image):
    return {
        "max": apply(layers.MaxPooling(4), image),
        "average; sum\nis 16 times this": apply(layers.AveragePooling(4), image),
        "subsampling": apply(layers.Subsampling(4), image),
        "blur, 7 wide": apply(layers.BlurPooling(7, 4, "same"), image),
    }


def tiled(image):
    edges = np.moveaxis(keras.ops.convert_to_numpy(layers.Edges()((3, 3, 1, 4))), -1, 0)
    y = apply(layers.TiledConv(1, 3, 2, **SAME), image, edges)
    across, down = np.indices((SIZE, SIZE)) - SIZE / 2
    outwards = np.stack([down, across], -1) / np.hypot(across, down).clip(1)[..., None]
    radial = np.tensordot(outwards, edges[:2], 1)
    return {
        "tile 2: four\nedge detectors": y,
        "its outputs\n[0::2, 0::2]": y[::2, ::2],
        "its outputs\n[0::2, 1::2]": y[::2, 1::2],
        "locally connected:\nslope from the centre": apply(
            layers.LocallyConnected(1, 3, **SAME), image, radial
        ),
    }


def convolutions(image):
    edges = keras.ops.convert_to_numpy(layers.Edges()((3, 3, 1, 8)))
    network = layers.MLPConv(8, 3, depth=1, activation="relu", use_bias=False)
    separable = layers.SeparableConv(1, 3, depth_multiplier=2, use_bias=False)
    one_frequency = np.zeros((7, 7))
    one_frequency[0, 2] = 1
    return {
        "MLPConv: sum of\nrectified edges": apply(network, image, edges, np.ones((8, 8))),
        "SeparableConv:\ntwo edges, mixed": apply(separable, image, edges[..., :2], [1, 1]),
        "SpectralConv:\none coefficient": apply(
            layers.SpectralConv(1, 7, use_bias=False), image, one_frequency
        ),
    }


def activation(image):
    centred, layer = image - image.mean(), layers.RandomizedReLU(seed=0)
    drawn = apply(layer, centred, training=True)
    return {
        "centred": centred,
        "training": drawn,
        "inference": apply(layer, centred),
        "their difference": drawn - apply(layer, centred),
    }


def priors(image):
    centred = image - image.mean()
    sharpen = [[0, -1, 0], [-1, 5, -1], [0, -1, 0]]
    choices = {  # initializer, input, kernel size, filter shown
        "GivenKernel:\nsharpening": (layers.GivenKernel(sharpen), image, 3, 0),
        "Shifts": (layers.Shifts(), image, 15, 224),
        "Edges": (layers.Edges(), centred, 3, 0),
        "Gabor": (layers.Gabor(), centred, 7, 4),
        "Whitening": (layers.Whitening(centred[None, ..., None]), centred, 3, 3),
    }
    panels = {}
    for title, (prior, x, size, shown) in choices.items():
        layer = keras.layers.Conv2D(2 * shown + 1, size, kernel_initializer=prior, **SAME)
        y = apply(layer, x, channel=shown)
        panels[title] = y.clip(0, 1) if x is image else y
    return panels


if __name__ == "__main__":
    image = photograph()
    for figure in mixed, stochastic, spectral, pooling, tiled, convolutions, activation, priors:
        draw(figure.__name__, {"input": image} | figure(image))
