"""Where runs are kept: starting them, and finding them again."""

import hashlib
import os
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote

from filelock import FileLock, Timeout

from kcnn.errors import StoreError, suggest
from kcnn.runs import names, owner
from kcnn.runs.active import ActiveRun
from kcnn.runs.backend import Backend
from kcnn.runs.local import LocalBackend
from kcnn.runs.record import Run

_LIBRARIES = ("kcnn", "keras", "keras-tuner", "mlflow", "numpy", "tensorflow")


class Store:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self._experiment_ids: dict[str, str] = {}

    @classmethod
    def open(cls) -> Self:
        """`MLFLOW_TRACKING_URI`, or else `mlruns/mlflow.db`, which the first run creates."""
        uri = os.environ.get("MLFLOW_TRACKING_URI") or "sqlite:///mlruns/mlflow.db"
        if uri.startswith("sqlite:///"):
            path = unquote(uri.removeprefix("sqlite:///").partition("?")[0])
            return cls(LocalBackend(Path(path)))
        if uri.startswith("file:") or not ("://" in uri or uri == "databricks"):
            raise StoreError(
                f"MLFLOW_TRACKING_URI names a plain folder, {uri!r}, which MLflow no longer "
                "supports. Use sqlite:///FOLDER/mlflow.db or a server's address, or unset it."
            )
        return cls(Backend(uri))

    def start(
        self,
        experiment: str,
        *,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
        tags: Mapping[str, object] | None = None,
        parent: str | Run | ActiveRun | None = None,
    ) -> ActiveRun:
        """A new run; `parent` is a run or its id."""
        client = self.connect()
        given = {key: names.shorten(str(value)) for key, value in (tags or {}).items()}
        given |= _versions() | {names.FORMAT_TAG: str(names.FORMAT)}
        if parent:
            given[names.PARENT_TAG] = parent if isinstance(parent, str) else parent.id
        with self.backend.explaining():
            given[names.OWNER_TAG] = owner.sign(self.backend.lock_folder)
            experiment_id = self._ensure_experiment(experiment)
            info = client.create_run(experiment_id, tags=given, run_name=name).info
        self.backend.locations[info.run_id] = info.artifact_uri
        run = ActiveRun(self.backend, info.run_id, info.run_name, experiment)
        if params:
            run.log_params(params)
        return run

    def reopen(self, run: Run) -> ActiveRun:
        """Goes on writing a run that has ended."""
        self.connect()
        active = self.amend(run)
        with self.backend.explaining():
            signature = owner.sign(self.backend.lock_folder)
        if self.find(run.id).status == "RUNNING" and self._is_held(run, signature):
            raise StoreError(f"Run {run.name} ({run.id[:8]}) is still running in another process.")
        cleared = {tag: "" for tag in (names.OUTCOME_TAG, names.REASON_TAG) if tag in run.tags}
        active.set_tags({names.OWNER_TAG: signature} | cleared)
        active.set_status("RUNNING")
        return active

    def _is_held(self, run: Run, signature: str) -> bool:
        """By another process that is seen to live. One on another machine cannot be seen."""
        other = run.tags.get(names.OWNER_TAG, "")
        return other != signature and not owner.has_ended(
            other, self.backend.lock_folder, shared=True
        )

    def amend(self, run: Run) -> ActiveRun:
        """Writes to a run and leaves its status as it is."""
        return ActiveRun(self.backend, run.id, run.name, run.experiment)

    def connect(self) -> Any:
        """Gets ready to write, which takes seconds the first time."""
        return self._writer

    @cached_property
    def _writer(self) -> Any:
        client = self.backend.client
        self.end_abandoned()
        return client

    def end_abandoned(self) -> None:
        """Marks as KILLED the runs whose process died without a word."""
        for run in filter(self._is_abandoned, self.backend.read_unfinished()):
            ActiveRun(self.backend, run.id, run.name, run.experiment).set_status("KILLED")

    def _is_abandoned(self, run: Run) -> bool:
        return run.status == "RUNNING" and owner.has_ended(
            run.tags.get(names.OWNER_TAG, ""),
            self.backend.lock_folder,
            shared=self.is_local,
        )

    def _ensure_experiment(self, name: str) -> str:
        if name not in self._experiment_ids:
            from mlflow.exceptions import MlflowException

            client = self.backend.client
            if not client.get_experiment_by_name(name):
                try:
                    self.backend.create_experiment(name)
                except MlflowException as error:  # another process may have been quicker
                    if error.error_code != "RESOURCE_ALREADY_EXISTS":
                        raise
            found = client.get_experiment_by_name(name)
            if found.lifecycle_stage == "deleted":
                # A deleted experiment keeps its name. Set it aside, still deleted and restorable.
                client.restore_experiment(found.experiment_id)
                client.rename_experiment(found.experiment_id, f"{name} ({found.experiment_id})")
                client.delete_experiment(found.experiment_id)
                return self._ensure_experiment(name)
            self._experiment_ids[name] = found.experiment_id
        return self._experiment_ids[name]

    @contextmanager
    def exclusively(self, job: str, refusal: str) -> Iterator[None]:
        """Lets one process at a time do this job in this store."""
        digest = hashlib.sha256(job.encode()).hexdigest()[:32]
        lock = FileLock(self.backend.lock_folder / f"job-{digest}", blocking=False)
        with self.backend.explaining():
            self.backend.lock_folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise StoreError(refusal) from None
        try:
            yield
        finally:
            lock.release()

    @property
    def is_local(self) -> bool:
        return isinstance(self.backend, LocalBackend)

    def read_file(self, run_id: str, name: str) -> bytes | None:
        if not self.backend.has_file(run_id, name):
            return None
        path = self.backend.fetch_file(run_id, name)
        content = path.read_bytes()
        if not self.is_local:
            path.unlink()  # a download
        return content

    def experiments(self) -> list[str]:
        return sorted(self.backend.read_experiments().values())

    def runs(
        self, experiment: str | None = None, *, tags: Mapping[str, str] | None = None
    ) -> list[Run]:
        """All runs, or those of one experiment or with some tags, oldest first."""
        return [self._settle(run) for run in self.backend.read_runs(experiment, tags or {})]

    def children(self, parent: str) -> list[Run]:
        return self.runs(tags={names.PARENT_TAG: parent})

    def _settle(self, run: Run) -> Run:
        return replace(run, status="KILLED") if self._is_abandoned(run) else run

    def find(self, target: Any) -> Run:
        """The run with this id, this name, or an id that starts so; or that of a result."""
        reference = _refer_to(target)
        matches = self.backend.read_matching(reference) if reference else []
        matches = [run for run in matches if reference in (run.id, run.name)] or matches
        if not matches:
            raise self._missing(reference)
        if len(matches) > 1:
            ids = ", ".join(run.id[:8] for run in matches[-8:])
            raise StoreError(f"{reference!r} fits {len(matches)} runs. Give one id, such as {ids}.")
        if int(matches[0].tags.get(names.FORMAT_TAG, 0)) > names.FORMAT:
            raise StoreError(f"Run {reference!r} was written by a newer kcnn. Upgrade to read it.")
        return self._settle(matches[0])

    def find_model(self, target: Any) -> Run:
        """As `find`, but a search stands for its final model."""
        run = self.find(target)
        if final := run.tags.get(names.FINAL_TAG):
            return self.find(final)
        if (role := run.tags.get(names.ROLE_TAG)) in names.PARENT_ROLES:
            raise StoreError(f"The {role} {run.name} ({run.outcome}) has no final model.")
        return run

    def find_run_or_experiment(self, target: Any) -> Run | str:
        """An experiment is given by its name."""
        experiments = self.experiments()
        if isinstance(target, str) and target in experiments:
            return target
        if not experiments or self.backend.read_matching(reference := _refer_to(target)):
            return self.find(target)
        hint = suggest(reference, experiments)
        raise StoreError(f"{self._missing(reference)} For an experiment: {hint}")

    def _missing(self, reference: str) -> StoreError:
        known = {run.name for run in self.backend.read_runs(None, {})}
        if not known:
            return StoreError(f"There is no run {reference!r}: {self.backend} holds no runs yet.")
        hint = suggest(reference, known)
        hint = hint if hint.startswith("Did") else "`kcnn compare` lists the runs."
        return StoreError(f"There is no run {reference!r} in {self.backend}. {hint}")


def _refer_to(target: Any) -> str:
    return str(getattr(target, "run_id", None) or getattr(target, "id", target))


@cache
def _versions() -> dict[str, str]:
    versions = {"version.python": platform.python_version()}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):  # such as tensorflow-cpu in its place
            versions[f"version.{library}"] = metadata.version(library)
    return versions
