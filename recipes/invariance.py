"""Augmentation, tangent propagation, fixed features or architecture: what withstands a change?

Augmentation, for every change of shape. After 4 epochs on 4,000 Fashion-MNIST images, a plain
network scores 87% as is, 40% under a shift of 3 pixels and 56% under a rotation of 20 degrees. With
augmentation that is 77%, 73% and 76%; with blur pooling and a global maximum 84%, 67% and 64%; with
fixed Gabor features 77%, 55% and 50%. Tangent propagation at strength 1 adds about a point under
changes this large. 3 seeds; 59 s on 2 cores of an AMD EPYC (Zen 4).

    python -m kcnn.recipes.invariance measure [--data PATH] [--seeds N] [key=value ...]
"""

import sys
from collections import defaultdict
from statistics import fmean, stdev
from typing import Any

import cyclopts
from rich.table import Table

import kcnn
from kcnn import Augmentation, Recipe, Training, main, models
from kcnn.config import parse_assignments
from kcnn.console import make_table, open_console
from kcnn.experiment import resolve

CHANGES = {"shift": 3, "rotation": 20, "scale": 0.2, "elastic": 0.1, "lighting": 0.5}


def gabor_energy(shape: tuple[int, ...], outputs: int) -> Any:
    """A linear model on fixed features: oriented energy, averaged over regions, at unit length."""
    from keras import Input, Model, layers, ops

    x = Input(shape)
    gabor = kcnn.layers.Gabor()
    waves = layers.Conv2D(16, 5, kernel_initializer=gabor, use_bias=False, trainable=False)(x)
    region = max(1, min(waves.shape[1:3]) // 2)
    energy = layers.AveragePooling2D(region, max(1, region // 2))(ops.abs(waves))
    features = layers.UnitNormalization()(layers.Flatten()(energy))
    return Model(x, layers.Dense(outputs)(layers.BatchNormalization(momentum=0.9)(features)))


recipe = Recipe(
    data=kcnn.data.Builtin("fashion_mnist", train_size=4000, validation=0.01),
    model=models.ConvNet(filters=(16, 32)),
    training=Training(epochs=4, learning_rate=5e-3),
)

everything = Augmentation(translation=0.1, rotation=20, scale=0.2, elastic=0.1, brightness=0.5)
METHODS: dict[str, dict[str, Any]] = {
    "none": {},
    "augmentation": {"training.augmentation": everything},
    "tangent propagation": {"training.tangent_propagation": 1.0},
    "fixed features": {"model": gabor_energy},
    "architecture": {"model.filters": (16, 32, 64), "model.pooling": "blur", "model.head": "max"},
}


def measure(*overrides: str, data: str | None = None, seeds: int = 3) -> Table:
    """Trains each method, and scores it on up to 2,000 test images under each change."""
    base, dataset = resolve(recipe, {"name": "invariance", **parse_assignments(overrides)}, data)
    test = dataset.test or dataset.validation or dataset.train
    some = slice(None, None, -(-len(test) // 2000))
    rows = []
    for method, changes in METHODS.items():
        trained, scores = kcnn.train(base, changes, seeds=seeds), defaultdict(list)
        for run in trained.runs or [trained]:
            strengths = {change: [strength] for change, strength in CHANGES.items()}
            found = kcnn.inspection.measure_invariance(
                kcnn.load_model(run), test.take(some), test.y[some], changes=strengths
            )
            unchanged_first = [found[0], *(each for each in found if each.strength)]
            for column, response in enumerate(unchanged_first):
                scores[column].append(100 * (response.accuracy or 0))
        rows.append([method, *map(_spell, scores.values())])
    return make_table(["accuracy, %", "as is", *(f"{k} {v}" for k, v in CHANGES.items())], rows)


def _spell(scores: list[float]) -> str:
    return f"{fmean(scores):.1f}" + (f" ± {stdev(scores):.1f}" if len(scores) > 1 else "")


if __name__ == "__main__":
    if sys.argv[1:2] == ["measure"]:
        cyclopts.App(default_command=measure, result_action=open_console().print)(sys.argv[2:])
    else:
        main(recipe)
