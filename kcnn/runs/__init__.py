"""Runs in MLflow: writing them, reading them back and comparing them."""

from kcnn.runs.active import ActiveRun
from kcnn.runs.comparison import Comparison, compare, compare_runs
from kcnn.runs.interface import ui
from kcnn.runs.names import (
    DATA_NAME_TAG,
    DATA_TAG,
    DIRECTION_TAG,
    EPOCHS_TAG,
    FINAL_TAG,
    OBJECTIVE_TAG,
    OUTCOME_TAG,
    REASON_TAG,
    ROLE_TAG,
    higher_is_better,
    on_test,
)
from kcnn.runs.record import Run
from kcnn.runs.store import Store

__all__ = [
    "DATA_NAME_TAG",
    "DATA_TAG",
    "DIRECTION_TAG",
    "EPOCHS_TAG",
    "FINAL_TAG",
    "OBJECTIVE_TAG",
    "OUTCOME_TAG",
    "REASON_TAG",
    "ROLE_TAG",
    "ActiveRun",
    "Comparison",
    "Run",
    "Store",
    "compare",
    "compare_runs",
    "higher_is_better",
    "on_test",
    "ui",
]
