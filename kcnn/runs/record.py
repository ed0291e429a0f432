"""A run as it is read back."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kcnn.errors import StoreError
from kcnn.runs.names import OUTCOME_TAG, PARENT_TAG

if TYPE_CHECKING:
    from kcnn.runs.backend import Backend


@dataclass(frozen=True)
class Run:
    id: str
    name: str
    experiment: str
    status: str  # MLflow's: RUNNING, SCHEDULED, FINISHED, FAILED or KILLED
    started: int = field(repr=False)  # milliseconds since 1970
    params: dict[str, Any] = field(repr=False)  # JSON values by dotted path
    metrics: dict[str, float] = field(repr=False)  # each at its highest step
    tags: dict[str, str] = field(repr=False)
    backend: "Backend" = field(repr=False, compare=False)

    @property
    def parent(self) -> str | None:
        return self.tags.get(PARENT_TAG)

    @property
    def outcome(self) -> str:
        """The status in a word: finished, stopped, diverged, failed, killed or running."""
        return self.tags.get(OUTCOME_TAG) or self.status.lower()

    def history(self) -> dict[int, dict[str, float]]:
        """The metrics of each step, in order. Of a step logged twice, the later values."""
        steps: dict[int, dict[str, float]] = {}
        for step, _, key, value in sorted(self.backend.read_history(self)):
            steps.setdefault(step, {})[key] = value
        return steps

    def has_file(self, name: str) -> bool:
        return self.backend.has_file(self.id, name)

    def file(self, name: str) -> Path:
        """A local path to one of the run's files, downloaded if need be."""
        if not self.has_file(name):
            raise StoreError(f"Run {self.name} ({self.id[:8]}, {self.outcome}) has no {name}.")
        return self.backend.fetch_file(self.id, name)

    def json(self, name: str) -> Any:
        try:
            return json.loads(self.file(name).read_bytes())
        except ValueError as error:
            raise StoreError(f"{name} of run {self.id[:8]} is damaged: {error}") from None
