"""Each layer's peak memory in a training step, and how spectral pooling grows. Linux only.

python -m tests.benchmarks.layers_memory
"""

import ctypes
import gc
import math
import re
from pathlib import Path

from tests.benchmarks.layers import race, sample  # isort: skip  (It sets TensorFlow up.)

import keras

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

_LIBC = ctypes.CDLL("libc.so.6")
_MMAP_THRESHOLD = -3


def resident(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def measure(layer, shape):
    """The first call's seconds, a later one's, its peak bytes, and those of the data it holds."""
    x = sample(shape, "float32")
    step = make_step(layer, x, training=True)
    (first,), (later,) = race([step], rounds=1)
    gc.collect()
    _LIBC.malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident("VmRSS")
    step()
    values = math.prod(shape) + math.prod(layer.compute_output_shape(shape)) + layer.count_params()
    return first - later, later, resident("VmHWM") - before, 4 * values


def main():
    _LIBC.mallopt(_MMAP_THRESHOLD, 2**16)  # A freed tensor goes back to the system at once.
    signals = {f"Spectral, {n:,} samples": (layers.SpectralPooling, (2, n, 8)) for n in LENGTHS}
    print("| Layer | ms | Peak, MB | Peak ÷ (input + output + weights) | First call, s |")
    print("|---|--:|--:|--:|--:|")
    for name, (make, shape) in (CASES | signals).items():
        first, later, peak, data = measure(make(), shape)
        row = f"{later * 1e3:.0f} | {peak / 1e6:.0f} | {peak / data:.1f} | {first:.1f}"
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
