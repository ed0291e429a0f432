"""The commands behind a stored project, which its maker and its tests share."""

from contextlib import closing, contextmanager
from unittest.mock import patch

import kcnn
from tests.tuning.doubles import RATE, InlineWorkers

SMALL_SEARCH = {"vary": {RATE: [0.01, 0.03]}, "tuner": "grid", "confirm": 0}
SEARCH = {"trials": 5, "confirm": 0}
STUDY = {"vary": {"training.momentum": [0.5, 0.9]}, "seeds": 2, "tune": 1}


@contextmanager
def working_inline():
    workers = InlineWorkers()
    with (
        patch("kcnn.tuning.searches.open_workers", lambda *_: closing(workers)),
        patch("kcnn.tuning.studies.open_workers", lambda *_: closing(workers)),
    ):
        yield workers


def list_losses(run):
    return [logs["loss"] for logs in run.history().values() if "loss" in logs]


def finish_run():
    resumed = kcnn.train(resume="interrupted")
    return list_losses(kcnn.runs.Store.open().find(resumed))


def finish_search():
    found = kcnn.search("recipe.py", **SEARCH)
    trials = [[run.params[RATE], *list_losses(run)] for run in found.trials]
    return {"name": found.run.name, "trials": trials, "best": found.best.params[RATE]}


def finish_work():
    return {"run": finish_run(), "search": finish_search()}
