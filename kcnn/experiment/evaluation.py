"""Scores a stored model, on its own held-out data or on new data."""

from dataclasses import asdict, dataclass
from typing import Any

from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result, open_progress
from kcnn.data import Split, read_labelled
from kcnn.errors import DataError
from kcnn.experiment import stored
from kcnn.experiment.scores import render_scores
from kcnn.runs import Run
from kcnn.training.metrics import Scores, score
from kcnn.training.prediction import Predictor


@dataclass(frozen=True, repr=False)
class Evaluation(Result):
    run_id: str
    name: str
    task: str
    metrics: Scores
    test_size: int

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __rich__(self) -> RenderableType:
        title = Text(f"Run {self.name} ({self.run_id[:8]})")
        return Group(title, render_scores(self.metrics, self.task, self.test_size))


def evaluate(run: Any, *, data: Any = None) -> Evaluation:
    """Scores a run's model. `data` counts as a test split; if it has one, that alone is scored."""
    run = stored.find_run(run)
    predictor, record = Predictor(stored.load_model(run)), stored.DataRecord.read(run)
    if data is None:
        splits = _own_splits(run, record)
    else:
        splits = {"test": read_labelled(data, record.reading, tuple(record.class_names))}
    metrics: Scores = {}
    with open_progress() as progress:
        for part, split in progress.track(splits.items(), description="Scoring"):
            scores = score(predictor.predict_split(split), split.y)
            metrics |= {f"{part}_{name}": value for name, value in scores.items()}
            metrics |= record.baselines.score(split, part)
    return Evaluation(run.id, run.name, record.task, metrics, len(splits.get("test", ())))


def _own_splits(run: Run, record: stored.DataRecord) -> dict[str, Split]:
    dataset = stored.read_recipe(run).data.load()
    if dataset.fingerprint != record.fingerprint:
        raise DataError(
            f"The data of run {run.name} has changed, so its held-out samples may now be ones "
            "that it trained on. Name the data to score with --data."
        )
    splits = {"val": dataset.validation, "test": dataset.test}
    return {part: split for part, split in splits.items() if split}
