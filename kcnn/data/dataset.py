"""Data as training sees it: splits of channels-last arrays, a task and class names."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

Kind = Literal["image", "sound", "series", "volume"]
Task = Literal["classification", "regression", "forecast"]


@dataclass(frozen=True, eq=False)
class Split:
    """Some rows of an array that other splits may share and that may be larger than memory."""

    samples: np.ndarray  # (all rows, *spatial, channels), uint8 or floating, in raw units
    rows: np.ndarray  # (n,) indices into `samples`
    y: np.ndarray  # (n,) class indices, or (n, *target_shape) float32 values in raw units
    groups: np.ndarray | None = None  # (n,) a number for each row's speaker or patient
    span: int = 1  # for windows of one table: those whose rows are nearer than this overlap

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def independent(self) -> int:
        """How many of the samples do not overlap: the count that an interval may rest on."""
        count, free = 0, 0
        for row in np.sort(self.rows).tolist():
            if row >= free:
                count, free = count + 1, row + self.span
        return count

    def take(self, positions: np.ndarray | slice) -> np.ndarray:
        """The inputs at these positions of the split, in memory."""
        return np.asarray(self.samples[self.rows[positions]])

    @property
    def x(self) -> np.ndarray:
        return self.take(slice(None))


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    kind: Kind
    task: Task
    train: Split
    validation: Split | None
    test: Split | None
    fingerprint: str  # changes with any value, label or split; not with the files' location
    class_names: tuple[str, ...] = ()
    target_names: tuple[str, ...] = ()
    # In a forecast, the input channels whose future is the target; y is (n, horizon, targets).
    target_channels: tuple[int, ...] = ()
    season: int | None = None  # steps in a day, week or year, if one window holds that many
    reading: dict[str, Any] = field(default_factory=dict)  # how a file becomes an array, as JSON
    notes: tuple[str, ...] = ()  # what the user should know about the data, a sentence each

    @property
    def shape(self) -> tuple[int, ...]:
        """(*spatial, channels) of one sample."""
        return self.train.samples.shape[1:]
