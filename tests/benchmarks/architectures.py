"""Times each architecture's training step beside Keras's `fit` on the same network, interleaved.

python -m tests.benchmarks.architectures [NAME ...] [--rounds N] [--precision float32]
"""

import argparse
import statistics
import time

import numpy as np

from kcnn import Recipe, Training, data, models
from kcnn.experiment import start_fit
from kcnn.models.catalogue import ARCHITECTURES

BATCH = 64
IMAGES, SERIES = (32, 32, 3), (128, 3)
FOR_SERIES = ("lstm", "gru", "tcn", "fcn", "inception_time")
# These have no step, or the step of `mlp`; transfer.py times a backbone.
NAMES = [name for name in ARCHITECTURES if name not in ("knn", "dbn", "pretrained")]


def prepare(name, precision):
    """For kcnn and for Keras, a function that takes the same number of steps; and that number."""
    import keras

    shape = SERIES if name in FOR_SERIES else IMAGES
    architecture = models.NetworkInNetwork(width=0.25) if name == "nin" else ARCHITECTURES[name]()
    steps = {"linear": 128, "mlp": 48, "lenet": 24, "convnet": 12, "inception_time": 1}.get(name, 4)
    x = np.random.default_rng(0).normal(size=(steps * BATCH, *shape)).astype("float32")
    options = {"modality": "series" if len(shape) == 2 else "image", "validation": 0, "test": 0}
    dataset = data.Arrays(x, np.arange(len(x)) % 10, **options).load()
    training = Training(epochs=1000, batch_size=BATCH, learning_rate=1e-4, precision=precision)
    fit = start_fit(Recipe(model=architecture, training=training), dataset)
    peer = fit.model  # stock layers throughout
    peer.compile(
        keras.optimizers.Adam(1e-4), "sparse_categorical_crossentropy", metrics=["accuracy"]
    )
    epochs = []
    clock = keras.callbacks.LambdaCallback(
        on_epoch_begin=lambda *_: epochs.append(time.perf_counter()),
        on_epoch_end=lambda *_: epochs.append(time.perf_counter() - epochs.pop()),
    )

    def ours():
        started = time.perf_counter()
        fit.run(len(fit.history) + 1)
        return time.perf_counter() - started

    def theirs():  # the epoch alone, without what `fit` spends on starting
        peer.fit(x, dataset.train.y, BATCH, verbose=0, callbacks=[clock])
        return epochs[-1]

    return ours, theirs, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    print(f"{'ms a step':16}{'Keras':>8}{'kcnn':>8}{'ratio':>8}")
    for name in arguments.names:
        ours, theirs, steps = prepare(name, arguments.precision)
        _, *rounds = [(theirs(), ours()) for _ in range(arguments.rounds + 1)]  # the first traces
        peer, own = (1000 * statistics.median(times) / steps for times in zip(*rounds, strict=True))
        print(f"{name:16}{peer:8.1f}{own:8.1f}{peer / own:8.2f}", flush=True)


if __name__ == "__main__":
    main()
