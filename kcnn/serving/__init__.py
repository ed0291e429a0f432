"""Putting a trained model to use: predicting, exporting and serving."""

# ruff: noqa: E402
from kcnn import runtime

runtime.prepare()  # MLflow's loader imports this room directly

from kcnn.serving.exports import Export, export
from kcnn.serving.prediction import Predictions, TrainedModel, predict
from kcnn.serving.server import serve
from kcnn.serving.tracing import ExportError

__all__ = ["Export", "ExportError", "Predictions", "TrainedModel", "export", "predict", "serve"]
