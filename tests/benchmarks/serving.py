"""Throughput and latency of kcnn's predictions and exports, beside Keras on the same network.

    python tests/benchmarks/serving.py [RUN] [--rounds 5]

Without RUN it first trains the `reference` recipe for an epoch, in a temporary folder. Rounds are
interleaved, and a way of predicting that has several settings is shown at its best.
"""

import argparse
import contextlib
import os
import tempfile
import time
from pathlib import Path
from statistics import median

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np

import kcnn
from kcnn import runtime
from kcnn.console import make_table, open_console
from kcnn.data.decoding import count_cores

runtime.prepare()  # the peer gets oneDNN too
CORES = count_cores()


def open_onnx(path, threads):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda x: session.run(None, {"input": x})[0]


def open_litert(path, threads, shape):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    given = interpreter.get_input_details()[0]["index"]
    answer = interpreter.get_output_details()[0]["index"]
    interpreter.resize_tensor_input(given, shape)
    interpreter.allocate_tensors()

    def run(x):
        interpreter.set_tensor(given, x)
        interpreter.invoke()
        return interpreter.get_tensor(answer)

    return run


def open_saved_model(path):
    import tensorflow as tf

    loaded = tf.saved_model.load(str(path))
    return lambda x: loaded.signatures["serving_default"](input=x)["output"].numpy()


def compile_call(model, shape, xla):
    import tensorflow as tf

    function = tf.function(lambda x: model(x, training=False), jit_compile=xla)
    concrete = function.get_concrete_function(tf.TensorSpec(shape))
    return lambda x: concrete(x).numpy()


def in_batches(run, size):
    return lambda x: np.concatenate(
        [run(x[at : at + size].astype("float32")) for at in range(0, len(x), size)]
    )


def list_batch_ways(run, model, files, shape):
    """Functions of all the samples, by name and setting. The first name is the peer."""
    from kcnn.serving import TrainedModel

    ways, loaded = {}, TrainedModel(run)
    loaded.predict(np.zeros((2**24 // np.prod(shape) + 512, *shape), "uint8"))  # it compiles now
    for size in 128, 256, 512:
        ways["model.predict, best batch size", size] = lambda x, n=size: model.predict(x, n, 0)
    ways["model.predict, as it comes", 32] = lambda x: model.predict(x, verbose=0)
    ways["TrainedModel.predict", ""] = lambda x: loaded.predict(x).outputs
    ways["kcnn.predict, called again", ""] = lambda x: kcnn.predict(run, x).outputs
    ways["a first call, loading included", ""] = lambda x: TrainedModel(run).predict(x).outputs
    ways["SavedModel", 128] = in_batches(open_saved_model(files["SavedModel"]), 128)
    ways["ONNX Runtime", 64] = in_batches(open_onnx(files["ONNX"], CORES), 64)
    for name in "LiteRT", "LiteRT int8":
        ways[name, 64] = in_batches(open_litert(files[name], CORES, (64, *shape)), 64)
    return ways


def list_single_ways(run, model, files, shape):
    from kcnn.serving import TrainedModel

    ways, one, loaded = {}, (1, *shape), TrainedModel(run)
    for setting in "graph", "XLA":
        ways["compiled Keras call", setting] = compile_call(model, one, setting == "XLA")
    ways["TrainedModel.predict", ""] = lambda x: loaded.predict(x).outputs
    ways["SavedModel", ""] = open_saved_model(files["SavedModel"])
    for threads in {1, CORES}:
        setting = f"threads={threads}"
        ways["ONNX Runtime", setting] = open_onnx(files["ONNX"], threads)
        for name in "LiteRT", "LiteRT int8":
            ways[name, setting] = open_litert(files[name], threads, one)
    return ways


def race(ways, x, wanted, rounds, calls):
    """For each name: its best setting, and that one's seconds a call in each round."""
    for (name, _), way in ways.items():
        found = way(x)  # also the warm-up
        assert "int8" in name or np.allclose(found, wanted, atol=1e-3), name
    seconds = {key: [] for key in ways}
    for _ in range(rounds):
        for key, way in ways.items():
            time.sleep(0.05)  # the last runtime's threads may still be spinning
            start = time.perf_counter()
            for _ in range(calls):
                way(x)
            seconds[key].append((time.perf_counter() - start) / calls)
    best = {}
    for (name, setting), times in seconds.items():
        if name not in best or median(times) < median(best[name][1]):
            best[name] = setting, times
    return best


def show(best, unit, convert):
    peer = median(next(iter(best.values()))[1])
    rows = []
    for name, (setting, times) in best.items():
        low, high = sorted(map(convert, (min(times), max(times))))
        middle, ratio = convert(median(times)), peer / median(times)
        rows.append(
            (name, setting, f"{middle:,.0f}", f"{low:,.0f} to {high:,.0f}", f"{ratio:.1f}×")
        )
    open_console().print(make_table(["", "setting", unit, "range", "speed"], rows), "")


def measure(run, folder, samples, rounds):
    from kcnn.experiment import stored

    files = {
        "SavedModel": kcnn.export(run, folder / "saved", format="savedmodel").path,
        "ONNX": kcnn.export(run, folder / "model.onnx").path,
        "LiteRT": kcnn.export(run, folder / "model.tflite").path,
    }
    small = kcnn.export(run, folder / "int8.tflite", int8=True)
    files["LiteRT int8"] = small.path
    print(small, f"\nfloat32: {files['LiteRT'].stat().st_size:,} bytes\n")
    model, train = kcnn.load_model(run), stored.load_dataset(stored.find_run(run)).train
    x = train.take(np.arange(samples // 64 * 64) % len(train))
    wanted, shape = model.predict(x, 128, 0), x.shape[1:]
    best = race(list_batch_ways(run, model, files, shape), x, wanted, rounds, 1)
    show(best, "samples/s", lambda seconds: len(x) / seconds)
    one = x[:1].astype("float32")
    best = race(list_single_ways(run, model, files, shape), one, wanted[:1], rounds, 200)
    show(best, "µs", lambda seconds: seconds * 1e6)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("--samples", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir("." if given.run else folder):
        run = given.run or kcnn.train("reference", {"training.epochs": 1})
        measure(run, Path(folder), given.samples, given.rounds)


if __name__ == "__main__":
    main()
