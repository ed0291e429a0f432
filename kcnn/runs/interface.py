"""MLflow's own web interface on kcnn's store."""

import os
import warnings
import webbrowser
from typing import Any

from kcnn.console import note
from kcnn.errors import StoreError
from kcnn.runs.internals import load_tracking_app
from kcnn.runs.local import LocalBackend
from kcnn.runs.server import LOOPBACK, listen, run_app
from kcnn.runs.store import Store


def ui(*, port: int | None = None, browser: bool = True) -> None:
    """Serves the interface to this machine alone, until Ctrl-C."""
    store = Store.open()
    backend = store.backend
    if backend.uri.startswith(("http://", "https://")):
        note(f"The MLflow server has its own interface: {backend}")
        return
    if isinstance(backend, LocalBackend) and not backend.database.exists():
        raise StoreError(f"There are no runs in {backend} yet. Try `kcnn search digits` first.")
    with listen(port, usual=5000) as listener:
        store.connect()
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        if latest := max(backend.read_experiments(), key=lambda id_: id_.zfill(32), default=None):
            address += f"/#/experiments/{latest}/runs?workflowType=machine_learning"

        def announce() -> None:
            note(f"MLflow is at {address} (Ctrl-C stops it)")
            if browser:
                webbrowser.open(address)

        run_app(_load_app(backend.uri), listener, announce, "wsgi")


def _load_app(uri: str) -> Any:
    """Tracking alone. `mlflow ui` adds an assistant that runs commands, and job processes."""
    warnings.filterwarnings("ignore", module="mlflow")  # about its own use of its libraries
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    return load_tracking_app(uri)
