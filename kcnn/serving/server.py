"""A run's model behind MLflow's scoring server."""

from typing import Any

import numpy as np

from kcnn.console import note
from kcnn.runs.scoring import build_app
from kcnn.runs.server import LOOPBACK, listen, run_app
from kcnn.serving.prediction import TrainedModel
from kcnn.serving.pyfunc import make_scorer


def serve(run: Any, *, port: int | None = None) -> None:
    """Answers `POST /invocations` on 127.0.0.1, until Ctrl-C."""
    model = TrainedModel(run)
    with listen(port, usual=5000) as listener:
        address = f"http://{LOOPBACK}:{listener.getsockname()[1]}/invocations"
        shape = ", ".join(map(str, model.card.input_shape))
        model.predict(np.zeros((1, *model.card.input_shape)))  # no request waits for the trace
        ready = (
            f"Serving run {model.card.run_id[:8]} at {address} (Ctrl-C stops it)\n"
            f'POST {{"inputs": ...}} as JSON, shaped (samples, {shape}): {model.card.expects}.'
        )
        run_app(build_app(make_scorer(model)), listener, lambda: note(ready))
