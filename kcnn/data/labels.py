"""From labels as found to a task and its targets."""

import re
from dataclasses import dataclass
from unicodedata import normalize

import numpy as np

from kcnn.data.dataset import Task
from kcnn.data.pool import list_some
from kcnn.errors import DataError, RecipeError

_FEW_CLASSES = 20


@dataclass(frozen=True, eq=False)
class Targets:
    task: Task
    y: np.ndarray  # a row for each sample of the pool
    class_names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def natural_key(name: str) -> tuple[list[tuple[float, str]], str]:
    """Sorts -1 before 2 before 10, and `class2` before `Class10`."""
    pieces = re.split(r"(^-?\d+(?:\.\d+)?$|\d+)", name.casefold())
    return [(float(piece), "") if at % 2 else (0, piece) for at, piece in enumerate(pieces)], name


def name_value(value: object) -> str:
    """The same name for 2, 2.0 and "2"."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return normalize("NFC", text)  # macOS stores an accent apart from its letter


def factorize(values: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """An index for each value, and the distinct values' names in natural order."""
    items = values.tolist()
    names = {item: name_value(item) for item in set(items)}
    ordered = tuple(sorted(set(names.values()), key=natural_key))
    places = {name: index for index, name in enumerate(ordered)}
    codes = {item: places[name] for item, name in names.items()}
    return np.fromiter(map(codes.__getitem__, items), np.int32, len(items)), ordered


def encode_labels(labels: np.ndarray, rows: np.ndarray, task: Task | None) -> Targets:
    if task == "forecast":
        if labels.ndim != 3:
            raise RecipeError("data.task=forecast needs one long table, to cut into windows.")
        return Targets(task, labels)
    values = labels[rows].reshape(len(rows), -1)
    if task != "regression" and _is_one_hot(values):
        values, task = values.argmax(axis=1)[:, None], "classification"
    notes: tuple[str, ...] = ()
    if task is None:
        task = _guess_task(values)
        if task == "regression":
            notes = ("The targets look like quantities, so the task is regression (data.task).",)
    if task == "regression":
        y = np.zeros((len(labels), values.shape[1]), np.float32)
        try:
            y[rows] = values.astype(np.float32)
        except ValueError as error:
            raise DataError(f"Regression needs numbers as targets: {error}.") from None
        if not np.isfinite(y).all():
            raise DataError("Regression needs targets that are finite as 32-bit numbers.")
        return Targets(task, y, notes=notes)
    if values.shape[1] != 1:
        raise DataError(f"Classification needs one label a sample; got {values.shape[1]}.")
    y = np.zeros(len(labels), np.int32)
    y[rows], names = factorize(values[:, 0])
    return Targets(task, y, names)


def rename_classes(targets: Targets, names: tuple[str, ...]) -> Targets:
    """Gives the labels 0, 1, 2... these names."""
    numbers = [str(index) for index in range(len(names))]
    if targets.task != "classification" or not set(targets.class_names) <= set(numbers):
        raise RecipeError(
            f"data.class_names names the classes 0 to {len(names) - 1}, but the data has "
            f"{list_some(targets.class_names) or 'no classes'}."
        )
    if len(set(names)) < len(names):
        raise RecipeError("data.class_names holds a name twice.")
    return Targets(targets.task, np.array(targets.class_names).astype(np.int32)[targets.y], names)


def _is_binary(values: np.ndarray) -> bool:
    several = values.shape[1] > 1 and values.dtype.kind in "biuf"
    return several and bool(np.isin(values, (0, 1)).all())


def _is_one_hot(values: np.ndarray) -> bool:
    return _is_binary(values) and bool((values.sum(axis=1) == 1).all())


def _guess_task(values: np.ndarray) -> Task:
    if values.dtype.kind not in "iuf":
        return "classification"
    if _is_binary(values):
        raise DataError(
            "Some samples have several labels or none, and kcnn predicts one class a sample. "
            "Keep one label, or set data.task=regression to predict each as a number."
        )
    distinct = np.unique(values)
    if values.shape[1] > 1 or (distinct % 1).any():
        return "regression"
    counted = distinct[0] in (0, 1) and distinct[-1] - distinct[0] == len(distinct) - 1
    if len(distinct) > max(len(values) / 2, 3):
        return "regression"
    if len(distinct) <= _FEW_CLASSES or counted:
        return "classification"
    raise DataError(
        f"The targets are {len(distinct)} whole numbers from {distinct[0]:g} to {distinct[-1]:g}, "
        "which could be classes or quantities. Set data.task=classification or "
        "data.task=regression."
    )
