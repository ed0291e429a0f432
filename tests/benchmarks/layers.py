"""Times each layer beside its peer and Keras's nearest built-in, interleaved.

python -m tests.benchmarks.layers [SETTING ...] [--layers NAME ...] [--rounds N]

It runs on TensorFlow, and on JAX with KERAS_BACKEND=jax.
"""

import argparse
import os
import statistics
import time

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras

from kcnn import layers
from tests.benchmarks import layers_peers as peers
from tests.benchmarks.layers_steps import make_step

SETTINGS = {  # shape, precision, training
    "2-D": ((128, 32, 32, 64), "float32", True),
    "inference": ((128, 32, 32, 64), "float32", False),
    "bfloat16": ((128, 32, 32, 64), "mixed_bfloat16", True),
    "odd": ((128, 27, 27, 24), "float32", True),
    "small": ((64, 8, 8, 32), "float32", True),
    "large": ((8, 224, 224, 32), "float32", True),
    "1-D": ((64, 1024, 64), "float32", True),
    "3-D": ((8, 24, 24, 24, 32), "float32", True),
    "gpu": ((256, 64, 64, 64), "float32", True),  # Enough work to hide the cost of a launch.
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


def sample(shape, dtype):
    return keras.ops.relu(keras.random.normal(shape, dtype=dtype))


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
    parser.add_argument("--no-peers", action="store_true", help="they take most of the time")
    arguments = parser.parse_args()
    print("| Setting | Layer | ms | Peer, ms | Speed-up | Built-in, ms | Cost | First call, s |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    for setting in arguments.settings:
        shape, precision, training = SETTINGS[setting]
        keras.config.set_dtype_policy(precision)
        x = sample(shape, keras.config.dtype_policy().compute_dtype)
        for name in arguments.layers:
            rivals = contests(len(shape) - 2, shape[-1])[name]()
            rivals = rivals[::2] if arguments.no_peers else rivals
            steps = [make_step(layer, x, training) for layer in rivals if layer]
            first, (ours, *peer, built_in) = race(steps, arguments.rounds)
            versus = f"{peer[0] * 1e3:.2f} | {peer[0] / ours:.1f}×" if peer else " | "
            print(
                f"| {setting} | {name} | {ours * 1e3:.2f} | {versus} | {built_in * 1e3:.2f} "
                f"| {ours / built_in:.2f}× | {first[0] - ours:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
