"""Every name of MLflow's that kcnn uses and MLflow does not document.

`tests/test_internals.py` says which one a new release has changed. MLflow's tables are read in
`local.py` alone. Call `import_mlflow` before any of these.
"""

import os
from typing import Any


def open_artifacts(location: str, tracking_uri: str) -> Any:
    """The repository of a run's files. The public calls cannot delete one, and cache by run id."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    return get_artifact_repository(location, tracking_uri=tracking_uri)


def load_tracking_app(tracking_uri: str) -> Any:
    """The WSGI app of `mlflow ui`, with its checks of host and origin. It serves one store."""
    from mlflow import server
    from mlflow.server.security import init_security_middleware

    if not server.is_running_as_server:  # or else the import has done it
        init_security_middleware(server.app)
    os.environ[server.BACKEND_STORE_URI_ENV_VAR] = tracking_uri
    os.environ[server.ARTIFACT_ROOT_ENV_VAR] = "./mlruns"
    return server.app


def make_scoring_app(description: Any, predictor: Any) -> Any:
    """The ASGI app of `mlflow models serve`, for an `mlflow.models.Model` and its `predict`."""
    from mlflow.pyfunc import PyFuncModel, scoring_server

    return scoring_server.init(PyFuncModel(description, predictor))
