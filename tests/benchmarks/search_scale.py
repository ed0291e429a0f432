"""How a search and its store hold up over many trials. Run it in an empty folder.

python -m tests.benchmarks.search_scale memory|rate|compare [--trials N] [--scheduler ADDRESS]

`rate` uses the server in MLFLOW_TRACKING_URI, if there is one.
"""

import argparse
import pickle
import sqlite3
import subprocess
import sys
import time
import uuid
from collections import defaultdict
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

import numpy as np
import psutil

import kcnn
from kcnn.runs import Store
from kcnn.tuning.job import Report

KCNN = sys.executable, "-m", "kcnn"
SPACE = {
    "model.pooling": "max,mixed,stochastic,spectral",
    "model.filters": "[16,32],[32,64]",
    "training.learning_rate": "log:1e-4..1e-1",
}


def memory(trials=200):
    """The proportional set size of the search's processes, at its peak in each tenth."""
    vary = [word for path, values in SPACE.items() for word in ("--vary", f"{path}={values}")]
    options = "--tuner", "random", "--trials", str(trials), "--confirm", "0"
    search = psutil.Popen(
        [*KCNN, "search", "digits", "training.epochs=1", *vary, *options], stdout=subprocess.DEVNULL
    )
    peaks = defaultdict(lambda: np.zeros(2))
    while search.poll() is None:
        time.sleep(1)
        done = len(list(Path("mlruns/artifacts").glob("*"))) - 1
        with suppress(psutil.Error):
            own, *rest = (p.memory_full_info().pss for p in [search, *search.children(True)])
            if 0 < done < trials:
                tenth = -(-10 * done // trials)
                peaks[tenth] = np.maximum(peaks[tenth], [own, sum(rest)])
    print("trials  coordinator MB  workers MB")
    for tenth, (own, rest) in peaks.items():
        print(f"{tenth * trials // 10:6}  {own / 1e6:14.0f}  {rest / 1e6:10.0f}")


def answer(job, data):
    """What a worker would report of ten epochs, at once."""
    chance = np.random.default_rng(int(job.trial, 16))
    names = ["val_accuracy", "val_loss", *(f"metric{number}" for number in range(12))]
    epochs = pickle.loads(job.recipe).training.epochs
    history = [dict(zip(names, chance.random(14).tolist(), strict=True)) for _ in range(epochs)]
    metrics = history[-1] | {"parameters": 100_000}
    return Report("finished", "", history, metrics, checkpoint=bytes(1_200_000))


def rate(trials=200, scheduler=None):
    """Trials a second through real workers that train nothing."""
    kcnn.runtime.prepare()
    from kcnn.tuning import coordinator

    coordinator.work = import_module("tests.benchmarks.search_scale").answer
    options = {"tuner": "random", "trials": trials, "confirm": 0, "scheduler": scheduler}
    result = kcnn.search("digits", {"training.epochs": 10}, vary=SPACE, fresh=True, **options)
    started = sorted(run.started / 1000 for run in result.trials)[trials // 10 :]
    print(f"{(len(started) - 1) / (started[-1] - started[0]):.1f} trials a second")


def multiply_runs(count):
    """Copies the store's trials, each copy at another rate so that none shares a row."""
    trials = Store.open().runs(tags={"kcnn.role": "trial"}) or Store.open().runs()
    with closing(sqlite3.connect("mlruns/mlflow.db")) as database, database:
        for number in range(len(trials), count):
            original, copy = trials[number % len(trials)].id, uuid.uuid4().hex
            for table in "runs", "params", "tags", "metrics", "latest_metrics":
                columns = [row[1] for row in database.execute(f"PRAGMA table_info({table})")]
                values = ", ".join("?" if name == "run_uuid" else name for name in columns)
                query = f"INSERT INTO {table} SELECT {values} FROM {table} WHERE run_uuid = ?"
                database.execute(query, (copy, original))
            database.execute(
                "UPDATE params SET value = ? WHERE run_uuid = ? AND key LIKE '%.learning_rate'",
                (str(1 / number), copy),
            )


def compare(trials=2000, scheduler=None):
    if not Store.open().runs():
        rate(100, scheduler)
    multiply_runs(trials)
    for options in [], ["--json"], ["--format", "csv"], ["--where", "val_accuracy>0.5"]:
        start = time.perf_counter()
        subprocess.run([*KCNN, "compare", *options], check=True, stdout=subprocess.DEVNULL)
        print(f"{time.perf_counter() - start:.2f} s  kcnn compare {' '.join(options)}")
    print(f"on {len(Store.open().runs())} runs")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("what", choices=["memory", "rate", "compare"])
    parser.add_argument("--trials", type=int)
    parser.add_argument("--scheduler")
    given = vars(parser.parse_args())
    {"memory": memory, "rate": rate, "compare": compare}[given.pop("what")](**given)
