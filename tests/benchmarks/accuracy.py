"""The default recipes on public data of each kind: test scores over seeds, with intervals.

    python -m tests.benchmarks.accuracy DATA RECORDINGS [NAME ...]

DATA holds vesselmnist3d.npz and series/; RECORDINGS is the Free Spoken Digit Dataset.
"""

import argparse
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from scipy.stats import bootstrap

import kcnn

SERIES = ("GunPoint", "ItalyPowerDemand", "OSULeaf", "BasicMotions", "JapaneseVowels")


def list_sources(folder, recordings):
    files, pattern = kcnn.data.Files, "{label}_{speaker}_{take}.wav"
    return {
        **{name: (files(folder / "series" / name), "accuracy") for name in SERIES},
        "Airline": (files(folder / "series" / "Airline.csv"), "mae"),
        "takes": (files(recordings, pattern=pattern, test_where="take=0..4"), "accuracy"),
        "speaker": (files(recordings, pattern=pattern, test_where="speaker=theo"), "accuracy"),
        "vessels": (files(folder / "vesselmnist3d.npz"), "auc"),
    }


def report(name, source, metric):
    result = kcnn.train(source, seeds=3)
    from kcnn.training.metrics import accuracy_interval, score

    test, mean = source.load().test, result.metrics[f"test_{metric}"]
    if metric == "accuracy":
        low, high = accuracy_interval(mean, len(test))
    else:
        outputs = [kcnn.predict(run, test.x).outputs for run in result.runs]
        low, high = bootstrap(
            [np.arange(len(test))],
            lambda rows: np.mean([score(each[rows], test.y[rows])[metric] for each in outputs]),
            n_resamples=1000,
            method="percentile",
            rng=0,
        ).confidence_interval
    seeds = " ".join(f"{run.metrics[f'test_{metric}']:.4f}" for run in result.runs)
    trivial = {
        rule: round(result.metrics[key], 4)
        for rule in ("baseline", "seasonal")
        if (key := f"{rule}_test_{metric}") in result.metrics
    }
    print(
        f"{name}: {metric} {mean:.4f} ({low:.4f} to {high:.4f}, {len(test)} samples; "
        f"seeds {seeds}) in {result.train_seconds:.1f} s; {trivial}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("names", nargs="*")
    options = parser.parse_args()
    sources = list_sources(options.data.resolve(), options.recordings.resolve())
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name in options.names or sources:
            report(name, *sources[name])


if __name__ == "__main__":
    main()
