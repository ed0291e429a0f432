"""The recipe that data alone gets, chosen from its kind and size.

The figures here were chosen on validation data and by cross-validation; see docs/training.md.
"""

import math
from typing import Any

from kcnn.config import Choice, LogRange, Space
from kcnn.data import Dataset, Source
from kcnn.experiment.recipe import Recipe
from kcnn.models import ConvNet
from kcnn.training import Augmentation, Training
from kcnn.training.metrics import is_imbalanced

_MANY_EPOCHS = 6  # with fewer, a network has no time to overfit, and augmentation only slows it
_SMALL_MAP = 8  # cells along a side


def default_recipe(source: Source, dataset: Dataset) -> Recipe:
    model, training = _choose_model(dataset), _choose_training(dataset)
    poolings = ["max", "mixed", "stochastic"] + ["spectral"] * (model.padding != "causal")
    space: Space = {
        "model.pooling": Choice(*poolings),
        "model.conv": Choice("standard", "tiled"),
        "training.learning_rate": LogRange(training.learning_rate / 3, training.learning_rate * 3),
    }
    if max(model.pool_size) == 1:
        del space["model.pooling"]
    return Recipe(data=source, model=model, training=training, space=space)


def _choose_model(dataset: Dataset) -> ConvNet:
    *sizes, channels = dataset.shape
    side = min(sizes)
    if dataset.task == "forecast":
        return _for_forecasts(side)
    if len(sizes) == 1:
        return _for_signals(side, bool(dataset.class_names))
    if len(sizes) == 3:
        blocks = _plan_volume(side)
    else:
        blocks = _plan_spectrogram(side) if dataset.kind == "sound" else _plan_image(side, channels)
    # A class may show anywhere in a sample, but a value may be a position.
    anywhere = dataset.class_names and max(sizes) > _SMALL_MAP
    return ConvNet(
        pool_first=side > _SMALL_MAP,
        head="max" if anywhere else "flatten",
        batchnorm_momentum=0.8,
        batchnorm_scale=False,
        initializer="identity",
        **blocks,
    )


def _plan_image(side: int, channels: int) -> dict[str, Any]:
    pools = [*_halvings(side, _SMALL_MAP), 1]
    if side <= _SMALL_MAP:
        return {"pool_size": pools, "filters": (32, 64)}
    return {
        "stem": "whitening" if channels <= 4 else None,
        "stem_size": 2,
        "pool_size": pools,
        "filters": _widths(pools, 32, 48, 64, 96, 128),
        "depth": [2, *[1] * (len(pools) - 2), 2],
        "dropout": 0.1,
    }


def _plan_spectrogram(side: int) -> dict[str, Any]:
    pools = _halvings(side, 3)
    return {"pool_size": pools, "filters": _widths(pools, 32, 64, 96, 128)}


def _plan_volume(side: int) -> dict[str, Any]:
    stride = 2 if side > 2 * _SMALL_MAP else 1
    pools = [1, *_halvings(side // stride, _SMALL_MAP), 1]
    strides = [stride, *[1] * (len(pools) - 1)]
    return {"pool_size": pools, "strides": strides, "filters": _widths(pools, 16, 32, 64)}


def _halvings(size: int, until: int) -> list[int]:
    """Pool sizes for a block each. One block pools if it can, so that the slot has an effect."""
    count = max(1, math.ceil(math.log2((size + 1) / (until + 1))))
    return [2 if size > 1 else 1] * count


def _widths(blocks: list[int], *widths: int) -> list[int]:
    return [widths[min(index, len(widths) - 1)] for index in range(len(blocks))]


def _for_signals(length: int, classifies: bool) -> ConvNet:
    """Four wide kernels, after narrow blocks that shorten a long signal."""
    shortening = max(0, math.ceil(math.log(length / 512, 4)))
    length //= 4**shortening
    pools = [2 if length >> (block + 1) >= (12 if block else 1) else 1 for block in range(3)]
    return ConvNet(
        filters=(32,) * shortening + (64,) * 4,
        kernel_size=(9,) + (5,) * (shortening + 3),
        pool_size=(4,) * shortening + (*pools, 1),
        head="average" if classifies else "flatten",
    )


def _for_forecasts(window: int) -> ConvNet:
    pools = (1, *_halvings(window, 16))
    return ConvNet(
        filters=(32,) * len(pools),
        pool_size=pools,
        padding="causal",
        batchnorm=False,
    )


def _choose_training(dataset: Dataset) -> Training:
    # Ten times the samples get a third of the epochs, in batches three times the size.
    root = math.sqrt(len(dataset.train))
    epochs = max(2, math.ceil((1000 if dataset.kind == "image" else 600) / root))
    options: dict[str, Any] = {}
    if dataset.class_names:
        options["label_smoothing"] = 0.1
        options["class_weights"] = "balanced" if is_imbalanced(dataset) else None
        if epochs >= _MANY_EPOCHS:
            options["augmentation"] = _choose_augmentation(dataset)
    return Training(
        epochs=epochs,
        batch_size=min(max(2 ** round(math.log2(root)), 16), 128),
        optimizer="muon",
        learning_rate=4e-3 if dataset.kind == "image" else 2e-3,
        schedule="linear",
        warmup=0.03,
        momentum=0.8 if dataset.kind == "image" else 0.7,
        weight_decay=0.03,
        **options,
    )


def _choose_augmentation(dataset: Dataset) -> Augmentation:
    """Only what leaves any class as it is: a flip or a turn makes a 6 a 9, or left right."""
    if dataset.kind == "sound":
        louder = 0.2 if len(dataset.shape) == 3 else 0.0  # an offset in a log spectrogram
        return Augmentation(time_shift=0.05, brightness=louder)
    if dataset.kind == "series" or min(dataset.shape[:-1]) <= _SMALL_MAP:
        return Augmentation()
    return Augmentation(translation=0.07)
