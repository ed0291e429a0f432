"""Putting a trained model to use."""

from kcnn.serving.prediction import Predictions, predict

__all__ = ["Predictions", "predict"]
