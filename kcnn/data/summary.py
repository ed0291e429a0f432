"""What `describe` says about data."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from rich.console import Group, RenderableType
from rich.text import Text

from kcnn.console import Result, make_table
from kcnn.data.dataset import Dataset

_CLASSES_SHOWN = 30


@dataclass(frozen=True, repr=False)
class DataSummary(Result):
    name: str
    kind: str
    task: str
    shape: list[int]
    dtype: str
    splits: dict[str, int]
    classes: dict[str, dict[str, int]]  # counts by class, then by split
    targets: list[str]
    horizon: int | None
    season: int | None
    fingerprint: str
    notes: list[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __rich__(self) -> RenderableType:
        aim = f"{len(self.classes)} classes" if self.classes else ", ".join(self.targets)
        if self.horizon:
            aim += f", {self.horizon} step{'s' * (self.horizon > 1)} ahead"
        shape = " × ".join(map(str, self.shape))
        rows: list[list[object]] = [
            [name, *counts.values()] for name, counts in list(self.classes.items())[:_CLASSES_SHOWN]
        ]
        if len(self.classes) > _CLASSES_SHOWN:
            rows.append([f"{len(self.classes) - _CLASSES_SHOWN} more"])
        rows.append(["all samples", *self.splits.values()])
        return Group(
            Text(f"{self.name}: {self.kind}, {shape}, {self.dtype}; {self.task} of {aim}"),
            make_table(["class" if self.classes else "", *self.splits], rows),
            *map(Text, self.notes),
        )


def summarize(dataset: Dataset) -> DataSummary:
    named = {"train": dataset.train, "validation": dataset.validation, "test": dataset.test}
    splits = {name: split for name, split in named.items() if split is not None}
    classes: dict[str, dict[str, int]] = {name: {} for name in dataset.class_names}
    for name, split in splits.items() if classes else ():
        counts = np.bincount(split.y, minlength=len(classes))
        for by_split, count in zip(classes.values(), counts.tolist(), strict=True):
            by_split[name] = count
    return DataSummary(
        name=dataset.name,
        kind=dataset.kind,
        task=dataset.task,
        shape=list(dataset.shape),
        dtype=dataset.train.samples.dtype.name,
        splits={name: len(split) for name, split in splits.items()},
        classes=classes,
        targets=list(dataset.target_names),
        horizon=dataset.train.y.shape[1] if dataset.task == "forecast" else None,
        season=dataset.season,
        fingerprint=dataset.fingerprint,
        notes=list(dataset.notes),
    )
