"""A model as MLflow calls it, and MLflow's scoring server around it."""

import logging
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kcnn.errors import KcnnError
from kcnn.runs.backend import import_mlflow
from kcnn.runs.internals import make_scoring_app
from kcnn.runs.registry import Signature

_USUAL_LIMIT = 16 << 20  # bytes in a request
_BYTES_A_VALUE = 32  # a float64 in JSON, with brackets and spaces


@dataclass(frozen=True)
class Scorer:
    """What a loader module hands to MLflow."""

    answer: Callable[[np.ndarray], np.ndarray]
    signature: Signature

    def predict(self, data: np.ndarray, params: object = None) -> Any:
        import pandas as pd
        from mlflow.exceptions import MlflowException

        try:
            outputs = self.answer(data)
        except KcnnError as error:  # the server hides the message of any other kind
            raise MlflowException.invalid_parameter_value(str(error)) from error
        columns = self.signature.columns
        return pd.DataFrame(outputs, columns=columns) if columns else outputs


def build_app(scorer: Scorer) -> Any:
    """The app of `mlflow models serve`, which limits neither a request's size nor its host.

    The run's own MLmodel file goes unread, since it could name any code to run.
    """
    import_mlflow()
    from mlflow.models import Model, ModelSignature
    from starlette.middleware.body_limit import RequestBodyLimitMiddleware
    from starlette.middleware.trustedhost import TrustedHostMiddleware

    described = Model(signature=ModelSignature.from_dict(scorer.signature.as_dict()))
    app = make_scoring_app(described, scorer)
    logging.getLogger("mlflow.pyfunc").setLevel(logging.ERROR)  # advice on clients' slips
    app.middleware("http")(_require_json)
    limit = max(_USUAL_LIMIT, _BYTES_A_VALUE * math.prod(scorer.signature.input_shape))
    app = RequestBodyLimitMiddleware(app, max_body_size=limit)
    # A web page can point a name of its own at 127.0.0.1.
    return TrustedHostMiddleware(app, ["127.0.0.1", "localhost"])


async def _require_json(request: Any, proceed: Callable[[Any], Awaitable[Any]]) -> Any:
    """MLflow's other types cannot hold channels, and Parquet can unpack to any size."""
    kind = request.headers.get("content-type", "").partition(";")[0].strip()
    if request.method == "POST" and kind != "application/json":
        return _refuse(415, 'Send {"inputs": [SAMPLE, ...]} with Content-Type: application/json.')
    try:
        return await proceed(request)
    except RecursionError:
        return _refuse(400, "The JSON is nested too deeply.")


def _refuse(status: int, message: str) -> Any:
    from starlette.responses import JSONResponse

    return JSONResponse({"error_code": "BAD_REQUEST", "message": message}, status)
