"""How much a search may do, and what a network may cost."""

import math
import time
from typing import Literal, Self

from pydantic import Field, model_validator

from kcnn.config import Options

Tuner = Literal["hyperband", "bayesian", "random", "grid"]

DEFAULT_TRIALS = 10
CONFIRMATION_SEEDS = 2
MOST_TRIALS = 100_000


class Limits(Options):
    max_parameters: int | None = Field(default=None, gt=0)
    max_latency_ms: float | None = Field(default=None, gt=0)


class Machines(Options):
    workers: int | None = Field(default=None, ge=1, le=4096)
    scheduler: str | None = None


class Strategy(Options):
    """What a search does. Another strategy is another search."""

    tuner: Tuner = "hyperband"
    stop_early: bool = False


class Budget(Options):
    """How far a search goes, over all the commands that work on it."""

    trials: int | None = Field(default=None, ge=1, le=MOST_TRIALS)
    minutes: float | None = Field(default=None, gt=0)
    confirm: int = Field(default=3, ge=0, le=100)


class Design(Options):
    """What each option of a study gets."""

    seeds: int = Field(ge=1, le=1000)
    tune: int = Field(ge=0, le=MOST_TRIALS)
    folds: int | None = Field(default=None, ge=2, le=100)
    alpha: float = Field(gt=0, lt=1)

    @model_validator(mode="after")
    def _need_repeats(self) -> Self:
        if self.seeds < 2 and not self.folds:
            raise ValueError("a study needs at least 2 seeds, or folds, to tell luck from merit.")
        return self


class Clock:
    """Seconds spent, counting earlier commands that worked on the same search."""

    def __init__(self, minutes: float | None = None) -> None:
        self.limit = minutes * 60 if minutes else math.inf
        self.earlier = 0.0
        self._start = time.monotonic()

    @property
    def spent(self) -> float:
        return self.earlier + time.monotonic() - self._start

    @property
    def left(self) -> float:
        return self.limit - self.spent
