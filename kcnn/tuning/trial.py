"""One recipe on its way through training, as the coordinator sees it."""

import hashlib
import json
import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kcnn.runs import higher_is_better
from kcnn.tuning.space import Point

if TYPE_CHECKING:
    from kcnn.data.dataset import Dataset
    from kcnn.experiment import Recipe
    from kcnn.tuning.job import Report

Mark = list[float]  # a score and its tie-breaker, both lower when better

KEY_TAG = "kcnn.key"  # its role, recipe and data, hashed
NUMBER_TAG = "kcnn.number"

# What a later command needs to go on with a trial.
STORED = ("group", "point", "level", "epochs", "marks", "outcome", "seconds", "blocks", "kept")


@dataclass(eq=False)
class Trial:
    role: str  # trial, confirmation or repeat
    recipe: "Recipe"
    dataset: "Dataset"
    objective: str
    rungs: list[int]  # the epochs at which it is ranked; the last is its whole training
    number: int = 0  # among those of its role, in the order proposed, from 1
    group: str = ""  # which of a study's searches it belongs to
    point: Point = field(default_factory=dict)
    level: int = 0  # the rung that it may train up to
    epochs: int = 0
    marks: list[Mark] = field(default_factory=list)  # one for each rung reached
    outcome: str = ""  # finished, stopped, diverged, failed or rejected; empty while open
    seconds: float = 0.0
    blocks: list[float] = field(default_factory=list)  # its scores on parts of the test split
    kept: bool = False  # its last checkpoint, because it may be the winner
    metrics: dict[str, float] = field(default_factory=dict)
    reason: str = ""
    busy: bool = False
    losses: int = 0  # workers that died under it
    checkpoint: bytes | None = None  # until the store has it

    def __post_init__(self) -> None:
        self.key = digest(self.role, describe_recipe(self.recipe), self.dataset.fingerprint)

    @property
    def is_paused(self) -> bool:
        return not self.outcome and len(self.marks) > self.level

    @property
    def is_waiting(self) -> bool:
        return not (self.outcome or self.busy or self.is_paused)

    @property
    def full_seconds(self) -> float:
        """How long its whole training takes, going by its epochs so far."""
        return self.seconds * (
            self.rungs[-1] / self.epochs if self.epochs and not self.outcome else 1
        )

    @property
    def seconds_to_go(self) -> float:
        return self.full_seconds - self.seconds

    def standing(self) -> tuple[float, ...]:
        """Lower is better. Scores after different numbers of epochs are never compared."""
        if self.outcome in ("diverged", "failed") or not self.marks:
            return (math.inf,)
        return (-len(self.marks), *self.marks[-1])

    def absorb(self, report: "Report") -> None:
        self.seconds += report.seconds
        self.outcome, self.reason = report.outcome, report.reason
        self.checkpoint, self.blocks = report.checkpoint, report.blocks
        self.metrics |= report.metrics
        if report.history:
            self.epochs = len(report.history)
            reached = [epoch for epoch in self.rungs[:-1] if epoch <= self.epochs]
            self.marks = [mark(report.history[epoch - 1], self.objective) for epoch in reached]
        if self.outcome == "finished":
            self.marks += [mark(self.metrics, self.objective)] * (len(self.rungs) - len(self.marks))


def mark(metrics: dict[str, float], objective: str) -> Mark:
    score = metrics.get(objective, math.nan) * (-1 if higher_is_better(objective) else 1)
    return [math.inf if math.isnan(each) else each for each in (score, metrics.get("val_loss", 0))]


def describe_recipe(recipe: "Recipe") -> dict[str, Any]:
    """All that decides a result, but for the data: its fingerprint says that, and no path."""
    return recipe.model_dump(mode="json", exclude={"data", "space", "name"})


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def choose_seeds(recipe: "Recipe", count: int) -> range:
    """Seeds that no trial has used: every trial has the recipe's own."""
    return range(recipe.seed + 1, recipe.seed + 1 + count)
