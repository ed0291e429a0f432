"""Any MLflow tracking store, through MLflow's own client."""

import logging
import os
import shlex
import sqlite3
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from kcnn import runtime
from kcnn.console import note
from kcnn.errors import StoreError
from kcnn.runs.internals import open_artifacts
from kcnn.runs.names import read_value
from kcnn.runs.record import Run

QUIET_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "1",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
# Opens MLflow's interface on its table of runs, not on its pages for language models.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_reached: set[str] = set()


def import_mlflow() -> Any:
    """MLflow takes seconds to import, so only what writes, or reads from a server, pays."""
    os.environ.update(QUIET_ENVIRONMENT)
    warnings.filterwarnings("ignore", "IProgress not found")  # in a notebook, for bars that are off
    mlflow = runtime.load("mlflow")
    # These log what they then raise, or narrate the making of a store.
    for name in ("mlflow.store.db.utils", "alembic"):
        logging.getLogger(name).disabled = True
    logging.getLogger("urllib3.connectionpool").addFilter(_announce_retry)
    return mlflow


def _announce_retry(record: logging.LogRecord) -> bool:
    """MLflow waits minutes for a server in silence."""
    if record.msg.startswith("Retrying (") and "/mlflow" in record.getMessage():
        note("Waiting for the MLflow server...")
    return True


class Backend:
    def __init__(self, uri: str) -> None:
        self.uri = uri
        self.locations: dict[str, str] = {}  # of runs' files, by run id

    def __str__(self) -> str:
        scheme, _, rest = self.uri.partition("://")
        return f"{scheme}://{rest.rpartition('@')[2]}" if rest else scheme  # without a password

    @property
    def lock_folder(self) -> Path:
        return user_state_path("kcnn") / "locks"

    @contextmanager
    def explaining(self) -> Iterator[None]:
        """Each kind of store and artifact repository raises errors of its own."""
        try:
            yield
        except StoreError:
            raise
        except Exception as error:
            cause = str(error).strip().partition("\n")[0].replace(self.uri, str(self))
            raise StoreError(
                f"The MLflow store at {self} cannot be used: {cause:.400}\n{self._advise(error)}"
            ) from error

    def _advise(self, error: Exception) -> str:
        if "out-of-date database schema" in str(error):
            address = self.uri if self.uri.startswith("sqlite") else self
            return (
                "Another version of MLflow wrote it. If that was a newer one, upgrade MLflow. "
                f"Otherwise copy the store, and run: mlflow db upgrade {shlex.quote(str(address))}"
            )
        if isinstance(error, OSError | sqlite3.Error) or self.uri.startswith("sqlite"):
            return "Check that its disk has room and that you may write there, then try again."
        return "Check the server, or unset MLFLOW_TRACKING_URI to keep runs in ./mlruns."

    @cached_property
    def client(self) -> Any:
        with self.explaining():
            client = import_mlflow().MlflowClient(self.uri)
            # MLflow retries for minutes: right when a server restarts, wrong for a typing slip.
            if self.uri not in _reached and _RETRIES not in os.environ:
                os.environ[_RETRIES] = "0"
                try:
                    client.search_experiments(max_results=1)
                finally:
                    del os.environ[_RETRIES]
                _reached.add(self.uri)
        return client

    def create_experiment(self, name: str) -> str:
        return self.client.create_experiment(name, tags=EXPERIMENT_TAGS)

    def read_experiments(self) -> dict[str, str]:
        """Names by id."""
        with self.explaining():
            found = _all_pages(self.client.search_experiments)
            return {experiment.experiment_id: experiment.name for experiment in found}

    def read_runs(self, experiment: str | None, tags: Mapping[str, str]) -> list[Run]:
        """The runs that have these tags, oldest first."""
        condition = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return self._search(experiment, condition)

    def read_unfinished(self) -> list[Run]:
        return self._search(None, "attributes.status = 'RUNNING'")

    def read_matching(self, reference: str) -> list[Run]:
        """The runs with this name, or whose id starts so."""
        is_id = len(reference) == 32 and reference.isalnum()
        if is_id and (found := self._search(None, f"attributes.run_id = '{reference}'")):
            return found
        runs = self._search(None, "")  # MLflow's filters cannot match the start of an id
        return [run for run in runs if run.name == reference or run.id.startswith(reference)]

    def _search(self, experiment: str | None, condition: str) -> list[Run]:
        names = self.read_experiments()
        ids = [id_ for id_, name in names.items() if experiment in (None, name)]
        with self.explaining():
            found = _all_pages(self.client.search_runs, ids, condition) if ids else []
            runs = [
                Run(
                    id=run.info.run_id,
                    name=run.info.run_name,
                    experiment=names[run.info.experiment_id],
                    status=run.info.status,
                    started=run.info.start_time,
                    params={key: read_value(text) for key, text in run.data.params.items()},
                    metrics=run.data.metrics,
                    tags=run.data.tags,
                    backend=self,
                )
                for run in found
            ]
        return sorted(runs, key=lambda run: run.started)

    def read_history(self, run: Run) -> list[tuple[int, int, str, float]]:
        """(step, time, key, value) of every metric logged."""
        with self.explaining():
            return [
                (metric.step, metric.timestamp, key, metric.value)
                for key in run.metrics
                for metric in self.client.get_metric_history(run.id, key)
            ]

    def has_file(self, run_id: str, name: str) -> bool:
        with self.explaining():
            return any(file.path == name for file in self._repository(run_id).list_artifacts())

    @cached_property
    def _downloads(self) -> tempfile.TemporaryDirectory[str]:
        return tempfile.TemporaryDirectory(prefix="kcnn-")

    def fetch_file(self, run_id: str, name: str) -> Path:
        folder = Path(self._downloads.name, run_id)
        with self.explaining():
            folder.mkdir(exist_ok=True)
            return Path(self._repository(run_id).download_artifacts(name, str(folder)))

    def write_file(self, run_id: str, path: Path) -> None:
        with self.explaining():  # MLflow writes beside the old file, and then renames
            if path.is_dir():
                self._repository(run_id).log_artifacts(str(path), path.name)
            else:
                self._repository(run_id).log_artifact(str(path))

    def remove_file(self, run_id: str, name: str) -> None:
        if self.has_file(run_id, name):
            with self.explaining():
                self._repository(run_id).delete_artifacts(name)

    def _repository(self, run_id: str) -> Any:
        """The client's own would be cached by run id, and so would miss a store's copy or move."""
        if run_id not in self.locations:
            self.locations[run_id] = self.client.get_run(run_id).info.artifact_uri
        return open_artifacts(self.locations[run_id], self.uri)


def _all_pages(search: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    page = search(*arguments)
    yield from page
    while page.token:
        page = search(*arguments, page_token=page.token)
        yield from page
