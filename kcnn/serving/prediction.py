"""Answers for new files or arrays, read exactly as training read its own."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import RenderableType

from kcnn.console import Result, make_table, open_progress
from kcnn.data import read_inputs
from kcnn.errors import DataError
from kcnn.experiment import stored
from kcnn.training.prediction import Predictor

_READ_AT_ONCE = 256


@dataclass(frozen=True, repr=False)
class Predictions(Result):
    inputs: list[str]
    outputs: np.ndarray  # probabilities in the order of `class_names`, or values in their own units
    class_names: list[str]
    target_names: list[str]

    @property
    def labels(self) -> list[str]:
        return [self.class_names[index] for index in self.outputs.argmax(axis=1)]

    def as_dict(self) -> dict[str, Any]:
        answers: list[dict[str, Any]]
        if self.class_names:
            answers = [
                {"label": label, "probabilities": dict(zip(self.class_names, row, strict=True))}
                for label, row in zip(self.labels, self.outputs.tolist(), strict=True)
            ]
        else:
            answers = [{"value": np.squeeze(row).tolist()} for row in self.outputs]
        pairs = zip(self.inputs, answers, strict=True)
        return {"predictions": [{"input": name, **answer} for name, answer in pairs]}

    def __rich__(self) -> RenderableType:
        if self.class_names:
            rows = zip(self.inputs, self.labels, self.outputs.max(axis=1).tolist(), strict=True)
            return make_table(["input", "label", "probability"], rows)
        pairs = list(zip(self.inputs, self.outputs.tolist(), strict=True))
        if self.outputs.ndim == 2:
            values = ([name, *map(_spell, row)] for name, row in pairs)
            return make_table(["input", *self.target_names], values)
        steps = (
            [name, ahead, *map(_spell, row)]
            for name, future in pairs
            for ahead, row in enumerate(future, start=1)
        )
        return make_table(["input", "steps ahead", *self.target_names], steps)


def _spell(value: float) -> str:
    return f"{value:.6g}"


def predict(run: Any, inputs: Any) -> Predictions:
    """`inputs` is a file, a folder or a table, a list of those, or an array of samples."""
    run = stored.find_run(run)
    predictor, record = Predictor(stored.load_model(run)), stored.DataRecord.read(run)
    if isinstance(inputs, str | os.PathLike):
        inputs = [inputs]
    names: list[str] = []
    outputs = []
    with open_progress() as progress:
        bar = progress.add_task("Predicting", total=None)
        for batch_names, batch in read_inputs(inputs, record.reading, _READ_AT_ONCE):
            names += batch_names
            outputs.append(predictor.predict(batch))
            progress.advance(bar, len(batch))
    if not names:
        raise DataError("There is nothing to predict: give at least one file or sample.")
    return Predictions(names, np.concatenate(outputs), record.class_names, record.target_names)
