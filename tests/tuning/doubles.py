"""A recipe that trains in moments, and workers that need no process."""

import pickle
from concurrent.futures import Executor, Future
from dataclasses import replace

import numpy as np

from kcnn.tuning.job import Report
from kcnn.tuning.workers import Workers

RATE = "training.learning_rate"


def make_arrays(count=120, seed=0):
    """Three classes of noisy series, each with a bump in its own place."""
    y = np.arange(count) % 3
    x = np.random.default_rng(seed).normal(size=(count, 12, 1)).astype("float32")
    x[np.arange(count), 2 + 4 * y] += 2.5
    return x, y


def make_recipe(space=None, epochs=3, **changes):
    from kcnn import Recipe, Training, data, models

    return Recipe(
        data=data.Arrays(*make_arrays(), validation=0.25),
        model=models.ConvNet(filters=(4,), batchnorm=False),
        training=Training(epochs=epochs, batch_size=24, learning_rate=0.01),
        space=space or {},
        name="bumps",
    ).override(changes)


class InlineWorkers(Workers):
    """With a script, `script(recipe, epoch)` is the validation accuracy, or raises."""

    def __init__(self, script=None, count=1):
        self.script = script
        self.jobs = []  # (worker, recipe, job, dataset)
        self._executors = [_Inline(self) for _ in range(count)]

    def executors(self):
        return self._executors

    def share(self, dataset, *, with_test):
        return dataset if with_test else replace(dataset, test=None)

    def close(self):
        pass

    def play(self, recipe, job):
        try:
            scores = [self.script(recipe, epoch) for epoch in range(1, job.until + 1)]
        except Outcome as outcome:
            return Report(outcome=str(outcome), reason=f"scripted to be {outcome}")
        history = [{"val_accuracy": score, "val_loss": 1 - score} for score in scores]
        report = Report(history=history, metrics={"parameters": 1}, seconds=job.until - job.start)
        if job.until < recipe.training.epochs:
            return replace(report, checkpoint=b"%d" % job.until)
        return replace(report, outcome="finished", metrics=report.metrics | history[-1])


class Outcome(Exception):
    """Raised by a script: diverged, failed or rejected."""


class _Inline(Executor):
    def __init__(self, workers):
        self._workers = workers

    def submit(self, function, job, dataset):
        workers, recipe, future = self._workers, pickle.loads(job.recipe), Future()
        workers.jobs.append((self, recipe, job, dataset))
        future.set_result(workers.play(recipe, job) if workers.script else function(job, dataset))
        return future
