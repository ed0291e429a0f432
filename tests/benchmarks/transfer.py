"""Transfer from 100 CIFAR-10 images a class: its gain over scratch, and its time beside Keras's.

python -m tests.benchmarks.transfer FOLDER [--seeds N] [--peer-epochs N] [--save FILE.npz]

FOLDER has train/ and test/, each with a folder for each class. It needs the `pretrained` extra.
"""

import argparse
import statistics
import time

import numpy as np

from kcnn import data, models
from kcnn.experiment import resolve, start_fit
from kcnn.training.metrics import accuracy_interval


def first_of_each_class(split, count):
    rows = np.concatenate(
        [np.flatnonzero(split.y == label)[:count] for label in np.unique(split.y)]
    )
    return split.take(rows), split.y[rows]


def train(arrays, changes):
    recipe, dataset = resolve(arrays, changes)
    fit = start_fit(recipe, dataset)
    fit.run()
    fit.finish()
    return fit.seconds, fit.score(dataset.test)["accuracy"]


def time_keras(arrays, epochs):
    """The usual way: a frozen backbone, pooling and a dense layer, in `fit`."""
    import keras

    recipe, dataset = resolve(arrays, {"model": "pretrained"})
    backbone = recipe.model.load()
    started = time.perf_counter()
    backbone.model.trainable = False
    x = keras.Input(dataset.shape)
    y = keras.layers.Rescaling(np.diag(backbone.matrix), backbone.offset)(x)
    y = backbone.model(keras.layers.Resizing(128, 128)(y), training=False)
    y = keras.layers.Dense(10, "softmax")(keras.layers.GlobalAveragePooling2D()(y))
    model = keras.Model(x, y)
    model.compile("adam", "sparse_categorical_crossentropy")
    ends = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(dataset.train.x, dataset.train.y, 32, epochs, verbose=0, callbacks=[clock])
    left = (recipe.training.epochs - epochs) * statistics.median(np.diff(ends))
    return ends[-1] - started + left


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--peer-epochs", type=int, default=20, help="fewer are extrapolated to 20")
    parser.add_argument("--save", help="write the sample, with validation data, for other commands")
    arguments = parser.parse_args()
    whole = data.Files(arguments.folder).load()
    (x, y), test = first_of_each_class(whole.train, 100), first_of_each_class(whole.test, 200)
    if arguments.save:
        x_val, y_val = first_of_each_class(whole.validation, 20)
        np.savez(
            arguments.save,
            x_train=x,
            y_train=y,
            x_val=x_val,
            y_val=y_val,
            x_test=test[0],
            y_test=test[1],
        )
    arrays = data.Arrays(x, y, validation=0, test=test)
    models.Pretrained().load()  # neither side is timed on the download
    results = {}
    for name, changes in {"pretrained": {"model": "pretrained"}, "scratch": {}}.items():
        runs = [train(arrays, changes | {"seed": seed}) for seed in range(arguments.seeds)]
        results[name] = seconds, accuracy = runs[0][0], statistics.mean(run[1] for run in runs)
        low, high = accuracy_interval(accuracy, len(test[1]))
        each = ", ".join(f"{run[1]:.1%}" for run in runs)
        print(f"{name}: {accuracy:.1%} ({each}; interval {low:.1%} to {high:.1%}), {seconds:.1f} s")
    print(f"gain: {100 * (results['pretrained'][1] - results['scratch'][1]):.1f} points")
    peer = time_keras(arrays, arguments.peer_epochs)
    print(f"Keras, 20 epochs: {peer:.1f} s, {peer / results['pretrained'][0]:.1f} times as long")


if __name__ == "__main__":
    main()
