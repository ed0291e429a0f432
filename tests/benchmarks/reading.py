"""Reading a folder of images: kcnn's first and later reads against one pass of Keras's loader.

    python tests/benchmarks/reading.py FOLDER [--rounds 3]
    python tests/benchmarks/reading.py FOLDER --copies 10
    python tests/benchmarks/reading.py FOLDER --allow 2

FOLDER holds class folders of 32 × 32 JPEGs. With --copies, a set that many times larger is made
of hard links beside it, and the peak memory of reading each is compared. With --allow, the
process may allocate that many GB (on Linux), and trains on the images enlarged to 160 × 160.
Imports are not timed.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median


def time_kcnn(folder, cache):
    from kcnn.data import Files

    os.environ["KCNN_CACHE"] = cache
    start = time.perf_counter()
    dataset = Files(folder).load()
    return time.perf_counter() - start, dataset.train.samples


def time_keras(folder):
    import keras

    start = time.perf_counter()
    batches = keras.utils.image_dataset_from_directory(
        folder, image_size=(32, 32), batch_size=256, shuffle=False, verbose=False
    )
    count = sum(len(labels) for _, labels in batches)
    return time.perf_counter() - start, count


def compare_speed(folder, rounds):
    seconds = {"Keras, one pass": [], "kcnn, first read": [], "kcnn, later read": []}
    peer, first, later = seconds.values()
    for _ in range(rounds):
        elapsed, count = time_keras(folder)
        peer.append(elapsed)
        with tempfile.TemporaryDirectory() as cache:
            for times in first, later:
                elapsed, samples = time_kcnn(folder, cache)
                assert len(samples) == count
                times.append(elapsed)
    print(f"{count:,} files, median of {rounds} interleaved rounds")
    for name, times in seconds.items():
        print(
            f"{name:18}{median(times):6.2f} s  ({min(times):.2f} to {max(times):.2f})"
            f"{median(peer) / median(times):6.1f}×"
        )


def train_within(folder, gigabytes):
    resource.setrlimit(resource.RLIMIT_DATA, (int(gigabytes * 1e9),) * 2)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"KCNN_CACHE": scratch, "MLFLOW_TRACKING_URI": f"sqlite:///{scratch}/runs.db"}
        import kcnn

        source = kcnn.data.Files(folder, size=160)
        model = kcnn.models.ConvNet(filters=(8, 16), kernel_size=(5, 3), strides=(5, 2))
        print(
            f"{source.load().train.samples.nbytes / 1e9:.1f} GB of samples, {gigabytes} GB allowed"
        )
        print(kcnn.train(kcnn.Recipe(data=source, model=model, training=kcnn.Training(epochs=1))))


def measure_memory(folder):
    with tempfile.TemporaryDirectory() as cache:
        seconds, samples = time_kcnn(folder, cache)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        print(json.dumps([len(samples), samples.nbytes, peak, seconds]))


def compare_memory(folder, copies):
    with tempfile.TemporaryDirectory(dir=folder.parent) as larger:
        for source in folder.iterdir():
            (target := Path(larger, source.name)).mkdir()
            for name in (file.name for file in source.iterdir()):
                for copy in range(copies):
                    os.link(f"{source}/{name}", f"{target}/{copy}-{name}")
        for each in folder, larger:
            output = subprocess.check_output([sys.executable, __file__, each, "--memory"])
            count, size, peak, seconds = json.loads(output)
            print(
                f"{count:9,} files {size / 1e6:6.0f} MB decoded {peak / 1e6:5.0f} MB at peak "
                f"{seconds:5.1f} s"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--copies", type=int)
    parser.add_argument("--allow", type=float)
    parser.add_argument("--memory", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.memory:
        measure_memory(arguments.folder)
    elif arguments.allow:
        train_within(arguments.folder, arguments.allow)
    elif arguments.copies:
        compare_memory(arguments.folder.resolve(), arguments.copies)
    else:
        compare_speed(arguments.folder, arguments.rounds)
