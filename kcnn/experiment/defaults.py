"""The recipe that data alone gets, chosen from its kind and size."""

from kcnn.config import Choice, LogRange
from kcnn.data import Dataset, Source
from kcnn.experiment.recipe import Recipe
from kcnn.models import ConvNet
from kcnn.training import Training


def default_recipe(source: Source, dataset: Dataset) -> Recipe:
    return Recipe(
        data=source,
        model=ConvNet(filters=(32, 64)),
        training=Training(epochs=12, batch_size=32),
        space={
            "model.pooling": Choice("max", "mixed", "stochastic", "spectral"),
            "model.conv": Choice("standard", "tiled"),
            "training.learning_rate": LogRange(1e-3, 1e-2),
        },
    )
