"""Scores a stored model, on its own held-out data or on new data."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result, open_progress
from kcnn.data import Dataset, Split, read_labelled
from kcnn.data.pool import list_some
from kcnn.errors import DataError
from kcnn.experiment import stored
from kcnn.experiment.scores import count_samples, render_scores
from kcnn.runs.sheets import show_cell, write_csv
from kcnn.training.metrics import Scores, score
from kcnn.training.prediction import Predictor


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    run_id: str
    name: str
    task: str
    metrics: Scores
    test_size: int
    test_separate: int  # fewer, where windows overlap

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_csv(self) -> str:
        """One row, so that those of several runs can be stacked."""
        row = {"run_id": self.run_id, "name": self.name, "test_size": self.test_size} | self.metrics
        return write_csv(list(row), [list(row.values())])

    def __rich__(self) -> RenderableType:
        title = Text(f"Run {show_cell(self.name)} ({self.run_id[:8]})")
        return Group(title, render_scores(self.metrics, self.task, self.test_separate))


def evaluate(run: Any, *, data: Any = None) -> Evaluation:
    """Scores a run's model. `data` counts as a test split; if it has one, that alone is scored."""
    run = stored.find_run(run)
    predictor, record = Predictor(stored.load_model(run)), stored.DataRecord.read(run)
    if data is None:
        splits = list_held_out(stored.load_dataset(run))
    else:
        splits = {"test": read_labelled(data, record.reading, tuple(record.class_names))}
    if not splits:
        raise DataError(f"Run {run.name} held no samples out. Name the data to score with --data.")
    metrics: Scores = {}
    with open_progress() as progress:
        for part, split in progress.track(splits.items(), description="Scoring"):
            outputs = predictor.predict_split(split)
            require_finite(outputs, split.rows)
            metrics |= {f"{part}_{name}": value for name, value in score(outputs, split.y).items()}
            metrics |= record.baselines.score(split, part)
    return Evaluation(run.id, run.name, record.task, metrics, *count_samples(splits.get("test")))


def list_held_out(dataset: Dataset) -> Mapping[str, Split]:
    splits = {"val": dataset.validation, "test": dataset.test}
    return {part: split for part, split in splits.items() if split}


def require_finite(outputs: np.ndarray, names: Any) -> None:
    """A NaN would pass for the first class."""
    if len(bad := np.flatnonzero(~np.isfinite(outputs).reshape(len(outputs), -1).all(axis=1))):
        raise DataError(
            f"The model has no finite answer for sample {list_some(names[row] for row in bad)}. "
            "It expects values in the units and the range of its training data."
        )
