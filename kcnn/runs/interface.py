"""MLflow's own web interface on kcnn's store."""

import os
import socket
import threading
import warnings
import webbrowser
from contextlib import suppress

from kcnn.console import note
from kcnn.errors import StoreError
from kcnn.runs.local import LocalBackend
from kcnn.runs.store import Store

_HOST = "127.0.0.1"
_USUAL_PORT = 5000


def ui(*, port: int | None = None, browser: bool = True) -> None:
    """Serves the interface to this machine alone, until Ctrl-C.

    `mlflow ui` starts many processes, and some outlive it. This is the same app in a thread.
    """
    store = Store.open()
    backend = store.backend
    if backend.uri.startswith(("http://", "https://")):
        note(f"The MLflow server has its own interface: {backend}")
        return
    if isinstance(backend, LocalBackend) and not backend.database.exists():
        raise StoreError(f"There are no runs in {backend} yet. Try `kcnn search digits` first.")
    with _listen(port) as listener:
        note("Starting MLflow...")
        store.connect()
        address = f"http://{_HOST}:{listener.getsockname()[1]}"
        if latest := max(backend.read_experiments(), key=lambda id_: id_.zfill(32), default=None):
            address += f"/#/experiments/{latest}/runs"
        _serve(backend.uri, listener, address, browser)


def _listen(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_HOST, _USUAL_PORT if port is None else port))
    except (OSError, OverflowError) as error:
        if port is None:
            return _listen(0)
        raise StoreError(f"Port {port} cannot be used: {error}. Choose another.") from None


def _serve(uri: str, listener: socket.socket, address: str, browser: bool) -> None:
    os.environ["MLFLOW_SERVER_ENABLE_JOB_EXECUTION"] = "false"
    import uvicorn
    from mlflow.server import ARTIFACT_ROOT_ENV_VAR, BACKEND_STORE_URI_ENV_VAR

    os.environ[BACKEND_STORE_URI_ENV_VAR] = uri
    os.environ[ARTIFACT_ROOT_ENV_VAR] = "./mlruns"
    with warnings.catch_warnings(action='ignore'):  # about MLflow's own use of its libraries
        from mlflow.server.fastapi_app import app

    server = uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2))
    # A notebook's main thread already runs an event loop.
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    with suppress(KeyboardInterrupt):
        note(f"MLflow is at {address} (Ctrl-C stops it)")
        if browser:
            webbrowser.open(address)
        while thread.is_alive():
            thread.join(0.2)
    server.should_exit = True
    thread.join(5)
