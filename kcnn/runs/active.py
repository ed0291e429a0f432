"""A run that this process writes."""

import json
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from kcnn.errors import DivergedError, StoreError
from kcnn.runs.backend import Backend
from kcnn.runs.names import OUTCOME_TAG, REASON_TAG, shorten, spell_key, spell_value


class ActiveRun:
    """Every write is stored when its call returns. Leaving the `with` block ends the run."""

    def __init__(self, backend: Backend, run_id: str, name: str, experiment: str) -> None:
        self._backend = backend
        self.id = run_id
        self.name = name
        self.experiment = experiment

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None:
            self.end()
        else:
            with suppress(StoreError):  # the first error matters more
                self.end(error)

    def end(self, error: BaseException | None = None) -> None:
        """FINISHED without an error, KILLED on Ctrl-C, and otherwise FAILED with the reason."""
        if error is None:
            return self.set_status("FINISHED")
        if not isinstance(error, Exception):
            return self.set_status("KILLED")
        outcome = {OUTCOME_TAG: "diverged"} if isinstance(error, DivergedError) else {}
        self.set_tags({REASON_TAG: f"{type(error).__name__}: {error}"} | outcome)
        return self.set_status("FAILED")

    def set_status(self, status: str) -> None:
        with self._backend.explaining():
            if status == "RUNNING":
                self._backend.client.update_run(self.id, status)
            else:
                self._backend.client.set_terminated(self.id, status)

    def rename(self, name: str) -> None:
        with self._backend.explaining():
            self._backend.client.update_run(self.id, name=name)
        self.name = name

    def log_metrics(self, metrics: Mapping[str, float], step: int = 0) -> None:
        """A run shows each metric at its highest step, so final scores need a step of their own."""
        self.log_steps({step: metrics})

    def log_steps(
        self, steps: Mapping[int, Mapping[str, float]], tags: Mapping[str, object] | None = None
    ) -> None:
        from mlflow.entities import Metric, RunTag

        now = time.time_ns() // 1_000_000
        self._log(
            metrics=[
                Metric(spell_key(key), float(value), now, step)
                for step, metrics in steps.items()
                for key, value in metrics.items()
            ],
            tags=[RunTag(key, shorten(str(value))) for key, value in (tags or {}).items()],
        )

    def set_tags(self, tags: Mapping[str, object]) -> None:
        self.log_steps({}, tags)

    def log_params(self, params: Mapping[str, Any]) -> None:
        """Adds parameters. MLflow refuses to change one."""
        from mlflow.entities import Param

        spelled = {spell_key(key): spell_value(value) for key, value in params.items()}
        self._log(params=[Param(key, text) for key, text in spelled.items()])

    def _log(self, **batch: list[Any]) -> None:
        with self._backend.explaining():
            self._backend.client.log_batch(self.id, **batch, synchronous=True)

    def log_file(self, path: str | Path) -> None:
        """Stores a file or folder under its own name. A file is replaced whole or not at all."""
        self._backend.write_file(self.id, Path(path))

    def log_bytes(self, name: str, content: bytes) -> None:
        with self._backend.explaining(), tempfile.TemporaryDirectory(prefix="kcnn-") as folder:
            Path(folder, name).write_bytes(content)
            self.log_file(Path(folder, name))

    def log_json(self, name: str, value: Any) -> None:
        self.log_bytes(name, json.dumps(value, indent=2).encode())

    def remove_file(self, name: str) -> None:
        self._backend.remove_file(self.id, name)
