"""An MLflow store in one SQLite file, with its artifacts beside it.

MLflow makes the file and writes every run. Reading goes straight to its tables, because
importing MLflow and loading runs through it would take most of a command's time. The SQL is
plain enough for the old SQLite that clusters tend to have.
"""

import math
import shutil
import sqlite3
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock

from kcnn.errors import StoreError
from kcnn.runs.backend import EXPERIMENT_TAGS, Backend, import_mlflow
from kcnn.runs.names import read_value
from kcnn.runs.record import Run

# Marks the experiments whose artifacts are beside the database, wherever that now is.
PORTABLE_TAG = "kcnn.portable"
_PORTABLE = f"SELECT experiment_id FROM experiment_tags WHERE key = '{PORTABLE_TAG}'"
_RUNS = "runs r JOIN experiments e USING (experiment_id)"
_ACTIVE = "r.lifecycle_stage = 'active' AND e.lifecycle_stage = 'active'"
_METRIC = "CASE WHEN is_nan THEN NULL ELSE value END"


class LocalBackend(Backend):
    def __init__(self, database: Path) -> None:
        self.database = database.resolve()
        self.artifacts = self.database.parent / "artifacts"
        self.locations = {}
        self._is_placed = False

    def __str__(self) -> str:
        return str(self.database)

    @cached_property
    def uri(self) -> str:  # type: ignore[override]
        return _address(self.database)

    @property
    def lock_folder(self) -> Path:
        return self.database.parent / "locks"

    @cached_property
    def client(self) -> Any:
        mlflow = import_mlflow()
        with self.explaining():
            self.lock_folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.lock_folder / "store"):
                if not self.database.exists():
                    self._create(mlflow)
                client = mlflow.MlflowClient(self.uri)
                self.relocate()
        return client

    def _create(self, mlflow: Any) -> None:
        """Builds the tables elsewhere, so that no reader or crash ever finds half of them."""
        draft = self.database.with_suffix(".draft")
        with tempfile.TemporaryDirectory(prefix="kcnn-", ignore_cleanup_errors=True) as folder:
            mlflow.MlflowClient(_address(Path(folder, "mlflow.db"))).search_experiments()
            shutil.copyfile(Path(folder, "mlflow.db"), draft)
        draft.replace(self.database)
        if self.database.parent.name == "mlruns":
            self.database.with_name(".gitignore").write_text("*\n!.gitignore\n")

    def relocate(self) -> None:
        """MLflow keeps absolute paths: after a move or a copy, points them here again."""
        here = {"here": self.artifacts.as_uri()}
        moved = f"experiment_id IN ({_PORTABLE} INTERSECT SELECT experiment_id FROM experiments"
        moved += " WHERE artifact_location != :here)"
        with self._connect() as database:
            if not database.execute(f"SELECT 1 FROM experiments WHERE {moved}", here).fetchone():
                return
            path = ":here || '/' || run_uuid || '/artifacts'"
            for column in "source", "storage_location":  # of registered models
                own = f"FROM runs WHERE run_uuid = run_id AND {moved}"
                database.execute(
                    f"UPDATE model_versions SET {column} ="
                    f" (SELECT replace({column}, artifact_uri, {path}) {own})"
                    f" WHERE EXISTS (SELECT 1 {own})",
                    here,
                )
            database.execute(f"UPDATE runs SET artifact_uri = {path} WHERE {moved}", here)
            database.execute(
                f"UPDATE experiments SET artifact_location = :here WHERE {moved}", here
            )

    def create_experiment(self, name: str) -> str:
        tags = EXPERIMENT_TAGS | {PORTABLE_TAG: "1"}
        return self.client.create_experiment(name, self.artifacts.as_uri(), tags)

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        address = f"{self.database.as_uri()}?mode=rw"  # never creates; read-only where it must be
        with (
            self.explaining(),
            closing(sqlite3.connect(address, uri=True, timeout=60)) as database,
            database,
        ):
            yield database

    def _select(self, query: str, *values: str) -> list[Any]:
        if not self.database.exists():
            return []
        if not self._is_placed:  # so that MLflow's own loaders work after any command
            self._is_placed = True
            with suppress(StoreError):  # a read-only folder can still be read
                self.relocate()
        with self._connect() as database:
            return database.execute(query, values).fetchall()

    def read_experiments(self) -> dict[str, str]:
        query = "SELECT experiment_id, name FROM experiments WHERE lifecycle_stage = 'active'"
        return {str(id_): name for id_, name in self._select(query)}

    def read_runs(self, experiment: str | None, tags: Mapping[str, str]) -> list[Run]:
        conditions = ["r.run_uuid IN (SELECT run_uuid FROM tags WHERE key = ? AND value = ?)"]
        conditions *= len(tags)
        values = [text for tag in tags.items() for text in tag]
        if experiment is None:
            return self._read(conditions, values)
        return self._read([*conditions, "e.name = ?"], [*values, experiment])

    def read_unfinished(self) -> list[Run]:
        return self._read(["r.status = 'RUNNING'"], [])

    def read_matching(self, reference: str) -> list[Run]:
        return self._read(["(r.name = ? OR instr(r.run_uuid, ?) = 1)"], [reference, reference])

    def _read(self, conditions: Sequence[str], values: Sequence[str]) -> list[Run]:
        chosen = f"FROM {_RUNS} WHERE {' AND '.join([_ACTIVE, *conditions])}"
        columns = "r.run_uuid, r.name, e.name, r.status, r.start_time"
        rows = self._select(f"SELECT {columns} {chosen} ORDER BY r.start_time, r.rowid", *values)

        def gather(table: str, value: str, convert: Any) -> dict[str, dict[str, Any]]:
            by_run: dict[str, dict[str, Any]] = defaultdict(dict)
            query = f"SELECT run_uuid, key, {value} FROM {table}"
            query += f" WHERE run_uuid IN (SELECT r.run_uuid {chosen})"
            for run_id, key, found in self._select(query, *values) if rows else ():
                by_run[run_id][key] = convert(found)
            return by_run

        params = gather("params", "value", read_value)
        metrics = gather("latest_metrics", _METRIC, _read_metric)
        tags = gather("tags", "value", str)
        return [
            Run(id_, name, experiment, status, started, params[id_], metrics[id_], tags[id_], self)
            for id_, name, experiment, status, started in rows
        ]

    def read_history(self, run: Run) -> list[tuple[int, int, str, float]]:
        query = f"SELECT step, timestamp, key, {_METRIC} FROM metrics"
        rows = self._select(f"{query} WHERE run_uuid = ?", run.id)
        return [(step, time, key, _read_metric(value)) for step, time, key, value in rows]

    def _folder(self, run_id: str) -> Path | None:
        query = f"SELECT 1 FROM runs WHERE run_uuid = ? AND experiment_id IN ({_PORTABLE})"
        return self.artifacts / run_id / "artifacts" if self._select(query, run_id) else None

    def has_file(self, run_id: str, name: str) -> bool:
        folder = self._folder(run_id)
        return (folder / name).exists() if folder else super().has_file(run_id, name)

    def fetch_file(self, run_id: str, name: str) -> Path:
        folder = self._folder(run_id)
        return folder / name if folder else super().fetch_file(run_id, name)

    def write_file(self, run_id: str, path: Path) -> None:
        if not (path.is_file() and (folder := self._folder(run_id))):
            return super().write_file(run_id, path)
        with self.explaining():  # importing MLflow for this would double a report's time
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".kcnn-", dir=folder.parent) as drafts:
                Path(shutil.copy(path, drafts)).replace(folder / path.name)

    def remove_file(self, run_id: str, name: str) -> None:
        if folder := self._folder(run_id):  # MLflow would miss it under a path with # or %
            with self.explaining():
                (folder / name).unlink(missing_ok=True)
        else:
            super().remove_file(run_id, name)


def _address(database: Path) -> str:
    from sqlalchemy import URL

    return URL.create("sqlite", database=str(database)).render_as_string()


def _read_metric(value: float | None) -> float:
    return math.nan if value is None else value
