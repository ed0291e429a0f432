"""Answers for new files or arrays, read exactly as training read its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result, open_progress
from kcnn.data import read_inputs
from kcnn.errors import DataError
from kcnn.experiment import stored
from kcnn.experiment.evaluation import require_finite
from kcnn.models.saved import open_model
from kcnn.runs import Run
from kcnn.runs.sheets import draw_table, write_csv
from kcnn.serving.engine import Engine

if TYPE_CHECKING:
    import pandas as pd

_BATCHES_AT_ONCE = 16
_ROWS_SHOWN = 50

Sheet = tuple[list[str], list[list[Any]]]  # a header and rows


@dataclass(frozen=True, repr=False)
class Predictions(Result):
    inputs: list[str]
    outputs: np.ndarray  # probabilities in the order of `class_names`, or values in their own units
    class_names: list[str]
    target_names: list[str]

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def labels(self) -> list[str]:
        if not self.class_names:
            raise DataError("This model predicts values, not classes: they are in `outputs`.")
        return [self.class_names[index] for index in self.outputs.argmax(axis=1)]

    def as_dict(self) -> dict[str, Any]:
        numbers = _shorten(self.outputs)
        answers: list[dict[str, Any]]
        if self.class_names:
            answers = [
                {"label": label, "probabilities": dict(zip(self.class_names, row, strict=True))}
                for label, row in zip(self.labels, numbers.tolist(), strict=True)
            ]
        else:
            answers = [{"value": np.squeeze(row).tolist()} for row in numbers]
        pairs = zip(self.inputs, answers, strict=True)
        return {"predictions": [{"input": name, **answer} for name, answer in pairs]}

    def as_csv(self) -> str:
        return write_csv(*self.tabulate())

    def as_frame(self) -> "pd.DataFrame":
        import pandas as pd

        header, rows = self.tabulate()
        return pd.DataFrame(rows, columns=header)

    def tabulate(self, brief: bool = False) -> Sheet:
        """A row for each input, or for each step of a forecast. `brief` is for people to read."""
        if self.class_names and brief:
            rows = zip(self.inputs, self.labels, self.outputs.max(axis=1).tolist(), strict=True)
            return ["input", "label", "probability"], [[*row, f"{p:.4f}"] for *row, p in rows]
        numbers = np.char.mod("%.6g", self.outputs) if brief else _shorten(self.outputs)
        pairs = zip(self.inputs, numbers.tolist(), strict=True)
        if self.class_names:
            header = ["input", "label", *(f"p({name})" for name in self.class_names)]
            labelled = zip(pairs, self.labels, strict=True)
            return header, [[name, label, *row] for (name, row), label in labelled]
        if self.outputs.ndim == 2:
            return ["input", *self.target_names], [[name, *row] for name, row in pairs]
        steps = [[name, at, *row] for name, future in pairs for at, row in enumerate(future, 1)]
        return ["input", "steps ahead", *self.target_names], steps

    def __rich__(self) -> RenderableType:
        first = replace(self, inputs=self.inputs[:_ROWS_SHOWN], outputs=self.outputs[:_ROWS_SHOWN])
        table = draw_table(*first.tabulate(brief=True))
        if hidden := len(self) - len(first):
            return Group(table, Text(f"... and {hidden:,} more"))
        return table


def _shorten(outputs: np.ndarray) -> np.ndarray:
    """float32's 0.1, as the float64 that prints as 0.1 and not as 0.10000000149011612."""
    return outputs.astype(str).astype("float64")


class TrainedModel:
    """A run's model, loaded once, for any number of predictions from any thread.

    `run` is as for `predict`, or the `Path` of a model's folder.
    """

    def __init__(self, run: Any) -> None:
        source: Run | Path = run if isinstance(run, Path) else stored.find_run(run)
        model, self.card = open_model(source)
        self._engine = Engine(model)

    def stream(self, inputs: Any) -> Iterator[Predictions]:
        """The answers a batch at a time, in bounded memory.

        Unreadable image and sound files are named in one error, after the answers for the others.
        """
        card, empty = self.card, True
        size = _BATCHES_AT_ONCE * self._engine.batch_size
        for names, batch in read_inputs(inputs, card.reading, size):
            outputs = self._engine.run(batch)
            require_finite(outputs, names)
            empty = False
            yield Predictions(names, outputs, card.class_names, card.target_names)
        if empty:
            raise DataError(f"There is nothing to predict. The model expects {card.expects}.")

    def predict(self, inputs: Any) -> Predictions:
        return _join(list(self.stream(inputs)))


def _join(batches: list[Predictions]) -> Predictions:
    names = [name for batch in batches for name in batch.inputs]
    return replace(batches[0], inputs=names, outputs=np.concatenate([b.outputs for b in batches]))


def show_progress(batches: Iterator[Predictions]) -> Iterator[Predictions]:
    with open_progress() as progress:
        bar = progress.add_task("Predicting", total=None)
        for batch in batches:
            progress.advance(bar, len(batch))
            yield batch


_last: dict[str, TrainedModel] = {}  # by run id, so that calls in a row load and trace it once


def predict(run: Any, inputs: Any) -> Predictions:
    """`inputs` is a path, a Pillow image, a list of either, a DataFrame or an array of samples."""
    found = stored.find_run(run)
    model = _last.get(found.id) or TrainedModel(found)
    _last.clear()
    if not model.card.user_classes:  # which a notebook's cell may define anew
        _last[found.id] = model
    return _join(list(show_progress(model.stream(inputs))))
