"""Training beside plain Keras and PyTorch, interleaved, each run in a process of its own.

    python -m tests.benchmarks.training fashion best cifar shapes --cifar FOLDER

Seconds run from data loaded to weights final. kcnn's include validation and logging to MLflow.
"""

import argparse
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean

import numpy as np

from tests.benchmarks import peers

# The samples' shape and number, the batch size, and the environment.
SHAPES = {
    "1-D causal": ((1024, 4), 4096, 64, {}),
    "3-D": ((28, 28, 28, 1), 256, 32, {}),
    "128 pixels": ((128, 128, 3), 768, 32, {}),
    "AVX2, no bfloat16": ((28, 28, 1), 8192, 128, {"ONEDNN_MAX_CPU_ISA": "AVX2"}),
}
SHAPE_EPOCHS = 2


def with_kcnn(target, seed, overrides=None, data=None):
    import kcnn

    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        result = kcnn.train(target, {"seed": seed, **(overrides or {})}, data=data)
    return result.train_seconds, result.metrics.get("test_accuracy", np.nan), result.train_samples


def on_fashion(train, epochs, seed):
    splits = peers.fashion_mnist()
    return *train(*splits, epochs, seed), epochs * len(splits[0][0])


def keras_on_cifar(folder, seed, epochs=12):
    from kcnn import data

    found = data.Files(folder, validation=0).load()
    splits = [(split.x, split.y) for split in (found.train, found.test)]
    return *peers.keras_train(*splits, epochs, seed, flips=True, dropout=0.3), epochs * len(
        found.train
    )


def on_noise(name, ours, seed):
    shape, count, batch, environment = SHAPES[name]
    os.environ.update(environment)
    x = np.random.default_rng(0).integers(0, 256, (count, *shape), "uint8")
    y = np.arange(count) % 10
    if not ours:
        seconds, _ = peers.keras_train((x, y), (x[:8], y[:8]), SHAPE_EPOCHS, seed, batch)
        return seconds, np.nan, SHAPE_EPOCHS * count
    from kcnn import data

    series = len(shape) == 2
    overrides = {
        "training.epochs": SHAPE_EPOCHS,
        "training.batch_size": batch,
        "training.precision": "float32" if environment else "auto",
        "model.padding": "causal" if series else "same",
    }
    source = data.Arrays(x, y, validation=0, test=0, modality="series" if series else None)
    return with_kcnn("reference", seed, overrides, source)


def list_contestants(cifar):
    return {
        "fashion": {
            "Keras, 4 epochs": partial(on_fashion, peers.keras_train, 4),
            "PyTorch, 3 epochs": partial(on_fashion, peers.torch_train, 3),
            "kcnn reference, 3 epochs": partial(
                with_kcnn, "reference", overrides={"training.epochs": 3}
            ),
            "kcnn fashion_fast": partial(with_kcnn, "fashion_fast"),
            "kcnn fashion_mnist": partial(with_kcnn, "fashion_mnist"),
        },
        "best": {"kcnn fashion_best": partial(with_kcnn, "fashion_best")},
        "cifar": {
            "Keras, CIFAR-10": partial(keras_on_cifar, cifar),
            "kcnn cifar10_fast": partial(with_kcnn, "cifar10_fast", data=cifar),
        },
        "shapes": {
            f"{who}, {name}": partial(on_noise, name, who == "kcnn")
            for name in SHAPES
            for who in ("Keras", "kcnn")
        },
    }


def measure(contestant, seed):
    seconds, accuracy, samples = contestant(seed)
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return seconds, accuracy, samples / seconds, megabytes


def show(name, seconds, accuracy, rate, megabytes):
    print(f"{name:36}{seconds:8.1f} s{accuracy:9.2%}{rate:9,.0f}/s{megabytes:7,.0f} MB", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="+", choices=list(list_contestants(None)))
    parser.add_argument("--cifar", type=lambda path: Path(path).resolve(), help="class folders")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", default=[""], help="rows with one of these words")
    options = parser.parse_args()
    groups, results = list_contestants(options.cifar), {}
    for seed in options.seeds:
        for name, contestant in (
            pair for group in options.groups for pair in groups[group].items()
        ):
            if any(word in name for word in options.only):
                with ProcessPoolExecutor(1, get_context("spawn")) as process:
                    result = process.submit(measure, contestant, seed).result()
                results.setdefault(name, []).append(result)
                show(f"{name}, seed {seed}", *result)
    print("\nMeans")
    for name, rows in results.items():
        show(name, *map(fmean, zip(*rows, strict=True)))


if __name__ == "__main__":
    main()
