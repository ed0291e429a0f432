"""Where `mlflow.pyfunc.load_model` comes in. Stored models name this module."""

from pathlib import Path

from kcnn.runs.scoring import Scorer
from kcnn.serving.prediction import TrainedModel


def make_scorer(model: TrainedModel) -> Scorer:
    return Scorer(lambda samples: model.predict(samples).outputs, model.card.signature)


def _load_pyfunc(folder: str) -> Scorer:
    return make_scorer(TrainedModel(Path(folder)))
