"""The tags that kcnn sets on a run, and how values are spelled inside MLflow's limits."""

import hashlib
import json
import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

FORMAT = 1

FORMAT_TAG = "kcnn.format"
DATA_TAG = "kcnn.data"  # the data set's fingerprint
DATA_NAME_TAG = "kcnn.data_name"
OBJECTIVE_TAG = "kcnn.objective"  # the validation metric that ranks the run
DIRECTION_TAG = "kcnn.direction"  # max or min, for an objective that is not one of kcnn's
ROLE_TAG = "kcnn.role"  # search, study, trial, confirmation, repeat or final; else a plain run
OUTCOME_TAG = "kcnn.outcome"  # what MLflow's status cannot say: diverged, stopped
REASON_TAG = "kcnn.reason"  # why the run did not finish
FINAL_TAG = "kcnn.final_run"  # on a search: the run that holds its model
EPOCHS_TAG = "kcnn.epochs"  # how many epochs a trial has had so far
OWNER_TAG = "kcnn.owner"  # the process that writes the run
PULSE_TAG = "kcnn.pulse"  # on a server: when that process last gave a sign of life
PARENT_TAG = "mlflow.parentRunId"

PARENT_ROLES = ("search", "study")

LONGEST_KEY = 250
LONGEST_VALUE = 5000

_SCORES = {"accuracy", "acc", "auc", "f1", "precision", "recall", "r2"}


def higher_is_better(metric: str) -> bool:
    """True of scores such as `val_macro_f1`; false of losses, errors and costs."""
    return not _SCORES.isdisjoint(metric.lower().split("_"))


def on_test(objective: str) -> str:
    """The name of a validation score's twin on the test split."""
    return objective.replace("val_", "test_", 1)


def direction_of(objective: str, tags: Mapping[str, str]) -> int:
    """1 if a run with these tags wants its objective high, and -1 if low."""
    usual = "max" if higher_is_better(objective) else "min"
    return 1 if tags.get(DIRECTION_TAG, usual) == "max" else -1


def spell_key(key: str) -> str:
    """MLflow refuses brackets and the like in a key, and anything that is not a plain path."""
    parts = re.sub(r"[^\w\-. /]", "_", key).split("/")
    return "/".join(part if part.strip(".") else "_" for part in parts).lstrip(".")[:LONGEST_KEY]


def shorten(text: str) -> str:
    """Texts that differ only past MLflow's limit still differ after the cut."""
    if len(text) <= LONGEST_VALUE:
        return text
    return f"{text[: LONGEST_VALUE - 20]}...{hashlib.sha256(text.encode()).hexdigest()[:16]}"


def spell_value(value: Any) -> str:
    """JSON, but with no quotes around text that cannot be mistaken for anything else."""
    plain = isinstance(value, str) and read_value(value) == value
    return shorten(value if plain else json.dumps(value))


@lru_cache(maxsize=4096)  # the runs of a search share most of their values
def read_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
