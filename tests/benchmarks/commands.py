"""Every command and public function, beside the stock way of doing the same, with peak memory.

python -m tests.benchmarks.commands [--sizes small large] [--only WORD ...]

Each job is a new process. "Whole" is what a command takes. "Call" is what its function takes once
Keras is imported, as in a notebook. The network is small and trains for one epoch, so that what
surrounds the training shows.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import chdir, suppress
from math import nan
from os import environ
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from tests.benchmarks import commands_peers
from tests.benchmarks.commands_peers import POOLINGS, RATES, SEEDS, SIDE, WIDTH
from tests.benchmarks.search_scale import multiply_runs
from tests.runs.stores import find_free_port, running

# Training images, and runs in the store. Usual sizes lie between, at a tenth of the large ones.
SIZES = {"small": (500, 10), "large": (50_000, 2_000)}
CLASSES = 10

RECIPE = (
    f"reference --data ../photos training.epochs=1 model.filters={WIDTH},{2 * WIDTH},{4 * WIDTH}"
)
VARY = f"--vary model.pooling={','.join(POOLINGS)}"
VARY_RATE = f"--vary training.learning_rate={','.join(map(str, RATES))}"

# kcnn's command, or its function after "@"; then the peer's function, or a command of MLflow's.
JOBS = {
    "--help": ("--help", "mlflow --help"),
    "recipes": ("recipes", None),
    "describe": (f"describe {RECIPE}", "describe"),
    "train": (f"train {RECIPE} --name first", "train"),
    "search": (f"search {RECIPE} --tuner grid --confirm 0 {VARY} {VARY_RATE}", "search"),
    "study": (f"study {RECIPE} {VARY} --seeds {SEEDS} --tune 0", "study"),
    "evaluate": ("evaluate first", "evaluate"),
    "report": ("report first", "report"),
    "predict": ("predict first ../photos/train", "predict"),
    "export keras": ("export first -o out.keras", "export keras out.keras"),
    "export savedmodel": ("export first -o out --format savedmodel", "export tf_saved_model out"),
    "export onnx": ("export first -o out.onnx", "export onnx out.onnx"),
    "export litert": ("export first -o out.tflite", "export litert out.tflite"),
    "serve": (
        "serve first --port PORT",
        "mlflow models serve --model-uri MODEL --env-manager local --port PORT",
    ),
    "load_model()": ("@load_model", "load_model"),
    "predict(array)": ("@predict_array", "predict_array"),
    "track()": ("@track", "track"),
    "check_layer()": ("@check_layer", None),
    "compare": ("compare", "compare"),
    "report, experiment": ("report reference", None),
    "ui": ("ui --no-browser --port PORT", "mlflow ui --port PORT"),
}
WITHOUT_KERAS = ("--help", "recipes", "compare", "ui")


def run_ours(first, *rest):
    import kcnn.cli

    def track():
        train, validation, _ = commands_peers.read_splits()
        tuner = kcnn.track(commands_peers.make_tuner(train, "track", max_trials=1))
        tuner.search(train, validation_data=validation, verbose=0)

    functions = {
        "@load_model": lambda: kcnn.load_model("first"),
        "@predict_array": lambda: kcnn.predict("first", np.load("../array.npy")),
        "@track": track,
        "@check_layer": lambda: kcnn.testing.check_layer(kcnn.layers.MixedPooling(2), (2, 8, 8, 3)),
    }
    if first not in WITHOUT_KERAS:
        kcnn.runtime.prepare()
    job = functions.get(first, lambda: kcnn.cli.run([first, *rest]))
    commands_peers.time_job([] if first in WITHOUT_KERAS else ["keras"], job)


def write_photos(folder, count):
    """Each class is a pattern under noise. A fifth as many again are the test split."""
    rng = np.random.default_rng(0)
    patterns = rng.integers(64, 192, (CLASSES, 4, 4, 3)).repeat(SIDE // 4, 1).repeat(SIDE // 4, 2)
    images = np.empty((count + count // 5, SIDE, SIDE, 3), "uint8")
    for number in range(len(images)):
        images[number] = patterns[number % CLASSES] + rng.integers(-64, 64, images.shape[1:])
        home = folder / "photos" / ("train" if number < count else "test") / str(number % CLASSES)
        home.mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[number]).save(home / f"{number}.jpg")
    np.save(folder / "array.npy", images[:count])


def spell(command, ours):
    if command.startswith("mlflow"):
        return ["-m", *shlex.split(command)]
    if command == "--help":
        return ["-m", "kcnn", command]
    if ours:
        return ["-m", "tests.benchmarks.commands", "--job", *shlex.split(command)]
    return ["-m", "tests.benchmarks.commands_peers", *shlex.split(command)]


def answers(port, scores):
    sample = json.dumps({"inputs": np.zeros((1, SIDE, SIDE, 3)).tolist()}).encode()
    path, body = ("invocations", sample) if scores else ("health", None)
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"http://127.0.0.1:{port}/{path}", body, headers)
    with suppress(OSError), urllib.request.urlopen(request, timeout=60):
        return True
    return False


def weigh(process):
    """Bytes in memory. What a family of processes shares counts once."""
    if children := process.children(recursive=True):
        return sum(member.memory_full_info().pss for member in [process, *children])
    return process.memory_info().rss


def measure(command, ours, folder):
    """Whole seconds, the call's seconds, and the peak megabytes of all its processes together.

    A server is timed to its first answer.
    """
    port, serves, peak = find_free_port(), "PORT" in command, 0
    if "MODEL" in command:
        command = command.replace("MODEL", (folder / "model.uri").read_text())
    words = spell(command.replace("PORT", str(port)), ours)
    (folder / "seconds").unlink(missing_ok=True)
    environment = environ | {"PYTHONPATH": str(Path(__file__).parents[2])}
    environment["KCNN_CACHE"] = str(folder / "cache")
    environment["MLFLOW_TRACKING_URI"] = "" if ours else "sqlite:///mlflow.db"
    start = time.perf_counter()
    with (
        (folder / "log").open("w") as log,
        running(
            sys.executable, *words, cwd=folder, env=environment, stdout=log, stderr=log
        ) as process,
    ):
        while process.poll() is None and not (serves and answers(port, "serve" in command)):
            with suppress(psutil.Error):
                peak = max(peak, weigh(psutil.Process(process.pid)))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05 if time.perf_counter() - start < 1 else 0.2)
        whole = time.perf_counter() - start
        if process.poll() is None:  # a request may have waited through the server's start
            peak = max(peak, weigh(psutil.Process(process.pid)))
        elif process.returncode:
            print(f"{command} failed:\n{(folder / 'log').read_text()[-1500:]}", file=sys.stderr)
            return nan, nan, nan
    call = float((folder / "seconds").read_text()) if (folder / "seconds").exists() else nan
    return whole, call, peak / 1e6 or nan


def compare_all(root, size, words):
    images, runs = SIZES[size]
    write_photos(root, images)
    for side in "kcnn", "stock":
        (root / side).mkdir()
    print(f"\n{images:,} images, {runs:,} runs")
    print(f"{'':20}{'whole, seconds':>21}{'call, seconds':>21}{'peak MB':>14}")
    print(f"{'':20}{'   kcnn  stock  ratio' * 2}   kcnn  stock")
    for name, (ours, stock) in JOBS.items():
        if name != "train" and not any(word in name for word in words):
            continue
        if name == "compare":  # both sides read the same runs
            with chdir(root / "kcnn"):
                multiply_runs(runs)
            shutil.copy(root / "kcnn/mlruns/mlflow.db", root / "stock")
        mine = measure(ours, True, root / "kcnn")
        theirs = measure(stock, False, root / "stock") if stock else (nan, nan, nan)
        (whole, call, peak) = zip(mine, theirs, strict=True)
        times = "".join(f"{a:7.1f}{b:7.1f}{b / a:6.1f}×" for a, b in (whole, call))
        print(
            f"{name:20}{times}{peak[0]:7,.0f}{peak[1]:7,.0f}".replace("nan×", "   –").replace(
                "nan", "  –"
            ),
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", choices=list(SIZES), default=list(SIZES))
    parser.add_argument("--only", nargs="+", default=[""], help="train, and rows with these words")
    options = parser.parse_args()
    for size in options.sizes:
        with tempfile.TemporaryDirectory() as root:
            compare_all(Path(root), size, options.only)


if __name__ == "__main__":
    run_ours(*sys.argv[2:]) if sys.argv[1:2] == ["--job"] else main()
