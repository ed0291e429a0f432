"""Times whole searches, each a new process in an empty folder, beside the stock stacks.

python -m tests.benchmarks.search digits|reference|hyperband [--only NAME ...] [--keep FOLDER]

With --keep, the results of those that --only leaves out are read from that folder.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from kcnn import data
from kcnn.runs import Store
from kcnn.runs.local import LocalBackend
from tests.benchmarks import peers

ROOT = Path(__file__).parents[2]


def run(*arguments):
    """What the command printed, its seconds and, for kcnn, each epoch's validation accuracy."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    environment.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryDirectory() as folder:
        start = time.time()
        command = [sys.executable, "-m", *map(str, arguments)]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
        seconds = time.time() - start
        if done.returncode:
            sys.exit(done.stderr)
        found = json.loads(done.stdout.splitlines()[-1]) | {"whole": seconds}
        backend = LocalBackend(Path(folder, "mlruns", "mlflow.db"))
        curve = [
            (logged / 1000 - start, value)
            for each in Store(backend).runs()
            if each.params.get("seed") == 0
            for _, logged, key, value in backend.read_history(each)
            if key == "val_accuracy"
        ]
    return {"curve": sorted(curve)} | found


def run_kcnn(*arguments):
    found = run("kcnn", "search", *arguments, "--json")
    scores = [trial["metrics"].get("val_accuracy", 0) for trial in found["trials"]]
    return found | {"scores": scores, "test": found["best"]["metrics"].get("test_accuracy")}


def run_peer(*arguments):
    return run("tests.benchmarks.search_peers", *arguments)


def save_splits(path, **splits):
    arrays = {
        f"{a}_{part}": b for part, xy in splits.items() for a, b in zip("xy", xy, strict=True)
    }
    np.savez(path, **arrays)
    return path


def digits(folder, measure):
    found = measure("kcnn", run_kcnn, "digits")
    for key in found["searched"]:
        print(key, sorted({str(trial["params"].get(key)) for trial in found["trials"]}))


def reference(folder, measure):
    (x, y), _ = peers.fashion_mnist()
    part = save_splits(folder / "part.npz", train=(x[:6000], y[:6000]), val=(x[-1000:], y[-1000:]))
    stock = measure("KerasTuner", run_peer, "grid", part)
    grid = "--data", part, "--tuner", "grid", "--trials", 24, "training.epochs=2"
    ours = measure("kcnn", run_kcnn, "reference", *grid)
    assert [trial["epochs"] for trial in ours["trials"]] == [2] * len(stock["scores"])
    extra = ours["seconds"]["confirmation"] + ours["seconds"]["final"]
    print(f"kcnn is {stock['whole'] / ours['whole']:.2f} times as fast, and without its ", end="")
    print(f"confirmation and final model {stock['whole'] / (ours['whole'] - extra):.2f} times.")


def hyperband(folder, measure):
    dataset = data.Builtin("fashion_mnist").load()
    splits = {"train": dataset.train, "val": dataset.validation, "test": dataset.test}
    path = save_splits(folder / "all.npz", **{name: (s.x, s.y) for name, s in splits.items()})
    stock = measure("KerasTuner", run_peer, "hyperband", path)
    ours = measure("kcnn", run_kcnn, "fashion_mnist", "--minutes", stock["whole"] / 60)
    optuna = measure("Optuna", run_peer, "optuna", path, stock["whole"])
    print(f"kcnn makes {1 - (1 - ours['test']) / (1 - stock['test']):.0%} fewer test errors.")
    lines = {"kcnn": ours, "Optuna and PyTorch": optuna, "KerasTuner's Hyperband": stock}
    draw_curves(lines, "search.svg")


def draw_curves(lines, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, found in lines.items():
        seconds, scores = np.transpose([*found["curve"], (found["whole"], 0)])
        label = f"{name}: {found['test']:.1%} on test"
        axes.step(seconds, 100 * np.maximum.accumulate(scores), where="post", label=label)
    axes.set(xlabel="Seconds", ylabel="Best validation accuracy, %", xlim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main():
    contests = {each.__name__: each for each in (digits, reference, hyperband)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contest", choices=contests)
    parser.add_argument("--only", nargs="*", choices=["kcnn", "KerasTuner", "Optuna"])
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()

    def measure(name, function, *arguments):
        file = folder / f"{options.contest}-{name}.json"
        if options.only is None or name in options.only:
            file.write_text(json.dumps(function(*arguments)))
        if not file.exists():
            sys.exit(f"{name} has not run yet.")
        found = json.loads(file.read_text())
        stages = "".join(f", {key} {each:.1f} s" for key, each in found.get("seconds", {}).items())
        scores, test = found["scores"], found.get("test")
        print(
            f"{name}: {found['whole']:.1f} s{stages}; {len(scores)} trials, validation accuracy "
            f"best {max(scores):.4f}, mean {statistics.fmean(scores):.4f}"
            + (f"; test accuracy {test:.4f}" if test else ""),
            flush=True,
        )
        return found

    with tempfile.TemporaryDirectory() as scratch:
        folder = (options.keep or Path(scratch)).resolve()
        folder.mkdir(exist_ok=True)
        contests[options.contest](folder, measure)


if __name__ == "__main__":
    main()
