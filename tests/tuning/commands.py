"""Real processes for the fault tests, forked from one that has imported the large libraries."""

import json
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil

from tests.runs.stores import is_alive, wait_for
from tests.tuning.doubles import InlineWorkers, make_arrays

_PRELOADED = [
    "kcnn.cli",
    "kcnn.tuning.stages",
    "mlflow.store.tracking.sqlalchemy_store",
    "pytest",
]

# A user's own recipe file. Its last trial waits in its second epoch while the file `hold` exists.
RECIPE = """
import os, signal, time
from pathlib import Path

import keras

from kcnn import Choice, Recipe, Training, data, main, models

HERE = Path({folder!r})


class Gate(keras.callbacks.Callback):
    def on_epoch_begin(self, epoch, logs=None):
        if epoch == 1 and self.model.optimizer.learning_rate > 0.035 and (HERE / "hold").exists():
            (HERE / f"held-{{os.getpid()}}").touch()
            while (HERE / "hold").exists():
                time.sleep(0.05)


class Halved(keras.layers.Layer):
    def call(self, x):
        return keras.ops.relu(x) / 2


class Killed(Halved):
    def build(self, shape):  # as the kernel ends a process that has used up the memory
        os.kill(os.getpid(), signal.SIGKILL)


class Greedy(Halved):
    def build(self, shape):
        bytearray(1 << 60)


recipe = Recipe(
    data=data.Files(HERE / "bumps.npz"),
    model=models.ConvNet(filters=(4,), batchnorm=False, activation=Halved),
    training=Training(epochs=2, batch_size=24, learning_rate=0.01, callbacks=[Gate()]),
    space={{"training.learning_rate": Choice(0.01, 0.02, 0.04), {more}}},
)

if __name__ == "__main__":
    main(recipe)
"""
SEARCH = "search", "bumps.py", "--tuner", "grid", "--confirm", "0", "--json"


def write_project(more_space=""):
    np.savez("bumps.npz", **dict(zip("xy", make_arrays(), strict=True)))
    Path("bumps.py").write_text(RECIPE.format(folder=str(Path.cwd()), more=more_space))
    Path("hold").touch()


def wait_until_held():
    """The process in which the last trial waits."""
    (held,) = wait_for(lambda: list(Path().glob("held-*")))
    held.unlink()
    return psutil.Process(int(held.name.removeprefix("held-")))


class Process:
    """Calls a function in a session of its own. It ends with the block, as do its descendants."""

    def __init__(self, function, *arguments):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        self._streams = [tempfile.NamedTemporaryFile("r") for _ in range(2)]  # noqa: SIM115
        names = [stream.name for stream in self._streams]
        self._process = context.Process(
            target=_enter, args=(dict(os.environ), names, function, arguments)
        )
        self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self._process.is_alive():
            for member in self.family():
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        self._process.join()
        print(self.errors)
        for stream in self._streams:
            stream.close()

    def family(self):
        with suppress(psutil.NoSuchProcess):
            head = psutil.Process(self.pid)
            return [head, *head.children(recursive=True)]
        return []

    def kill(self):
        self._process.kill()
        self._process.join()

    def wait(self):
        wait_for(lambda: not self._process.is_alive())
        return self._process.exitcode

    def result(self):
        assert self.wait() == 0
        return json.loads(Path(self._streams[0].name).read_text())

    @property
    def errors(self):
        return Path(self._streams[1].name).read_text()


def _enter(environment, streams, function, arguments):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, name in enumerate(streams, 1):
        os.dup2(os.open(name, os.O_WRONLY), descriptor)
    function(*arguments)


def run_kcnn(*arguments):
    from kcnn.cli import run

    run([*map(str, arguments)])


def run_kcnn_alone(*arguments, script=None):
    """Trains in the command's own process, where a test is not about the workers."""
    from kcnn.tuning import searches

    searches.open_workers = lambda *_: closing(InlineWorkers(script, count=1 + bool(script)))
    run_kcnn(*arguments)


def run_script(*arguments):
    sys.argv = [*map(str, arguments)]
    runpy.run_path(sys.argv[0], run_name="__main__")


def wait_until_gone(processes):
    wait_for(lambda: not any(map(is_alive, processes)))
