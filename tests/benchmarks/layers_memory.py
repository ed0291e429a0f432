"""Each layer's peak memory in a training step, and how spectral pooling grows, on TensorFlow.

python -m tests.benchmarks.layers_memory
"""

import math

from tests.benchmarks.layers import race, sample  # isort: skip  (It sets TensorFlow up.)

import keras
import tensorflow as tf

from kcnn import layers
from tests.benchmarks.layers_steps import make_step

IMAGES, VOLUMES = (32, 64, 64, 16), (8, 24, 24, 24, 16)
SAME = {"padding": "same"}
CASES = {
    "Keras's max pooling, 2×2": (lambda: keras.layers.MaxPooling2D(), IMAGES),
    "Mixed, 2×2": (layers.MixedPooling, IMAGES),
    "Mixed, 5×5 stride 1": (lambda: layers.MixedPooling(5, 1, **SAME), IMAGES),
    "Mixed, 15×15 stride 1": (lambda: layers.MixedPooling(15, 1, **SAME), IMAGES),
    "Gated, 5×5 stride 1": (lambda: layers.MixedPooling(5, 1, mode="gated", **SAME), IMAGES),
    "Gated, 9×9 stride 1": (lambda: layers.MixedPooling(9, 1, mode="gated", **SAME), IMAGES),
    "Stochastic, 5×5 stride 1": (lambda: layers.StochasticPooling(5, 1, **SAME), IMAGES),
    "Stochastic, 15×15 stride 1": (lambda: layers.StochasticPooling(15, 1, **SAME), IMAGES),
    "Blur, 7×7×7 stride 1": (lambda: layers.BlurPooling(7, 1, **SAME), VOLUMES),
    "Spectral, 2": (layers.SpectralPooling, IMAGES),
    "Tiled, 3×3, tile 2": (lambda: layers.TiledConv(16, 3, **SAME), IMAGES),
    "Tiled, 9×9, tile 8": (lambda: layers.TiledConv(16, 9, 8, **SAME), IMAGES),
    "Tiled, 9×9 stride 2, tile 4": (lambda: layers.TiledConv(16, 9, 4, 2, **SAME), IMAGES),
    "Tiled, 3×3×3, tile 4": (lambda: layers.TiledConv(16, 3, 4, **SAME), VOLUMES),
    "Locally connected, 3×3": (lambda: layers.LocallyConnected(16, 3, **SAME), IMAGES),
}
LENGTHS = (40_000, 160_000, 160_001, 640_000)  # 160,001 is prime.


def measure(layer, shape):
    """The first call's seconds, a later one's, its peak bytes, and those of the data it holds."""
    x = sample(shape, "float32")
    step = make_step(layer, x, training=True)
    (first,), (later,) = race([step], rounds=1)
    tf.config.experimental.reset_memory_stats("CPU:0")
    before = tf.config.experimental.get_memory_info("CPU:0")["current"]
    step()
    peak = tf.config.experimental.get_memory_info("CPU:0")["peak"] - before
    values = math.prod(shape) + math.prod(layer.compute_output_shape(shape)) + layer.count_params()
    return first - later, later, peak, 4 * values


def main():
    signals = {f"Spectral, {n:,} samples": (layers.SpectralPooling, (2, n, 8)) for n in LENGTHS}
    print("| Layer | ms | Peak, MB | Peak ÷ (input + output + weights) | First call, s |")
    print("|---|--:|--:|--:|--:|")
    for name, (make, shape) in (CASES | signals).items():
        first, later, peak, data = measure(make(), shape)
        row = f"{later * 1e3:.0f} | {peak / 1e6:.0f} | {peak / data:.1f} | {first:.1f}"
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
