"""Times each layer beside its peer and Keras's nearest built-in, interleaved, on TensorFlow.

python -m tests.benchmarks.layers [SETTING ...] [--layers NAME ...] [--rounds N]
"""

import argparse
import os
import statistics
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import tensorflow as tf

from kcnn import layers
from tests.benchmarks import layers_peers as peers

SETTINGS = {  # shape, precision, training
    "2-D": ((128, 32, 32, 64), "float32", True),
    "inference": ((128, 32, 32, 64), "float32", False),
    "bfloat16": ((128, 32, 32, 64), "mixed_bfloat16", True),
    "odd": ((128, 27, 27, 24), "float32", True),
    "small": ((64, 8, 8, 32), "float32", True),
    "large": ((8, 224, 224, 32), "float32", True),
    "1-D": ((64, 1024, 64), "float32", True),
    "3-D": ((8, 24, 24, 24, 32), "float32", True),
}


def contests(rank, channels):
    """For each name, a maker of our layer, its peer (or None) and the nearest built-in."""
    same = {"padding": "same", "use_bias": False}

    def pooling(ours, peer, size=2, **options):
        return lambda: (
            ours(size, 2, **options),
            peer and peer(size, 2),
            peers.built_in("MaxPooling", rank, size, 2),
        )

    def convolution(ours, tile=None, **options):
        return lambda: (
            ours(channels, 3, **same, **options),
            tile and peers.MaskedConvolutions(rank, channels, tile),
            peers.built_in("Conv", rank, channels, 3, **same),
        )

    return {
        "mixed": pooling(layers.MixedPooling, peers.MaxPlusAverage),
        "mixed-3": pooling(layers.MixedPooling, peers.MaxPlusAverage, 3),
        "stochastic": pooling(layers.StochasticPooling, peers.PatchSampling),
        "stochastic-3": pooling(layers.StochasticPooling, peers.PatchSampling, 3),
        "spectral": lambda: (
            layers.SpectralPooling(),
            peers.FourierCrop(),
            peers.built_in("MaxPooling", rank, 2),
        ),
        "tiled": convolution(layers.TiledConv, 2),
        "tiled-4": convolution(layers.TiledConv, 4, tile_size=4),
        "gated": pooling(layers.MixedPooling, None, mode="gated"),
        "max": pooling(layers.MaxPooling, None),
        "average": pooling(layers.AveragePooling, None),
        "blur-3": pooling(layers.BlurPooling, None, 3),
        "local": convolution(layers.LocallyConnected),
        "separable": convolution(layers.SeparableConv),
        "spectral-conv": convolution(layers.SpectralConv),
        "randomized-relu": lambda: (layers.RandomizedReLU(), None, keras.layers.LeakyReLU()),
    }


class Stem(keras.Layer):
    """Stands for the layers before: it asks for the input's gradient, and costs nothing."""

    def build(self, shape):
        self.weight = self.add_weight(shape=(), initializer="ones")

    def call(self, x):
        @tf.custom_gradient
        def attach(weight):
            return x, lambda upstream: tf.reshape(upstream, [-1])[0]

        return attach(tf.convert_to_tensor(self.weight))


def head(upstream, y):
    """Stands for the layers after: a loss whose gradient is the target, and costs nothing."""

    @tf.custom_gradient
    def loss(y):
        with tf.control_dependencies([y]):  # As in a network, the backward pass has to wait.
            gradient = tf.identity(upstream)
        return tf.reshape(y, [-1])[0], lambda _: gradient

    return loss(y)


class Probe(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
        return head(y, y_pred)


def keras_step(layer, x, training):
    """Keras's own `train_step`, or `predict_step`, on a model that is little but this layer."""
    model = Probe([Stem(), layer])
    with layers.plain_ops():  # Leaves all the compiling to the first timed call.
        y = model(x)
    if not training:
        predict = tf.function(model.predict_step)
        return lambda: predict(x)
    model.compile(keras.optimizers.SGD(1e-9), jit_compile=False)
    model.optimizer.build(model.trainable_variables)
    step, batch = tf.function(model.train_step), (x, tf.random.normal(y.shape, dtype=y.dtype))
    return lambda: step(batch)


def seconds(step):
    start = time.perf_counter()
    step()
    return time.perf_counter() - start


def race(steps, rounds):
    """Each step's first call and its median. Quick steps run several times a round."""
    first = [seconds(step) for step in steps]
    times = [[] for _ in steps]
    for _ in range(rounds):
        for step, own in zip(steps, times, strict=True):
            own.append(seconds(step))
            own.extend(seconds(step) for _ in range(min(int(0.05 / own[-1]), 10)))
    return first, [statistics.median(own) for own in times]


def main():
    names = list(contests(2, 1))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", default=["2-D"], help=", ".join(SETTINGS))
    parser.add_argument("--layers", nargs="+", default=names[:7], choices=names)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    tf.get_logger().setLevel("ERROR")
    print("| Setting | Layer | ms | Peer, ms | Speed-up | Built-in, ms | Cost | First call, s |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for setting in arguments.settings:
        shape, precision, training = SETTINGS[setting]
        keras.config.set_dtype_policy(precision)
        x = tf.nn.relu(tf.random.normal(shape, dtype=keras.config.dtype_policy().compute_dtype))
        for name in arguments.layers:
            rivals = contests(len(shape) - 2, shape[-1])[name]()
            steps = [keras_step(layer, x, training) for layer in rivals if layer]
            first, (ours, *peer, built_in) = race(steps, arguments.rounds)
            versus = f"{peer[0] * 1e3:.1f} | {peer[0] / ours:.1f}×" if peer else " | "
            print(
                f"| {setting} | {name} | {ours * 1e3:.1f} | {versus} | {built_in * 1e3:.1f} "
                f"| {ours / built_in:.2f}× | {first[0] - ours:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
